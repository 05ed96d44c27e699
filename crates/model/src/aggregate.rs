//! The KPL's aggregate format, which packs many users' records into one: four magic bytes, a
//! protobuf message, and the message's MD5.

use std::collections::HashMap;

use bytes::Bytes;
use md5::{Digest, Md5};
use prost::Message;
use prost::encoding::{WireType, decode_key, decode_varint};

use crate::hash::{HashRange, hash_key, parse_hash_key};

const MAGIC: [u8; 4] = [0xf3, 0x89, 0x9a, 0xc2];
const DIGEST_BYTES: usize = 16;
/// The partition key that the KPL gives every aggregate.
const KPL_KEY: &[u8] = b"a";

#[derive(Message)]
struct Packed {
    #[prost(bytes = "bytes", repeated, tag = "1")]
    keys: Vec<Bytes>,
    #[prost(string, repeated, tag = "2")]
    hash_keys: Vec<String>,
    #[prost(message, repeated, tag = "3")]
    records: Vec<PackedRecord>,
}

#[derive(Message)]
struct PackedRecord {
    #[prost(uint64, required, tag = "1")]
    key: u64,
    #[prost(uint64, optional, tag = "2")]
    hash_key: Option<u64>,
    #[prost(bytes = "bytes", required, tag = "3")]
    data: Bytes,
}

/// A record inside an aggregate.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Inner {
    /// UTF-8.
    pub key: Bytes,
    pub explicit_hash_key: Option<u128>,
    pub data: Bytes,
}

impl Inner {
    pub fn hash(&self) -> u128 {
        self.explicit_hash_key.unwrap_or_else(|| hash_key(&self.key))
    }

    /// After a resharding the KPL's aggregates reach a shard that owns only some of their records.
    /// It sends the others again, so a reader that kept them would see them twice.
    pub fn was_sent_again(&self, outer_key: &[u8], resharded: Option<HashRange>) -> bool {
        outer_key == KPL_KEY && resharded.is_some_and(|range| !range.contains(self.hash()))
    }
}

pub fn pack(records: impl IntoIterator<Item = Inner>) -> Vec<u8> {
    let (mut packed, mut keys, mut hash_keys) = (Packed::default(), HashMap::new(), HashMap::new());
    for Inner { key, explicit_hash_key, data } in records {
        let key = *keys.entry(key).or_insert_with_key(|key| append(&mut packed.keys, key.clone()));
        let hash_key = explicit_hash_key
            .map(|hash| *hash_keys.entry(hash).or_insert_with(|| append(&mut packed.hash_keys, hash.to_string())));
        packed.records.push(PackedRecord { key, hash_key, data });
    }
    let mut bytes = Vec::with_capacity(MAGIC.len() + packed.encoded_len() + DIGEST_BYTES);
    bytes.extend(MAGIC);
    packed.encode_raw(&mut bytes);
    bytes.extend(Md5::digest(&bytes[MAGIC.len()..]));
    bytes
}

fn append<T>(table: &mut Vec<T>, entry: T) -> u64 {
    table.push(entry);
    table.len() as u64 - 1
}

/// A quick look, which [`unpack`] may yet overrule.
pub fn may_be_one(data: &[u8]) -> bool {
    data.starts_with(&MAGIC)
}

/// `None` for anything but a whole aggregate with at least one record, which is then an ordinary record.
pub fn unpack(data: &Bytes) -> Option<Vec<Inner>> {
    let (message, digest) = data.strip_prefix(&MAGIC)?.split_last_chunk::<DIGEST_BYTES>()?;
    if Md5::digest(message)[..] != digest[..] {
        return None;
    }
    let Packed { keys, hash_keys, records } = Packed::decode(data.slice_ref(message)).ok()?;
    if records.is_empty() || keys.iter().any(|key| std::str::from_utf8(key).is_err()) {
        return None;
    }
    let hash_keys: Vec<u128> = hash_keys.iter().map(|text| parse_hash_key(text).ok()).collect::<Option<_>>()?;
    let inner = |PackedRecord { key, hash_key, data }| {
        let explicit_hash_key = match hash_key {
            Some(at) => Some(*hash_keys.get(usize::try_from(at).ok()?)?),
            None => None,
        };
        Some(Inner { key: keys.get(usize::try_from(key).ok()?)?.clone(), explicit_hash_key, data })
    };
    records.into_iter().map(inner).collect()
}

