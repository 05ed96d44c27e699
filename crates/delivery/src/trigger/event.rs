//! Lambda's Kinesis event, and what a function answers to it.

use base64_simd::STANDARD as BASE64;
use bytes::Bytes;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tristream_client::UserRecord;
use tristream_model::ShardId;
use tristream_model::access::ACCOUNT_ID;
use tristream_model::pipeline::{Definition, arn_partition};

use super::window::Window;
use crate::engine::timestamp;
use crate::outside::Fault;

/// The most that a record's entry takes beyond its data and key.
const ENTRY_BYTES: usize = 800;

#[derive(Serialize)]
struct Event<'a> {
    #[serde(rename = "Records")]
    records: Vec<Entry<'a>>,
    #[serde(flatten)]
    window: Option<WindowFields<'a>>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Entry<'a> {
    kinesis: Fields,
    event_source: &'a str,
    event_version: &'a str,
    #[serde(rename = "eventID")]
    event_id: String,
    event_name: &'a str,
    invoke_identity_arn: &'a str,
    aws_region: &'a str,
    #[serde(rename = "eventSourceARN")]
    event_source_arn: &'a str,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Fields {
    kinesis_schema_version: &'static str,
    partition_key: String,
    sequence_number: String,
    data: Value,
    approximate_arrival_timestamp: f64,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct WindowFields<'a> {
    window: Value,
    state: &'a RawValue,
    shard_id: String,
    #[serde(rename = "eventSourceARN")]
    event_source_arn: &'a str,
    is_final_invoke_for_window: bool,
    is_window_terminated_early: bool,
}

/// A bound on what a record adds to an event.
pub(super) fn size(record: &UserRecord) -> usize {
    let key: usize =
        record.partition_key.iter().map(|byte| if matches!(byte, ..b' ' | b'"' | b'\\') { 6 } else { 1 }).sum();
    ENTRY_BYTES + record.data.len().div_ceil(3) * 4 + key
}

/// With a window and no records, it is the window's final event.
pub(super) fn encode(
    definition: &Definition,
    shard: ShardId,
    records: &[UserRecord],
    window: Option<&Window>,
) -> Bytes {
    let (source, region) = (definition.source_arn(), definition.region.as_str());
    let identity = format!("arn:{}:iam::{ACCOUNT_ID}:role/tristream", arn_partition(region));
    let entry = |record: &UserRecord| {
        let kinesis = fields(record, BASE64.encode_to_string(&record.data).into());
        Entry {
            event_id: format!("{shard}:{}", kinesis.sequence_number),
            kinesis,
            event_source: "aws:kinesis",
            event_version: "1.0",
            event_name: "aws:kinesis:record",
            invoke_identity_arn: &identity,
            aws_region: region,
            event_source_arn: &source,
        }
    };
    let window = window.map(|window| WindowFields {
        window: json!({ "start": timestamp(window.start_ms).to_string(), "end": timestamp(window.end_ms).to_string() }),
        state: serde_json::from_str(&window.state).unwrap_or(RawValue::NULL),
        shard_id: shard.to_string(),
        event_source_arn: &source,
        is_final_invoke_for_window: records.is_empty(),
        is_window_terminated_early: records.is_empty() && window.is_overfull(),
    });
    serde_json::to_vec(&Event { records: records.iter().map(entry).collect(), window }).unwrap_or_default().into()
}

/// What a filter sees: the record's fields, with its data decoded.
pub(super) fn filtered_fields(record: &UserRecord) -> Value {
    let data = serde_json::from_slice(&record.data).unwrap_or_else(|_| String::from_utf8_lossy(&record.data).into());
    serde_json::to_value(fields(record, data)).unwrap_or_default()
}

fn fields(record: &UserRecord, data: Value) -> Fields {
    Fields {
        kinesis_schema_version: "1.0",
        partition_key: String::from_utf8_lossy(&record.partition_key).into(),
        sequence_number: String::from_utf8_lossy(&record.sequence_number).into(),
        data,
        approximate_arrival_timestamp: record.arrival_ms as f64 / 1000.0,
    }
}

/// The place of the first record that the reply reports as failed.
pub(super) fn first_failure(reply: &[u8], records: &[UserRecord]) -> Result<Option<usize>, Fault> {
    if reply.trim_ascii().is_empty() {
        return Ok(None);
    }
    let reply: Value = serde_json::from_slice(reply).map_err(Fault::bad_reply)?;
    let place = |failure: &Value| {
        let number = failure["itemIdentifier"].as_str().unwrap_or_default().as_bytes();
        let place = records.binary_search_by(|record| record.sequence_number[..].cmp(number));
        place.map_err(|_| Fault::bad_reply("an itemIdentifier is not a sequence number of the batch"))
    };
    match &reply["batchItemFailures"] {
        Value::Null => Ok(None),
        Value::Array(failures) => Ok(failures.iter().map(place).collect::<Result<Vec<_>, _>>()?.into_iter().min()),
        _ => Err(Fault::bad_reply("batchItemFailures is not a list")),
    }
}

pub(super) fn state(reply: &[u8]) -> Result<String, Fault> {
    #[derive(Deserialize)]
    struct Reply<'a> {
        #[serde(borrow)]
        state: &'a RawValue,
    }
    serde_json::from_slice::<Reply>(reply).map(|reply| reply.state.get().to_owned()).map_err(Fault::bad_reply)
}

#[cfg(test)]
mod tests {
    use tristream_model::pipeline::Kind;

    use super::*;

    fn record(number: u32, key: &str, data: Vec<u8>) -> UserRecord {
        let (sequence_number, partition_key) = (format!("{number:056}").into(), key.to_owned().into());
        UserRecord {
            sequence_number,
            sub_sequence_number: None,
            arrival_ms: u64::MAX,
            partition_key,
            data: data.into(),
        }
    }

    #[test]
    fn an_event_is_never_larger_than_its_records_are_counted_as() {
        let definition = Definition {
            kind: Kind::Trigger,
            name: String::new(),
            id: 1,
            version: 1,
            created_ms: 0,
            updated_ms: 0,
            region: "r".repeat(63),
            source: "s".repeat(128),
            document: String::new(),
            tags: Default::default(),
            folder_root: None,
        };
        let mut rng = fastrand::Rng::with_seed(4);
        for _ in 0..200 {
            let key: String = (0..rng.usize(..256)).map(|_| rng.char('\0'..='ÿ')).collect();
            let records = [record(1, &key, vec![7; rng.usize(..100)])];
            assert!(encode(&definition, ShardId(0), &records, None).len() <= size(&records[0]));
        }
    }

    #[test]
    fn a_partial_reply_is_read_as_lambda_reads_it() {
        let records = [1, 2, 3].map(|number| record(number, "k", Vec::new()));
        let failures = |items: &str| format!(r#"{{"batchItemFailures":{items}}}"#);
        let item = |number: u32| format!(r#"{{"itemIdentifier":"{number:056}"}}"#);
        let read = |reply: &str| first_failure(reply.as_bytes(), &records).ok();
        for success in ["", "null", "{}", &failures("null"), &failures("[]")] {
            assert_eq!(read(success), Some(None), "{success}");
        }
        assert_eq!(read(&failures(&format!("[{},{}]", item(3), item(2)))), Some(Some(1)));
        for bad in
            [item(9), r#"{"itemIdentifier":""}"#.into(), r#"{"itemIdentifier":null}"#.into(), r#"{"id":"1"}"#.into()]
        {
            assert_eq!(read(&failures(&format!("[{bad}]"))), None, "{bad}");
        }
    }
}
