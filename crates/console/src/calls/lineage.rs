//! The part of a stream's family tree that fits in one drawing.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use serde_json::{Value, json};
use tristream_model::ShardId;
use tristream_model::stream::{Shard, Stream};

const MAX_DRAWN: usize = 32;

/// All of a small stream. Of a larger one, the nearest relatives of the chosen shard, or of the newest.
pub(super) fn around(stream: &Stream, chosen: Option<ShardId>) -> Value {
    let all: Vec<&Shard> = stream.visible_shards().collect();
    let centre = chosen.or(all.last().map(|shard| shard.id)).filter(|_| all.len() > MAX_DRAWN);
    let drawn = match centre {
        Some(centre) => relatives(stream, centre),
        None => all.iter().map(|shard| (shard.id, *shard)).collect(),
    };
    // A shard stands to the right of every older one that shares a hash key with it, and level with the middle of
    // its range. So no box covers another, nor a line.
    let firsts: BTreeSet<u128> = drawn.values().map(|shard| shard.range.first).collect();
    let row_of = |hash| firsts.range(..=hash).count().saturating_sub(1) as f64;
    let mut placed: Vec<(&Shard, usize)> = Vec::new();
    for shard in drawn.into_values() {
        let overlaps = |older: &Shard| older.range.first <= shard.range.last && shard.range.first <= older.range.last;
        let generation = placed.iter().filter(|(older, _)| overlaps(older)).map(|(_, generation)| generation + 1).max();
        placed.push((shard, generation.unwrap_or(0)));
    }
    let nodes = placed.iter().map(|(shard, generation)| {
        let row = row_of(shard.range.first).midpoint(row_of(shard.range.last));
        json!({ "id": shard.id, "parents": shard.parents, "open": shard.is_open(), "generation": generation, "row": row })
    });
    json!({ "around": centre, "shards": nodes.collect::<Value>() })
}

fn relatives(stream: &Stream, centre: ShardId) -> BTreeMap<ShardId, &Shard> {
    let (mut found, mut to_visit) = (BTreeMap::new(), VecDeque::from([centre]));
    while let Some(id) = to_visit.pop_front().filter(|_| found.len() < MAX_DRAWN) {
        if let Some(shard) = stream.find_shard(id)
            && found.insert(id, shard).is_none()
        {
            to_visit.extend(shard.parents.iter().copied().chain(stream.children(id).map(|child| child.id)));
        }
    }
    found
}
