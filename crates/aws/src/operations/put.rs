//! PutRecords and PutRecord. CBOR records are slices of the body; base64 is decoded once, into one buffer.

use std::borrow::Cow;
use std::fmt;

use bytes::Bytes;
use serde::Deserialize;
use tristream_gateway::{Failure, NewRecord, PutRequest, PutResults};
use tristream_model::dedup::Invocation;
use tristream_model::limits::{MAX_BYTES_PER_PUT, MAX_KEY_CHARS, MAX_RECORDS_PER_PUT};
use tristream_model::{SequenceNumber, SequenceWriter};

use super::shapes;
use crate::address::Address;
use crate::call::Call;
use crate::check;
use crate::error::{ApiError, Code, Result};
use crate::reply::Reply;
use crate::retries::{failure_of_the_call, invocation};
use crate::wire::{Blob, Encoding, List, Object, Text, Writer};

/// A stored record's entry in a reply takes less than this.
const RESULT_BYTES: usize = 120;

/// The members of both operations, so that a large body is gone through once.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Input<'a> {
    stream_name: Option<String>,
    #[serde(rename = "StreamARN")]
    stream_arn: Option<String>,
    stream_id: Option<String>,
    dry_run: Option<bool>,
    #[serde(borrow)]
    records: Option<List<Object<Entry<'a>>>>,
    #[serde(borrow)]
    data: Option<Blob<'a>>,
    #[serde(borrow)]
    partition_key: Option<Text<'a>>,
    #[serde(borrow)]
    explicit_hash_key: Option<Text<'a>>,
    #[serde(borrow)]
    sequence_number_for_ordering: Option<Text<'a>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Entry<'a> {
    #[serde(borrow)]
    data: Option<Blob<'a>>,
    #[serde(borrow)]
    partition_key: Option<Text<'a>>,
    #[serde(borrow)]
    explicit_hash_key: Option<Text<'a>>,
}

/// A member's path in a refusal. Within a list, it has the number of its entry.
#[derive(Clone, Copy)]
struct Path(Option<usize>, &'static str);

impl fmt::Display for Path {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self(Some(index), member) => write!(f, "records.{}.member.{member}", index + 1),
            Self(None, member) => f.write_str(member),
        }
    }
}

pub(super) async fn put_records(call: &Call<'_>) -> Result<Reply> {
    let mut input: Input = call.input()?;
    let entries = check::required("records", input.records.take())?;
    check::size("records", entries.length, 1..=MAX_RECORDS_PER_PUT)?;
    let records = new_records(call.encoding, call.body(), &entries.items, Some)?;
    let invocation = invocation(call.headers, call.body());
    let results = put(call, input, records, invocation).await?;
    let failures = || results.records.iter().filter_map(|result| result.as_ref().err()).map(|failure| &**failure);
    if let Some(failure) = failure_of_the_call(failures(), results.records.len(), invocation) {
        return Err(error_of(failure, &results));
    }

    let mut numbers = SequenceWriter::default();
    Ok(reply(call, &results, |reply| {
        reply.member("FailedRecordCount").number(failures().count() as u64);
        reply.member("Records").list(|entries| {
            for result in &results.records {
                entries.object(|entry| match result {
                    Ok(number) => write_stored(entry, &mut numbers, *number),
                    Err(failure) => write_failed(entry, &error_of(failure, &results)),
                });
            }
        });
    }))
}

pub(super) async fn put_record(call: &Call<'_>) -> Result<Reply> {
    let mut input: Input = call.input()?;
    let (data, partition_key) = (input.data.take(), input.partition_key.take());
    let entry = Entry { data, partition_key, explicit_hash_key: input.explicit_hash_key.take() };
    let records = new_records(call.encoding, call.body(), &[Object(entry)], |_| None)?;
    if let Some(Text(earlier)) = &input.sequence_number_for_ordering {
        // A key's numbers always rise, so all that is left is to refuse a number that ours can never pass.
        check::sequence_digits("sequenceNumberForOrdering", earlier)?;
        if earlier.len() >= SequenceNumber::DIGITS {
            earlier.parse::<SequenceNumber>()?;
        }
    }
    let results = put(call, input, records, invocation(call.headers, call.body())).await?;
    match results.records.first() {
        Some(Ok(number)) => Ok(reply(call, &results, |reply| write_stored(reply, &mut Default::default(), *number))),
        Some(Err(failure)) => Err(error_of(failure, &results)),
        None => Err(ApiError::new(Code::InternalFailure, "The record has no result.")),
    }
}

async fn put(
    call: &Call<'_>,
    input: Input<'_>,
    records: Vec<NewRecord>,
    invocation: Option<Invocation>,
) -> Result<PutResults> {
    let Input { stream_name, stream_arn, stream_id, dry_run, .. } = input;
    let stream = call.about(Address { stream_name, stream_arn, stream_id, ..Address::default() }.stream()?).into();
    let request = PutRequest { stream, records, invocation, ..PutRequest::default() };
    if dry_run == Some(true) {
        Box::pin(call.gateway.check_put(request)).await?;
        return Err(ApiError::dry_run());
    }
    Ok(call.gateway.put(request).await?)
}

