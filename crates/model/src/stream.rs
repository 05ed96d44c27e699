//! What the catalogue knows of a stream and its shards.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::access::Policy;
use crate::hash::HashRange;
use crate::placement::{Placement, ReplicaId};
use crate::{Error, ErrorKind, GroupId, Position, Result, SequenceNumber, ShardId};

/// What encryption calls the master key, unless the caller names it.
pub const MASTER_KEY_NAME: &str = "alias/aws/kinesis";

pub type Tags = BTreeMap<String, String>;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Mode {
    OnDemand,
    Provisioned,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Status {
    Active,
    /// Resharding; reads and writes work.
    Updating,
    Deleting,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum ShardState {
    /// A child whose parents are not yet sealed. Callers do not see it.
    Pending,
    Open,
    /// A parent that is being sealed. Callers see it as open.
    Closing,
    /// `end_index` is the log index of its seal.
    Closed {
        end_index: u64,
        closed_ms: u64,
    },
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shard {
    pub id: ShardId,
    pub group: GroupId,
    pub range: HashRange,
    /// None for a first shard, one after a split, two after a merge. They may have expired.
    pub parents: Vec<ShardId>,
    pub state: ShardState,
    pub opened_ms: u64,
    pub placement: Placement,
    /// The voters in its group's first log entry.
    pub founders: Vec<ReplicaId>,
}

impl Shard {
    /// Whether writes for its range are routed to it.
    pub fn is_open(&self) -> bool {
        matches!(self.state, ShardState::Open | ShardState::Closing)
    }

    pub fn closed_ms(&self) -> Option<u64> {
        match self.state {
            ShardState::Closed { closed_ms, .. } => Some(closed_ms),
            _ => None,
        }
    }
}

/// A registered fan-out reader of AWS's API.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Consumer {
    pub created_ms: u64,
    pub tags: Tags,
    pub policy: Option<Policy>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Stream {
    pub name: String,
    /// Greater than that of every earlier stream.
    pub id: u64,
    /// The catalogue's log index at the last change.
    pub revision: u64,
    pub created_ms: u64,
    pub deleting: bool,
    pub mode: Mode,
    pub retention_seconds: u64,
    /// What had expired when retention last changed, so that raising it brings nothing back.
    pub expired_before_ms: u64,
    pub max_record_bytes: u32,
    /// Multiplies the rate limits of a provisioned stream.
    pub limit_scale: f64,
    /// On-demand scaling never merges below this count.
    pub min_shards: u32,
    /// MiB a second that an on-demand stream keeps enough shards for.
    pub warm_throughput_mib: Option<u32>,
    /// Records go to any shard, whatever their keys.
    pub spread_records: bool,
    /// The names of the metrics that are kept for each shard.
    pub shard_metrics: BTreeSet<String>,
    /// Set while new records are encrypted: the caller's name for the master key.
    pub encryption_key: Option<String>,
    /// Wrapped by the master key. It stays after encryption stops, for the records that it covers.
    pub data_key: Option<Vec<u8>>,
    pub policy: Option<Policy>,
    pub tags: Tags,
    pub consumers: BTreeMap<String, Consumer>,
    /// In order of id.
    pub shards: Vec<Shard>,
    pub next_shard: ShardId,
    /// The number of even shards that resharding is working towards.
    pub target_shards: Option<u32>,
}

impl Stream {
    pub fn status(&self) -> Status {
        if self.deleting {
            Status::Deleting
        } else if self.shards.last().is_some_and(|shard| shard.state == ShardState::Pending) {
            Status::Updating
        } else {
            Status::Active
        }
    }

    /// Any shard, pending ones too.
    pub fn find_shard(&self, id: ShardId) -> Option<&Shard> {
        self.shards.binary_search_by_key(&id, |shard| shard.id).ok().map(|at| &self.shards[at])
    }

    /// A shard that callers can see.
    pub fn shard(&self, id: ShardId) -> Result<&Shard> {
        self.find_shard(id).filter(|shard| shard.state != ShardState::Pending).ok_or_else(|| {
            let why =
                if id < self.next_shard && self.find_shard(id).is_none() { "has expired" } else { "does not exist" };
            Error::new(ErrorKind::NotFound, format!("shard {id} of stream {} {why}", self.name))
        })
    }

    /// The shards that callers can see, open and closed, in order of id.
    pub fn visible_shards(&self) -> impl Iterator<Item = &Shard> {
        self.shards.iter().filter(|shard| shard.state != ShardState::Pending)
    }

    pub fn open_shards(&self) -> impl Iterator<Item = &Shard> {
        self.shards.iter().filter(|shard| shard.is_open())
    }

    /// The open shards in order of their ranges, which tile the hash space.
    pub fn ring(&self) -> Vec<&Shard> {
        let mut ring: Vec<_> = self.open_shards().collect();
        ring.sort_unstable_by_key(|shard| shard.range.first);
        ring
    }

    pub fn children(&self, parent: ShardId) -> impl Iterator<Item = &Shard> {
        self.visible_shards().filter(move |shard| shard.parents.contains(&parent))
    }

    /// The parents of these shards, their parents, and so on, with the first that have expired.
    pub fn ancestors(&self, shards: impl Iterator<Item = ShardId>) -> BTreeSet<ShardId> {
        let (mut ancestors, mut to_visit) = (BTreeSet::new(), shards.collect::<Vec<_>>());
        while let Some(id) = to_visit.pop() {
            let parents = self.find_shard(id).into_iter().flat_map(|shard| &shard.parents);
            to_visit.extend(parents.filter(|parent| ancestors.insert(**parent)));
        }
        ancestors
    }

    /// Records that arrived before this time have expired.
    pub fn horizon_ms(&self, now_ms: u64) -> u64 {
        now_ms.saturating_sub(self.retention_seconds * 1000).max(self.expired_before_ms)
    }

    /// The factor on the shard rate limits, if the stream has any.
    pub fn rate_limits(&self) -> Option<f64> {
        (self.mode == Mode::Provisioned).then_some(self.limit_scale)
    }

    pub fn sequence_number(&self, shard: ShardId, position: Position) -> SequenceNumber {
        SequenceNumber { stream: self.id, shard, position }
    }

    pub fn starting_sequence_number(&self, shard: &Shard) -> SequenceNumber {
        self.sequence_number(shard.id, Position::default())
    }

    pub fn ending_sequence_number(&self, shard: &Shard) -> Option<SequenceNumber> {
        let ShardState::Closed { end_index, .. } = shard.state else { return None };
        Some(self.sequence_number(shard.id, Position::before_entry(end_index)))
    }

    /// The position that `number` names, if it belongs to this stream and that shard.
    pub fn position_in(&self, shard: ShardId, number: SequenceNumber) -> Result<Position> {
        let name = &self.name;
        if number.stream != self.id {
            return Err(Error::invalid(format!(
                "sequence number {number} belongs to another stream, or to an earlier one named {name}"
            )));
        }
        if number.shard != shard {
            let other = number.shard;
            return Err(Error::invalid(format!("sequence number {number} belongs to shard {other}, not to {shard}")));
        }
        Ok(number.position)
    }
}
