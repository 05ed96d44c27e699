//! What nodes and gateways say to each other.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use openraft::raft::{
    AppendError, AppendResult, ConflictHint, TransferLeaderRequest, TransferLeaderResponse, VoteRequest, VoteResponse,
};
use serde::{Deserialize, Serialize};
use tristream_metrics::{Histogram, Metric, Points, Report, Series, Span, Subject};
use tristream_model::access::Keyring;
use tristream_model::board::{Group, GroupKey, Holdings, Item, ItemKey, Lease, Session, Space};
use tristream_model::catalog::{Cluster, Command};
use tristream_model::dedup::{Ledger, Objection, Receipts, Stamp};
use tristream_model::load::ShardLoad;
use tristream_model::placement::{ReplicaId, Seating};
use tristream_model::stream::Stream;
use tristream_model::{Error, GroupId, Members, NodeId, Position, RequestId, ShardId};
use tristream_raft_log::raft::{LogId, SnapshotMeta, TypeConfig, Vote};
use tristream_raft_log::{EntryId, EntryKind, StoredSnapshot};

use crate::transport::Message;
pub use crate::transport::Payload;

pub type Answer = Result<Reply, Refusal>;

#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    /// Answered when the peer's news has moved past version `known`, or shortly anyway.
    Ping {
        known: Option<u64>,
        seating_revision: u64,
    },
    /// To the replica with that id, and not to one that has since taken its place.
    Raft(GroupId, ReplicaId, RaftRequest),
    /// To a group's leader: its voters, once they are committed.
    Voters(GroupId),
    /// To a group's leader: how far must a replica have applied to be up to date?
    ReadIndex(GroupId),
    /// A good copy of an entry that is damaged at the caller.
    FetchEntry(GroupId, EntryId),
    /// In place of a damaged entry that has expired here.
    FetchSnapshot(GroupId),
    Put(Target, Put),
    Read(Target, Read),
    /// Answered when the shard has a record from `from` on, or is sealed, or after `wait`.
    AwaitRecords {
        target: Target,
        from: Position,
        wait: Duration,
    },
    /// To a shard's leader: take no more records.
    Seal(GroupId),
    /// To a child shard's leader, before it takes its first record.
    Open(GroupId, Box<Inheritance>),
    /// To the control leader. `id` is the same on each retry, also on a client's.
    Command {
        id: u128,
        /// For the logs.
        request: RequestId,
        command: Box<Command>,
    },
    /// To the control leader.
    Query(Query),
    AwaitCatalog {
        revision: u64,
    },
    /// Answered when the keys have moved past revision `known`, or after `wait`.
    AwaitKeyring {
        known: u64,
        wait: Duration,
    },
    /// The traffic of the shards that the node leads, of one stream or of all.
    Loads {
        stream: Option<String>,
    },
    Status,
    /// From the node's own catalogue, for when there is no control leader to ask.
    LastKnownOverview,
    /// To the control leader. It renews a member's lease, and is answered when the member's group has
    /// changed since the board's revision `known`, or with `Done` after `wait`.
    AwaitHoldings {
        stream: String,
        key: GroupKey,
        session: Session,
        known: u64,
        wait: Duration,
    },
    /// Answered when the space has been edited since revision `known`, or after `wait`.
    AwaitItems {
        space: Space,
        known: u64,
        wait: Duration,
    },
    /// To every node, for its history.
    Report(Arc<Report>),
    History {
        series: Arc<[Series]>,
        span: Span,
    },
    /// The next `limit` subjects, with the metrics that have samples since that time.
    ListSeries {
        after: Option<Subject>,
        limit: u32,
        since_ms: u64,
    },
    /// What each of the node's replicas retains, of one stream or of all.
    Stored {
        stream: Option<String>,
    },
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Reply {
    Done,
    Pong(Pong),
    Appended {
        result: Appended,
        has_subscribers: bool,
    },
    Voted(VoteResponse<TypeConfig>),
    Transferred(TransferLeaderResponse<TypeConfig>),
    SnapshotInstalled(Vote),
    Index(u64),
    Voters(BTreeSet<ReplicaId>),
    Entry(EntryCopy),
    Snapshot(Option<Box<StoredSnapshot>>),
    /// One for each batch.
    Put(Vec<PutOutcome>),
    Page(Page),
    HasNews(bool),
    Sealed {
        end_index: u64,
        legacy: Box<Inheritance>,
    },
    Stream(Arc<Stream>),
    Streams {
        streams: Vec<Arc<Stream>>,
        more: bool,
    },
    Keyring(Arc<Keyring>),
    Overview(Box<Overview>),
    Loads(Vec<(GroupId, ShardLoad)>),
    Status(NodeStatus),
    Holdings(Holdings),
    Groups(Vec<(Arc<str>, Arc<Group>)>),
    Group(Arc<Group>, Vec<(ShardId, Lease)>),
    Items(Items),
    /// The points of each series. Nothing is known of the time before `horizon_ms`.
    History {
        points: Vec<Points>,
        horizon_ms: u64,
    },
    Subjects(Vec<(Subject, Vec<Metric>)>),
    Stored(Vec<Stored>),
    GroupKeys(Vec<GroupKey>),
}

