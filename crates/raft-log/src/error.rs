//! Errors, by operation.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use crate::{EntryId, GroupId, MAX_BODY_BYTES};

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error("{} is in use by another process; stop that process or choose another data directory", dir.display())]
    InUse { dir: PathBuf },
    #[error(
        "{} has format {found}, and this version reads up to {supported}; run the newer version that wrote it",
        file.display()
    )]
    NewerFormat { file: PathBuf, found: u32, supported: u32 },
    /// Votes or log ids are lost, so the node must not speak under its old identity.
    #[error(
        "{} is damaged: {detail}; move the data directory aside and start with an empty one, \
         which a cluster refills from its other zones",
        file.display()
    )]
    Damaged { file: PathBuf, detail: String },
    #[error("cannot open the log: {0}; check the directory's permissions, its free space and the disk")]
    Io(#[from] io::Error),
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum LogError {
    /// Nothing that was waiting is acknowledged, and nothing more is accepted.
    #[error("the log stopped after a failed write: {0}; check the disk and its free space, then restart the node")]
    Failed(Arc<io::Error>),
    #[error("the log is closed")]
    Closed,
    #[error("group {0} was removed from this node")]
    Removed(GroupId),
    #[error("entry {found} cannot be appended where the log expects index {expected}; nothing was written")]
    NotConsecutive { expected: u64, found: u64 },
    #[error("{bytes} bytes exceed the limit of {MAX_BODY_BYTES} for an entry or a snapshot; nothing was written")]
    TooLarge { bytes: usize },
    #[error("the log does not hold entry {0}; nothing was repaired")]
    NoSuchEntry(EntryId),
    #[error("the copy of entry {0} does not match the stored checksum; nothing was repaired")]
    WrongCopy(EntryId),
    #[error("{} is damaged: {detail}", file.display())]
    Damaged { file: PathBuf, detail: String },
    #[error(
        "{} has format {found}, and this version reads up to {supported}; run the newer version that wrote it",
        file.display()
    )]
    NewerFormat { file: PathBuf, found: u32, supported: u32 },
    /// A side file could not be saved or loaded, or a repair could not find its entry. The log itself goes on.
    #[error("{0}; check the disk and its free space")]
    Io(Arc<io::Error>),
}

#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error("the entry was purged; read from the log's first index")]
    Purged,
    #[error("the body of entry {0} is damaged; fetch it from a peer and repair it")]
    Damaged(EntryId),
    #[error("both copies of the index in {} are damaged; read from a peer, and replace this node", file.display())]
    IndexDamaged { file: PathBuf },
    #[error("group {0} was removed from this node")]
    Removed(GroupId),
    #[error("cannot read the log: {0}")]
    Io(#[from] io::Error),
}

impl From<io::Error> for LogError {
    fn from(error: io::Error) -> Self {
        Self::Io(Arc::new(error))
    }
}

impl From<LogError> for io::Error {
    fn from(error: LogError) -> Self {
        Self::other(error)
    }
}

impl From<ReadError> for io::Error {
    fn from(error: ReadError) -> Self {
        match error {
            ReadError::Io(error) => error,
            other => Self::other(other),
        }
    }
}
