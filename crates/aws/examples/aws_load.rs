//! Times PutRecords, GetRecords and PutRecord over HTTP/1.1, on a stream that it makes and deletes.
//! It prints a JSON object for each.
//!
//! `cargo run --release -p tristream-aws --example aws_load -- --cbor`

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use base64_simd::STANDARD;
use bytes::Bytes;
use clap::Parser;
use http_body_util::{BodyExt, Full};
use hyper::client::conn::http1::{SendRequest, handshake};
use hyper_util::rt::TokioIo;
use memchr::memmem;
use serde_json::{Value, json};
use tokio::net::TcpStream;
use tokio::task::JoinSet;

const OPERATIONS: [&str; 3] = ["PutRecords", "GetRecords", "PutRecord"];
/// A server without keys takes any signature, but some insist that there is one.
const SIGNATURE: &str =
    "AWS4-HMAC-SHA256 Credential=any/20270101/us-east-1/kinesis/aws4_request, SignedHeaders=host, Signature=0";
/// Calls that begin this early are not counted.
const WARM_UP: Duration = Duration::from_secs(1);

/// Times PutRecords, GetRecords and PutRecord on a running server
#[derive(Parser, Clone)]
struct Options {
    /// What to time, in this order
    #[arg(default_values = OPERATIONS, value_parser = OPERATIONS)]
    operations: Vec<String>,
    /// The gateways, which the connections take in turn
    #[arg(long, value_name = "HOST:PORT,...", value_delimiter = ',', default_value = "127.0.0.1:4567")]
    address: Vec<String>,
    /// Speak CBOR, not JSON
    #[arg(long)]
    cbor: bool,
    #[arg(long, default_value_t = 4, value_parser = clap::value_parser!(u32).range(1..))]
    shards: u32,
    #[arg(long, default_value_t = 1024)]
    record_bytes: usize,
    /// Records in each PutRecords
    #[arg(long, default_value_t = 500)]
    batch: usize,
    /// Each has one call in flight
    #[arg(long, default_value_t = 16, value_parser = clap::value_parser!(u32).range(1..))]
    connections: u32,
    /// For each operation
    #[arg(long, default_value_t = 5)]
    seconds: u64,
}

struct Connection {
    sender: SendRequest<Full<Bytes>>,
    host: String,
    cbor: bool,
}

impl Connection {
    async fn open(options: &Options, number: u32) -> Result<Self> {
        let host = options.address[number as usize % options.address.len()].clone();
        let socket = TcpStream::connect(&host).await.with_context(|| format!("cannot connect to {host}"))?;
        socket.set_nodelay(true)?;
        let (sender, connection) = handshake(TokioIo::new(socket)).await?;
        tokio::spawn(connection);
        Ok(Self { sender, host, cbor: options.cbor })
    }

    fn encode(&self, request: &Value) -> Result<Bytes> {
        if !self.cbor {
            return Ok(serde_json::to_vec(request)?.into());
        }
        let mut encoder = minicbor::Encoder::new(Vec::new());
        write_cbor(&mut encoder, "", request)?;
        Ok(encoder.into_writer().into())
    }

    /// With the headers by which an SDK's retries are recognised, as they have a cost.
    async fn call(&mut self, operation: &str, body: Bytes) -> Result<Bytes> {
        let request = http::Request::post("/")
            .header("host", &self.host)
            .header("content-type", if self.cbor { "application/x-amz-cbor-1.1" } else { "application/x-amz-json-1.1" })
            .header("x-amz-target", format!("Kinesis_20131202.{operation}"))
            .header("authorization", SIGNATURE)
            .header("x-amz-date", "20270101T000000Z")
            .header("amz-sdk-invocation-id", uuid::Uuid::new_v4().to_string())
            .header("amz-sdk-request", "attempt=1; max=3")
            .body(Full::new(body))?;
        self.sender.ready().await?;
        let (head, body) = self.sender.send_request(request).await?.into_parts();
        let body = body.collect().await?.to_bytes();
        ensure!(head.status.is_success(), "{operation} failed: {}", String::from_utf8_lossy(&body));
        Ok(body)
    }

    /// Finds the iterator near a reply's end without parsing the rest, which would measure this program.
    fn iterator_in(&self, reply: &[u8]) -> Result<Value> {
        let name = b"ShardIterator";
        let rest = &reply[memmem::rfind(reply, name).context("the reply has no iterator")? + name.len()..];
        if self.cbor {
            return Ok(minicbor::Decoder::new(rest).str()?.into());
        }
        Ok(std::str::from_utf8(rest)?.split('"').nth(2).context("the iterator is not text")?.into())
    }
}

