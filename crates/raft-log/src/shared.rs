//! What callers, the writer and the keeper share.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};
use tokio::sync::{Semaphore, SemaphorePermit, oneshot, watch};
use tokio::time::Instant;

use crate::format::SegmentHeader;
use crate::fs::{File, FileSystem};
use crate::group_state::{GroupState, Operation, Record};
use crate::manifest::{Filled, Manifest};
use crate::sealed::SealedFiles;
use crate::tail::Group;
use crate::workers::Bell;
use crate::{Body, Execution, GroupId, LogError, Options, Stats};

/// Called once: with `Ok` when everything submitted before it is synced.
pub type Callback = Box<dyn FnOnce(Result<(), LogError>) + Send>;

pub struct Shared {
    pub fs: Arc<dyn FileSystem>,
    pub dir: PathBuf,
    pub options: Options,
    pub state: Mutex<State>,
    pub sealed: SealedFiles,
    /// One permit for each byte that may wait in the queue.
    pub queue_room: Semaphore,
    /// Counts repairs. Held through each, and while entries change files, so that none goes to a stale copy.
    pub repairs: Mutex<u64>,
    /// Held while a side file is replaced.
    pub side_files: Mutex<()>,
    pub failure: watch::Sender<Option<LogError>>,
    pub writer_bell: Arc<Bell>,
    pub keeper_bell: Arc<Bell>,
}

pub struct State {
    /// With every submitted operation applied, synced or not.
    pub groups: BTreeMap<GroupId, Group>,
    pub manifest: Arc<Manifest>,
    pub unsealed: BTreeMap<u64, Unsealed>,
    pub queue: VecDeque<Queued>,
    /// The sequence numbers of the last operation submitted and the last one synced.
    pub submitted: u64,
    pub synced: u64,
    pub waiters: VecDeque<(u64, Callback)>,
    /// Counts the operations that kill entries.
    pub cuts: u64,
    /// Why no more operations are accepted.
    pub refusal: Option<LogError>,
    pub writer: WriterStatus,
    pub handover: Handover,
    pub stats: Stats,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WriterStatus {
    Busy,
    Idle,
    NeedsSegment,
    Stopped,
}

/// What passes between the writer and the keeper.
pub struct Handover {
    pub next: Option<Unsealed>,
    pub next_bytes: u64,
    /// The last segment's commits were small, so it is their syncs that callers wait for.
    pub small_commits: bool,
    pub active: Option<Progress>,
    /// The segment that the keeper wants rolled before it is full.
    pub roll: Option<u64>,
    pub filled: Vec<Filled>,
}

/// How far the writer has come in its segment.
#[derive(Clone, Copy, Debug)]
pub struct Progress {
    pub header: SegmentHeader,
    pub started: Instant,
    pub end: u32,
    pub body_bytes: u64,
}

#[derive(Clone)]
pub struct Unsealed {
    pub header: SegmentHeader,
    /// Direct, for reads too: a buffered read that races with a direct write can leave stale pages in the cache.
    pub file: Arc<dyn File>,
    pub pin: Arc<()>,
}

pub struct Queued {
    pub operation: Operation,
    pub body: Option<Body>,
    /// Permits of `queue_room` to give back once it is synced.
    pub permits: usize,
}

impl State {
    pub fn accepting(&self) -> Result<(), LogError> {
        self.refusal.clone().map_or(Ok(()), Err)
    }

    pub fn has_failed(&self) -> bool {
        matches!(self.refusal, Some(LogError::Failed(_)))
    }

    /// Makes an operation visible and queues it.
    pub fn submit(&mut self, group: GroupId, record: Record, body: Option<Body>) {
        self.submitted += 1;
        let sequence = self.submitted;
        match &record {
            Record::Create => drop(self.groups.insert(group, Group::new(sequence, GroupState::default()))),
            Record::Remove => drop(self.groups.remove(&group)),
            record => {
                self.groups.entry(group).and_modify(|group| group.apply(sequence, record, body.as_ref()));
            }
        }
        self.cuts += u64::from(matches!(record, Record::Truncate { .. } | Record::Purge { .. } | Record::Remove));
        self.stats.appended_bytes += u64::from(record.body_len());
        self.queue.push_back(Queued { operation: Operation { group, record }, body, permits: 0 });
    }

