//! Every limit that a caller can meet, and the checks that name them.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use crate::error::quoted;
use crate::{Error, ErrorKind, Result};

pub const MIB: usize = 1 << 20;

pub const MAX_NAME_CHARS: usize = 128;
pub const MAX_KEY_CHARS: usize = 256;
pub const MAX_RECORDS_PER_PUT: usize = 500;
pub const MAX_BYTES_PER_PUT: usize = 10 * MIB;
pub const MAX_RECORDS_PER_READ: u32 = 10_000;
pub const MAX_BYTES_PER_READ: u32 = 10 * MIB as u32;

/// A stream's record size limit, counting data and key. The smallest is the default.
pub const RECORD_BYTES: RangeInclusive<u32> = MIB as u32..=10 * MIB as u32;
pub const RETENTION_SECONDS: RangeInclusive<u64> = 1..=365 * 86_400;
pub const DEFAULT_RETENTION_SECONDS: u64 = 86_400;
pub const LIMIT_SCALE: RangeInclusive<f64> = 0.01..=10_000.0;

pub const DEFAULT_SHARDS: u32 = 4;
/// Open shards in a cluster, unless the operator says otherwise.
pub const DEFAULT_SHARD_LIMIT: u32 = 10_000;
pub const MAX_CONSUMERS_PER_STREAM: usize = 50;
pub const MAX_KEY_NAME_CHARS: usize = 2048;
pub const MAX_TAGS: usize = 50;
pub const MAX_TAG_KEY_CHARS: usize = 128;
pub const MAX_TAG_VALUE_CHARS: usize = 256;

/// Checks the name of a stream, a consumer or a zone; `what` says which.
pub fn check_name(what: &str, name: &str) -> Result<()> {
    let allowed = |byte: u8| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'.' | b'-');
    if (1..=MAX_NAME_CHARS).contains(&name.len()) && name.bytes().all(allowed) {
        return Ok(());
    }
    Err(Error::invalid(format!(
        "{} is not a valid {what} name: use 1 to {MAX_NAME_CHARS} letters, digits, '_', '.' or '-'",
        quoted(name)
    )))
}

pub fn check_key(key: &[u8]) -> Result<()> {
    if (1..=MAX_KEY_CHARS).contains(&key.len()) && key.is_ascii() {
        return Ok(());
    }
    let text = std::str::from_utf8(key).map_err(|_| Error::invalid("the partition key is not UTF-8 text"))?;
    match text.chars().count() {
        0 => Err(Error::invalid(format!("the partition key is empty; it needs 1 to {MAX_KEY_CHARS} characters"))),
        1..=MAX_KEY_CHARS => Ok(()),
        chars => Err(Error::invalid(format!("the partition key has {chars} characters; the limit is {MAX_KEY_CHARS}"))),
    }
}

/// `bytes` counts a record's data and its key.
pub fn check_record_size(bytes: usize, limit: u32) -> Result<()> {
    if bytes <= limit as usize {
        return Ok(());
    }
    Err(Error::invalid(format!(
        "the record has {bytes} bytes with its key; the stream's limit is {limit} bytes ({} MiB)",
        f64::from(limit) / MIB as f64
    )))
}

pub fn check_put_size(records: usize, bytes: usize) -> Result<()> {
    if !(1..=MAX_RECORDS_PER_PUT).contains(&records) {
        return Err(Error::invalid(format!("the call has {records} records; it needs 1 to {MAX_RECORDS_PER_PUT}")));
    }
    if bytes > MAX_BYTES_PER_PUT {
        return Err(Error::invalid(format!(
            "the call has {bytes} bytes of data and keys; the limit is {MAX_BYTES_PER_PUT} bytes (10 MiB)"
        )));
    }
    Ok(())
}

pub fn check_range<T: PartialOrd + std::fmt::Display>(what: &str, value: T, range: RangeInclusive<T>) -> Result<T> {
    if range.contains(&value) {
        return Ok(value);
    }
    Err(Error::invalid(format!("{what} must be from {} to {}, not {value}", range.start(), range.end())))
}

pub fn check_tags(tags: &BTreeMap<String, String>) -> Result<()> {
    if tags.len() > MAX_TAGS {
        let message = format!("that would make {} tags; the limit is {MAX_TAGS}", tags.len());
        return Err(Error::new(ErrorKind::LimitExceeded, message));
    }
    for (key, value) in tags {
        check_range("the length of a tag's key", key.chars().count(), 1..=MAX_TAG_KEY_CHARS)?;
        check_range("the length of a tag's value", value.chars().count(), 0..=MAX_TAG_VALUE_CHARS)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_are_measured_in_characters() {
        assert!(check_key("é".repeat(256).as_bytes()).is_ok());
        assert!(check_key("é".repeat(257).as_bytes()).unwrap_err().message.contains("257 characters"));
        assert!(check_key(b"").unwrap_err().message.contains("empty"));
        assert!(check_key(b"\xff").unwrap_err().message.contains("UTF-8"));
    }

    #[test]
    fn a_bad_name_is_quoted_short_and_escaped() {
        assert!(check_name("stream", "a-Z_0.9").is_ok());
        let message = check_name("stream", &"\x1b".repeat(100_000)).unwrap_err().message;
        assert!(message.len() < 600 && !message.contains('\x1b'), "{message}");
    }

    #[test]
    fn a_scale_that_is_not_a_number_is_refused() {
        assert!(check_range("the scale", f64::NAN, LIMIT_SCALE).is_err());
    }
}
