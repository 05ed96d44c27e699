//! AWS's query protocol: a form comes in, and XML goes out.

use std::borrow::Cow;
use std::collections::BTreeMap;

use http::request::Parts;
use http::{HeaderMap, Response, StatusCode, header};
use serde::de::DeserializeOwned;
use serde_json::Value as Json;
use tristream_gateway::Channel;

use crate::error::{ApiError, Code, Result};
use crate::reply::{self, ReplyBody};
use crate::wire::{Value, object};

/// CloudWatch's deepest name has nine parts.
const MAX_DEPTH: usize = 12;
/// Each costs most of a kilobyte. CloudWatch's largest call has about 10,000.
const MAX_BRANCHES: usize = 20_000;

pub(crate) fn is_form(headers: &HeaderMap) -> bool {
    let kind = headers.get(header::CONTENT_TYPE);
    kind.is_some_and(|kind| kind.as_bytes().starts_with(b"application/x-www-form-urlencoded"))
}

pub(crate) fn action(form: &[u8]) -> Cow<'_, str> {
    form_urlencoded::parse(form).find(|(name, _)| name == "Action").unwrap_or_default().1
}

/// Reads names like `Dimensions.member.1.Name` as a tree. Every leaf is text, and an empty one is left out.
pub(crate) fn decode<T: DeserializeOwned>(form: &[u8]) -> Result<T> {
    let (mut root, mut branches) = (Branch::default(), 0);
    for (name, value) in form_urlencoded::parse(form).filter(|(_, value)| !value.is_empty()) {
        let mut branch = &mut root;
        for part in name.splitn(MAX_DEPTH, '.') {
            branches += usize::from(!branch.below.contains_key(part));
            branch = branch.below.entry(part.into()).or_default();
        }
        branch.leaf = Some(value.into());
        if branches > MAX_BRANCHES {
            return Err(ApiError::malformed(format_args!("the form has more than {MAX_BRANCHES} members")));
        }
    }
    serde_json::from_value(root.into_json()).map_err(ApiError::malformed)
}

#[derive(Default)]
struct Branch {
    leaf: Option<String>,
    below: BTreeMap<String, Branch>,
}

impl Branch {
    fn into_json(mut self) -> Json {
        if let Some(list) = self.below.remove("member") {
            let mut items: Vec<_> = list.below.into_iter().collect();
            items.sort_by_key(|(number, _)| number.parse::<u32>().ok());
            return items.into_iter().map(|(_, item)| item.into_json()).collect();
        }
        let members = self.below.into_iter().map(|(name, branch)| (name, branch.into_json()));
        self.leaf.map_or_else(|| members.collect(), Json::String)
    }
}

/// `result` is `None` for an action that has no result element.
pub(crate) fn respond(
    head: &Parts,
    namespace: &str,
    action: &str,
    result: Result<Option<Value>>,
) -> Response<ReplyBody> {
    let id = Channel::of(&head.extensions).request.to_string();
    let document = |root: &str, content: &str| format!("<{root} xmlns=\"{namespace}\">{content}</{root}>").into();
    let mut xml = String::new();
    match result {
        Ok(result) => {
            write_element(&mut xml, &format!("{action}Result"), &result.into());
            write_element(&mut xml, "ResponseMetadata", &object! { "RequestId": id });
            reply::whole(StatusCode::OK, "text/xml", document(&format!("{action}Response"), &xml))
        }
        Err(error) => {
            let code = if error.code == Code::UnknownOperation { "InvalidAction" } else { error.code.name() };
            let members = object! { "Type": blamed(error.code), "Code": code, "Message": &error.message };
            write_element(&mut xml, "Error", &members);
            write_element(&mut xml, "RequestId", &id.into());
            let mut response = reply::whole(error.code.status(), "text/xml", document("ErrorResponse", &xml));
            response.extensions_mut().insert(error.for_the_log());
            response
        }
    }
}

pub(crate) fn blamed(code: Code) -> &'static str {
    if code.status().is_server_error() { "Receiver" } else { "Sender" }
}

fn write_element(xml: &mut String, name: &str, value: &Value) {
    if matches!(value, Value::Absent) {
        return;
    }
    xml.extend(["<", name, ">"]);
    match value {
        Value::Absent => {}
        Value::Bool(value) => xml.push_str(&value.to_string()),
        Value::Number(number) => xml.push_str(&number.to_string()),
        Value::Float(number) => xml.push_str(&number.to_string()),
        Value::Time(ms) | Value::Second(ms) => {
            xml.push_str(&jiff::Timestamp::from_millisecond(*ms as i64).unwrap_or_default().to_string())
        }
        Value::Text(text) => text.chars().for_each(|char| match char {
            '&' => xml.push_str("&amp;"),
            '<' => xml.push_str("&lt;"),
            '>' => xml.push_str("&gt;"),
            // XML has no way to write these.
            '\0'..='\x08' | '\x0b' | '\x0c' | '\x0e'..='\x1f' | '\u{fffe}' | '\u{ffff}' => xml.push('\u{fffd}'),
            _ => xml.push(char),
        }),
        Value::List(items) => items.iter().for_each(|item| write_element(xml, "member", item)),
        Value::Object(members) => members.iter().for_each(|(name, member)| write_element(xml, name, member)),
        Value::Numbers(entries) => entries.iter().for_each(|(key, number)| {
            write_element(xml, "entry", &object! { "key": key, "value": *number });
        }),
    }
    xml.extend(["</", name, ">"]);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_form_becomes_a_tree_with_its_lists_in_order_of_number() {
        let form = b"A.member.10.B=z&A.member.9.B=y%26&A.member.9.C.member.1=x&Empty=&D=1";
        let tree = serde_json::json!({ "A": [{ "B": "y&", "C": ["x"] }, { "B": "z" }], "D": "1" });
        assert_eq!(decode::<Json>(form).unwrap(), tree);
        assert!(decode::<Json>(("a.".repeat(100_000) + "=1").as_bytes()).is_ok());
        let bushy: String = (0..2_000).map(|number| format!("{number}...........=1&")).collect();
        assert!(decode::<Json>(bushy.as_bytes()).unwrap_err().message.contains("20000 members"));
    }

    #[test]
    fn text_stays_text_in_xml() {
        let mut xml = String::new();
        write_element(&mut xml, "A", &object! { "B": Value::list(["</B>&\0"]), "C": None::<u64> });
        assert_eq!(xml, "<A><B><member>&lt;/B&gt;&amp;\u{fffd}</member></B></A>");
    }
}
