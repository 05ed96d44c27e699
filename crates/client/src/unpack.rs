//! Records as their producers wrote them, with the KPL's aggregates unpacked.

use bytes::Bytes;
use tristream_model::aggregate::{self, Inner};
use tristream_model::hash::{HashRange, parse_hash_key};
use tristream_proto::v1::{Page, StoredRecord};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct UserRecord {
    /// 56 digits. The records of one aggregate share it.
    pub sequence_number: Bytes,
    /// Its place in its aggregate, from 0; `None` if it was not in one.
    pub sub_sequence_number: Option<u32>,
    pub arrival_ms: u64,
    /// UTF-8.
    pub partition_key: Bytes,
    pub data: Bytes,
}

/// Takes the records out of the page. A damaged aggregate comes whole, as an ordinary record. Only
/// the records that the KPL has sent again to another shard are left out.
pub fn unpack(page: &mut Page) -> Vec<UserRecord> {
    let resharded = match (&page.first_hash_key, &page.last_hash_key) {
        (first, _) if first.is_empty() => None,
        (first, last) => parse_hash_key(first).ok().zip(parse_hash_key(last).ok()),
    };
    let resharded = resharded.map(|(first, last)| HashRange { first, last });
    let mut records = Vec::with_capacity(page.records.len());
    for StoredRecord { sequence_number, arrival_ms, partition_key, data } in std::mem::take(&mut page.records) {
        let Some(inside) = aggregate::may_be_one(&data).then(|| aggregate::unpack(&data)).flatten() else {
            records.push(UserRecord { sequence_number, sub_sequence_number: None, arrival_ms, partition_key, data });
            continue;
        };
        let kept = inside.into_iter().zip(0..).filter(|(inner, _)| !inner.was_sent_again(&partition_key, resharded));
        records.extend(kept.map(|(Inner { key, data, .. }, place)| UserRecord {
            sequence_number: sequence_number.clone(),
            sub_sequence_number: Some(place),
            arrival_ms,
            partition_key: key,
            data,
        }));
    }
    records
}