fn write_cbor(encoder: &mut minicbor::Encoder<Vec<u8>>, name: &str, value: &Value) -> Result<()> {
    match value {
        Value::String(text) if name == "Data" => drop(encoder.bytes(&STANDARD.decode_to_vec(text)?)?),
        Value::String(text) => drop(encoder.str(text)?),
        Value::Array(items) => {
            encoder.array(items.len() as u64)?;
            items.iter().try_for_each(|item| write_cbor(encoder, "", item))?;
        }
        Value::Object(members) => {
            encoder.map(members.len() as u64)?;
            members.iter().try_for_each(|(name, member)| write_cbor(encoder.str(name)?, name, member))?;
        }
        number => drop(encoder.u64(number.as_u64().context("not a whole number")?)?),
    }
    Ok(())
}

/// One connection's calls: how many records each carried, and how long it took.
async fn work(
    options: Options,
    stream: String,
    operation: String,
    number: u32,
    warm_at: Instant,
) -> Result<Vec<(usize, Duration)>> {
    let (operation, until) = (operation.as_str(), warm_at + Duration::from_secs(options.seconds));
    let mut connection = Connection::open(&options, number).await?;
    let record = || {
        let data: Vec<u8> = (0..options.record_bytes).map(|_| fastrand::u8(..)).collect();
        json!({ "PartitionKey": format!("key-{}", fastrand::u32(..)), "Data": STANDARD.encode_to_string(data) })
    };
    let shard = format!("shardId-{:012}", number % options.shards);
    let from_start = json!({ "StreamName": stream, "ShardId": shard, "ShardIteratorType": "TRIM_HORIZON" });
    let mut request = match operation {
        "PutRecords" => json!({ "Records": (0..options.batch).map(|_| record()).collect::<Vec<_>>() }),
        "PutRecord" => record(),
        _ => {
            let reply = connection.call("GetShardIterator", connection.encode(&from_start)?).await?;
            json!({ "ShardIterator": connection.iterator_in(&reply)? })
        }
    };
    request["StreamName"] = stream.into();
    let first = connection.encode(&request)?;
    let (mut body, mut calls) = (first.clone(), Vec::new());
    while Instant::now() < until {
        let began = Instant::now();
        let reply = connection.call(operation, body.clone()).await?;
        let took = began.elapsed();
        // Only a record that was stored or read has one.
        let records = memmem::find_iter(&reply, "SequenceNumber").count();
        calls.extend((began >= warm_at).then_some((records, took)));
        if operation == "GetRecords" {
            let next = json!({ "ShardIterator": connection.iterator_in(&reply)? });
            body = if records == 0 { first.clone() } else { connection.encode(&next)? };
        }
    }
    Ok(calls)
}

async fn measure(options: &Options, stream: &str, operation: &str) -> Result<()> {
    let (began, mut workers, mut calls) = (Instant::now() + WARM_UP, JoinSet::new(), Vec::new());
    for number in 0..options.connections {
        workers.spawn(work(options.clone(), stream.into(), operation.into(), number, began));
    }
    while let Some(done) = workers.join_next().await {
        calls.extend(done??);
    }
    ensure!(!calls.is_empty(), "no call was made; raise --seconds");
    let seconds = began.elapsed().as_secs_f64();
    let records = calls.iter().map(|(records, _)| *records).sum::<usize>() as f64 / seconds;
    calls.sort_by_key(|(_, took)| *took);
    let [p50, p99] = [50, 99].map(|percent| calls[calls.len() * percent / 100].1.as_secs_f64() * 1000.0);
    println!("{}", json!({ "operation": operation, "records_per_second": records, "p50_ms": p50, "p99_ms": p99 }));
    Ok(())
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let (options, stream) = (Options::parse(), format!("aws-load-{:08x}", fastrand::u32(..)));
    let control = async |operation, request| {
        let mut connection = Connection::open(&options, 0).await?;
        connection.call(operation, connection.encode(&request)?).await
    };
    let mode = json!({ "StreamMode": "ON_DEMAND" });
    control("CreateStream", json!({ "StreamName": stream, "ShardCount": options.shards, "StreamModeDetails": mode }))
        .await?;
    let measuring = async {
        for operation in &options.operations {
            measure(&options, &stream, operation).await?;
        }
        Ok(())
    };
    let measured = measuring.await;
    control("DeleteStream", json!({ "StreamName": stream })).await?;
    measured
}
