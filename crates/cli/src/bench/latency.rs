//! How long a record takes to be acknowledged, and to reach a subscriber.

use std::time::{Duration, Instant};

use anyhow::Context;
use bytes::BytesMut;
use tokio::runtime::Handle;
use tokio::sync::mpsc;
use tristream_client::v1::Record;
use tristream_client::{Pending, Start, SubscribeOptions, Subscription, Writer, WriterOptions};
use tristream_model::dedup::REMEMBERED_REQUESTS;

use super::Bench;
use super::payloads::Payloads;
use super::report::{Percentiles, Steady, Timings};

/// In the steady load, a record's data begins with its number.
pub const STAMP_BYTES: usize = size_of::<u64>();
/// How long after the last acknowledgement the subscriber must have everything.
const DELIVERY_TIMEOUT: Duration = Duration::from_secs(60);

pub async fn one_at_a_time(bench: &Bench<'_>) -> anyhow::Result<Percentiles> {
    let mut writer = bench.client.writer(&bench.stream, WriterOptions::default()).await?;
    let mut timings = Timings::new()?;
    let warm_at = Instant::now() + bench.args.warm_up;
    while warm_at.elapsed() < bench.args.duration {
        let sent_at = Instant::now();
        writer.send(vec![bench.payloads.next()]).await?.await?;
        if Instant::now() >= warm_at {
            timings.add(sent_at.elapsed())?;
        }
    }
    timings.percentiles()
}

/// When each record falls due. Latency counts from then, and not from when the record could be
/// sent, so a stall shows in every record that it delays.
#[derive(Clone, Copy)]
struct Schedule {
    began: Instant,
    rate: u32,
    tick: Duration,
    warm_up: Duration,
}

impl Schedule {
    fn due(self, number: u64) -> Instant {
        let nanos = u128::from(number) * 1_000_000_000 / u128::from(self.rate);
        self.began + Duration::from_nanos((nanos - nanos % self.tick.as_nanos()) as u64)
    }

    fn time(self, number: u64, now: Instant, timings: &mut Timings) -> anyhow::Result<()> {
        let due = self.due(number);
        if due >= self.began + self.warm_up { timings.add(now - due) } else { Ok(()) }
    }
}

pub async fn steady(bench: &Bench<'_>) -> anyhow::Result<Steady> {
    let args = bench.args;
    let options = WriterOptions { max_requests: REMEMBERED_REQUESTS, ..WriterOptions::default() };
    let writer = bench.client.writer(&bench.stream, options).await?;
    let options = SubscribeOptions { start: Start::Latest, ..SubscribeOptions::default() };
    let subscription = bench.client.subscribe(&bench.stream, options).await?;

    let total = ((args.warm_up + args.duration).as_secs_f64() * f64::from(args.rate)).ceil() as u64;
    let schedule = Schedule { began: Instant::now(), rate: args.rate, tick: args.tick, warm_up: args.warm_up };
    let (sent, answers) = mpsc::channel(REMEMBERED_REQUESTS);
    let (payloads, batch) = (bench.payloads, bench.batch);
    // On a thread, because the runtime's timers are only good to a millisecond.
    let sender = tokio::task::spawn_blocking(move || send(writer, schedule, total, payloads, batch, &sent));
    let delivered = tokio::spawn(time_deliveries(subscription, schedule, total));
    let acknowledged = tokio::spawn(time_answers(answers, schedule)).await??;
    sender.await??;
    let delivered = tokio::time::timeout(DELIVERY_TIMEOUT, delivered).await;
    Ok(Steady {
        records_per_second: args.rate,
        tick_ms: args.tick.as_secs_f64() * 1000.0,
        acknowledged,
        delivered: delivered.context("the subscriber did not get every record")???,
    })
}

fn send(
    mut writer: Writer,
    schedule: Schedule,
    total: u64,
    payloads: Payloads,
    batch: usize,
    sent: &mpsc::Sender<Pending>,
) -> anyhow::Result<()> {
    let mut buffer = BytesMut::with_capacity(1 << 20);
    let mut numbered = |number: u64| {
        let record = payloads.next();
        buffer.reserve(record.data.len());
        buffer.extend_from_slice(&number.to_le_bytes());
        buffer.extend_from_slice(&record.data[STAMP_BYTES..]);
        Record { data: buffer.split().freeze(), ..record }
    };
    let mut next = 0;
    while next < total {
        std::thread::sleep(schedule.due(next).saturating_duration_since(Instant::now()));
        let now = Instant::now();
        let due = (next..total).take(batch).take_while(|number| schedule.due(*number) <= now);
        let records: Vec<_> = due.map(&mut numbered).collect();
        next += records.len() as u64;
        sent.blocking_send(Handle::current().block_on(writer.send(records))?)?;
    }
    Ok(())
}

async fn time_answers(mut answers: mpsc::Receiver<Pending>, schedule: Schedule) -> anyhow::Result<Percentiles> {
    let mut timings = Timings::new()?;
    let mut numbers = 0..;
    while let Some(pending) = answers.recv().await {
        let (count, now) = (pending.await?.len(), Instant::now());
        numbers.by_ref().take(count).try_for_each(|number| schedule.time(number, now, &mut timings))?;
    }
    timings.percentiles()
}

async fn time_deliveries(
    mut subscription: Subscription,
    schedule: Schedule,
    total: u64,
) -> anyhow::Result<Percentiles> {
    let mut timings = Timings::new()?;
    let mut received = 0;
    while received < total {
        let page = subscription.next().await?.context("the subscription ended early")?;
        let now = Instant::now();
        for record in &page.records {
            let number = record.data.first_chunk().map(|stamp| u64::from_le_bytes(*stamp));
            let number = number.filter(|number| *number < total).context("the subscriber got a foreign record")?;
            schedule.time(number, now, &mut timings)?;
            received += 1;
        }
    }
    timings.percentiles()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn records_fall_due_in_bursts_at_the_rate() {
        let (began, tick) = (Instant::now(), Duration::from_millis(1));
        let schedule = Schedule { began, rate: 10_000, tick, warm_up: Duration::ZERO };
        let due_ms = [0, 9, 10, 10_000].map(|number| (schedule.due(number) - began).as_micros() as f64 / 1000.0);
        assert_eq!(due_ms, [0.0, 0.0, 1.0, 1000.0]);
    }
}
