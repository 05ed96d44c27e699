//! An HTTP endpoint that speaks Firehose's protocol. A request that is sent again has the same id.

use std::sync::Arc;
use std::time::Duration;

use base64_simd::STANDARD as BASE64;
use bytes::Bytes;
use http::StatusCode;
use serde_json::{Value, json};
use tristream_model::limits::MIB;
use tristream_model::pipeline::{Compression, HttpEndpoint};
use tristream_model::{Error, ErrorKind};

use super::Job;
use super::batch::{Batch, Reject};
use super::compress::compress;
use crate::engine::{Effort, Setback, Stop, compute, now_ms, runs};
use crate::outside::{Host, excerpt};

/// The protocol allows 64 MiB, after base64.
const REQUEST_LIMITS: (usize, usize) = (10_000, 45 * MIB);
const TIMEOUT: Duration = Duration::from_secs(180);

pub(super) struct Endpoint {
    pub host: Host,
    pub settings: HttpEndpoint,
}

impl Endpoint {
    /// Returns the records that it refused.
    pub async fn post(&self, job: &Job, batch: &Arc<Batch>, effort: &Effort) -> Result<Vec<Reject>, Stop> {
        let (mut rejects, mut retry) = (Vec::new(), effort.retry());
        let runs: Vec<_> = runs(&batch.items, REQUEST_LIMITS, |item| item.piece.data.len()).collect();
        for (number, run) in runs.into_iter().enumerate() {
            let id = batch.uuid(job.definition.id, &["request", &number.to_string()]).to_string();
            let (records, request, gzip) =
                (run.iter().map(|it| it.piece.data.clone()).collect(), id.clone(), self.settings.gzip);
            let body = compute(move || body(&request, records, gzip)).await?;
            loop {
                let Err((setback, is_final)) = self.send(job, &id, body.clone()).await else {
                    retry.reset();
                    break;
                };
                if is_final || retry.is_spent(job.settings.retry_for, &setback) {
                    let failed =
                        run.iter().map(|item| item.piece.reject("HttpEndpoint.DestinationException", &setback));
                    rejects.extend(failed.map(|reject| Reject { attempts: retry.attempts(), ..reject }));
                    break;
                }
                retry.pause(&setback).await?;
            }
        }
        Ok(rejects)
    }

    /// A setback comes with whether the protocol forbids another try.
    async fn send(&self, job: &Job, id: &str, body: Bytes) -> Result<(), (Setback, bool)> {
        let HttpEndpoint { access_key, gzip, attributes, .. } = &self.settings;
        let (arn, common) = (job.definition.arn(), in_ascii(&json!({ "commonAttributes": attributes })));
        let mut headers = vec![
            ("x-amz-firehose-protocol-version", "1.0"),
            ("x-amz-firehose-request-id", id),
            ("x-amz-firehose-source-arn", &arn),
        ];
        headers.extend(access_key.as_ref().map(|key| ("x-amz-firehose-access-key", key.reveal())));
        headers.extend((!attributes.is_empty()).then_some(("x-amz-firehose-common-attributes", common.as_str())));
        headers.extend(gzip.then_some(("content-encoding", "gzip")));
        let mut response =
            self.host.post("", &headers, body, TIMEOUT).await.map_err(|it| (self.host.down(it), false))?;
        let is_answer = serde_json::from_slice::<Value>(response.body()).is_ok_and(|reply| reply["requestId"] == id);
        if let Some(key) = access_key {
            // Its complaint goes into the status and the error output.
            *response.body_mut() = String::from_utf8_lossy(response.body()).replace(key.reveal(), "<secret>").into();
        }
        let refusal = || Setback::Refused(format!("{} {}", self.host, excerpt(&response)));
        match response.status() {
            StatusCode::OK if is_answer => Ok(()),
            StatusCode::OK => Err((self.host.down("answered 200, but not with JSON that holds the requestId"), false)),
            StatusCode::PAYLOAD_TOO_LARGE => Err((refusal(), true)),
            StatusCode::BAD_REQUEST | StatusCode::UNPROCESSABLE_ENTITY => Err((refusal(), false)),
            _ => Err((self.host.down(excerpt(&response)), false)),
        }
    }
}

fn body(id: &str, records: Vec<Bytes>, gzip: bool) -> Result<Bytes, Error> {
    let mut body = json!({ "requestId": id, "timestamp": now_ms() });
    body["records"] = records.iter().map(|data| json!({ "data": BASE64.encode_to_string(data) })).collect();
    let packed = compress(if gzip { Compression::Gzip } else { Compression::None }, body.to_string().into_bytes(), "");
    packed.map(Bytes::from).map_err(|error| Error::new(ErrorKind::Internal, error.to_string()))
}

/// JSON that a header can hold.
fn in_ascii(value: &Value) -> String {
    let escape = |unit: u16| match u8::try_from(unit) {
        Ok(byte @ b' '..=b'~') => char::from(byte).to_string(),
        _ => format!("\\u{unit:04x}"),
    };
    value.to_string().encode_utf16().map(escape).collect()
}
