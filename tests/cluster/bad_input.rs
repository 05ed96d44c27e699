//! Bad input gets an error that names the cause and the limit, and nothing is written.

use futures::stream;
use tristream_client::ErrorKind::{InvalidArgument, LimitExceeded, NotFound};
use tristream_client::v1::{PutRecordRequest, PutRecordsRequest, Record};
use tristream_client::{ReadOptions, ShardId, Start, SubscribeOptions, record};
use tristream_proto::error_from_status;

use crate::harness::*;

#[tokio::test]
async fn a_bad_record_fails_its_whole_call() {
    let cluster = Cluster::one_node().await;
    let client = cluster.client().await;
    create(&client, "s", 2).await;
    let mut writer = client.writer("s", Default::default()).await.unwrap();
    let after_good = |bad: Record| vec![record("k", "good"), bad];
    for (records, words) in [
        (after_good(record("k", vec![0; MIB])), &["1048577", "1048576"][..]),
        (after_good(record("", "x")), &["empty", "256"]),
        (after_good(record("é".repeat(257), "x")), &["257", "256"]),
        (after_good(record(&b"\xff"[..], "x")), &["UTF-8"]),
        (after_good(Record { explicit_hash_key: format!("{}0", u128::MAX), ..record("k", "x") }), &["hash key"]),
        (numbered(0..501), &["501", "500"]),
        (Vec::new(), &["0 records"]),
        (vec![record("k", vec![0; MIB - 1]); 11], &["10 MiB"]),
    ] {
        assert_refused(client.put_records("s", records.clone()).await, InvalidArgument, words);
        assert_refused(writer.send(records.clone()).await, InvalidArgument, words);
        let request = PutRecordsRequest { stream: "s".into(), records, producer: None };
        let streamed =
            async { cluster.stub(0).put_stream(stream::iter([request])).await?.into_inner().message().await };
        assert_refused(streamed.await.map_err(|status| error_from_status(&status).unwrap()), InvalidArgument, words);
    }
    let far_too_large = client.put_records("s", vec![record("k", vec![0; MIB - 1]); 20]).await;
    assert_refused(far_too_large, InvalidArgument, &["limit"]);
    let empty = cluster.stub(0).put_record(PutRecordRequest { stream: "s".into(), ..Default::default() }).await;
    assert_eq!(empty.unwrap_err().code(), tonic::Code::InvalidArgument);
    assert_eq!(read_all(&client, "s").await, []);

    let mut at_the_limits = numbered(0..498);
    at_the_limits.extend([record("k", vec![0; MIB - 1]), record("é".repeat(256), "")]);
    let results = writer.send(at_the_limits).await.unwrap().await.unwrap();
    assert_holds_exactly(&read_all(&client, "s").await, &results);
}

#[tokio::test]
async fn a_bad_name_setting_or_shard_count_creates_and_changes_nothing() {
    let cluster = Cluster::one_node().await;
    let client = cluster.client().await;
    create(&client, "s", 1).await;
    let before = client.list_streams().await.unwrap();
    for (line, words) in [
        ("create a/b", &["not a valid stream name", "128"][..]),
        (&format!("create {}", "n".repeat(129)), &["128"]),
        ("create s", &["already exists"]),
        ("create t --shards 0", &["at least 1"]),
        ("create t --shards 10000", &["limit of 10000", "--shard-limit"]),
        ("create t --shards 4000000000", &["limit of 10000"]),
        ("create t --retention 366d", &["retention", "31536000"]),
        ("create t --max-record-size 1KiB", &["1048576"]),
        ("update s --retention 0s --limit-scale 2", &["retention", "from 1"]),
        ("update s --retention 1h --limit-scale NaN", &["limit scale"]),
        ("update s --max-record-size 11MiB", &["10485760"]),
        ("tag s =x", &["key", "128"]),
    ] {
        cluster.run(&format!("stream {line}")).await.assert_failed(1, words);
    }
    let many: String = (0..51).map(|number| format!(" k{number}=v")).collect();
    cluster.run(&format!("stream tag s{many}")).await.assert_failed(1, &["51", "50"]);
    assert_refused(client.create_stream(on_demand("t", 10_001)).await, LimitExceeded, &["10000"]);
    assert_eq!(client.list_streams().await.unwrap(), before);
}

#[tokio::test]
async fn an_unknown_stream_or_shard_is_named() {
    let cluster = Cluster::one_node().await;
    for line in ["put x", "get x", "stream describe x", "stream delete x", "stream shards x", "stream resize x 2"] {
        let finished = cluster.pipe(b"line\n", line).await;
        assert_eq!((finished.code, finished.stderr.as_str()), (Some(1), "error: stream x does not exist\n"), "{line}");
    }
    let client = cluster.client().await;
    assert_refused(client.put_record("x", record("k", "")).await, NotFound, &["stream x"]);
    create(&client, "s", 1).await;
    assert_refused(client.read("s", ShardId(1), Start::Oldest, ReadOptions::default()).await, NotFound, &["000001"]);
}

#[tokio::test]
async fn a_position_from_another_shard_or_an_earlier_stream_is_refused() {
    let cluster = Cluster::one_node().await;
    let client = cluster.client().await;
    create(&client, "s", 2).await;
    let position = put_one(&client, "s", "a", "in shard 0").await;
    let assert_both_refuse = async |shard, words: &[&str]| {
        let start = Start::After(position);
        assert_refused(client.read("s", shard, start, ReadOptions::default()).await, InvalidArgument, words);
        let options = SubscribeOptions { shard: Some(shard), start, ..SubscribeOptions::default() };
        assert_refused(client.subscribe("s", options).await, InvalidArgument, words);
    };
    assert_both_refuse(ShardId(1), &["belongs to shard shardId-000000000000"]).await;

    client.delete_stream("s").await.unwrap();
    create(&client, "s", 2).await;
    assert_eq!(read_all(&client, "s").await, []);
    assert_both_refuse(ShardId(0), &["earlier one named s"]).await;
    let options = SubscribeOptions { resume: vec![position], ..SubscribeOptions::default() };
    assert_refused(client.subscribe("s", options).await, InvalidArgument, &["earlier one named s"]);
}

#[tokio::test]
async fn bad_usage_exits_with_two_before_any_connection() {
    for (line, word) in [
        ("put s --key k --spread", "--spread"),
        ("get s --from yesterday", "15m"),
        ("get s --from 2026-01-31T09:00:00", "zone"),
        ("get s --after 17", "56 digits"),
        ("stream update s", "--retention"),
        ("stream create s --retention 24", "24h"),
        ("stream tag s team", "KEY=VALUE"),
        ("stream split s first", "shard id"),
    ] {
        // Were the line accepted, this endpoint would fail it with another code.
        run(&mut tristream(&format!("{line} --endpoint ftp://unused")), b"").await.assert_failed(2, &[word]);
    }
}
