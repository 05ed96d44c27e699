//! Between openraft's types and ours. Nothing on disk depends on openraft's own serialisation.

use std::collections::BTreeSet;
use std::io;

use bytes::Bytes;
use openraft::EntryPayload;
use openraft::impls::leader_id_adv::LeaderId;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{LogId, Membership, Proposal, RaftEntry, SnapshotMeta, StoredMembership, Vote};
use crate::{Body, Entry, EntryId, EntryKind, StoredVote};

#[derive(Serialize, Deserialize)]
struct Members {
    /// Two sets during a change.
    voters: Vec<BTreeSet<u64>>,
    /// Voters and learners.
    nodes: Vec<u64>,
}

impl From<&Membership> for Members {
    fn from(membership: &Membership) -> Self {
        Self { voters: membership.get_joint_config().clone(), nodes: membership.nodes().map(|(id, _)| *id).collect() }
    }
}

impl Members {
    fn into_membership(self) -> Membership {
        Membership::new_with_defaults(self.voters, self.nodes)
    }
}

#[derive(Serialize, Deserialize)]
struct Meta {
    last: Option<EntryId>,
    membership_entry: Option<EntryId>,
    members: Members,
}

fn encode(value: &impl Serialize) -> Bytes {
    postcard::to_stdvec(value).expect("numbers and sequences of known length always encode").into()
}

fn decode<T: DeserializeOwned>(what: &str, bytes: &[u8]) -> io::Result<T> {
    postcard::from_bytes(bytes)
        .map_err(|error| io::Error::new(io::ErrorKind::InvalidData, format!("cannot decode {what}: {error}")))
}

pub fn entry_id(id: &LogId) -> EntryId {
    EntryId { term: id.leader_id.term, node: id.leader_id.node_id, index: id.index }
}

pub fn log_id(id: EntryId) -> LogId {
    LogId::new(LeaderId { term: id.term, node_id: id.node }, id.index)
}

pub fn stored_vote(vote: &Vote) -> StoredVote {
    StoredVote { term: vote.leader_id.term, node: vote.leader_id.node_id, committed: vote.committed }
}

pub fn vote(stored: StoredVote) -> Vote {
    Vote { leader_id: LeaderId { term: stored.term, node_id: stored.node }, committed: stored.committed }
}

/// Only normal entries have a time; the others get 0.
pub fn to_stored(entry: RaftEntry) -> Entry {
    let (kind, time_ms, body) = match entry.payload {
        EntryPayload::Blank => (EntryKind::Blank, 0, Body::default()),
        EntryPayload::Normal(Proposal { time_ms, body }) => (EntryKind::Normal, time_ms, body),
        EntryPayload::Membership(members) => (EntryKind::Membership, 0, encode(&Members::from(&members)).into()),
    };
    Entry { id: entry_id(&entry.log_id), time_ms, kind, body }
}

pub fn from_stored(Entry { id, time_ms, kind, body }: Entry) -> io::Result<RaftEntry> {
    let payload = match kind {
        EntryKind::Blank => EntryPayload::Blank,
        EntryKind::Normal => EntryPayload::Normal(Proposal { time_ms, body }),
        EntryKind::Membership => {
            EntryPayload::Membership(decode::<Members>("a membership", &body.to_bytes())?.into_membership())
        }
    };
    Ok(RaftEntry { log_id: log_id(id), payload })
}

pub fn encode_snapshot_meta(meta: &SnapshotMeta) -> Bytes {
    encode(&Meta {
        last: meta.last_log_id.as_ref().map(entry_id),
        membership_entry: meta.last_membership.log_id().as_ref().map(entry_id),
        members: meta.last_membership.membership().into(),
    })
}

pub fn decode_snapshot_meta(bytes: &[u8]) -> io::Result<SnapshotMeta> {
    let Meta { last, membership_entry, members } = decode("a snapshot's description", bytes)?;
    let last_membership = StoredMembership::new(membership_entry.map(log_id), members.into_membership());
    Ok(SnapshotMeta { last_log_id: last.map(log_id), last_membership })
}
