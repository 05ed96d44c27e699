//! Reads a KCL application's progress from its lease table, whose items are DynamoDB's JSON.

use std::collections::BTreeSet;

use serde_json::Value;
use tristream_model::board::{GroupKey, Item, ItemKey, Space};
use tristream_model::stream::Stream;
use tristream_model::{Result, SequenceNumber, ShardId, Start};

use super::{GroupReport, ShardReport};
use crate::Gateway;

impl Gateway {
    /// Each application, once for each stream that it has a checkpoint in.
    pub(crate) async fn kcl_groups(&self) -> Result<Vec<GroupKey>> {
        let mut groups = Vec::new();
        for name in self.lease_tables().await? {
            let items = self.shared.table(Space::LeaseTables, &name).await?.items;
            let checkpoint =
                |item: &Item| json(&item.value)["checkpoint"]["S"].as_str()?.parse::<SequenceNumber>().ok();
            let streams: BTreeSet<u64> = items.iter().filter_map(|(_, item)| Some(checkpoint(item)?.stream)).collect();
            groups.extend(streams.into_iter().map(|stream| GroupKey { stream, name: name.clone() }));
        }
        Ok(groups)
    }

    /// `None` unless the caller may read such a table, and it holds leases that fit the stream.
    pub(super) async fn kcl_application(&self, stream: &Stream, table: &str) -> Result<Option<GroupReport>> {
        if !self.may_read_name(table) {
            return Ok(None);
        }
        let [Some(definition)] = self.shared.items([ItemKey::definition(Space::LeaseTables, table)]).await? else {
            return Ok(None);
        };
        let created_ms = json(&definition.value)["created_ms"].as_u64().unwrap_or(0);
        let mut report = GroupReport { name: table.into(), kcl: true, created_ms, ..GroupReport::default() };
        let items = self.shared.table(Space::LeaseTables, table).await?.items;
        report.shards.extend(items.iter().filter_map(|(_, item)| lease(stream, &json(&item.value))));
        report.members.extend(report.shards.values().filter_map(|shard| shard.owner.clone()));
        Ok((!report.shards.is_empty()).then_some(report))
    }
}

fn json(bytes: &[u8]) -> Value {
    serde_json::from_slice(bytes).unwrap_or_default()
}

fn lease(stream: &Stream, item: &Value) -> Option<(ShardId, ShardReport)> {
    let text = |name: &str| item[name]["S"].as_str();
    // An application that reads several streams names each as ACCOUNT:STREAM:EPOCH.
    if text("streamName").is_some_and(|name| name.split(':').nth(1) != Some(&stream.name)) {
        return None;
    }
    let shard = stream.shard(text("shardId").or(text("leaseKey"))?.parse().ok()?).ok()?.id;
    let inner = item["checkpointSubSequenceNumber"]["N"].as_str().and_then(|number| number.parse().ok());
    let (checkpoint, next) = match text("checkpoint")? {
        "TRIM_HORIZON" => (None, Start::Oldest),
        "LATEST" | "SHARD_END" => (None, Start::Latest),
        "AT_TIMESTAMP" => (None, Start::Time(inner.unwrap_or(0))),
        number => {
            let number: SequenceNumber = number.parse().ok()?;
            stream.position_in(shard, number).ok()?;
            (Some(number), Start::After(number))
        }
    };
    let finished = text("checkpoint") == Some("SHARD_END");
    Some((shard, ShardReport::new(text("leaseOwner").map(str::to_owned), checkpoint, finished, next)))
}
