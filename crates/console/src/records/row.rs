//! Records as their producers wrote them, one for each row of the browser.

use std::fmt;
use std::str::FromStr;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use serde_json::{Value, json};
use tristream_gateway::Page;
use tristream_model::limits::MAX_KEY_CHARS;
use tristream_model::{Error, Result, SequenceNumber, ShardId, Start, aggregate, quoted};

/// How much of its data a row shows.
pub const PREVIEW_BYTES: usize = 240;

/// Orders the records of all shards by their arrival. Time never goes back within a shard, nor from a
/// parent to its child, so each key's records keep their order, and one place is enough to go on from.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    pub arrival_ms: u64,
    pub number: SequenceNumber,
    /// Where it lies in its aggregate, from 0.
    pub inner: Option<u32>,
}

impl Place {
    /// Where the shard's later records begin. In an aggregate, that is at the aggregate.
    pub fn next_in(self, shard: ShardId) -> Start {
        match shard.cmp(&self.number.shard) {
            std::cmp::Ordering::Less => Start::Time(self.arrival_ms.saturating_add(1)),
            std::cmp::Ordering::Equal if self.inner.is_some() => Start::At(self.number),
            std::cmp::Ordering::Equal => Start::After(self.number),
            std::cmp::Ordering::Greater => Start::Time(self.arrival_ms),
        }
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.arrival_ms, self.number)?;
        self.inner.map_or(Ok(()), |inner| write!(f, ".{inner}"))
    }
}

impl FromStr for Place {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let parse = || {
            let mut parts = text.splitn(3, '.');
            let (arrival_ms, number) = (parts.next()?.parse().ok()?, parts.next()?.parse().ok()?);
            Some(Self { arrival_ms, number, inner: parts.next().map(str::parse).transpose().ok()? })
        };
        parse().ok_or_else(|| Error::invalid(format!("{} is not a place in a stream", quoted(text))))
    }
}

/// It shares its page's memory, so keep only what [`Row::show`] gives.
pub struct Row {
    pub place: Place,
    key: Bytes,
    data: Bytes,
}

impl Row {
    pub fn show(&self, data_bytes: usize) -> Value {
        let Place { arrival_ms, number, inner } = self.place;
        // Nothing has checked the length of a key inside an aggregate.
        let key: String = String::from_utf8_lossy(&self.key).chars().take(MAX_KEY_CHARS).collect();
        json!({
            "place": self.place.to_string(),
            "arrival_ms": arrival_ms,
            "shard": number.shard,
            "sequence_number": number.to_string(),
            "inner": inner,
            "key": key,
            "size": self.data.len(),
            "data": BASE64_STANDARD.encode(&self.data[..self.data.len().min(data_bytes)]),
        })
    }
}

pub fn rows(page: &Page) -> impl Iterator<Item = Row> {
    page.records().flat_map(|record| {
        let place = Place { arrival_ms: record.arrival_ms, number: record.sequence_number, inner: None };
        let (key, data) = (record.buffer.slice_ref(record.key), record.buffer.slice_ref(record.data));
        let inside = aggregate::unpack(&data);
        let plain = inside.is_none().then_some(Row { place, key, data });
        plain.into_iter().chain(inside.into_iter().flatten().zip(0..).map(move |(record, inner)| Row {
            place: Place { inner: Some(inner), ..place },
            key: record.key,
            data: record.data,
        }))
    })
}
