//! openraft's state machine, over the node's own, with snapshots kept in the log.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use futures::future::BoxFuture;
use futures::{Stream, TryStreamExt};
use openraft::storage::{EntryResponder, RaftSnapshotBuilder, RaftStateMachine};

use super::{LogId, RaftEntry, Snapshot, SnapshotMeta, StoredMembership, TypeConfig, codec, entry_id};
use crate::{GroupLog, StoredSnapshot};

/// A group's applied state.
pub trait Machine: Send + Sync + 'static {
    fn applied(&self) -> (Option<LogId>, StoredMembership);

    /// The entries' proposers are answered after this returns.
    fn apply(&self, entries: Vec<RaftEntry>) -> BoxFuture<'_, io::Result<()>>;

    /// The state at some cut, which may be older than the last applied entry. `None` if there is nothing to save.
    fn snapshot(&self) -> Option<(SnapshotMeta, Bytes)>;

    /// The snapshot is already durable in the log.
    fn install<'a>(&'a self, meta: &'a SnapshotMeta, data: Bytes) -> BoxFuture<'a, io::Result<()>>;
}

pub struct StateMachine {
    log: GroupLog,
    machine: Arc<dyn Machine>,
}

/// Saves a snapshot that is already taken, off the task that applies entries.
pub struct SnapshotBuilder {
    log: GroupLog,
    taken: Option<(SnapshotMeta, Bytes)>,
}

impl StateMachine {
    pub fn new(log: GroupLog, machine: Arc<dyn Machine>) -> Self {
        Self { log, machine }
    }
}

async fn save(log: &GroupLog, meta: &SnapshotMeta, data: Bytes) -> io::Result<()> {
    let last = meta.last_log_id.as_ref().map(entry_id);
    Ok(log.save_snapshot(StoredSnapshot { last, meta: codec::encode_snapshot_meta(meta), data }).await?)
}

fn current(log: &GroupLog) -> io::Result<Option<Snapshot>> {
    let Some(stored) = log.snapshot() else { return Ok(None) };
    Ok(Some(Snapshot { meta: codec::decode_snapshot_meta(&stored.meta)?, snapshot: stored.data }))
}

impl RaftSnapshotBuilder<TypeConfig> for SnapshotBuilder {
    type SnapshotData = Bytes;

    /// Returns the stored snapshot instead, if that is newer.
    async fn build_snapshot(&mut self) -> io::Result<Snapshot> {
        if let Some((meta, data)) = self.taken.take() {
            save(&self.log, &meta, data).await?;
        }
        let newest = current(&self.log)?.ok_or_else(|| io::Error::other("the group has no state to snapshot"))?;
        // An installed snapshot may have overtaken this one, and openraft takes the result for durable.
        self.log.flush().await?;
        Ok(newest)
    }
}

impl RaftStateMachine<TypeConfig> for StateMachine {
    type SnapshotData = Bytes;
    type SnapshotBuilder = SnapshotBuilder;

    async fn applied_state(&mut self) -> io::Result<(Option<LogId>, StoredMembership)> {
        Ok(self.machine.applied())
    }

    async fn apply<S>(&mut self, mut stream: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<TypeConfig>>> + Unpin + Send,
    {
        let (mut entries, mut responders) = (Vec::with_capacity(stream.size_hint().0), Vec::new());
        while let Some((entry, responder)) = stream.try_next().await? {
            entries.push(entry);
            responders.extend(responder);
        }
        self.machine.apply(entries).await?;
        responders.into_iter().for_each(|responder| responder.send(()));
        Ok(())
    }

    /// openraft panics if a forced builder is refused, so that one is given, and fails if there is nothing to save.
    async fn try_create_snapshot_builder(&mut self, force: bool) -> Option<SnapshotBuilder> {
        Some(self.get_snapshot_builder().await).filter(|builder| force || builder.taken.is_some())
    }

    async fn get_snapshot_builder(&mut self) -> SnapshotBuilder {
        SnapshotBuilder { log: self.log.clone(), taken: self.machine.snapshot() }
    }

    async fn install_snapshot(&mut self, meta: &SnapshotMeta, data: Bytes) -> io::Result<()> {
        // The log first: a machine with a store of its own must never be ahead of what can rebuild it.
        save(&self.log, meta, data.clone()).await?;
        self.machine.install(meta, data).await
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<Snapshot>> {
        current(&self.log)
    }
}
