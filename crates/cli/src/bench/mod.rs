//! `tristream bench`.

mod disk;
mod latency;
mod payloads;
mod report;
mod throughput;

use std::io::IsTerminal;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Context;
use clap::{Args, ValueEnum, value_parser};
use humantime::parse_duration;
use tristream_client::Client;
use tristream_client::v1::{CreateStreamRequest, StreamMode};
use tristream_model::limits::{MAX_BYTES_PER_PUT, MAX_RECORDS_PER_PUT, RECORD_BYTES, check_range};

use crate::connection::Connection;
use crate::units::{parse_seconds, parse_size};
use crate::{exit, output};
use payloads::{KEY_BYTES, Payloads};
use report::Report;

/// The default size of a request: large enough to fill batches, small enough to pipeline.
const REQUEST_BYTES: usize = 1 << 20;

const EXAMPLES: &str = "\
It makes an on-demand stream of its own, and deletes it afterwards. Only acknowledged records count.

Examples:
  tristream bench
  tristream bench put --shards 64 --disk ./tristream-data
  tristream bench put --duration 2m --retention 10s
  tristream bench put --producer --record-size 100 --in-flight 128
  tristream bench latency --rate 10000 --json";

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Phase {
    /// Write as fast as the cluster takes it
    Put,
    /// Put, and then read it all back
    Read,
    /// One write at a time, and then a steady rate with a subscriber
    Latency,
}

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct BenchArgs {
    /// What to measure [default: all]
    phases: Vec<Phase>,
    /// The shards that the stream starts with
    #[arg(long, value_name = "N", default_value_t = 4)]
    shards: u32,
    /// The random data in each record
    #[arg(long, value_name = "SIZE", default_value = "1KiB", value_parser = parse_size::<usize>)]
    record_size: usize,
    /// Put this file's lines, over and over, in place of random data
    #[arg(long, value_name = "FILE", conflicts_with = "record_size")]
    lines: Option<PathBuf>,
    /// How long each measurement lasts
    #[arg(long, default_value = "10s", value_parser = parse_duration)]
    duration: Duration,
    /// Load before each measurement, which is not counted
    #[arg(long, value_name = "DURATION", default_value = "2s", value_parser = parse_duration)]
    warm_up: Duration,
    /// End the put early, once this much is written
    #[arg(long, value_name = "SIZE", value_parser = parse_size::<u64>)]
    total: Option<u64>,
    /// Writers in the put, each with its own connection; they take the endpoints in turn
    #[arg(long, value_name = "N", default_value_t = 2, value_parser = value_parser!(u16).range(1..=1024))]
    writers: u16,
    /// Unanswered requests that each writer may have
    #[arg(long, value_name = "N", default_value_t = 16, value_parser = value_parser!(u16).range(1..=256))]
    in_flight: u16,
    /// Records in a request [default: 500, or as many as make 1 MiB]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..=500))]
    batch: Option<u16>,
    /// Put through the producer library, one record at a time
    #[arg(long, conflicts_with = "batch")]
    producer: bool,
    /// Records a second in the steady load
    #[arg(long, value_name = "N", default_value_t = 10_000, value_parser = value_parser!(u32).range(1..))]
    rate: u32,
    /// The steady load's records fall due in bursts this far apart
    #[arg(long, value_name = "DURATION", default_value = "1ms", value_parser = parse_duration)]
    tick: Duration,
    /// The stream's retention [default: 24h]
    #[arg(long, value_name = "DURATION", value_parser = parse_seconds)]
    retention: Option<u64>,
    /// First measure three plain synced writers in this folder, and compare the put with them
    #[arg(long, value_name = "DIR")]
    disk: Option<PathBuf>,
    /// The name of the stream that it makes [default: a random one]
    #[arg(long, value_name = "NAME")]
    stream: Option<String>,
    /// Encrypt the stream on disk
    #[arg(long)]
    encrypt: bool,
    /// Do not delete the stream
    #[arg(long)]
    keep: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    connection: Connection,
}

/// What every measurement works with.
struct Bench<'a> {
    args: &'a BenchArgs,
    client: Client,
    stream: String,
    payloads: Payloads,
    /// The most records in a request.
    batch: usize,
}

pub async fn run(mut args: BenchArgs) -> anyhow::Result<()> {
    let lines = args.lines.as_deref().map(Payloads::of_lines).transpose()?;
    args.record_size = lines.map_or(args.record_size, |lines| lines.record_size);
    let sizes = latency::STAMP_BYTES..=MAX_BYTES_PER_PUT - KEY_BYTES;
    let record_bytes = KEY_BYTES + check_range("--record-size", args.record_size, sizes)?;
    check_range("--duration in seconds", args.duration.as_secs_f64(), 0.1..=1e6)?;
    check_range("--warm-up in seconds", args.warm_up.as_secs_f64(), 0.0..=1e6)?;
    check_range("--tick in microseconds", args.tick.as_micros(), 1..=1_000_000)?;
    let bench = Bench {
        args: &args,
        client: args.connection.connect().await?,
        stream: args.stream.clone().unwrap_or_else(|| format!("bench-{:08x}", fastrand::u32(..))),
        payloads: lines.unwrap_or_else(|| Payloads::new(args.record_size)),
        batch: args.batch.map_or((REQUEST_BYTES / record_bytes).clamp(1, MAX_RECORDS_PER_PUT), usize::from),
    };
    let interruption = exit::interruption()?;
    let request = CreateStreamRequest {
        name: bench.stream.clone(),
        shards: Some(args.shards),
        mode: StreamMode::OnDemand.into(),
        retention_seconds: args.retention,
        max_record_bytes: Some((record_bytes as u32).max(*RECORD_BYTES.start())),
        encrypted: args.encrypt,
        ..CreateStreamRequest::default()
    };
    bench.client.create_stream(request).await?;
    let measured = tokio::select! {
        interrupted = interruption => Err(interrupted.into()),
        report = bench.measure() => report,
    };
    let printed =
        measured.and_then(|report| if args.json { output::print_json(&report) } else { output::print(report) });
    let deleted = if args.keep { Ok(()) } else { bench.client.delete_stream(&bench.stream).await };
    printed.and(deleted.with_context(|| format!("cannot delete stream {}", bench.stream)))
}

impl Bench<'_> {
    async fn measure(&self) -> anyhow::Result<Report> {
        let args = self.args;
        let wants = |phase| args.phases.is_empty() || args.phases.contains(&phase);
        let mut report = Report::new(&self.stream, args.shards, args.record_size);
        if let Some(folder) = args.disk.clone() {
            announce("the disk");
            let duration = args.duration;
            report.disk = Some(tokio::task::spawn_blocking(move || disk::measure(&folder, duration)).await??);
        }
        if wants(Phase::Put) || wants(Phase::Read) {
            announce("put");
            let put = throughput::put(self).await?;
            if wants(Phase::Read) {
                announce("read");
                report.read = Some(throughput::read(self, &put).await?);
            }
            report.set_put(put);
        }
        if wants(Phase::Latency) {
            announce("latency");
            report.one_at_a_time = Some(latency::one_at_a_time(self).await?);
            report.steady = Some(latency::steady(self).await?);
        }
        report.shards_at_end = self.client.describe_stream(&self.stream).await?.open_shards;
        Ok(report)
    }
}

fn announce(what: &str) {
    if std::io::stderr().is_terminal() {
        output::note(format_args!("Measuring {what}..."));
    }
}
