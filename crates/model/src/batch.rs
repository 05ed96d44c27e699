//! The batch format: records end to end, encoded once at the gateway and stored as they are.
//!
//! A record is its key's length (16 bits, the top one set if a hash key follows), its data's length
//! (32 bits), the optional hash key (128 bits), the key and the data. Numbers are little-endian.

use bytes::Bytes;

use crate::Members;
use crate::hash::hash_key;

const HEADER_BYTES: usize = 6;
const HAS_HASH_KEY: u16 = 1 << 15;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct RecordView<'a> {
    /// UTF-8, checked at the gateway.
    pub key: &'a [u8],
    pub data: &'a [u8],
    pub explicit_hash_key: Option<u128>,
}

impl RecordView<'_> {
    /// The size that limits and throttling count.
    pub fn size(&self) -> usize {
        self.key.len() + self.data.len()
    }

    pub fn hash(&self) -> u128 {
        self.explicit_hash_key.unwrap_or_else(|| hash_key(self.key))
    }

    pub fn encoded_len(&self) -> usize {
        HEADER_BYTES + self.explicit_hash_key.map_or(0, |_| size_of::<u128>()) + self.size()
    }

    /// The record must be within the limits on keys and sizes.
    pub fn encode(&self, out: &mut Vec<u8>) {
        let flag = self.explicit_hash_key.map_or(0, |_| HAS_HASH_KEY);
        out.extend_from_slice(&(self.key.len() as u16 | flag).to_le_bytes());
        out.extend_from_slice(&(self.data.len() as u32).to_le_bytes());
        if let Some(hash) = self.explicit_hash_key {
            out.extend_from_slice(&hash.to_le_bytes());
        }
        out.extend_from_slice(self.key);
        out.extend_from_slice(self.data);
    }
}

/// Walks encoded records. It stops early at bytes that are no whole record.
#[derive(Debug, Clone)]
pub struct Records<'a>(pub &'a [u8]);

impl<'a> Iterator for Records<'a> {
    type Item = RecordView<'a>;

    fn next(&mut self) -> Option<Self::Item> {
        let (key_len, rest) = self.0.split_first_chunk()?;
        let (data_len, mut rest) = rest.split_first_chunk()?;
        let key_len = u16::from_le_bytes(*key_len);
        let mut explicit_hash_key = None;
        if key_len & HAS_HASH_KEY != 0 {
            let (hash, after) = rest.split_first_chunk()?;
            (explicit_hash_key, rest) = (Some(u128::from_le_bytes(*hash)), after);
        }
        let (key, rest) = rest.split_at_checked(usize::from(key_len & !HAS_HASH_KEY))?;
        let (data, rest) = rest.split_at_checked(u32::from_le_bytes(*data_len) as usize)?;
        self.0 = rest;
        Some(RecordView { key, data, explicit_hash_key })
    }
}

/// The records of one request that go to one shard.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Batch {
    pub members: Members,
    pub bytes: Bytes,
}

impl Batch {
    /// Each record with its number in the request.
    pub fn records(&self) -> impl Iterator<Item = (usize, RecordView<'_>)> {
        self.members.iter().zip(Records(&self.bytes))
    }

    /// The batch less the records in `unwanted`.
    #[must_use]
    pub fn without(&self, unwanted: &Members) -> Self {
        let members = self.members.without(unwanted);
        if members == self.members {
            return self.clone();
        }
        let mut bytes = Vec::new();
        if !members.is_empty() {
            self.records()
                .filter(|(number, _)| members.contains(*number))
                .for_each(|(_, kept)| kept.encode(&mut bytes));
        }
        Self { members, bytes: bytes.into() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn records_round_trip_and_a_cut_never_panics() {
        let records = [
            RecordView { key: b"a", data: b"", explicit_hash_key: None },
            RecordView { key: "é".as_bytes(), data: b"\0\n\xff", explicit_hash_key: Some(u128::MAX) },
            RecordView { key: b"", data: b"last", explicit_hash_key: Some(0) },
        ];
        let mut bytes = Vec::new();
        records.iter().for_each(|record| record.encode(&mut bytes));
        assert_eq!(bytes.len(), records.iter().map(RecordView::encoded_len).sum::<usize>());
        for cut in 0..bytes.len() {
            assert!(records[..2].starts_with(&Records(&bytes[..cut]).collect::<Vec<_>>()));
        }
        let batch = Batch { members: [3, 70, 499].into_iter().collect(), bytes: bytes.into() };
        let rest = batch.without(&[70, 71].into_iter().collect());
        assert_eq!(rest.records().collect::<Vec<_>>(), [(3, records[0]), (499, records[2])]);
    }
}
