//! Records expire on time, only on time, and give their space back.

use tristream_client::v1::CreateStreamRequest;
use tristream_client::{Client, ShardId, Start, WriterOptions, record};

use crate::harness::*;

const DAY_SECONDS: u64 = 86_400;
const TWO_DAYS_MS: i64 = 2 * 86_400_000;

async fn create_brief(client: &Client, name: &str, shards: u32) {
    client.create_stream(CreateStreamRequest { retention_seconds: Some(1), ..on_demand(name, shards) }).await.unwrap();
}

async fn wait_until_empty(client: &Client, stream: &str) {
    eventually("every record has expired", async || read_all(client, stream).await.is_empty()).await;
}

/// Waits until the cluster has cut some stream and cleared up after it, so that retention has surely run.
pub async fn let_retention_run(client: &Client) {
    create_brief(client, "witness", 1).await;
    client.split_shard("witness", ShardId(0), None).await.unwrap();
    eventually("a closed shard has expired", async || client.list_shards("witness").await.unwrap().len() == 2).await;
    client.delete_stream("witness").await.unwrap();
}

#[tokio::test]
async fn idle_records_expire_for_good_and_numbering_goes_on() {
    let mut cluster = Cluster::three_zones().await;
    let client = cluster.client().await;
    create_brief(&client, "s", 1).await;
    let old = put_one(&client, "s", "k", "old").await;
    wait_until_empty(&client, "s").await;
    set_retention(&client, "s", 365 * DAY_SECONDS).await;
    let assert_gone = async |cluster: &Cluster| {
        for zone in ZONES {
            for start in [Start::Oldest, Start::At(old), Start::Time(0)] {
                assert_eq!(read_page(&cluster.client_of(zone).await, "s", 0, start).await.records, []);
            }
        }
    };
    assert_gone(&cluster).await;
    let_retention_run(&client).await;
    cluster.kill_all().await;
    cluster.start_all().await;
    assert_gone(&cluster).await;

    assert!(put_one(&client, "s", "k", "new").await > old);
    assert_eq!(texts(&read_all(&client, "s").await), ["new"]);
}

#[tokio::test]
async fn a_reader_whose_position_expired_is_moved_to_the_oldest_record_and_told() {
    let cluster = Cluster::one_node().await;
    let client = cluster.client().await;
    create_brief(&client, "s", 1).await;
    let read = put_one(&client, "s", "k", "read").await;
    let missed = put_one(&client, "s", "k", "missed").await;
    wait_until_empty(&client, "s").await;
    set_retention(&client, "s", 3600).await;
    let kept = put_one(&client, "s", "k", "kept").await;

    for (start, told) in
        [(Start::After(read), true), (Start::At(missed), true), (Start::At(kept), false), (Start::Oldest, false)]
    {
        let page = read_page(&client, "s", 0, start).await;
        assert_eq!((texts(&page.records), page.skipped_expired), (vec!["kept"], told), "{start:?}");
    }
    let get = cluster.run(&format!("get s --after {read}")).await;
    assert_mentions(&get.stderr, &["warning", "expired"]);
    assert_eq!(get.text(), "kept\n");
    assert_eq!(cluster.run("get s").await.stderr, "");
}

#[tokio::test]
async fn one_wrong_clock_deletes_nothing() {
    let mut cluster = Cluster::three_zones().await;
    let client = cluster.client().await;
    create(&client, "s", 3).await;
    let mut stored = put(&client, "s", numbered(0..30)).await;
    for skew_ms in [TWO_DAYS_MS, -TWO_DAYS_MS] {
        cluster.kill(0).await;
        cluster.skew_clock(0, skew_ms);
        cluster.start(0).await;
        eventually("the wrong clock leads a shard", async || cluster.nodes().await[0].leaders > 0).await;
        let wrong = cluster.client_of(0).await;
        stored.extend(put(&wrong, "s", numbered(0..30)).await);
        set_retention(&wrong, "s", DAY_SECONDS).await;
        let_retention_run(&wrong).await;
        for zone in ZONES {
            assert_holds_exactly(&read_all(&cluster.client_of(zone).await, "s").await, &stored);
        }
    }
    // Nor does it keep anything alive.
    set_retention(&client, "s", 1).await;
    wait_until_empty(&client, "s").await;
}

