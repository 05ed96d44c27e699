//! The record browser's calls.

mod browse;
mod row;
mod tail;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;
use serde_json::{Value, json};
use tristream_gateway::{NewRecord, PutRequest, ReadRequest};
use tristream_model::{Error, ErrorKind, Result, SequenceNumber, Start};

pub use browse::browse;
pub use tail::tail;

use crate::calls::Call;

/// With more shards, asking each one's leader before the first record is shown would take too long. A page then has
/// what the nearby replicas have, and a tail begins at the present time and not at each shard's exact end.
const MAX_CONFIRMED_SHARDS: usize = 100;
/// How much of its data an opened record shows.
const OPENED_BYTES: usize = 64 << 10;

#[derive(Deserialize)]
pub struct Open {
    stream: String,
    sequence_number: String,
    inner: Option<u32>,
}

pub async fn open(call: Call<'_>, Open { stream, sequence_number, inner }: Open) -> Result<Value> {
    let number: SequenceNumber = sequence_number.parse()?;
    let (shard, start) = (number.shard, Start::At(number));
    let request = ReadRequest { stream, shard, start, not_before_ms: 0, max_records: 1, max_bytes: 1 };
    let page = call.gateway.peek(request, true).await?;
    let row = row::rows(&page).find(|row| (row.place.number, row.place.inner) == (number, inner));
    row.map(|row| row.show(OPENED_BYTES))
        .ok_or_else(|| Error::new(ErrorKind::NotFound, "there is no such record; it may have expired"))
}

#[derive(Deserialize)]
pub struct Put {
    stream: String,
    key: String,
    /// Base64.
    data: String,
}

pub async fn put(call: Call<'_>, Put { stream, key, data }: Put) -> Result<Value> {
    let data = BASE64_STANDARD.decode(data).map_err(|_| Error::invalid("the data is not Base64"))?;
    let records = vec![NewRecord { key: key.into(), data: data.into(), explicit_hash_key: None }];
    match call.gateway.put(PutRequest { stream, records, ..PutRequest::default() }).await?.records.pop() {
        Some(Ok(number)) => Ok(json!({ "shard": number.shard, "sequence_number": number.to_string() })),
        Some(Err(failure)) => Err(failure.error.clone()),
        None => Err(Error::new(ErrorKind::Internal, "the put had no result")),
    }
}
