//! An entry's payload, kept in the pieces in which it arrived.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// A rope of [`Bytes`] that is cheap to clone. Two bodies are equal if their contents are.
#[derive(Clone, Default)]
pub struct Body {
    chunks: Arc<[Bytes]>,
    len: usize,
}

impl Body {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn chunks(&self) -> &[Bytes] {
        &self.chunks
    }

    /// The bytes in `range`, copied only if they span chunks. `None` if the range is out of bounds.
    pub fn slice(&self, range: Range<usize>) -> Option<Bytes> {
        if range.start > range.end || range.end > self.len {
            return None;
        }
        let (mut skip, mut wanted) = (range.start, range.len());
        let mut joined = Vec::new();
        for chunk in self.chunks() {
            if wanted == 0 {
                break;
            }
            if skip >= chunk.len() {
                skip -= chunk.len();
                continue;
            }
            let taken = wanted.min(chunk.len() - skip);
            if taken == range.len() {
                return Some(chunk.slice(skip..skip + taken));
            }
            joined.reserve_exact(wanted);
            joined.extend_from_slice(&chunk[skip..skip + taken]);
            (skip, wanted) = (0, wanted - taken);
        }
        Some(joined.into())
    }

    /// The whole body in one piece, copied only if it has several chunks.
    pub fn to_bytes(&self) -> Bytes {
        self.slice(0..self.len).unwrap_or_default()
    }

    pub(crate) fn checksum(&self) -> u32 {
        let mut hasher = crc32fast::Hasher::new();
        self.chunks.iter().for_each(|chunk| hasher.update(chunk));
        hasher.finalize()
    }
}

impl From<Bytes> for Body {
    fn from(bytes: Bytes) -> Self {
        Self { len: bytes.len(), chunks: Arc::new([bytes]) }
    }
}

impl From<Vec<Bytes>> for Body {
    fn from(chunks: Vec<Bytes>) -> Self {
        Self { len: chunks.iter().map(Bytes::len).sum(), chunks: chunks.into() }
    }
}

impl PartialEq for Body {
    fn eq(&self, other: &Self) -> bool {
        self.len == other.len && self.to_bytes() == other.to_bytes()
    }
}

impl Eq for Body {}

impl fmt::Debug for Body {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Body({} bytes)", self.len)
    }
}

impl Serialize for Body {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.to_bytes().serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Body {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Bytes::deserialize(deserializer).map(Self::from)
    }
}
