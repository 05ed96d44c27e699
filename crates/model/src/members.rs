//! Which of a put request's records a batch holds.

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::limits::MAX_RECORDS_PER_PUT;

const WORDS: usize = MAX_RECORDS_PER_PUT.div_ceil(64);

/// A set of record numbers within one request.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Members([u64; WORDS]);

impl Members {
    /// The numbers below `count`.
    pub fn first(count: usize) -> Self {
        Self(std::array::from_fn(|word| u64::MAX.unbounded_shr(64 - count.saturating_sub(64 * word).min(64) as u32)))
    }

    pub fn insert(&mut self, record: usize) {
        self.0[record / 64] |= 1 << (record % 64);
    }

    pub fn contains(&self, record: usize) -> bool {
        self.0[record / 64] >> (record % 64) & 1 == 1
    }

    pub fn len(&self) -> usize {
        self.0.iter().map(|word| word.count_ones() as usize).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.0 == [0; WORDS]
    }

    #[must_use]
    pub fn without(&self, other: &Self) -> Self {
        Self(std::array::from_fn(|i| self.0[i] & !other.0[i]))
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        self.without(other) != *self
    }

    /// The members in rising order.
    pub fn iter(&self) -> impl Iterator<Item = usize> + use<> {
        let (mut words, mut at) = (self.0, 0);
        std::iter::from_fn(move || {
            while *words.get(at)? == 0 {
                at += 1;
            }
            let bit = words[at].trailing_zeros() as usize;
            words[at] &= words[at] - 1;
            Some(at * 64 + bit)
        })
    }
}

impl FromIterator<usize> for Members {
    fn from_iter<I: IntoIterator<Item = usize>>(records: I) -> Self {
        let mut members = Self::default();
        records.into_iter().for_each(|record| members.insert(record));
        members
    }
}

/// A byte whose bits say which words are not zero, and then those words. Most batches of a stream
/// with many shards have just one.
impl Serialize for Members {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (mut bytes, mut end) = ([0; 1 + 8 * WORDS], 1);
        for (at, word) in self.0.iter().enumerate().filter(|(_, word)| **word != 0) {
            bytes[0] |= 1 << at;
            bytes[end..end + 8].copy_from_slice(&word.to_le_bytes());
            end += 8;
        }
        serializer.serialize_bytes(&bytes[..end])
    }
}

impl<'de> Deserialize<'de> for Members {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let malformed = || D::Error::custom("a malformed set of records");
        let (present, words) = <&[u8]>::deserialize(deserializer)?.split_first().ok_or_else(malformed)?;
        let (mut members, mut words) = (Self::default(), words.as_chunks().0.iter());
        for at in (0..WORDS).filter(|at| present >> at & 1 == 1) {
            members.0[at] = u64::from_le_bytes(*words.next().ok_or_else(malformed)?);
        }
        Ok(members)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::encoding::{decode, encode};

    #[test]
    fn any_set_survives_encoding() {
        let mut random = fastrand::Rng::with_seed(2);
        for count in 0..=MAX_RECORDS_PER_PUT {
            assert!(Members::first(count).iter().eq(0..count));
            let members: Members = (0..count % 20).map(|_| random.usize(..MAX_RECORDS_PER_PUT)).collect();
            assert_eq!(decode::<Members>(&encode(&members)).unwrap(), members);
        }
    }
}
