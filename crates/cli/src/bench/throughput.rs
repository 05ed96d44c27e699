//! How fast the cluster takes records, and gives them back.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use anyhow::ensure;
use tokio::task::JoinSet;
use tristream_client::{Producer, ProducerOptions, SubscribeOptions, Writer, WriterOptions};

use super::Bench;
use super::payloads::Payloads;
use super::report::{Put, Rate, Read, Timings};

/// One writer's part of the load.
#[derive(Clone, Copy)]
struct Load {
    payloads: Payloads,
    batch: usize,
    in_flight: usize,
    max_requests: u64,
    warm_at: Instant,
    end_at: Instant,
}

struct Tally {
    stored: u64,
    /// Acknowledged between the warm-up and the end.
    counted: u64,
    timings: Timings,
}

impl Tally {
    fn add(&mut self, records: usize, sent_at: Instant, load: &Load) -> anyhow::Result<()> {
        self.stored += records as u64;
        if (load.warm_at..load.end_at).contains(&Instant::now()) {
            self.counted += records as u64;
            self.timings.add(sent_at.elapsed())?;
        }
        Ok(())
    }
}

pub async fn put(bench: &Bench<'_>) -> anyhow::Result<Put> {
    let args = bench.args;
    let options = WriterOptions { max_requests: args.in_flight.into(), max_bytes: u32::MAX };
    let (mut writers, mut producers) = (Vec::new(), Vec::new());
    for writer in 0..args.writers {
        let client = args.connection.connect_from(writer.into()).await?;
        if args.producer {
            let options = ProducerOptions { in_flight: options, ..ProducerOptions::default() };
            producers.push(client.producer(&bench.stream, options).await?);
        } else {
            writers.push(client.writer(&bench.stream, options).await?);
        }
    }
    let round_bytes = (bench.batch * args.record_size * usize::from(args.writers)) as u64;
    let began = Instant::now();
    let load = Load {
        payloads: bench.payloads,
        batch: bench.batch,
        in_flight: options.max_requests,
        max_requests: args.total.map_or(u64::MAX, |total| total.div_ceil(round_bytes)),
        warm_at: began + args.warm_up,
        end_at: began + args.warm_up + args.duration,
    };
    let mut tasks: JoinSet<_> = writers.into_iter().map(|writer| write(writer, load)).collect();
    tasks.extend(producers.into_iter().map(|producer| produce(producer, load)));
    let mut sum = Tally { stored: 0, counted: 0, timings: Timings::new()? };
    while let Some(tally) = tasks.join_next().await {
        let tally = tally??;
        (sum.stored, sum.counted) = (sum.stored + tally.stored, sum.counted + tally.counted);
        sum.timings.merge(&tally.timings)?;
    }
    let rate = Rate::new(sum.counted, args.record_size, load.warm_at.elapsed().min(args.duration));
    Ok(Put { rate, records_stored: sum.stored, request_latency: sum.timings.percentiles()?, began })
}

async fn write(mut writer: Writer, load: Load) -> anyhow::Result<Tally> {
    let mut tally = Tally { stored: 0, counted: 0, timings: Timings::new()? };
    let mut unanswered = VecDeque::new();
    let mut requests = 0;
    loop {
        while unanswered.len() < load.in_flight && requests < load.max_requests && Instant::now() < load.end_at {
            let records = (0..load.batch).map(|_| load.payloads.next()).collect();
            unanswered.push_back((Instant::now(), writer.send(records).await?));
            requests += 1;
        }
        let Some((sent_at, pending)) = unanswered.pop_front() else { return Ok(tally) };
        tally.add(pending.await?.len(), sent_at, &load)?;
    }
}

/// Puts each record by itself, and awaits each record's own receipt. The clock is read once a batch.
async fn produce(producer: Producer, load: Load) -> anyhow::Result<Tally> {
    let mut tally = Tally { stored: 0, counted: 0, timings: Timings::new()? };
    let (mut receipts, mut sent_at) = (VecDeque::new(), VecDeque::new());
    let mut requests = 0;
    loop {
        while sent_at.len() < load.in_flight && requests < load.max_requests && Instant::now() < load.end_at {
            sent_at.push_back(Instant::now());
            for _ in 0..load.batch {
                receipts.push_back(producer.put(load.payloads.next()).await?);
            }
            requests += 1;
        }
        let Some(sent_at) = sent_at.pop_front() else { return Ok(tally) };
        for receipt in receipts.drain(..load.batch) {
            receipt.await?;
        }
        tally.add(load.batch, sent_at, &load)?;
    }
}

/// Reads the stream from its start, and checks that it holds what was put.
pub async fn read(bench: &Bench<'_>, put: &Put) -> anyhow::Result<Read> {
    let began = Instant::now();
    let options = SubscribeOptions { stop_at_tip: true, ..SubscribeOptions::default() };
    let mut subscription = bench.client.subscribe(&bench.stream, options).await?;
    let mut records = 0;
    while let Some(page) = subscription.next().await? {
        records += page.records.len() as u64;
    }
    let stored = put.records_stored;
    let may_expire = bench.args.retention.is_some_and(|seconds| put.began.elapsed() >= Duration::from_secs(seconds));
    ensure!(records == stored || (may_expire && records < stored), "put {stored} records, but read {records}");
    Ok(Read { rate: Rate::new(records, bench.args.record_size, began.elapsed()), records_expired: stored - records })
}
