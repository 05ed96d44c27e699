//! Reads and conditional writes of one item.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value as Json, json};
use tristream_model::board::{Change, Edit, ItemKey, Space};

use super::attribute::{Attributes, Value};
use super::expression::{Action, Condition, Placeholders};
use super::tables::Table;
use super::{Failure, Result, decode, encode, invalid, with};
use crate::call::Call;

/// Every read is consistent.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase", deny_unknown_fields)]
pub(super) struct Get {
    table_name: String,
    key: Attributes,
    #[serde(default, rename = "ConsistentRead")]
    _consistent: IgnoredAny,
    #[serde(default, rename = "ReturnConsumedCapacity")]
    _capacity: IgnoredAny,
}

/// PutItem, UpdateItem or DeleteItem, in the legacy style or with expressions.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase", deny_unknown_fields)]
pub(super) struct Write {
    table_name: String,
    /// For PutItem, the whole item.
    #[serde(alias = "Item")]
    key: Attributes,
    #[serde(default)]
    expected: BTreeMap<String, Expectation>,
    #[serde(default)]
    attribute_updates: BTreeMap<String, AttributeUpdate>,
    condition_expression: Option<String>,
    update_expression: Option<String>,
    #[serde(default)]
    expression_attribute_names: BTreeMap<String, String>,
    #[serde(default)]
    expression_attribute_values: Attributes,
    #[serde(default)]
    return_values: Returned,
    #[serde(default)]
    return_values_on_condition_check_failure: Returned,
    #[serde(default, rename = "ReturnConsumedCapacity")]
    _capacity: IgnoredAny,
    #[serde(default, rename = "ReturnItemCollectionMetrics")]
    _metrics: IgnoredAny,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase", deny_unknown_fields)]
struct Expectation {
    value: Option<Value>,
    exists: Option<bool>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase", deny_unknown_fields)]
struct AttributeUpdate {
    value: Option<Value>,
    action: Option<String>,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
enum Returned {
    #[default]
    None,
    AllOld,
    AllNew,
}

impl Write {
    fn placeholders(&self) -> Placeholders<'_> {
        Placeholders { names: &self.expression_attribute_names, values: &self.expression_attribute_values }
    }

    fn condition(&self) -> Result<Condition> {
        let expect = |(name, it): (&String, &Expectation)| match (it.exists, &it.value) {
            (Some(false), None) => Ok(Condition::Exists(name.clone()).negated()),
            (Some(true) | None, Some(value)) => Ok(Condition::Equals(name.clone(), value.clone())),
            _ => Err(invalid("Each of Expected needs a Value, or else Exists set to false.")),
        };
        let expression = self.placeholders().condition(self.condition_expression.as_deref());
        self.expected.iter().map(expect).chain([expression]).collect::<Result<_>>().map(Condition::All)
    }

    fn actions(&self) -> Result<Vec<(String, Action)>> {
        let mut actions = self.placeholders().update(self.update_expression.as_deref().unwrap_or_default())?;
        for (name, update) in &self.attribute_updates {
            let action = match (update.action.as_deref().unwrap_or("PUT"), update.value.clone()) {
                ("PUT", Some(value)) => Action::Set(value),
                ("ADD", Some(value)) => Action::Add(value),
                ("DELETE", None) => Action::Remove,
                _ => {
                    return Err(invalid(
                        "Tristream's lease tables support PUT and ADD with a Value, and DELETE with none.",
                    ));
                }
            };
            actions.push((name.clone(), action));
        }
        Ok(actions)
    }

    fn check_no_actions(&self) -> Result<()> {
        if self.actions()?.is_empty() { Ok(()) } else { Err(invalid("Only UpdateItem takes updates.")) }
    }
}

/// An item as it is now, with its table.
struct Found {
    table: Table,
    place: ItemKey,
    version: Option<u64>,
    item: Option<Attributes>,
}

impl Found {
    /// The table and the item are read together, before the table has said which attribute is its key.
    async fn by_key(call: &Call<'_>, table: &str, key: &Attributes) -> Result<Self> {
        let (1, Some(Value::S(text))) = (key.len(), key.values().next()) else {
            return Err(invalid("The provided key element does not match the schema"));
        };
        let (definition, place) = (Table::place_of(table)?, ItemKey::new(Space::LeaseTables, table, text));
        let [stored_table, stored] = call.gateway.lease_items([definition.clone(), place.clone()]).await?;
        let table = Table::of(definition, stored_table)?;
        table.key_in(key)?;
        let item = stored.as_ref().map(|stored| decode(&place, stored)).transpose()?;
        Ok(Self { table, place, version: stored.map(|stored| stored.version), item })
    }

    /// Replaces the item with `new`, if the request's condition holds.
    async fn write(self, call: &Call<'_>, input: &Write, new: Option<Attributes>) -> Result<Json> {
        if !input.condition()?.holds(self.item.as_ref().unwrap_or(&Attributes::new())) {
            let is_wanted = input.return_values_on_condition_check_failure == Returned::AllOld;
            return Err(Failure::ConditionFailed(self.item.filter(|_| is_wanted)));
        }
        let change = new.as_ref().map_or(Change::Remove, |new| Change::Put(encode(new)));
        let edit = Edit { key: self.place, expected: self.version, change };
        call.gateway.edit_lease_tables(vec![self.table.edit(Change::Keep), edit]).await?;
        let returned = match input.return_values {
            Returned::None => None,
            Returned::AllOld => self.item,
            Returned::AllNew => new,
        };
        Ok(with(json!({}), "Attributes", returned))
    }
}

pub(super) async fn get(call: &Call<'_>, input: Get) -> Result<Json> {
    Ok(with(json!({}), "Item", Found::by_key(call, &input.table_name, &input.key).await?.item))
}

pub(super) async fn put(call: &Call<'_>, input: Write) -> Result<Json> {
    input.check_no_actions()?;
    let table = Table::find(call, &input.table_name).await?;
    let key = [(table.key_name().to_owned(), Value::S(table.key_in(&input.key)?.into()))].into();
    Found::by_key(call, &input.table_name, &key).await?.write(call, &input, Some(input.key.clone())).await
}

pub(super) async fn delete(call: &Call<'_>, input: Write) -> Result<Json> {
    input.check_no_actions()?;
    Found::by_key(call, &input.table_name, &input.key).await?.write(call, &input, None).await
}

pub(super) async fn update(call: &Call<'_>, input: Write) -> Result<Json> {
    let found = Found::by_key(call, &input.table_name, &input.key).await?;
    let mut item = found.item.clone().unwrap_or_else(|| input.key.clone());
    for (name, action) in input.actions()? {
        match action {
            _ if name == found.table.key_name() => return Err(invalid("An update cannot change the item's key.")),
            Action::Set(value) => item.insert(name, value),
            Action::Add(value) => {
                let sum = value.added_to(item.get(&name))?;
                item.insert(name, sum)
            }
            Action::Remove => item.remove(&name),
        };
    }
    found.write(call, &input, Some(item)).await
}
