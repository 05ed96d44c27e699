//! Every native operation, tried with every kind of key.

use std::collections::BTreeSet;
use std::sync::Mutex;
use std::time::{SystemTime, UNIX_EPOCH};

use ::tristream_client::record;
use ::tristream_client::v1::*;
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper_util::rt::TokioIo;
use prost::Message;
use tonic::body::Body;
use tonic::transport::{Channel, Endpoint};
use tonic_reflection::pb::v1::ServerReflectionRequest;
use tonic_reflection::pb::v1::server_reflection_request::MessageRequest;
use tower::ServiceExt;
use tristream_model::access::{RULES, Secret};
use tristream_model::application::{Activity, Output, Spec, Table};
use tristream_model::schema::{Format, Layout};

use crate::harness::*;

/// The streams under test all begin with `s-`.
const GRANTS: [&str; 8] = ["", "admin:other-*", "read:s-*", "write:s-*", "admin:s-*", "read:*", "write:*", "admin:*"];
/// Which of those are enough, the weakest first. Written apart from the product's own table.
const ANY_KEY: &[&str] = &GRANTS;
const SIGHT: &[&str] = &["write:s-*", "read:s-*", "admin:s-*", "read:*", "write:*", "admin:*"];
const READ: &[&str] = &["read:s-*", "admin:s-*", "read:*", "admin:*"];
const WRITE: &[&str] = &["write:s-*", "admin:s-*", "write:*", "admin:*"];
const ADMIN: &[&str] = &["admin:s-*", "admin:*"];
const CLUSTER_READ: &[&str] = &["read:*", "admin:*"];
const CLUSTER_ADMIN: &[&str] = &["admin:*"];

const OK: &str = "OK";
const UNAUTHENTICATED: &str = "UNAUTHENTICATED";
const DENIED: &str = "PERMISSION_DENIED";

const TO_A_FOLDER: &str = r#"{"S3DestinationConfiguration": {"BucketARN": "arn:aws:folder:::out"}}"#;
/// What the AWS door serves of other services than Kinesis, less the names that Kinesis has too.
const OTHER_SERVICES: &str = "GetCallerIdentity PutMetricData DiscoverInputSchema \
    ListMetrics GetMetricStatistics GetMetricData \
    GetItem UpdateItem PutItem DeleteItem Scan Query \
    CreateTable DescribeTable UpdateTable DeleteTable ListTables \
    CreateDeliveryStream DescribeDeliveryStream ListDeliveryStreams UpdateDestination DeleteDeliveryStream \
    TagDeliveryStream UntagDeliveryStream ListTagsForDeliveryStream PutRecordBatch \
    StartDeliveryStreamEncryption StopDeliveryStreamEncryption \
    CreateEventSourceMapping GetEventSourceMapping ListEventSourceMappings UpdateEventSourceMapping \
    DeleteEventSourceMapping ListTags";

fn delivery_stream(name: String) -> CreatePipelineRequest {
    let kind = PipelineKind::DeliveryStream.into();
    CreatePipelineRequest { kind, name, settings: TO_A_FOLDER.into(), ..Default::default() }
}

/// It counts as the stream `sql.NAME`.
fn application(name: &str) -> Spec {
    let layout = Layout { format: Format::Text, columns: Vec::new() };
    let output = Output { name: "out".into(), stream: "s-out".into(), delivery_stream: None, csv: false };
    Spec {
        name: name.into(),
        description: String::new(),
        code: "INSERT INTO out SELECT data FROM in".into(),
        input: Table { name: "in".into(), stream: "s-in".into(), delivery_stream: None, layout },
        references: Vec::new(),
        outputs: vec![output],
        lateness_ms: 0,
        idle_ms: 0,
        tags: Default::default(),
    }
}

