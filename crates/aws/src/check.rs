//! The constraints of AWS's service model, refused in AWS's words. `path` names the member as
//! AWS's messages do: `records.1.member.partitionKey`.

use std::fmt::Display;
use std::ops::RangeInclusive;

use tristream_model::hash::parse_hash_key;
use tristream_model::limits::{MAX_NAME_CHARS, check_name};
use tristream_model::{SequenceNumber, ShardId};

use crate::error::{ApiError, Code, Result};

const SHOWN_CHARS: usize = 140;
const MAX_PAGE_REQUEST: u32 = 10_000;
pub(crate) const MAX_INTEGER: u32 = i32::MAX as u32;

/// `value` is `None` where it is too large or too private to show.
fn violation(value: Option<&str>, path: impl Display, rule: impl Display) -> ApiError {
    let shown = |text: &str| text.chars().take(SHOWN_CHARS).flat_map(char::escape_debug).collect::<String>();
    refusal(&value.map(|text| format!("'{}' ", shown(text))).unwrap_or_default(), path, rule)
}

fn refusal(value: &str, path: impl Display, rule: impl Display) -> ApiError {
    let message = format!(
        "1 validation error detected: Value {value}at '{path}' failed to satisfy constraint: Member must {rule}"
    );
    ApiError::new(Code::Validation, message)
}

pub(crate) fn mismatch(path: impl Display, text: &str, pattern: &str) -> ApiError {
    violation(Some(text), path, format_args!("satisfy regular expression pattern: {pattern}"))
}

/// The end of the range that `value` has passed, in words.
fn bound_passed<T: PartialOrd + Display>(value: T, range: &RangeInclusive<T>) -> Option<String> {
    if value < *range.start() {
        return Some(format!("greater than or equal to {}", range.start()));
    }
    (value > *range.end()).then(|| format!("less than or equal to {}", range.end()))
}

pub(crate) fn required<T>(path: impl Display, value: Option<T>) -> Result<T> {
    value.ok_or_else(|| refusal("null ", path, "not be null"))
}

pub(crate) fn number(path: impl Display, value: i64, range: RangeInclusive<u32>) -> Result<u32> {
    match bound_passed(value, &((*range.start()).into()..=(*range.end()).into())) {
        Some(bound) => Err(violation(Some(&value.to_string()), path, format_args!("have value {bound}"))),
        None => Ok(value as u32),
    }
}

/// The length of a page: a request for more than `largest` is valid, and gets `largest`.
pub(crate) fn page_size(path: &str, value: Option<i64>, largest: u32) -> Result<u32> {
    value.map_or(Ok(largest), |value| Ok(number(path, value, 1..=MAX_PAGE_REQUEST)?.min(largest)))
}

/// For a list, a map or a blob.
pub(crate) fn size(path: impl Display, size: usize, range: RangeInclusive<usize>) -> Result<()> {
    bound_passed(size, &range).map_or(Ok(()), |bound| Err(violation(None, path, format_args!("have length {bound}"))))
}

pub(crate) fn text(path: impl Display, text: &str, chars: RangeInclusive<usize>) -> Result<()> {
    // Text of no more bytes than the limit needs no count, as no lower limit is above 1.
    let length = if text.len() <= *chars.end() { text.len() } else { text.chars().count() };
    let refuse = |bound| Err(violation(Some(text), path, format_args!("have length {bound}")));
    bound_passed(length, &chars).map_or(Ok(()), refuse)
}

/// The name of a stream or a consumer, or the id of a shard.
pub(crate) fn name<'a>(path: &str, name: &'a str) -> Result<&'a str> {
    text(path, name, 1..=MAX_NAME_CHARS)?;
    check_name(path, name).map(|()| name).map_err(|_| mismatch(path, name, "[a-zA-Z0-9_.-]+"))
}

/// A required member of an enumeration.
pub(crate) fn choice<T: Copy>(path: &str, value: Option<&str>, choices: &[(&str, T)]) -> Result<T> {
    let value = required(path, value)?;
    choices.iter().find(|(name, _)| *name == value).map(|(_, choice)| *choice).ok_or_else(|| {
        let names: Vec<_> = choices.iter().map(|(name, _)| *name).collect();
        violation(Some(value), path, format_args!("satisfy enum value set: [{}]", names.join(", ")))
    })
}

fn decimal(path: impl Display, text: &str, max_digits: usize) -> Result<()> {
    let is_digits = (1..=max_digits).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_digit());
    if is_digits && (text == "0" || !text.starts_with('0')) {
        return Ok(());
    }
    Err(mismatch(path, text, &format!(r"0|([1-9]\d{{0,{}}})", max_digits - 1)))
}

pub(crate) fn hash_key(path: impl Display, text: &str) -> Result<u128> {
    decimal(path, text, 39)?;
    Ok(parse_hash_key(text)?)
}

/// Any number that AWS's model allows as a sequence number.
pub(crate) fn sequence_digits(path: &str, text: &str) -> Result<()> {
    decimal(path, text, 129)
}

pub(crate) fn sequence_number(path: &str, text: &str) -> Result<SequenceNumber> {
    sequence_digits(path, text)?;
    Ok(text.parse()?)
}

/// A required shard. A well-formed name that is no shard's id names a shard that does not exist.
pub(crate) fn shard(path: &str, id: Option<&str>) -> Result<ShardId> {
    let id = name(path, required(path, id)?)?;
    id.parse().map_err(|_| ApiError::new(Code::ResourceNotFound, format!("Shard {id} does not exist.")))
}

/// The shard that a listing starts after.
pub(crate) fn shard_bound(path: &str, id: Option<&str>) -> Result<Option<ShardId>> {
    id.map(|id| Ok(name(path, id)?.parse()?)).transpose()
}
