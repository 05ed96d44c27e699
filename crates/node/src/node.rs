//! A node's parts, and its life from opening its folder to handing over.

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures::future::join_all;
use parking_lot::{Mutex, RwLock};
use tokio::runtime::Handle;
use tokio::sync::{Notify, Semaphore, watch};
use tokio::time::Instant;
use tristream_metrics::History;
use tristream_model::board::Session;
use tristream_model::catalog::Catalog;
use tristream_model::placement::{ReplicaId, ZONES};
use tristream_model::scaling::ScalingRules;
use tristream_model::stream::Stream;
use tristream_model::throttle::Bucket;
use tristream_model::{CONTROL_GROUP, Error, ErrorKind, GroupId, NodeId};
use tristream_raft_log::fs::FileSystem;
use tristream_raft_log::{Execution, Log, LogError, OpenError, ReadError};

use crate::Clock;
use crate::cluster::Cluster;
use crate::duties;
use crate::encryption::Key;
use crate::folder::{Folder, Opened};
use crate::identity::Identity;
use crate::replica::{Replica, Surroundings};
use crate::shard::ShardReplica;
use crate::transport::{Incoming, Network};

/// Batches that wait at this node's leaders.
const PUT_BUDGET_BYTES: usize = 96 << 20;
const PAGES_AT_ONCE: usize = 8;
/// With more busy shards than this, puts gather while their shard waits its turn, and share an entry.
const ROUNDS_PER_THREAD: usize = 24;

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
    /// Needed to write and read encrypted streams. Replication and retention work without it.
    pub master_key: Option<Key>,
    /// Puts are refused while the disk has less free space than this.
    pub disk_reserve_bytes: u64,
    /// How often the whole log is read, to find and repair bit rot.
    pub scrub_every: Duration,
}

impl NodeOptions {
    /// Whether the node runs in a simulation: on one thread, and with no file outside `file_system`.
    pub(crate) fn is_simulated(&self) -> bool {
        self.log.execution == Execution::Inline
    }

    pub(crate) async fn blocking<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> io::Result<T> {
        if self.is_simulated() { Ok(work()) } else { Ok(tokio::task::spawn_blocking(work).await?) }
    }
}

/// How a node of a three-zone cluster reaches the others.
pub struct Peering {
    pub zone: String,
    /// The peer addresses of the three founders, or of any nodes of a cluster that exists.
    pub join: Vec<String>,
    /// Where the others reach this node, if `join` does not list it.
    pub advertise: Option<String>,
    pub network: Arc<dyn Network>,
    pub incoming: Incoming,
}

/// Why a node cannot start, or had to stop.
#[derive(Debug, Clone, thiserror::Error)]
pub enum NodeError {
    /// The flags do not fit the data folder or the cluster.
    #[error("{0}")]
    Misconfigured(String),
    /// Votes or log ids are lost. A node of a cluster heals from this when it is started again.
    #[error("{0}")]
    Damaged(String),
    #[error("this node has been removed from the cluster, or replaced; empty its data folder to join as a new one")]
    Retired,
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
    /// Its watchers are not woken by changes to the board, which has `board_changed`.
    pub catalog: watch::Sender<Arc<Catalog>>,
    pub board_changed: watch::Sender<()>,
    /// On the control leader: when each member of a consumer group was last renewed.
    pub members_heard: Mutex<HashMap<Session, Instant>>,
    pub control: OnceLock<Arc<Replica>>,
    pub shards: RwLock<BTreeMap<GroupId, Arc<ShardReplica>>>,
    pub put_budget: Arc<Semaphore>,
    pub page_turns: Semaphore,
    pub round_turns: Semaphore,
    /// Wakes the task that keeps each group's members right.
    pub replicas_changed: Notify,
    pub replicas_behind: AtomicU32,
    pub history: Arc<tokio::sync::Mutex<History>>,
    /// Until then, saving the history would overwrite what the file holds.
    pub history_loaded: AtomicBool,
    /// Bytes of aggregates that may be opened to look for misrouted records.
    pub audit_allowance: Mutex<Bucket>,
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

    /// The replicas that should be the group's voters, the preferred leader first.
    pub fn placement(&self, catalog: &Catalog, replica: &Replica) -> Vec<ReplicaId> {
        match replica.group {
            CONTROL_GROUP => catalog.cluster.seating.replicas_in(&catalog.cluster.control.slots),
            _ => replica.role.placed_replicas(&catalog.cluster.seating),
        }
    }

