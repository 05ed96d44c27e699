//! Loads one peer, reads everything back, and prints what it measured as JSON, in the shape of
//! `tristream bench --json`. The peers listen on the fixed loopback ports that `bench/peers.py` gives them.

mod nats;
mod rabbitmq;
mod valkey;

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use clap::{Parser, ValueEnum};
use futures::future::try_join_all;
use serde_json::json;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const POOL_BYTES: usize = 8 << 20;

#[derive(Clone, Copy, ValueEnum)]
enum Kind {
    Nats,
    Valkey,
    RabbitmqQuorum,
    RabbitmqStream,
}

#[derive(Parser, Clone, Copy)]
struct Options {
    peer: Kind,
    #[arg(long)]
    partitions: usize,
    #[arg(long)]
    record_size: usize,
    /// Each has one batch in flight. They take the partitions in turn
    #[arg(long)]
    lanes: usize,
    #[arg(long)]
    batch: usize,
    #[arg(long)]
    seconds: f64,
    #[arg(long)]
    warm_up: f64,
}

/// A peer with its partitions made, each with three copies.
trait Peer: Sized {
    type Lane: Lane;
    async fn prepare(names: &[String]) -> Result<Self>;
    async fn lane(&self, partition: usize) -> Result<Self::Lane>;
    /// Reads until it has `expected` records, and returns how many the partition held.
    async fn read_back(&self, partition: usize, expected: u64) -> Result<u64>;
    async fn clean_up(self) -> Result<()>;
}

trait Lane: Send + Sized + 'static {
    /// Returns when the peer has acknowledged every record.
    fn send(&mut self, records: Vec<&'static [u8]>) -> impl Future<Output = Result<()>> + Send;

    fn finish(self) -> impl Future<Output = Result<()>> + Send {
        async { Ok(()) }
    }
}

#[derive(Default)]
struct Tally {
    stored: u64,
    /// Of the batches that were acknowledged after the warm-up and before the end.
    latencies: Vec<Duration>,
}

async fn write(mut lane: impl Lane, options: Options, pool: &'static [u8], warm_at: Instant) -> Result<Tally> {
    let (mut tally, end_at) = (Tally::default(), warm_at + Duration::from_secs_f64(options.seconds));
    while Instant::now() < end_at {
        let records =
            (0..options.batch).map(|_| &pool[fastrand::usize(..POOL_BYTES)..][..options.record_size]).collect();
        let sent_at = Instant::now();
        lane.send(records).await?;
        tally.stored += options.batch as u64;
        if (warm_at..end_at).contains(&Instant::now()) {
            tally.latencies.push(sent_at.elapsed());
        }
    }
    lane.finish().await?;
    Ok(tally)
}

async fn measure<P: Peer>(options: Options) -> Result<()> {
    let run = fastrand::u32(..);
    let names: Vec<_> = (0..options.partitions).map(|partition| format!("bench-{run}-{partition}")).collect();
    let peer = P::prepare(&names).await?;
    // A new partition's leader takes a moment to become known everywhere.
    tokio::time::sleep(Duration::from_millis(300)).await;
    let mut lanes = Vec::new();
    for lane in 0..options.lanes {
        lanes.push(peer.lane(lane % options.partitions).await?);
    }
    let mut pool = vec![0; POOL_BYTES + options.record_size];
    fastrand::fill(&mut pool);
    let (pool, warm_at) = (&*pool.leak(), Instant::now() + Duration::from_secs_f64(options.warm_up));
    let tallies = try_join_all(lanes.into_iter().map(|lane| tokio::spawn(write(lane, options, pool, warm_at)))).await?;
    let (mut stored, mut latencies) = (vec![0; options.partitions], Vec::new());
    for (lane, tally) in tallies.into_iter().enumerate() {
        let tally = tally?;
        stored[lane % options.partitions] += tally.stored;
        latencies.extend(tally.latencies);
    }
    ensure!(!latencies.is_empty(), "nothing was acknowledged in time");

    let began = Instant::now();
    let read =
        try_join_all(stored.iter().enumerate().map(|(partition, count)| peer.read_back(partition, *count))).await?;
    ensure!(read == stored, "stored {stored:?}, but read {read:?}");
    let read_rate = stored.iter().sum::<u64>() as f64 / began.elapsed().as_secs_f64();
    latencies.sort_unstable();
    let [p50, p99] = [50, 99].map(|percent| latencies[latencies.len() * percent / 100].as_secs_f64() * 1000.0);
    let put_rate = (latencies.len() * options.batch) as f64 / options.seconds;
    let put = json!({ "records_per_second": put_rate, "request_latency": { "p50_ms": p50, "p99_ms": p99 } });
    println!("{}", json!({ "put": put, "read": { "records_per_second": read_rate } }));
    peer.clean_up().await
}

#[tokio::main]
async fn main() -> Result<()> {
    let options = Options::parse();
    match options.peer {
        Kind::Nats => measure::<nats::Nats>(options).await,
        Kind::Valkey => measure::<valkey::Valkey>(options).await,
        Kind::RabbitmqQuorum => measure::<rabbitmq::Queues>(options).await,
        Kind::RabbitmqStream => measure::<rabbitmq::Streams>(options).await,
    }
}
