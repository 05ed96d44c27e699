//! Packs records into aggregates. Only records of one hash key share an aggregate: no resharding can
//! then part them, and the KCL drops a whole aggregate that holds a record of another shard.

use std::collections::HashMap;

use tristream_model::Result;
use tristream_model::aggregate::{self, Inner};
use tristream_model::hash::parse_hash_key;
use tristream_proto::v1::Record;

use crate::writer::checked_size;

/// The KPL's default.
const AGGREGATE_BYTES: usize = 51_200;
/// About what the format adds to a record.
const FRAMING_BYTES: usize = 20;

/// Where a record went.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Place {
    pub record: usize,
    pub inside: Option<u32>,
}

#[derive(Default)]
struct Group {
    records: Vec<Inner>,
    bytes: usize,
}

/// Packs the records that have the same hash key into aggregates of the KPL's format, which
/// [`unpack`](crate::unpack) undoes. Each key keeps its order.
pub fn pack(records: Vec<Record>) -> Result<Vec<Record>> {
    records.iter().try_for_each(|record| checked_size(record).map(drop))?;
    Ok(aggregate(records).0)
}

/// Returns the records to send, and the place of each given one among them. Their keys must be valid.
pub(super) fn aggregate(records: Vec<Record>) -> (Vec<Record>, Vec<Place>) {
    let mut groups: Vec<Group> = Vec::new();
    let mut newest_groups = HashMap::new();
    let mut places = Vec::with_capacity(records.len());
    for Record { partition_key: key, data, explicit_hash_key } in records {
        // Readers unpack only once, so what is an aggregate already stays alone.
        let bytes = if aggregate::may_be_one(&data) { AGGREGATE_BYTES } else { key.len() + data.len() + FRAMING_BYTES };
        let explicit_hash_key =
            (!explicit_hash_key.is_empty()).then(|| parse_hash_key(&explicit_hash_key).ok()).flatten();
        let inner = Inner { key, explicit_hash_key, data };
        let at = newest_groups.entry(inner.hash()).or_insert(groups.len());
        if groups.get(*at).is_none_or(|group| group.bytes + bytes > AGGREGATE_BYTES) {
            *at = groups.len();
            groups.push(Group::default());
        }
        let group = &mut groups[*at];
        places.push(Place { record: *at, inside: Some(group.records.len() as u32) });
        group.records.push(inner);
        group.bytes += bytes;
    }
    places.iter_mut().filter(|place| groups[place.record].records.len() == 1).for_each(|alone| alone.inside = None);
    (groups.into_iter().map(into_record).collect(), places)
}

fn into_record(Group { records, .. }: Group) -> Record {
    let Inner { key, explicit_hash_key, data } = records[0].clone();
    Record {
        partition_key: key,
        data: if records.len() == 1 { data } else { aggregate::pack(records).into() },
        explicit_hash_key: explicit_hash_key.map(|hash| hash.to_string()).unwrap_or_default(),
    }
}

#[cfg(test)]
mod tests {
    use tristream_model::hash::hash_key;

    use super::*;
    use crate::record;

    fn hash_of(record: &Record) -> u128 {
        parse_hash_key(&record.explicit_hash_key).unwrap_or_else(|_| hash_key(&record.partition_key))
    }

    #[test]
    fn every_record_is_at_its_place_under_its_own_hash_and_in_order() {
        for seed in 0..50 {
            let mut random = fastrand::Rng::with_seed(seed);
            let random_record = |number: usize| {
                let size = if random.u8(..20) == 0 { random.usize(..2 * AGGREGATE_BYTES) } else { random.usize(..900) };
                let mut record = record(random.u8(..4).to_string(), vec![number as u8; size]);
                match random.u8(..10) {
                    0 => record.explicit_hash_key = hash_key(b"1").to_string(),
                    1 => record.explicit_hash_key = random.u128(..).to_string(),
                    2 => {
                        record.data =
                            aggregate::pack([Inner { key: "k".into(), explicit_hash_key: None, data: record.data }])
                                .into()
                    }
                    _ => {}
                }
                record
            };
            let given: Vec<_> = (0..300).map(random_record).collect();
            let (sent, places) = aggregate(given.clone());
            assert!(sent.len() < given.len());
            let mut last_places = HashMap::new();
            for (record, place) in given.iter().zip(places) {
                let outer = &sent[place.record];
                assert_eq!(hash_of(outer), hash_of(record), "seed {seed}");
                assert!(
                    last_places.insert(hash_of(record), (place.record, place.inside))
                        < Some((place.record, place.inside))
                );
                let Some(inside) = place.inside else {
                    assert_eq!(outer, record, "seed {seed}");
                    continue;
                };
                let inner = &aggregate::unpack(&outer.data).unwrap()[inside as usize];
                assert_eq!(
                    (&inner.key, &inner.data, inner.hash()),
                    (&record.partition_key, &record.data, hash_of(record))
                );
                assert!(outer.data.len() <= AGGREGATE_BYTES + 100 && !aggregate::may_be_one(&inner.data));
            }
        }
    }
}
