//! `tristream usage`, the history behind it, and the logs. CloudWatch and Prometheus have suites of their own.

use serde_json::{Value, json};
use tristream_client::record;
use tristream_client::v1::{PutRecordsRequest, Record};

use crate::harness::*;

/// The members of the one stream's usage that `expected` names.
async fn await_usage(cluster: &Cluster, expected: Value) {
    let expected = expected.as_object().unwrap();
    eventually(&format!("the usage is {expected:?}"), async || {
        let usage = cluster.run("usage --json").await.json();
        expected.iter().all(|(name, value)| usage["streams"][0][name] == *value)
    })
    .await;
}

/// With their keys they have these sizes.
fn sized(sizes: &[usize]) -> Vec<Record> {
    sizes.iter().enumerate().map(|(at, size)| record(at.to_string(), vec![0; size - 1])).collect()
}

#[tokio::test]
async fn usage_counts_a_retry_once_and_outlives_a_zone_and_a_restart_of_all() {
    let mut cluster = Cluster::three_zones().await;
    let gateway = cluster.add_gateway().await;
    let client = cluster.client_of(gateway).await;
    create(&client, "s", 3).await;
    let producer = Some(stamp(&client.new_producer().await.unwrap(), 0));
    let request = PutRecordsRequest { stream: "s".into(), records: sized(&[10, 25_600, 25_601]), producer };
    for _ in 0..2 {
        cluster.stub(gateway).put_records(request.clone()).await.unwrap();
    }
    assert_eq!(read_all(&client, "s").await.len(), 3);
    let used =
        json!({ "payload_units": 4, "incoming_bytes": 51_211, "outgoing_bytes": 51_211, "stored_bytes": 51_211 });
    await_usage(&cluster, used.clone()).await;

    cluster.kill(0).await;
    await_usage(&cluster, used).await;
    put(&client, "s", sized(&[89])).await;
    for zone in [1, 2] {
        cluster.terminate(zone).await;
    }
    cluster.start_all().await;
    await_usage(&cluster, json!({ "payload_units": 5, "incoming_bytes": 51_300, "stored_bytes": 51_300 })).await;
}

#[tokio::test]
async fn records_whose_leader_hands_over_in_mid_write_are_counted_once() {
    let mut cluster = Cluster::three_zones().await;
    let gateway = cluster.add_gateway().await;
    let client = cluster.client_of(gateway).await;
    create(&client, "s", 30).await;
    // A zone that returns is handed its shards back, by leaders that go on running.
    cluster.terminate(2).await;
    cluster.start(2).await;
    let mut written = 0;
    while written < 3_000 || cluster.leaders().await[2] < 10 {
        futures::future::join_all((0..4).map(|_| put(&client, "s", numbered(0..100)))).await;
        written += 400;
    }
    await_usage(&cluster, json!({ "payload_units": written })).await;
}

#[tokio::test]
async fn stored_bytes_follow_retention_also_on_a_node_that_was_rebuilt() {
    let mut cluster = Cluster::three_zones().await;
    let client = cluster.client().await;
    create(&client, "s", 1).await;
    put(&client, "s", sized(&[1_000, 2_000])).await;
    await_usage(&cluster, json!({ "incoming_bytes": 3_000, "stored_bytes": 3_000 })).await;
    set_retention(&client, "s", 1).await;
    await_usage(&cluster, json!({ "stored_bytes": 0 })).await;
    set_retention(&client, "s", 3_600).await;
    put(&client, "s", sized(&[70])).await;
    cluster.kill(2).await;
    cluster.wipe(2);
    cluster.start(2).await;
    await_usage(&cluster, json!({ "stored_bytes": 70 })).await;
}

