//! What was acknowledged stays, whatever is killed.

use std::time::Duration;

use tristream_client::{Start, record};

use crate::harness::*;

/// The log that the cluster's own servers wrote, repeated to several MiB, with bytes that tools tend to mangle.
fn log_file(cluster: &Cluster) -> Vec<u8> {
    let logs = ZONES.map(|zone| cluster.log(zone)).concat();
    assert!(logs.contains("listening on"));
    let mut file = Vec::new();
    while file.len() < 6 * MIB {
        file.extend(logs.as_bytes());
        file.extend(format!("{} bytes so far\r\n\n", file.len()).as_bytes());
        file.extend(b"\0nul, \xff\xfe not UTF-8, \xef\xbb\xbf, \x1b[31m and a space \n");
    }
    file
}

/// Pipes the log through `put`, with `fault` striking halfway, when some is stored and more is in flight.
async fn put_through(cluster: &mut Cluster, gateway: usize, fault: impl AsyncFnOnce(&mut Cluster)) -> Vec<u8> {
    let file = log_file(cluster);
    let endpoints = cluster.endpoints_from(gateway).join(",");
    let mut put = Running::start(&mut cluster.command(&format!("put logs --endpoint {endpoints}")));
    let (first, rest) = file.split_at(MIB);
    let (second, third) = rest.split_at(2 * MIB);
    put.feed(first).await;
    take(&mut follow(&cluster.client().await, "logs", Start::Oldest).await, 1).await;
    put.feed(second).await;
    fault(cluster).await;
    put.feed(third).await;
    put.close_input().await.assert_succeeded();
    file
}

async fn assert_reads_back(cluster: &Cluster, zone: usize, file: &[u8]) {
    let copy = cluster.run(&format!("get logs --endpoint {}", cluster.endpoint(zone))).await.bytes();
    assert!(copy == file, "zone {zone} returned {} bytes that differ from the {} put", copy.len(), file.len());
}

#[tokio::test]
async fn a_log_file_survives_the_kill_of_its_leader_halfway_and_then_of_all_zones() {
    let mut cluster = Cluster::three_zones().await;
    cluster.run("stream create logs --shards 1 --on-demand").await.assert_succeeded();
    let leader = cluster.busiest_leader().await;
    let gateway = (leader + 1) % 3;
    let file = put_through(&mut cluster, gateway, async |cluster| cluster.kill(leader).await).await;
    assert_reads_back(&cluster, gateway, &file).await;

    cluster.launch(leader);
    cluster.kill_all().await;
    cluster.start_all().await;
    for zone in ZONES {
        assert_reads_back(&cluster, zone, &file).await;
    }
}

#[tokio::test]
async fn a_log_file_survives_the_kill_of_its_own_gateway() {
    let mut cluster = Cluster::three_zones().await;
    cluster.run("stream create logs").await.assert_succeeded();
    let file = put_through(&mut cluster, 0, async |cluster| cluster.kill(0).await).await;
    assert_reads_back(&cluster, 2, &file).await;
}

#[tokio::test]
async fn a_log_file_survives_the_kill_of_all_zones_halfway() {
    let mut cluster = Cluster::three_zones().await;
    cluster.run("stream create logs").await.assert_succeeded();
    let restart = async |cluster: &mut Cluster| {
        cluster.kill_all().await;
        cluster.start_all().await;
    };
    let file = put_through(&mut cluster, 0, restart).await;
    assert_reads_back(&cluster, 1, &file).await;
}

#[tokio::test]
async fn a_record_keeps_its_number_through_a_restart_and_later_ones_are_larger() {
    for zones in [1, 3] {
        let mut cluster = Cluster::with_flags(zones, "").await;
        let client = cluster.client().await;
        create(&client, "s", 1).await;
        let first = put_one(&client, "s", "k", "A").await;
        cluster.kill_all().await;
        cluster.start_all().await;
        let second = put_one(&client, "s", "k", "B").await;
        assert!(first < second);
        for zone in 0..zones {
            let records = read_all(&cluster.client_of(zone).await, "s").await;
            assert_eq!(texts(&records), ["A", "B"]);
            assert_eq!([0, 1].map(|at| number(&records[at].sequence_number)), [first, second]);
        }
    }
}

#[tokio::test]
async fn one_zone_alone_acknowledges_nothing() {
    let mut cluster = Cluster::three_zones().await;
    create(&cluster.client().await, "s", 1).await;
    let leader = cluster.busiest_leader().await;
    let client = cluster.client_of(leader).await;
    put_one(&client, "s", "k", "before").await;
    let producer = client.new_producer().await.unwrap();
    let others = [(leader + 1) % 3, (leader + 2) % 3];
    for zone in others {
        cluster.kill(zone).await;
    }

    let mut write = std::pin::pin!(client.put_stamped("s", vec![record("k", "alone")], stamp(&producer, 1)));
    assert!(tokio::time::timeout(Duration::from_secs(2), &mut write).await.is_err(), "it was answered");
    eventually("the zone says that it is not ready", async || {
        cluster.http_status(leader, "/readyz").await == Some(503)
    })
    .await;
    assert_eq!(cluster.http_status(leader, "/healthz").await, Some(200));

    cluster.launch(others[0]);
    all_stored(write.await);
    assert_eq!(texts(&read_all(&client, "s").await), ["before", "alone"]);
}

#[tokio::test]
async fn each_zone_in_turn_can_lose_its_disk_and_rejoin_under_a_new_id() {
    let mut cluster = Cluster::three_zones().await;
    let client = cluster.client().await;
    create(&client, "s", 3).await;
    let traffic = Traffic::start(&client, "s").await;
    let founders = cluster.nodes().await;
    for zone in ZONES {
        cluster.kill(zone).await;
        cluster.wipe(zone);
        traffic.flows().await;
        cluster.start(zone).await;
    }
    let ledger = traffic.finish().await;
    let nodes = cluster.nodes().await;
    assert_eq!(nodes.len(), 3);
    assert!(nodes.iter().all(|node| founders.iter().all(|founder| founder.id != node.id)), "{nodes:?}");
    for zone in ZONES {
        ledger.check(&read_all(&cluster.client_of(zone).await, "s").await);
    }
}

#[tokio::test]
async fn text_is_stored_compressed_and_comes_back_whole_after_a_restart() {
    let mut cluster = Cluster::three_zones().await;
    cluster.run("stream create s").await.assert_succeeded();
    let text: String =
        (0..6_000).map(|line| format!("{}\n", format!("GET /items/{line:06} 200 ").repeat(500))).collect();
    cluster.pipe(text.as_bytes(), "put s").await.assert_succeeded();
    assert!(text.len() > 60 << 20 && (0..3).all(|zone| cluster.disk_mib(zone) < 30));
    cluster.kill_all().await;
    cluster.start_all().await;
    assert!(cluster.run("get s").await.stdout == text.as_bytes());
}
