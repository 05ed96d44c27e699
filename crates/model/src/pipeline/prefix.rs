//! The prefixes of object keys, with Firehose's `!{namespace:value}` expressions.

use std::collections::BTreeMap;
use std::fmt::Write;

use crate::{Error, Result, quoted};

const MAX_PREFIX_BYTES: usize = 512;
/// A file system's limit on a name. What follows the last `/` shares it with the object's own name.
const MAX_SEGMENT_BYTES: usize = 255;
const MAX_LAST_SEGMENT_BYTES: usize = 90;
const HOURLY_FOLDERS: &str = "%Y/%m/%d/%H/";

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Prefix(Vec<Part>);

#[derive(Debug, Clone, PartialEq, Eq)]
enum Part {
    Text(String),
    /// In `strftime`'s notation.
    Time(String),
    Random,
    ErrorType,
    QueryKey(String),
    FunctionKey(String),
}

/// What a record's partition is told by.
#[derive(Debug, Clone, Default)]
pub struct PartitionKeys {
    pub from_query: BTreeMap<String, String>,
    pub from_function: BTreeMap<String, String>,
}

/// What the expressions stand for.
pub struct Fill<'a> {
    /// Formats the object's time as `strftime` does.
    pub time: &'a dyn Fn(&str) -> String,
    pub random: &'a str,
    pub error_type: &'a str,
    /// From [`Prefix::partition`].
    pub partition: &'a [String],
}

impl Prefix {
    pub(super) fn parse(mut text: &str) -> Result<Self> {
        let mut parts = Vec::new();
        while let Some((before, rest)) = text.split_once("!{") {
            let (expression, after) = rest.split_once('}').ok_or_else(|| Error::invalid("a !{ has no }"))?;
            parts.push(Part::Text(before.into()));
            parts.push(match expression.split_once(':') {
                Some(("timestamp", pattern)) => Part::Time(strftime_of_java(pattern)?),
                Some(("firehose", "random-string")) => Part::Random,
                Some(("firehose", "error-output-type")) => Part::ErrorType,
                Some(("partitionKeyFromQuery", key)) if !key.is_empty() => Part::QueryKey(key.into()),
                Some(("partitionKeyFromLambda", key)) if !key.is_empty() => Part::FunctionKey(key.into()),
                _ => return Err(Error::invalid(format!("{} is not a known expression", quoted(expression)))),
            });
            text = after;
        }
        parts.push(Part::Text(text.into()));
        Ok(Self(parts))
    }

    pub(super) fn has_expressions(&self) -> bool {
        self.0.iter().any(|part| !matches!(part, Part::Text(_)))
    }

    pub(super) fn has_error_type(&self) -> bool {
        self.0.contains(&Part::ErrorType)
    }

    pub(super) fn has_query_keys(&self) -> bool {
        self.0.iter().any(|part| matches!(part, Part::QueryKey(_)))
    }

    pub(super) fn has_function_keys(&self) -> bool {
        self.0.iter().any(|part| matches!(part, Part::FunctionKey(_)))
    }

    pub fn is_partitioned(&self) -> bool {
        self.has_query_keys() || self.has_function_keys()
    }

    /// Adds what Firehose does to a prefix for records.
    pub(super) fn for_records(mut self) -> Result<Self> {
        if !self.is_partitioned() && !self.0.iter().any(|part| matches!(part, Part::Time(_))) {
            self.0.push(Part::Time(HOURLY_FOLDERS.into()));
        }
        self.check(&vec!["x".into(); self.0.len()]).map(|()| self)
    }

    /// Adds what Firehose does to a prefix for errors.
    pub(super) fn for_errors(mut self) -> Result<Self> {
        if !self.has_expressions() {
            self.0.extend([Part::ErrorType, Part::Text("/".into()), Part::Time(HOURLY_FOLDERS.into())]);
        }
        self.check(&[]).map(|()| self)
    }

