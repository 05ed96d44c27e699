//! Firehose's transformation function.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use base64_simd::STANDARD as BASE64;
use bytes::Bytes;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::Instant;
use tristream_client::UserRecord;
use tristream_metrics::Metric;
use tristream_model::SequenceNumber;
use tristream_model::pipeline::{Definition, Transform};
use uuid::Uuid;

use super::Job;
use super::batch::{Piece, Reject};
use super::measures::amount;
use super::process::Keyed;
use crate::engine::{Effort, Stop, compute, runs};
use crate::outside::{Callee, Fault};

/// What a record adds to a request beyond its data and key, so that one of 3 MiB stays below Lambda's 6.
const RECORD_BYTES: usize = 300;

#[derive(Deserialize)]
struct Reply {
    records: Vec<Answer>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Answer {
    record_id: String,
    result: Option<String>,
    data: Option<String>,
    metadata: Option<Metadata>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Metadata {
    #[serde(default)]
    partition_keys: BTreeMap<String, Value>,
}

/// `None` for a record that is dropped.
type Verdict = Result<Option<Keyed>, Reject>;

impl Job {
    pub(super) async fn transform(
        &self,
        function: &Callee,
        settings: &Transform,
        source: &Arc<Vec<UserRecord>>,
        pieces: &[Piece],
        rejects: &mut Vec<Reject>,
        effort: &Effort,
    ) -> Result<Vec<Keyed>, Stop> {
        let size = |piece: &Piece| piece.data.len() + source[piece.record].partition_key.len() + RECORD_BYTES;
        let runs: Vec<Arc<[Piece]>> = runs(pieces, (usize::MAX, settings.request_bytes), size).map(Arc::from).collect();
        let (mut kept, arn) = (Vec::with_capacity(pieces.len()), self.definition.function_arn(&settings.function));
        let effort = &effort.in_step("transform");
        for run in runs {
            effort.go_on()?;
            let (definition, records, asked) = (self.definition.clone(), source.clone(), run.clone());
            let event = compute(move || event(&definition, &records, &asked)).await;
            let mut retry = effort.retry();
            let verdicts = loop {
                let (records, asked) = (source.clone(), run.clone());
                let timed_call = || async {
                    let began = Instant::now();
                    let called = function.call(event.clone()).await;
                    effort.record(&[(Metric::Latency, began.elapsed().as_micros() as u64)]);
                    called
                };
                let reply = effort.insist(timed_call).await?;
                match compute(move || verdicts(&reply?, &records, &asked)).await {
                    Ok(verdicts) => {
                        let taken = || run.iter().zip(&verdicts).filter(|(_, it)| it.is_ok()).map(|(piece, _)| piece);
                        effort.record(&amount(taken()));
                        effort.record(&[(Metric::Success, 1)]);
                        break verdicts;
                    }
                    Err(fault) if retry.attempts() > settings.retries => {
                        effort.record(&[(Metric::Success, 0)]);
                        break run.iter().map(|piece| Err(piece.reject("Lambda.FunctionError", &fault))).collect();
                    }
                    Err(fault) => retry.pause(&fault).await?,
                }
            };
            for verdict in verdicts {
                match verdict {
                    Ok(keyed) => kept.extend(keyed),
                    Err(reject) => {
                        let (attempts, details) = (retry.attempts(), vec![("lambdaArn", arn.clone())]);
                        rejects.push(Reject { attempts, details, ..reject });
                    }
                }
            }
        }
        Ok(kept)
    }
}

fn event(definition: &Definition, source: &[UserRecord], pieces: &[Piece]) -> Bytes {
    let record = |piece: &Piece| {
        let UserRecord { sequence_number, sub_sequence_number, arrival_ms, partition_key, .. } = &source[piece.record];
        let data = BASE64.encode_to_string(&piece.data);
        let mut record =
            json!({ "recordId": piece.id(source), "approximateArrivalTimestamp": arrival_ms, "data": data });
        if !definition.takes_puts() {
            record["kinesisRecordMetadata"] = json!({
                "shardId": SequenceNumber::parse(sequence_number).ok().map(|number| number.shard.to_string()),
                "partitionKey": String::from_utf8_lossy(partition_key),
                "sequenceNumber": String::from_utf8_lossy(sequence_number),
                "subsequenceNumber": sub_sequence_number.unwrap_or(0),
                "approximateArrivalTimestamp": arrival_ms,
            });
        }
        record
    };
    let mut event =
        json!({ "invocationId": Uuid::new_v4(), "deliveryStreamArn": definition.arn(), "region": definition.region });
    event["records"] = pieces.iter().map(record).collect();
    if !definition.takes_puts() {
        event["sourceKinesisStreamArn"] = definition.source_arn().into();
    }
    event.to_string().into()
}

fn verdicts(reply: &[u8], source: &[UserRecord], pieces: &[Piece]) -> Result<Vec<Verdict>, Fault> {
    let Reply { records } = serde_json::from_slice(reply).map_err(Fault::bad_reply)?;
    let mut answers = HashMap::new();
    for answer in &records {
        answers.entry(answer.record_id.as_str()).and_modify(|twice| *twice = None).or_insert(Some(answer));
    }
    let verdict = |piece: &Piece| match answers.get(piece.id(source).as_str()) {
        None => Err(piece.reject("Lambda.MissingRecordId", "the function's reply leaves this record out")),
        Some(None) => Err(piece.reject("Lambda.DuplicatedRecordId", "the function's reply has this record twice")),
        Some(Some(answer)) => answer.verdict(piece),
    };
    Ok(pieces.iter().map(verdict).collect())
}

impl Answer {
    fn verdict(&self, piece: &Piece) -> Verdict {
        match (self.result.as_deref(), self.data.as_ref().map(|data| BASE64.decode_to_vec(data))) {
            (Some("Ok"), Some(Ok(data))) => {
                let keys = self.metadata.iter().flat_map(|metadata| &metadata.partition_keys);
                let keys = keys.filter_map(|(name, value)| match value {
                    Value::String(text) => Some((name.clone(), text.clone())),
                    Value::Number(_) | Value::Bool(_) => Some((name.clone(), value.to_string())),
                    _ => None,
                });
                Ok(Some((Piece { data: data.into(), ..piece.clone() }, keys.collect())))
            }
            (Some("Dropped"), _) => Ok(None),
            (Some("ProcessingFailed"), _) => {
                Err(piece.reject("Lambda.ProcessingFailedStatus", "the function answered ProcessingFailed"))
            }
            _ => Err(piece.reject(
                "Lambda.InvalidReturnFormat",
                "the result must be Ok with base64 data, Dropped or ProcessingFailed",
            )),
        }
    }
}
