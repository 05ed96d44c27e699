//! Consumer groups, with their owners and lag.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Value, json};
use tristream_gateway::GroupReport;
use tristream_model::board::is_managed;
use tristream_model::{Result, Start};

use super::Call;
use super::paging::{Page, ROWS};

#[derive(Deserialize)]
pub(super) struct List {
    stream: String,
    #[serde(default)]
    page: usize,
}

pub(super) async fn list(call: Call<'_>, List { stream, page }: List) -> Result<Value> {
    Ok(Page::of(&call.gateway.list_groups(&stream).await?, page).show(summary))
}

fn summary(group: &GroupReport) -> Value {
    let kind = match group.kcl {
        true => "kcl",
        false if is_managed(&group.name) => "managed",
        false => "own",
    };
    json!({ "name": group.name, "kind": kind, "created_ms": group.created_ms, "member_count": group.members.len() })
}

#[derive(Deserialize)]
pub(super) struct OfGroup {
    stream: String,
    group: String,
    #[serde(default)]
    page: usize,
}

pub(super) async fn describe(call: Call<'_>, OfGroup { stream, group, page }: OfGroup) -> Result<Value> {
    let group = call.gateway.glance_at_group(&stream, &group).await?;
    let mut shards: Vec<_> = group.shards.iter().collect();
    shards.sort_by_key(|(_, shard)| (shard.finished, Reverse(shard.lag_ms)));
    let mut held: BTreeMap<&str, usize> = group.members.iter().map(|member| (member.as_str(), 0)).collect();
    for owner in shards.iter().filter(|(_, shard)| !shard.finished).filter_map(|(_, shard)| shard.owner.as_deref()) {
        *held.entry(owner).or_default() += 1;
    }
    let unowned = shards.iter().filter(|(_, shard)| shard.owner.is_none() && !shard.finished && !shard.waiting);

    let mut shown = summary(&group);
    shown["lag_ms"] = shards.first().map_or(0, |(_, shard)| shard.lag_ms).into();
    shown["unowned_shards"] = unowned.count().into();
    shown["members"] = held.iter().take(ROWS).map(|(name, shards)| json!({ "name": name, "shards": shards })).collect();
    shown["page"] = Page::of(&shards, page).show(|(id, shard)| {
        json!({
            "id": id,
            "owner": shard.owner,
            "checkpoint": shard.checkpoint.map(|number| number.to_string()),
            "lag_ms": shard.lag_ms,
            "finished": shard.finished,
            "waiting": shard.waiting,
        })
    });
    Ok(shown)
}

#[derive(Deserialize)]
pub(super) struct Reset {
    stream: String,
    group: String,
    to: Start,
}

pub(super) async fn reset(call: Call<'_>, Reset { stream, group, to }: Reset) -> Result<Value> {
    call.gateway.reset_group(&stream, &group, to).await.map(|()| json!({}))
}

pub(super) async fn delete(call: Call<'_>, OfGroup { stream, group, .. }: OfGroup) -> Result<Value> {
    call.gateway.delete_group(&stream, &group).await.map(|()| json!({}))
}
