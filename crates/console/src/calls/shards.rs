//! A stream's shards, in a reply whose size does not grow with their number, and resharding.

use serde::Deserialize;
use serde_json::{Value, json};
use tristream_model::reshard::Step;
use tristream_model::stream::Shard;
use tristream_model::{Result, ShardId};

use super::paging::Page;
use super::{Call, lineage};

/// With more shards than this, each arc of the ring stands for several neighbours.
const MAX_ARCS: usize = 120;

#[derive(Deserialize, Default, Clone, Copy)]
#[serde(rename_all = "lowercase")]
enum Listing {
    /// The open shards, in the order of their ranges.
    #[default]
    Open,
    Busiest,
    /// Closed ones too, the newest first.
    All,
}

#[derive(Deserialize)]
pub(super) struct List {
    stream: String,
    chosen: Option<ShardId>,
    #[serde(default)]
    listing: Listing,
    #[serde(default)]
    page: usize,
}

pub(super) async fn list(Call { gateway, .. }: Call<'_>, request: List) -> Result<Value> {
    let stream = gateway.describe_stream(&request.stream).await?;
    let (activity, ring) = (gateway.shard_activity(&stream).await?, stream.ring());
    let load = |shard: &Shard| activity.bytes_per_second(shard);
    let row = |shard: &Shard| {
        json!({
            "id": shard.id,
            "from": fraction(shard.range.first),
            "to": fraction(shard.range.last),
            "parents": shard.parents,
            "opened_ms": shard.opened_ms,
            "closed_ms": shard.closed_ms(),
            "leader_zone": activity.leader_zone(shard),
            "bytes_per_second": load(shard),
            "records_per_second": activity.records_per_second(shard),
        })
    };
    let arcs = ring.chunks(ring.len().div_ceil(MAX_ARCS).max(1)).filter_map(|shards| {
        let busiest = shards.iter().rev().max_by(|a, b| load(a).total_cmp(&load(b)))?;
        let (from, to) = (fraction(shards.first()?.range.first), fraction(shards.last()?.range.last));
        Some(json!({ "from": from, "to": to, "shards": shards.len(), "busiest": row(busiest) }))
    });

    let chosen = request.chosen.and_then(|id| stream.shard(id).ok());
    let details = chosen.map(|shard| {
        let place = ring.iter().position(|open| open.id == shard.id);
        let beside = |step| Some(ring.get(place?.checked_add_signed(step)?)?.id);
        let mut shown = row(shard);
        shown["first_hash_key"] = shard.range.first.to_string().into();
        shown["last_hash_key"] = shard.range.last.to_string().into();
        shown["children"] = stream.children(shard.id).map(|child| child.id.0).collect();
        shown["neighbours"] = json!([-1, 1].into_iter().filter_map(beside).collect::<Vec<_>>());
        shown
    });

    let mut listed = ring.clone();
    match request.listing {
        Listing::Open => {}
        Listing::Busiest => listed.sort_by(|a, b| load(b).total_cmp(&load(a))),
        Listing::All => {
            listed = stream.visible_shards().collect();
            listed.reverse();
        }
    }
    Ok(json!({
        "arcs": arcs.collect::<Value>(),
        "open": ring.len(),
        "zones": activity.zones(),
        "chosen": details,
        "lineage": lineage::around(&stream, chosen.map(|shard| shard.id)),
        "page": Page::of(&listed, request.page).show(|shard| row(shard)),
    }))
}

fn fraction(hash: u128) -> f64 {
    hash as f64 / u128::MAX as f64
}

#[derive(Deserialize)]
pub(super) struct SetCount {
    stream: String,
    shards: u32,
}

pub(super) async fn set_count(call: Call<'_>, SetCount { stream, shards }: SetCount) -> Result<Value> {
    call.gateway.set_shard_count(&stream, shards).await.map(|_| json!({}))
}

#[derive(Deserialize)]
pub(super) struct Split {
    stream: String,
    shard: ShardId,
}

pub(super) async fn split(Call { gateway, .. }: Call<'_>, Split { stream, shard }: Split) -> Result<Value> {
    let at = gateway.describe_stream(&stream).await?.shard(shard)?.range.middle();
    gateway.reshard(&stream, Step::Split { shard, at }).await.map(|_| json!({}))
}

#[derive(Deserialize)]
pub(super) struct Merge {
    stream: String,
    shard: ShardId,
    adjacent: ShardId,
}

pub(super) async fn merge(call: Call<'_>, Merge { stream, shard, adjacent }: Merge) -> Result<Value> {
    call.gateway.reshard(&stream, Step::Merge { shard, adjacent }).await.map(|_| json!({}))
}
