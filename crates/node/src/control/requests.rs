//! The control leader's answers to commands and queries.

use std::ops::Bound;
use std::time::Duration;

use bytes::Bytes;
use futures::future::join_all;
use tristream_model::catalog::{Command, Proposed, StreamCommand};
use tristream_model::encoding;
use tristream_model::stream::{Mode, Stream};
use tristream_raft_log::raft::Proposal;

use crate::messages::{Answer, Overview, Query, Refusal, Reply, Request};
use crate::node::Core;

/// How long a command waits for the other nodes to apply it.
const SPREAD_WAIT: Duration = Duration::from_millis(500);
const COMMIT_WAIT: Duration = Duration::from_secs(5);

impl Core {
    /// Answers with the stream that the command was about, if there is one afterwards.
    pub async fn command(&self, request: u128, command: Command) -> Answer {
        let name = match &command {
            Command::CreateStream(new) => Some(new.name.clone()),
            Command::Stream { name, .. } => Some(name.clone()),
            _ => None,
        };
        let revision = self.commit(request, command).await?;
        let stream = name.and_then(|name| self.catalog().streams.get(name.as_str()).cloned());
        // Nodes notice a gateway's stale description only once they have applied the change themselves.
        let spreading =
            self.cluster.nodes_up().into_iter().map(|node| self.cluster.call(node, Request::AwaitCatalog { revision }));
        let _ = tokio::time::timeout(SPREAD_WAIT, join_all(spreading)).await;
        Ok(stream.map_or(Reply::Done, Reply::Stream))
    }

    /// For the control leader's own commands.
    pub(super) async fn commit_to(&self, stream: &Stream, command: StreamCommand) -> Result<u64, Refusal> {
        self.commit(fastrand::u128(..), Command::Stream { name: stream.name.clone(), id: Some(stream.id), command })
            .await
    }

    /// Returns the command's log index.
    async fn commit(&self, request: u128, command: Command) -> Result<u64, Refusal> {
        let control = self.control().ok_or(Refusal::NoReplica)?;
        let term = control.role.leads_in().filter(|_| self.cluster.has_majority()).ok_or(Refusal::NotLeader)?;
        let body = Bytes::from(encoding::encode(&Proposed { request, shard_limit: self.options.shard_limit, command }));
        let proposal = [Proposal { time_ms: self.cluster.now_ms(), body: body.into() }];
        let index =
            tokio::time::timeout(COMMIT_WAIT, control.propose(term, &proposal)).await.map_err(|_| Refusal::Lost)??;
        self.catalog().outcome(request).ok_or(Refusal::Lost)?.clone()?;
        Ok(index)
    }

    pub async fn query(&self, query: Query) -> Answer {
        self.control().ok_or(Refusal::NoReplica)?.confirm_leadership().await?;
        let catalog = self.catalog();
        Ok(match query {
            Query::Stream { name, known } => {
                let stream = catalog.stream(&name)?;
                if known == Some((stream.id, stream.revision)) { Reply::Done } else { Reply::Stream(stream.clone()) }
            }
            Query::Streams { after, limit } => {
                let mut later = catalog.streams.range::<str, _>((Bound::Excluded(after.as_str()), Bound::Unbounded));
                let streams = later.by_ref().take(limit as usize).map(|(_, stream)| stream.clone()).collect();
                Reply::Streams { streams, more: later.next().is_some() }
            }
            Query::Overview => self.overview(),
        })
    }

    pub fn overview(&self) -> Reply {
        let catalog = self.catalog();
        let shards = catalog.streams.values().flat_map(|stream| stream.visible_shards());
        Reply::Overview(Box::new(Overview {
            cluster: catalog.cluster.clone(),
            streams: catalog.streams.len() as u32,
            on_demand_streams: catalog.streams.values().filter(|stream| stream.mode == Mode::OnDemand).count() as u32,
            open_shards: catalog.open_shard_count(),
            shard_limit: self.options.shard_limit,
            leaderless_shards: shards.filter(|shard| self.cluster.leader_of(shard.group).is_none()).count() as u32,
        }))
    }
}
