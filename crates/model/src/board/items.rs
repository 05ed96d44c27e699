//! Small tables of opaque items, changed by compare-and-swap.

use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::Board;
use crate::limits::MIB;
use crate::{Error, ErrorKind, Result};

/// An item's key and value.
pub const MAX_ITEM_BYTES: usize = 128 << 10;
/// With the groups' bounds, these keep a snapshot of the catalogue within one message.
const MAX_TABLE_BYTES: usize = 8 * MIB;
const MAX_SPACE_BYTES: [usize; Space::COUNT] = [16 * MIB, 4 * MIB, 4 * MIB];
/// What an item counts beyond its key and value.
const ITEM_OVERHEAD_BYTES: usize = 32;

/// Whose tables they are. Each has a budget of its own.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Space {
    /// The KCL's.
    LeaseTables,
    Pipelines,
    Applications,
}

impl Space {
    pub(super) const COUNT: usize = 3;
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ItemKey {
    pub space: Space,
    /// It has no `/`. The table with the empty name holds the other tables' definitions, by their
    /// names, and a table's items are removed with its definition.
    pub table: Arc<str>,
    pub key: Arc<str>,
}

impl ItemKey {
    pub fn new(space: Space, table: &str, key: &str) -> Self {
        Self { space, table: table.into(), key: key.into() }
    }

    pub fn definition(space: Space, table: &str) -> Self {
        Self::new(space, "", table)
    }

    /// The table that the item lies in, or defines.
    pub fn subject(&self) -> &str {
        if self.table.is_empty() { &self.key } else { &self.table }
    }

    /// What the item counts against the limits.
    pub fn cost(&self, item: &Item) -> usize {
        ITEM_OVERHEAD_BYTES + self.table.len() + self.key.len() + item.value.len()
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Item {
    /// The log index of its last write.
    pub version: u64,
    pub value: Bytes,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Edit {
    pub key: ItemKey,
    /// `None` if the item must not exist.
    pub expected: Option<u64>,
    pub change: Change,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Change {
    /// Only its version is checked.
    Keep,
    Put(Bytes),
    Remove,
}

impl Board {
    pub fn item(&self, key: &ItemKey) -> Option<&Item> {
        self.items.get(key)
    }

    /// The items of `from`'s table, from that key on.
    pub fn items_from(&self, from: ItemKey) -> impl Iterator<Item = (&ItemKey, &Item)> {
        let (space, table) = (from.space, from.table.clone());
        self.items.range(from..).take_while(move |(key, _)| key.space == space && key.table == table)
    }

    /// The log index of the last edit in the space.
    pub fn space_revision(&self, space: Space) -> u64 {
        self.head.space_revisions[space as usize]
    }

    pub(super) fn edit(&mut self, edits: Vec<Edit>) -> Result<()> {
        if let Some(stale) = edits.iter().find(|edit| self.item(&edit.key).map(|item| item.version) != edit.expected) {
            let message = format!("{} was changed by another call meanwhile; try again", stale.key.subject());
            return Err(Error::new(ErrorKind::Conflict, message));
        }
        for Edit { key, change, .. } in edits {
            self.head.space_revisions[key.space as usize] = self.head.revision;
            match change {
                Change::Keep => {}
                Change::Put(value) => self.put_item(key, Item { version: self.head.revision, value })?,
                Change::Remove => self.remove_item(key),
            }
        }
        Ok(())
    }

    fn put_item(&mut self, key: ItemKey, item: Item) -> Result<()> {
        let (bytes, space, table) = (key.key.len() + item.value.len(), key.space, key.table.clone());
        if bytes > MAX_ITEM_BYTES {
            return Err(Error::invalid(format!("the item has {bytes} bytes; the limit is {MAX_ITEM_BYTES}")));
        }
        let full = |what: String, limit: usize| {
            Err(Error::new(ErrorKind::LimitExceeded, format!("{what} would pass the limit of {} MiB", limit / MIB)))
        };
        self.set_item(key, Some(item));
        if self.space_bytes[space as usize] > MAX_SPACE_BYTES[space as usize] {
            let what = match space {
                Space::LeaseTables => "the lease tables together",
                Space::Pipelines => "the definitions of all pipelines",
                Space::Applications => "the definitions of all applications",
            };
            return full(what.into(), MAX_SPACE_BYTES[space as usize]);
        }
        match self.table_bytes.get(&(space, table.clone())) {
            Some(bytes) if *bytes > MAX_TABLE_BYTES => full(format!("table {table}"), MAX_TABLE_BYTES),
            _ => Ok(()),
        }
    }

    fn remove_item(&mut self, key: ItemKey) {
        if key.table.is_empty() && !key.key.is_empty() {
            let contents: Vec<_> =
                self.items_from(ItemKey::new(key.space, &key.key, "")).map(|(key, _)| key.clone()).collect();
            contents.into_iter().for_each(|key| self.set_item(key, None));
        }
        self.set_item(key, None);
    }

    pub(super) fn set_item(&mut self, key: ItemKey, item: Option<Item>) {
        let added = item.as_ref().map_or(0, |item| key.cost(item));
        let old = match item {
            Some(item) => self.items.insert(key.clone(), item),
            None => self.items.remove(&key),
        };
        let removed = old.map_or(0, |old| key.cost(&old));
        let in_space = &mut self.space_bytes[key.space as usize];
        *in_space = *in_space + added - removed;
        let table = (key.space, key.table);
        match self.table_bytes.get(&table).unwrap_or(&0) + added - removed {
            0 => self.table_bytes.remove(&table),
            bytes => self.table_bytes.insert(table, bytes),
        };
    }
}
