//! Tables: each has one string key, and may have keys-only indexes on other attributes.

use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};
use tristream_model::board::{Change, Edit, Item, ItemKey, Space};
use tristream_model::limits::check_range;
use tristream_model::quoted;

use super::attribute::{Attributes, Value};
use super::{Failure, Result, decode, encode, invalid, with};
use crate::arn::ACCOUNT;
use crate::call::Call;
use crate::error::{ApiError, Code};

const MAX_INDEXES: usize = 5;
const MAX_KEY_BYTES: usize = 2048;
const MAX_LISTED: usize = 100;

/// As it is stored.
#[derive(Serialize, Deserialize)]
struct Definition {
    key: String,
    created_ms: u64,
    indexes: Vec<Index>,
    protected: bool,
}

#[derive(Serialize, Deserialize)]
struct Index {
    name: String,
    key: String,
    /// It has the table's key as its range key.
    sorted: bool,
}

pub(super) struct Table {
    place: ItemKey,
    version: u64,
    definition: Definition,
}

impl Table {
    pub fn place_of(name: &str) -> Result<ItemKey> {
        let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'.' | b'-');
        if !(3..=255).contains(&name.len()) || !name.bytes().all(is_allowed) {
            return Err(invalid(format!(
                "{} is not a table name: use 3 to 255 letters, digits, '_', '.' or '-'.",
                quoted(name)
            )));
        }
        Ok(ItemKey::definition(Space::LeaseTables, name))
    }

    pub fn of(place: ItemKey, stored: Option<Item>) -> Result<Self> {
        let missing = || {
            ApiError::new(
                Code::ResourceNotFound,
                format!("Requested resource not found: Table: {} not found", place.key),
            )
        };
        let stored = stored.ok_or_else(missing)?;
        Ok(Self { version: stored.version, definition: decode(&place, &stored)?, place })
    }

    pub async fn find(call: &Call<'_>, name: &str) -> Result<Self> {
        let place = Self::place_of(name)?;
        let [stored] = call.gateway.lease_items([place.clone()]).await?;
        Self::of(place, stored)
    }

    pub fn name(&self) -> &str {
        &self.place.key
    }

    pub fn key_name(&self) -> &str {
        &self.definition.key
    }

    /// The item's key.
    pub fn key_in<'a>(&self, item: &'a Attributes) -> Result<&'a str> {
        match item.get(self.key_name()) {
            Some(Value::S(key)) if (1..=MAX_KEY_BYTES).contains(&key.len()) => Ok(key),
            _ => Err(invalid(format!("The key {} must be a string of 1 to {MAX_KEY_BYTES} bytes.", self.key_name()))),
        }
    }

    /// The attribute by which the index finds items.
    pub fn index_key(&self, name: &str) -> Result<&str> {
        let index = self.definition.indexes.iter().find(|index| index.name == name);
        index
            .map(|index| &*index.key)
            .ok_or_else(|| invalid(format!("The table does not have the index {}.", quoted(name))))
    }

    /// It fails if the table has changed since it was read.
    pub fn edit(&self, change: Change) -> Edit {
        Edit { key: self.place.clone(), expected: Some(self.version), change }
    }

    /// Items and bytes. DynamoDB's own figures are hours old, and nothing may rely on them.
    async fn size(&self, call: &Call<'_>) -> Result<(usize, usize)> {
        let (mut items, mut bytes, mut after) = (0, 0, None);
        loop {
            let page = call.gateway.scan_lease_table(self.name(), after.as_deref()).await?;
            items += page.items.len();
            bytes += page.items.iter().map(|(_, item)| item.value.len()).sum::<usize>();
            after = page.items.last().map(|(key, _)| key.key.clone());
            if !page.more {
                return Ok((items, bytes));
            }
        }
    }

    fn description(&self, call: &Call, status: &str, (items, bytes): (usize, usize)) -> Json {
        let Definition { key, created_ms, indexes, protected } = &self.definition;
        let element = |name: &str, kind: &str| json!({ "AttributeName": name, "KeyType": kind });
        let index = |index: &Index| {
            let schema = [element(&index.key, "HASH"), element(key, "RANGE")];
            json!({
                "IndexName": index.name,
                "KeySchema": schema[..1 + usize::from(index.sorted)],
                "Projection": { "ProjectionType": "KEYS_ONLY" },
                "IndexStatus": "ACTIVE",
            })
        };
        let keys = std::iter::once(key).chain(indexes.iter().map(|index| &index.key));
        let (partition, region) = (call.region.partition(), call.region.0);
        let description = json!({
            "TableName": self.name(),
            "TableArn": format!("arn:{partition}:dynamodb:{region}:{ACCOUNT}:table/{}", self.name()),
            "TableStatus": status,
            "CreationDateTime": *created_ms as f64 / 1000.0,
            "KeySchema": [element(key, "HASH")],
            "AttributeDefinitions": keys.map(|name| json!({ "AttributeName": name, "AttributeType": "S" })).collect::<Json>(),
            "BillingModeSummary": { "BillingMode": "PAY_PER_REQUEST" },
            "ItemCount": items,
            "TableSizeBytes": bytes,
            "DeletionProtectionEnabled": protected,
        });
        with(
            description,
            "GlobalSecondaryIndexes",
            (!indexes.is_empty()).then(|| indexes.iter().map(index).collect::<Json>()),
        )
    }
}

