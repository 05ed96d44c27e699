//! Damaged files give the right data or the right error.

use std::path::{Path, PathBuf};
use std::time::Duration;

use tristream_raft_log::fs::{Access, FileSystem, SimulatedFileSystem};
use tristream_raft_log::{Entry, LogError, OpenError, ReadError, StoredVote};

use crate::support::{DIR, damage_body, entry, files, find_body, id, noise, open, read_all, write};

const VOTE: StoredVote = StoredVote { term: 4, node: 7, committed: true };
const BLOCK: usize = 4096;

fn entries() -> Vec<Entry> {
    (0..30).map(|index| entry(index, 1100)).collect()
}

/// A closed log with a rewritten, a sealed, an active and a prepared segment, and a side file.
async fn populated() -> SimulatedFileSystem {
    let fs = SimulatedFileSystem::new(1);
    let log = open(&fs).unwrap();
    let group = log.group(1);
    for (round, three) in entries().chunks(3).enumerate() {
        write(&group, three.to_vec()).await;
        if round == 0 {
            write(&log.group(2), (0..5).map(|index| Entry { body: noise(99, 5000).into(), ..entry(index, 0) })).await;
            log.remove_group(2).await.unwrap();
            tokio::time::sleep(Duration::from_secs(20)).await;
            assert!(log.stats().rewritten_bytes > 0);
        }
    }
    group.save_vote(VOTE).await.unwrap();
    log.save_file("identity", b"node 7".to_vec()).await.unwrap();
    log.close().await;
    fs
}

fn copy_of(fs: &SimulatedFileSystem) -> SimulatedFileSystem {
    let copy = SimulatedFileSystem::new(2);
    for path in files(fs, "") {
        copy.open(&path, Access::Create).unwrap();
        copy.damage(&path, |bytes| *bytes = fs.contents(&path).unwrap()).unwrap();
    }
    copy
}

#[derive(Debug, PartialEq)]
enum Harm {
    None,
    Bodies(usize),
    SideFile,
    Refused(PathBuf),
}

