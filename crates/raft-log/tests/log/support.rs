//! Small logs and made-up entries.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tristream_raft_log::fs::{FileSystem, SimulatedFileSystem};
use tristream_raft_log::{Entry, EntryId, EntryKind, Execution, GroupLog, Log, OpenError, Options};

pub const DIR: &str = "/log";

/// Limits so low that a few dozen entries roll, seal and evict.
pub fn tiny() -> Options {
    Options {
        segment_bytes: 32 * 1024,
        segment_records: 40,
        cache_bytes: 4096,
        queue_bytes: 24 * 1024,
        commit_bytes: 12 * 1024,
        directory_cache_bytes: 4096,
        open_files: 3,
        execution: Execution::Inline,
    }
}

pub fn open(fs: &SimulatedFileSystem) -> Result<Log, OpenError> {
    Log::open(Arc::new(fs.clone()), Path::new(DIR), tiny())
}

/// The files whose names end with `suffix`, in order.
pub fn files(fs: &SimulatedFileSystem, suffix: &str) -> Vec<PathBuf> {
    let names = fs.list(Path::new(DIR)).unwrap().into_iter().map(|(name, _)| name);
    names.filter(|name| name.ends_with(suffix)).map(|name| Path::new(DIR).join(name)).collect()
}

pub fn noise(seed: u64, len: usize) -> Bytes {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes.into()
}

pub fn id(index: u64) -> EntryId {
    EntryId { term: 1, node: 7, index }
}

pub fn entry(index: u64, len: usize) -> Entry {
    Entry { id: id(index), time_ms: 1000 + index * 10, kind: EntryKind::Normal, body: noise(index, len).into() }
}

/// Appends the entries and waits for their sync.
pub async fn write(group: &GroupLog, entries: impl IntoIterator<Item = Entry>) {
    group.append(entries.into_iter().collect(), drop).await.unwrap();
    group.flush().await.unwrap();
}

pub async fn read_all(group: &GroupLog) -> Vec<Entry> {
    group.read(group.first_index()..u64::MAX, usize::MAX).await.unwrap()
}

pub async fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = tokio::time::Instant::now() + Duration::from_secs(120);
    while !holds() {
        assert!(tokio::time::Instant::now() < deadline, "gave up waiting until {what}");
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

/// Flips a bit in the middle of `body`, wherever a segment holds it.
pub fn damage_body(fs: &SimulatedFileSystem, entry: &Entry) {
    let (path, at) = find_body(fs, entry);
    fs.damage(&path, |bytes| bytes[at + entry.body.len() / 2] ^= 1).unwrap();
}

pub fn find_body(fs: &SimulatedFileSystem, entry: &Entry) -> (PathBuf, usize) {
    let body = entry.body.to_bytes();
    let find = |path: PathBuf| {
        let at = fs.contents(&path).unwrap().windows(body.len()).position(|window| window == body)?;
        Some((path, at))
    };
    files(fs, ".seg").into_iter().find_map(find).expect("a segment holds the body")
}
