//! What the log should hold, kept in plain vectors, and the comparison with a real one.

use std::collections::BTreeMap;

use tristream_raft_log::{Entry, EntryId, GroupId, GroupLog, Log, ReadError, StoredSnapshot, StoredVote};

/// One atomic step. A crash leaves the log after some prefix of the changes submitted.
#[derive(Clone, Debug)]
pub enum Change {
    Create,
    Remove,
    Append(Entry),
    Vote(StoredVote),
    Truncate(u64),
    Purge(EntryId),
    Snapshot(StoredSnapshot),
}

#[derive(Clone, Debug, Default)]
pub struct Group {
    /// Each with the greatest time appended up to it, counting entries that are gone.
    pub entries: Vec<(Entry, u64)>,
    pub max_time_ms: u64,
    pub vote: Option<StoredVote>,
    pub purged: Option<EntryId>,
    pub snapshot: Option<StoredSnapshot>,
}

#[derive(Clone, Debug, Default)]
pub struct Model {
    pub groups: BTreeMap<GroupId, Group>,
}

/// All that the log knows of its groups without reading a body.
pub type Outline = Vec<(GroupId, Option<StoredVote>, Option<EntryId>, Option<StoredSnapshot>, Vec<EntryId>)>;

pub fn outline(log: &Log) -> Outline {
    let describe = |id| {
        let group = log.group(id);
        let ids = (group.first_index()..).map_while(|index| group.id_at(index)).collect();
        (id, group.vote(), group.purged(), group.snapshot(), ids)
    };
    log.groups().into_iter().map(describe).collect()
}

impl Model {
    pub fn apply(&mut self, id: GroupId, change: &Change) {
        let group = self.groups.entry(id).or_default();
        match change {
            Change::Create => {}
            Change::Remove => drop(self.groups.remove(&id)),
            Change::Append(entry) => {
                group.max_time_ms = group.max_time_ms.max(entry.time_ms);
                group.entries.push((entry.clone(), group.max_time_ms));
            }
            Change::Vote(vote) => group.vote = Some(*vote),
            Change::Truncate(from) => group.entries.retain(|(entry, _)| entry.id.index < *from),
            Change::Purge(through) => {
                group.entries.retain(|(entry, _)| entry.id.index > through.index);
                group.purged = Some(*through);
            }
            Change::Snapshot(snapshot) => {
                if group.snapshot.as_ref().is_none_or(|old| old.last < snapshot.last) {
                    group.snapshot = Some(snapshot.clone());
                }
            }
        }
    }

    pub fn outline(&self) -> Outline {
        let describe = |(&id, group): (&GroupId, &Group)| {
            let ids = group.entries.iter().map(|(entry, _)| entry.id).collect();
            (id, group.vote, group.purged, group.snapshot.clone(), ids)
        };
        self.groups.iter().map(describe).collect()
    }
}

/// Why a comparison did not succeed.
pub enum Halt {
    /// The log returned an error, which is right only after a fault.
    Refused(String),
    /// The log said something false.
    Wrong(String),
}

impl std::fmt::Display for Halt {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Refused(error) => write!(f, "the log refused: {error}"),
            Self::Wrong(what) => write!(f, "the log is wrong: {what}"),
        }
    }
}

impl<E: std::error::Error> From<E> for Halt {
    fn from(error: E) -> Self {
        Self::Refused(error.to_string())
    }
}

pub fn expect_same<T: PartialEq + std::fmt::Debug>(what: &str, got: T, expected: T) -> Result<(), Halt> {
    if got == expected { Ok(()) } else { Err(Halt::Wrong(format!("{what}: got {got:?}, expected {expected:?}"))) }
}

impl Group {
    pub fn first(&self) -> u64 {
        self.purged.map_or(0, |id| id.index + 1)
    }

    pub fn end(&self) -> u64 {
        self.first() + self.entries.len() as u64
    }

    pub async fn check_read(&self, log: &GroupLog, start: u64, end: u64, max_bytes: usize) -> Result<(), Halt> {
        let got = match log.read(start..end, max_bytes).await {
            Err(ReadError::Purged) => return expect_same("purged", start < self.first(), true),
            Err(ReadError::Io(error)) => return Err(error.into()),
            other => other.map_err(|error| Halt::Wrong(error.to_string()))?,
        };
        expect_same("readable", start >= self.first(), true)?;
        let mut expected = Vec::new();
        let mut total = 0;
        for (entry, _) in self.entries.iter().filter(|(entry, _)| (start..end).contains(&entry.id.index)) {
            total += entry.body.len().max(32);
            if total > max_bytes && !expected.is_empty() {
                break;
            }
            expected.push(entry.clone());
        }
        expect_same("entries", got, expected)
    }

    pub async fn check_seek(&self, log: &GroupLog, time_ms: u64) -> Result<(), Halt> {
        let before = self.entries.iter().take_while(|(_, max_time_ms)| *max_time_ms < time_ms).count();
        expect_same("seek", log.seek_time(time_ms).await?, self.first() + before as u64)
    }
}
