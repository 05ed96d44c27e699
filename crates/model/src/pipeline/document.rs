//! Changes to a pipeline's document, and the secrets in it.

use serde_json::Value;

use super::Url;
use crate::{Error, Result, quoted};

pub type Document = serde_json::Map<String, Value>;

/// A delivery stream's document has one of these, followed by `DestinationConfiguration`.
pub const DESTINATIONS: [&str; 6] =
    ["ExtendedS3", "S3", "Redshift", "Amazonopensearchservice", "Elasticsearch", "HttpEndpoint"];

/// As at AWS, an update changes only the members of these that it names, and replaces any other object whole.
const MERGED: [&str; 4] = ["S3Configuration", "S3BackupConfiguration", "BufferingHints", "EndpointConfiguration"];
/// Each secret, and the address that it is sent to.
const SECRETS: [(&str, &str); 2] = [("Password", "ClusterJDBCURL"), ("AccessKey", "Url")];
const URL_WITH_PASSWORD: &str = "ClusterEndpoint";
const FIXED_IN_TRIGGERS: [&str; 3] = ["EventSourceArn", "StartingPosition", "StartingPositionTimestamp"];

pub fn parse_document(json: &[u8]) -> Result<Document> {
    // The parser's own words could quote a secret.
    serde_json::from_slice(json).map_err(|error| {
        Error::invalid(format!("the settings are not a JSON object (line {}, column {})", error.line(), error.column()))
    })
}

pub(super) fn change_destination(document: &mut Document, mut changes: Document) -> Result<()> {
    let is_destination = |name: &str| name.ends_with("DestinationConfiguration");
    if let Some(other) = changes.keys().find(|name| !is_destination(name)) {
        return Err(Error::invalid(format!("only the destination can be changed, not {}", quoted(other))));
    }
    let (plain, extended) = ("S3DestinationConfiguration", "ExtendedS3DestinationConfiguration");
    // The two are one destination, which the extended form describes in full.
    if document.contains_key(plain) && changes.contains_key(extended) {
        document.remove(plain).map(|settings| document.insert(extended.into(), settings));
    } else if document.contains_key(extended) && !changes.contains_key(extended) {
        changes.remove(plain).map(|settings| changes.insert(extended.into(), settings));
    }
    if changes.len() != 1 {
        return Err(Error::invalid("an update names exactly one destination"));
    }
    document.retain(|name, _| !is_destination(name) || changes.contains_key(name));
    for (name, change) in changes {
        merge(document.entry(name).or_insert(Value::Null), change);
    }
    Ok(())
}

fn merge(old: &mut Value, change: Value) {
    match (old, change) {
        (Value::Object(old), Value::Object(changes)) => {
            // Or whoever may update a pipeline could have its secret sent to a host of their own.
            for (secret, address) in SECRETS {
                if changes.get(address).is_some_and(|new| Some(new) != old.get(address)) {
                    old.remove(secret);
                }
            }
            for (name, change) in changes {
                let is_as_shown =
                    name == URL_WITH_PASSWORD && old.get(&name).and_then(shown_url).as_ref() == Some(&change);
                if MERGED.contains(&name.as_str()) {
                    merge(old.entry(name).or_insert(Value::Null), change);
                } else if !is_as_shown {
                    old.insert(name, change);
                }
            }
        }
        (old, change) => *old = change,
    }
}

pub(super) fn change_trigger(document: &mut Document, changes: Document) -> Result<()> {
    if let Some(fixed) = FIXED_IN_TRIGGERS.iter().find(|name| changes.contains_key(**name)) {
        return Err(Error::invalid(format!("a trigger's {fixed} cannot be changed; create another trigger")));
    }
    document.extend(changes);
    Ok(())
}

pub(super) fn remove_secrets(document: &mut Document) {
    document.retain(|name, _| SECRETS.iter().all(|(secret, _)| secret != name));
    for (name, value) in document {
        match value {
            Value::Object(inner) => remove_secrets(inner),
            _ if name == URL_WITH_PASSWORD => *value = shown_url(value).unwrap_or_default(),
            _ => {}
        }
    }
}

fn shown_url(url: &Value) -> Option<Value> {
    let text = url.as_str()?;
    let parsed = Url::parse_with_login(text).ok()?;
    Some(parsed.login.map_or_else(|| url.clone(), |login| text.replacen(&format!("{}@", login.reveal()), "", 1).into()))
}
