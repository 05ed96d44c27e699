//! One node's time with one shard: it gathers the shard's records into batches, and stores how far they are done.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use futures::FutureExt;
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use tristream_client::v1::{Page, StoredRecord};
use tristream_client::{Lease, LeaseEvent, Place, UserRecord};
use tristream_metrics::Metric;
use tristream_model::{ErrorKind, Result, SequenceNumber, ShardId};

use super::budget::Held;
use super::{Effort, Health, LEASE, Share, Stop, compute, now_ms};

/// Progress is stored in the background this often, so that a checkpoint delays no record.
const SAVE_EVERY: Duration = Duration::from_millis(500);
/// What a record costs in memory beyond its key and data.
const RECORD_OVERHEAD_BYTES: usize = 256;
/// A page with fewer bytes may lie in the receive buffer of another shard's large one.
const SMALL_PAGE_BYTES: usize = 64 << 10;
/// How long a call that is under way may go on after a hand-over is asked for.
const OVERTIME: Duration = LEASE.saturating_sub(Duration::from_secs(2));

type Filter = Arc<dyn Fn(&UserRecord) -> bool + Send + Sync>;

pub(crate) struct Reading {
    /// Whether aggregates are unpacked.
    pub unpack: bool,
    /// Records that it refuses are skipped.
    pub filter: Option<Filter>,
    /// What a record counts towards a batch's size.
    pub size: fn(&UserRecord) -> usize,
}

/// A batch is complete when it reaches any of these.
#[derive(Clone, Copy)]
pub(crate) struct Goal {
    pub records: usize,
    pub bytes: usize,
    /// The age of its oldest record.
    pub linger: Duration,
}

pub(crate) struct Shift {
    pub effort: Effort,
    lease: Lease,
    reading: Reading,
    queue: VecDeque<UserRecord>,
    queued_bytes: usize,
    /// When the next batch began to gather.
    queued_since: Instant,
    /// The queue, and the batch that is under way.
    held: Held,
    read_through: Option<Place>,
    caught_up: bool,
    ended: bool,
    progress: Progress,
}

struct Progress {
    place: Option<Place>,
    state: Bytes,
    is_unsaved: bool,
    saving: Option<AbortOnDropHandle<Result<()>>>,
    save_at: Instant,
}

impl Shift {
    /// The future must be polled. It resolves when the work has to be dropped.
    pub fn begin(
        lease: Lease,
        reading: Reading,
        health: Arc<Health>,
        share: Arc<Share>,
    ) -> (Self, impl Future<Output = ()> + use<>) {
        let (interrupted, asked) = (CancellationToken::new(), lease.interrupted());
        let effort = Effort::new(health, interrupted.clone());
        let overtime = async move {
            asked.await;
            interrupted.cancel();
            sleep(OVERTIME).await;
        };
        let (place, now) = (lease.checkpoint.map(|through| Place { through, inner: None }), Instant::now());
        let progress = Progress { place, state: lease.state.clone(), is_unsaved: false, saving: None, save_at: now };
        let shift = Self {
            effort,
            lease,
            reading,
            queue: VecDeque::new(),
            queued_bytes: 0,
            queued_since: now,
            held: Held::new(share),
            read_through: None,
            caught_up: false,
            ended: false,
            progress,
        };
        (shift, overtime)
    }

    pub fn shard(&self) -> ShardId {
        self.lease.shard
    }

    /// What was stored with the last checkpoint.
    pub fn state(&self) -> &Bytes {
        &self.progress.state
    }

    pub fn oldest(&self) -> Option<&UserRecord> {
        self.queue.front()
    }

    /// The shard is closed, and every record of it has been taken.
    pub fn is_drained(&self) -> bool {
        self.ended && self.queue.is_empty()
    }

    /// Waits until a batch is complete or the shard has ended; or, if no record is waiting anywhere, until `wake`.
    pub async fn gather(&mut self, goal: Goal, wake: Option<Instant>) -> Result<(), Stop> {
        loop {
            self.effort.go_on()?;
            let is_full = self.queue.len() >= goal.records || self.queued_bytes >= goal.bytes;
            if self.ended || !self.queue.is_empty() && (is_full || self.held.is_too_much()) {
                return Ok(());
            }
            let deadline = match self.queue.front() {
                // Going by its arrival keeps a hand-over from starting the wait anew, but would
                // make a batch of every page of a backlog.
                Some(oldest) if self.caught_up => {
                    let age = Duration::from_millis(now_ms().saturating_sub(oldest.arrival_ms));
                    Some((Instant::now() + goal.linger.saturating_sub(age)).min(self.queued_since + goal.linger))
                }
                Some(_) => Some(self.queued_since + goal.linger),
                None => wake.filter(|_| self.caught_up),
            };
            if !self.read_page(deadline).await? {
                return Ok(());
            }
        }
    }

