//! A node's parts, and its life from opening its folder to handing over.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures::future::join_all;
use parking_lot::RwLock;
use tokio::sync::{Semaphore, watch};
use tokio::time::Instant;
use tristream_model::catalog::Catalog;
use tristream_model::scaling::ScalingRules;
use tristream_model::{CONTROL_GROUP, GroupId, NodeId};
use tristream_raft_log::fs::FileSystem;
use tristream_raft_log::{Log, LogError, OpenError};

use crate::Clock;
use crate::cluster::Cluster;
use crate::duties;
use crate::identity::Identity;
use crate::replica::{Replica, Surroundings};
use crate::shard::ShardReplica;
use crate::transport::{Incoming, Network};

/// Batches that wait at this node's leaders.
const PUT_BUDGET_BYTES: usize = 96 << 20;
const PAGES_AT_ONCE: usize = 8;
const COLD_READS_AT_ONCE: usize = 8;

pub struct NodeOptions {
    pub data_dir: PathBuf,
    pub file_system: Arc<dyn FileSystem>,
    pub log: tristream_raft_log::Options,
    pub clock: Clock,
    /// Only for showing in the cluster's status.
    pub client_address: String,
    /// Open shards in the whole cluster.
    pub shard_limit: u32,
    pub scaling: ScalingRules,
}

/// How a node of a three-zone cluster reaches the others.
pub struct Peering {
    pub zone: String,
    /// The peer addresses of all three nodes, this one's too.
    pub join: Vec<String>,
    pub network: Arc<dyn Network>,
    pub incoming: Incoming,
}

/// Why a node cannot start, or had to stop.
#[derive(Debug, Clone, thiserror::Error)]
pub enum NodeError {
    /// The flags do not fit the data folder or the cluster.
    #[error("{0}")]
    Misconfigured(String),
    #[error(transparent)]
    Open(Arc<OpenError>),
    #[error(transparent)]
    Log(Arc<LogError>),
    #[error("cannot use the data folder: {0}")]
    Io(Arc<io::Error>),
    #[error("Raft group {group} has failed: {reason}")]
    Raft { group: GroupId, reason: String },
}

impl NodeError {
    pub(crate) fn raft(group: GroupId, reason: impl ToString) -> Self {
        Self::Raft { group, reason: reason.to_string() }
    }
}

impl From<LogError> for NodeError {
    fn from(error: LogError) -> Self {
        Self::Log(Arc::new(error))
    }
}

impl From<io::Error> for NodeError {
    fn from(error: io::Error) -> Self {
        Self::Io(Arc::new(error))
    }
}

/// What a node's tasks share.
pub(crate) struct Core {
    pub id: NodeId,
    pub options: NodeOptions,
    pub log: Log,
    pub cluster: Arc<Cluster>,
    pub around: Arc<Surroundings>,
    pub identity: RwLock<Identity>,
    pub catalog: watch::Sender<Arc<Catalog>>,
    pub control: OnceLock<Arc<Replica>>,
    pub shards: RwLock<BTreeMap<GroupId, Arc<ShardReplica>>>,
    pub put_budget: Arc<Semaphore>,
    pub page_turns: Semaphore,
    pub disk_full: AtomicBool,
    pub replicas_behind: AtomicU32,
    failure: watch::Sender<Option<NodeError>>,
    started: Instant,
}

impl Core {
    pub fn catalog(&self) -> Arc<Catalog> {
        self.catalog.borrow().clone()
    }

    pub fn watch_catalog(&self) -> watch::Receiver<Arc<Catalog>> {
        self.catalog.subscribe()
    }

    pub fn control(&self) -> Option<&Arc<Replica>> {
        self.control.get()
    }

    pub fn shard(&self, group: GroupId) -> Option<Arc<ShardReplica>> {
        self.shards.read().get(&group).cloned()
    }

    pub fn all_shards(&self) -> Vec<Arc<ShardReplica>> {
        self.shards.read().values().cloned().collect()
    }

    pub fn replica(&self, group: GroupId) -> Option<Arc<Replica>> {
        match group {
            CONTROL_GROUP => self.control().cloned(),
            _ => self.shards.read().get(&group).map(|shard| shard.replica.clone()),
        }
    }

    /// The control group's first.
    pub fn all_replicas(&self) -> Vec<Arc<Replica>> {
        let shards = self.shards.read();
        self.control().into_iter().chain(shards.values().map(|shard| &shard.replica)).cloned().collect()
    }

