//! One replica of one Raft group: what the control group and the shards have in common.

mod network;
mod pacing;
mod repair;
mod role;
mod voting;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use openraft::async_runtime::WatchReceiver;
use openraft::errors::{ClientWriteError, ForwardReason};
use openraft::raft::{AppendEntriesRequest, WriteOption};
use openraft::{Config, RaftLogReader, RaftMetrics, ReadPolicy, SnapshotPolicy};
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::time::{Instant, timeout};
use tristream_model::placement::ReplicaId;
use tristream_model::{CONTROL_GROUP, GroupId};
use tristream_raft_log::raft::{self, LogStore, Machine, Proposal, Raft, Snapshot, StateMachine, TypeConfig};
use tristream_raft_log::{Entry, GroupLog, ReadError};

pub(crate) use repair::{copy_of, drop_unrepaired, settle_doubt};
pub(crate) use role::Role;

use crate::cluster::Cluster;
use crate::messages::{Answer, RaftRequest, Refusal, Reply, Request, WireEntry};
use crate::node::NodeError;

/// How long openraft's leader lease lasts, and so how long a leader waits for a majority to confirm it.
const LEASE: Duration = Duration::from_millis(1_000);
/// How long a follower waits to catch up for a read, before the caller had better ask the leader.
const CATCH_UP_WAIT: Duration = Duration::from_millis(500);
/// A subscriber asks again well within this time.
const SUBSCRIBER_MEMORY: Duration = Duration::from_secs(15);

const COLD_READS_AT_ONCE: usize = 8;
/// Elections, seals and changes of members go on when the disk takes nothing larger.
const SMALL_APPEND_BYTES: usize = 4096;

/// What all replicas of a node share.
pub(crate) struct Surroundings {
    pub cluster: Arc<Cluster>,
    /// Reads from disk for followers that are catching up.
    cold_reads: Arc<Semaphore>,
    pub pacer: pacing::Pacer,
    /// The disk is too full to take records even from a leader.
    pub out_of_space: AtomicBool,
    pub repaired_entries: AtomicU64,
    pub leaderships_won: AtomicU64,
}

impl Surroundings {
    pub fn new(cluster: Arc<Cluster>) -> Self {
        Self {
            cluster,
            cold_reads: Arc::new(Semaphore::new(COLD_READS_AT_ONCE)),
            pacer: pacing::Pacer::new(),
            out_of_space: AtomicBool::new(false),
            repaired_entries: AtomicU64::new(0),
            leaderships_won: AtomicU64::new(0),
        }
    }
}

pub(crate) struct Replica {
    pub group: GroupId,
    pub raft: Raft,
    pub log: GroupLog,
    pub role: Arc<Role>,
    last_subscriber: Mutex<Option<Instant>>,
}

impl Replica {
    /// Every replica starts from the same first entry, which names the `founders` as voters.
    pub async fn start(
        role: Role,
        log: GroupLog,
        founders: &[ReplicaId],
        machine: Arc<dyn Machine>,
    ) -> Result<Self, NodeError> {
        raft::bootstrap(&log, founders.iter().copied().collect()).await?;
        let (group, role) = (role.group, Arc::new(role));
        let mut store = LogStore::new(log.clone(), role.clone());
        role.restore(store.read_vote().await.map_err(|error| NodeError::raft(group, error))?);
        loop {
            let (network, machine) = (network::Dialer(role.clone()), StateMachine::new(log.clone(), machine.clone()));
            match Raft::new(role.id, config(group), network, store.clone(), machine).await {
                Ok(raft) => return Ok(Self { group, raft, log, role, last_subscriber: Mutex::new(None) }),
                Err(_) if drop_unrepaired(&role, &log).await? => {}
                Err(error) => return Err(NodeError::raft(group, error)),
            }
        }
    }

    pub async fn stop(&self) {
        let _ = self.raft.shutdown().await;
        self.role.retire();
    }

    pub fn metrics<T>(&self, look: impl FnOnce(&RaftMetrics<TypeConfig>) -> T) -> T {
        look(&self.raft.metrics().borrow_watched())
    }

    pub fn voters(&self) -> BTreeSet<ReplicaId> {
        self.raft.voter_ids().collect()
    }

    /// On the leader, unless a change of members is under way.
    pub async fn committed_voters(&self) -> Result<BTreeSet<ReplicaId>, Refusal> {
        self.confirm_leadership().await?;
        self.metrics(|metrics| match &metrics.membership_config.get_joint_config()[..] {
            [voters] if metrics.membership_config == metrics.committed_membership_config => Ok(voters.clone()),
            _ => Err(Refusal::Busy),
        })
    }

    /// Asks the leader to pass on commits at once, and not only with the next entry.
    pub fn note_subscriber(&self) {
        *self.last_subscriber.lock() = Some(Instant::now());
    }

    /// On the leader: has a majority confirm it, and returns an applied index that covers every acknowledged write.
    pub async fn confirm_leadership(&self) -> Result<u64, Refusal> {
        match timeout(5 * LEASE, self.raft.ensure_linearizable(ReadPolicy::ReadIndex)).await {
            Ok(Ok(read)) => Ok(read.index()),
            _ => Err(Refusal::NotLeader),
        }
    }

