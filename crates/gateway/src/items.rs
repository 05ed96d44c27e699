//! The board's small tables. The KCL's lease tables are open to callers, who need the read right on a table's name.

use std::sync::Arc;

use tristream_model::access::{Right, Subject};
use tristream_model::board::{Edit, Item, ItemKey, Space};
use tristream_model::{Error, Result};
use tristream_node::messages::{Items, Query, Reply};

use crate::admin::unexpected;
use crate::{Gateway, Shared};

/// Each read sees every edit that was acknowledged before it began. None checks any right.
impl Shared {
    pub(crate) async fn items<const N: usize>(&self, keys: [ItemKey; N]) -> Result<[Option<Item>; N]> {
        let found = self.query_items(Query::Items(keys.to_vec())).await?.items;
        Ok(keys.map(|key| found.iter().find(|(it, _)| *it == key).map(|(_, item)| item.clone())))
    }

    /// A whole table, in order of key. Its revision is that of its first megabyte.
    pub(crate) async fn table(&self, space: Space, table: &str) -> Result<Items> {
        let mut all = self.query_items(Query::ItemsFrom(ItemKey::new(space, table, ""))).await?;
        while let Some((last, _)) = all.items.last().filter(|_| all.more) {
            let page = self.query_items(Query::ItemsFrom(after(last))).await?;
            all.items.extend(page.items);
            all.more = page.more;
        }
        Ok(all)
    }

    async fn query_items(&self, query: Query) -> Result<Items> {
        match self.query(query).await? {
            Reply::Items(items) => Ok(items),
            other => unexpected(other),
        }
    }
}

/// The least key that is greater.
fn after(key: &ItemKey) -> ItemKey {
    ItemKey { key: format!("{}\0", key.key).into(), ..key.clone() }
}

impl Gateway {
    /// The names of those that the caller may use.
    pub async fn lease_tables(&self) -> Result<Vec<Arc<str>>> {
        let definitions = self.shared.table(Space::LeaseTables, "").await?.items;
        Ok(definitions.into_iter().map(|(key, _)| key.key).filter(|name| self.may_read_name(name)).collect())
    }

    pub async fn lease_items<const N: usize>(&self, keys: [ItemKey; N]) -> Result<[Option<Item>; N]> {
        keys.iter().try_for_each(|key| self.authorise_item(key))?;
        self.shared.items(keys).await
    }

    /// About a megabyte of a table: from its start, or after a key.
    pub async fn scan_lease_table(&self, table: &str, after_key: Option<&str>) -> Result<Items> {
        let key = ItemKey::new(Space::LeaseTables, table, after_key.unwrap_or_default());
        self.authorise_item(&key)?;
        self.shared.query_items(Query::ItemsFrom(if after_key.is_some() { after(&key) } else { key })).await
    }

    /// All or none. It fails with `Conflict` if an item is not at the version that its edit expects.
    pub async fn edit_lease_tables(&self, edits: Vec<Edit>) -> Result<()> {
        edits.iter().try_for_each(|edit| self.authorise_item(&edit.key))?;
        self.edit(edits).await
    }

    fn authorise_item(&self, key: &ItemKey) -> Result<()> {
        if key.space != Space::LeaseTables {
            return Err(Error::invalid("that is not a lease table"));
        }
        self.authorise(Some(Right::Read), Subject::Name(key.subject())).map_err(|error| Error {
            message: format!("{error} (the KCL's tables are matched against a key's grants as streams are)"),
            ..error
        })
    }
}
