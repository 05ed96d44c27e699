//! The disk: one chain of checksummed segments that holds the Raft logs of every group on a node.
//!
//! Callers change the visible state and queue a record under one lock. The *writer* turns the queue into group
//! commits. The *keeper* supplies it with segments, seals the full ones into the manifest, and reclaims space.
//! `docs/storage.md` describes the files and recovery.

mod body;
mod entry;
mod error;
mod format;
pub mod fs;
mod group_log;
mod group_state;
mod keeper;
mod log;
mod manifest;
mod options;
pub mod raft;
mod read;
mod recovery;
mod sealed;
mod shared;
mod tail;
mod workers;
mod writer;

pub use body::Body;
pub use entry::{Entry, EntryId, EntryKind, GroupId, StoredSnapshot, StoredVote};
pub use error::{LogError, OpenError, ReadError};
pub use group_log::GroupLog;
pub use log::Log;
pub use options::{Execution, MAX_BODY_BYTES, Options, Stats};
