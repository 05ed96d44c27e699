//! Carries openraft's calls over the links that all groups share.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use bytes::Bytes;
use futures::future::BoxFuture;
use futures::stream::{BoxStream, Fuse};
use futures::{FutureExt, Stream, StreamExt};
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::RPCOption;
use openraft::raft::{
    AppendEntriesRequest, AppendResult, SnapshotResponse, TransferLeaderRequest, TransferLeaderResponse, VoteRequest,
    VoteResponse,
};
use openraft::{EmptyNode, RaftNetworkFactory, RaftNetworkV2};
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::{Instant, timeout, timeout_at};
use tristream_model::placement::{ReplicaId, node_of};
use tristream_raft_log::Entry;
use tristream_raft_log::raft::{self, Snapshot, TypeConfig, Vote};

use super::Role;
use super::pacing::BACKLOG_AGE_MS;
use crate::cluster::Link;
use crate::messages::{Answer, Payload, RaftRequest, Refusal, Reply, Request, WireEntry};

type Append = AppendEntriesRequest<TypeConfig>;
type Called<T> = Result<T, RPCError<TypeConfig>>;

const APPENDS_IN_FLIGHT: usize = 4;
/// An unanswered append blocks purging, so a peer that takes longer is cut off.
const APPEND_DEADLINE: Duration = Duration::from_secs(15);
/// A message with nothing but the commit index waits this long for an entry to travel with.
const COMMIT_HOLD: Duration = Duration::from_millis(20);
/// Replication to a peer that is down sleeps this long at a time, and wakes when it returns.
const PEER_WAIT: Duration = Duration::from_secs(2);

pub(super) struct Dialer(pub Arc<Role>);

impl RaftNetworkFactory<TypeConfig> for Dialer {
    type Network = Route;

    async fn new_client(&mut self, target: ReplicaId, _: &EmptyNode) -> Route {
        Route { role: self.0.clone(), target, heartbeats: false }
    }

    async fn new_heartbeat_client(&mut self, target: ReplicaId, _: &EmptyNode) -> Route {
        Route { role: self.0.clone(), target, heartbeats: true }
    }
}

/// From one replica to another of its group.
pub(super) struct Route {
    role: Arc<Role>,
    target: ReplicaId,
    heartbeats: bool,
}

impl Route {
    async fn call(&self, request: RaftRequest) -> Answer {
        let call =
            self.role.around.cluster.call(node_of(self.target), Request::Raft(self.role.group, self.target, request));
        timeout(APPEND_DEADLINE, call).await.unwrap_or(Err(Refusal::Lost))
    }

    async fn ask_for_vote(&self, request: RaftRequest) -> Called<VoteResponse<TypeConfig>> {
        match self.call(request).await {
            Ok(Reply::Voted(response)) => Ok(response),
            other => Err(unreachable(other).into()),
        }
    }

    async fn link(&self) -> Called<Arc<Link>> {
        let cluster = &self.role.around.cluster;
        let deadline = Instant::now() + if self.heartbeats { Duration::ZERO } else { PEER_WAIT };
        let mut peers = cluster.watch_peers();
        loop {
            if let Some(link) = cluster.link(node_of(self.target)) {
                return Ok(link);
            }
            if self.heartbeats || timeout_at(deadline, peers.changed()).await.is_err() {
                return Err(unreachable(Err(Refusal::Unreachable)).into());
            }
        }
    }
}

/// One run of appends over one link.
struct Replication {
    link: Arc<Link>,
    role: Arc<Role>,
    target: ReplicaId,
    heartbeats: bool,
    has_subscribers: AtomicBool,
}

impl Replication {
    /// The next request worth sending. A later request always carries an earlier one's commit index.
    async fn next(&self, requests: &mut Fuse<impl Stream<Item = Append> + Unpin>, is_first: bool) -> Option<Append> {
        let mut request = requests.next().await?;
        if !is_first && request.entries.is_empty() && !self.has_subscribers.load(Ordering::Relaxed) {
            let deadline = Instant::now() + COMMIT_HOLD;
            while request.entries.is_empty()
                && let Ok(Some(later)) = timeout_at(deadline, requests.next()).await
            {
                request = later;
            }
        }
        Some(request)
    }

