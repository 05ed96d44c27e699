//! The catalogue: the control group's state, and the rules by which commands change it.

mod command;
mod resharding;
mod streams;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub use command::{Closed, Command, ConsumerChange, NewStream, Proposed, StreamChange, StreamCommand, TagChange};

use crate::placement::{Member, Seat, place};
use crate::stream::Stream;
use crate::{CONTROL_GROUP, Error, ErrorKind, GroupId, NodeId, Result};

/// A command that is sent again after a lost reply finds its outcome among this many.
const REMEMBERED_OUTCOMES: usize = 1024;

/// Everything in the catalogue that belongs to no one stream.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Cluster {
    pub members: BTreeMap<Seat, Member>,
    /// Ids that lost their seats. Such a node must never come back with its old votes.
    pub retired: Vec<NodeId>,
    pub last_group: GroupId,
    pub last_stream_id: u64,
    /// AWS's account setting that unlocks warm throughput: since when it is on.
    pub throughput_commitment_ms: Option<u64>,
    outcomes: VecDeque<(u128, Result<()>)>,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Catalog {
    /// The log index of the last command.
    pub revision: u64,
    pub cluster: Cluster,
    pub streams: BTreeMap<Arc<str>, Arc<Stream>>,
}

/// A piece of the catalogue as it is stored. New kinds of state become new variants.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Row {
    Cluster { revision: u64, cluster: Cluster },
    Stream(Arc<Stream>),
}

/// What a command is applied with.
#[derive(Clone, Copy)]
struct Context {
    now_ms: u64,
    shard_limit: u32,
}

impl Catalog {
    /// The state before the first command.
    pub fn founded(founders: &[Member]) -> Self {
        let members = (0..).map(Seat).zip(founders.iter().cloned()).collect();
        Self { cluster: Cluster { members, ..Cluster::default() }, ..Self::default() }
    }

    pub fn stream(&self, name: &str) -> Result<&Arc<Stream>> {
        self.streams.get(name).ok_or_else(|| Error::stream_not_found(name))
    }

    pub fn nodes_in(&self, seats: &[Seat]) -> Vec<NodeId> {
        seats.iter().filter_map(|seat| self.cluster.members.get(seat)).map(|member| member.node).collect()
    }

    pub fn control_seats(&self) -> Vec<Seat> {
        place(CONTROL_GROUP, &self.cluster.members)
    }

    pub fn open_shard_count(&self) -> u32 {
        self.streams.values().map(|stream| stream.open_shards().count() as u32).sum()
    }

    pub fn outcome(&self, request: u128) -> Option<&Result<()>> {
        self.cluster.outcomes.iter().rev().find(|(id, _)| *id == request).map(|(_, outcome)| outcome)
    }

    /// Applies the command at log index `index`. One that fails changes nothing but the record of outcomes.
    pub fn apply(&mut self, index: u64, now_ms: u64, proposed: Proposed) {
        self.revision = index;
        if self.outcome(proposed.request).is_some() {
            return;
        }
        let context = Context { now_ms, shard_limit: proposed.shard_limit };
        let outcome = match proposed.command {
            Command::Join(member) => self.join(member),
            Command::CreateStream(new) => self.create_stream(new, context),
            Command::Stream { name, id, command } => self.change_stream(&name, id, command, context),
            Command::SetThroughputCommitment(on) => {
                let since = &mut self.cluster.throughput_commitment_ms;
                *since = on.then(|| since.unwrap_or(now_ms));
                Ok(())
            }
        };
        if self.cluster.outcomes.len() == REMEMBERED_OUTCOMES {
            self.cluster.outcomes.pop_front();
        }
        self.cluster.outcomes.push_back((proposed.request, outcome));
    }

    /// Seats a node in the place of the one that had its peer address.
    fn join(&mut self, joining: Member) -> Result<()> {
        let Cluster { members, retired, .. } = &mut self.cluster;
        let refuse = |message: String| Err(Error::new(ErrorKind::Conflict, message));
        if retired.contains(&joining.node) {
            return refuse("another node has taken this node's place; empty its data folder to rejoin".into());
        }
        let Some(member) = members.values_mut().find(|member| member.peer_address == joining.peer_address) else {
            let address = joining.peer_address;
            return refuse(format!("the cluster has no node at {address}; use one of the addresses in --join"));
        };
        if member.zone != joining.zone {
            let Member { zone, peer_address, .. } = member;
            return refuse(format!("the node at {peer_address} belongs in zone {zone}; start it with --zone {zone}"));
        }
        if member.node != joining.node {
            retired.push(std::mem::replace(member, joining).node);
        }
        Ok(())
    }

    /// The rows that differ from `old`, by key; `None` removes one.
    pub fn rows_since(&self, old: &Self) -> Vec<(String, Option<Row>)> {
        let stream_key = |name: &str| format!("stream/{name}");
        let cluster = Row::Cluster { revision: self.revision, cluster: self.cluster.clone() };
        let mut rows = vec![("cluster".to_owned(), Some(cluster))];
        for (name, stream) in &self.streams {
            if !old.streams.get(name).is_some_and(|before| Arc::ptr_eq(before, stream)) {
                rows.push((stream_key(name), Some(Row::Stream(stream.clone()))));
            }
        }
        let removed = old.streams.keys().filter(|name| !self.streams.contains_key(*name));
        rows.extend(removed.map(|name| (stream_key(name), None)));
        rows
    }

    pub fn rows(&self) -> Vec<Row> {
        self.rows_since(&Self::default()).into_iter().filter_map(|(_, row)| row).collect()
    }
}

impl FromIterator<Row> for Catalog {
    fn from_iter<I: IntoIterator<Item = Row>>(rows: I) -> Self {
        let mut catalog = Self::default();
        for row in rows {
            match row {
                Row::Cluster { revision, cluster } => (catalog.revision, catalog.cluster) = (revision, cluster),
                Row::Stream(stream) => drop(catalog.streams.insert(stream.name.as_str().into(), stream)),
            }
        }
        catalog
    }
}
