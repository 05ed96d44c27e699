//! Leaders and gateways come and go, and callers carry on.

use std::time::Duration;

use rustix::process::Signal;
use tristream_client::v1::{PutRecordRequest, PutRecordsRequest};
use tristream_client::{Client, Start, record};

use crate::harness::*;

async fn wait_for_leaders(cluster: &Cluster, expected: [u32; 3]) {
    let what = format!("the zones lead {expected:?} shards");
    eventually(&what, async || cluster.leaders().await == expected).await;
}

#[tokio::test]
async fn a_new_shard_is_not_fought_over() {
    let cluster = Cluster::three_zones().await;
    let (client, mut won) = (cluster.client().await, Vec::new());
    for stream in 0..20 {
        create(&client, &format!("s{stream}"), 3).await;
        put(&client, &format!("s{stream}"), numbered(0..50)).await;
        eventually("each zone leads its shard", async || cluster.leaders().await == [stream + 1; 3]).await;
        won.push(cluster.nodes().await.iter().map(|node| node.leaderships_won).sum::<u64>());
    }
    // A stalled machine may cost a few a second election.
    assert!(won[19] - won[0] < 19 * 3 + 10, "{won:?}");
}

#[tokio::test]
async fn leaders_are_spread_evenly_and_move_back_after_a_restart() {
    let mut cluster = Cluster::three_zones().await;
    let client = cluster.client().await;
    create(&client, "s", 12).await;
    wait_for_leaders(&cluster, [4, 4, 4]).await;
    assert!(cluster.nodes().await.iter().all(|node| node.replicas == 12));

    cluster.kill(1).await;
    let all_led = async || cluster.leaders().await.iter().sum::<u32>() == 12;
    eventually("the survivors lead every idle shard", all_led).await;
    assert_mentions(&cluster.run("cluster status").await.text(), &["2 of 3 nodes ready", "down"]);

    let traffic = Traffic::start(&client, "s").await;
    cluster.start(1).await;
    wait_for_leaders(&cluster, [4, 4, 4]).await;
    traffic.flows().await;
    traffic.finish().await.check(&read_all(&client, "s").await);
}

#[tokio::test]
async fn sigterm_hands_leadership_over_before_the_exit() {
    let mut cluster = Cluster::three_zones().await;
    let client = cluster.client_of(0).await.with_patience(Duration::ZERO);
    create(&client, "s", 9).await;
    wait_for_leaders(&cluster, [3, 3, 3]).await;
    let traffic = Traffic::start(&client, "s").await;

    cluster.terminate(2).await;
    let status = client.cluster_status().await.unwrap();
    assert_eq!(status.leaderless_shards, 0);
    assert_eq!(status.nodes.iter().map(|node| node.leaders).sum::<u32>(), 9);
    traffic.flows().await;
    traffic.finish().await.check(&read_all(&client, "s").await);
}

#[tokio::test]
async fn a_rolling_restart_loses_and_repeats_nothing() {
    let mut cluster = Cluster::three_zones().await;
    let client = cluster.client().await;
    create(&client, "s", 4).await;
    let mut subscription = follow(&client, "s", Start::Oldest).await;
    let traffic = Traffic::start(&client, "s").await;
    for zone in ZONES {
        cluster.terminate(zone).await;
        traffic.flows().await;
        cluster.start(zone).await;
    }
    let ledger = traffic.finish().await;
    ledger.check(&take(&mut subscription, ledger.count()).await);
}

