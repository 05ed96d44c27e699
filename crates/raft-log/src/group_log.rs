//! One group's view of the log.

use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::group_state::{EntryMeta, GroupState, Record};
use crate::read::{self, Budget, DiskRead, Found};
use crate::shared::{Callback, Shared, State};
use crate::tail::Group;
use crate::{Body, Entry, EntryId, GroupId, Log, LogError, MAX_BODY_BYTES, ReadError, StoredSnapshot, StoredVote};

/// Changes are visible as soon as they are accepted, and reach the disk in the order of their acceptance.
/// Once the group is removed, it looks empty and refuses reads and writes.
#[derive(Clone)]
pub struct GroupLog {
    log: Log,
    id: GroupId,
    birth: u64,
    /// The segment that served the last read from disk.
    hint: Arc<AtomicU64>,
}

fn check_size(bytes: usize) -> Result<u32, LogError> {
    if bytes > MAX_BODY_BYTES { Err(LogError::TooLarge { bytes }) } else { Ok(bytes as u32) }
}

impl GroupLog {
    pub(crate) fn new(log: Log, id: GroupId, birth: u64) -> Self {
        Self { log, id, birth, hint: Arc::default() }
    }

    pub fn id(&self) -> GroupId {
        self.id
    }

    /// The index of the first entry, or of the next one if there is none.
    pub fn first_index(&self) -> u64 {
        self.inspect(|group| group.state.live().start)
    }

    /// The last entry, or else the purge point.
    pub fn last_id(&self) -> Option<EntryId> {
        self.inspect(|group| group.state.last_id())
    }

    pub fn purged(&self) -> Option<EntryId> {
        self.inspect(|group| group.state.purged)
    }

    /// `None` unless the log holds the entry, so also for the purge point.
    pub fn id_at(&self, index: u64) -> Option<EntryId> {
        self.inspect(|group| group.state.id_at(index))
    }

    /// The last id of each leader among the entries that the log holds in `range`.
    pub fn last_id_of_each_leader(&self, range: Range<u64>) -> Vec<EntryId> {
        self.inspect(|group| {
            let live = group.state.live();
            let range = range.start.max(live.start)..range.end.min(live.end);
            if range.is_empty() { Vec::new() } else { group.state.runs.last_ids(&range) }
        })
    }

    pub fn vote(&self) -> Option<StoredVote> {
        self.inspect(|group| group.state.vote)
    }

    pub fn snapshot(&self) -> Option<StoredSnapshot> {
        self.inspect(|group| group.state.snapshot.clone())
    }

    /// The first entry whose body recovery found bad in the final commit. Only the peers can tell whether that was
    /// a torn write, or damage to an acknowledged entry. It survives restarts until [`Self::clear_doubt`].
    pub fn doubtful_from(&self) -> Option<u64> {
        self.inspect(|group| group.state.doubtful_from)
    }

    /// Whether a read from `index` on is served from memory.
    pub fn is_cached(&self, index: u64) -> bool {
        self.inspect(|group| group.slots_from(index).next().is_some_and(|slot| slot.body.is_some()))
    }

    /// Returns once the entries are readable, waiting only for room in the queue. Unless this fails, `on_synced` is
    /// called once, usually on the writer's thread, so it must be quick.
    pub async fn append(
        &self,
        entries: Vec<Entry>,
        on_synced: impl FnOnce(Result<(), LogError>) + Send + 'static,
    ) -> Result<(), LogError> {
        let first = entries.first().map(|entry| entry.id.index);
        let mut expected = first.unwrap_or(0);
        let mut records = Vec::with_capacity(entries.len());
        for Entry { id, time_ms, kind, body } in entries {
            let following = id.index.checked_add(1).filter(|_| id.index == expected);
            expected = following.ok_or(LogError::NotConsecutive { expected, found: id.index })?;
            let meta = EntryMeta { id, time_ms, kind, len: check_size(body.len())?, checksum: body.checksum() };
            records.push((Record::Entry(meta), Some(body)));
        }
        let admit = |state: &GroupState| match first {
            Some(found) if !state.can_append(found) => {
                Err(LogError::NotConsecutive { expected: state.live().end, found })
            }
            _ => Ok(first.is_some()),
        };
        self.submit(records, admit, Some(Box::new(on_synced))).await
    }

