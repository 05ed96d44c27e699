//! Limits going in, and counters coming out.

use std::time::Duration;

use tristream_metrics::Histogram;

const MIB: usize = 1 << 20;

/// The largest entry body or snapshot. With the cap on segments, it keeps every file offset within 32 bits.
pub const MAX_BODY_BYTES: usize = 256 * MIB;

#[derive(Clone, Debug)]
pub struct Options {
    /// The size of a segment under load, from 16 KiB to 1 GiB. A quiet log uses smaller ones.
    pub segment_bytes: u64,
    /// Bounds the records in a segment, and with them the memory that unsealed segments take.
    pub segment_records: usize,
    /// Synced entries kept in memory, across all groups.
    pub cache_bytes: usize,
    /// Unsynced bytes beyond which callers wait.
    pub queue_bytes: usize,
    /// The size of a group commit, unless one entry is larger.
    pub commit_bytes: usize,
    /// Directories of sealed segments kept in memory.
    pub directory_cache_bytes: u64,
    /// Sealed segments kept open.
    pub open_files: usize,
    pub execution: Execution,
}

/// Where file operations run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Execution {
    /// On a writer thread, a keeper thread and tokio's blocking pool.
    Threads,
    /// On tasks of the runtime that opens the log, by its clock. Deterministic; for simulated file systems only.
    Inline,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            segment_bytes: 64 * MIB as u64,
            segment_records: 128 * 1024,
            cache_bytes: 32 * MIB,
            queue_bytes: 48 * MIB,
            commit_bytes: 8 * MIB,
            directory_cache_bytes: 16 * MIB as u64,
            open_files: 64,
            execution: Execution::Threads,
        }
    }
}

impl Options {
    pub(crate) fn clamped(self) -> Self {
        Self {
            segment_bytes: self.segment_bytes.clamp(16 * 1024, 1024 * MIB as u64),
            segment_records: self.segment_records.max(1),
            queue_bytes: self.queue_bytes.clamp(1, 1024 * MIB),
            commit_bytes: self.commit_bytes.clamp(4096, 64 * MIB),
            open_files: self.open_files.max(1),
            ..self
        }
    }

    pub(crate) fn smallest_segment_bytes(&self) -> u64 {
        self.segment_bytes.min(4 * MIB as u64)
    }

    /// The segment size that would last a minute at the rate of `written` bytes in `elapsed`.
    pub(crate) fn segment_bytes_for(&self, written: u64, elapsed: Duration) -> u64 {
        let per_minute = written * 60_000 / (elapsed.as_millis() as u64).max(1);
        per_minute.clamp(self.smallest_segment_bytes(), self.segment_bytes)
    }
}

/// Counters start at zero when the log is opened.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Stats {
    /// Entry bodies accepted.
    pub appended_bytes: u64,
    /// Segment files, including space allocated ahead and spares.
    pub disk_bytes: u64,
    /// Free space on the file system, at most about a second old.
    pub available_bytes: u64,
    /// Sealed and unsealed segments.
    pub segments: u64,
    /// Group commits, by how long they took.
    pub syncs: Histogram,
    /// Time spent writing and syncing group commits.
    pub sync_time: Duration,
    /// Entry bodies copied to reclaim space.
    pub rewritten_bytes: u64,
}
