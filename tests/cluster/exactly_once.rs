//! A retry with the same producer id and counter never makes a second copy.

use std::time::Duration;

use tristream_client::v1::{CreateStreamRequest, ProducerStamp};
use tristream_client::{Client, ErrorKind, ShardId, Start, WriterOptions, record};

use crate::harness::*;

#[tokio::test]
async fn a_retry_after_a_lost_reply_and_a_dead_leader_returns_the_original_number() {
    let mut cluster = Cluster::three_zones().await;
    let client = cluster.client().await;
    create(&client, "s", 1).await;
    let leader = cluster.busiest_leader().await;
    let proxy = Proxy::to(cluster.ports.client(leader)).await;
    let hasty = Client::connect([&proxy.address]).await.unwrap().with_patience(Duration::ZERO);
    let producer = client.new_producer().await.unwrap();
    let records = || vec![record("k", "the only copy")];

    proxy.lose_replies_from("the only copy", 0);
    let (outcome, stored) = tokio::join!(hasty.put_stamped("s", records(), stamp(&producer, 1)), async {
        let stored = take(&mut follow(&client, "s", Start::Oldest).await, 1).await;
        proxy.cut();
        stored
    });
    assert_refused(outcome, ErrorKind::OutcomeUnknown, &[]);

    cluster.kill(leader).await;
    let results = all_stored(client.put_stamped("s", records(), stamp(&producer, 1)).await);
    assert_holds_exactly(&stored, &results);
    assert_eq!(read_all(&client, "s").await, stored);
}

#[tokio::test]
async fn a_retry_returns_the_original_numbers_after_failover_restart_split_and_merge() {
    let mut cluster = Cluster::three_zones().await;
    let client = cluster.client().await;
    create(&client, "s", 2).await;
    let producer = client.new_producer().await.unwrap();
    let mut originals = Vec::new();
    // Sends every earlier request again, and then a new one.
    let mut repeat_all = async || {
        for counter in 0..=originals.len() {
            let records = numbered(counter * 50..counter * 50 + 50);
            let results = all_stored(client.put_stamped("s", records, stamp(&producer, counter as u64)).await);
            match originals.get(counter) {
                Some(original) => assert!(results == *original, "request {counter} got other numbers"),
                None => originals.push(results),
            }
        }
    };

    repeat_all().await;
    let leader = cluster.busiest_leader().await;
    cluster.kill(leader).await;
    repeat_all().await;
    cluster.start(leader).await;
    cluster.kill_all().await;
    cluster.start_all().await;
    repeat_all().await;
    client.split_shard("s", ShardId(0), None).await.unwrap();
    repeat_all().await;
    client.merge_shards("s", ShardId(3), ShardId(1)).await.unwrap();
    repeat_all().await;
    cluster.kill_all().await;
    cluster.start_all().await;
    repeat_all().await;
    assert_holds_exactly(&read_all(&client, "s").await, &originals.concat());
}

#[tokio::test]
async fn a_retry_stores_nothing_after_its_records_and_their_shard_have_expired() {
    let mut cluster = Cluster::three_zones().await;
    let client = cluster.client().await;
    create(&client, "s", 2).await;
    let producer = client.new_producer().await.unwrap();
    let send = async || all_stored(client.put_stamped("s", numbered(0..50), stamp(&producer, 1)).await);
    let original = send().await;
    client.split_shard("s", ShardId(0), None).await.unwrap();
    set_retention(&client, "s", 1).await;
    eventually("the parent has expired", async || client.list_shards("s").await.unwrap().len() == 3).await;
    set_retention(&client, "s", 3600).await;

    assert!(send().await == original);
    cluster.kill_all().await;
    cluster.start_all().await;
    assert!(send().await == original);
    assert_eq!(read_all(&client, "s").await, []);
}

