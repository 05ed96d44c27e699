//! What a shard's replica knows from the entries it has applied. The records stay in the log.

use std::io;

use bytes::Bytes;
use futures::FutureExt;
use futures::future::{BoxFuture, ready};
use openraft::EntryPayload;
use parking_lot::{Mutex, MutexGuard};
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;
use tristream_model::dedup::{Ledger, Receipt};
use tristream_model::{Position, ShardId, encoding};
use tristream_raft_log::raft::{LogId, Machine, Proposal, RaftEntry, SnapshotMeta, StoredMembership};

use super::entry::Header;

/// The part of the state that a snapshot carries.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Contents {
    pub ledger: Ledger,
    pub last_time_ms: u64,
    /// The gap after the newest record.
    pub records_end: Position,
    /// The gap after the newest record that retention has cut off.
    pub expired_end: Position,
    /// When that record arrived.
    pub expired_ms: u64,
    pub seal_index: Option<u64>,
    pub opened: bool,
    /// The keys and data of every record so far, and of those that retention has cut off.
    pub total_bytes: u64,
    expired_bytes: u64,
}

impl Contents {
    pub fn retained_bytes(&self) -> u64 {
        self.total_bytes.saturating_sub(self.expired_bytes)
    }
}

/// The whole state, as a checkpoint keeps it.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Applied {
    pub last: Option<LogId>,
    /// The one in force at the retention cut, and all later ones.
    memberships: Vec<StoredMembership>,
    /// Where the next snapshot is taken: the entry that ends at `expired_end`.
    cut: Option<LogId>,
    pub contents: Contents,
}

impl Applied {
    pub fn next_index(&self) -> u64 {
        self.last.map_or(0, |last| last.index + 1)
    }

    fn apply(&mut self, shard: ShardId, index: u64, proposal: &Proposal) -> io::Result<()> {
        let contents = &mut self.contents;
        contents.last_time_ms = contents.last_time_ms.max(proposal.time_ms);
        match Header::decode(&proposal.body)?.0 {
            Header::Records { parts, total_bytes, .. } => {
                contents.total_bytes = total_bytes;
                let mut offset = 0;
                for part in parts {
                    let receipt = Receipt { shard, index, offset, members: part.members };
                    contents.ledger.record(&part.stamp, receipt, proposal.time_ms);
                    offset += part.members.len() as u32;
                    contents.records_end = Position::before_record(index, offset);
                }
            }
            Header::Seal => drop(contents.seal_index.get_or_insert(index)),
            Header::Open(inheritance) if !contents.opened => {
                contents.ledger.inherit(inheritance.ledger);
                contents.opened = true;
            }
            Header::Open(_) => {}
        }
        Ok(())
    }
}

pub(crate) struct ShardMachine {
    pub shard: ShardId,
    state: Mutex<Applied>,
    /// Wakes subscribers.
    pub advanced: Notify,
}

impl ShardMachine {
    pub fn new(shard: ShardId, checkpoint: Applied) -> Self {
        Self { shard, state: Mutex::new(checkpoint), advanced: Notify::new() }
    }

    pub fn state(&self) -> MutexGuard<'_, Applied> {
        self.state.lock()
    }

    /// Has the next snapshot taken at `cut`, an applied entry whose last record ends at `end`.
    pub fn set_cut(&self, cut: LogId, end: Position, time_ms: u64, total_bytes: u64) {
        let mut state = self.state();
        if state.cut < Some(cut) {
            (state.cut, state.contents.expired_end, state.contents.expired_ms) = (Some(cut), end, time_ms);
            state.contents.expired_bytes = state.contents.expired_bytes.max(total_bytes);
            let outdated = state.memberships.iter().rposition(|stored| *stored.log_id() <= Some(cut));
            state.memberships.drain(..outdated.unwrap_or(0));
        }
    }

    fn apply_all(&self, entries: Vec<RaftEntry>) -> io::Result<()> {
        let mut state = self.state();
        for entry in entries {
            match entry.payload {
                EntryPayload::Blank => {}
                EntryPayload::Normal(proposal) => state.apply(self.shard, entry.log_id.index, &proposal)?,
                EntryPayload::Membership(members) => {
                    state.memberships.push(StoredMembership::new(Some(entry.log_id), members));
                }
            }
            state.last = Some(entry.log_id);
        }
        drop(state);
        self.advanced.notify_waiters();
        Ok(())
    }
}

impl Machine for ShardMachine {
    fn applied(&self) -> (Option<LogId>, StoredMembership) {
        let state = self.state();
        (state.last, state.memberships.last().cloned().unwrap_or_default())
    }

    fn apply(&self, entries: Vec<RaftEntry>) -> BoxFuture<'_, io::Result<()>> {
        ready(self.apply_all(entries)).boxed()
    }

    /// The snapshot lies at the retention cut. One at the applied index would have a new replica
    /// skip the records that are still retained.
    fn snapshot(&self) -> Option<(SnapshotMeta, Bytes)> {
        let state = self.state();
        let (cut, now) = (state.cut?, &state.contents);
        let contents = Contents {
            ledger: now.ledger.as_of(self.shard, cut.index),
            records_end: now.expired_end,
            total_bytes: now.expired_bytes,
            // A cut is at a record, so it lies after the opening and before the seal.
            seal_index: None,
            ..*now
        };
        let meta = SnapshotMeta { last_log_id: Some(cut), last_membership: state.memberships.first()?.clone() };
        Some((meta, encoding::encode(&contents).into()))
    }

    fn install<'a>(&'a self, meta: &'a SnapshotMeta, data: Bytes) -> BoxFuture<'a, io::Result<()>> {
        async move {
            let (contents, memberships) = (encoding::decode(&data)?, vec![meta.last_membership.clone()]);
            *self.state() = Applied { last: meta.last_log_id, memberships, cut: meta.last_log_id, contents };
            self.advanced.notify_waiters();
            Ok(())
        }
        .boxed()
    }
}
