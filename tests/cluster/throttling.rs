//! A provisioned shard's rate limits, and their absence on demand.

use std::time::{Duration, Instant};

use futures::future::join_all;
use tristream_client::v1::{CreateStreamRequest, ErrorCode, PutRecordsRequest, StreamMode, UpdateStreamRequest};
use tristream_client::{Client, ErrorKind, ReadOptions, ShardId, Start, record};

use crate::harness::*;

async fn provision(client: &Client, name: &str, limit_scale: f64) {
    let request = CreateStreamRequest {
        name: name.into(),
        shards: Some(1),
        limit_scale: Some(limit_scale),
        ..Default::default()
    };
    assert_eq!(client.create_stream(request).await.unwrap().mode(), StreamMode::Provisioned);
}

/// The start of a measurement against a limit.
struct Window {
    began: Instant,
    leaders: Vec<u32>,
}

impl Window {
    async fn open(cluster: &Cluster) -> Self {
        Self { leaders: cluster.leaders().await, began: Instant::now() }
    }

    /// What a limit has let through by now: its rate, and a second's burst for each leader, who keeps the account.
    async fn allowance(self, cluster: &Cluster, per_second: f64) -> usize {
        let seconds = self.began.elapsed().as_secs_f64();
        let bursts = if cluster.leaders().await == self.leaders { 1.0 } else { 2.0 };
        (per_second * (seconds + bursts)).ceil() as usize
    }
}

#[tokio::test]
async fn a_shards_write_limits_are_counted_across_all_gateways() {
    // Small records meet the limit on records. The others meet the one on bytes, most of which are in their keys.
    let heavy = record("\u{1f30a}".repeat(256), vec![0; 1024]);
    for (stream, one, per_second) in [("records", record("k", "x"), 100.0), ("bytes", heavy, 51.2)] {
        // A cluster each, since another stream's leader could hide a move of this one's from the count.
        let cluster = Cluster::three_zones().await;
        let client = cluster.client().await;
        provision(&client, stream, 0.1).await;
        let (window, mut stored, mut refused) = (Window::open(&cluster).await, Vec::new(), 0);
        while window.began.elapsed() < Duration::from_secs(1) || refused == 0 {
            for zone in ZONES {
                let request =
                    PutRecordsRequest { stream: stream.into(), records: vec![one.clone(); 150], producer: None };
                let response = cluster.stub(zone).put_records(request).await.unwrap().into_inner();
                let (good, bad): (Vec<_>, Vec<_>) =
                    response.results.into_iter().partition(|result| result.error.is_none());
                assert_eq!((good.len() + bad.len(), response.failed as usize), (150, bad.len()));
                for result in &bad {
                    let error = result.error.as_ref().unwrap();
                    assert!(error.code() == ErrorCode::Throttled && error.retry_after_ms > 0, "{error:?}");
                    assert!(result.sequence_number.is_empty());
                }
                refused += bad.len();
                stored.extend(good);
            }
        }
        let allowed = per_second as usize..=window.allowance(&cluster, per_second).await;
        assert!(allowed.contains(&stored.len()), "{} {stream} is outside {allowed:?}", stored.len());
        assert_holds_exactly(&read_all(&client, stream).await, &stored);
    }
}

#[tokio::test]
async fn a_refused_record_holds_back_the_later_ones_of_its_key() {
    let cluster = Cluster::one_node().await;
    let client = cluster.client().await;
    provision(&client, "s", 0.01).await;
    let producer = client.new_producer().await.unwrap();
    let records = || vec![record("k", "1".repeat(5000)), record("k", "2".repeat(10_000)), record("k", "3")];

    let hasty = client.clone().with_patience(Duration::ZERO);
    let first = hasty.put_stamped("s", records(), stamp(&producer, 1)).await.unwrap().results;
    let codes: Vec<_> = first.iter().map(|result| result.error.as_ref().map(|error| error.code())).collect();
    assert_eq!(codes, [None, Some(ErrorCode::Throttled), Some(ErrorCode::Throttled)]);

    let second = all_stored(client.put_stamped("s", records(), stamp(&producer, 1)).await);
    assert_eq!(second[0], first[0]);
    assert_eq!(read_all(&client, "s").await.iter().map(|record| record.data[0]).collect::<Vec<_>>(), b"123");
}

#[tokio::test]
async fn pollers_share_five_reads_a_second_only_on_a_provisioned_stream() {
    let cluster = Cluster::three_zones().await;
    let client = cluster.client().await;
    provision(&client, "metered", 1.0).await;
    let poll = async |stream: &str, reader: usize| {
        let client = cluster.client_of(reader % 3).await.with_patience(Duration::ZERO);
        let mut served = 0;
        for _ in 0..20 {
            match client.read(stream, ShardId(0), Start::Oldest, ReadOptions::default()).await {
                Ok(_) => served += 1,
                Err(error) => assert!(error.kind == ErrorKind::Throttled && error.retry_after.is_some(), "{error}"),
            }
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        served
    };
    let ten_readers = async |stream| join_all((0..10).map(|reader| poll(stream, reader))).await.iter().sum::<usize>();
    let window = Window::open(&cluster).await;
    let served = ten_readers("metered").await;
    let allowed = 5..=window.allowance(&cluster, 5.0).await;
    assert!(allowed.contains(&served), "{served} reads are outside {allowed:?}");

    create(&client, "free", 1).await;
    assert_eq!(ten_readers("free").await, 200);
}

#[tokio::test]
async fn a_large_read_is_paid_off_before_the_next_is_served() {
    let cluster = Cluster::one_node().await;
    let client = cluster.client().await.with_patience(Duration::ZERO);
    create(&client, "s", 1).await;
    put_mib(&client, "s", 9).await;
    cluster.run("stream update s --mode provisioned --limit-scale 0.2").await.assert_succeeded();
    let read =
        async || client.read("s", ShardId(0), Start::Oldest, ReadOptions { max_records: 0, max_bytes: 10 << 20 }).await;
    assert_eq!(read().await.unwrap().records.len(), 36);
    let refusal = read().await.unwrap_err();
    // The limit on calls alone would ask for a second at most.
    assert!(refusal.kind == ErrorKind::Throttled && refusal.retry_after > Some(Duration::from_secs(2)), "{refusal:?}");
}

#[tokio::test]
async fn put_waits_out_throttling_for_longer_than_its_patience() {
    let cluster = Cluster::one_node().await;
    provision(&cluster.client().await, "s", 0.2).await;
    let lines: String = (0..700).map(|number| format!("{number}\n")).collect();
    let window = Window::open(&cluster).await;
    cluster.pipe(lines.as_bytes(), "put s --patience 100ms").await.assert_succeeded();
    assert!(window.allowance(&cluster, 200.0).await >= 700, "the limit was not kept");
    assert_eq!(cluster.run("get s").await.text(), lines);
}

#[tokio::test]
async fn limits_can_be_scaled_or_lifted() {
    let cluster = Cluster::one_node().await;
    let client = cluster.client().await.with_patience(Duration::ZERO);
    let scaled = UpdateStreamRequest { name: "scaled".into(), limit_scale: Some(1000.0), ..Default::default() };
    let lifted = UpdateStreamRequest { name: "lifted".into(), mode: StreamMode::OnDemand.into(), ..Default::default() };
    for change in [scaled, lifted] {
        let name = change.name.clone();
        provision(&client, &name, 0.01).await;
        let refused = async || client.put_records(&name, numbered(0..500)).await.unwrap().failed;
        assert!(refused().await > 400);
        client.update_stream(change).await.unwrap();
        eventually("a whole batch is taken", async || refused().await == 0).await;
    }
}
