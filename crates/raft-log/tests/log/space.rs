//! Space comes back.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;
use tristream_raft_log::fs::{FileSystem, OsFileSystem, SimulatedFileSystem};
use tristream_raft_log::{Entry, Execution, Log, LogError, Options};

use crate::support::{DIR, entry, eventually, files, id, noise, open, read_all, tiny, write};

const KIB: u64 = 1024;
const MIB: u64 = 1024 * KIB;

/// A listing fails if a file goes meanwhile, and then counts as large.
fn folder_bytes(fs: &dyn FileSystem, dir: &Path) -> u64 {
    fs.list(dir).map_or(u64::MAX, |files| files.iter().map(|(_, len)| len).sum())
}

fn simulated(segment_bytes: u64) -> (SimulatedFileSystem, Log) {
    let fs = SimulatedFileSystem::new(1);
    let options = Options { segment_bytes, cache_bytes: 0, execution: Execution::Inline, ..Options::default() };
    (fs.clone(), Log::open(Arc::new(fs), Path::new(DIR), options).unwrap())
}

#[tokio::test]
async fn real_folder_shrinks_to_what_the_long_lived_group_keeps_and_then_to_nothing() {
    let dir = tempfile::tempdir().unwrap();
    let options = Options { segment_bytes: 256 * KIB, cache_bytes: 0, ..Options::default() };
    let log = Log::open(Arc::new(OsFileSystem), dir.path(), options).unwrap();
    let size = || folder_bytes(&OsFileSystem, dir.path());
    let (kept, brief) = (log.group(1), log.group(2));
    for index in 0..400 {
        kept.append(vec![entry(index, 5000)], drop).await.unwrap();
        brief.append(vec![entry(index, 25_000)], drop).await.unwrap();
    }
    log.flush().await.unwrap();
    assert!(size() > 400 * 30_000);

    brief.purge(id(399)).await.unwrap();
    eventually("the folder is under twice the live data", || size() < 2 * 400 * 5000).await;
    assert_eq!(read_all(&kept).await, (0..400).map(|index| entry(index, 5000)).collect::<Vec<_>>());

    log.remove_group(1).await.unwrap();
    eventually("only the active and the next segment are left", || size() < 520 * KIB).await;
    eventually("the statistics agree", || log.stats().disk_bytes == 512 * KIB && log.stats().segments == 2).await;
    log.close().await;
}

/// Five minutes in which group 1 keeps a minute of entries, and group 2, if it has a size, keeps everything.
async fn steady_load(kept_len: usize) -> Log {
    const BRIEF_LEN: usize = 20_000;
    let (fs, log) = simulated(256 * KIB);
    let (brief, kept) = (log.group(1), log.group(2));
    let body = noise(1, BRIEF_LEN);
    for index in 0..1500 {
        if kept_len > 0 {
            kept.append(vec![entry(index, kept_len)], drop).await.unwrap();
        }
        write(&brief, [Entry { body: body.clone().into(), ..entry(index, 0) }]).await;
        if index >= 300 && index % 5 == 0 {
            brief.purge(id(index - 300)).await.unwrap();
            let (live, used) = (300 * BRIEF_LEN as u64 + index * kept_len as u64, folder_bytes(&fs, Path::new(DIR)));
            assert!(used < 2 * live, "{used} bytes hold {live} after {index} entries");
        }
        sleep(Duration::from_millis(200)).await;
    }
    log
}

#[tokio::test(start_paused = true)]
async fn mixed_retention_stays_under_twice_the_live_data() {
    let log = steady_load(1000).await;
    assert_eq!(read_all(&log.group(2)).await, (0..1500).map(|index| entry(index, 1000)).collect::<Vec<_>>());
    let stats = log.stats();
    assert!(stats.rewritten_bytes < stats.appended_bytes / 4, "{stats:?}");
    assert!(stats.segments < 70, "small segments are merged: {stats:?}");
}

#[tokio::test(start_paused = true)]
async fn one_retention_for_all_copies_nothing() {
    assert_eq!(steady_load(0).await.stats().rewritten_bytes, 0);
}

#[tokio::test(start_paused = true)]
async fn segments_grow_under_load_and_shrink_within_seconds_of_a_deletion() {
    let (fs, log) = simulated(32 * MIB);
    let body = noise(1, MIB as usize);
    write(&log.group(1), (0..20).map(|index| Entry { body: body.clone().into(), ..entry(index, 0) })).await;
    assert!(folder_bytes(&fs, Path::new(DIR)) > 32 * MIB);
    log.remove_group(1).await.unwrap();
    sleep(Duration::from_secs(20)).await;
    assert!(folder_bytes(&fs, Path::new(DIR)) < 9 * MIB);
}

#[tokio::test(start_paused = true)]
async fn quiet_log_ends_a_segment_with_dead_data_after_an_hour() {
    let fs = SimulatedFileSystem::new(1);
    let log = open(&fs).unwrap();
    write(&log.group(1), [entry(0, 100), entry(1, 500)]).await;
    log.group(1).purge(id(0)).await.unwrap();
    let dead = noise(0, 100);
    let on_disk = || files(&fs, ".seg").iter().any(|path| fs.contents(path).unwrap().windows(100).any(|it| it == dead));
    assert!(on_disk());
    sleep(Duration::from_secs(3630)).await;
    assert!(!on_disk());
    assert_eq!(read_all(&log.group(1)).await, [entry(1, 500)]);
}

#[tokio::test(start_paused = true)]
async fn nearly_full_disk_still_reads_and_purges_and_only_a_full_one_stops_the_log() {
    let (fs, log) = simulated(64 * KIB);
    fs.set_capacity(MIB);
    let group = log.group(1);
    let mut next = 0;
    while log.stats().available_bytes >= 64 * KIB {
        write(&group, [entry(next, 8000)]).await;
        next += 1;
        sleep(Duration::from_secs(1)).await;
    }
    assert_eq!(read_all(&group).await.len() as u64, next);
    group.purge(id(next - 1)).await.unwrap();
    eventually("the space is back", || log.stats().available_bytes > 700 * KIB).await;

    let stopped = loop {
        if let Err(error) = group.append(vec![entry(next, 8000)], drop).await.and(group.flush().await) {
            break error;
        }
        next += 1;
    };
    assert!(matches!(stopped, LogError::Failed(cause) if cause.kind() == std::io::ErrorKind::StorageFull));
}

#[test]
fn dead_segment_outlives_a_read_that_began_before_the_purge() {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().max_blocking_threads(1).build().unwrap();
    runtime.block_on(async {
        let options = Options { execution: Execution::Threads, ..tiny() };
        let log = Log::open(Arc::new(SimulatedFileSystem::new(1)), Path::new(DIR), options).unwrap();
        let (group, written) = (log.group(1), (0..20).map(|index| entry(index, 20_000)).collect::<Vec<_>>());
        write(&group, written.clone()).await;

        // With the only blocking thread taken, the read is planned and then has to wait.
        let (release, released) = std::sync::mpsc::channel::<()>();
        tokio::task::spawn_blocking(move || released.recv());
        let mut read = std::pin::pin!(group.read(0..10, usize::MAX));
        assert!(futures::poll!(&mut read).is_pending());

        group.purge(id(19)).await.unwrap();
        eventually("the manifest lists no sealed segment", || log.stats().segments == 2).await;
        drop(release);
        assert_eq!(read.await.unwrap(), written[..10]);
        eventually("the files go", || log.stats().disk_bytes <= 4 * tiny().segment_bytes).await;
        log.close().await;
    });
}