    /// Has the next start rebuild this node from the other zones, if there are any.
    pub async fn give_up_folder(&self, why: String) -> NodeError {
        if self.cluster.zones() < ZONES {
            return NodeError::Damaged(why);
        }
        match Folder::new(&self.options).condemn(&self.options).await {
            Ok(()) => NodeError::Damaged(format!(
                "{why}. Start the node again, and it copies everything from the other zones"
            )),
            Err(error) => error.into(),
        }
    }

    /// A replica that has lost a segment's index would fail at every start.
    async fn explain(&self, error: NodeError) -> NodeError {
        if let NodeError::Raft { group, .. } = error
            && let Err(ReadError::IndexDamaged { .. }) = self.log.group(group).seek_time(1).await
        {
            return self.give_up_folder(error.to_string()).await;
        }
        error
    }

    pub fn data_key(&self, stream: &Stream) -> Result<Key, Error> {
        let master_key = self.options.master_key.as_ref();
        master_key.zip(stream.data_key.as_ref()).and_then(|(master, wrapped)| master.unwrap_key(wrapped)).ok_or_else(|| {
            let (name, zone) = (&stream.name, self.identity.read().zone.clone());
            let has = if master_key.is_some() { "a different" } else { "no" };
            let message = format!("stream {name} is encrypted, and the node in zone {zone} has {has} master key; restart it with the right --master-key-file");
            Error::new(ErrorKind::MasterKeyUnavailable, message)
        })
    }

    pub fn uptime(&self) -> Duration {
        self.started.elapsed()
    }

    pub fn is_ready(&self) -> bool {
        let standing = self.cluster.news.standing();
        standing.caught_up
            && !standing.leaving
            && self.cluster.has_majority()
            && self.cluster.leader_of(CONTROL_GROUP).is_some()
            && !standing.disk_full
            && (self.identity.read().alone || self.catalog().is_in_every_zone())
    }

    /// Runs a task until the node stops. If the task fails, so does the node.
    pub fn spawn(self: &Arc<Self>, task: impl Future<Output = Result<(), NodeError>> + Send + 'static) {
        let node = self.clone();
        tokio::spawn(async move {
            if let Some(Err(error)) = node.cluster.stopped.run_until_cancelled(task).await {
                let error = node.explain(error).await;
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
        let zone = peering.as_ref().map(|peering| peering.zone.clone());
        let Opened { log, identity, seating } = Folder::new(&options).open(&options, zone.as_deref()).await?;
        let cluster = Cluster::new(
            options.clock.clone(),
            seating.unwrap_or_default(),
            Some(identity.zone.clone()),
            Some(identity.node),
        );
        let node = Arc::new(Core {
            id: identity.node,
            options,
            log,
            around: Arc::new(Surroundings::new(cluster.clone())),
            cluster,
            identity: RwLock::new(identity),
            catalog: watch::Sender::default(),
            board_changed: watch::Sender::new(()),
            members_heard: Mutex::default(),
            control: OnceLock::new(),
            shards: RwLock::default(),
            put_budget: Arc::new(Semaphore::new(PUT_BUDGET_BYTES)),
            page_turns: Semaphore::new(PAGES_AT_ONCE),
            round_turns: Semaphore::new(ROUNDS_PER_THREAD * Handle::current().metrics().num_workers()),
            replicas_changed: Notify::new(),
            replicas_behind: AtomicU32::new(0),
            history: Arc::default(),
            history_loaded: AtomicBool::new(false),
            audit_allowance: Mutex::default(),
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
        // Now, because the other nodes may be stopping too.
        tokio::join!(self.0.cluster.report_at_exit(), duties::leading::leave(&self.0));
    }

    pub async fn stop(&self) {
        let node = &self.0;
        node.cluster.report_at_exit().await;
        node.cluster.stop();
        join_all(node.all_replicas().iter().map(|replica| replica.stop())).await;
        if let Err(error) = duties::checkpoints::save(node).await {
            tracing::warn!(%error, "cannot save the checkpoints; the next start replays more of the log");
        }
        duties::history::save(node).await;
        node.log.close().await;
    }
}
