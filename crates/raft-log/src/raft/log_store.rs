//! openraft's log storage, over a group's log.

use std::fmt::Debug;
use std::io;
use std::ops::{Bound, Range, RangeBounds, RangeInclusive};
use std::sync::Arc;

use bytes::Bytes;
use futures::future::BoxFuture;
use futures::{Stream, stream};
use openraft::storage::{IOFlushed, LogState, RaftLogReader, RaftLogStorage};
use tokio::sync::OwnedSemaphorePermit;

use super::{LogId, RaftEntry, TypeConfig, Vote, codec, entry_id, from_stored, log_id, to_stored};
use crate::read::{self, Found};
use crate::{Body, Entry, EntryId, GroupLog, LogError, ReadError};

/// openraft limits a replication message by its number of entries only.
const MESSAGE_BYTES: usize = 1 << 20;
const PAGE_BYTES: usize = 4 << 20;

/// What a group's store needs from the node around it.
pub trait Host: Send + Sync + 'static {
    /// Called after each vote is durable.
    fn vote_saved(&self, vote: &Vote);

    /// A good copy of a damaged entry, from a peer. May wait as long as it must.
    fn fetch(&self, id: EntryId) -> BoxFuture<'_, io::Result<Body>>;

    /// Taken before replication reads from the disk, and held for as long as the bytes that it read.
    fn cold_read_permit(&self) -> BoxFuture<'_, Option<OwnedSemaphorePermit>>;

    /// What `Machine::apply` needs of an entry. openraft loads a whole batch before it applies any, so a host whose
    /// entries are large should keep a copy of their headers only.
    fn for_apply(&self, entry: Entry) -> Entry {
        entry
    }
}

/// Like [`GroupLog::read`], but replaces a damaged first entry with a peer's copy, on disk too.
pub async fn read_repaired(
    log: &GroupLog,
    host: &dyn Host,
    range: Range<u64>,
    max_bytes: usize,
) -> Result<Vec<Entry>, ReadError> {
    let (id, row) = match log.find(range, max_bytes).await? {
        Found { entries, damaged: Some(damaged) } if entries.is_empty() => damaged,
        Found { entries, .. } => return Ok(entries),
    };
    tracing::warn!(group = log.id(), entry = %id, "an entry is damaged on disk; fetching it from a peer");
    let body = host.fetch(id).await?;
    if !row.describes(&body) {
        return Err(ReadError::Damaged(id));
    }
    if let Err(error) = log.repair(id, body.clone()).await {
        tracing::warn!(group = log.id(), entry = %id, %error, "cannot repair the entry");
    }
    Ok(vec![read::entry(id, &row, body)])
}

/// The commit index is not stored: a restarted replica learns it from its leader.
#[derive(Clone)]
pub struct LogStore {
    log: GroupLog,
    host: Arc<dyn Host>,
}

struct Permitted {
    bytes: Bytes,
    _permit: Arc<OwnedSemaphorePermit>,
}

impl AsRef<[u8]> for Permitted {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

fn half_open(range: impl RangeBounds<u64>) -> Range<u64> {
    let start = match range.start_bound() {
        Bound::Included(&start) => start,
        Bound::Excluded(&before) => before.saturating_add(1),
        Bound::Unbounded => 0,
    };
    let end = match range.end_bound() {
        Bound::Included(&last) => last.saturating_add(1),
        Bound::Excluded(&end) => end,
        Bound::Unbounded => u64::MAX,
    };
    start..end
}

impl LogStore {
    pub fn new(log: GroupLog, host: Arc<dyn Host>) -> Self {
        Self { log, host }
    }

