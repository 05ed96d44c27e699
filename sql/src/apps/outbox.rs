//! Results and errors on their way out. They are checkpointed with their stamps before they are sent,
//! so whoever sends them again makes no copy.

use std::collections::BTreeMap;

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tristream_client::v1::ProducerStamp;
use tristream_client::{Client, Error, UserRecord, record};
use tristream_model::application::{Application, Counts};
use tristream_model::dedup::REMEMBERED_REQUESTS;
use tristream_model::limits::{MAX_RECORDS_PER_PUT, MIB};
use uuid::Uuid;

use crate::engine::{Harvest, Reject};
use crate::rows;

/// With the longest key, it fits every stream.
const MAX_RESULT_BYTES: usize = MIB - 256;
const REQUEST_BYTES: usize = 4 * MIB;
/// As base64, with the rest of its report, this fits a record.
const MAX_QUOTED_BYTES: usize = 700 << 10;

/// One put. It is stored.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Request {
    stream: String,
    producer: Uuid,
    counter: u64,
    made_ms: u64,
    records: Vec<Bytes>,
}

pub struct Stamper {
    producer: Uuid,
    counter: u64,
}

impl Stamper {
    pub fn new() -> Self {
        Self { producer: Uuid::now_v7(), counter: 0 }
    }

    /// A shard remembers only so many of a producer's requests, and any of them may have to be sent again.
    pub fn stamp(&mut self, request: &mut Request) {
        if self.counter == REMEMBERED_REQUESTS as u64 {
            *self = Self::new();
        }
        self.counter += 1;
        let made_ms = std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64;
        (request.producer, request.counter, request.made_ms) = (self.producer, self.counter, made_ms);
    }
}

/// Adds the harvest to `counts`.
pub fn requests(
    application: &Application,
    harvest: Harvest,
    counts: &mut Counts,
    stamper: &mut Stamper,
) -> Result<Vec<Request>> {
    let outputs: Vec<_> = super::filled_outputs(&application.spec).collect();
    let (mut records, mut rejects) = (BTreeMap::<String, Vec<Bytes>>::new(), harvest.rejects);
    for (output, results) in harvest.results {
        let (output, mut lines) = (outputs[output], Vec::new());
        match output.csv {
            true => {
                for row in 0..results.num_rows() {
                    lines.push(rows::csv_lines(&results.slice(row, 1), false)?.into());
                }
            }
            false => {
                let text = Bytes::from(rows::json_lines(&results)?);
                lines.extend(
                    text.split(|byte| *byte == b'\n').filter(|line| !line.is_empty()).map(|line| text.slice_ref(line)),
                );
            }
        }
        let oversized = lines.extract_if(.., |line: &mut Bytes| line.len() > MAX_RESULT_BYTES);
        rejects.extend(
            oversized
                .map(|line| (None, Reject::Failed(format!("a result has {} bytes, and no record can", line.len())))),
        );
        counts.results += lines.len() as u64;
        records.entry(output.stream.clone()).or_default().extend(lines);
    }
    counts.records += harvest.records;
    for (source, reject) in rejects {
        *(if matches!(reject, Reject::Late) { &mut counts.late } else { &mut counts.failed }) += 1;
        records.entry(application.error_stream()).or_default().push(error_record(source, reject));
    }

    let mut requests = Vec::<Request>::new();
    for (stream, records) in records {
        let mut rest = records.into_iter().peekable();
        while rest.peek().is_some() {
            let mut bytes = 0;
            let fitting =
                std::iter::from_fn(|| rest.next_if(|_| bytes < REQUEST_BYTES).inspect(|record| bytes += record.len()));
            let records = fitting.take(MAX_RECORDS_PER_PUT).collect();
            stamper.stamp(requests.push_mut(Request {
                stream: stream.clone(),
                producer: Uuid::nil(),
                counter: 0,
                made_ms: 0,
                records,
            }));
        }
    }
    Ok(requests)
}

fn error_record(source: Option<UserRecord>, reject: Reject) -> Bytes {
    let mut report = match reject {
        Reject::Late => json!({ "error": "late", "message": "it came after its window had closed" }),
        Reject::Failed(why) => json!({ "error": "failed", "message": why[..why.floor_char_boundary(1024)] }),
    };
    if let Some(UserRecord { sequence_number, sub_sequence_number, arrival_ms, partition_key, data }) = source {
        report["sequence_number"] = String::from_utf8_lossy(&sequence_number).into();
        report["sub_sequence_number"] = sub_sequence_number.into();
        report["arrival_ms"] = arrival_ms.into();
        report["partition_key"] = String::from_utf8_lossy(&partition_key).into();
        report["data_bytes"] = data.len().into();
        report["data_base64"] = BASE64_STANDARD.encode(&data[..data.len().min(MAX_QUOTED_BYTES)]).into();
    }
    report.to_string().into()
}

impl Request {
    pub fn is_for(&self, application: &Application) -> bool {
        self.stream == application.own_stream() || application.spec.outputs.iter().any(|it| it.stream == self.stream)
    }

    /// All of an application's records have its name as their key, which keeps them in order.
    pub async fn send(&self, client: &Client, key: &str) -> tristream_client::Result<()> {
        let key = Bytes::from(key.to_owned());
        let records = self.records.iter().map(|data| record(key.clone(), data.clone())).collect();
        let (id, counter, first_sent_ms) = (self.producer.to_string(), self.counter, self.made_ms);
        let response = client
            .put_stamped(&self.stream, records, ProducerStamp { id, counter, settled_below: 0, first_sent_ms })
            .await?;
        response
            .results
            .iter()
            .find_map(|result| result.error.as_deref())
            .map_or(Ok(()), |error| Err(Error::from(error)))
    }
}
