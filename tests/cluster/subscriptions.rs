//! Push reads: no gap, no repeat, and no cost to others.

use std::time::Duration;

use tristream_client::{ErrorKind, ShardId, Start, SubscribeOptions};

use crate::harness::*;

#[tokio::test]
async fn a_subscription_from_the_tip_misses_nothing_that_was_stored_while_its_gateway_was_dead() {
    let mut cluster = Cluster::three_zones().await;
    let writer = cluster.client_of(1).await;
    create(&writer, "s", 2).await;
    put(&writer, "s", numbered(0..20)).await;
    let mut subscription = follow(&cluster.client().await, "s", Start::Latest).await;
    cluster.kill(0).await;

    let traffic = Traffic::start(&writer, "s").await;
    writer.split_shard("s", ShardId(0), None).await.unwrap();
    traffic.flows().await;
    writer.merge_shards("s", ShardId(3), ShardId(1)).await.unwrap();
    traffic.flows().await;
    let ledger = traffic.finish().await;
    ledger.check(&take(&mut subscription, ledger.count()).await);
    assert!(!subscription.skipped_expired());
}

#[tokio::test]
async fn saved_positions_resume_a_whole_stream_after_any_page_and_stay_few() {
    let cluster = Cluster::one_node().await;
    let client = cluster.client().await;
    create(&client, "s", 2).await;
    let traffic = Traffic::start(&client, "s").await;
    for count in [3, 1, 4, 2] {
        client.set_shard_count("s", count).await.unwrap();
        traffic.flows().await;
    }
    let ledger = traffic.finish().await;

    let (mut received, mut resume) = (Vec::new(), Vec::new());
    let mut random = fastrand::Rng::with_seed(3);
    in_time("every record is read", async {
        while received.len() < ledger.count() {
            let options = SubscribeOptions { resume: resume.clone(), ..SubscribeOptions::default() };
            let mut subscription = client.subscribe("s", options).await.unwrap();
            for _ in 0..random.usize(1..5) {
                if received.len() < ledger.count() {
                    received.extend(subscription.next().await.unwrap().unwrap().records);
                }
            }
            resume = subscription.positions();
        }
    })
    .await;
    ledger.check(&received);

    let mut whole = follow(&client, "s", Start::Oldest).await;
    take(&mut whole, ledger.count()).await;
    assert_eq!(whole.positions().len(), 2);
}

#[tokio::test]
async fn an_idle_shard_sends_empty_pages_and_a_backlog_shows_as_lag() {
    let cluster = Cluster::one_node().await;
    let client = cluster.client().await;
    create(&client, "s", 1).await;
    put_mib(&client, "s", 12).await;
    tokio::time::sleep(Duration::from_millis(300)).await;

    let mut subscription = follow(&client, "s", Start::Oldest).await;
    let first = take(&mut subscription, 1).await.len();
    assert!(subscription.lag() >= Duration::from_millis(300), "{:?}", subscription.lag());
    take(&mut subscription, 48 - first).await;
    assert_eq!(subscription.lag(), Duration::ZERO);
    let idle = in_time("an empty page comes", subscription.next()).await.unwrap().unwrap();
    assert!(idle.records.is_empty() && !idle.continuation.is_empty());
}

#[tokio::test]
async fn stalled_subscribers_delay_nobody_and_cost_bounded_memory() {
    let cluster = Cluster::one_node().await;
    let client = cluster.client().await;
    create(&client, "s", 4).await;
    let mut stalled = Vec::new();
    for _ in 0..5 {
        stalled.push(follow(&client, "s", Start::Oldest).await);
    }
    let mut keen = follow(&client, "s", Start::Oldest).await;
    let count = async |subscription: &mut tristream_client::Subscription| {
        let mut records = 0;
        while records < 1600 {
            records += take(subscription, 1).await.len();
        }
        records
    };
    assert_eq!(tokio::join!(put_mib(&client, "s", 400), count(&mut keen)).1, 1600);
    let memory = cluster.memory_mib(0).await;
    assert!(memory < 300, "the node holds {memory} MiB after 400 MiB were put");
    assert_eq!(count(&mut stalled[0]).await, 1600);
}

#[tokio::test]
async fn subscribers_add_no_traffic_between_zones() {
    let cluster = Cluster::metered().await;
    let client = cluster.client().await;
    create(&client, "s", 3).await;
    put_mib(&client, "s", 12).await;
    for zone in ZONES {
        // Reading to the tip waits until the zone's own replicas have everything.
        assert_eq!(read_all(&cluster.client_of(zone).await, "s").await.len(), 48);
    }

    let before = cluster.bytes_between_zones();
    assert!(before >= 24 * MIB, "the meters saw only {before} bytes");
    for zone in ZONES {
        assert_eq!(take(&mut follow(&cluster.client_of(zone).await, "s", Start::Oldest).await, 48).await.len(), 48);
    }
    let added = cluster.bytes_between_zones() - before;
    assert!(added < MIB, "reading 36 MiB sent {added} bytes between zones");
}

#[tokio::test]
async fn a_subscriber_whose_shard_expired_goes_on_with_the_children_and_is_told() {
    let cluster = Cluster::one_node().await;
    let client = cluster.client().await;
    create(&client, "s", 1).await;
    put_one(&client, "s", "k", "read").await;
    let mut subscription = follow(&client, "s", Start::Oldest).await;
    take(&mut subscription, 1).await;
    let resume = subscription.positions();
    put_one(&client, "s", "k", "missed").await;
    client.split_shard("s", ShardId(0), None).await.unwrap();
    set_retention(&client, "s", 1).await;
    eventually("the parent has expired", async || client.list_shards("s").await.unwrap().len() == 2).await;
    set_retention(&client, "s", 3600).await;
    put_one(&client, "s", "k", "kept").await;

    let options = SubscribeOptions { resume, stop_at_tip: true, ..SubscribeOptions::default() };
    let mut subscription = client.subscribe("s", options).await.unwrap();
    assert_eq!(texts(&take(&mut subscription, usize::MAX).await), ["kept"]);
    assert!(subscription.skipped_expired());
}

#[tokio::test]
async fn deleting_a_stream_ends_its_subscribers_and_writers_with_an_error() {
    let cluster = Cluster::one_node().await;
    let client = cluster.client().await;
    create(&client, "s", 2).await;
    let mut subscription = follow(&client, "s", Start::Oldest).await;
    let mut writer = client.writer("s", Default::default()).await.unwrap();
    writer.send(numbered(0..5)).await.unwrap().await.unwrap();
    client.delete_stream("s").await.unwrap();

    let end = in_time("the subscription ends", async {
        while subscription.next().await?.is_some() {}
        Ok(())
    });
    assert_refused(end.await, ErrorKind::NotFound, &[]);
    assert_refused(writer.send(numbered(0..5)).await.unwrap().await, ErrorKind::NotFound, &[]);
    assert_refused(writer.send(numbered(0..5)).await, ErrorKind::NotFound, &[]);
    assert_refused(writer.finish().await, ErrorKind::NotFound, &[]);
}
