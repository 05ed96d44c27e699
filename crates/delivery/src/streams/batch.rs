//! A range of one shard's records, and what processing made of them.

use std::ops::Range;
use std::sync::Arc;

use base64_simd::STANDARD as BASE64;
use bytes::Bytes;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tristream_client::UserRecord;
use tristream_model::{Result, SequenceNumber};
use twox_hash::XxHash3_128;
use uuid::Uuid;

use crate::engine::now_ms;

const MAX_MESSAGE_BYTES: usize = 1024;

pub(super) struct Batch {
    /// Those that were processed together. A [`Piece`] counts from their start.
    pub source: Arc<Vec<UserRecord>>,
    /// Never empty.
    pub range: Range<usize>,
    pub items: Vec<Item>,
    /// The values of each partition's keys.
    pub partitions: Vec<Vec<String>>,
    pub rejects: Vec<Reject>,
}

/// A record, or one part of a record that was split.
#[derive(Debug, Clone)]
pub(super) struct Piece {
    pub record: usize,
    pub part: u32,
    pub data: Bytes,
}

/// A piece that is to be delivered.
#[derive(Debug, Clone)]
pub(super) struct Item {
    pub piece: Piece,
    pub partition: usize,
}

/// A piece that goes to the error output.
#[derive(Debug, Clone)]
pub(super) struct Reject {
    pub piece: Piece,
    pub code: &'static str,
    pub message: String,
    pub attempts: u32,
    /// More members for its line.
    pub details: Vec<(&'static str, String)>,
}

impl Piece {
    pub fn reject(&self, code: &'static str, message: impl ToString) -> Reject {
        let mut message = message.to_string();
        message.truncate(message.floor_char_boundary(MAX_MESSAGE_BYTES));
        Reject { piece: self.clone(), code, message, attempts: 1, details: Vec::new() }
    }

    /// The same for every attempt, and unique in the source stream.
    pub fn id(&self, source: &[UserRecord]) -> String {
        let UserRecord { sequence_number, sub_sequence_number, .. } = &source[self.record];
        format!("{}.{}.{}", String::from_utf8_lossy(sequence_number), sub_sequence_number.unwrap_or(0), self.part)
    }

    /// Its text, if it is exactly one JSON object, so that it cannot pass for more in a request.
    pub fn json_object(&self) -> Result<&str, String> {
        match serde_json::from_slice::<&RawValue>(&self.data) {
            Ok(value) if value.get().starts_with('{') => Ok(value.get()),
            Ok(_) => Err("the record is JSON, but not an object".into()),
            Err(error) => Err(format!("the record is not one JSON object: {error}")),
        }
    }
}

impl Batch {
    pub fn records(&self) -> &[UserRecord] {
        &self.source[self.range.clone()]
    }

    pub fn first(&self) -> &UserRecord {
        &self.source[self.range.start]
    }

    pub fn last(&self) -> &UserRecord {
        &self.source[self.range.end - 1]
    }

    pub fn bounds(&self) -> Result<(SequenceNumber, SequenceNumber)> {
        Ok((
            SequenceNumber::parse(&self.first().sequence_number)?,
            SequenceNumber::parse(&self.last().sequence_number)?,
        ))
    }

    pub fn arrival_ms(&self, piece: &Piece) -> u64 {
        self.source[piece.record].arrival_ms
    }

    /// Names one of the things that a pipeline makes of this range, the same on every node and in every attempt.
    pub fn uuid(&self, pipeline: u64, what: &[&str]) -> Uuid {
        let range = [&pipeline.to_le_bytes()[..], &self.first().sequence_number, &self.last().sequence_number].concat();
        let hash = XxHash3_128::oneshot(&[range, what.join("/").into_bytes()].concat());
        uuid::Builder::from_random_bytes(hash.to_be_bytes()).into_uuid()
    }

    /// One line of JSON for each, in Firehose's form.
    pub fn error_lines(&self, rejects: &[Reject]) -> Bytes {
        let (mut lines, now_ms) = (Vec::new(), now_ms());
        for Reject { piece, code, message, attempts, details } in rejects {
            let record = &self.source[piece.record];
            let mut line = json!({
                "attemptsMade": attempts,
                "arrivalTimestamp": record.arrival_ms,
                "attemptEndingTimestamp": now_ms,
                "errorCode": code,
                "errorMessage": message,
                "rawData": BASE64.encode_to_string(&piece.data),
                "dataId": String::from_utf8_lossy(&record.sequence_number),
                "subsequenceNumber": record.sub_sequence_number.unwrap_or(0),
            });
            details.iter().for_each(|(name, value)| line[name] = Value::from(value.as_str()));
            lines.extend(format!("{line}\n").into_bytes());
        }
        lines.into()
    }
}