impl Definition {
    fn add_index(&mut self, NewIndex { index_name: name, key_schema, projection, .. }: NewIndex) -> Result<()> {
        let (key, sorted) = match &key_schema[..] {
            [hash] if hash.key_type == "HASH" => (hash, false),
            [hash, range] if hash.key_type == "HASH" && range.attribute_name == self.key => (hash, true),
            _ => return Err(unsupported("an index whose range key is not the table's key")),
        };
        if projection != json!({ "ProjectionType": "KEYS_ONLY" }) {
            return Err(unsupported("a projection other than KEYS_ONLY"));
        }
        if self.indexes.iter().any(|index| index.name == name) {
            return Err(
                ApiError::new(Code::ResourceInUse, format!("The index {} already exists.", quoted(&name))).into()
            );
        }
        check_range("the number of indexes", self.indexes.len() + 1, 1..=MAX_INDEXES)?;
        self.indexes.push(Index { name, key: key.attribute_name.clone(), sorted });
        Ok(())
    }
}

fn unsupported(what: &str) -> Failure {
    invalid(format!("Tristream's lease tables do not support {what}."))
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase", deny_unknown_fields)]
struct KeyElement {
    attribute_name: String,
    key_type: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase", deny_unknown_fields)]
struct AttributeDefinition {
    #[serde(rename = "AttributeName")]
    _name: String,
    #[serde(rename = "AttributeType")]
    _kind: StringType,
}

#[derive(Deserialize)]
enum StringType {
    S,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase", deny_unknown_fields)]
struct NewIndex {
    index_name: String,
    key_schema: Vec<KeyElement>,
    projection: Json,
    #[serde(default, rename = "ProvisionedThroughput")]
    _throughput: IgnoredAny,
}

/// Capacity and tags only bear on AWS's bill, so they are taken and not kept.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase", deny_unknown_fields)]
pub(super) struct Create {
    table_name: String,
    key_schema: Vec<KeyElement>,
    #[serde(default)]
    global_secondary_indexes: Vec<NewIndex>,
    #[serde(default)]
    deletion_protection_enabled: bool,
    #[serde(rename = "AttributeDefinitions")]
    _attributes: Vec<AttributeDefinition>,
    #[serde(default, rename = "BillingMode")]
    _billing: IgnoredAny,
    #[serde(default, rename = "ProvisionedThroughput")]
    _throughput: IgnoredAny,
    #[serde(default, rename = "Tags")]
    _tags: IgnoredAny,
}

pub(super) async fn create(call: &Call<'_>, input: Create) -> Result<Json> {
    let place = Table::place_of(&input.table_name)?;
    let key = match &input.key_schema[..] {
        [key] if key.key_type == "HASH" => key.attribute_name.clone(),
        _ => return Err(unsupported("range keys")),
    };
    let (created_ms, protected) = (call.gateway.now_ms(), input.deletion_protection_enabled);
    let mut definition = Definition { key, created_ms, indexes: Vec::new(), protected };
    input.global_secondary_indexes.into_iter().try_for_each(|index| definition.add_index(index))?;
    let edit = Edit { key: place.clone(), expected: None, change: Change::Put(encode(&definition)) };
    call.gateway.edit_lease_tables(vec![edit]).await.map_err(|error| match error.into() {
        Failure::Raced => ApiError::new(Code::ResourceInUse, format!("Table already exists: {}", place.key)).into(),
        failure => failure,
    })?;
    Ok(json!({ "TableDescription": Table { place, version: 0, definition }.description(call, "ACTIVE", (0, 0)) }))
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase", deny_unknown_fields)]
pub(super) struct Named {
    table_name: String,
}

pub(super) async fn describe(call: &Call<'_>, input: Named) -> Result<Json> {
    let table = Table::find(call, &input.table_name).await?;
    Ok(json!({ "Table": table.description(call, "ACTIVE", table.size(call).await?) }))
}

pub(super) async fn delete(call: &Call<'_>, input: Named) -> Result<Json> {
    let table = Table::find(call, &input.table_name).await?;
    if table.definition.protected {
        return Err(invalid("The table is protected against deletion; turn DeletionProtectionEnabled off first."));
    }
    call.gateway.edit_lease_tables(vec![table.edit(Change::Remove)]).await?;
    Ok(json!({ "TableDescription": table.description(call, "DELETING", (0, 0)) }))
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase", deny_unknown_fields)]
pub(super) struct Update {
    table_name: String,
    #[serde(default)]
    global_secondary_index_updates: Vec<IndexUpdate>,
    deletion_protection_enabled: Option<bool>,
    #[serde(default, rename = "AttributeDefinitions")]
    _attributes: Vec<AttributeDefinition>,
}

#[derive(Deserialize)]
enum IndexUpdate {
    Create(NewIndex),
}

pub(super) async fn update(call: &Call<'_>, input: Update) -> Result<Json> {
    let mut table = Table::find(call, &input.table_name).await?;
    let definition = &mut table.definition;
    definition.protected = input.deletion_protection_enabled.unwrap_or(definition.protected);
    for IndexUpdate::Create(index) in input.global_secondary_index_updates {
        definition.add_index(index)?;
    }
    call.gateway.edit_lease_tables(vec![table.edit(Change::Put(encode(&table.definition)))]).await?;
    Ok(json!({ "TableDescription": table.description(call, "ACTIVE", table.size(call).await?) }))
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase", deny_unknown_fields)]
pub(super) struct List {
    #[serde(default)]
    exclusive_start_table_name: String,
    limit: Option<usize>,
}

pub(super) async fn list(call: &Call<'_>, input: List) -> Result<Json> {
    let limit = check_range("Limit", input.limit.unwrap_or(MAX_LISTED), 1..=MAX_LISTED)?;
    let mut names = call.gateway.lease_tables().await?;
    names.retain(|name| **name > *input.exclusive_start_table_name);
    let last = (names.len() > limit).then(|| names[limit - 1].clone());
    names.truncate(limit);
    Ok(with(json!({ "TableNames": names }), "LastEvaluatedTableName", last))
}