#[tokio::test]
async fn usage_is_priced_by_a_list_that_can_be_edited() {
    let cluster = Cluster::one_node().await;
    assert_mentions(&cluster.run("usage").await.stderr, &["no streams"]);
    cluster.run("stream create s --shards 2").await.assert_succeeded();
    put(&cluster.client().await, "s", sized(&[5, 5, 5])).await;
    await_usage(&cluster, json!({ "payload_units": 3, "monthly_cost": null })).await;

    let printed = cluster.run("usage --print-prices").await.text();
    let edited = printed
        .replace("USD", "EUR")
        .replace("= 0.014", "= 2000000")
        .replace("\nshard_hour = 0.015", "\nshard_hour = 0");
    std::fs::write(cluster.folder().join("prices.toml"), edited).unwrap();
    let usage = cluster.run("usage --prices prices.toml --json").await.json();
    let stream = &usage["streams"][0];
    let hours = (stream["to_ms"].as_f64().unwrap() - stream["from_ms"].as_f64().unwrap()) / 3.6e6;
    assert!(hours > 0.0 && (stream["shard_hours"].as_f64().unwrap() - 2.0 * hours).abs() < 1e-9, "{stream}");
    assert_mentions(&cluster.run("usage --prices prices.toml").await.text(), &["SHARD HOURS", "15 B", "6.00 EUR"]);

    std::fs::write(cluster.folder().join("prices.toml"), "[provisioned]\nshard = 1").unwrap();
    cluster.run("usage --prices prices.toml").await.assert_failed(1, &["prices.toml", "shard_hour"]);
    cluster.run("usage --last 36d").await.assert_failed(1, &["hours", "840"]);
}

#[tokio::test]
async fn a_request_has_one_id_in_its_reply_and_in_the_logs_of_its_gateway_and_its_node() {
    let mut cluster = Cluster::unstarted(3, "").await;
    cluster.environment.extend([("TRISTREAM_LOG", "requests=info".into()), ("TRISTREAM_LOG_FORMAT", "json".into())]);
    cluster.start_all().await;
    let gateway = cluster.add_gateway().await;
    let created = cluster.stub(gateway).create_stream(on_demand("s", 1)).await.unwrap();
    let request = PutRecordsRequest { stream: "s".into(), records: numbered(0..1), producer: None };
    let stored = cluster.stub(gateway).put_records(request).await.unwrap();

    for (reply, operation, at_node) in [
        (created.metadata(), "CreateStream", "a node answered a change"),
        (stored.metadata(), "PutRecords", "a node answered a put"),
    ] {
        let id = reply.get("x-request-id").unwrap().to_str().unwrap();
        let lines = |server| -> Vec<Value> {
            cluster
                .log(server)
                .lines()
                .filter(|line| line.contains(id))
                .map(|it| serde_json::from_str(it).unwrap())
                .collect()
        };
        let [at_gateway] = &lines(gateway)[..] else { panic!("{}", cluster.log(gateway)) };
        assert_eq!((&at_gateway["operation"], &at_gateway["request"]), (&json!(operation), &json!(id)));
        let succeeded = |line: &Value| line["message"] == at_node && line["refusal"].is_null();
        assert_eq!(ZONES.into_iter().flat_map(lines).filter(succeeded).count(), 1);
    }
}

#[tokio::test]
async fn the_logs_are_quiet_until_a_request_fails_and_then_name_it() {
    let mut cluster = Cluster::one_node().await;
    let client = cluster.client().await;
    let at_start = cluster.log(0);
    create(&client, "s", 4).await;
    put(&client, "s", numbered(0..100)).await;
    cluster.run("get s --group g").await.assert_succeeded();
    cluster.run("get no-such-stream").await.assert_failed(1, &[]);
    await_usage(&cluster, json!({ "payload_units": 100 })).await;
    let news = cluster.log(0).replace(&at_start, "");
    assert!(news.lines().all(|line| line.contains("has caught up")), "{news}");

    cluster.terminate(0).await;
    cluster.flags = "--disk-reserve 1000TiB".into();
    cluster.launch(0);
    eventually("the disk counts as full", async || cluster.log(0).contains("nearly full")).await;
    let request =
        tristream_client::v1::PutRecordRequest { stream: "s".into(), record: sized(&[9]).pop(), producer: None };
    let refusal = cluster.stub(0).put_record(request).await.unwrap_err();
    let id = refusal.metadata().get("x-request-id").unwrap().to_str().unwrap();
    let log = cluster.log(0);
    assert_mentions(log.lines().find(|line| line.contains(id)).unwrap(), &["WARN", "PutRecord", "nearly full"]);
}
