//! The catalogue: the control group's state, and the rules by which commands change it.

mod command;
mod nodes;
mod resharding;
mod streams;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub use command::{Closed, Command, ConsumerChange, NewStream, Proposed, StreamChange, StreamCommand, TagChange};

use crate::access::Keyring;
use crate::board::{Board, BoardCommand, BoardRow};
use crate::outcomes::Outcomes;
use crate::placement::{Member, Placement, Seating};
use crate::stream::Stream;
use crate::{CONTROL_GROUP, Error, GroupId, Result};

/// Everything in the catalogue that belongs to no one stream.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Cluster {
    pub seating: Arc<Seating>,
    /// The control group's voters. Every other node follows it as a learner, so no tenure applies.
    pub control: Placement,
    pub last_group: GroupId,
    pub last_stream_id: u64,
    /// AWS's account setting that unlocks warm throughput: since when it is on.
    pub throughput_commitment_ms: Option<u64>,
    outcomes: Outcomes,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Catalog {
    /// The log index of the last command that was not the board's.
    pub revision: u64,
    pub cluster: Cluster,
    pub keyring: Arc<Keyring>,
    pub streams: BTreeMap<Arc<str>, Arc<Stream>>,
    pub board: Board,
}

/// A piece of the catalogue as it is stored. New kinds of state become new variants.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Row {
    Cluster { revision: u64, cluster: Cluster },
    Stream(Arc<Stream>),
    Keyring(Arc<Keyring>),
    Board(BoardRow),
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
        let seating = Arc::new(Seating::founded(founders));
        let control = Placement { slots: seating.place(CONTROL_GROUP), moving: None };
        Self { cluster: Cluster { seating, control, ..Cluster::default() }, ..Self::default() }
    }

    pub fn stream(&self, name: &str) -> Result<&Arc<Stream>> {
        self.streams.get(name).ok_or_else(|| Error::stream_not_found(name))
    }

    pub fn open_shard_count(&self) -> u32 {
        self.streams.values().map(|stream| stream.open_shards().count() as u32).sum()
    }

    pub fn outcome(&self, request: u128) -> Option<&Result<()>> {
        self.board.head.outcomes.of(request).or_else(|| self.cluster.outcomes.of(request))
    }

    /// Applies the command at log index `index`. One that fails changes nothing but the record of outcomes.
    pub fn apply(&mut self, index: u64, now_ms: u64, proposed: Proposed) {
        self.board.head.revision = index;
        if !matches!(proposed.command, Command::Board(_)) {
            self.revision = index;
        }
        if self.outcome(proposed.request).is_some() {
            return;
        }
        let context = Context { now_ms, shard_limit: proposed.shard_limit };
        let outcome = match proposed.command {
            Command::Board(command) => return self.apply_to_board(proposed.request, now_ms, command),
            Command::Join(member) => self.change_seating(|seating, _| seating.join(member)),
            Command::Drain { node, draining } => self.change_seating(|seating, _| seating.drain(node, draining)),
            Command::RemoveNode(node) => self.remove_node(node),
            Command::BeginMoves(moves) => {
                self.begin_moves(&moves);
                Ok(())
            }
            Command::FinishMoves(voters) => {
                self.finish_moves(voters);
                Ok(())
            }
            Command::CreateStream(new) => self.create_stream(new, context),
            Command::Stream { name, id, command } => self.change_stream(&name, id, command, context),
            Command::CreateKey(key) => self.change_keyring(|keyring| keyring.create(key)),
            Command::RevokeKey(id) => self.change_keyring(|keyring| keyring.revoke(&id)),
            Command::SeedKey(key) => self.change_keyring(|keyring| {
                keyring.seed(key);
                Ok(())
            }),
            Command::SetThroughputCommitment(on) => {
                let since = &mut self.cluster.throughput_commitment_ms;
                *since = on.then(|| since.unwrap_or(now_ms));
                Ok(())
            }
        };
        self.cluster.outcomes.record(proposed.request, outcome);
    }

    fn apply_to_board(&mut self, request: u128, now_ms: u64, command: BoardCommand) {
        let stream = |name: &str, id| {
            let found = self.streams.get(name).filter(|stream| stream.id == id && !stream.deleting);
            found.map(|stream| &**stream).ok_or_else(|| Error::stream_not_found(name))
        };
        let outcome = self.board.apply(now_ms, command, stream);
        self.board.head.outcomes.record(request, outcome);
    }

    fn change_keyring(&mut self, change: impl FnOnce(&mut Keyring) -> Result<()>) -> Result<()> {
        let mut keyring = Keyring::clone(&self.keyring);
        change(&mut keyring)?;
        keyring.revision = self.revision;
        self.keyring = Arc::new(keyring);
        Ok(())
    }

    /// The rows that differ from `old`, by key; `None` removes one.
    pub fn rows_since(&self, old: &Self) -> Vec<(String, Option<Row>)> {
        let stream_key = |name: &str| format!("stream/{name}");
        let cluster = Row::Cluster { revision: self.revision, cluster: self.cluster.clone() };
        let mut rows = vec![("cluster".to_owned(), Some(cluster))];
        if self.keyring.revision != old.keyring.revision {
            rows.push(("keyring".to_owned(), Some(Row::Keyring(self.keyring.clone()))));
        }
        for (name, stream) in &self.streams {
            if !old.streams.get(name).is_some_and(|before| Arc::ptr_eq(before, stream)) {
                rows.push((stream_key(name), Some(Row::Stream(stream.clone()))));
            }
        }
        let removed = old.streams.keys().filter(|name| !self.streams.contains_key(*name));
        rows.extend(removed.map(|name| (stream_key(name), None)));
        rows.extend(self.board.rows_since(&old.board).into_iter().map(|(key, row)| (key, row.map(Row::Board))));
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
                Row::Keyring(keyring) => catalog.keyring = keyring,
                Row::Board(row) => catalog.board.restore(row),
                Row::Stream(stream) => drop(catalog.streams.insert(stream.name.as_str().into(), stream)),
            }
        }
        catalog
    }
}
