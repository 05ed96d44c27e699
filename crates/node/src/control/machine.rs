//! Applies the control group's log to the catalogue.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::FutureExt;
use futures::future::BoxFuture;
use openraft::EntryPayload;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::task::spawn_blocking;
use tokio::time::Instant;
use tristream_model::catalog::{Catalog, Row};
use tristream_model::encoding;
use tristream_raft_log::GroupLog;
use tristream_raft_log::raft::{LogId, Machine, RaftEntry, SnapshotMeta, StoredMembership, entry_id};

use super::store::{Progress, Store};
use crate::cluster::Cluster;
use crate::node::Core;

/// The store only saves replaying the log, so checkpoints need not each reach it.
const STORE_BOARD_EVERY: Duration = Duration::from_secs(1);

/// The store, with the catalogue that it holds.
type StoreHolding = (Store, Arc<Catalog>);

pub(crate) struct ControlMachine {
    /// Changes together with `progress`, under its lock.
    catalog: watch::Sender<Arc<Catalog>>,
    board_changed: watch::Sender<()>,
    progress: Mutex<Progress>,
    cluster: Arc<Cluster>,
    /// `None` in a simulation, and once a write to it has failed.
    store: Arc<Mutex<Option<StoreHolding>>>,
    stored_at: Mutex<Instant>,
}

impl ControlMachine {
    /// The node's catalogue holds the founded state, and is kept up to date from here on.
    pub async fn open(node: &Core, log: GroupLog) -> io::Result<Self> {
        let (dir, catalog, cluster) =
            (node.options.data_dir.join("catalog"), node.catalog.clone(), node.cluster.clone());
        // openraft would purge the log up to an applied entry that it lacks.
        let is_in_log = move |applied: &LogId| log.id_at(applied.index) == Some(entry_id(applied));
        let (store, stored) = match node.options.is_simulated() {
            true => (None, None),
            false => spawn_blocking(move || Store::open(&dir, is_in_log))
                .await?
                .map(|(store, stored)| (Some(store), stored))?,
        };
        let (progress, stored) = stored.map(|(progress, stored)| (progress, Arc::new(stored))).unwrap_or_default();
        if progress.applied.is_some() {
            cluster.learn_seating(&stored.cluster.seating);
            catalog.send_replace(stored.clone());
        }
        Ok(Self {
            catalog,
            board_changed: node.board_changed.clone(),
            stored_at: Mutex::new(Instant::now()),
            cluster,
            progress: Mutex::new(progress),
            store: Arc::new(Mutex::new(store.map(|store| (store, stored)))),
        })
    }

    async fn publish(&self, catalog: Catalog, progress: Progress) -> io::Result<()> {
        let catalog = Arc::new(catalog);
        self.cluster.learn_seating(&catalog.cluster.seating);
        self.cluster.learn_keyring(catalog.keyring.clone(), false);
        let beyond_board = {
            let mut current = self.progress.lock();
            current.clone_from(&progress);
            self.catalog.send_if_modified(|old| std::mem::replace(old, catalog.clone()).revision != catalog.revision)
        };
        self.board_changed.send_replace(());
        let store = self.store.clone();
        let is_due = beyond_board || self.stored_at.lock().elapsed() >= STORE_BOARD_EVERY;
        if !is_due || store.try_lock().is_some_and(|slot| slot.is_none()) {
            return Ok(());
        }
        *self.stored_at.lock() = Instant::now();
        let storing = spawn_blocking(move || {
            let mut slot = store.lock();
            let Some((mut store, stored)) = slot.take() else { return };
            match store.write(catalog.rows_since(&stored), &progress) {
                Ok(()) => *slot = Some((store, catalog)),
                // On a full disk, deletions must go on. The next start replays what is missing.
                Err(error) => tracing::warn!(%error, "cannot store the catalogue; keeping it in memory"),
            }
        });
        Ok(storing.await?)
    }
}

impl Machine for ControlMachine {
    fn applied(&self) -> (Option<LogId>, StoredMembership) {
        let Progress { applied, membership } = self.progress.lock().clone();
        (applied, membership)
    }

    fn apply(&self, entries: Vec<RaftEntry>) -> BoxFuture<'_, io::Result<()>> {
        async move {
            let (mut catalog, mut progress) = (Catalog::clone(&self.catalog.borrow()), self.progress.lock().clone());
            for RaftEntry { log_id, payload } in entries {
                match payload {
                    EntryPayload::Blank => {}
                    EntryPayload::Normal(proposal) => {
                        catalog.apply(log_id.index, proposal.time_ms, encoding::decode(&proposal.body.to_bytes())?);
                    }
                    EntryPayload::Membership(members) => {
                        progress.membership = StoredMembership::new(Some(log_id), members)
                    }
                }
                progress.applied = Some(log_id);
            }
            self.publish(catalog, progress).await
        }
        .boxed()
    }

    fn snapshot(&self) -> Option<(SnapshotMeta, Bytes)> {
        let progress = self.progress.lock();
        let meta = SnapshotMeta { last_log_id: Some(progress.applied?), last_membership: progress.membership.clone() };
        Some((meta, encoding::encode(&self.catalog.borrow().rows()).into()))
    }

    fn install<'a>(&'a self, meta: &'a SnapshotMeta, data: Bytes) -> BoxFuture<'a, io::Result<()>> {
        async move {
            let catalog = encoding::decode::<Vec<Row>>(&data)?.into_iter().collect();
            self.publish(catalog, Progress { applied: meta.last_log_id, membership: meta.last_membership.clone() })
                .await
        }
        .boxed()
    }
}
