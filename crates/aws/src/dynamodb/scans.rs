//! Scan and Query. Both walk the table in order of key, a megabyte at a time.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value as Json, json};
use tristream_model::limits::check_range;

use super::attribute::Attributes;
use super::expression::{Condition, Placeholders};
use super::tables::Table;
use super::{Result, decode, invalid, with};
use crate::call::Call;

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase", deny_unknown_fields)]
pub(super) struct Walk {
    table_name: String,
    index_name: Option<String>,
    key_condition_expression: Option<String>,
    filter_expression: Option<String>,
    #[serde(default)]
    expression_attribute_names: BTreeMap<String, String>,
    #[serde(default)]
    expression_attribute_values: Attributes,
    exclusive_start_key: Option<Attributes>,
    limit: Option<usize>,
    segment: Option<u32>,
    total_segments: Option<u32>,
    #[serde(default, rename = "ConsistentRead")]
    _consistent: IgnoredAny,
    #[serde(default, rename = "ReturnConsumedCapacity")]
    _capacity: IgnoredAny,
}

impl Walk {
    fn condition(&self, text: &Option<String>) -> Result<Condition> {
        let (names, values) = (&self.expression_attribute_names, &self.expression_attribute_values);
        Placeholders { names, values }.condition(text.as_deref())
    }

    /// Of the items that `is_scanned` picks, `Limit` counts all, and the filter decides which are returned.
    async fn page(
        &self,
        call: &Call<'_>,
        table: &Table,
        is_scanned: impl Fn(&str, &Attributes) -> bool,
    ) -> Result<Json> {
        let limit = check_range("Limit", self.limit.unwrap_or(usize::MAX), 1..=usize::MAX)?;
        let filter = self.condition(&self.filter_expression)?;
        let index_key = self.index_name.as_ref().map(|index| table.index_key(index)).transpose()?;
        let after = self.exclusive_start_key.as_ref().map(|key| table.key_in(key)).transpose()?;
        let page = call.gateway.scan_lease_table(table.name(), after).await?;

        let (mut rest, mut last, mut scanned, mut items) = (page.items.iter(), None, 0, Vec::new());
        while scanned < limit
            && let Some((place, stored)) = rest.next()
        {
            let mut item: Attributes = decode(place, stored)?;
            last = Some(&place.key);
            if index_key.is_none_or(|key| item.contains_key(key)) && is_scanned(&place.key, &item) {
                item.retain(|name, _| index_key.is_none_or(|key| name == key || name == table.key_name()));
                scanned += 1;
                items.extend(Some(item).filter(|item| filter.holds(item)));
            }
        }
        let last = last.filter(|_| page.more || rest.len() > 0).map(|key| json!({ table.key_name(): { "S": key } }));
        Ok(with(json!({ "Count": items.len(), "ScannedCount": scanned, "Items": items }), "LastEvaluatedKey", last))
    }
}

pub(super) async fn scan(call: &Call<'_>, input: Walk) -> Result<Json> {
    let (segment, segments) = match (input.segment, input.total_segments, &input.key_condition_expression) {
        (None, None, None) => (0, 1),
        (Some(segment), Some(segments), None) if segment < segments => (segment, segments),
        _ => return Err(invalid("A Scan takes no key condition, and its Segment must be below its TotalSegments.")),
    };
    let table = Table::find(call, &input.table_name).await?;
    input.page(call, &table, |key, _| crc32fast::hash(key.as_bytes()) % segments == segment).await
}

pub(super) async fn query(call: &Call<'_>, input: Walk) -> Result<Json> {
    let table = Table::find(call, &input.table_name).await?;
    let key = input.index_name.as_ref().map_or(Ok(table.key_name()), |index| table.index_key(index))?;
    let condition = input.condition(&input.key_condition_expression)?;
    if !matches!(&condition, Condition::Equals(name, _) if name == key) || input.total_segments.is_some() {
        return Err(invalid(format!(
            "A Query needs a KeyConditionExpression like {key} = :value, and has no segments."
        )));
    }
    input.page(call, &table, |_, item| condition.holds(item)).await
}