#[tokio::test]
async fn a_gateway_rides_out_an_election_for_a_caller_that_never_retries() {
    let mut cluster = Cluster::three_zones().await;
    create(&cluster.client().await, "s", 1).await;
    let leader = cluster.busiest_leader().await;
    let gateway = (leader + 1) % 3;
    let put = |number: usize| {
        let request =
            PutRecordRequest { stream: "s".into(), record: Some(record("k", number.to_string())), producer: None };
        let mut stub = cluster.stub(gateway);
        tokio::spawn(async move { stub.put_record(request).await.unwrap().into_inner() })
    };
    let mut calls: Vec<_> = (0..60).map(put).collect();
    let mut results = vec![calls.remove(0).await.unwrap()];
    cluster.kill(leader).await;
    for call in calls {
        results.push(call.await.unwrap());
    }
    let request = PutRecordsRequest { stream: "s".into(), records: numbered(0..10), producer: None };
    results.extend(all_stored(Ok(cluster.stub(gateway).put_records(request).await.unwrap().into_inner())));
    assert_holds_exactly(&read_all(&cluster.client_of(gateway).await, "s").await, &results);
}

#[tokio::test]
async fn a_frozen_zone_is_left_behind_by_writers_readers_and_its_peers() {
    let mut cluster = Cluster::three_zones().await;
    let client = cluster.client().await;
    create(&client, "s", 3).await;
    let mut subscription = follow(&client, "s", Start::Oldest).await;
    let traffic = Traffic::start(&client, "s").await;

    cluster.signal(0, Signal::STOP);
    traffic.flows().await;
    let ledger = traffic.finish().await;
    ledger.check(&take(&mut subscription, ledger.count()).await);

    // It wakes in the belief that it still leads, and must not answer from its stale copy.
    cluster.signal(0, Signal::CONT);
    ledger.check(&read_all(&cluster.client_of(0).await, "s").await);
    cluster.wait_until_ready(0).await;
}

#[tokio::test]
async fn a_gateway_with_no_disk_takes_every_request() {
    let mut cluster = Cluster::three_zones().await;
    let gateway = cluster.add_gateway().await;
    let client = cluster.client_of(gateway).await;
    create(&client, "s", 3).await;
    let mut subscription = follow(&client, "s", Start::Latest).await;
    let traffic = Traffic::start(&client, "s").await;
    for zone in ZONES {
        cluster.kill(zone).await;
        traffic.flows().await;
        cluster.start(zone).await;
    }
    client.set_shard_count("s", 2).await.unwrap();
    traffic.flows().await;
    let ledger = traffic.finish().await;
    ledger.check(&take(&mut subscription, ledger.count()).await);
    assert_eq!(client.cluster_status().await.unwrap().nodes.len(), 3);
}

#[tokio::test]
async fn a_read_at_any_gateway_sees_what_another_acknowledged() {
    let cluster = Cluster::three_zones().await;
    let mut clients = Vec::<Client>::new();
    for zone in ZONES {
        clients.push(cluster.client_of(zone).await.with_patience(Duration::ZERO));
    }
    for round in 0..9 {
        let [creator, writer, reader] = ZONES.map(|offset| &clients[(round + offset) % 3]);
        create(creator, "s", 1).await;
        for _ in 0..5 {
            let stored = put_one(writer, "s", "k", "x").await;
            let page = read_page(reader, "s", 0, Start::At(stored)).await;
            assert_eq!((page.records.len(), page.caught_up), (1, true));
        }
        reader.delete_stream("s").await.unwrap();
        assert_eq!(writer.list_streams().await.unwrap(), []);
    }
}

#[tokio::test]
async fn a_client_that_loses_the_cluster_gives_up_and_says_how_far_it_got() {
    let mut cluster = Cluster::one_node().await;
    let client = cluster.client().await;
    create(&client, "s", 1).await;
    let mut put = Running::start(&mut cluster.command("put s --patience 1s"));
    put.feed(b"one\n").await;
    take(&mut follow(&client, "s", Start::Oldest).await, 1).await;
    cluster.kill(0).await;
    put.feed(b"two\n").await;
    put.ended().await.assert_failed(3, &["stored", "perhaps some of the next", "gave up after 1s"]);
    cluster.run("stream list").await.assert_failed(3, &[&cluster.endpoint(0), "tristream up"]);
}
