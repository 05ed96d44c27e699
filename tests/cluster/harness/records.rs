//! Short ways to make streams and records, and to read them back.

use std::ops::Range;

use bytes::Bytes;
use tristream_client::v1::{
    CreateStreamRequest, Page, ProducerStamp, PutRecordsResponse, PutResult, Record, StoredRecord, StreamMode,
    UpdateStreamRequest,
};
use tristream_client::{
    Client, ReadOptions, SequenceNumber, ShardId, Start, SubscribeOptions, Subscription, WriterOptions, record,
};

use super::in_time;

pub const MIB: usize = 1 << 20;

pub fn on_demand(name: &str, shards: u32) -> CreateStreamRequest {
    let mode = StreamMode::OnDemand.into();
    CreateStreamRequest { name: name.into(), shards: Some(shards), mode, ..CreateStreamRequest::default() }
}

pub async fn create(client: &Client, name: &str, shards: u32) {
    client.create_stream(on_demand(name, shards)).await.unwrap();
}

pub async fn set_retention(client: &Client, name: &str, seconds: u64) {
    let request = UpdateStreamRequest { name: name.into(), retention_seconds: Some(seconds), ..Default::default() };
    client.update_stream(request).await.unwrap();
}

/// Records whose key and data are their number.
pub fn numbered(numbers: Range<usize>) -> Vec<Record> {
    numbers.map(|number| record(number.to_string(), number.to_string())).collect()
}

pub fn random_bytes(seed: u64, size: usize) -> Bytes {
    let mut bytes = vec![0; size];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes.into()
}

pub fn stamp(producer: &str, counter: u64) -> ProducerStamp {
    ProducerStamp { id: producer.into(), counter, ..ProducerStamp::default() }
}

#[track_caller]
pub fn all_stored(response: tristream_client::Result<PutRecordsResponse>) -> Vec<PutResult> {
    let response = response.unwrap();
    assert_eq!(response.failed, 0, "{:?}", response.results.iter().find(|result| result.error.is_some()));
    response.results
}

pub async fn put(client: &Client, stream: &str, records: Vec<Record>) -> Vec<PutResult> {
    all_stored(client.put_records(stream, records).await)
}

pub async fn put_one(client: &Client, stream: &str, key: &'static str, data: &'static str) -> SequenceNumber {
    number(&client.put_record(stream, record(key, data)).await.unwrap().sequence_number)
}

/// Stores four records for each MiB, each under a key of its own.
pub async fn put_mib(client: &Client, stream: &str, mib: usize) {
    let mut writer = client.writer(stream, WriterOptions::default()).await.unwrap();
    let data = random_bytes(0, MIB / 4);
    in_time("the records are stored", async {
        for number in 0..mib * 4 {
            writer.send(vec![record(number.to_string(), data.clone())]).await.unwrap();
        }
        writer.finish().await.unwrap();
    })
    .await;
}

pub fn number(digits: &[u8]) -> SequenceNumber {
    SequenceNumber::parse(digits).unwrap()
}

pub fn texts(records: &[StoredRecord]) -> Vec<&str> {
    records.iter().map(|record| std::str::from_utf8(&record.data).unwrap()).collect()
}

pub async fn read_page(client: &Client, stream: &str, shard: u32, start: Start) -> Page {
    client.read(stream, ShardId(shard), start, ReadOptions::default()).await.unwrap()
}

pub async fn follow(client: &Client, stream: &str, start: Start) -> Subscription {
    client.subscribe(stream, SubscribeOptions { start, ..SubscribeOptions::default() }).await.unwrap()
}

/// The whole stream, parents before children.
pub async fn read_all(client: &Client, stream: &str) -> Vec<StoredRecord> {
    let options = SubscribeOptions { stop_at_tip: true, ..SubscribeOptions::default() };
    take(&mut client.subscribe(stream, options).await.unwrap(), usize::MAX).await
}

/// Whole pages, until there are `count` records or the subscription ends.
pub async fn take(subscription: &mut Subscription, count: usize) -> Vec<StoredRecord> {
    let mut records = Vec::new();
    in_time("the subscription has its records", async {
        while records.len() < count
            && let Some(page) = subscription.next().await.unwrap()
        {
            records.extend(page.records);
        }
    })
    .await;
    records
}

/// Checks that `records` are exactly those that `results` acknowledged.
#[track_caller]
pub fn assert_holds_exactly(records: &[StoredRecord], results: &[PutResult]) {
    let mut stored: Vec<_> = records.iter().map(|record| &record.sequence_number).collect();
    let mut acknowledged: Vec<_> = results.iter().map(|result| &result.sequence_number).collect();
    stored.sort();
    acknowledged.sort();
    assert!(stored == acknowledged, "{} stored and {} acknowledged differ", stored.len(), acknowledged.len());
}
