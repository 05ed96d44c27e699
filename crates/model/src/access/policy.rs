//! Resource policies in IAM's JSON. What cannot be enforced is refused when the policy is put.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{ACCOUNT_ID, wildcard_match};
use crate::error::quoted;
use crate::limits::check_range;
use crate::{Error, Result};

const MAX_POLICY_BYTES: usize = 20_480;

/// `Deny` sorts last, so the greatest verdict counts.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) enum Verdict {
    Allow,
    Deny,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Policy {
    /// As it was put.
    pub text: String,
    statements: Vec<Statement>,
}

/// All three lists hold wildcard patterns, cut down to what can differ here.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
struct Statement {
    effect: Verdict,
    key_ids: Vec<String>,
    /// In lower case, with the service's prefix.
    actions: Vec<String>,
    /// The last field of an ARN. Streams have no region.
    resources: Vec<String>,
}

impl Policy {
    pub fn parse(text: &str) -> Result<Self> {
        check_range("the size of a policy in bytes", text.len(), 1..=MAX_POLICY_BYTES)?;
        let document: Value =
            serde_json::from_str(text).map_err(|error| refused(format!("it is not JSON: {error}")))?;
        check_elements(&document, &["Version", "Id", "Statement"])?;
        let statements = one_or_many(&document["Statement"]).iter().map(Statement::parse).collect::<Result<_>>()?;
        Ok(Self { text: text.into(), statements })
    }

    pub(super) fn verdict(&self, key_id: &str, actions: &[&str], resources: &[String]) -> Option<Verdict> {
        let fits = |patterns: &[String], text: &str| patterns.iter().any(|pattern| wildcard_match(pattern, text));
        let applies = |statement: &&Statement| {
            let counted = if statement.effect == Verdict::Deny { actions.len() } else { 1 };
            fits(&statement.key_ids, key_id)
                && resources.iter().any(|resource| fits(&statement.resources, resource))
                && actions
                    .iter()
                    .take(counted)
                    .any(|action| fits(&statement.actions, &format!("kinesis:{action}").to_lowercase()))
        };
        self.statements.iter().filter(applies).map(|statement| statement.effect).max()
    }
}

impl Statement {
    fn parse(statement: &Value) -> Result<Self> {
        check_elements(statement, &["Sid", "Effect", "Principal", "Action", "Resource"])?;
        let effect = match statement["Effect"].as_str() {
            Some("Allow") => Verdict::Allow,
            Some("Deny") => Verdict::Deny,
            other => {
                return Err(refused(format!(
                    "Effect must be Allow or Deny, not {}",
                    quoted(other.unwrap_or_default())
                )));
            }
        };
        let principals = match &statement["Principal"] {
            Value::Object(kinds) if kinds.keys().eq(["AWS"]) => &kinds["AWS"],
            everyone if everyone == "*" => everyone,
            _ => return Err(refused(r#"Principal must be "*" or {"AWS": ...}"#.into())),
        };
        let key_ids = texts("Principal", principals)?.into_iter().map(|principal| key_pattern(principal, effect));
        let resources = texts("Resource", &statement["Resource"])?.into_iter().map(resource_pattern);
        Ok(Self {
            effect,
            key_ids: key_ids.filter_map(Result::transpose).collect::<Result<_>>()?,
            actions: texts("Action", &statement["Action"])?.into_iter().map(str::to_lowercase).collect(),
            resources: resources.collect::<Result<_>>()?,
        })
    }
}

/// `None` for a principal that gives no key anything.
fn key_pattern(principal: &str, effect: Verdict) -> Result<Option<String>> {
    let (account, who) = match principal.splitn(6, ':').collect::<Vec<_>>()[..] {
        ["*"] => return Ok(Some("*".into())),
        [account] if is_account(account) => (account, "root"),
        ["arn", _, "iam" | "sts", _, account, who] if is_account(account) => (account, who),
        _ => return Err(refused(format!("the principal {} is no account or IAM ARN", quoted(principal)))),
    };
    match (who, who.strip_prefix("user/")) {
        _ if account != ACCOUNT_ID => Ok(None),
        // As at AWS, allowing the resource's own account leaves the matter to each identity's rights.
        ("root", _) => Ok((effect == Verdict::Deny).then(|| "*".into())),
        (_, Some(key_id)) => Ok(Some(key_id.into())),
        _ => Err(refused(format!(
            "the principal {} is no key; use arn:aws:iam::{ACCOUNT_ID}:user/KEY_ID",
            quoted(principal)
        ))),
    }
}

fn is_account(text: &str) -> bool {
    text.len() == ACCOUNT_ID.len() && text.bytes().all(|byte| byte.is_ascii_digit())
}

fn resource_pattern(resource: &str) -> Result<String> {
    match resource.splitn(6, ':').collect::<Vec<_>>()[..] {
        ["*"] | ["arn", "*"] | ["arn", _, "kinesis", "*"] | ["arn", _, "kinesis", _, "*"] => Ok("*".into()),
        ["arn", _, service, _, account, rest]
            if wildcard_match(service, "kinesis") && wildcard_match(account, ACCOUNT_ID) =>
        {
            Ok(rest.into())
        }
        _ => Err(refused(format!("the resource {} is no Kinesis ARN of account {ACCOUNT_ID}", quoted(resource)))),
    }
}

fn check_elements(value: &Value, known: &[&str]) -> Result<()> {
    let elements =
        value.as_object().ok_or_else(|| refused("it and each of its statements must be a JSON object".into()))?;
    match elements.keys().find(|name| !known.contains(&name.as_str())) {
        Some(unknown) => {
            Err(refused(format!("the element {} is not supported, so it could not be enforced", quoted(unknown))))
        }
        None => Ok(()),
    }
}

fn one_or_many(value: &Value) -> &[Value] {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice)
}

fn texts<'a>(element: &str, value: &'a Value) -> Result<Vec<&'a str>> {
    let texts = one_or_many(value).iter().map(Value::as_str).collect::<Option<Vec<_>>>();
    texts
        .filter(|texts| !texts.is_empty())
        .ok_or_else(|| refused(format!("{element} must be a string or a list of strings")))
}

fn refused(why: String) -> Error {
    Error::invalid(format!("the policy is refused: {why}"))
}
