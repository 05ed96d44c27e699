//! Hashes a request's records and encodes one batch for each shard.

use tristream_model::batch::{Batch, RecordView};
use tristream_model::dedup::Stamp;
use tristream_model::hash::hash_key;
use tristream_model::{GroupId, Members, ShardId};

use crate::directory::Routes;

/// A batch with its destination.
#[derive(Debug, Clone)]
pub(super) struct Part {
    pub shard: ShardId,
    pub group: GroupId,
    pub batch: Batch,
}

/// `records` come with their numbers in the request, in any order.
pub(super) fn split<'a>(
    routes: &Routes,
    stamp: &Stamp,
    records: impl Iterator<Item = (usize, RecordView<'a>)>,
) -> Vec<Part> {
    let mut previous: Option<(&[u8], usize)> = None;
    let mut views = Vec::with_capacity(records.size_hint().0);
    // The ring slot, the record's number and its place in `views`, packed so that sorting is cheap.
    let mut order: Vec<u64> = Vec::with_capacity(views.capacity());
    for (number, mut record) in records {
        if routes.stream.spread_records {
            record.explicit_hash_key = Some(spread(stamp, number));
        }
        let slot = match (record.explicit_hash_key, previous) {
            _ if routes.open_shards() == 1 => 0,
            (Some(hash), _) => routes.slot_of(hash),
            (None, Some((key, slot))) if key == record.key => slot,
            (None, _) => previous.insert((record.key, routes.slot_of(hash_key(record.key)))).1,
        };
        order.push((slot as u64) << 32 | (number as u64) << 16 | views.len() as u64);
        views.push(record);
    }
    order.sort_unstable();

    let encode = |same_slot: &[u64]| {
        let view = |packed: &u64| &views[*packed as u16 as usize];
        let mut bytes = Vec::with_capacity(same_slot.iter().map(|packed| view(packed).encoded_len()).sum());
        same_slot.iter().for_each(|packed| view(packed).encode(&mut bytes));
        let members: Members = same_slot.iter().map(|packed| (*packed >> 16) as u16 as usize).collect();
        let (shard, group) = routes.shard_at((same_slot[0] >> 32) as usize);
        Part { shard, group, batch: Batch { members, bytes: bytes.into() } }
    };
    order.chunk_by(|a, b| a >> 32 == b >> 32).map(encode).collect()
}

/// As good as random, but the same on every retry, which must reach the shard that has the receipt.
fn spread(stamp: &Stamp, number: usize) -> u128 {
    let (request, counter) = stamp.invocation.map_or((stamp.producer, stamp.counter), |invocation| (invocation.id, 0));
    hash_key([request, counter.into(), number as u128].map(u128::to_le_bytes).as_flattened())
}
