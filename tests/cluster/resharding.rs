//! Splits and merges keep each key in order, under traffic and crashes.

use std::time::Duration;

use tristream_client::v1::{Shard, StreamStatus};
use tristream_client::{Client, ErrorKind, ShardId, Start};
use tristream_model::hash::HashRange;

use crate::harness::*;

fn range(shard: &Shard) -> HashRange {
    HashRange { first: shard.first_hash_key.parse().unwrap(), last: shard.last_hash_key.parse().unwrap() }
}

/// The open shards by range, which must tile the hash space.
async fn ring(client: &Client) -> Vec<(ShardId, HashRange)> {
    let shards = client.list_open_shards("s").await.unwrap();
    let mut ring: Vec<_> = shards.iter().map(|shard| (shard.id.parse().unwrap(), range(shard))).collect();
    ring.sort_by_key(|(_, range)| *range);
    let whole = ring.iter().map(|(_, range)| *range).reduce(|low, high| low.merge(high).unwrap());
    assert_eq!(whole, HashRange::even(1).next());
    ring
}

#[tokio::test]
async fn each_key_stays_in_order_through_twenty_random_splits_and_merges_with_kills() {
    let mut cluster = Cluster::three_zones().await;
    let client = cluster.client().await;
    create(&client, "s", 3).await;
    let mut subscription = follow(&client, "s", Start::Oldest).await;
    let traffic = Traffic::start(&client, "s").await;
    let mut random = fastrand::Rng::with_seed(20);
    let (mut open, mut made) = (3, 3);
    let mut received = Vec::new();

    for step in 0..20 {
        let shards = ring(&client).await;
        assert_eq!(shards.len(), open, "before step {step}");
        let splits = open == 1 || (open < 6 && random.bool());
        let at = random.usize(..open - usize::from(!splits));
        let (shard, HashRange { first, last }) = shards[at];
        let point = random.u128(first + 1..=last);
        let reshard = async {
            match splits {
                true => client.split_shard("s", shard, Some(point)).await,
                false => client.merge_shards("s", shard, shards[at + 1].0).await,
            }
        };
        // The kill comes before, during or just after the step, and half the time hits the zone that directs it.
        let director = cluster.nodes().await.iter().position(|node| node.leads_catalogue);
        let victim = director.filter(|_| random.bool()).unwrap_or(random.usize(..3));
        let delay = Duration::from_millis(random.u64(..40));
        let kill = async {
            tokio::time::sleep(delay).await;
            cluster.kill(victim).await;
        };
        tokio::join!(reshard, kill).0.unwrap_or_else(|error| panic!("step {step}: {error}"));
        in_time("the stream is active", client.wait_until_active("s")).await.unwrap();
        (open, made) = if splits { (open + 1, made + 2) } else { (open - 1, made + 1) };
        tokio::join!(traffic.flows(), cluster.start(victim));
        received.extend(take(&mut subscription, 1).await);
    }

    let ledger = traffic.finish().await;
    assert_eq!(client.list_shards("s").await.unwrap().len(), made);
    received.extend(take(&mut subscription, ledger.count() - received.len()).await);
    ledger.check(&received);
    for zone in ZONES {
        ledger.check(&read_all(&cluster.client_of(zone).await, "s").await);
    }
}

