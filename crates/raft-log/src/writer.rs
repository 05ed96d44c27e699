//! Turns the queue into group commits: one write and one sync each.

use std::collections::VecDeque;
use std::io;
use std::time::Duration;

use memmap2::MmapMut;
use tokio::time::Instant;

use crate::format::commit::{self, Frame, Placed, Position};
use crate::fs::BLOCK_BYTES;
use crate::group_state::Record;
use crate::manifest::Filled;
use crate::shared::{Callback, Progress, Queued, Shared, State, Unsealed, WriterStatus};
use crate::workers::{Next, Worker};
use crate::{Body, GroupId, Options};

const HUGE_PAGE_BYTES: usize = 2 << 20;
/// What a cached entry costs besides its body: its slot, its place in the eviction order, and its rope.
const CACHE_OVERHEAD_BYTES: usize = 192;
const SMALL_COMMIT_BYTES: u32 = 32 << 10;
/// The writer has no timers; everything that concerns it rings its bell.
const IDLE: Duration = Duration::from_secs(3600);

pub struct Writer {
    active: Option<Active>,
    previous_end: Position,
    batch: Vec<Queued>,
    records: Vec<u8>,
    buffer: HugeBuffer,
    cache: CacheOrder,
}

struct Active {
    segment: Unsealed,
    progress: Progress,
    operations: Vec<Placed>,
    commits: u32,
}

/// Memory on huge pages, which a direct write pins at a fraction of the cost of small ones.
struct HugeBuffer(MmapMut);

impl HugeBuffer {
    fn new(len: usize) -> io::Result<Self> {
        let map = MmapMut::map_anon(len.next_multiple_of(HUGE_PAGE_BYTES) + HUGE_PAGE_BYTES)?;
        // Only advice: a kernel without huge pages refuses it.
        #[cfg(target_os = "linux")]
        let _ = map.advise(memmap2::Advice::HugePage);
        Ok(Self(map))
    }

    fn bytes(&mut self) -> &mut [u8] {
        let start = self.0.as_ptr().addr().wrapping_neg() % HUGE_PAGE_BYTES;
        &mut self.0[start..]
    }
}

/// The synced entries whose bodies are still in memory, oldest first.
#[derive(Default)]
struct CacheOrder {
    entries: VecDeque<Cached>,
    bytes: usize,
}

struct Cached {
    group: GroupId,
    index: u64,
    sequence: u64,
    bytes: usize,
}

impl CacheOrder {
    /// Returns the evicted bodies, to be freed outside the lock.
    fn evict(&mut self, state: &mut State, limit: usize) -> Vec<Body> {
        let mut evicted = Vec::new();
        while self.bytes > limit
            && let Some(oldest) = self.entries.pop_front()
        {
            self.bytes -= oldest.bytes;
            if let Some(group) = state.groups.get_mut(&oldest.group) {
                evicted.extend(group.slot_mut(oldest.index, oldest.sequence).and_then(|slot| slot.body.take()));
                group.forget_sealed(state.manifest.unsealed.start);
            }
        }
        evicted
    }
}

impl Active {
    /// How many queued operations the next commit takes. An empty segment takes any one, and grows if it must.
    fn fitting(&self, queue: &VecDeque<Queued>, options: &Options) -> usize {
        let free = self.segment.header.allocated_bytes.saturating_sub(self.progress.end.into()) as usize;
        let mut total = commit::OVERHEAD_BYTES;
        let mut count = 0;
        for queued in queue.iter().take(options.segment_records.saturating_sub(self.operations.len())) {
            total += queued.operation.record.commit_bytes();
            let fits = match count {
                0 => total <= free || self.operations.is_empty(),
                _ => total <= free.min(options.commit_bytes),
            };
            if !fits {
                break;
            }
            count += 1;
        }
        count
    }
}

impl Writer {
    pub fn new(options: &Options) -> io::Result<Self> {
        Ok(Self {
            active: None,
            previous_end: Position::default(),
            batch: Vec::new(),
            records: Vec::new(),
            buffer: HugeBuffer::new(options.commit_bytes)?,
            cache: CacheOrder::default(),
        })
    }

    /// Moves on to the segment that the keeper has prepared, if it has.
    fn roll(&mut self, shared: &Shared, state: &mut State, now: Instant) -> bool {
        let handover = &mut state.handover;
        let Some(segment) = handover.next.take() else { return false };
        let progress = Progress { header: segment.header, started: now, end: BLOCK_BYTES as u32, body_bytes: 0 };
        handover.active = Some(progress);
        if let Some(old) = self.active.replace(Active { segment, progress, operations: Vec::new(), commits: 0 }) {
            let Progress { header, started, end, .. } = old.progress;
            handover.next_bytes = shared.options.segment_bytes_for(u64::from(end) - BLOCK_BYTES as u64, now - started);
            handover.small_commits = old.commits > end / SMALL_COMMIT_BYTES;
            handover.filled.push(Filled { header, end, operations: old.operations, pin: old.segment.pin });
        }
        shared.keeper_bell.ring();
        true
    }