/// Who may make the call, and a valid request about a stream of two shards, its group `g`, or a
/// delivery stream or an application of the same name.
fn case(method: &str, name: String, node: String, spare_key: String, id: u64) -> (&'static [&'static str], Vec<u8>) {
    macro_rules! case {
        ($enough:ident, $message:ident { $($field:ident $(: $value:expr)?),* $(,)? }) => {
            ($enough, $message { $($field $(: $value)?,)* ..Default::default() }.encode_to_vec())
        };
    }
    let (stream, shard_id) = (name.clone(), "shardId-000000000000".to_owned());
    let (group, kind) = ("g".to_owned(), PipelineKind::DeliveryStream.into());
    let start = Some(Start { at: Some(start::At::Oldest(true)) });
    match method {
        "CreateStream" => case!(ADMIN, CreateStreamRequest { name: format!("{name}-new") }),
        "DescribeStream" => case!(SIGHT, DescribeStreamRequest { name }),
        "ListStreams" | "NewProducer" | "GetUsage" => (ANY_KEY, Vec::new()),
        "UpdateStream" => case!(ADMIN, UpdateStreamRequest { name, retention_seconds: Some(600) }),
        "DeleteStream" => (ADMIN, DeleteStreamRequest { name }.encode_to_vec()),
        "ListShards" => case!(SIGHT, ListShardsRequest { stream }),
        "SplitShard" => case!(ADMIN, SplitShardRequest { stream, shard_id }),
        "MergeShards" => {
            let adjacent_shard_id = "shardId-000000000001".into();
            (ADMIN, MergeShardsRequest { stream, shard_id, adjacent_shard_id }.encode_to_vec())
        }
        "SetShardCount" => (ADMIN, SetShardCountRequest { stream, shards: 3 }.encode_to_vec()),
        "PutRecord" => case!(WRITE, PutRecordRequest { stream, record: Some(record("k", "v")) }),
        "PutRecords" | "PutStream" => case!(WRITE, PutRecordsRequest { stream, records: numbered(0..1) }),
        "Read" => case!(READ, ReadRequest { stream, shard_id }),
        "Subscribe" => case!(READ, SubscribeRequest { stream, stop_at_tip: true }),
        "CreateGroup" => (READ, CreateGroupRequest { stream, group, start }.encode_to_vec()),
        "ResetGroup" => (READ, ResetGroupRequest { stream, group, start }.encode_to_vec()),
        "DescribeGroup" => (READ, DescribeGroupRequest { stream, group }.encode_to_vec()),
        "DeleteGroup" => (READ, DeleteGroupRequest { stream, group }.encode_to_vec()),
        "ListGroups" => (SIGHT, ListGroupsRequest { stream }.encode_to_vec()),
        "Consume" => {
            let message = Some(consume_request::Message::Join(Join { stream, group, ..Join::default() }));
            (READ, ConsumeRequest { message }.encode_to_vec())
        }
        "CreatePipeline" => (ADMIN, delivery_stream(format!("{name}-new")).encode_to_vec()),
        "DescribePipeline" => (SIGHT, PipelineName { kind, name }.encode_to_vec()),
        "ListPipelines" => (ANY_KEY, ListPipelinesRequest { kind }.encode_to_vec()),
        "UpdatePipeline" => case!(ADMIN, UpdatePipelineRequest { kind, name, settings: TO_A_FOLDER.into() }),
        "DeletePipeline" => (ADMIN, PipelineName { kind, name }.encode_to_vec()),
        "PutDeliveryRecords" => case!(WRITE, PutRecordsRequest { stream, records: numbered(0..1) }),
        "CreateApplication" => {
            let spec_json = serde_json::json!(application(&format!("{name}-new"))).to_string();
            (ADMIN, CreateApplicationRequest { spec_json }.encode_to_vec())
        }
        "DescribeApplication" => (SIGHT, ApplicationName { name }.encode_to_vec()),
        "ListApplications" => (ANY_KEY, Vec::new()),
        "StartApplication" => (ADMIN, StartApplicationRequest { name, start }.encode_to_vec()),
        "StopApplication" | "DeleteApplication" => (ADMIN, ApplicationName { name }.encode_to_vec()),
        "ReportApplication" => {
            let activity_json = serde_json::json!(Activity { worker: "w".into(), ..Activity::default() }).to_string();
            (ADMIN, ReportApplicationRequest { name, id, activity_json }.encode_to_vec())
        }
        "ClusterStatus" => (CLUSTER_READ, Vec::new()),
        "DrainNode" => (CLUSTER_ADMIN, DrainNodeRequest { id: node, cancel: true }.encode_to_vec()),
        "RemoveNode" => (CLUSTER_ADMIN, RemoveNodeRequest { id: node }.encode_to_vec()),
        "CreateKey" | "ListKeys" => (CLUSTER_ADMIN, Vec::new()),
        "RevokeKey" => (CLUSTER_ADMIN, RevokeKeyRequest { id: spare_key }.encode_to_vec()),
        "ServerReflectionInfo" => {
            let question = MessageRequest::ListServices(String::new());
            case!(ANY_KEY, ServerReflectionRequest { message_request: Some(question) })
        }
        _ => panic!("say here who may call {method}"),
    }
}

