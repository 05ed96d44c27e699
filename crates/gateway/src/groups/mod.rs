//! Consumer groups. The control group decides who holds each shard; a member's gateway reads its
//! shards for it, and passes on its checkpoints.

mod holding;
mod kcl;
mod report;
mod session;

use std::sync::Arc;

use bytes::Bytes;
use tristream_model::access::Right;
use tristream_model::board::{BoardCommand, GroupCommand, GroupKey, Lease, Origin, check_group_name, is_managed};
use tristream_model::catalog::Command;
use tristream_model::{Error, ErrorKind, Result, SequenceNumber, ShardId, Start};
use tristream_node::messages::{Query, Reply};

pub use report::{GroupReport, ShardReport};

use crate::directory::Routes;
use crate::read::{Page, ShardReader};
use crate::{Gateway, deadline};

#[derive(Debug, Clone)]
pub struct JoinRequest {
    pub stream: String,
    pub group: String,
    pub member: Option<String>,
    /// Where a new group begins. With `None`, the group must exist.
    pub start: Option<Start>,
    pub lease_ms: u32,
    /// The pages of one shard that may await a credit; `None` if the member gives no credits.
    pub window_pages: Option<u32>,
    pub stop_at_tip: bool,
}

#[derive(Debug)]
pub enum MemberMessage {
    Checkpoint(CheckpointRequest),
    Credit { shard: ShardId, epoch: u64, pages: u32 },
    Heartbeat,
}

#[derive(Debug)]
pub struct CheckpointRequest {
    pub id: u64,
    pub shard: ShardId,
    pub epoch: u64,
    /// The last record that is processed, or a continuation. `None` keeps the stored checkpoint.
    pub through: Option<SequenceNumber>,
    /// The last processed record inside it, if the others are not.
    pub inner: Option<u32>,
    pub state: Bytes,
    pub release: bool,
}

#[derive(Debug)]
pub enum GroupEvent {
    Joined { member: String, lease_ms: u32 },
    Assigned { shard: ShardId, epoch: u64, checkpoint: Option<SequenceNumber>, skip_inner: u32, state: Bytes },
    Page(Page),
    Revoked { shard: ShardId, epoch: u64 },
    Lost { shard: ShardId, epoch: u64 },
    Checkpointed { shard: ShardId, id: u64, outcome: Result<()> },
    Heartbeat,
    AtTip,
}

/// A group that the caller may use, whether or not it exists.
#[derive(Clone)]
struct Handle {
    gateway: Gateway,
    routes: Arc<Routes>,
    key: GroupKey,
}

impl Gateway {
    /// It does nothing if the group exists.
    pub async fn create_group(&self, stream: &str, group: &str, start: Start) -> Result<()> {
        self.group_to_change(stream, group).await?.create(start).await
    }

    pub async fn reset_group(&self, stream: &str, group: &str, start: Start) -> Result<()> {
        let handle = self.group_to_change(stream, group).await?;
        let command = match start {
            Start::At(number) | Start::After(number) => {
                // The read refuses a position beyond the shard's end, which would stall the group.
                ShardReader::new(self, handle.routes.clone(), number.shard, start)?.page(0, 1, true, false).await?;
                let position = number.position;
                let gap = if start == Start::At(number) { position.gap_before() } else { position.gap_after() };
                GroupCommand::Rewind(number.shard, gap)
            }
            _ => GroupCommand::Reset(handle.origin(start).await?),
        };
        handle.manage(command).await
    }

    pub async fn delete_group(&self, stream: &str, group: &str) -> Result<()> {
        self.group_to_change(stream, group).await?.manage(GroupCommand::Delete).await
    }

    async fn group(&self, stream: &str, name: &str) -> Result<Handle> {
        check_group_name(name)?;
        let routes = self.current_routes(Right::Read, stream, deadline()).await?;
        Ok(Handle { gateway: self.clone(), key: GroupKey { stream: routes.stream.id, name: name.into() }, routes })
    }

    async fn group_to_change(&self, stream: &str, name: &str) -> Result<Handle> {
        let handle = self.group(stream, name).await?;
        if is_managed(name) && !self.is_admin_of(&handle.routes.stream) {
            let message = format!("group {name} belongs to a pipeline; only an admin of stream {stream} may change it");
            return Err(Error::new(ErrorKind::PermissionDenied, message));
        }
        Ok(handle)
    }
}

impl Handle {
    async fn command(&self, command: GroupCommand) -> Result<Reply> {
        let (stream, key) = (self.routes.stream.name.clone(), self.key.clone());
        self.gateway.commit(Command::Board(BoardCommand::Group { stream, key, command })).await
    }

    /// For a command that someone may mean for a KCL application.
    async fn manage(&self, command: GroupCommand) -> Result<()> {
        match self.command(command).await {
            Err(error) if error.kind == ErrorKind::NotFound && self.kcl_application().await?.is_some() => {
                Err(Error::invalid(format!(
                    "{} is a KCL application: stop its workers and delete its tables with DynamoDB's DeleteTable",
                    self.key.name
                )))
            }
            outcome => outcome.map(drop),
        }
    }

    async fn create(&self, start: Start) -> Result<()> {
        if !matches!(self.gateway.shared.query(Query::Group(self.key.clone())).await?, Reply::Group(..)) {
            self.command(GroupCommand::Create(self.origin(start).await?)).await?;
        }
        Ok(())
    }

    async fn origin(&self, start: Start) -> Result<Origin> {
        let Self { gateway, routes, .. } = self;
        match start {
            Start::At(_) | Start::After(_) => Err(Error::invalid("a group begins at oldest, latest or a time")),
            Start::Latest => {
                let positions = gateway.tips(routes, None).await?.iter().map(|tip| (tip.shard, tip.position)).collect();
                Ok(Origin { not_before_ms: 0, positions })
            }
            _ => {
                let reader = ShardReader::new(gateway, routes.clone(), routes.shard_at(0).0, start)?;
                Ok(Origin { not_before_ms: reader.not_before_ms, positions: Vec::new() })
            }
        }
    }

    /// `None` if the shard has none yet.
    fn checkpoint_of(&self, shard: ShardId, lease: &Lease) -> Option<SequenceNumber> {
        let position = lease.checkpoint.position;
        (position != Default::default()).then(|| self.routes.stream.sequence_number(shard, position))
    }
}

/// Where reading goes on.
fn start_after(checkpoint: Option<SequenceNumber>, not_before_ms: u64) -> Start {
    checkpoint.map_or(Start::Time(not_before_ms), Start::After)
}
