//! All that the agent remembers. Any change to these types needs a new format version in `folder`.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::journal::Journal;
use crate::mark::{FileId, Mark};
use crate::search::Problems;

#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct State {
    pub stream: String,
    /// As it was at first, so that a new host name moves no log to another shard.
    pub host: String,
    pub patterns: Vec<String>,
    /// When these patterns were first used.
    pub watching_since_ms: u64,
    /// Each path that a program writes to, and the time after which its rotated files are wanted.
    pub logs: BTreeMap<PathBuf, u64>,
    pub files: BTreeMap<FileNumber, Followed>,
    pub last_number: u64,
    pub journal: Journal,
    pub problems: Problems,
    /// Files that are left alone, because a followed file has all that they hold.
    pub copies: BTreeSet<PathBuf>,
    /// Bytes that vanished before they were known to be stored, of files that are no longer listed.
    pub lost_bytes: u64,
    /// Records that were sent again with no way to know whether they were stored.
    pub perhaps_repeated: u64,
}

pub(crate) type FileNumber = u64;

/// One generation of a log. It follows the content: after a copy-and-truncate, it is the copy.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Followed {
    pub log: PathBuf,
    /// Where it was last seen.
    pub path: PathBuf,
    /// `None` once that file holds something else.
    pub id: Option<FileId>,
    /// A log's files are read in this order.
    pub turn: u64,
    /// It is a copy that nothing writes to.
    pub is_sealed: bool,
    pub missing_since_ms: Option<u64>,
    pub size: u64,
    pub modified_ms: u64,
    /// Everything before it is stored, or in the journal.
    pub mark: Mark,
    pub acknowledged: u64,
    pub records: u64,
    pub oversized_lines: u64,
}

impl State {
    pub fn next_number(&mut self) -> u64 {
        self.last_number += 1;
        self.last_number
    }
}

impl Followed {
    pub fn unread_bytes(&self) -> u64 {
        if self.mark.refusal().is_some() { 0 } else { self.size.saturating_sub(self.mark.offset) }
    }
}