    /// Takes the batch that ends with that record.
    pub async fn take_through(&mut self, last: SequenceNumber) -> Result<Vec<UserRecord>, Stop> {
        while !self.ended && self.read_through.is_none_or(|read| read.through < last) {
            self.read_page(None).await?;
        }
        let last = last.to_string();
        Ok(self.take_first(self.queue.partition_point(|record| record.sequence_number <= last.as_bytes())))
    }

    /// Takes the oldest records that `belongs` accepts, up to the goal, and never a part of an aggregate.
    pub fn take(&mut self, goal: Goal, belongs: impl Fn(&UserRecord) -> bool) -> Vec<UserRecord> {
        let (mut count, mut bytes) = (0, 0);
        for record in &self.queue {
            let is_complete = count >= goal.records || bytes >= goal.bytes || !belongs(record);
            if is_complete && (count == 0 || self.queue[count - 1].sequence_number != record.sequence_number) {
                break;
            }
            (count, bytes) = (count + 1, bytes + (self.reading.size)(record));
        }
        self.take_first(count)
    }

    fn take_first(&mut self, count: usize) -> Vec<UserRecord> {
        let taken: Vec<_> = match count == self.queue.len() {
            true => std::mem::take(&mut self.queue).into(),
            false => self.queue.drain(..count).collect(),
        };
        self.queued_bytes -= taken.iter().map(self.reading.size).sum::<usize>();
        self.queued_since = Instant::now();
        taken
    }

    /// Notes that these records, which were taken, are done. It is stored soon, together with `state`.
    pub fn advance(&mut self, done: &[UserRecord], state: Bytes) -> Result<()> {
        if let Some(last) = done.last() {
            self.progress.place = Some(Place { inner: None, ..Place::after_record(last)? });
        }
        self.held.set(self.held.bytes() - done.iter().map(|record| self.cost(record)).sum::<usize>());
        (self.progress.state, self.progress.is_unsaved) = (state, true);
        self.save_if_due();
        Ok(())
    }

    /// Returns once `state` is stored, with everything before the record `next` counted as done.
    pub async fn commit(&mut self, next: SequenceNumber, state: Bytes) -> Result<(), Stop> {
        self.await_saving().await;
        let place = Place { through: SequenceNumber { position: next.position.gap_before(), ..next }, inner: None };
        // Whether or not this is stored, no earlier state may follow it.
        (self.progress.place, self.progress.state, self.progress.is_unsaved) = (Some(place), state.clone(), false);
        let mut retry = self.effort.retry();
        while let Err(error) = self.lease.checkpoint(place, state.clone()).await {
            match error.kind {
                ErrorKind::Fenced => return Err(Stop::Interrupted),
                _ => retry.pause(&format!("no checkpoint can be stored: {error}")).await?,
            }
        }
        self.progress.save_at = Instant::now() + SAVE_EVERY;
        Ok(())
    }

    /// Gives the shard up. `Ok` means that all of it is done, so that its children begin.
    pub async fn end(mut self, outcome: Result<(), Stop>) {
        self.await_saving().await;
        let Progress { place, state, is_unsaved, .. } = self.progress;
        let (place, state) = match outcome {
            Ok(()) => (self.read_through, Bytes::new()),
            Err(Stop::Interrupted) => (place.filter(|_| is_unsaved), state),
            Err(Stop::Failed(error)) => {
                // It would come straight back, and most likely fail again.
                let mut retry = self.effort.retry();
                while retry.attempts() < 7 && retry.pause(&error).await.is_ok() {}
                (place.filter(|_| is_unsaved), state)
            }
        };
        if let Err(error) = self.lease.release(place, state).await {
            tracing::debug!(%error, "a pipeline's shard was not released");
        }
    }

    /// Returns whether one came before the deadline.
    async fn read_page(&mut self, deadline: Option<Instant>) -> Result<bool, Stop> {
        let event = loop {
            self.save_if_due();
            // A timer would round the wait up to a millisecond.
            if deadline.is_some_and(|deadline| deadline <= Instant::now()) {
                let Some(event) = self.lease.next().now_or_never() else { return Ok(false) };
                break event;
            }
            let is_pending = self.progress.is_unsaved || self.progress.saving.is_some();
            let alarm = deadline.into_iter().chain(is_pending.then_some(self.progress.save_at)).min();
            tokio::select! {
                event = self.lease.next() => break event,
                () = sleep_until(alarm.unwrap_or_else(Instant::now)), if alarm.is_some() => {}
            }
        };
        let LeaseEvent::Page(page) = event else { return Err(Stop::Interrupted) };
        self.enqueue(page).await?;
        Ok(true)
    }

