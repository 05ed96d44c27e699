//! Operations on the catalogue. Each sees every change that was acknowledged before it began.

use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use tokio::time::{Instant, timeout};
use tristream_model::access::{Right, Subject};
use tristream_model::catalog::{Command, ConsumerChange, NewStream, StreamChange, StreamCommand};
use tristream_model::limits::check_name;
use tristream_model::placement::Member;
use tristream_model::reshard::Step;
use tristream_model::stream::{Status, Stream, Tags};
use tristream_model::{CONTROL_GROUP, Error, ErrorKind, NodeId, Result, ShardId};
use tristream_node::Backoff;
use tristream_node::messages::{NodeStatus, Overview, Query, Refusal, Reply, Request};

use crate::{Gateway, deadline, unavailable};

pub(crate) const CATALOGUE: &str = "the catalogue";
const MAX_LISTED_STREAMS: u32 = 1_000;
const MAX_HOT_KEYS: usize = 10;
/// How long a call waits for resharding or a deletion to finish.
const COMPLETION_WAIT: Duration = Duration::from_secs(30);
const STATUS_WAIT: Duration = Duration::from_secs(2);

#[derive(Debug, Clone)]
pub struct HotKey {
    pub partition_key: String,
    pub shard: ShardId,
    pub bytes_per_second: f64,
    /// Of the whole stream's bytes.
    pub share: f64,
}

#[derive(Debug)]
pub struct ClusterStatus {
    pub cluster_id: u128,
    pub overview: Overview,
    pub members: Vec<MemberStatus>,
}

#[derive(Debug)]
pub struct MemberStatus {
    pub member: Member,
    pub draining: bool,
    /// `None` if the node did not answer.
    pub status: Option<NodeStatus>,
}

impl Gateway {
    pub async fn create_stream(&self, new: NewStream) -> Result<Arc<Stream>> {
        check_name("stream", &new.name)?;
        self.authorise(Some(Right::Admin), Subject::Name(&new.name))?;
        let name = new.name.clone();
        match self.commit(Command::CreateStream(new)).await? {
            Reply::Stream(stream) => Ok(stream),
            _ => Err(Error::stream_not_found(&name)),
        }
    }

    /// The stream with its shards, tags and consumers.
    pub async fn describe_stream(&self, name: &str) -> Result<Arc<Stream>> {
        Ok(self.look_up(None, name, deadline()).await?.stream.clone())
    }

    /// The streams that the caller may see whose names sort after `after`, and whether there are more.
    pub async fn list_streams(&self, after: &str, limit: u32) -> Result<(Vec<Arc<Stream>>, bool)> {
        self.authorise(None, Subject::Cluster)?;
        let limit = if limit == 0 { MAX_LISTED_STREAMS } else { limit.min(MAX_LISTED_STREAMS) };
        match self
            .shared
            .query(Query::Streams { after: after.into(), limit, seen_by: self.key_id().map(str::to_owned) })
            .await?
        {
            Reply::Streams { streams, more } => Ok((streams, more)),
            other => unexpected(other),
        }
    }

    pub async fn update_stream(&self, name: &str, change: StreamChange) -> Result<Arc<Stream>> {
        self.change(name, StreamCommand::Change(change)).await
    }

    /// Returns once the name is free, or after 30 seconds; the deletion then goes on.
    pub async fn delete_stream(&self, name: &str, with_consumers: bool) -> Result<()> {
        if let Some(deleting) = self.command_stream(name, StreamCommand::Delete { with_consumers }).await? {
            let _ = self.await_change(deleting, COMPLETION_WAIT, |_| false).await;
        }
        Ok(())
    }

    /// Begins a split or a merge. See [`Gateway::await_resharding`].
    pub async fn reshard(&self, name: &str, step: Step) -> Result<Arc<Stream>> {
        self.change(name, StreamCommand::Reshard(vec![step])).await
    }

    /// Begins resharding to `count` even shards. See [`Gateway::await_resharding`].
    pub async fn set_shard_count(&self, name: &str, count: u32) -> Result<Arc<Stream>> {
        self.change(name, StreamCommand::SetShardCount(count)).await
    }

    /// The stream once its resharding is done, or as it is after `patience` (30 seconds if `None`).
    pub async fn await_resharding(&self, stream: Arc<Stream>, patience: Option<Duration>) -> Result<Arc<Stream>> {
        self.await_change(stream, patience.unwrap_or(COMPLETION_WAIT), |stream| stream.status() != Status::Updating)
            .await
    }

    pub async fn register_consumer(&self, stream: &str, name: String, tags: Tags) -> Result<Arc<Stream>> {
        self.change(stream, StreamCommand::RegisterConsumer { name, tags }).await
    }

    /// With `created_ms`, a later consumer of the same name is left alone.
    pub async fn change_consumer(
        &self,
        stream: &str,
        name: String,
        created_ms: Option<u64>,
        change: ConsumerChange,
    ) -> Result<Arc<Stream>> {
        self.change(stream, StreamCommand::Consumer { name, created_ms, change }).await
    }

    pub async fn set_throughput_commitment(&self, on: bool) -> Result<()> {
        self.authorise(Some(Right::Admin), Subject::Cluster)?;
        self.command(Command::SetThroughputCommitment(on)).await.map(drop)
    }