    /// Writes and syncs the batch, then acknowledges it.
    fn commit(&mut self, shared: &Shared) -> io::Result<()> {
        let Some(active) = &mut self.active else { return Ok(()) };
        self.records.clear();
        self.records.shrink_to(shared.options.commit_bytes);
        for queued in &self.batch {
            postcard::to_io(&queued.operation, &mut self.records).map_err(io::Error::other)?;
        }
        let bodies = || self.batch.iter().filter_map(|queued| queued.body.as_ref());
        let body_bytes = bodies().map(Body::len).sum();
        let frame = Frame::new(active.progress.end, &self.records, body_bytes, self.previous_end);
        let len = frame.len as usize;
        let mut oversized = (len > self.buffer.bytes().len()).then(|| HugeBuffer::new(len)).transpose()?;
        let buffer = &mut oversized.as_mut().unwrap_or(&mut self.buffer).bytes()[..len];
        frame.fill(&active.segment.header, &self.records, bodies(), buffer);

        let began = Instant::now();
        active.segment.file.write_at(buffer, frame.start.into())?;
        active.segment.file.sync()?;
        let sync_time = began.elapsed();

        let segment = active.segment.header.name.id;
        self.previous_end = Position { segment, offset: frame.end() };
        (active.progress.end, active.commits) = (frame.end(), active.commits + 1);
        active.progress.body_bytes += body_bytes as u64;
        let permits = self.batch.iter().map(|queued| queued.permits).sum();
        let already_placed = active.operations.len();
        active.operations.extend(frame.place(self.batch.drain(..).map(|queued| queued.operation)));

        let mut state = shared.state.lock();
        for Placed { operation, body_offset } in &active.operations[already_placed..] {
            state.synced += 1;
            let (group, sequence) = (operation.group, state.synced);
            if let Record::Entry(meta) = &operation.record
                && let Some(slot) = state.groups.get_mut(&group).and_then(|it| it.slot_mut(meta.id.index, sequence))
            {
                (slot.segment, slot.row.offset) = (segment, *body_offset);
                let bytes = meta.len as usize + CACHE_OVERHEAD_BYTES;
                self.cache.entries.push_back(Cached { group, index: meta.id.index, sequence, bytes });
                self.cache.bytes += bytes;
            }
        }
        let evicted = self.cache.evict(&mut state, shared.options.cache_bytes);
        state.handover.active = Some(active.progress);
        state.stats.syncs.add(sync_time.as_micros() as u64);
        state.stats.sync_time += sync_time;
        let due = state.waiters.partition_point(|(sequence, _)| *sequence <= state.synced);
        let callbacks: Vec<Callback> = state.waiters.drain(..due).map(|(_, callback)| callback).collect();
        drop(state);

        callbacks.into_iter().for_each(|callback| callback(Ok(())));
        shared.queue_room.add_permits(permits);
        drop(evicted);
        Ok(())
    }

    fn finish(&mut self, shared: &Shared) -> io::Result<Next> {
        // An empty commit vouches for the one before it, so that damage there is not taken for a torn write.
        if self.previous_end != Position::default() {
            self.commit(shared)?;
        }
        shared.state.lock().writer = WriterStatus::Stopped;
        shared.keeper_bell.ring();
        Ok(Next::Stop)
    }
}

impl Worker for Writer {
    fn step(&mut self, shared: &Shared, now: Instant) -> io::Result<Next> {
        let mut state = shared.state.lock();
        if state.has_failed() {
            return Ok(Next::Stop);
        }
        if state.queue.is_empty() && state.refusal.is_some() {
            drop(state);
            return self.finish(shared);
        }
        let count = self.active.as_ref().map_or(0, |active| active.fitting(&state.queue, &shared.options));
        let blocked = count == 0 && !state.queue.is_empty();
        let asked = self.active.as_ref().is_none_or(|it| state.handover.roll == Some(it.segment.header.name.id));
        state.writer = WriterStatus::Busy;
        if (blocked || asked) && self.roll(shared, &mut state, now) {
            return Ok(Next::Again);
        }
        if count == 0 {
            state.writer = if blocked { WriterStatus::NeedsSegment } else { WriterStatus::Idle };
            return Ok(Next::Wait(IDLE));
        }
        self.batch.extend(state.queue.drain(..count));
        drop(state);
        self.commit(shared)?;
        Ok(Next::Again)
    }
}