    /// A record's value for each partition key of the prefix, escaped so that it stays within one segment.
    pub fn partition(&self, keys: &PartitionKeys) -> Result<Vec<String>> {
        let values = self.0.iter().filter_map(|part| match part {
            Part::QueryKey(name) => Some((name, keys.from_query.get(name))),
            Part::FunctionKey(name) => Some((name, keys.from_function.get(name))),
            _ => None,
        });
        let escaped = values.map(|(name, value)| match value {
            Some(value) if value.len() > MAX_PREFIX_BYTES => Err(too_long()),
            Some(value) if !value.is_empty() => Ok(escape(value)),
            _ => Err(Error::invalid(format!("the record has no value for the partition key {}", quoted(name)))),
        });
        let partition = escaped.collect::<Result<Vec<_>>>()?;
        self.check(&partition).map(|()| partition)
    }

    pub fn render(&self, fill: &Fill<'_>) -> String {
        let (mut text, mut values) = (String::new(), fill.partition.iter());
        for part in &self.0 {
            match part {
                Part::Text(plain) => text += plain,
                Part::Time(format) => text += &(fill.time)(format),
                Part::Random => text += fill.random,
                Part::ErrorType => text += fill.error_type,
                Part::QueryKey(_) | Part::FunctionKey(_) => text += values.next().map_or("", String::as_str),
            }
        }
        text
    }

    /// Whether it makes a safe key at any time.
    fn check(&self, partition: &[String]) -> Result<()> {
        // No field of a time is wider than four characters.
        let time = |format: &str| format.replace('%', "000");
        let error_type = "AmazonOpenSearchService_failed";
        let text = self.render(&Fill { time: &time, random: "00000000000", error_type, partition });
        let (folders, last) = text.rsplit_once('/').map_or((None, text.as_str()), |(all, last)| (Some(all), last));
        let mut folders = folders.into_iter().flat_map(|all| all.split('/'));
        if text.len() > MAX_PREFIX_BYTES
            || last.len() > MAX_LAST_SEGMENT_BYTES
            || folders.clone().any(|folder| folder.len() > MAX_SEGMENT_BYTES)
        {
            return Err(too_long());
        }
        if folders.any(|folder| matches!(folder, "" | "." | "..")) || text.contains(char::is_control) {
            return Err(Error::invalid(
                "a prefix cannot begin with '/', or hold '//', '.', '..' or a control character",
            ));
        }
        Ok(())
    }
}

fn too_long() -> Error {
    Error::invalid(format!(
        "a prefix may come to {MAX_PREFIX_BYTES} bytes, {MAX_SEGMENT_BYTES} between slashes and {MAX_LAST_SEGMENT_BYTES} after the last"
    ))
}

/// Percent-encodes, as Hive does.
fn escape(value: &str) -> String {
    let is_dots = value.bytes().all(|byte| byte == b'.');
    value.bytes().fold(String::with_capacity(value.len()), |mut text, byte| {
        if byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_') || byte == b'.' && !is_dots {
            text.push(byte.into());
        } else {
            let _ = write!(text, "%{byte:02X}");
        }
        text
    })
}

fn strftime_of_java(mut pattern: &str) -> Result<String> {
    let (mut format, mut in_quotes) = (String::new(), false);
    while let Some(first) = pattern.chars().next() {
        let is_field = first.is_ascii_alphabetic() && !in_quotes;
        let length = if is_field { pattern.len() - pattern.trim_start_matches(first).len() } else { first.len_utf8() };
        let (piece, rest) = pattern.split_at(length);
        pattern = rest;
        in_quotes ^= piece == "'";
        format += match piece {
            "'" => "",
            "%" => "%%",
            _ if !is_field => piece,
            "yyyy" | "uuuu" => "%Y",
            "yy" | "uu" => "%y",
            "MMM" => "%b",
            "MM" => "%m",
            "M" => "%-m",
            "dd" => "%d",
            "d" => "%-d",
            "DDD" => "%j",
            "HH" => "%H",
            "H" => "%-H",
            "mm" => "%M",
            "ss" => "%S",
            "SSS" => "%3f",
            _ => {
                return Err(Error::invalid(format!(
                    "{} is not a supported time field: use yyyy, yy, MMM, MM, M, dd, d, DDD, HH, H, mm, ss or SSS",
                    quoted(piece)
                )));
            }
        };
    }
    if in_quotes { Err(Error::invalid("a quote in the time's pattern is not closed")) } else { Ok(format) }
}
