//! Which of a put request's records a batch holds.

use serde::{Deserialize, Serialize};

use crate::limits::MAX_RECORDS_PER_PUT;

const WORDS: usize = MAX_RECORDS_PER_PUT.div_ceil(64);

/// A set of record numbers within one request.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Members([u64; WORDS]);

impl Members {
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