    async fn reserve(&self, request: Append) -> (RaftRequest, Option<OwnedSemaphorePermit>) {
        let (mut bytes, mut newest_ms) = (0, 0);
        let entries = request.entries.into_iter().map(raft::to_stored).map(|Entry { id, time_ms, kind, body }| {
            (bytes, newest_ms) = (bytes + body.len(), newest_ms.max(time_ms));
            WireEntry { id, time_ms, kind, body: Payload::new(body) }
        });
        let (vote, previous, committed) = (request.vote, request.prev_log_id, request.leader_commit);
        let request = RaftRequest::Append { vote, previous, committed, entries: entries.collect() };
        let around = &self.role.around;
        if bytes > 0 && newest_ms + BACKLOG_AGE_MS < around.cluster.now_ms() {
            let pause = around.pacer.charge(bytes);
            if !pause.is_zero() {
                tokio::time::sleep(pause).await;
            }
        }
        let window = self.link.replication_window.clone();
        (request, window.acquire_many_owned(bytes.min(16 << 20) as u32).await.ok())
    }

    /// Sends at once, which keeps the requests in order.
    fn send(
        self: Arc<Self>,
        request: RaftRequest,
        permit: Option<OwnedSemaphorePermit>,
    ) -> impl Future<Output = Called<AppendResult<TypeConfig>>> {
        let connection = if self.heartbeats { &self.link.prompt } else { &self.link.bulk };
        let answer = connection.call(Request::Raft(self.role.group, self.target, request));
        async move {
            let answer = timeout(APPEND_DEADLINE, answer).await.unwrap_or_else(|_| {
                self.link.bulk.close();
                Err(Refusal::Lost)
            });
            drop(permit);
            match answer {
                Ok(Reply::Appended { result, has_subscribers }) => {
                    self.has_subscribers.store(has_subscribers, Ordering::Relaxed);
                    Ok(result.into())
                }
                other => Err(unreachable(other).into()),
            }
        }
    }
}

impl RaftNetworkV2<TypeConfig> for Route {
    type SnapshotData = Bytes;

    async fn append_entries(&mut self, request: Append, option: RPCOption) -> Called<AppendResult<TypeConfig>> {
        let mut results = RaftNetworkV2::stream_append(self, futures::stream::iter([request]), option).await?;
        results.next().await.unwrap_or_else(|| Err(unreachable(Err(Refusal::Lost)).into()))
    }

    fn stream_append<'s, S>(
        &'s mut self,
        requests: S,
        _: RPCOption,
    ) -> BoxFuture<'s, Called<BoxStream<'s, Called<AppendResult<TypeConfig>>>>>
    where
        S: Stream<Item = Append> + Send + Unpin + 'static,
    {
        async move {
            let (link, role, target, heartbeats) =
                (self.link().await?, self.role.clone(), self.target, self.heartbeats);
            let run = Arc::new(Replication { link, role, target, heartbeats, has_subscribers: AtomicBool::new(false) });
            let sent =
                futures::stream::unfold((run, requests.fuse(), true), |(run, mut requests, is_first)| async move {
                    let request = run.next(&mut requests, is_first).await?;
                    let (request, permit) = run.reserve(request).await;
                    Some((run.clone().send(request, permit), (run, requests, false)))
                });
            Ok(sent.buffered(APPENDS_IN_FLIGHT).boxed())
        }
        .boxed()
    }

    async fn vote(&mut self, request: VoteRequest<TypeConfig>, _: RPCOption) -> Called<VoteResponse<TypeConfig>> {
        self.ask_for_vote(RaftRequest::Vote(request)).await
    }

    async fn pre_vote(&mut self, request: VoteRequest<TypeConfig>, _: RPCOption) -> Called<VoteResponse<TypeConfig>> {
        self.ask_for_vote(RaftRequest::PreVote { request, follows: self.role.allegiance().follows() }).await
    }

    async fn full_snapshot(
        &mut self,
        vote: Vote,
        snapshot: Snapshot,
        _cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<TypeConfig>, StreamingError<TypeConfig>> {
        let _ = self.link().await;
        match self.call(RaftRequest::Snapshot { vote, meta: Box::new(snapshot.meta), data: snapshot.snapshot }).await {
            Ok(Reply::SnapshotInstalled(vote)) => Ok(SnapshotResponse::new(vote)),
            other => Err(unreachable(other).into()),
        }
    }

    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<TypeConfig>,
        _: RPCOption,
    ) -> Called<TransferLeaderResponse<TypeConfig>> {
        match self.call(RaftRequest::Transfer(request)).await {
            Ok(Reply::Transferred(response)) => Ok(response),
            other => Err(unreachable(other).into()),
        }
    }
}

fn unreachable(answer: Answer) -> Unreachable<TypeConfig> {
    Unreachable::new(&answer.err().unwrap_or(Refusal::Lost))
}
