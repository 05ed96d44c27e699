//! The producer library, and aggregates.

use std::collections::HashMap;
use std::time::Duration;

use bytes::Bytes;
use futures::FutureExt;
use tokio::task::JoinSet;
use tristream_client::v1::Record;
use tristream_client::{
    Client, ErrorKind, Producer, ProducerOptions, ShardId, Start, Stored, SubscribeOptions, UserRecord, WriterOptions,
    record, unpack,
};
use tristream_model::aggregate::{Inner, pack};
use tristream_model::hash::hash_key;

use crate::harness::*;

const PATIENT: Duration = Duration::from_secs(3600);

async fn read_unpacked(client: &Client, stream: &str) -> Vec<UserRecord> {
    let options = SubscribeOptions { stop_at_tip: true, ..SubscribeOptions::default() };
    let (mut subscription, mut records) = (client.subscribe(stream, options).await.unwrap(), Vec::new());
    while let Some(mut page) = in_time("a page comes", subscription.next()).await.unwrap() {
        records.extend(unpack(&mut page));
    }
    records
}

fn data_of(records: Vec<UserRecord>) -> Vec<Bytes> {
    records.into_iter().map(|record| record.data).collect()
}

/// Puts until `stop`, under five keys of its own. Returns each record's data and where it is said to be.
async fn put_until(producer: Producer, task: usize, stop: tokio::sync::watch::Receiver<bool>) -> Vec<(Bytes, Stored)> {
    let mut receipts = Vec::new();
    while !*stop.borrow() {
        for _ in 0..50 {
            let (key, number) = (format!("{task}-{}", receipts.len() % 5), receipts.len());
            let data = Bytes::from(format!("{key} {number:09}"));
            receipts.push((data.clone(), producer.put(record(key, data)).await.unwrap()));
        }
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    let mut stored = Vec::new();
    for (data, receipt) in receipts {
        stored.push((data, receipt.await.unwrap()));
    }
    stored
}

#[tokio::test]
async fn records_of_several_tasks_are_stored_once_in_order_and_where_their_receipts_say_through_faults() {
    let mut cluster = Cluster::three_zones().await;
    let client = cluster.client().await;
    let (stop, stopped) = tokio::sync::watch::channel(false);
    let mut streams = Vec::new();
    for (name, aggregate) in [("plain", false), ("packed", true)] {
        create(&client, name, 2).await;
        let producer = client.producer(name, ProducerOptions { aggregate, ..Default::default() }).await.unwrap();
        let tasks: JoinSet<_> = (0..3).map(|task| put_until(producer.clone(), task, stopped.clone())).collect();
        streams.push((name, aggregate, tasks));
    }
    let more_is_stored = async |name| take(&mut follow(&client, name, Start::Latest).await, 20).await;
    for (name, ..) in &streams {
        more_is_stored(name).await;
        client.split_shard(name, ShardId(0), None).await.unwrap();
    }
    cluster.kill(0).await;
    more_is_stored("plain").await;
    stop.send_replace(true);

    for (name, aggregate, tasks) in streams {
        let mut receipts: HashMap<_, _> =
            in_time("all is stored", tasks.join_all()).await.into_iter().flatten().collect();
        assert_eq!(receipts.values().any(|stored| stored.sub_sequence_number > Some(0)), aggregate);
        let mut last_of_key = HashMap::new();
        for read in read_unpacked(&client, name).await {
            let sequence_number = number(&read.sequence_number);
            let found =
                Stored { shard: sequence_number.shard, sequence_number, sub_sequence_number: read.sub_sequence_number };
            assert_eq!(receipts.remove(&read.data), Some(found));
            assert!(last_of_key.insert(read.partition_key, read.data.clone()) < Some(read.data));
        }
        assert!(receipts.is_empty(), "{} records are missing", receipts.len());
    }
}

#[tokio::test]
async fn a_record_goes_when_it_has_lingered_or_at_a_flush_a_close_or_the_last_drop() {
    let cluster = Cluster::one_node().await;
    let client = cluster.client().await;
    create(&client, "s", 1).await;
    let open = async |linger| client.producer("s", ProducerOptions { linger, ..Default::default() }).await.unwrap();
    let hasty = open(Duration::from_millis(1)).await;
    in_time("it has lingered", hasty.put(record("k", "lingered")).await.unwrap()).await.unwrap();

    let producer = open(PATIENT).await;
    producer.flush().await.unwrap();
    let flushed = producer.put(record("k", "flushed")).await.unwrap();
    assert_eq!(texts(&read_all(&client, "s").await), ["lingered"]);
    in_time("it is flushed", producer.flush()).await.unwrap();
    flushed.now_or_never().unwrap().unwrap();
    producer.put(record("k", "closed")).await.unwrap();
    in_time("it is closed", producer.clone().close()).await.unwrap();
    assert_refused(producer.put(record("k", "late")).await, ErrorKind::InvalidArgument, &["closed"]);

    let dropped = open(PATIENT).await.put(record("k", "dropped")).await.unwrap();
    in_time("it is stored", dropped).await.unwrap();
    assert_eq!(texts(&read_all(&client, "s").await), ["lingered", "flushed", "closed", "dropped"]);
}

#[tokio::test]
async fn a_bad_record_is_refused_alone_and_a_lasting_error_reaches_every_caller() {
    let cluster = Cluster::one_node().await;
    let client = cluster.client().await;
    assert_refused(client.producer("s", ProducerOptions::default()).await, ErrorKind::NotFound, &[]);
    create(&client, "s", 1).await;
    let producer = client.producer("s", ProducerOptions { linger: PATIENT, ..Default::default() }).await.unwrap();
    let large = record("k", vec![b'x'; MIB]);
    producer.put(record("k", "before")).await.unwrap();
    assert_refused(producer.put(record("", "")).await, ErrorKind::InvalidArgument, &["empty"]);
    assert_refused(producer.put(large.clone()).await, ErrorKind::InvalidArgument, &["limit"]);
    let misrouted = Record { explicit_hash_key: "-1".into(), ..record("k", "") };
    assert_refused(producer.put(misrouted).await, ErrorKind::InvalidArgument, &["hash key"]);
    cluster.run("stream update s --max-record-size 2MiB").await.assert_succeeded();
    producer.put(large.clone()).await.unwrap();
    producer.flush().await.unwrap();
    assert!(data_of(read_unpacked(&client, "s").await) == ["before".into(), large.data]);

    client.delete_stream("s").await.unwrap();
    let receipt = producer.put(record("k", "too late")).await.unwrap();
    assert_refused(producer.flush().await, ErrorKind::NotFound, &[]);
    assert_refused(receipt.await, ErrorKind::NotFound, &[]);
    assert_refused(producer.put(record("k", "")).await, ErrorKind::NotFound, &[]);
    assert_refused(producer.close().await, ErrorKind::NotFound, &[]);
}

#[tokio::test]
async fn a_producer_that_cannot_send_takes_a_bounded_amount_and_then_makes_callers_wait() {
    let mut cluster = Cluster::one_node().await;
    let client = cluster.client().await;
    create(&client, "s", 1).await;
    let in_flight = WriterOptions { max_requests: 2, ..Default::default() };
    let producer =
        client.producer("s", ProducerOptions { linger: PATIENT, in_flight, ..Default::default() }).await.unwrap();
    cluster.kill(0).await;
    let (mut taken, bound) = (0, (2 + 6) * 500);
    let put = async |number: usize| producer.put(record("k", number.to_string())).await.unwrap();
    while taken < bound {
        in_time("there is room", put(taken)).await;
        taken += 1;
    }
    assert!(tokio::time::timeout(Duration::from_millis(300), put(usize::MAX)).await.is_err());
    tokio::join!(cluster.start(0), in_time("there is room again", put(bound)));
    producer.close().await.unwrap();
    assert!(texts(&read_all(&client, "s").await) == (0..=bound).map(|it| it.to_string()).collect::<Vec<_>>());
}

/// An aggregate whose records have their keys as data, routed by the first.
fn aggregate_of(outer_key: &'static str, keys: &[&'static str]) -> Record {
    let inner = |key: &&'static str| Inner { key: (*key).into(), explicit_hash_key: None, data: (*key).into() };
    Record {
        explicit_hash_key: hash_key(keys[0].as_bytes()).to_string(),
        ..record(outer_key, pack(keys.iter().map(inner)))
    }
}