/// Says whose record lies at each byte of an aggregate. It is for statistics: it copies no data,
/// and does not check the digest.
#[derive(Debug)]
pub struct Outline<'a> {
    keys: Vec<&'a [u8]>,
    /// Where each record ends, and the number of its key.
    records: Vec<(usize, u64)>,
}

impl<'a> Outline<'a> {
    pub fn of(data: &'a [u8]) -> Option<Self> {
        let (mut message, _) = data.strip_prefix(&MAGIC)?.split_last_chunk::<DIGEST_BYTES>()?;
        let mut outline = Self { keys: Vec::new(), records: Vec::new() };
        while !message.is_empty() {
            match next_field(&mut message)? {
                (1, Field::Bytes(key)) => outline.keys.push(key),
                (3, Field::Bytes(mut record)) => {
                    let key = std::iter::from_fn(|| next_field(&mut record)).find_map(|field| match field {
                        (1, Field::Number(key)) => Some(key),
                        _ => None,
                    });
                    outline.records.push((data.len() - DIGEST_BYTES - message.len(), key?));
                }
                _ => {}
            }
        }
        Some(outline)
    }

    /// The tables count for the first record, and the digest for the last.
    pub fn key_at(&self, offset: usize) -> Option<&'a [u8]> {
        let at = self.records.partition_point(|(end, _)| *end <= offset);
        let (_, key) = self.records.get(at).or(self.records.last())?;
        self.keys.get(usize::try_from(*key).ok()?).copied()
    }
}

enum Field<'a> {
    Number(u64),
    Bytes(&'a [u8]),
}

fn next_field<'a>(message: &mut &'a [u8]) -> Option<(u32, Field<'a>)> {
    let (tag, wire_type) = decode_key(message).ok()?;
    let number = decode_varint(message).ok()?;
    match wire_type {
        WireType::Varint => Some((tag, Field::Number(number))),
        WireType::LengthDelimited => Some((tag, Field::Bytes(message.split_off(..usize::try_from(number).ok()?)?))),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_outline_names_the_key_of_each_byte_and_survives_any_damage() {
        let inner =
            |key: &'static str, byte| Inner { key: key.into(), explicit_hash_key: None, data: vec![byte; 200].into() };
        let bytes = pack([inner("x", 0xaa), inner("y", 0xbb), inner("x", 0xaa)]);
        let outline = Outline::of(&bytes).unwrap();
        for (at, byte) in bytes[..bytes.len() - DIGEST_BYTES].iter().enumerate() {
            match byte {
                0xaa => assert_eq!(outline.key_at(at).unwrap(), b"x"),
                0xbb => assert_eq!(outline.key_at(at).unwrap(), b"y"),
                _ => assert!(outline.key_at(at).is_some()),
            }
        }
        for (at, bit) in (0..bytes.len()).flat_map(|at| (0..8).map(move |bit| (at, bit))) {
            let mut damaged = bytes.clone();
            damaged[at] ^= 1 << bit;
            let key = Outline::of(&damaged).and_then(|outline| outline.key_at(at));
            assert!(key.is_none() || at >= MAGIC.len());
        }
    }

    #[test]
    fn records_come_back_as_they_were_packed_and_any_damage_makes_an_ordinary_record() {
        let mut random = fastrand::Rng::with_seed(8);
        for _ in 0..200 {
            let records: Vec<_> = (0..random.usize(1..20))
                .map(|_| Inner {
                    key: format!("é{}", random.u8(..4)).into(),
                    explicit_hash_key: random.bool().then(|| u128::MAX - random.u128(..3)),
                    data: (0..random.usize(..200)).map(|_| random.u8(..)).collect(),
                })
                .collect();
            let mut bytes = pack(records.clone());
            assert_eq!(unpack(&bytes.clone().into()), Some(records));
            assert_eq!(unpack(&Bytes::copy_from_slice(&bytes[..random.usize(..bytes.len())])), None);
            let at = random.usize(..bytes.len());
            bytes[at] ^= 1 << random.u8(..8);
            assert_eq!(unpack(&bytes.into()), None);
        }
        assert_eq!(unpack(&pack([]).into()), None);
    }
}