/// Every service and method on the port, but for health.
fn methods() -> Vec<(String, String)> {
    let sets = [
        tristream_proto::FILE_DESCRIPTOR_SET,
        tonic_reflection::pb::v1::FILE_DESCRIPTOR_SET,
        tonic_reflection::pb::v1alpha::FILE_DESCRIPTOR_SET,
    ];
    let mut methods = Vec::new();
    for file in sets.into_iter().flat_map(|set| prost_types::FileDescriptorSet::decode(set).unwrap().file) {
        for service in &file.service {
            let name = format!("{}.{}", file.package(), service.name());
            methods.extend(service.method.iter().map(|method| (name.clone(), method.name().to_owned())));
        }
    }
    methods
}

fn token(key: &str, minutes_off: i64) -> String {
    let (id, secret) = key.split_once(':').unwrap();
    let now_ms = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_millis() as u64;
    tristream_proto::token::sign(id, &Secret::new(secret), now_ms.saturating_add_signed(minutes_off * 60_000))
}

fn basic(key: &str) -> String {
    format!("Basic {}", BASE64_STANDARD.encode(key))
}

/// HTTP/2 over TLS, with no ALPN.
async fn channel(cluster: &Secured) -> Channel {
    let socket = Mutex::new(Some(cluster.tls(cluster.ports.client(0), "localhost").await.unwrap()));
    let connector = tower::service_fn(move |_| {
        std::future::ready(socket.lock().unwrap().take().map(TokioIo::new).ok_or("the connection broke"))
    });
    Endpoint::from_static("http://localhost").connect_with_connector(connector).await.unwrap()
}

/// Returns `OK`, or the error's name.
async fn call(channel: &Channel, path: &str, authorization: &str, message: &[u8]) -> String {
    let framed = Bytes::from([&[0][..], &(message.len() as u32).to_be_bytes(), message].concat());
    let mut request = http::Request::post(path).header("content-type", "application/grpc").header("te", "trailers");
    if !authorization.is_empty() {
        request = request.header("authorization", authorization);
    }
    let response = channel.clone().oneshot(request.body(Body::new(Full::new(framed))).unwrap()).await.unwrap();
    let (head, body) = response.into_parts();
    let ending = match head.headers.contains_key("grpc-status") {
        true => head.headers,
        false => in_time("the call ends", body.collect()).await.unwrap().trailers().unwrap().clone(),
    };
    match ending.get("tristream-error") {
        None if ending["grpc-status"] == "0" => OK.into(),
        None => format!("{ending:?}"),
        Some(name) => name.to_str().unwrap().into(),
    }
}

