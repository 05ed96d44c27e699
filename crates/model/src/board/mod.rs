//! The board: the part of the control group's state that consumers write many times a second.
//! It holds consumer groups and small tables. A copy of it costs nothing, whatever its size.

mod balance;
mod groups;
mod items;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use imbl::OrdMap;
use imbl::ordmap::DiffItem;
use serde::{Deserialize, Serialize};

pub use groups::{
    BEATS_PER_LEASE, Checkpoint, DEFAULT_LEASE_MS, Group, GroupCommand, GroupKey, Holder, Holdings, LEASE_MS, Lease,
    MAX_GROUP_STATE_BYTES, MAX_STATE_BYTES, Mark, Member, Origin, Session, check_group_name, is_managed,
};
pub use items::{Change, Edit, Item, ItemKey, MAX_ITEM_BYTES, Space};

use crate::outcomes::Outcomes;
use crate::stream::Stream;
use crate::{Result, ShardId};

/// They are stored, so new variants go at the end.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum BoardCommand {
    Group {
        stream: String,
        key: GroupKey,
        command: GroupCommand,
    },
    /// All or none. It fails with `Conflict` if any item is not at the version that its edit expects.
    Edit(Vec<Edit>),
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Head {
    /// The log index of the last command that may have changed the board.
    pub revision: u64,
    /// The same for each [`Space`] of items.
    space_revisions: [u64; Space::COUNT],
    /// Apart from the catalogue's, which checkpoints would crowd out.
    pub(crate) outcomes: Outcomes,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Board {
    pub head: Head,
    groups: OrdMap<GroupKey, Arc<Group>>,
    /// By the id of their group. A group has one for each shard that callers can see.
    leases: OrdMap<(u64, ShardId), Lease>,
    items: OrdMap<ItemKey, Item>,
    /// These follow from the rows.
    state_bytes: usize,
    table_bytes: OrdMap<(Space, Arc<str>), usize>,
    space_bytes: [usize; Space::COUNT],
}

/// A piece of the board as it is stored.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum BoardRow {
    Head(Head),
    Group(GroupKey, Arc<Group>),
    Lease((u64, ShardId), Lease),
    Item(ItemKey, Item),
}

impl Board {
    /// `stream` finds a stream that is not being deleted. A command that fails changes nothing.
    pub(crate) fn apply<'a>(
        &mut self,
        now_ms: u64,
        command: BoardCommand,
        stream: impl Fn(&str, u64) -> Result<&'a Stream>,
    ) -> Result<()> {
        let mut draft = self.clone();
        match command {
            BoardCommand::Group { stream: name, key, command } => {
                draft.change_group(stream(&name, key.stream)?, key, command, now_ms)?;
            }
            BoardCommand::Edit(edits) => draft.edit(edits)?,
        }
        *self = draft;
        Ok(())
    }

    /// The rows that differ from `old`, by key; `None` removes one.
    pub(crate) fn rows_since(&self, old: &Self) -> Vec<(String, Option<BoardRow>)> {
        let mut rows = vec![("board".to_owned(), Some(BoardRow::Head(self.head.clone())))];
        let group_key = |key: &GroupKey| format!("group/{}/{}", key.stream, key.name);
        rows.extend(differences(&old.groups, &self.groups, group_key, BoardRow::Group));
        let lease_key = |(group, shard): &(u64, ShardId)| format!("lease/{group}/{}", shard.0);
        rows.extend(differences(&old.leases, &self.leases, lease_key, BoardRow::Lease));
        let item_key = |key: &ItemKey| format!("item/{}/{}/{}", key.space as u8, key.table, key.key);
        rows.extend(differences(&old.items, &self.items, item_key, BoardRow::Item));
        rows
    }

    pub(crate) fn restore(&mut self, row: BoardRow) {
        match row {
            BoardRow::Head(head) => self.head = head,
            BoardRow::Group(key, group) => drop(self.groups.insert(key, group)),
            BoardRow::Lease((group, shard), lease) => self.set_lease(group, shard, Some(lease)),
            BoardRow::Item(key, item) => self.set_item(key, Some(item)),
        }
    }
}

fn differences<K: Ord + Clone, V: PartialEq + Clone>(
    old: &OrdMap<K, V>,
    new: &OrdMap<K, V>,
    name: impl Fn(&K) -> String,
    row: impl Fn(K, V) -> BoardRow,
) -> impl Iterator<Item = (String, Option<BoardRow>)> {
    old.diff(new).map(move |difference| match difference {
        DiffItem::Add(key, value) | DiffItem::Update { new: (key, value), .. } => {
            (name(key), Some(row(key.clone(), value.clone())))
        }
        DiffItem::Remove(key, _) => (name(key), None),
    })
}