/// `listed` turns an entry's index into its place in a refusal's path.
fn new_records(
    encoding: Encoding,
    body: &Bytes,
    entries: &[Object<Entry>],
    listed: impl Fn(usize) -> Option<usize>,
) -> Result<Vec<NewRecord>> {
    let share =
        |bytes: &[u8], is_in_body| if is_in_body { body.slice_ref(bytes) } else { Bytes::copy_from_slice(bytes) };
    let is_base64 = encoding == Encoding::Json;
    let blobs = entries.iter().filter_map(|Object(entry)| entry.data.as_ref()).filter(|_| is_base64);
    let mut decoded = Vec::with_capacity(blobs.map(|Blob(text)| text.len() / 4 * 3).sum());
    let mut spans = Vec::with_capacity(if is_base64 { entries.len() } else { 0 });
    let mut records = Vec::with_capacity(entries.len());
    for (index, Object(entry)) in entries.iter().enumerate() {
        let (path, mut record) = (|member| Path(listed(index), member), NewRecord::default());
        let Blob(data) = check::required(path("data"), entry.data.as_ref())?;
        let start = decoded.len();
        if is_base64 {
            let decoding = base64_simd::STANDARD.decode_append(data, &mut decoded);
            decoding.map_err(|_| ApiError::malformed(format_args!("'{}' is not padded base64", path("data"))))?;
            spans.push(start..decoded.len());
        } else {
            record.data = share(data, matches!(data, Cow::Borrowed(_)));
        }
        check::size(path("data"), record.data.len() + decoded.len() - start, 0..=MAX_BYTES_PER_PUT)?;
        if let Some(Text(key)) = &entry.partition_key {
            check::text(path("partitionKey"), key, 1..=MAX_KEY_CHARS)?;
            record.key = share(key.as_bytes(), matches!(key, Cow::Borrowed(_)));
        }
        if let Some(Text(hash)) = &entry.explicit_hash_key {
            record.explicit_hash_key = Some(check::hash_key(path("explicitHashKey"), hash)?);
        }
        records.push(record);
    }
    let decoded = Bytes::from(decoded);
    records.iter_mut().zip(spans).for_each(|(record, span)| record.data = decoded.slice(span));
    Ok(records)
}

fn error_of(failure: &Failure, results: &PutResults) -> ApiError {
    ApiError::of_shard(&failure.error, failure.shard, &results.stream.name)
}

fn reply(call: &Call, results: &PutResults, members: impl FnOnce(&mut Writer)) -> Reply {
    let mut writer = Writer::new(call.encoding, Vec::with_capacity((results.records.len() + 1) * RESULT_BYTES));
    writer.object(|reply| {
        members(reply);
        if let Some(encryption) = shapes::encryption_type(&results.stream) {
            reply.member("EncryptionType").plain(encryption.as_bytes());
        }
    });
    Reply::Encoded(writer.finish().into())
}

fn write_stored(entry: &mut Writer, numbers: &mut SequenceWriter, number: SequenceNumber) {
    entry.member("SequenceNumber").plain(numbers.digits(number));
    let mut shard = *b"shardId-000000000000";
    shard["shardId-".len()..].copy_from_slice(numbers.shard_digits());
    entry.member("ShardId").plain(&shard);
}

/// Clients know two codes for an entry.
fn write_failed(entry: &mut Writer, error: &ApiError) {
    let code = if error.code == Code::ProvisionedThroughputExceeded { error.code.name() } else { "InternalFailure" };
    entry.member("ErrorCode").plain(code.as_bytes());
    entry.member("ErrorMessage").text(error.message.as_bytes());
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::*;

    fn decode(encoding: Encoding, body: &Bytes) -> Result<Vec<NewRecord>> {
        let entries = check::required("records", encoding.decode::<Input>(body)?.records)?;
        new_records(encoding, body, &entries.items, Some)
    }

    #[test]
    fn records_arrive_as_they_were_sent_and_damage_is_a_client_error() {
        let mut rng = Rng::with_seed(1);
        for round in 0..600 {
            let encoding = [Encoding::Json, Encoding::Cbor][round % 2];
            let record = |_| {
                let key: String = (0..rng.usize(1..20)).map(|_| rng.char('\0'..'\u{100}')).collect();
                let data: Vec<u8> = (0..rng.usize(..100)).map(|_| rng.u8(..)).collect();
                (Bytes::from(key), Bytes::from(data), rng.bool().then(|| rng.u128(..)))
            };
            let sent: Vec<_> = (0..1 + round % 9).map(record).collect();
            let mut writer = Writer::new(encoding, Vec::new());
            let write = |entry: &mut Writer, (key, data, hash): &(Bytes, Bytes, Option<u128>)| {
                entry.member("Data").blob(data);
                entry.member("PartitionKey").text(key);
                hash.inspect(|hash| entry.member("ExplicitHashKey").plain(hash.to_string().as_bytes()));
            };
            writer.object(|call| {
                call.member("Records")
                    .list(|list| sent.iter().for_each(|sent| list.object(|entry| write(entry, sent))));
            });
            let mut body = writer.finish();
            let read = decode(encoding, &body.clone().into()).unwrap();
            assert!(read.into_iter().map(|record| (record.key, record.data, record.explicit_hash_key)).eq(sent));

            for _ in 0..10 {
                let at = rng.usize(..body.len());
                body[at] = rng.u8(..);
                if let Err(error) = decode(encoding, &body.clone().into()) {
                    assert!(matches!(error.code, Code::Serialization | Code::Validation | Code::InvalidArgument));
                }
            }
        }
    }
}