    /// The nodes that should hold the group's replicas, the preferred leader first.
    pub fn placement(&self, catalog: &Catalog, group: GroupId) -> Vec<NodeId> {
        match group {
            CONTROL_GROUP => catalog.nodes_in(&catalog.control_seats()),
            _ => self.shard(group).map(|shard| catalog.nodes_in(&shard.seats)).unwrap_or_default(),
        }
    }

    pub fn uptime(&self) -> Duration {
        self.started.elapsed()
    }

    pub fn is_disk_full(&self) -> bool {
        self.disk_full.load(Ordering::Relaxed)
    }

    pub fn is_ready(&self) -> bool {
        let standing = self.cluster.news.standing();
        standing.caught_up
            && !standing.leaving
            && self.cluster.has_majority()
            && self.cluster.leader_of(CONTROL_GROUP).is_some()
    }

    /// Runs a task until the node stops. If the task fails, so does the node.
    pub fn spawn(self: &Arc<Self>, task: impl Future<Output = Result<(), NodeError>> + Send + 'static) {
        let node = self.clone();
        tokio::spawn(async move {
            if let Some(Err(error)) = node.cluster.stopped.run_until_cancelled(task).await {
                node.failure.send_if_modified(|failure| failure.is_none() && failure.replace(error).is_none());
            }
        });
    }
}

/// A running node.
pub struct Node(Arc<Core>);

impl Node {
    /// Opens the data folder. Founding, joining and catching up go on in the background.
    /// Without `peering` the node runs alone and keeps one copy.
    pub async fn start(options: NodeOptions, peering: Option<Peering>) -> Result<Self, NodeError> {
        let (file_system, dir, log_options) =
            (options.file_system.clone(), options.data_dir.join("log"), options.log.clone());
        let opening = tokio::task::spawn_blocking(move || Log::open(file_system, &dir, log_options));
        let log = opening.await.map_err(io::Error::from)?.map_err(|error| NodeError::Open(Arc::new(error)))?;
        let identity = duties::founding::load_identity(&log, &options.data_dir, peering.as_ref()).await?;

        let zones = peering.as_ref().map_or(1, |peering| peering.join.len());
        let cluster = Cluster::new(options.clock.clone(), zones, Some(identity.zone.clone()), Some(identity.node));
        let cold_reads = Arc::new(Semaphore::new(COLD_READS_AT_ONCE));
        let node = Arc::new(Core {
            id: identity.node,
            options,
            log,
            around: Arc::new(Surroundings { id: identity.node, cluster: cluster.clone(), cold_reads }),
            cluster,
            identity: RwLock::new(identity),
            catalog: watch::Sender::default(),
            control: OnceLock::new(),
            shards: RwLock::default(),
            put_budget: Arc::new(Semaphore::new(PUT_BUDGET_BYTES)),
            page_turns: Semaphore::new(PAGES_AT_ONCE),
            disk_full: AtomicBool::new(false),
            replicas_behind: AtomicU32::new(0),
            failure: watch::Sender::new(None),
            started: Instant::now(),
        });
        node.spawn(duties::run(node.clone(), peering));
        Ok(Self(node))
    }

    /// For a gateway in the same process.
    pub fn cluster(&self) -> Arc<Cluster> {
        self.0.cluster.clone()
    }

    /// Whether the node takes writes and its replicas have caught up.
    pub fn is_ready(&self) -> bool {
        self.0.is_ready()
    }

    /// Resolves when the node cannot go on. The process should then exit without handing over.
    pub async fn failed(&self) -> NodeError {
        let mut failure = self.0.failure.subscribe();
        loop {
            if let Some(error) = failure.borrow_and_update().clone() {
                return error;
            }
            tokio::select! {
                error = self.0.log.failed() => return error.into(),
                _ = failure.changed() => {}
            }
        }
    }

    /// Gives the groups that this node leads to the other zones. It goes on serving meanwhile.
    pub async fn hand_over(&self) {
        duties::leading::leave(&self.0).await;
    }

    pub async fn stop(&self) {
        let node = &self.0;
        node.cluster.stop();
        join_all(node.all_replicas().iter().map(|replica| replica.stop())).await;
        if let Err(error) = duties::checkpoints::save(node).await {
            tracing::warn!(%error, "cannot save the checkpoints; the next start replays more of the log");
        }
        node.log.close().await;
    }
}
