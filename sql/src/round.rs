//! Feeds a job from its subscription, a round at a time.

use std::time::Duration;

use anyhow::Result;
use tokio::time::{Instant, timeout_at};
use tristream_client::Subscription;

use crate::engine::{Harvest, Job};

const SHORTEST: Duration = Duration::from_millis(100);
/// A round lasts this many times as long as it took to end the last one.
const EFFORT_RATIO: u32 = 4;
const HARVEST_BYTES: usize = 8 << 20;

pub struct Rounds {
    pub job: Job,
    pub subscription: Subscription,
    last_ended: Option<Instant>,
}

impl Rounds {
    pub fn new(job: Job, subscription: Subscription) -> Self {
        Self { job, subscription, last_ended: None }
    }

    /// The job has then taken every page that the subscription's positions cover.
    pub async fn next(&mut self) -> Result<Harvest> {
        let effort = self.last_ended.map_or(Duration::ZERO, |ended| ended.elapsed());
        let (until, mut harvest) = (Instant::now() + SHORTEST.max(EFFORT_RATIO * effort), Harvest::default());
        while Instant::now() < until
            && bytes_of(&harvest) < HARVEST_BYTES
            && !self.job.has_grown()
            && let Ok(page) = timeout_at(until, self.subscription.next()).await
        {
            self.job.take(page?.ok_or_else(|| anyhow::anyhow!("the subscription ended"))?, &mut harvest).await?;
        }
        self.last_ended = Some(Instant::now());
        self.job.close(&mut harvest).await?;
        Ok(harvest)
    }
}

fn bytes_of(harvest: &Harvest) -> usize {
    let rejects = harvest.rejects.iter().map(|(record, _)| 256 + record.as_ref().map_or(0, |record| record.data.len()));
    harvest.results.iter().map(|(_, rows)| rows.get_array_memory_size()).chain(rejects).sum()
}
