//! The commands in the control group's log. They are stored, so new variants go at the end.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::access::{AccessKey, Policy};
use crate::board::BoardCommand;
use crate::placement::{Member, ReplicaId};
use crate::rebalance::Move;
use crate::reshard::Step;
use crate::stream::{Mode, Tags};
use crate::{GroupId, NodeId, ShardId};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Proposed {
    /// Random, and the same on each retry, so that the command takes effect once.
    pub request: u128,
    /// The proposing leader's limit. It travels with the command so that all replicas decide alike.
    pub shard_limit: u32,
    pub command: Command,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Command {
    Join(Member),
    CreateStream(NewStream),
    /// With `id`, the command does not touch a later stream of the same name.
    Stream {
        name: String,
        id: Option<u64>,
        command: StreamCommand,
    },
    SetThroughputCommitment(bool),
    CreateKey(AccessKey),
    /// From a server's configuration. It counts only if the cluster has no admin key.
    SeedKey(AccessKey),
    RevokeKey(String),
    Drain {
        node: NodeId,
        draining: bool,
    },
    RemoveNode(NodeId),
    /// From the control leader. A move that has become impossible is left out.
    BeginMoves(Vec<Move>),
    /// From the control leader: these groups have committed these voters, in the order of their slots.
    FinishMoves(Vec<(GroupId, Vec<ReplicaId>)>),
    Board(BoardCommand),
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum StreamCommand {
    Change(StreamChange),
    /// Fails while consumers are registered, unless `with_consumers`.
    Delete {
        with_consumers: bool,
    },
    Reshard(Vec<Step>),
    SetShardCount(u32),
    RegisterConsumer {
        name: String,
        tags: Tags,
    },
    /// With `created_ms`, the command does not touch a later consumer of the same name.
    Consumer {
        name: String,
        created_ms: Option<u64>,
        change: ConsumerChange,
    },
    /// From the control leader: the closing shards are sealed and their children take writes.
    FinishRound(Vec<Closed>),
    /// From the control leader: drop the closed shards that had expired by this time.
    ExpireShards {
        now_ms: u64,
    },
    /// From the control leader: every shard of a deleting stream is sealed.
    Remove,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum ConsumerChange {
    Deregister,
    Tags(TagChange),
    Policy(Option<Policy>),
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Closed {
    pub shard: ShardId,
    pub end_index: u64,
    pub closed_ms: u64,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct NewStream {
    pub name: String,
    pub shards: Option<u32>,
    /// Without a mode, the stream is provisioned if `shards` is given.
    pub settings: StreamChange,
}

/// Settings to change, all or none.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct StreamChange {
    pub mode: Option<Mode>,
    pub retention_seconds: Option<u64>,
    pub max_record_bytes: Option<u32>,
    pub limit_scale: Option<f64>,
    pub warm_throughput_mib: Option<u32>,
    pub spread_records: Option<bool>,
    pub enable_shard_metrics: BTreeSet<String>,
    pub disable_shard_metrics: BTreeSet<String>,
    /// Starts encryption under that name for the master key, or stops it.
    pub encryption_key: Option<Option<String>>,
    /// Filled in by the control leader when encryption starts.
    pub data_key: Option<Vec<u8>>,
    pub policy: Option<Option<Policy>>,
    pub tags: TagChange,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct TagChange {
    pub set: Tags,
    pub remove: Vec<String>,
}