    /// Keeps `room` taken until the operation submitted last is synced.
    pub fn charge(&mut self, room: SemaphorePermit<'_>) {
        if let Some(last) = self.queue.back_mut() {
            last.permits += room.num_permits();
            room.forget();
        }
    }
}

impl Shared {
    pub fn new(fs: Arc<dyn FileSystem>, dir: PathBuf, options: Options, manifest: Manifest, stats: Stats) -> Self {
        let next_bytes = options.smallest_segment_bytes();
        let state = State {
            groups: manifest.groups.iter().map(|(&id, group)| (id, Group::new(0, group.state.clone()))).collect(),
            manifest: Arc::new(manifest),
            unsealed: BTreeMap::new(),
            queue: VecDeque::new(),
            submitted: 0,
            synced: 0,
            waiters: VecDeque::new(),
            cuts: 0,
            refusal: None,
            writer: WriterStatus::Busy,
            handover: Handover {
                next: None,
                next_bytes,
                small_commits: false,
                active: None,
                roll: None,
                filled: Vec::new(),
            },
            stats,
        };
        Self {
            sealed: SealedFiles::new(fs.clone(), dir.clone(), &options),
            queue_room: Semaphore::new(options.queue_bytes),
            state: Mutex::new(state),
            repairs: Mutex::new(0),
            side_files: Mutex::new(()),
            failure: watch::Sender::new(None),
            writer_bell: Arc::default(),
            keeper_bell: Arc::default(),
            fs,
            dir,
            options,
        }
    }

    /// Waits until the queue has room for `bytes`, or is empty if it never could have.
    pub async fn room_for(&self, bytes: usize) -> Result<SemaphorePermit<'_>, LogError> {
        let permits = self.queue_room.acquire_many(bytes.min(self.options.queue_bytes) as u32).await;
        permits.map_err(|_| self.state.lock().refusal.clone().unwrap_or(LogError::Closed))
    }

    /// Ends a submission: releases the lock, wakes the writer, and has `on_synced` called in due course.
    pub fn release(&self, mut state: MutexGuard<'_, State>, on_synced: Option<Callback>) {
        let mut due = None;
        if let Some(callback) = on_synced {
            if state.has_failed() {
                due = Some((callback, state.accepting()));
            } else if state.synced == state.submitted {
                due = Some((callback, Ok(())));
            } else {
                let sequence = state.submitted;
                state.waiters.push_back((sequence, callback));
            }
        }
        let wake = state.writer == WriterStatus::Idle && !state.queue.is_empty();
        if wake {
            state.writer = WriterStatus::Busy;
        }
        drop(state);
        if wake {
            self.writer_bell.ring();
        }
        if let Some((callback, outcome)) = due {
            callback(outcome);
        }
    }

    pub async fn flush(&self) -> Result<(), LogError> {
        let (sender, receiver) = oneshot::channel();
        self.release(self.state.lock(), Some(Box::new(move |outcome| drop(sender.send(outcome)))));
        receiver.await.unwrap_or(Err(LogError::Closed))
    }

    /// Refuses new operations. The workers finish the queue and stop.
    pub fn begin_closing(&self) {
        self.state.lock().refusal.get_or_insert(LogError::Closed);
        self.queue_room.close();
        self.writer_bell.ring();
    }

    /// Stops the log for good. After a failed write or sync, nobody knows what the disk holds.
    pub fn fail(&self, cause: io::Error) -> LogError {
        let error = LogError::Failed(Arc::new(cause));
        let waiters = {
            let mut state = self.state.lock();
            if state.has_failed() {
                return error;
            }
            state.refusal = Some(error.clone());
            state.queue.clear();
            std::mem::take(&mut state.waiters)
        };
        tracing::error!(%error);
        self.queue_room.close();
        self.failure.send_replace(Some(error.clone()));
        waiters.into_iter().for_each(|(_, callback)| callback(Err(error.clone())));
        self.writer_bell.ring();
        self.keeper_bell.ring();
        error
    }

    /// Runs file operations for an async caller.
    pub async fn blocking<T, E>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self) -> Result<T, E> + Send + 'static,
    ) -> Result<T, E>
    where
        T: Send + 'static,
        E: From<io::Error> + Send + 'static,
    {
        if self.options.execution == Execution::Inline {
            return work(self);
        }
        let shared = self.clone();
        tokio::task::spawn_blocking(move || work(&shared)).await.map_err(io::Error::from)?
    }
}
