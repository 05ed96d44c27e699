//! Shard iterators and paging tokens. They hold all their state, so any gateway honours them.
//! The checksum catches garbage; it is no signature, because a token grants nothing.

use base64_simd::STANDARD;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tristream_model::{ShardId, encoding};

use crate::error::{ApiError, Code, Result};

const LIFETIME_MS: u64 = 300_000;

pub(crate) trait Token: Serialize + DeserializeOwned {
    /// Goes into the checksum, so that one kind is never taken for another.
    const KIND: u32;
    const MEMBER: &str = "NextToken";
    const EXPIRED: Code = Code::ExpiredNextToken;

    fn issue(&self, now_ms: u64) -> String {
        let mut bytes = encoding::encode(&(now_ms, self));
        bytes.extend(checksum(Self::KIND, &bytes));
        STANDARD.encode_to_string(bytes)
    }

    fn redeem(text: &str, now_ms: u64) -> Result<Self> {
        let member = Self::MEMBER;
        let (issued_ms, token): (u64, Self) = STANDARD
            .decode_to_vec(text)
            .ok()
            .and_then(|bytes| {
                let (content, _) =
                    bytes.split_last_chunk().filter(|(content, sum)| **sum == checksum(Self::KIND, content))?;
                encoding::decode(content).ok()
            })
            .ok_or_else(|| ApiError::invalid(format!("Invalid {member}.")))?;
        if now_ms.abs_diff(issued_ms) > LIFETIME_MS {
            let (age, lifetime) = (now_ms.abs_diff(issued_ms) / 1000, LIFETIME_MS / 1000);
            let message = format!("The {member} has expired: it is {age} seconds old, and lasts {lifetime}.");
            return Err(ApiError::new(Self::EXPIRED, message));
        }
        Ok(token)
    }
}

fn checksum(kind: u32, content: &[u8]) -> [u8; 4] {
    let mut hasher = crc32fast::Hasher::new_with_initial(kind);
    hasher.update(content);
    hasher.finalize().to_le_bytes()
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct ShardIterator {
    pub stream: String,
    /// A sequence number, which names the stream's id and the shard too. It is kept as text so
    /// that it is checked like any other that a caller sends.
    pub position: String,
    pub not_before_ms: u64,
}

impl Token for ShardIterator {
    const KIND: u32 = 1;
    const MEMBER: &str = "ShardIterator";
    const EXPIRED: Code = Code::ExpiredIterator;
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct MoreStreams {
    pub after: String,
}

impl Token for MoreStreams {
    const KIND: u32 = 2;
}

/// Which shards a listing holds, by when they were open. Times are in milliseconds since 1970.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) enum OpenWhen {
    Now,
    At(u64),
    Since(u64),
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct MoreShards {
    pub stream: String,
    pub stream_id: u64,
    pub selection: OpenWhen,
    pub after: ShardId,
}

impl Token for MoreShards {
    const KIND: u32 = 3;
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct MoreConsumers {
    pub stream: String,
    pub stream_id: u64,
    pub after: String,
}

impl Token for MoreConsumers {
    const KIND: u32 = 4;
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::*;

    const NOW_MS: u64 = 1_800_000_000_000;

    fn iterator(rng: &mut Rng) -> ShardIterator {
        let stream = (0..rng.usize(1..=128)).map(|_| rng.alphanumeric()).collect();
        ShardIterator { stream, position: (0..56).map(|_| rng.digit(10)).collect(), not_before_ms: rng.u64(..) }
    }

    #[test]
    fn an_iterator_fits_in_512_characters_and_lasts_five_minutes() {
        let mut rng = Rng::with_seed(1);
        for _ in 0..500 {
            let iterator = iterator(&mut rng);
            let text = iterator.issue(NOW_MS);
            assert!(text.len() <= 512);
            assert_eq!(ShardIterator::redeem(&text, NOW_MS + rng.u64(..=300_000)), Ok(iterator));
            assert_eq!(ShardIterator::redeem(&text, NOW_MS + 300_001).unwrap_err().code, Code::ExpiredIterator);
        }
    }

    #[test]
    fn a_token_that_was_changed_or_cut_is_refused() {
        let mut rng = Rng::with_seed(2);
        for _ in 0..5_000 {
            let text = iterator(&mut rng).issue(NOW_MS);
            let (mut changed, at) = (text.clone(), rng.usize(..text.len()));
            match rng.u8(..3) {
                0 => changed.truncate(at),
                1 => changed.insert(at, rng.char(..)),
                _ => changed.replace_range(at..=at, &rng.alphanumeric().to_string()),
            }
            if changed != text {
                assert_eq!(
                    ShardIterator::redeem(&changed, NOW_MS).unwrap_err().code,
                    Code::InvalidArgument,
                    "{changed}"
                );
            }
        }
    }

    #[test]
    fn a_token_serves_only_the_listing_that_issued_it() {
        let more = MoreShards { stream: "a".into(), stream_id: 1, selection: OpenWhen::At(7), after: ShardId(3) };
        let text = more.issue(NOW_MS);
        assert_eq!(MoreStreams::redeem(&text, NOW_MS).unwrap_err().code, Code::InvalidArgument);
        assert_eq!(MoreConsumers::redeem(&text, NOW_MS).unwrap_err().code, Code::InvalidArgument);
        assert_eq!(MoreShards::redeem(&text, NOW_MS + 301_000).unwrap_err().code, Code::ExpiredNextToken);
        assert_eq!(MoreShards::redeem(&text, NOW_MS), Ok(more));
    }

    #[test]
    fn garbage_under_a_right_checksum_yields_no_more_than_it_holds() {
        let mut rng = Rng::with_seed(3);
        for _ in 0..5_000 {
            let mut bytes = encoding::encode(&NOW_MS);
            bytes.extend((0..rng.usize(..40)).map(|_| if rng.bool() { rng.u8(..4) } else { rng.u8(..) }));
            bytes.extend(checksum(ShardIterator::KIND, &bytes));
            match ShardIterator::redeem(&STANDARD.encode_to_string(&bytes), NOW_MS) {
                Ok(iterator) => assert!(iterator.stream.len() + iterator.position.len() < bytes.len()),
                Err(error) => assert_eq!(error.code, Code::InvalidArgument),
            }
        }
    }
}
