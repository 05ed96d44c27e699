//! The 128-bit hash space that shards divide.

use md5::{Digest, Md5};
use serde::{Deserialize, Serialize};

use crate::error::quoted;
use crate::{Error, Result};

/// The MD5 of a partition key, as a big-endian number.
pub fn hash_key(partition_key: &[u8]) -> u128 {
    u128::from_be_bytes(Md5::digest(partition_key).into())
}

pub fn parse_hash_key(text: &str) -> Result<u128> {
    text.parse().ok().filter(|_| !text.starts_with('+')).ok_or_else(|| {
        Error::invalid(format!("{} is not a hash key: use a decimal number from 0 to {}", quoted(text), u128::MAX))
    })
}

/// An inclusive range of hash keys.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct HashRange {
    pub first: u128,
    pub last: u128,
}

impl HashRange {
    /// Divides the whole space as AWS does: each width is 2^128 / `count` rounded down, and the
    /// last range takes the rest.
    pub fn even(count: u32) -> impl Iterator<Item = Self> {
        let count = u128::from(count.max(1));
        // 2^128 does not fit. It divides one further than 2^128 - 1 only when nothing remains.
        let width = (u128::MAX / count).wrapping_add(u128::from(u128::MAX % count == count - 1));
        (0..count)
            .map(move |i| Self { first: i * width, last: if i + 1 == count { u128::MAX } else { (i + 1) * width - 1 } })
    }

    pub fn contains(self, hash: u128) -> bool {
        (self.first..=self.last).contains(&hash)
    }

    /// Where the upper half begins.
    pub fn middle(self) -> u128 {
        (self.first + (self.last - self.first) / 2).saturating_add(1)
    }

    /// The ranges below `at` and from `at` on, unless one would be empty.
    pub fn split(self, at: u128) -> Option<[Self; 2]> {
        (self.first < at && at <= self.last).then(|| [Self { last: at - 1, ..self }, Self { first: at, ..self }])
    }

    /// The union of two neighbours, in either order.
    pub fn merge(self, other: Self) -> Option<Self> {
        let (low, high) = (self.min(other), self.max(other));
        (low.last.checked_add(1) == Some(high.first)).then_some(Self { first: low.first, last: high.last })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_hashes_as_at_aws() {
        assert_eq!(hash_key(b"abc"), 0x900150983cd24fb0d6963f7d28e17f72);
    }

    #[test]
    fn even_ranges_match_aws_and_tile_the_space() {
        assert_eq!(HashRange::even(3).next().unwrap().last, 113427455640312821154458202477256070484);
        assert_eq!(HashRange::even(4).nth(1).unwrap().first, 1 << 126);
        for count in 1..200 {
            let whole = HashRange::even(count).reduce(|low, high| low.merge(high).unwrap());
            assert_eq!(whole, Some(HashRange { first: 0, last: u128::MAX }));
        }
    }

    #[test]
    fn hash_keys_are_plain_decimals_below_two_to_the_128() {
        assert_eq!(parse_hash_key("340282366920938463463374607431768211455"), Ok(u128::MAX));
        for bad in ["340282366920938463463374607431768211456", "", "+1", "-1", "0x10", " 1"] {
            assert!(parse_hash_key(bad).is_err(), "{bad}");
        }
    }
}
