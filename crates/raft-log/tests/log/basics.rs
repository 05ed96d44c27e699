//! Everyday use, mostly on real files and threads.

use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use futures::FutureExt;
use tristream_raft_log::fs::{Access, FileSystem, OsFileSystem, SimulatedFileSystem};
use tristream_raft_log::{Body, Entry, Execution, Log, LogError, OpenError, Options, ReadError};

use crate::support::{DIR, entry, files, id, noise, open, read_all, tiny, write};

fn open_real(dir: &Path, options: Options) -> Result<Log, OpenError> {
    Log::open(Arc::new(OsFileSystem), dir, options)
}

#[test]
fn body_slices_like_the_bytes_it_joins() {
    let whole = noise(1, 12);
    let body = Body::from(vec![whole.slice(..3), Bytes::new(), whole.slice(3..4), whole.slice(4..)]);
    for (start, end) in (0..14).flat_map(|start| (0..14).map(move |end| (start, end))) {
        assert_eq!(body.slice(start..end).as_deref(), whole.get(start..end));
    }
    assert_eq!(body.slice(5..9).unwrap().as_ptr(), whole[5..].as_ptr(), "one chunk needs no copy");
}

#[tokio::test]
async fn folder_in_use_is_refused_until_its_log_is_closed() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("new/log");
    let log = open_real(&path, Options::default()).unwrap();
    assert!(matches!(open_real(&path, Options::default()), Err(OpenError::InUse { dir }) if dir == path));
    log.group(3).append(vec![entry(0, 10)], drop).await.unwrap();
    log.close().await;
    assert!(matches!(log.group(3).append(vec![entry(1, 10)], drop).await, Err(LogError::Closed)));

    let log = open_real(&path, Options::default()).unwrap();
    assert_eq!(read_all(&log.group(3)).await, [entry(0, 10)], "closing syncs what was queued");
    assert_eq!(log.load_file("absent").await.unwrap(), None);
    log.close().await;
}

#[tokio::test]
async fn entry_larger_than_a_commit_the_queue_and_a_segment_is_stored() {
    let dir = tempfile::tempdir().unwrap();
    let options = Options { segment_bytes: 4 << 20, queue_bytes: 1 << 20, cache_bytes: 0, ..Options::default() };
    let large = Entry { body: vec![noise(1, (1 << 20) + 1); 24].into(), ..entry(1, 0) };
    let written = [entry(0, 10), large, entry(2, 10)];
    let log = open_real(dir.path(), options.clone()).unwrap();
    write(&log.group(1), written.clone()).await;
    assert_eq!(read_all(&log.group(1)).await, written);
    log.close().await;

    let log = open_real(dir.path(), options).unwrap();
    assert_eq!(read_all(&log.group(1)).await, written);
    log.close().await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 3)]
async fn readers_see_the_right_entries_while_segments_are_sealed_and_recycled() {
    let dir = tempfile::tempdir().unwrap();
    let log = open_real(dir.path(), Options { segment_bytes: 64 << 10, execution: Execution::Threads, ..tiny() });
    let log = log.unwrap();
    let tasks = (0..4).map(|number| {
        let group = log.group(number);
        let made = move |index: u64| entry(index, 300 + 500 * number as usize + index as usize % 50);
        tokio::spawn(async move {
            let mut rng = fastrand::Rng::with_seed(number);
            for index in 0..1200 {
                group.append(vec![made(index)], drop).await.unwrap();
                let start = rng.u64(group.first_index()..=index);
                let expected: Vec<_> = (start..=index).take(3).map(made).collect();
                assert_eq!(group.read(start..start + 3, usize::MAX).await.unwrap(), expected);
                if index >= 200 && index % 20 == 0 {
                    group.purge(id(index - 200)).await.unwrap();
                }
            }
        })
    });
    futures::future::try_join_all(tasks).await.unwrap();
    log.flush().await.unwrap();
    let stats = log.stats();
    assert!(stats.appended_bytes > 5_000_000 && stats.syncs.count() > 0 && stats.available_bytes > 0, "{stats:?}");
    log.close().await;
}

#[tokio::test(start_paused = true)]
async fn append_waits_only_when_the_queue_is_full() {
    let log = open(&SimulatedFileSystem::new(1)).unwrap();
    let group = log.group(1);
    // Nothing here yields, so the writer does not run.
    let accepted = (0..).take_while(|&at| group.append(vec![entry(at, 5000)], drop).now_or_never().is_some()).count();
    assert_eq!(accepted, tiny().queue_bytes / 5000);
    assert!(group.is_cached(0), "unsynced entries stay in memory, whatever the cache's size");
    assert_eq!(group.read(0..1, 0).now_or_never().unwrap().unwrap(), [entry(0, 5000)]);

    write(&group, [entry(accepted as u64, 100)]).await;
    assert!(!group.is_cached(0) && group.is_cached(accepted as u64));
}

#[tokio::test(start_paused = true)]
async fn entries_out_of_order_are_refused_whole() {
    let group = open(&SimulatedFileSystem::new(1)).unwrap().group(1);
    write(&group, [entry(0, 10)]).await;
    for indexes in [&[0][..], &[2], &[1, 3], &[u64::MAX]] {
        let entries = indexes.iter().map(|&index| Entry { id: id(index), ..entry(0, 10) }).collect();
        assert!(matches!(group.append(entries, drop).await, Err(LogError::NotConsecutive { .. })));
    }
    assert_eq!(read_all(&group).await, [entry(0, 10)]);
}

#[tokio::test(start_paused = true)]
async fn handle_of_a_removed_group_cannot_touch_its_successor() {
    let log = open(&SimulatedFileSystem::new(1)).unwrap();
    let old = log.group(1);
    write(&old, [entry(0, 10)]).await;
    log.remove_group(1).await.unwrap();
    assert!(log.groups().is_empty());
    write(&log.group(1), [entry(0, 20)]).await;

    assert!(matches!(old.truncate_from(0).await, Err(LogError::Removed(1))));
    assert!(matches!(old.read(0..1, 0).await, Err(ReadError::Removed(1))));
    assert_eq!(read_all(&log.group(1)).await, [entry(0, 20)]);
}

#[tokio::test(start_paused = true)]
async fn opening_removes_its_own_strays_and_no_other_files() {
    let fs = SimulatedFileSystem::new(1);
    open(&fs).unwrap().close().await;
    for name in ["000000000001-3.seg", "identity.side.tmp", "notes.txt"] {
        fs.open(&Path::new(DIR).join(name), Access::Create).unwrap();
    }
    let _log = open(&fs).unwrap();
    assert_eq!(files(&fs, ""), ["manifest", "notes.txt"].map(|name| Path::new(DIR).join(name)));
}