    /// Every entry that the log holds in `range`, each passed through `keep` as soon as its page is read.
    async fn read_all(&self, mut range: Range<u64>, keep: impl Fn(Entry) -> Entry) -> io::Result<Vec<RaftEntry>> {
        let mut entries = Vec::new();
        while !range.is_empty() {
            match read_repaired(&self.log, &*self.host, range.clone(), PAGE_BYTES).await {
                Ok(page) if page.is_empty() => break,
                Ok(page) => {
                    range.start += page.len() as u64;
                    for entry in page {
                        entries.push(from_stored(keep(entry))?);
                    }
                }
                // Purged entries may be missing at the start, but must not leave a hole.
                Err(ReadError::Purged) => {
                    entries.clear();
                    range.start = self.log.first_index();
                }
                Err(error) => return Err(error.into()),
            }
        }
        Ok(entries)
    }
}

impl RaftLogReader<TypeConfig> for LogStore {
    async fn try_get_log_entries<R>(&mut self, range: R) -> io::Result<Vec<RaftEntry>>
    where
        R: RangeBounds<u64> + Clone + Debug + Send,
    {
        self.read_all(half_open(range), |entry| entry).await
    }

    async fn entries_stream<R>(&mut self, range: R) -> impl Stream<Item = io::Result<RaftEntry>> + Send
    where
        R: RangeBounds<u64> + Clone + Debug + Send,
    {
        let (entries, error) = match self.read_all(half_open(range), |entry| self.host.for_apply(entry)).await {
            Ok(entries) => (entries, None),
            Err(error) => (Vec::new(), Some(Err(error))),
        };
        stream::iter(entries.into_iter().map(Ok).chain(error))
    }

    async fn limited_get_log_entries(&mut self, start: u64, end: u64) -> io::Result<Vec<RaftEntry>> {
        let cold = start < end && !self.log.is_cached(start);
        let permit = if cold { self.host.cold_read_permit().await.map(Arc::new) } else { None };
        let mut entries = read_repaired(&self.log, &*self.host, start..end, MESSAGE_BYTES).await?;
        if let Some(permit) = permit {
            let hold = |bytes: &Bytes| Bytes::from_owner(Permitted { bytes: bytes.clone(), _permit: permit.clone() });
            for entry in &mut entries {
                entry.body = entry.body.chunks().iter().map(hold).collect::<Vec<_>>().into();
            }
        }
        entries.into_iter().map(from_stored).collect()
    }

    async fn read_vote(&mut self) -> io::Result<Option<Vote>> {
        Ok(self.log.vote().map(codec::vote))
    }

    async fn get_key_log_ids(&mut self, range: RangeInclusive<LogId>) -> io::Result<Vec<LogId>> {
        let indexes = half_open(range.start().index..=range.end().index);
        Ok(self.log.last_id_of_each_leader(indexes).into_iter().map(log_id).collect())
    }
}

impl RaftLogStorage<TypeConfig> for LogStore {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<TypeConfig>> {
        Ok(LogState { last_purged_log_id: self.log.purged().map(log_id), last_log_id: self.log.last_id().map(log_id) })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &Vote) -> io::Result<()> {
        self.log.save_vote(codec::stored_vote(vote)).await?;
        self.host.vote_saved(vote);
        Ok(())
    }

    async fn append<I>(&mut self, entries: I, callback: IOFlushed<TypeConfig>) -> io::Result<()>
    where
        I: IntoIterator<Item = RaftEntry> + Send,
        I::IntoIter: Send,
    {
        let on_synced = move |outcome: Result<(), LogError>| callback.io_completed(outcome.map_err(Into::into));
        Ok(self.log.append(entries.into_iter().map(to_stored).collect(), on_synced).await?)
    }

    async fn truncate_after(&mut self, last: Option<LogId>) -> io::Result<()> {
        Ok(self.log.truncate_from(last.map_or(0, |last| last.index.saturating_add(1))).await?)
    }

    /// openraft purges only what a snapshot that it has built or installed covers, and by then that is durable.
    async fn purge(&mut self, through: LogId) -> io::Result<()> {
        Ok(self.log.purge(entry_id(&through)).await?)
    }
}