    /// Waits until everything submitted to the log before, by any group, is synced.
    pub async fn flush(&self) -> Result<(), LogError> {
        self.log.flush().await
    }

    /// Durable on return.
    pub async fn save_vote(&self, vote: StoredVote) -> Result<(), LogError> {
        self.submit_synced(Record::Vote(vote), |_| true).await
    }

    /// Drops the entries from `index` on. Durable on return.
    pub async fn truncate_from(&self, index: u64) -> Result<(), LogError> {
        self.submit_synced(Record::Truncate { from: index }, |state| index < state.live().end).await
    }

    /// Drops the entries up to `through`, which may lie beyond the last. Does not wait for the sync: a crash may
    /// bring the entries back, and their space is not reused before it cannot.
    pub async fn purge(&self, through: EntryId) -> Result<(), LogError> {
        self.submit(vec![(Record::Purge { through }, None)], |_| Ok(true), None).await
    }

    /// Keeps the snapshot unless the stored one is as new. Whichever is kept is durable on return.
    pub async fn save_snapshot(&self, snapshot: StoredSnapshot) -> Result<(), LogError> {
        check_size(snapshot.meta.len() + snapshot.data.len())?;
        self.submit_synced(Record::Snapshot(Box::new(snapshot.clone())), |state| state.would_keep(&snapshot)).await
    }

    /// Durable on return.
    pub async fn clear_doubt(&self) -> Result<(), LogError> {
        self.submit_synced(Record::ClearDoubt, |state| state.doubtful_from.is_some()).await
    }

    /// Consecutive entries from `range.start`: at least one if the log has it, and no more once they would exceed
    /// `max_bytes`. A damaged entry ends the read, and fails it only if it is the first.
    pub async fn read(&self, range: Range<u64>, max_bytes: usize) -> Result<Vec<Entry>, ReadError> {
        match self.find(range, max_bytes).await? {
            Found { entries, damaged: Some((id, _)) } if entries.is_empty() => Err(ReadError::Damaged(id)),
            Found { entries, .. } => Ok(entries),
        }
    }

    /// The first index whose running-maximum time is at least `time_ms`, or the last index plus one. The times of
    /// truncated entries still count, so the answer can be early, but never late.
    pub async fn seek_time(&self, time_ms: u64) -> Result<u64, ReadError> {
        let (manifest, sealed) = {
            let state = self.shared().state.lock();
            let group = self.group_in(&state).ok_or(ReadError::Removed(self.id))?;
            let sealed = group.state.live().start..group.tail_start();
            let in_tail = group.seek_in_tail(time_ms);
            if sealed.is_empty() || in_tail > sealed.end || time_ms > group.state.max_time_ms {
                return Ok(in_tail);
            }
            (state.manifest.clone(), sealed)
        };
        let id = self.id;
        self.shared().blocking(move |shared| shared.sealed.seek(&manifest, id, sealed, time_ms)).await
    }

    /// Durably overwrites an entry's body in place, if `body` has the stored length and checksum.
    pub async fn repair(&self, id: EntryId, body: Body) -> Result<(), LogError> {
        // An entry that is still queued has no place on disk yet.
        self.flush().await?;
        let this = self.clone();
        self.log.change_files(move |shared| this.repair_blocking(shared, id, &body)).await
    }