#[tokio::test]
async fn a_stray_record_in_an_aggregate_is_delivered_unless_the_kpl_has_sent_it_again() {
    let [low, high] = ["a", "b"];
    assert!(hash_key(low.as_bytes()) < 1 << 127 && hash_key(high.as_bytes()) >= 1 << 127);
    let cluster = Cluster::one_node().await;
    let client = cluster.client().await;
    let sorted = async |stream| {
        let mut data = data_of(read_unpacked(&client, stream).await);
        data.sort();
        data
    };
    for (stream, outer_key, is_split) in [("never-split", "a", false), ("hand-made", "own", true), ("kpl", "a", true)] {
        create(&client, stream, if is_split { 1 } else { 2 }).await;
        if is_split {
            client.split_shard(stream, ShardId(0), None).await.unwrap();
        }
        put(&client, stream, vec![aggregate_of(outer_key, &[low, high])]).await;
        if stream == "kpl" {
            put(&client, stream, vec![record(high, high)]).await;
        }
        assert_eq!(sorted(stream).await, [low, high], "{stream}");
    }
}

#[tokio::test]
async fn the_hot_key_inside_aggregates_is_named() {
    let cluster = Cluster::one_node().await;
    let client = cluster.client().await;
    create(&client, "s", 1).await;
    let inner = |number: usize| Inner {
        key: if number.is_multiple_of(10) { number.to_string().into() } else { "tenant-7".into() },
        explicit_hash_key: None,
        data: random_bytes(0, 500),
    };
    let aggregate = record("a", pack((0..100).map(inner)));
    let mut hottest = serde_json::Value::Null;
    eventually("a key is hot", async || {
        put(&client, "s", vec![aggregate.clone(); 100]).await;
        hottest = cluster.run("stream describe s --json").await.json()["hot_keys"][0].take();
        !hottest.is_null()
    })
    .await;
    assert!(hottest["partition_key"] == "tenant-7" && hottest["share"].as_f64() > Some(0.6), "{hottest}");
}
