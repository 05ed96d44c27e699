//! The openraft adapters.

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;

use bytes::Bytes;
use futures::future::BoxFuture;
use futures::{FutureExt, TryStreamExt};
use openraft::storage::{RaftLogReader, RaftLogStorage, RaftSnapshotBuilder, RaftStateMachine};
use openraft::testing::log::{StoreBuilder, Suite};
use openraft::{EntryPayload, StorageError};
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tristream_raft_log::fs::SimulatedFileSystem;
use tristream_raft_log::raft::{
    Host, LogId, LogStore, Machine, Membership, RaftEntry, SnapshotMeta, StateMachine, StoredMembership, TypeConfig,
    Vote, bootstrap, from_stored, log_id, read_repaired, to_stored,
};
use tristream_raft_log::{Body, Entry, EntryId, ReadError};

use crate::support::{damage_body, entry, id, noise, open, read_all, write};

/// A node whose peers hold `copies`.
struct Peers {
    copies: Vec<Entry>,
    votes: Mutex<Vec<Vote>>,
    cold_reads: Arc<Semaphore>,
}

fn peers(copies: Vec<Entry>) -> Arc<Peers> {
    Arc::new(Peers { copies, votes: Mutex::default(), cold_reads: Arc::new(Semaphore::new(1)) })
}

impl Host for Peers {
    fn vote_saved(&self, vote: &Vote) {
        self.votes.lock().push(*vote);
    }

    fn fetch(&self, id: EntryId) -> BoxFuture<'_, io::Result<Body>> {
        let copy = self.copies.iter().find(|entry| entry.id == id).map(|entry| entry.body.clone());
        std::future::ready(copy.ok_or_else(|| io::ErrorKind::NotFound.into())).boxed()
    }

    fn cold_read_permit(&self) -> BoxFuture<'_, Option<OwnedSemaphorePermit>> {
        self.cold_reads.clone().acquire_owned().map(Result::ok).boxed()
    }

    fn for_apply(&self, entry: Entry) -> Entry {
        Entry { body: entry.body.slice(0..64).map_or(entry.body.clone(), Body::from), ..entry }
    }
}

#[derive(Default)]
struct Applied(Mutex<SnapshotMeta>);

impl Machine for Applied {
    fn applied(&self) -> (Option<LogId>, StoredMembership) {
        let meta = self.0.lock().clone();
        (meta.last_log_id, meta.last_membership)
    }

    fn apply(&self, entries: Vec<RaftEntry>) -> BoxFuture<'_, io::Result<()>> {
        let mut meta = self.0.lock();
        for entry in entries {
            meta.last_log_id = Some(entry.log_id);
            if let EntryPayload::Membership(membership) = entry.payload {
                meta.last_membership = StoredMembership::new(Some(entry.log_id), membership);
            }
        }
        std::future::ready(Ok(())).boxed()
    }

    fn snapshot(&self) -> Option<(SnapshotMeta, Bytes)> {
        let meta = self.0.lock().clone();
        meta.last_log_id.map(|last| (meta, noise(last.index, 50)))
    }

    fn install<'a>(&'a self, meta: &'a SnapshotMeta, _data: Bytes) -> BoxFuture<'a, io::Result<()>> {
        *self.0.lock() = meta.clone();
        std::future::ready(Ok(())).boxed()
    }
}

struct Stores;

impl StoreBuilder<TypeConfig, LogStore, StateMachine> for Stores {
    async fn build(&self) -> Result<((), LogStore, StateMachine), StorageError<TypeConfig>> {
        let group = open(&SimulatedFileSystem::new(1)).unwrap().group(1);
        Ok(((), LogStore::new(group.clone(), peers(Vec::new())), StateMachine::new(group, Arc::<Applied>::default())))
    }
}

