//! What a group stores.

use std::fmt;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::Body;

pub type GroupId = u64;

/// Names an entry by the leader that proposed it and its place in the log.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct EntryId {
    pub term: u64,
    pub node: u64,
    pub index: u64,
}

impl fmt::Display for EntryId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} (term {}, leader {})", self.index, self.term, self.node)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum EntryKind {
    Blank = 0,
    Normal = 1,
    Membership = 2,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    pub id: EntryId,
    pub time_ms: u64,
    pub kind: EntryKind,
    pub body: Body,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StoredVote {
    pub term: u64,
    pub node: u64,
    pub committed: bool,
}

/// A group's state as of entry `last`. The log does not look inside `meta` or `data`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StoredSnapshot {
    pub last: Option<EntryId>,
    pub meta: Bytes,
    pub data: Bytes,
}
