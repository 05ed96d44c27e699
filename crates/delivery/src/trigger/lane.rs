//! Calls the function with a series of records, one batch after another, until each is handled or given up.

use bytes::Bytes;
use tokio::time::Instant;
use tristream_client::UserRecord;
use tristream_metrics::Metric;
use tristream_model::ShardId;

use super::failures::{Condition, Failure};
use super::window::Window;
use super::{EVENT_BYTES, Job, WINDOW_EVENT_BYTES, event};
use crate::engine::{Effort, Stop, compute, now_ms, runs};
use crate::outside::Fault;

/// A smaller event is made quicker than another thread could be woken for it.
const INLINE_EVENT_BYTES: usize = 64 << 10;

/// What is left of a batch.
struct Rest<'a> {
    records: &'a [UserRecord],
    /// The failed calls that count against it.
    attempts: u32,
    fault: Option<Fault>,
}

impl Job {
    /// With a window and no records, it makes the window's final call.
    pub(super) async fn handle(
        &self,
        shard: ShardId,
        records: &[UserRecord],
        mut window: Option<&mut Window>,
        effort: &Effort,
    ) -> Result<(), Stop> {
        let limits = (self.settings.batch_size, if window.is_some() { WINDOW_EVENT_BYTES } else { EVENT_BYTES });
        let fresh = |records| Rest { records, attempts: 0, fault: None };
        let mut waiting: Vec<_> = runs(records, limits, event::size).map(fresh).collect();
        waiting.reverse();
        waiting.extend((records.is_empty() && window.is_some()).then(|| fresh(records)));
        let mut retry = effort.retry();
        while let Some(Rest { records, attempts, fault }) = waiting.pop() {
            let (expired, records) = records.split_at(self.count_expired(records));
            if !expired.is_empty() {
                let failure =
                    Failure { shard, records: expired, condition: Condition::TooOld, attempts, fault: fault.clone() };
                self.give_up(failure, window.as_deref(), effort).await?;
                if records.is_empty() {
                    continue;
                }
            }
            let (event, began) = (self.event(shard, records, window.as_deref()).await, Instant::now());
            let called = self.plan.function.call(event).await;
            let outcome = called.map(|reply| self.read_reply(&reply?, records, window.as_deref_mut()));
            let (took, succeeded) = (began.elapsed().as_micros() as u64, matches!(outcome, Ok(Ok(None))));
            effort.health.meter.record(&[(Metric::Latency, took), (Metric::Success, succeeded.into())]);
            let outcome = match outcome {
                Ok(outcome) => outcome,
                Err(setback) => {
                    retry.pause(&setback).await?;
                    waiting.push(Rest { records, attempts, fault });
                    continue;
                }
            };
            let (handled, fault) = match outcome {
                Ok(None) => (records.len(), None),
                Ok(Some(first)) => (first, Some(Fault { status: 200, message: "reported a record as failed".into() })),
                Err(fault) => (0, Some(fault)),
            };
            effort.health.delivered(handled);
            let Some(fault) = fault else {
                retry.reset();
                continue;
            };
            // A record that has only now come to the front has failed once.
            let (records, attempts) = (&records[handled..], if handled > 0 { 1 } else { attempts.saturating_add(1) });
            if self.settings.bisect && records.len() > 1 {
                let (front, back) = records.split_at(records.len() / 2);
                waiting.extend([back, front].map(fresh));
            } else if self.settings.max_retries.is_some_and(|most| attempts > most) {
                let failure =
                    Failure { shard, records, condition: Condition::OutOfRetries, attempts, fault: Some(fault) };
                self.give_up(failure, window.as_deref(), effort).await?;
                retry.reset();
            } else {
                retry.pause(&fault).await?;
                waiting.push(Rest { records, attempts, fault: Some(fault) });
            }
        }
        Ok(())
    }

    fn count_expired(&self, records: &[UserRecord]) -> usize {
        let oldest_ms = self.settings.max_age_ms.map_or(0, |age_ms| now_ms().saturating_sub(age_ms));
        records.partition_point(|record| record.arrival_ms < oldest_ms)
    }

    pub(super) async fn event(&self, shard: ShardId, records: &[UserRecord], window: Option<&Window>) -> Bytes {
        if records.iter().map(event::size).sum::<usize>() + window.map_or(0, |it| it.state.len()) < INLINE_EVENT_BYTES {
            return event::encode(&self.definition, shard, records, window);
        }
        let (definition, records, window) = (self.definition.clone(), records.to_vec(), window.cloned());
        compute(move || event::encode(&definition, shard, &records, window.as_ref())).await
    }

    /// Takes the window's new state, and returns the place of the first record that failed.
    fn read_reply(
        &self,
        reply: &[u8],
        records: &[UserRecord],
        window: Option<&mut Window>,
    ) -> Result<Option<usize>, Fault> {
        if records.is_empty() {
            return Ok(None);
        }
        let failed = if self.settings.reports_failures { event::first_failure(reply, records)? } else { None };
        if let Some(window) = window {
            window.state = event::state(reply)?;
        }
        Ok(failed)
    }
}