#[tokio::test(start_paused = true)]
async fn passes_the_openraft_storage_suite() {
    Suite::test_all(Stores).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn bootstrap_writes_the_founders_once_and_a_saved_vote_is_durable() {
    let fs = SimulatedFileSystem::new(1);
    let group = open(&fs).unwrap().group(1);
    bootstrap(&group, [1, 2, 3].into()).await.unwrap();
    bootstrap(&group, [4].into()).await.unwrap();
    let (host, vote) = (peers(Vec::new()), Vote::new_committed(3, 2));
    LogStore::new(group, host.clone()).save_vote(&vote).await.unwrap();
    assert_eq!(*host.votes.lock(), [vote]);

    let group = open(&fs.reboot()).unwrap().group(1);
    let mut store = LogStore::new(group.clone(), host);
    let first = EntryId { term: 0, node: 0, index: 0 };
    let payload = EntryPayload::Membership(BTreeSet::from([1, 2, 3]).into());
    assert_eq!(store.try_get_log_entries(..).await.unwrap(), [RaftEntry { log_id: log_id(first), payload }]);
    assert_eq!(store.read_vote().await.unwrap(), Some(vote));

    group.purge(first).await.unwrap();
    bootstrap(&group, [4].into()).await.unwrap();
    assert_eq!(read_all(&group).await, []);
}

#[test]
fn joint_membership_with_a_learner_survives_encoding() {
    let membership = Membership::new_with_defaults(vec![[1, 2, 3].into(), [2, 3, u64::MAX].into()], [9]);
    let original = RaftEntry { log_id: log_id(id(5)), payload: EntryPayload::Membership(membership) };
    assert_eq!(from_stored(to_stored(original.clone())).unwrap(), original);
}

#[tokio::test(start_paused = true)]
async fn damaged_entry_is_served_from_a_peer_and_repaired() {
    let fs = SimulatedFileSystem::new(1);
    let group = open(&fs).unwrap().group(1);
    let written: Vec<_> = (0..4).map(|index| entry(index, 5000)).collect();
    write(&group, written.clone()).await;
    damage_body(&fs, &written[1]);

    let mistaken = peers(vec![entry(1, 4999)]);
    assert!(matches!(read_repaired(&group, &*mistaken, 1..4, 0).await, Err(ReadError::Damaged(_))));

    let found = LogStore::new(group.clone(), peers(written.clone())).try_get_log_entries(..).await.unwrap();
    assert_eq!(found.into_iter().map(to_stored).collect::<Vec<_>>(), written);
    assert_eq!(read_all(&group).await, written);
}

#[tokio::test(start_paused = true)]
async fn replication_reads_a_mebibyte_and_holds_its_permit_as_long_as_the_bytes() {
    let group = open(&SimulatedFileSystem::new(1)).unwrap().group(1);
    write(&group, [400_000, 400_000, 1_100_000, 100].into_iter().zip(0..).map(|(len, at)| entry(at, len))).await;
    let host = peers(Vec::new());
    let mut store = LogStore::new(group, host.clone());

    let mut cold = store.limited_get_log_entries(0, 4).await.unwrap();
    assert_eq!(cold.len(), 2);
    let bytes = to_stored(cold.remove(1)).body.slice(5..10);
    drop(cold);
    assert_eq!(host.cold_reads.available_permits(), 0);
    assert_eq!(store.limited_get_log_entries(3, 4).await.unwrap().len(), 1, "a cached read needs no permit");
    drop(bytes);
    assert_eq!(store.limited_get_log_entries(2, 4).await.unwrap().len(), 1);

    let for_apply: Vec<_> = store.entries_stream(..).await.try_collect().await.unwrap();
    assert_eq!(for_apply.into_iter().map(|entry| to_stored(entry).body.len()).collect::<Vec<_>>(), [64; 4]);
}

#[tokio::test(start_paused = true)]
async fn installed_snapshot_is_durable_and_an_older_build_does_not_replace_it() {
    let fs = SimulatedFileSystem::new(1);
    let applied = Arc::<Applied>::default();
    let mut machine = StateMachine::new(open(&fs).unwrap().group(1), applied.clone());
    assert!(machine.try_create_snapshot_builder(false).await.is_none());
    applied.apply(vec![from_stored(entry(3, 0)).unwrap()]).await.unwrap();
    let mut slow_builder = machine.try_create_snapshot_builder(false).await.unwrap();

    let last_membership = StoredMembership::new(Some(log_id(id(2))), BTreeSet::from([1, 2]).into());
    let meta = SnapshotMeta { last_log_id: Some(log_id(id(9))), last_membership };
    machine.install_snapshot(&meta, noise(9, 100)).await.unwrap();
    assert_eq!(slow_builder.build_snapshot().await.unwrap().meta, meta);

    let mut machine = StateMachine::new(open(&fs.reboot()).unwrap().group(1), applied);
    let snapshot = machine.get_current_snapshot().await.unwrap().unwrap();
    assert_eq!((snapshot.meta, snapshot.snapshot), (meta, noise(9, 100)));
}