#[tokio::test]
async fn parents_close_and_lead_readers_to_their_children() {
    let cluster = Cluster::one_node().await;
    let client = cluster.client().await;
    create(&client, "s", 2).await;
    let first = put_one(&client, "s", "k", "before").await;
    cluster.run("stream merge s 0 shardId-000000000001").await.assert_succeeded();
    let second = put_one(&client, "s", "k", "merged").await;
    cluster.run("stream split s 2 --at 1000").await.assert_succeeded();
    let third = put_one(&client, "s", "k", "split").await;
    assert!(first < second && second < third);
    assert_eq!((second.shard, third.shard), (ShardId(2), ShardId(4)));

    let shards = client.list_shards("s").await.unwrap();
    let ids = |numbers: &[u32]| numbers.iter().map(|number| ShardId(*number).to_string()).collect::<Vec<_>>();
    let parents: Vec<_> = shards.iter().map(|shard| shard.parent_ids.clone()).collect();
    assert_eq!(parents, [ids(&[]), ids(&[]), ids(&[0, 1]), ids(&[2]), ids(&[2])]);
    assert_eq!(
        shards.iter().map(|shard| shard.closed_ms.is_some()).collect::<Vec<_>>(),
        [true, true, true, false, false]
    );
    assert_eq!(range(&shards[3]), HashRange { first: 0, last: 999 });
    assert!((&shards[2].starting_sequence_number..&shards[2].ending_sequence_number).contains(&&second.to_string()));

    let page = read_page(&client, "s", 2, Start::Oldest).await;
    assert_eq!((texts(&page.records), page.shard_ended, &page.child_shard_ids), (vec!["merged"], true, &ids(&[3, 4])));
    assert_eq!(cluster.run("get s").await.text(), "before\nmerged\nsplit\n");
    assert_eq!(cluster.run("get s --shard 2 --follow").await.text(), "merged\n");
    assert_eq!(cluster.run("stream shards s --open --json").await.json().as_array().unwrap().len(), 2);
    assert_mentions(&cluster.run("stream shards s").await.text(), &["closed", "open", &ids(&[0, 1]).join(", ")]);
}

#[tokio::test]
async fn any_shard_count_gives_even_ranges_and_writers_see_no_error() {
    let cluster = Cluster::three_zones().await;
    let client = cluster.client().await;
    create(&client, "s", 1).await;
    let traffic = Traffic::start(&cluster.client_of(1).await.with_patience(Duration::ZERO), "s").await;
    for count in [7, 3, 4, 1] {
        assert_eq!(cluster.run(&format!("stream resize s {count} --json")).await.json()["open_shards"], count);
        assert!(ring(&client).await.iter().map(|(_, range)| *range).eq(HashRange::even(count)));
        traffic.flows().await;
    }
    traffic.finish().await.check(&read_all(&client, "s").await);
}

#[tokio::test]
async fn a_reshard_refuses_another_and_finishes_by_itself_after_every_zone_crashes() {
    let mut cluster = Cluster::three_zones().await;
    let client = cluster.client().await;
    create(&client, "s", 1).await;
    let traffic = Traffic::start(&client, "s").await;
    // Its caller does not retry, so only the cluster can finish the work.
    let hasty = client.clone().with_patience(Duration::ZERO);
    let resize = tokio::spawn(async move { hasty.set_shard_count("s", 33).await });
    in_time("the resize has begun", async {
        while client.describe_stream("s").await.unwrap().status() != StreamStatus::Updating {}
    })
    .await;
    assert_refused(client.set_shard_count("s", 2).await, ErrorKind::Conflict, &["being resharded"]);
    cluster.kill_all().await;
    assert_refused(resize.await.unwrap(), ErrorKind::OutcomeUnknown, &[]);

    cluster.start_all().await;
    in_time("the stream is active", client.wait_until_active("s")).await.unwrap();
    assert!(ring(&client).await.iter().map(|(_, range)| *range).eq(HashRange::even(33)));
    traffic.flows().await;
    traffic.finish().await.check(&read_all(&client, "s").await);
}

#[tokio::test]
async fn a_bad_reshard_is_refused_and_changes_nothing() {
    let cluster = Cluster::with_flags(1, "--shard-limit 4").await;
    let client = cluster.client().await;
    create(&client, "s", 3).await;
    client.split_shard("s", ShardId(2), None).await.unwrap();
    let before = client.list_shards("s").await.unwrap();
    let border = &before[1].first_hash_key;
    for (line, words) in [
        (format!("split s 0 --at {border}"), &["cannot split", &before[0].last_hash_key][..]),
        (format!("split s 1 --at {border}"), &["must be above", border]),
        ("split s 2".into(), &["closed"]),
        ("split s 9".into(), &["does not exist"]),
        ("split s 0".into(), &["limit of 4"]),
        ("merge s 0 3".into(), &["not neighbours"]),
        ("merge s 0 0".into(), &["not neighbours"]),
        ("resize s 0".into(), &["at least 1"]),
        ("resize s 5".into(), &["limit of 4"]),
    ] {
        cluster.run(&format!("stream {line}")).await.assert_failed(1, words);
    }
    assert_eq!(client.list_shards("s").await.unwrap(), before);
}