    async fn enqueue(&mut self, mut page: Page) -> Result<()> {
        if page.skipped_expired {
            self.effort.health.failed(0, format!("records of {} expired before they were delivered", self.shard()));
        }
        if let Some(source) = &self.effort.health.source {
            let bytes = page.records.iter().map(|record| record.data.len() as u64).sum();
            let (records, lag) = ((Metric::Records, page.records.len() as u64), (Metric::ReadLag, page.lag_ms));
            // A group's reads are slowed down, and never refused.
            source.record(&[(Metric::Bytes, bytes), records, lag, (Metric::ReadsThrottled, 0)]);
        }
        let has_records = !page.records.is_empty();
        let mut records = match self.reading.unpack {
            true => self.lease.unpack(&mut page),
            false => std::mem::take(&mut page.records).into_iter().map(whole).collect(),
        };
        if let Some(filter) = self.reading.filter.clone().filter(|_| has_records) {
            records = compute(move || detached(records.into_iter().filter(|record| filter(record)).collect())).await;
        } else if records.iter().map(stored_bytes).sum::<usize>() < SMALL_PAGE_BYTES {
            records = detached(records);
        }
        if self.queue.is_empty() {
            self.queued_since = Instant::now();
        }
        self.queued_bytes += records.iter().map(self.reading.size).sum::<usize>();
        self.held.set(self.held.bytes() + records.iter().map(|record| self.cost(record)).sum::<usize>());
        self.queue.extend(records);
        self.read_through = Some(Place::after_page(&page)?);
        (self.caught_up, self.ended) = (page.lag_ms == 0, page.shard_ended);
        if has_records && self.queue.is_empty() {
            (self.progress.place, self.progress.is_unsaved) = (self.read_through, true);
        }
        Ok(())
    }

    fn cost(&self, record: &UserRecord) -> usize {
        RECORD_OVERHEAD_BYTES + record.partition_key.len() + (self.reading.size)(record)
    }

    fn save_if_due(&mut self) {
        let (progress, now) = (&mut self.progress, Instant::now());
        if now < progress.save_at {
            return;
        }
        if let Some(saving) = &mut progress.saving {
            progress.save_at = now + SAVE_EVERY;
            let Some(saved) = saving.now_or_never() else { return };
            progress.is_unsaved |= !matches!(saved, Ok(Ok(())));
            progress.saving = None;
        }
        if let (true, Some(place)) = (std::mem::take(&mut progress.is_unsaved), progress.place) {
            let saving = tokio::spawn(self.lease.checkpoint(place, progress.state.clone()));
            (progress.saving, progress.save_at) = (Some(AbortOnDropHandle::new(saving)), now + SAVE_EVERY);
        }
    }

    /// Or it could overtake a later checkpoint.
    async fn await_saving(&mut self) {
        if let Some(saving) = self.progress.saving.take() {
            self.progress.is_unsaved |= !matches!(saving.await, Ok(Ok(())));
        }
    }
}

fn stored_bytes(record: &UserRecord) -> usize {
    record.sequence_number.len() + record.partition_key.len() + record.data.len()
}

/// Copies them, or each could keep a whole receive buffer alive that no budget counts.
fn detached(mut records: Vec<UserRecord>) -> Vec<UserRecord> {
    let mut buffer = BytesMut::with_capacity(records.iter().map(stored_bytes).sum());
    for UserRecord { sequence_number, partition_key, data, .. } in &mut records {
        for field in [sequence_number, partition_key, data] {
            buffer.extend_from_slice(field);
            *field = buffer.split().freeze();
        }
    }
    records
}

fn whole(StoredRecord { sequence_number, arrival_ms, partition_key, data }: StoredRecord) -> UserRecord {
    UserRecord { sequence_number, sub_sequence_number: None, arrival_ms, partition_key, data }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn detached_records_are_the_same_and_let_their_page_go() {
        let page = Bytes::from(b"1keydata2KEYDATA".to_vec());
        let record = |at: usize| UserRecord {
            sequence_number: page.slice(at..at + 1),
            sub_sequence_number: None,
            arrival_ms: 7,
            partition_key: page.slice(at + 1..at + 4),
            data: page.slice(at + 4..at + 8),
        };
        let kept = detached(vec![record(0), record(8)]);
        assert!(page.is_unique());
        assert_eq!(kept, [record(0), record(8)]);
    }
}
