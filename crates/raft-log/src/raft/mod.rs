//! The log and the snapshots as openraft wants them.

mod codec;
mod log_store;
mod state_machine;

use std::collections::BTreeSet;
use std::fmt;

use bytes::Bytes;
use openraft::type_config::alias;
use serde::{Deserialize, Serialize};

pub use codec::{
    decode_snapshot_meta, encode_snapshot_meta, entry_id, from_stored, log_id, stored_vote, to_stored, vote,
};
pub use log_store::{Host, LogStore, read_repaired};
pub use state_machine::{Machine, SnapshotBuilder, StateMachine};

use crate::{Body, EntryId, GroupLog, LogError};

openraft::declare_raft_types!(
    pub TypeConfig: D = Proposal, R = (), NodeId = u64, Node = openraft::EmptyNode
);

pub type RaftEntry = alias::EntryOf<TypeConfig>;
pub type LogId = alias::LogIdOf<TypeConfig>;
pub type Vote = alias::VoteOf<TypeConfig>;
pub type Membership = alias::MembershipOf<TypeConfig>;
pub type StoredMembership = alias::StoredMembershipOf<TypeConfig>;
pub type SnapshotMeta = alias::SnapshotMetaOf<TypeConfig>;
pub type Snapshot = alias::SnapshotOf<TypeConfig, Bytes>;
pub type Raft = openraft::Raft<TypeConfig, StateMachine>;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Proposal {
    pub time_ms: u64,
    pub body: Body,
}

impl fmt::Display for Proposal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bytes at {} ms", self.body.len(), self.time_ms)
    }
}

/// Durably gives a new group its first entry, which names its voters. Every founder writes the same one, in place of
/// `Raft::initialize`. Does nothing to a group that has entries or has purged some.
pub async fn bootstrap(log: &GroupLog, voters: BTreeSet<u64>) -> Result<(), LogError> {
    if log.last_id().is_none() {
        let log_id = log_id(EntryId { term: 0, node: 0, index: 0 });
        let payload = openraft::EntryPayload::Membership(voters.into());
        log.append(vec![to_stored(RaftEntry { log_id, payload })], drop).await?;
    }
    log.flush().await
}