    fn repair_blocking(&self, shared: &Shared, id: EntryId, body: &Body) -> Result<(), LogError> {
        let mut repairs = shared.repairs.lock();
        let plan = {
            let state = shared.state.lock();
            let group = self.group_in(&state).ok_or(LogError::Removed(self.id))?;
            let held = group.state.id_at(id.index) == Some(id);
            held.then(|| DiskRead::plan(&state, self.id, group, id.index..id.index + 1, Budget::new(0))).flatten()
        };
        let plan = plan.ok_or(LogError::NoSuchEntry(id))?;
        let located = plan.locate(shared, id.index, self.hint.load(Ordering::Relaxed)).map_err(io::Error::from)?;
        let row = located.rows.first().filter(|row| row.describes(body)).ok_or(LogError::WrongCopy(id))?;
        *repairs += 1;
        // The writer may share this file, and the kernel reports a failed sync to only one of the two.
        read::overwrite_body(&*located.file, row, body).map_err(|error| shared.fail(error))
    }

    /// Like [`Self::read`], but describes the damaged entry that ended it.
    pub(crate) async fn find(&self, range: Range<u64>, max_bytes: usize) -> Result<Found, ReadError> {
        let mut found = Found::default();
        let mut budget = Budget::new(max_bytes);
        while found.damaged.is_none() && !budget.spent {
            let Some(plan) = self.read_cached_or_plan(&range, &mut budget, &mut found.entries)? else { break };
            let mut hint = self.hint.load(Ordering::Relaxed);
            let run = move |shared: &Shared| plan.run(shared, &mut budget, &mut hint).map(|part| (part, budget, hint));
            let part;
            (part, budget, hint) = self.shared().blocking(run).await?;
            self.hint.store(hint, Ordering::Relaxed);
            found.entries.extend(part.entries);
            found.damaged = part.damaged;
        }
        Ok(found)
    }

    /// Continues a read that has found `entries` so far: finishes it from memory, or plans its next trip to the disk.
    fn read_cached_or_plan(
        &self,
        range: &Range<u64>,
        budget: &mut Budget,
        entries: &mut Vec<Entry>,
    ) -> Result<Option<DiskRead>, ReadError> {
        let state = self.shared().state.lock();
        let group = self.group_in(&state).ok_or(ReadError::Removed(self.id))?;
        let live = group.state.live();
        match entries.last() {
            None if range.start < live.start && !range.is_empty() => return Err(ReadError::Purged),
            // The log changed during the read, so what it holds now may not follow what was found.
            Some(last) if group.state.id_at(last.id.index) != Some(last.id) => return Ok(None),
            _ => {}
        }
        let rest = |entries: &[Entry]| range.start + entries.len() as u64..range.end.min(live.end);
        read::from_cache(group, rest(entries), budget, entries);
        let rest = rest(entries);
        Ok(if rest.is_empty() || budget.spent { None } else { DiskRead::plan(&state, self.id, group, rest, *budget) })
    }

    fn shared(&self) -> &Arc<Shared> {
        self.log.shared()
    }

    fn group_in<'a>(&self, state: &'a State) -> Option<&'a Group> {
        state.groups.get(&self.id).filter(|group| group.birth == self.birth)
    }

    fn inspect<T: Default>(&self, look: impl FnOnce(&Group) -> T) -> T {
        self.group_in(&self.shared().state.lock()).map(look).unwrap_or_default()
    }

    /// Queues the records if `admit`, which sees the state that they would change, finds them needed.
    async fn submit(
        &self,
        records: Vec<(Record, Option<Body>)>,
        admit: impl FnOnce(&GroupState) -> Result<bool, LogError>,
        on_synced: Option<Callback>,
    ) -> Result<(), LogError> {
        let shared = self.shared();
        let room = shared.room_for(records.iter().map(|(record, _)| record.commit_bytes()).sum()).await?;
        let mut state = shared.state.lock();
        state.accepting()?;
        if admit(&self.group_in(&state).ok_or(LogError::Removed(self.id))?.state)? {
            records.into_iter().for_each(|(record, body)| state.submit(self.id, record, body));
            state.charge(room);
        }
        shared.release(state, on_synced);
        Ok(())
    }

    /// Flushes even if the record is not needed: the state that makes it so may still be in the queue.
    async fn submit_synced(&self, record: Record, needed: impl FnOnce(&GroupState) -> bool) -> Result<(), LogError> {
        self.submit(vec![(record, None)], |state| Ok(needed(state)), None).await?;
        self.flush().await
    }
}
