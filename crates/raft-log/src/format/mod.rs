//! The bytes on disk, and the names of the files that hold them.

pub mod commit;
pub mod envelope;
pub mod index;

use std::io;

use serde::{Deserialize, Serialize};

use crate::fs::BLOCK_BYTES;
use envelope::Unreadable;

pub const MANIFEST_NAME: &str = "manifest";
pub const SIDE_SUFFIX: &str = ".side";
pub const TEMPORARY_SUFFIX: &str = ".tmp";

/// Names a segment file. The writer fills generation 0, and each rewrite adds one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct SegmentName {
    pub id: u64,
    pub generation: u32,
}

impl SegmentName {
    pub fn original(id: u64) -> Self {
        Self { id, generation: 0 }
    }

    pub fn file_name(self) -> String {
        format!("{:012}-{}.seg", self.id, self.generation)
    }

    pub fn parse(file_name: &str) -> Option<Self> {
        let (id, generation) = file_name.strip_suffix(".seg")?.split_once('-')?;
        let name = Self { id: id.parse().ok()?, generation: generation.parse().ok()? };
        (name.file_name() == file_name).then_some(name)
    }
}

/// A segment's first block holds this twice.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct SegmentHeader {
    pub name: SegmentName,
    /// Random, so that neither a recycled file's old commits nor a user's payload can pass for a commit.
    pub salt: u64,
    pub allocated_bytes: u64,
}

impl SegmentHeader {
    pub fn encode(&self) -> io::Result<Vec<u8>> {
        let copy = envelope::wrap(&encode(self)?);
        let mut block = vec![0; BLOCK_BYTES];
        for half in block.chunks_mut(BLOCK_BYTES / 2) {
            half[..copy.len()].copy_from_slice(&copy);
        }
        Ok(block)
    }

    pub fn decode(segment: &[u8]) -> Result<Self, Unreadable> {
        let copy_at = |at: usize| envelope::decode(segment.get(at..).unwrap_or_default());
        match copy_at(0) {
            Err(Unreadable::Damaged(_)) => copy_at(BLOCK_BYTES / 2),
            result => result,
        }
    }

    /// A checksum that holds only in this segment, at this place.
    pub fn checksum(&self, place: u64, bytes: &[u8]) -> u32 {
        let mut hasher = crc32fast::Hasher::new();
        hasher.update([self.salt, self.name.id, place].map(u64::to_le_bytes).as_flattened());
        hasher.update(bytes);
        hasher.finalize()
    }
}

pub fn encode(value: &impl Serialize) -> io::Result<Vec<u8>> {
    postcard::to_stdvec(value).map_err(io::Error::other)
}