/// Reads everything, and panics on anything false.
async fn harm(fs: &SimulatedFileSystem) -> Harm {
    let log = match open(fs) {
        Err(OpenError::Damaged { file, .. }) => return Harm::Refused(file),
        other => other.unwrap(),
    };
    let group = log.group(1);
    assert_eq!((log.groups(), group.vote(), group.last_id()), (vec![1], Some(VOTE), Some(id(29))));
    assert_eq!(group.doubtful_from(), None, "a clean close leaves no doubt");
    let (expected, mut next, mut bodies) = (entries(), 0, 0);
    while next < expected.len() {
        match group.read(next as u64..u64::MAX, usize::MAX).await {
            Ok(found) => {
                assert!(!found.is_empty() && expected[next..].starts_with(&found));
                next += found.len();
            }
            Err(ReadError::Damaged(bad)) => {
                assert_eq!(bad, expected[next].id);
                group.repair(bad, expected[next].body.clone()).await.unwrap();
                bodies += 1;
                assert!(bodies <= expected.len(), "repairs do not help");
            }
            Err(other) => panic!("{other}"),
        }
    }
    assert_eq!(group.seek_time(expected[11].time_ms).await.unwrap(), 11);
    let side_file = log.load_file("identity").await;
    log.close().await;
    match side_file {
        Err(LogError::Damaged { .. }) => Harm::SideFile,
        found => {
            assert_eq!(found.unwrap().unwrap(), b"node 7"[..]);
            if bodies == 0 { Harm::None } else { Harm::Bodies(bodies) }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn one_flipped_bit_in_a_segment_costs_at_most_one_repairable_body() {
    let original = populated().await;
    let (mut harmless, mut repaired) = (0, 0);
    for path in files(&original, ".seg") {
        let contents = original.contents(&path).unwrap();
        // Headers, frames, records and indexes lie at the edges of blocks and at the end of the file.
        let is_edge = |at: usize| !(120..BLOCK - 120).contains(&(at % BLOCK)) || at + 1500 > contents.len();
        let chosen = |&at: &usize| (is_edge(at) && contents[at] != 0 && at % 7 == 0) || at % 997 == 0;
        for at in (0..contents.len()).filter(chosen) {
            let fs = copy_of(&original);
            fs.damage(&path, |bytes| bytes[at] ^= 1 << (at % 8)).unwrap();
            match harm(&fs).await {
                Harm::None => harmless += 1,
                Harm::Bodies(1) => repaired += 1,
                other => panic!("byte {at} of {}: {other:?}", path.display()),
            }
        }
    }
    assert!(harmless > 100 && repaired > 20, "{harmless} harmless, {repaired} repaired");
}

#[tokio::test(start_paused = true)]
async fn any_flipped_bit_in_the_manifest_or_a_side_file_is_reported_as_damage() {
    let original = populated().await;
    let manifest = Path::new(DIR).join("manifest");
    let side_file = Path::new(DIR).join("identity.side");
    for (path, expected) in [(&manifest, Harm::Refused(manifest.clone())), (&side_file, Harm::SideFile)] {
        for at in 0..original.contents(path).unwrap().len() {
            let fs = copy_of(&original);
            fs.damage(path, |bytes| bytes[at] ^= 1 << (at % 8)).unwrap();
            assert_eq!(harm(&fs).await, expected, "byte {at}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn short_or_missing_file_is_named_and_nothing_is_changed() {
    let original = populated().await;
    assert_eq!(harm(&copy_of(&original)).await, Harm::None);
    for path in files(&original, "") {
        let is_side_file = path.ends_with("identity.side");
        let len = original.contents(&path).unwrap().len();
        for keep in [Some(0), Some(len / 2), Some(len - 1)].into_iter().chain((!is_side_file).then_some(None)) {
            let fs = copy_of(&original);
            keep.map_or_else(|| fs.remove(&path), |keep| fs.damage(&path, |bytes| bytes.truncate(keep))).unwrap();
            let operations = fs.operations();
            if is_side_file {
                assert_eq!(harm(&fs).await, Harm::SideFile);
            } else {
                assert_eq!(harm(&fs).await, Harm::Refused(path.clone()), "keeping {keep:?}");
                assert_eq!(fs.operations(), operations);
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn losing_a_whole_commit_that_was_followed_by_another_is_damage() {
    let original = populated().await;
    let (path, at) = find_body(&original, &entries()[29]);
    // The entries' commit, and then the vote's, which only the closing commit follows.
    for block in [at / BLOCK, at / BLOCK + 1] {
        let fs = copy_of(&original);
        fs.damage(&path, |bytes| bytes[block * BLOCK..][..BLOCK].fill(0)).unwrap();
        assert_eq!(harm(&fs).await, Harm::Refused(path.clone()));
    }
}

#[tokio::test(start_paused = true)]
async fn losing_both_copies_of_an_index_fails_reads_and_keeps_the_vote() {
    let fs = populated().await;
    let (path, at) = find_body(&fs, &entries()[2]);
    fs.damage(&path, |bytes| bytes[at + 1100..].fill(0)).unwrap();
    let group = open(&fs).unwrap().group(1);
    assert!(matches!(group.read(0..1, 0).await, Err(ReadError::IndexDamaged { file }) if file == path));
    assert_eq!(group.vote(), Some(VOTE));
    assert_eq!(group.read(29..30, 0).await.unwrap(), entries()[29..]);
}

#[tokio::test(start_paused = true)]
async fn bad_body_in_the_final_commit_stays_in_doubt_until_it_is_cleared() {
    let mut fs = SimulatedFileSystem::new(1);
    let log = open(&fs).unwrap();
    let written: Vec<_> = (0..5).map(|index| entry(index, 500)).collect();
    write(&log.group(1), written[..2].to_vec()).await;
    log.group(2).append(vec![entry(0, 10)], drop).await.unwrap();
    write(&log.group(1), written[2..].to_vec()).await;
    fs = fs.reboot();
    damage_body(&fs, &written[0]);
    damage_body(&fs, &written[3]);

    for _ in 0..2 {
        let log = open(&fs).unwrap();
        let group = log.group(1);
        assert_eq!((group.doubtful_from(), log.group(2).doubtful_from()), (Some(3), None));
        assert_eq!(group.last_id(), Some(id(4)));
        assert_eq!(group.read(1..5, usize::MAX).await.unwrap(), written[1..3]);
        assert!(matches!(group.read(3..5, usize::MAX).await, Err(ReadError::Damaged(bad)) if bad == id(3)));
        fs = fs.reboot();
    }

    let group = open(&fs).unwrap().group(1);
    assert!(matches!(group.repair(id(3), written[4].body.clone()).await, Err(LogError::WrongCopy(_))));
    assert!(matches!(group.repair(id(5), written[3].body.clone()).await, Err(LogError::NoSuchEntry(_))));
    group.repair(id(3), written[3].body.clone()).await.unwrap();
    group.repair(id(0), written[0].body.clone()).await.unwrap();
    group.clear_doubt().await.unwrap();

    let group = open(&fs.reboot()).unwrap().group(1);
    assert_eq!((group.doubtful_from(), read_all(&group).await), (None, written));
}

#[tokio::test(start_paused = true)]
async fn damaged_body_can_be_repaired_before_sealing_and_after_a_rewrite() {
    let fs = SimulatedFileSystem::new(1);
    let log = open(&fs).unwrap();
    let (group, written) = (log.group(1), [entry(0, 700), entry(1, 900)]);
    write(&group, written.clone()).await;
    write(&log.group(2), [entry(9, 9000)]).await;
    written.iter().for_each(|entry| damage_body(&fs, entry));
    assert!(matches!(group.read(0..2, 0).await, Err(ReadError::Damaged(_))));
    group.repair(id(0), written[0].body.clone()).await.unwrap();

    log.remove_group(2).await.unwrap();
    tokio::time::sleep(Duration::from_secs(20)).await;
    assert_eq!(log.stats().rewritten_bytes, 1600);
    assert_eq!(read_all(&group).await, written[..1]);
    group.repair(id(1), written[1].body.clone()).await.unwrap();
    assert_eq!(read_all(&open(&fs.reboot()).unwrap().group(1)).await, written);
}

#[tokio::test(start_paused = true)]
async fn repair_during_a_rewrite_is_not_lost() {
    let fs = SimulatedFileSystem::new(1);
    let log = open(&fs).unwrap();
    let (group, written) = (log.group(1), [entry(0, 4500), entry(1, 4500), entry(2, 1500)]);
    group.append(written.to_vec(), drop).await.unwrap();
    write(&log.group(2), [entry(9, 9000), entry(10, 2000)]).await;
    damage_body(&fs, &written[0]);
    log.remove_group(2).await.unwrap();

    // Waking at each of the keeper's ticks and then yielding lets this task run between two of its steps.
    'waiting: loop {
        tokio::time::sleep(Duration::from_millis(1)).await;
        for _ in 0..4 {
            if log.stats().rewritten_bytes > 0 {
                break 'waiting;
            }
            tokio::task::yield_now().await;
        }
    }
    assert_eq!(log.stats().rewritten_bytes, 4500, "the damaged body is copied, and the rest is not");
    group.repair(id(0), written[0].body.clone()).await.unwrap();
    tokio::time::sleep(Duration::from_secs(30)).await;
    assert_eq!(files(&fs, "-1.seg").len(), 1);
    assert_eq!(read_all(&group).await, written);
}

/// Makes an envelope at the start of `bytes` say format 2, as a later release would write it.
fn raise_version(bytes: &mut [u8]) {
    bytes[12..16].copy_from_slice(&2u32.to_le_bytes());
    let len = u64::from_le_bytes(bytes[16..24].try_into().unwrap()) as usize;
    let checksum = crc32fast::hash(&bytes[12..24 + len]);
    bytes[8..12].copy_from_slice(&checksum.to_le_bytes());
}

#[tokio::test(start_paused = true)]
async fn newer_format_is_told_apart_from_damage() {
    let original = populated().await;
    for path in [Path::new(DIR).join("manifest"), files(&original, ".seg").pop().unwrap()] {
        let fs = copy_of(&original);
        fs.damage(&path, |bytes| raise_version(bytes)).unwrap();
        assert!(matches!(open(&fs), Err(OpenError::NewerFormat { file, found: 2, supported: 1 }) if file == path));
    }
    original.damage(&Path::new(DIR).join("identity.side"), |bytes| raise_version(bytes)).unwrap();
    let loaded = open(&original).unwrap().load_file("identity").await;
    assert!(matches!(loaded, Err(LogError::NewerFormat { found: 2, supported: 1, .. })));
}