/// The bytes of keys and data that a shard's replica retains.
#[derive(Debug, Serialize, Deserialize)]
pub struct Stored {
    pub stream: Arc<str>,
    pub group: GroupId,
    pub bytes: u64,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Items {
    /// That of their space.
    pub revision: u64,
    pub items: Vec<(ItemKey, Item)>,
    pub more: bool,
}

/// Why a request was not answered. Only after `Lost` may it have had an effect.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, thiserror::Error)]
pub enum Refusal {
    #[error("it has no leader that a majority of zones follow")]
    NotLeader,
    #[error("its replica is not running yet")]
    NoReplica,
    #[error("its node is overloaded or catching up")]
    Busy,
    /// Fetch the stream's description again.
    #[error("the stream has just changed")]
    Stale,
    #[error("its node cannot be reached")]
    Unreachable,
    #[error("no majority of zones confirmed in time")]
    Lost,
    #[error(transparent)]
    Failed(#[from] Error),
}

impl Reply {
    /// For a reply of the wrong kind, which only a faulty peer sends.
    pub fn unexpected<T>(self) -> Result<T, Refusal> {
        Err(Refusal::Lost)
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Pong {
    pub time_ms: u64,
    pub version: u64,
    /// Whether `claims` replaces what the caller knew, or amends it.
    pub complete: bool,
    /// Groups with the term in which the node leads them; `None` withdraws a claim.
    pub claims: Vec<(GroupId, Option<u64>)>,
    pub standing: Standing,
    /// If it is newer than the caller's.
    pub seating: Option<Arc<Seating>>,
}

/// What a node says of its fitness to lead.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Standing {
    /// The peers that answer its pings.
    pub reaches: Vec<NodeId>,
    pub caught_up: bool,
    pub leaving: bool,
    pub disk_full: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum RaftRequest {
    Append {
        vote: Vote,
        previous: Option<LogId>,
        committed: Option<LogId>,
        entries: Vec<WireEntry>,
    },
    /// `follows` is the term and node of the candidate's present vote.
    PreVote {
        request: VoteRequest<TypeConfig>,
        follows: (u64, NodeId),
    },
    Vote(VoteRequest<TypeConfig>),
    Transfer(TransferLeaderRequest<TypeConfig>),
    Snapshot {
        vote: Vote,
        meta: Box<SnapshotMeta>,
        data: Bytes,
    },
}

/// openraft's `AppendResult`, which it does not serialise itself.
#[derive(Debug, Serialize, Deserialize)]
pub enum Appended {
    Matched(Option<LogId>),
    Conflict { log_id: LogId, hint: Option<Vec<LogId>> },
    HigherVote(Vote),
}

impl From<AppendResult<TypeConfig>> for Appended {
    fn from(result: AppendResult<TypeConfig>) -> Self {
        match result {
            Ok(matched) => Self::Matched(matched),
            Err(AppendError::Conflict { log_id, hint }) => {
                Self::Conflict { log_id, hint: hint.map(|hint| hint.log_ids) }
            }
            Err(AppendError::HigherVote(vote)) => Self::HigherVote(vote),
        }
    }
}

impl From<Appended> for AppendResult<TypeConfig> {
    fn from(appended: Appended) -> Self {
        match appended {
            Appended::Matched(matched) => Ok(matched),
            Appended::Conflict { log_id, hint } => {
                Err(AppendError::Conflict { log_id, hint: hint.map(ConflictHint::new) })
            }
            Appended::HigherVote(vote) => Err(AppendError::HigherVote(vote)),
        }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct WireEntry {
    pub id: EntryId,
    pub time_ms: u64,
    pub kind: EntryKind,
    pub body: Payload,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum EntryCopy {
    Intact(Payload),
    /// The log has been cut past that index.
    Purged,
    Lacking {
        last: Option<EntryId>,
    },
}

/// A shard, as of one revision of its stream.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Target {
    pub group: GroupId,
    pub stream: u64,
    pub revision: u64,
    /// The client's request that this serves, for the logs.
    pub request: RequestId,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Put {
    pub link: Option<ChainLink>,
    /// Of one producer, with rising counters. None is stored unless all before it are.
    pub batches: Vec<PutBatch>,
    /// The batches' records, end to end.
    pub records: Payload,
}

/// The records of one request that go to one shard.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct PutBatch {
    pub stamp: Stamp,
    /// The gateway knows that no earlier attempt of its own can have been stored.
    pub first_attempt: bool,
    pub members: Members,
    pub bytes: u32,
}

impl PutBatch {
    pub fn may_be_a_retry(&self) -> bool {
        !self.first_attempt || self.stamp.invocation.is_some_and(|invocation| invocation.is_retry)
    }
}

/// Keeps pipelined puts in order: a leader takes one only if it took the whole of the one before.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct ChainLink {
    /// Random for each run of puts from a sender.
    pub chain: u64,
    /// Counts the run's puts to this shard from 0.
    pub number: u64,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct PutOutcome {
    /// Where records of the request lie, whether stored now or earlier.
    pub receipts: Receipts,
    /// Why the batch's other records were not stored.
    pub rest: Option<Rejection>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Rejection {
    Throttled {
        retry_after: Duration,
        next_record_bytes: u32,
    },
    /// Send them to the shard's children.
    Sealed,
    /// An earlier batch of the chain is not wholly stored.
    ChainBroken,
    DiskFull,
    Objection(Objection),
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum ReadFrom {
    Oldest,
    Latest,
    Gap(Position),
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Read {
    pub from: ReadFrom,
    /// Leave out the records that arrived before this time.
    pub not_before_ms: u64,
    /// A reader from the oldest record is told if one that arrived at or after this time has expired.
    pub owed_from_ms: Option<u64>,
    /// With 0 the page only says where the read would begin.
    pub max_records: u32,
    pub max_bytes: u32,
    /// First catch up with everything that was acknowledged before now.
    pub confirm: bool,
    /// Charge the shard's read account, which only its leader keeps.
    pub metered: bool,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Page {
    pub runs: Vec<Run>,
    /// Of the records' keys and data.
    pub bytes: u64,
    /// The gap after the last record returned.
    pub next: Position,
    /// The gap after everything that the replica had applied.
    pub tip: Position,
    pub sealed: bool,
    pub lag_ms: u64,
    pub skipped_expired: bool,
}

/// Consecutive records of one entry, in the batch format.
#[derive(Debug, Serialize, Deserialize)]
pub struct Run {
    pub index: u64,
    pub offset: u32,
    pub count: u32,
    pub time_ms: u64,
    /// They are encrypted on disk, though not here.
    pub encrypted: bool,
    pub records: Payload,
}

/// What a child shard takes over from its parents.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Inheritance {
    pub ledger: Ledger,
    pub last_time_ms: u64,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Query {
    /// Answered with `Done` if the stream still has the `known` id and revision.
    Stream {
        name: String,
        known: Option<(u64, u64)>,
    },
    /// With `seen_by`, only the streams that this key may describe.
    Streams {
        after: String,
        limit: u32,
        seen_by: Option<String>,
    },
    /// Answered with `Done` if the keys still have the `known` revision.
    Keyring {
        known: Option<u64>,
    },
    Overview,
    /// Of the stream with that id.
    Groups(u64),
    /// Answered with `Done` if there is none. Its leases come without their states.
    Group(GroupKey),
    /// Those that exist.
    Items(Vec<ItemKey>),
    /// About a megabyte of a table, from that key on.
    ItemsFrom(ItemKey),
    /// Those of every stream.
    GroupKeys,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Overview {
    pub cluster: Cluster,
    pub streams: u32,
    pub on_demand_streams: u32,
    pub open_shards: u32,
    pub shard_limit: u32,
    pub leaderless_shards: u32,
    /// Groups, the catalogue's too, with a replica on its way to another node.
    pub moving_groups: u32,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct NodeStatus {
    pub client_address: String,
    pub version: String,
    pub process_id: u32,
    pub ready: bool,
    pub leads_catalog: bool,
    /// These three count shards only.
    pub replicas: u32,
    pub leaders: u32,
    pub replicas_behind: u32,
    pub disk_bytes: u64,
    pub disk_available_bytes: u64,
    pub disk_full: bool,
    /// Damaged entries that were replaced by a peer's copy, since the node started.
    pub repaired_entries: u64,
    pub leaderships_won: u64,
    /// The log's group commits, and the time that they took together.
    pub syncs: Box<Histogram>,
    pub sync_time: Duration,
    pub master_key_fingerprint: Option<u64>,
}

impl Request {
    /// Bulky traffic has a connection of its own, so that it delays neither liveness nor elections.
    pub(crate) fn is_bulky(&self) -> bool {
        matches!(
            self,
            Self::Raft(_, _, RaftRequest::Append { .. } | RaftRequest::Snapshot { .. })
                | Self::FetchEntry(..)
                | Self::FetchSnapshot(_)
                | Self::Put(..)
                | Self::Read(..)
                | Self::Seal(_)
                | Self::Open(..)
                | Self::Report(_)
                | Self::History { .. }
                | Self::ListSeries { .. }
                | Self::Stored { .. }
                | Self::Query(Query::Group(_) | Query::ItemsFrom(_))
        ) || matches!(self, Self::Command { command, .. } if matches!(**command, Command::Board(_)))
    }
}

impl Message for Request {
    fn each_payload(&mut self, mut visit: impl FnMut(&mut Payload)) {
        match self {
            Self::Raft(_, _, RaftRequest::Append { entries, .. }) => {
                entries.iter_mut().for_each(|entry| visit(&mut entry.body))
            }
            Self::Put(_, put) => visit(&mut put.records),
            _ => {}
        }
    }
}

impl Message for Answer {
    fn each_payload(&mut self, mut visit: impl FnMut(&mut Payload)) {
        match self {
            Ok(Reply::Entry(EntryCopy::Intact(body))) => visit(body),
            Ok(Reply::Page(page)) => page.runs.iter_mut().for_each(|run| visit(&mut run.records)),
            _ => {}
        }
    }
}