    /// On any replica: returns once it has applied every write that was acknowledged before the call.
    pub async fn catch_up(&self) -> Result<(), Refusal> {
        let asking = self.role.around.cluster.call_leader(self.group, Request::ReadIndex(self.group));
        let index = match asking.await {
            Ok(Reply::Index(index)) => index,
            _ => return Err(Refusal::NotLeader),
        };
        let mut progress = self.raft.watch_apply_progress();
        let applied = progress.wait_until(|applied| applied.is_some_and(|applied| applied.index >= index));
        match timeout(CATCH_UP_WAIT, applied).await {
            Ok(Ok(_)) => Ok(()),
            _ => Err(Refusal::Busy),
        }
    }

    /// Appends the proposals, if this node still leads in `term`, and returns the first one's
    /// index once all are applied.
    pub async fn propose(&self, term: u64, proposals: &[Proposal]) -> Result<u64, Refusal> {
        let leader = openraft::impls::leader_id_adv::LeaderId { term, node_id: self.role.id };
        let mut confirmed = false;
        loop {
            let writing = async {
                let writes = self.raft.client_write_many(proposals.iter().cloned(), WriteOption::expect_leader(leader));
                let mut results = writes.await.ok()?;
                let mut last = None;
                while let Some(result) = futures::StreamExt::next(&mut results).await {
                    last = Some(result.ok()?);
                }
                last
            };
            // A deposed leader's entries wait until someone commits or overwrites them, which may take long.
            let outcome = tokio::select! {
                biased;
                outcome = writing => outcome,
                () = self.role.term_ended(term) => None,
            };
            match outcome {
                Some(Ok(last)) => return Ok(last.log_id.index + 1 - proposals.len() as u64),
                // An idle leader sends no heartbeats, so its lease runs out.
                Some(Err(ClientWriteError::ForwardToLeader(to)))
                    if to.reason == ForwardReason::LeaseExpired && !confirmed =>
                {
                    self.confirm_leadership().await?;
                    confirmed = true;
                }
                Some(Err(ClientWriteError::ForwardToLeader(_))) => return Err(Refusal::NotLeader),
                _ => return Err(Refusal::Lost),
            }
        }
    }

    /// Reads the log, taking any damaged entry from a peer.
    pub async fn read(&self, range: std::ops::Range<u64>, max_bytes: usize) -> Result<Vec<Entry>, ReadError> {
        raft::read_repaired(&self.log, &*self.role, range, max_bytes).await
    }

    pub async fn handle(self: &Arc<Self>, request: RaftRequest) -> Answer {
        match request {
            RaftRequest::Append { vote, previous, committed, entries } => {
                let is_large = || entries.iter().map(|entry| entry.body.len()).sum::<usize>() > SMALL_APPEND_BYTES;
                if self.role.around.out_of_space.load(Ordering::Relaxed) && self.group != CONTROL_GROUP && is_large() {
                    return Err(Refusal::Busy);
                }
                let entry = |WireEntry { id, time_ms, kind, body }| {
                    raft::from_stored(Entry { id, time_ms, kind, body: body.into_body() })
                };
                let entries = entries.into_iter().map(entry).collect::<Result<_, _>>().map_err(|_| Refusal::Lost)?;
                let request = AppendEntriesRequest { vote, prev_log_id: previous, entries, leader_commit: committed };
                let result = self.raft.append_entries(request).await.map_err(stopped)?.into();
                let subscribed = self.last_subscriber.lock().is_some_and(|when| when.elapsed() < SUBSCRIBER_MEMORY);
                Ok(Reply::Appended { result, has_subscribers: subscribed || self.group == CONTROL_GROUP })
            }
            // Boxed, so that the rare requests do not make every append's future large.
            RaftRequest::PreVote { request, follows } => Box::pin(self.answer_pre_vote(request, follows)).await,
            RaftRequest::Vote(request) => Box::pin(self.answer_vote(request)).await,
            RaftRequest::Transfer(request) => {
                Box::pin(self.raft.handle_transfer_leader(request)).await.map(Reply::Transferred).map_err(stopped)
            }
            RaftRequest::Snapshot { vote, meta, data } => {
                let installing = self.raft.install_full_snapshot(vote, Snapshot { meta: *meta, snapshot: data });
                Ok(Reply::SnapshotInstalled(Box::pin(installing).await.map_err(stopped)?.vote))
            }
        }
    }
}

fn stopped(_: impl std::error::Error) -> Refusal {
    Refusal::NoReplica
}

/// No timer runs in any group: nodes watch nodes, and start the elections that are needed.
fn config(group: GroupId) -> Arc<Config> {
    let is_control = group == CONTROL_GROUP;
    Arc::new(Config {
        enable_tick: false,
        enable_heartbeat: false,
        enable_elect: false,
        enable_pre_vote: Some(true),
        enable_leader_restore: Some(false),
        election_timeout_min: LEASE.as_millis() as u64 / 2,
        election_timeout_max: LEASE.as_millis() as u64,
        heartbeat_interval: LEASE.as_millis() as u64 / 4,
        max_payload_entries: 1024,
        install_snapshot_timeout: 30_000,
        // A shard's log is its data, so only retention takes snapshots, and the log is cut right there.
        snapshot_policy: if is_control { SnapshotPolicy::LogsSinceLast(2_000) } else { SnapshotPolicy::Never },
        max_in_snapshot_log_to_keep: if is_control { 500 } else { 0 },
        purge_batch_size: 1,
        api_channel_size: Some(4096),
        notification_channel_size: Some(1024),
        backoff: Some("5ms 10ms 20ms ...500ms".into()),
        ..Config::default()
    })
}