#[tokio::test]
async fn expired_closed_shards_and_deleted_streams_vanish_with_their_replicas() {
    let mut cluster = Cluster::three_zones().await;
    let client = cluster.client().await;
    create(&client, "s", 2).await;
    create(&client, "doomed", 2).await;
    put(&client, "s", numbered(0..20)).await;
    client.merge_shards("s", ShardId(0), ShardId(1)).await.unwrap();
    let wait_for_replicas = async |cluster: &Cluster, count| {
        let what = format!("each zone has {count} replicas");
        eventually(&what, async || cluster.nodes().await.iter().all(|node| node.replicas == count)).await;
    };
    wait_for_replicas(&cluster, 5).await;

    cluster.kill(2).await;
    client.delete_stream("doomed").await.unwrap();
    set_retention(&client, "s", 1).await;
    eventually("the parents have expired", async || client.list_shards("s").await.unwrap().len() == 1).await;
    cluster.start(2).await;
    wait_for_replicas(&cluster, 1).await;

    set_retention(&client, "s", 3600).await;
    put_one(&client, "s", "k", "in the child").await;
    assert_eq!(cluster.run("get s").await.text(), "in the child\n");
    cluster.run("get s --shard 0").await.assert_failed(1, &["expired"]);
}

#[tokio::test]
async fn disk_space_returns_after_expiry_beside_a_lasting_stream_and_after_deletion() {
    let mut cluster = Cluster::one_node().await;
    let client = cluster.client().await;
    let names = ["lasting", "brief", "doomed"];
    let mut writers = Vec::new();
    for name in names {
        client
            .create_stream(CreateStreamRequest { retention_seconds: Some(365 * DAY_SECONDS), ..on_demand(name, 2) })
            .await
            .unwrap();
        writers.push(client.writer(name, WriterOptions::default()).await.unwrap());
    }
    let noise = random_bytes(0, MIB);
    // In turns, so that every segment holds some of each.
    for round in 0..480 {
        for (writer, size) in writers.iter_mut().zip([4096, MIB / 2, MIB / 8]) {
            writer
                .send(vec![record(round.to_string(), noise.slice(round..round + size))])
                .await
                .unwrap()
                .await
                .unwrap();
        }
    }
    let read_lasting = async || {
        let mut records = read_all(&client, "lasting").await;
        records.sort_by(|a, b| a.sequence_number.cmp(&b.sequence_number));
        records
    };
    let lasting = read_lasting().await;
    assert!(lasting.len() == 480 && cluster.disk_mib(0) >= 300);

    set_retention(&client, "brief", 1).await;
    eventually("disk use is under twice the live data", async || cluster.disk_mib(0) < 124).await;
    client.delete_stream("doomed").await.unwrap();
    eventually("the deleted stream's space is back", async || cluster.disk_mib(0) < 30).await;
    cluster.kill_all().await;
    cluster.start_all().await;
    assert!(read_lasting().await == lasting);
}

#[tokio::test]
async fn replicas_that_were_away_past_the_cut_or_wiped_get_every_retained_record() {
    let mut cluster = Cluster::three_zones().await;
    let client = cluster.client().await;
    create_brief(&client, "s", 3).await;
    put(&client, "s", numbered(0..30)).await;
    cluster.kill(2).await;
    put_mib(&client, "s", 40).await;
    let cut = async || cluster.disk_mib(0) < 30 && cluster.disk_mib(1) < 30;
    eventually("the others have dropped what the absent zone missed", cut).await;
    set_retention(&client, "s", 3600).await;
    let retained = put(&client, "s", numbered(0..300)).await;

    cluster.start(2).await;
    // From here on, every retained record has to come from the zone that was away.
    for zone in [0, 1] {
        cluster.kill(zone).await;
        cluster.wipe(zone);
        cluster.start(zone).await;
    }
    cluster.kill(2).await;
    for zone in [0, 1] {
        assert_holds_exactly(&read_all(&cluster.client_of(zone).await, "s").await, &retained);
    }
    put(&client, "s", numbered(0..30)).await;
}