#[tokio::test]
async fn a_stamp_that_cannot_be_honoured_is_refused_and_stores_nothing() {
    let cluster = Cluster::one_node().await;
    let client = cluster.client().await;
    create(&client, "s", 1).await;
    let producer = client.new_producer().await.unwrap();
    let send = async |data: &'static str, stamp: ProducerStamp| {
        let response = client.put_stamped("s", vec![record("k", data)], stamp).await?;
        response.results[0].error.as_deref().map_or(Ok(()), |error| Err(error.into()))
    };
    send("five", stamp(&producer, 5)).await.unwrap();
    assert_refused(send("four", stamp(&producer, 4)).await, ErrorKind::OutOfOrder, &[]);
    assert_refused(send("other", stamp(&producer, 5)).await, ErrorKind::InvalidArgument, &["counter"]);
    assert_refused(send("nobody", stamp("me", 1)).await, ErrorKind::InvalidArgument, &["UUID"]);
    send("six", ProducerStamp { settled_below: 6, ..stamp(&producer, 6) }).await.unwrap();
    assert_refused(send("five", stamp(&producer, 5)).await, ErrorKind::ProducerForgotten, &[]);
    assert_eq!(texts(&read_all(&client, "s").await), ["five", "six"]);
}

#[tokio::test]
async fn a_writer_resends_a_full_window_of_unanswered_requests_without_a_copy() {
    let cluster = Cluster::one_node().await;
    let client = cluster.client().await;
    create(&client, "s", 4).await;
    let proxy = Proxy::to(cluster.ports.client(0)).await;
    let options = WriterOptions { max_requests: 256, ..WriterOptions::default() };
    let mut writer = Client::connect([&proxy.address]).await.unwrap().writer("s", options).await.unwrap();
    let mut results = writer.send(numbered(0..4)).await.unwrap().await.unwrap();

    proxy.lose_replies_from("unheard", 0);
    let mut unanswered = Vec::new();
    for request in 0..256 {
        let records = (0..4).map(|key| record(key.to_string(), format!("unheard {request}"))).collect();
        unanswered.push(writer.send(records).await.unwrap());
    }
    take(&mut follow(&client, "s", Start::Oldest).await, 257 * 4).await;
    proxy.cut();
    for pending in unanswered {
        results.extend(pending.await.unwrap());
    }
    writer.finish().await.unwrap();
    assert_holds_exactly(&read_all(&client, "s").await, &results);
}

#[tokio::test]
async fn a_control_call_whose_reply_is_lost_succeeds_and_acts_once() {
    let cluster = Cluster::one_node().await;
    let direct = cluster.client().await;
    let proxy = Proxy::to(cluster.ports.client(0)).await;
    let client = Client::connect([&proxy.address]).await.unwrap();
    let cut_at = async |shards: usize| {
        let count = async || direct.list_shards("orders").await.map_or(0, |shards| shards.len());
        eventually("the call has had its effect", async || count().await == shards).await;
        proxy.cut();
    };

    proxy.lose_replies_from("billing", 0);
    let request = CreateStreamRequest { tags: [("team".into(), "billing".into())].into(), ..on_demand("orders", 1) };
    assert_eq!(tokio::join!(client.create_stream(request.clone()), cut_at(1)).0.unwrap().open_shards, 1);
    assert_refused(client.create_stream(request).await, ErrorKind::AlreadyExists, &["orders"]);

    proxy.lose_replies_from("shardId-", 0);
    assert_eq!(tokio::join!(client.split_shard("orders", ShardId(0), None), cut_at(3)).0.unwrap().open_shards, 2);

    proxy.lose_replies_from("shardId-", 0);
    let merge = client.merge_shards("orders", ShardId(1), ShardId(2));
    assert_eq!(tokio::join!(merge, cut_at(4)).0.unwrap().open_shards, 1);

    proxy.lose_replies_from("orders", 0);
    assert_eq!(tokio::join!(client.set_shard_count("orders", 2), cut_at(6)).0.unwrap().open_shards, 2);
    assert_eq!(direct.list_shards("orders").await.unwrap().len(), 6);

    // The first request only looks the stream up. The retry must spare a new stream of the same name.
    proxy.lose_replies_from("orders", 1);
    let replace = async {
        eventually("the name is free", async || direct.create_stream(on_demand("orders", 3)).await.is_ok()).await;
        proxy.cut();
    };
    tokio::join!(client.delete_stream("orders"), replace).0.unwrap();
    assert_eq!(direct.describe_stream("orders").await.unwrap().open_shards, 3);
}
