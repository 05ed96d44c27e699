//! What a group is, apart from its entries' bodies, and the records that change it.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::format::index::Row;
use crate::{EntryId, EntryKind, GroupId, StoredSnapshot, StoredVote};

#[derive(Debug, Serialize, Deserialize)]
pub struct Operation {
    pub group: GroupId,
    pub record: Record,
}

/// The order of the variants is part of the format.
#[derive(Debug, Serialize, Deserialize)]
pub enum Record {
    Entry(EntryMeta),
    Vote(StoredVote),
    Truncate { from: u64 },
    Purge { through: EntryId },
    Snapshot(Box<StoredSnapshot>),
    Create,
    Remove,
    ClearDoubt,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct EntryMeta {
    pub id: EntryId,
    pub time_ms: u64,
    pub kind: EntryKind,
    pub len: u32,
    pub checksum: u32,
}

impl EntryMeta {
    pub fn row(&self, offset: u32, max_time_ms: u64) -> Row {
        let Self { time_ms, kind, len, checksum, .. } = *self;
        Row { offset, len, checksum, bytes_before: 0, time_ms, max_time_ms, kind }
    }
}

impl Record {
    pub fn body_len(&self) -> u32 {
        if let Self::Entry(meta) = self { meta.len } else { 0 }
    }

    /// The most that the record can add to a commit.
    pub fn commit_bytes(&self) -> usize {
        const ENCODED_MAX_BYTES: usize = 64;
        let snapshot = if let Self::Snapshot(snapshot) = self { snapshot.meta.len() + snapshot.data.len() } else { 0 };
        2 * (ENCODED_MAX_BYTES + snapshot) + self.body_len() as usize
    }
}

/// The first live entry of each leader, in order.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Runs(Vec<EntryId>);

impl Runs {
    fn started_by(&self, index: u64) -> usize {
        self.0.partition_point(|run| run.index <= index)
    }

    pub fn id_at(&self, index: u64) -> Option<EntryId> {
        self.0[..self.started_by(index)].last().map(|run| EntryId { index, ..*run })
    }

    /// The runs that cover a range that is not empty.
    pub fn covering(&self, range: &Range<u64>) -> Self {
        Self(self.0[self.started_by(range.start).saturating_sub(1)..self.started_by(range.end - 1)].to_vec())
    }

    /// The last id of each leader in a live range that is not empty.
    pub fn last_ids(&self, range: &Range<u64>) -> Vec<EntryId> {
        let runs = self.covering(range).0;
        let ends = runs.iter().skip(1).map(|run| run.index).chain([range.end]);
        runs.iter().zip(ends).map(|(run, end)| EntryId { index: end - 1, ..*run }).collect()
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct GroupState {
    pub vote: Option<StoredVote>,
    pub purged: Option<EntryId>,
    pub runs: Runs,
    next_index: u64,
    /// Never lowered, not even by a truncation, so that it rises with the index in every segment.
    pub max_time_ms: u64,
    pub snapshot: Option<StoredSnapshot>,
    pub doubtful_from: Option<u64>,
}

impl GroupState {
    pub fn live(&self) -> Range<u64> {
        self.runs.0.first().map_or(self.next_index, |run| run.index)..self.next_index
    }

    pub fn id_at(&self, index: u64) -> Option<EntryId> {
        self.runs.id_at(index).filter(|_| index < self.next_index)
    }

    pub fn last_id(&self) -> Option<EntryId> {
        self.next_index.checked_sub(1).and_then(|last| self.id_at(last)).or(self.purged)
    }

    /// An empty log may start anywhere after its purge point.
    pub fn can_append(&self, index: u64) -> bool {
        index == self.next_index || (self.live().is_empty() && index > self.next_index)
    }

    /// The one definition of each record, for the visible state, the manifest and recovery.
    pub fn apply(&mut self, record: &Record) {
        match record {
            Record::Entry(EntryMeta { id, time_ms, .. }) => {
                if self.runs.0.last().is_none_or(|run| (run.term, run.node) != (id.term, id.node)) {
                    self.runs.0.push(*id);
                }
                self.next_index = id.index + 1;
                self.max_time_ms = self.max_time_ms.max(*time_ms);
            }
            Record::Vote(vote) => self.vote = Some(*vote),
            Record::Truncate { from } => {
                self.runs.0.retain(|run| run.index < *from);
                self.next_index = if self.runs.0.is_empty() { self.after_purged() } else { self.next_index.min(*from) };
            }
            Record::Purge { through } if through.index >= self.after_purged() => {
                self.purged = Some(*through);
                let first = self.after_purged();
                let survivor = self.id_at(first);
                self.runs.0.retain(|run| run.index > first);
                self.runs.0.splice(..0, survivor);
                self.next_index = self.next_index.max(first);
            }
            Record::Snapshot(snapshot) if self.would_keep(snapshot) => self.snapshot = Some((**snapshot).clone()),
            Record::ClearDoubt => self.doubtful_from = None,
            Record::Purge { .. } | Record::Snapshot(_) | Record::Create | Record::Remove => {}
        }
    }

    pub fn would_keep(&self, snapshot: &StoredSnapshot) -> bool {
        self.snapshot.as_ref().is_none_or(|stored| stored.last < snapshot.last)
    }

    fn after_purged(&self) -> u64 {
        self.purged.map_or(0, |id| id.index.saturating_add(1))
    }
}
