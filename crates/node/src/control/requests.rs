//! The control leader's answers to commands and queries.

use std::ops::Bound;
use std::time::Duration;

use bytes::Bytes;
use tristream_model::access::{Rule, Subject, authorise};
use tristream_model::catalog::{Command, NewStream, Proposed, StreamCommand};
use tristream_model::stream::{Mode, Stream};
use tristream_model::{Error, ErrorKind, encoding};
use tristream_raft_log::raft::Proposal;

use super::board;
use crate::encryption::Key;
use crate::messages::{Answer, Overview, Query, Refusal, Reply, Request};
use crate::node::Core;

/// How long a command waits for the other nodes to apply it.
const SPREAD_WAIT: Duration = Duration::from_millis(500);
const COMMIT_WAIT: Duration = Duration::from_secs(5);

impl Core {
    /// Answers with the stream that the command was about, if there is one afterwards.
    pub async fn command(&self, request: u128, mut command: Command) -> Answer {
        if let Command::Board(command) = command {
            return self.command_board(request, command).await;
        }
        if let Command::CreateStream(NewStream { settings: change, .. })
        | Command::Stream { command: StreamCommand::Change(change), .. } = &mut command
            && matches!(change.encryption_key, Some(Some(_)))
        {
            change.data_key = Some(self.shared_master_key().await?.wrap_new_key()?);
        }
        let name = match &command {
            Command::CreateStream(new) => Some(new.name.clone()),
            Command::Stream { name, .. } => Some(name.clone()),
            _ => None,
        };
        let revision = self.commit(request, command).await?;
        let stream = name.and_then(|name| self.catalog().streams.get(name.as_str()).cloned());
        // Nodes notice a gateway's stale description only once they have applied the change themselves.
        self.cluster.ask_all(SPREAD_WAIT, || Request::AwaitCatalog { revision }).await;
        Ok(stream.map_or(Reply::Done, Reply::Stream))
    }

    /// Any node may come to lead a shard, so all must be able to unwrap its key.
    async fn shared_master_key(&self) -> Result<&Key, Refusal> {
        let refuse = |why| {
            Error::new(
                ErrorKind::MasterKeyUnavailable,
                format!("cannot encrypt: {why}; give every node the same --master-key-file"),
            )
        };
        let key = self.options.master_key.as_ref().ok_or_else(|| refuse("a node has no master key"))?;
        for node in self.cluster.nodes_up() {
            let status = self.cluster.call(node, Request::Status).await.map_err(|_| Refusal::Busy)?;
            if !matches!(status, Reply::Status(status) if status.master_key_fingerprint == Some(key.fingerprint())) {
                return Err(refuse("the nodes do not all have the same master key").into());
            }
        }
        Ok(key)
    }

    /// For the control leader's own commands.
    pub(super) async fn commit_to(&self, stream: &Stream, command: StreamCommand) -> Result<u64, Refusal> {
        self.commit(fastrand::u128(..), Command::Stream { name: stream.name.clone(), id: Some(stream.id), command })
            .await
    }

    /// Returns the command's log index.
    pub(super) async fn commit(&self, request: u128, command: Command) -> Result<u64, Refusal> {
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
            Query::Streams { after, limit, seen_by } => {
                let may_describe = |id: &String, stream: &Stream| {
                    let asked = catalog.keyring.keys.get(id).zip(Rule::of("DescribeStream"));
                    asked.is_some_and(|(key, rule)| authorise(key, rule, Subject::Stream(stream, None)).is_ok())
                };
                let later = catalog.streams.range::<str, _>((Bound::Excluded(after.as_str()), Bound::Unbounded));
                let mut seen = later
                    .map(|(_, stream)| stream)
                    .filter(|stream| seen_by.as_ref().is_none_or(|id| may_describe(id, stream)));
                Reply::Streams {
                    streams: seen.by_ref().take(limit as usize).cloned().collect(),
                    more: seen.next().is_some(),
                }
            }
            Query::Keyring { known } if known == Some(catalog.keyring.revision) => Reply::Done,
            Query::Keyring { .. } => Reply::Keyring(catalog.keyring.clone()),
            Query::Overview => self.overview(),
            Query::Groups(stream) => {
                Reply::Groups(catalog.board.groups_of(stream).map(|(key, it)| (key.name.clone(), it.clone())).collect())
            }
            Query::GroupKeys => Reply::GroupKeys(catalog.board.groups().map(|(key, _)| key.clone()).collect()),
            Query::Group(key) => board::describe_group(&catalog.board, &key),
            Query::Items(keys) => board::items(&catalog.board, keys),
            Query::ItemsFrom(key) => board::items_from(&catalog.board, key),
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
            moving_groups: catalog.placements().filter(|(_, placement)| placement.moving.is_some()).count() as u32,
            leaderless_shards: shards.filter(|shard| self.cluster.leader_of(shard.group).is_none()).count() as u32,
        }))
    }
}
