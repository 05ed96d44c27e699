//! The gRPC API's routing, paging and standard services.

use std::time::Duration;

use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::health_client::HealthClient;
use tonic_reflection::pb::v1::ServerReflectionRequest;
use tonic_reflection::pb::v1::server_reflection_client::ServerReflectionClient;
use tonic_reflection::pb::v1::server_reflection_request::MessageRequest;
use tonic_reflection::pb::v1::server_reflection_response::MessageResponse;
use tristream_client::v1::{CreateStreamRequest, ListShardsRequest, ListStreamsRequest, Record};
use tristream_client::{ErrorKind, ReadOptions, ShardId, Start, record};

use crate::harness::*;

const SERVICE: &str = "tristream.v1.Tristream";

#[tokio::test]
async fn reflection_describes_the_api_and_health_says_serving() {
    let cluster = Cluster::one_node().await;
    let ask = async |question| {
        let request = ServerReflectionRequest { host: String::new(), message_request: Some(question) };
        let mut reflection = ServerReflectionClient::new(cluster.channel(0));
        let mut answers =
            reflection.server_reflection_info(futures::stream::iter([request])).await.unwrap().into_inner();
        answers.message().await.unwrap().unwrap().message_response.unwrap()
    };
    let MessageResponse::ListServicesResponse(list) = ask(MessageRequest::ListServices(String::new())).await else {
        panic!("no list of services")
    };
    assert!(list.service.iter().any(|service| service.name == SERVICE), "{list:?}");
    let MessageResponse::FileDescriptorResponse(files) =
        ask(MessageRequest::FileContainingSymbol(SERVICE.into())).await
    else {
        panic!("no description of the service")
    };
    assert_mentions(&String::from_utf8_lossy(&files.file_descriptor_proto[0]), &["PutStream", "partition_key"]);

    for service in ["", SERVICE] {
        eventually("the health service says serving", async || {
            let health =
                HealthClient::new(cluster.channel(0)).check(HealthCheckRequest { service: service.into() }).await;
            health.unwrap().into_inner().status() == ServingStatus::Serving
        })
        .await;
    }
    assert_eq!(cluster.http_status(0, "/healthz").await, Some(200));
}

#[tokio::test]
async fn the_md5_of_the_key_picks_the_shard_unless_a_hash_key_is_given() {
    let cluster = Cluster::one_node().await;
    let client = cluster.client().await;
    create(&client, "s", 4).await;
    let explicit = |hash: u128| Record { explicit_hash_key: hash.to_string(), ..record("a", "") };
    // Their MD5s begin with 0c, 4a, 92 and e1.
    let mut records = ["a", "c", "b", "e"].map(|key| record(key, "")).to_vec();
    records.extend([0, (1 << 126) - 1, 1 << 126, u128::MAX].map(explicit));
    let results = put(&client, "s", records).await;
    for (result, shard) in results.iter().zip([0, 1, 2, 3, 0, 0, 1, 3].map(ShardId)) {
        assert_eq!((number(&result.sequence_number).shard, &result.shard_id), (shard, &shard.to_string().into()));
    }
    assert_holds_exactly(&read_all(&client, "s").await, &results);
}

#[tokio::test]
async fn a_read_begins_at_the_start_the_tip_a_number_or_a_time() {
    let cluster = Cluster::one_node().await;
    let client = cluster.client().await;
    create(&client, "s", 1).await;
    let second = number(&put(&client, "s", numbered(0..3)).await[1].sequence_number);
    let tip = read_page(&client, "s", 0, Start::Latest).await;
    assert_eq!((tip.records.len(), tip.caught_up, tip.lag_ms), (0, true, 0));
    tokio::time::sleep(Duration::from_millis(20)).await;
    put(&client, "s", numbered(3..5)).await;
    let later_ms = read_all(&client, "s").await[3].arrival_ms;

    for (start, expected) in [
        (Start::Oldest, "01234"),
        (Start::At(second), "1234"),
        (Start::After(second), "234"),
        (Start::After(tip.continuation.parse().unwrap()), "34"),
        (Start::Time(0), "01234"),
        (Start::Time(later_ms), "34"),
        (Start::Time(later_ms + 1), ""),
    ] {
        assert_eq!(texts(&read_page(&client, "s", 0, start).await.records).concat(), expected, "{start:?}");
    }

    let (mut start, mut pages) = (Start::Oldest, Vec::new());
    for _ in 0..3 {
        let page = client.read("s", ShardId(0), start, ReadOptions { max_records: 2, max_bytes: 0 }).await.unwrap();
        start = Start::After(page.continuation.parse().unwrap());
        pages.push(format!("{} {}", texts(&page.records).concat(), page.caught_up));
    }
    assert_eq!(pages, ["01 false", "23 false", "4 true"]);
}

#[tokio::test]
async fn streams_and_shards_are_listed_in_pages() {
    let cluster = Cluster::one_node().await;
    let client = cluster.client().await;
    for name in ["c", "a", "b"] {
        create(&client, name, 3).await;
    }
    let mut stub = cluster.stub(0);
    for (after, names, more) in [("", "ab", true), ("a", "bc", false), ("c", "", false)] {
        let page = stub.list_streams(ListStreamsRequest { after: after.into(), limit: 2 }).await.unwrap().into_inner();
        assert_eq!(
            (page.streams.into_iter().map(|stream| stream.name).collect::<String>(), page.more),
            (names.into(), more)
        );
    }
    let request = ListShardsRequest { stream: "a".into(), after: ShardId(0).to_string(), limit: 1, open_only: false };
    let page = stub.list_shards(request).await.unwrap().into_inner();
    assert_eq!((page.shards.len(), &page.shards[0].id, page.more), (1, &ShardId(1).to_string(), true));
}

#[tokio::test]
async fn records_of_up_to_ten_mib_pass_where_the_stream_allows_them() {
    let mut cluster = Cluster::three_zones().await;
    let client = cluster.client().await;
    create(&client, "s", 1).await;
    let mut writer = client.writer("s", Default::default()).await.unwrap();
    let largest = random_bytes(1, 10 * MIB - 1);
    let too_large = writer.send(vec![record("k", largest.clone())]).await;
    assert_refused(too_large, ErrorKind::InvalidArgument, &["1048576"]);

    cluster.run("stream update s --max-record-size 10MiB").await.assert_succeeded();
    writer.send(vec![record("k", largest.clone())]).await.unwrap().await.unwrap();
    client.put_record("s", record("k", largest.clone())).await.unwrap();
    assert_refused(
        client.put_record("s", record("kk", largest.clone())).await,
        ErrorKind::InvalidArgument,
        &["10485760"],
    );
    let line = vec![b'x'; 10 * MIB - 1];
    cluster.pipe(&[b"short\n", &line[..]].concat(), "put s --key k").await.assert_succeeded();

    cluster.kill(0).await;
    let records = read_all(&client, "s").await;
    assert!(records.iter().map(|record| &record.data[..]).eq([&largest[..], &largest, b"short", &line]));
    assert_eq!(read_page(&client, "s", 0, Start::Oldest).await.records.len(), 1);
    let beyond = CreateStreamRequest { max_record_bytes: Some((10 << 20) + 1), ..on_demand("t", 1) };
    assert_refused(client.create_stream(beyond).await, ErrorKind::InvalidArgument, &["10485760"]);
}