struct Callers {
    /// Values of `authorization` that must admit nobody.
    strangers: Vec<String>,
    keys: Vec<(&'static str, String)>,
}

impl Callers {
    async fn of(cluster: &Secured) -> Self {
        let (admin, revoked) = (cluster.secret("admin.key"), cluster.new_key("admin:*").await);
        cluster.revoke(&revoked).await;
        let mut strangers = vec![String::new(), "Bearer x".into(), token(&admin, 20), token(&admin, -20)];
        for key in [format!("{admin}x"), format!("X{admin}"), revoked] {
            strangers.extend([token(&key, 0), basic(&key)]);
        }
        let mut keys = Vec::new();
        for grant in GRANTS {
            let on_applications = grant.strip_suffix(":s-*").map(|right| format!(" {right}:sql.s-*"));
            keys.push((grant, cluster.new_key(&(grant.to_owned() + &on_applications.unwrap_or_default())).await));
        }
        Self { strangers, keys }
    }
}

#[test]
fn the_rules_name_exactly_the_operations_of_the_front_doors() {
    let mut served: BTreeSet<_> = methods().into_iter().map(|(_, method)| method).collect();
    served.extend(tristream_aws::kinesis_operations().map(str::to_owned));
    served.extend(OTHER_SERVICES.split(' ').chain(["Metrics"]).map(String::from));
    assert_eq!(served, RULES.iter().map(|rule| rule.operation.to_owned()).collect());
}

#[tokio::test]
async fn every_grpc_call_needs_a_valid_key_with_enough_rights() {
    let cluster = Secured::started(1).await;
    let (admin, channel, callers) = (cluster.admin(0).await, channel(&cluster).await, Callers::of(&cluster).await);
    let node = admin.cluster_status().await.unwrap().nodes.remove(0).id;
    let spare_key = admin.create_key("", Vec::new()).await.unwrap().id;
    create(&admin, "s-in", 1).await;
    create(&admin, "s-out", 1).await;
    for (number, (service, method)) in methods().into_iter().enumerate() {
        let (stream, path) = (format!("s-{number}"), format!("/{service}/{method}"));
        create(&admin, &stream, 2).await;
        admin.create_group(&stream, "g", tristream_model::Start::Oldest).await.unwrap();
        if service.ends_with("Pipelines") {
            admin.create_pipeline(delivery_stream(stream.clone())).await.unwrap();
        }
        let id = match service.ends_with("Applications") {
            true => admin.create_application(&application(&stream)).await.unwrap().id,
            false => 0,
        };
        let before = admin.describe_stream(&stream).await.unwrap();
        let (enough, request) = case(&method, stream.clone(), node.clone(), spare_key.clone(), id);
        for stranger in &callers.strangers {
            assert_eq!(call(&channel, &path, stranger, &request).await, UNAUTHENTICATED, "{path} with {stranger:?}");
        }
        // A caller without rights does not learn whether the stream exists.
        let (_, about_no_stream) = case(&method, "s-none".into(), node.clone(), spare_key.clone(), id);
        for (grant, key) in callers.keys.iter().filter(|(grant, _)| !enough.contains(grant)) {
            for request in [&request, &about_no_stream] {
                assert_eq!(call(&channel, &path, &token(key, 0), request).await, DENIED, "{path} with {grant:?}");
            }
        }
        assert_eq!(admin.describe_stream(&stream).await.unwrap(), before, "{path}");
        assert_eq!(read_all(&admin, &stream).await, [], "{path}");

        let (_, weakest) = callers.keys.iter().find(|(grant, _)| *grant == enough[0]).unwrap();
        // The only node cannot be removed, and it takes the right to be told so.
        let expected = if method == "RemoveNode" { "CONFLICT" } else { OK };
        assert_eq!(call(&channel, &path, &token(weakest, 10), &request).await, expected, "{path}");
    }
    assert_eq!(call(&channel, "/grpc.health.v1.Health/Check", "", &[]).await, OK);
    let unknown = call(&channel, "/tristream.v1.Tristream/Other", &token(&cluster.secret("admin.key"), 0), &[]).await;
    assert_eq!(unknown, DENIED);
}

#[tokio::test]
async fn metrics_need_the_read_right_on_everything() {
    let cluster = Secured::started(1).await;
    let callers = Callers::of(&cluster).await;
    let ask = async |authorization: &str| {
        let socket = cluster.tls(cluster.ports.client(0), "localhost").await.unwrap();
        let head = format!("GET /metrics HTTP/1.1\r\nHost: localhost\r\nAuthorization: {authorization}");
        let (status, response) = http_exchange(socket, &head).await;
        assert_eq!(status == 200, response.contains("tristream_cluster_node_up{"), "{response}");
        status
    };
    for stranger in &callers.strangers {
        assert_eq!(ask(stranger).await, 401, "{stranger}");
    }
    for (grant, key) in &callers.keys {
        let expected = if CLUSTER_READ.contains(grant) { 200 } else { 403 };
        assert_eq!([ask(&token(key, 0)).await, ask(&basic(key)).await], [expected; 2], "{grant}");
    }
}
