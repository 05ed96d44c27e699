//! GetShardIterator and GetRecords.

use bytes::Bytes;
use serde::Deserialize;
use tokio::sync::OwnedSemaphorePermit;
use tristream_gateway::{Gateway, Page, ReadRequest};
use tristream_model::limits::{MAX_BYTES_PER_READ, MAX_RECORDS_PER_READ};
use tristream_model::{SequenceNumber, ShardId, Start};

use super::shapes;
use crate::address::Address;
use crate::call::Call;
use crate::check;
use crate::error::{ApiError, Result};
use crate::reply::Reply;
use crate::token::{ShardIterator, Token};
use crate::wire::{Timestamp, Writer, object};

const MAX_ITERATOR_CHARS: usize = 512;

#[derive(Clone, Copy)]
enum Kind {
    At,
    After,
    Oldest,
    Latest,
    Time,
}

const KINDS: [(&str, Kind); 5] = [
    ("AT_SEQUENCE_NUMBER", Kind::At),
    ("AFTER_SEQUENCE_NUMBER", Kind::After),
    ("TRIM_HORIZON", Kind::Oldest),
    ("LATEST", Kind::Latest),
    ("AT_TIMESTAMP", Kind::Time),
];

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct StartingPosition {
    r#type: Option<String>,
    sequence_number: Option<String>,
    timestamp: Option<Timestamp>,
}

impl StartingPosition {
    /// The paths are those of its type and its sequence number in the request.
    pub fn start(&self, type_path: &str, number_path: &str) -> Result<Start> {
        let kind = check::choice(type_path, self.r#type.as_deref(), &KINDS)?;
        let number =
            self.sequence_number.as_deref().map(|text| check::sequence_number(number_path, text)).transpose()?;
        match (kind, number, self.timestamp) {
            (Kind::At, Some(number), None) => Ok(Start::At(number)),
            (Kind::After, Some(number), None) => Ok(Start::After(number)),
            (Kind::Oldest, None, None) => Ok(Start::Oldest),
            (Kind::Latest, None, None) => Ok(Start::Latest),
            (Kind::Time, None, Some(Timestamp(ms))) => Ok(Start::Time(ms)),
            _ => Err(ApiError::invalid(
                "AT_SEQUENCE_NUMBER and AFTER_SEQUENCE_NUMBER take a sequence number, AT_TIMESTAMP takes a timestamp, \
                 and TRIM_HORIZON and LATEST take neither.",
            )),
        }
    }
}

/// An empty page that says where a read from `start` would begin. It is not throttled.
pub(super) async fn locate(gateway: &Gateway, stream: &str, shard: ShardId, start: Start) -> Result<Page> {
    let request = ReadRequest { stream: stream.into(), shard, start, not_before_ms: 0, max_records: 0, max_bytes: 1 };
    Ok(gateway.read(request).await?)
}

fn iterator_after(call: &Call, page: &Page, not_before_ms: u64) -> String {
    let (stream, position) = (page.stream.name.clone(), page.continuation.to_string());
    ShardIterator { stream, position, not_before_ms }.issue(call.gateway.now_ms())
}

pub(super) async fn get_shard_iterator(call: &Call<'_>) -> Result<Reply> {
    #[derive(Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct Input {
        shard_id: Option<String>,
        shard_iterator_type: Option<String>,
        starting_sequence_number: Option<String>,
        timestamp: Option<Timestamp>,
        dry_run: Option<bool>,
    }
    let Input { shard_id, shard_iterator_type: r#type, starting_sequence_number: sequence_number, timestamp, dry_run } =
        call.input()?;
    let shard = check::shard("shardId", shard_id.as_deref())?;
    let position = StartingPosition { r#type, sequence_number, timestamp };
    let start = position.start("shardIteratorType", "startingSequenceNumber")?;
    let page = locate(&call.gateway, call.stream()?, shard, start).await?;
    if dry_run == Some(true) {
        return Err(ApiError::dry_run());
    }
    let not_before_ms = if let Start::Time(ms) = start { ms } else { 0 };
    Ok(object! { "ShardIterator": iterator_after(call, &page, not_before_ms) }.into())
}

/// A reply that holds its share of the door's memory until the client has taken it.
struct Charged {
    bytes: Vec<u8>,
    _share: OwnedSemaphorePermit,
}

impl AsRef<[u8]> for Charged {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

pub(super) async fn get_records(call: &Call<'_>) -> Result<Reply> {
    #[derive(Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct Input {
        shard_iterator: Option<String>,
        limit: Option<i64>,
        dry_run: Option<bool>,
    }
    let input: Input = call.input()?;
    let iterator = check::required("shardIterator", input.shard_iterator)?;
    check::text("shardIterator", &iterator, 1..=MAX_ITERATOR_CHARS)?;
    let max_records = check::page_size("limit", input.limit, MAX_RECORDS_PER_READ)?;
    let ShardIterator { stream, position, not_before_ms } = ShardIterator::redeem(&iterator, call.gateway.now_ms())?;
    let (name, position) = (call.about(&stream), position.parse::<SequenceNumber>()?);
    call.input::<Address>()?.confirm(name)?;
    let (shard, start) = (position.shard, Start::At(position));
    if input.dry_run == Some(true) {
        locate(&call.gateway, name, shard, start).await?;
        return Err(ApiError::dry_run());
    }

    let request = ReadRequest { stream, shard, start, not_before_ms, max_records, max_bytes: MAX_BYTES_PER_READ };
    let page = call.gateway.read(request).await.map_err(|error| ApiError::of_shard(&error, shard, name))?;
    let bytes = shapes::page_bytes(call.encoding, &page);
    let share = call.door.replies.take(bytes).await?;
    let mut writer = Writer::new(call.encoding, Vec::with_capacity(bytes));
    writer.object(|reply| {
        shapes::write_page(reply, &page);
        if !page.ended {
            reply.member("NextShardIterator").plain(iterator_after(call, &page, not_before_ms).as_bytes());
        }
    });
    Ok(Reply::Encoded(Bytes::from_owner(Charged { bytes: writer.finish(), _share: share })))
}
