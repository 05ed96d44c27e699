//! Chooses each line's partition key.

use std::collections::HashMap;

use anyhow::{anyhow, bail};
use bytes::{Bytes, BytesMut};
use serde_json::value::RawValue;

/// The same in every run, so that runs that follow each other also read back in order.
pub const DEFAULT_KEY: &str = "default";
const RANDOM_KEY_CHARS: usize = 12;
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

pub enum Keys {
    Fixed(Bytes),
    Field(String),
    /// Keys are cut from one buffer, to spare an allocation each.
    Random(BytesMut),
}

impl Keys {
    pub fn random() -> Self {
        Self::Random(BytesMut::with_capacity(32 << 10))
    }

    pub fn of(&mut self, line: &[u8]) -> anyhow::Result<Bytes> {
        match self {
            Self::Fixed(key) => Ok(key.clone()),
            Self::Field(path) => key_in_json(line, path),
            Self::Random(buffer) => {
                buffer.extend_from_slice(&[(); RANDOM_KEY_CHARS].map(|()| fastrand::alphanumeric() as u8));
                Ok(buffer.split().freeze())
            }
        }
    }
}

type Object<'a> = HashMap<String, &'a RawValue>;

fn key_in_json(line: &[u8], path: &str) -> anyhow::Result<Bytes> {
    let line = line.strip_prefix(BYTE_ORDER_MARK).unwrap_or(line);
    if line.trim_ascii().is_empty() {
        return Ok(Bytes::from_static(DEFAULT_KEY.as_bytes()));
    }
    let text = std::str::from_utf8(line).map_err(|_| anyhow!("it is not UTF-8 text, so it is not JSON"))?;
    let object = serde_json::from_str(text).map_err(|error| {
        // Other JSON than an object would be quoted whole.
        let cause = if error.is_data() { String::new() } else { format!(" ({error})").replace(" line 1 ", " ") };
        anyhow!("it is not one JSON object{cause}; --key-field needs an object a line")
    })?;
    let Some(value) = find(&object, path) else { bail!("it has no field {path:?}") };
    match value.get().as_bytes().first() {
        Some(b'"') => Ok(serde_json::from_str::<String>(value.get())?.into()),
        Some(b'{' | b'[' | b'n') => bail!("its field {path:?} is not a string, a number or a boolean"),
        // As written, so that long numbers keep all their digits.
        _ => Ok(Bytes::copy_from_slice(value.get().as_bytes())),
    }
}

/// A field whose own name has dots comes before a nested one.
fn find<'a>(object: &Object<'a>, path: &str) -> Option<&'a RawValue> {
    object.get(path).copied().or_else(|| {
        let (outer, rest) = path.split_once('.')?;
        find(&serde_json::from_str(object.get(outer)?.get()).ok()?, rest)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_is_taken_from_json_as_it_was_written() {
        for (line, path, key) in [
            (r#"{"id": "caf\u00e9"}"#, "id", "café"),
            ("\u{feff}{\"id\": true}\r", "id", "true"),
            (r#"{"id": 123456789012345678901234567890}"#, "id", "123456789012345678901234567890"),
            (r#"{"user": {"id": 7}}"#, "user.id", "7"),
            (r#"{"user": {"id": 7}, "user.id": 8}"#, "user.id", "8"),
            (" \r", "id", DEFAULT_KEY),
        ] {
            assert_eq!(key_in_json(line.as_bytes(), path).unwrap(), key);
        }
    }

    #[test]
    fn a_line_without_a_usable_key_is_refused() {
        for (line, cause) in [
            (&b"id=7"[..], "not one JSON object"),
            (b"[7]", "not one JSON object"),
            (br#"{"id":1}{"id":2}"#, "trailing characters at column 9"),
            (b"{\"id\":\"\xe9\"}", "UTF-8"),
            (br#"{"ID":7}"#, "no field"),
            (br#"{"id":null}"#, "not a string"),
        ] {
            assert!(key_in_json(line, "id").unwrap_err().to_string().contains(cause), "{cause}");
        }
    }
}