    /// The stream's busiest keys over the last few seconds. Keys are content, so only readers get any.
    pub async fn hot_keys(&self, stream: &Stream) -> Result<Vec<HotKey>> {
        self.authorise_on(None, stream)?;
        if !self.may_read(stream) {
            return Ok(Vec::new());
        }
        let loads = self.shared.cluster.loads(Some(&stream.name)).await.unwrap_or_default();
        let total: f64 = loads.values().map(|load| load.bytes_per_second).sum();
        let mut keys = Vec::new();
        for (shard, load) in stream.open_shards().filter_map(|shard| Some((shard.id, loads.get(&shard.group)?))) {
            keys.extend(load.hot_keys.iter().map(|(key, share)| {
                let bytes_per_second = share * load.bytes_per_second;
                HotKey { partition_key: key.clone(), shard, bytes_per_second, share: bytes_per_second / total }
            }));
        }
        keys.sort_by(|a, b| b.share.total_cmp(&a.share));
        keys.truncate(MAX_HOT_KEYS);
        Ok(keys)
    }

    /// The cluster's counts and limits, which any admitted caller may know.
    pub async fn overview(&self) -> Result<Overview> {
        match self.shared.query(Query::Overview).await? {
            Reply::Overview(overview) => Ok(*overview),
            other => unexpected(other),
        }
    }

    /// It works without a majority too, from the catalogue of any node within reach.
    pub async fn cluster_status(&self) -> Result<ClusterStatus> {
        self.authorise(Some(Right::Read), Subject::Cluster)?;
        let cluster = &self.shared.cluster;
        let ask = async |node, request| timeout(STATUS_WAIT, cluster.call(node, request)).await.ok()?.ok();
        let current =
            cluster.insist(CONTROL_GROUP, Instant::now() + STATUS_WAIT, || Request::Query(Query::Overview)).await;
        let reply = match (current, cluster.nodes_up().pop()) {
            (Err(_), Some(node)) => ask(node, Request::LastKnownOverview).await,
            (current, _) => current.ok(),
        };
        let Some(Reply::Overview(overview)) = reply else {
            return Err(unavailable("the cluster", Refusal::Unreachable));
        };
        let seating = overview.cluster.seating.clone();
        let members = seating.members.clone().into_iter().map(async |(seat, member)| {
            let status = match ask(member.node, Request::Status).await {
                Some(Reply::Status(status)) => Some(status),
                _ => None,
            };
            MemberStatus { member, draining: seating.draining.contains(&seat), status }
        });
        let members = join_all(members.collect::<Vec<_>>()).await;
        Ok(ClusterStatus { cluster_id: cluster.id().unwrap_or_default(), overview: *overview, members })
    }

    /// Has the node's replicas moved to the other nodes of its zone, or stops that.
    pub async fn drain_node(&self, node: NodeId, draining: bool) -> Result<()> {
        self.authorise(Some(Right::Admin), Subject::Cluster)?;
        self.command(Command::Drain { node, draining }).await.map(drop)
    }

    /// Only a node that has been drained can be removed. It stops when it learns of that.
    pub async fn remove_node(&self, node: NodeId) -> Result<()> {
        self.authorise(Some(Right::Admin), Subject::Cluster)?;
        self.command(Command::RemoveNode(node)).await.map(drop)
    }

    async fn change(&self, name: &str, command: StreamCommand) -> Result<Arc<Stream>> {
        self.command_stream(name, command).await?.ok_or_else(|| Error::stream_not_found(name))
    }

    async fn command_stream(&self, name: &str, command: StreamCommand) -> Result<Option<Arc<Stream>>> {
        let does = match command {
            StreamCommand::RegisterConsumer { .. }
            | StreamCommand::Consumer { change: ConsumerChange::Deregister, .. } => Right::Read,
            _ => Right::Admin,
        };
        let id = self.look_up(Some(does), name, deadline()).await?.stream.id;
        self.command(Command::Stream { name: name.into(), id: Some(id), command }).await
    }

    /// Follows the stream until it is `done`, or `patience` is over. It fails only if the stream is gone.
    async fn await_change(
        &self,
        mut stream: Arc<Stream>,
        patience: Duration,
        done: impl Fn(&Stream) -> bool,
    ) -> Result<Arc<Stream>> {
        let (until, mut backoff) = (Instant::now() + patience, Backoff::default());
        while !done(&stream) && backoff.wait(&self.shared.cluster, until).await {
            match self.shared.directory.look_up(&stream.name, until).await {
                Ok(routes) if routes.stream.id == stream.id => stream = routes.stream.clone(),
                Err(error) if error.kind != ErrorKind::NotFound => {}
                _ => return Err(Error::stream_not_found(&stream.name)),
            }
        }
        Ok(stream)
    }
}

impl crate::Shared {
    pub(crate) async fn query(&self, query: Query) -> Result<Reply> {
        let asking = self.cluster.insist(CONTROL_GROUP, deadline(), || Request::Query(query.clone()));
        asking.await.map_err(|refusal| unavailable(CATALOGUE, refusal))
    }
}

/// For a reply of the wrong kind from the control leader.
pub(crate) fn unexpected<T>(reply: Reply) -> Result<T> {
    reply.unexpected().map_err(|refusal| unavailable(CATALOGUE, refusal))
}
