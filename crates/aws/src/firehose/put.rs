//! PutRecord and PutRecordBatch.

use serde::Deserialize;
use serde_json::{Value as Json, json};
use tristream_gateway::{NewRecord, PutRequest, PutResults};
use tristream_model::limits::{MAX_RECORDS_PER_PUT, MIB};

use super::Result;
use crate::call::Call;
use crate::error::ApiError;
use crate::wire::{Blob, Encoding, List, Object};
use crate::{check, retries};

pub(super) const UNAVAILABLE: &str = "ServiceUnavailableException";
pub(super) const MAX_BODY_BYTES: usize = 8 * MIB;
const MAX_RECORD_BYTES: usize = 1_024_000;
const MAX_BATCH_BYTES: usize = 4 * MIB;

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Input<'a> {
    delivery_stream_name: Option<String>,
    #[serde(borrow)]
    record: Option<Object<Record<'a>>>,
    #[serde(borrow)]
    records: Option<List<Object<Record<'a>>>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Record<'a> {
    #[serde(borrow)]
    data: Option<Blob<'a>>,
}

pub(super) async fn put_record(call: &Call<'_>) -> Result<Json> {
    let input: Input = Encoding::Json.decode(call.body())?;
    let results = put(call, input.delivery_stream_name, &[check::required("record", input.record)?]).await?;
    match &results.records[..] {
        [Ok(number)] => Ok(json!({ "RecordId": number.to_string(), "Encrypted": is_encrypted(&results) })),
        _ => Err(tristream_model::Error::unavailable("The record was not stored; try again.").into()),
    }
}

pub(super) async fn put_record_batch(call: &Call<'_>) -> Result<Json> {
    let input: Input = Encoding::Json.decode(call.body())?;
    let records = check::required("records", input.records)?;
    check::size("records", records.length, 1..=MAX_RECORDS_PER_PUT)?;
    let results = put(call, input.delivery_stream_name, &records.items).await?;
    let responses = results.records.iter().map(|result| match result {
        Ok(number) => json!({ "RecordId": number.to_string() }),
        Err(failure) => json!({ "ErrorCode": UNAVAILABLE, "ErrorMessage": failure.error.message }),
    });
    let failed = results.records.iter().filter(|result| result.is_err()).count();
    let mut reply = json!({ "FailedPutCount": failed, "Encrypted": is_encrypted(&results) });
    reply["RequestResponses"] = responses.collect();
    Ok(reply)
}

async fn put(call: &Call<'_>, name: Option<String>, entries: &[Object<Record<'_>>]) -> Result<PutResults> {
    let decode = |Object(entry): &Object<Record>| {
        let Blob(text) = check::required("data", entry.data.as_ref())?;
        let data = base64_simd::STANDARD
            .decode_to_vec(text)
            .map_err(|_| ApiError::malformed("'data' is not padded base64"))?;
        check::size("data", data.len(), 0..=MAX_RECORD_BYTES)?;
        Ok(NewRecord { data: data.into(), ..NewRecord::default() })
    };
    let records = entries.iter().map(decode).collect::<Result<Vec<_>>>()?;
    if records.iter().map(|record| record.data.len()).sum::<usize>() > MAX_BATCH_BYTES {
        return Err(ApiError::invalid("Records size exceeds 4 MB limit").into());
    }
    let (stream, invocation) =
        (check::required("deliveryStreamName", name)?, retries::invocation(call.headers, call.body()));
    let results =
        call.gateway.put_to_delivery_stream(PutRequest { stream, records, invocation, producer: None }).await?;
    let failures = results.records.iter().filter_map(|result| result.as_ref().err()).map(|failure| &**failure);
    match retries::failure_of_the_call(failures, results.records.len(), invocation) {
        Some(failure) => Err(failure.error.clone().into()),
        None => Ok(results),
    }
}

fn is_encrypted(results: &PutResults) -> bool {
    results.stream.encryption_key.is_some()
}
