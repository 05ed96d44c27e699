//! The body of a shard's log entry: the header's length (32 bits, little-endian), the versioned
//! header, and then the batches of its parts end to end.

use std::io;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use tristream_model::dedup::Stamp;
use tristream_model::encoding::{self, DecodeError};
use tristream_model::{Error, Members, ShardId};
use tristream_raft_log::{Body, Entry, EntryKind};

use super::compression::{Compressor, decompress};
use crate::encryption::Key;
use crate::messages::Inheritance;

const LENGTH_BYTES: usize = 4;
/// About what a part takes in a header.
const PART_BYTES: usize = 104;

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Header {
    /// Batches that were waiting at the leader together. The log holds only accepted records.
    /// They may be compressed as one block, and then sealed as one message under the stream's data key.
    /// `total_bytes` counts the keys and data of all of the shard's records up to the last of these.
    Records { parts: Vec<Part>, total_bytes: u64, compressed: bool, encrypted: bool },
    /// No record follows.
    Seal,
    /// What the shard takes over from its parents.
    Open(Box<Inheritance>),
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Part {
    pub stamp: Stamp,
    pub members: Members,
    pub bytes: u32,
}

impl Header {
    /// The batches are referred to, not copied.
    pub fn encode(&self, batches: impl IntoIterator<Item = Bytes>) -> Body {
        let parts = if let Self::Records { parts, .. } = self { parts.len() } else { 0 };
        let mut head = Vec::with_capacity(16 + PART_BYTES * parts);
        head.resize(LENGTH_BYTES, 0);
        let mut head = encoding::encode_after(self, head);
        let length = (head.len() - LENGTH_BYTES) as u32;
        head[..LENGTH_BYTES].copy_from_slice(&length.to_le_bytes());
        std::iter::once(head.into()).chain(batches).collect::<Vec<_>>().into()
    }

    /// The header, and the offset of the first batch.
    pub fn decode(body: &Body) -> io::Result<(Self, usize)> {
        let end = header_end(body).ok_or(DecodeError::Malformed)?;
        Ok((encoding::decode(&body.slice(LENGTH_BYTES..end).ok_or(DecodeError::Malformed)?)?, end))
    }
}

/// A stream's data key, with the shard that its sealed entries are bound to.
pub(super) struct Cipher {
    pub key: Key,
    pub shard: ShardId,
}

/// An entry for the parts, whose records lie in `pieces`. They are encrypted if there is a `cipher`.
pub(super) fn encode_records(
    parts: Vec<Part>,
    pieces: Vec<Bytes>,
    total_bytes: u64,
    compressor: &mut Compressor,
    cipher: Option<&Cipher>,
) -> Result<Body, Error> {
    let block = compressor.compress(&pieces);
    let header = Header::Records { parts, total_bytes, compressed: block.is_some(), encrypted: cipher.is_some() };
    let pieces = block.map_or(pieces, |block| vec![block]);
    let Some(Cipher { key, shard }) = cipher else { return Ok(header.encode(pieces)) };
    Ok(header.encode([key.seal(&shard.0.to_le_bytes(), pieces.iter().map(|piece| &piece[..]))?.into()]))
}

/// The records of an entry, if it has any.
pub(super) struct StoredRecords<'a> {
    body: &'a Body,
    start: usize,
    parts: Vec<Part>,
    pub total_bytes: u64,
    compressed: bool,
    pub encrypted: bool,
}

impl<'a> StoredRecords<'a> {
    pub fn of(entry: &'a Entry) -> io::Result<Self> {
        let body = &entry.body;
        if entry.kind == EntryKind::Normal
            && let (Header::Records { parts, total_bytes, compressed, encrypted }, start) = Header::decode(body)?
        {
            return Ok(Self { body, start, parts, total_bytes, compressed, encrypted });
        }
        Ok(Self { body, start: 0, parts: Vec::new(), total_bytes: 0, compressed: false, encrypted: false })
    }

    pub fn count(&self) -> usize {
        self.parts.iter().map(|part| part.members.len()).sum()
    }

    /// The records as counts and bytes, in as few pieces as can be had without copying.
    pub fn pieces(&self, cipher: Option<&Cipher>) -> io::Result<Vec<(usize, Bytes)>> {
        let slice = |range| self.body.slice(range).ok_or(DecodeError::Malformed);
        if self.encrypted || self.compressed {
            let mut records = slice(self.start..self.body.len())?;
            if self.encrypted {
                let Cipher { key, shard } = cipher.ok_or(DecodeError::Malformed)?;
                records = key.open(&shard.0.to_le_bytes(), &records).ok_or(DecodeError::Malformed)?.into();
            }
            if self.compressed {
                records = decompress(&records, self.parts.iter().map(|part| part.bytes as usize).sum())?;
            }
            return Ok(vec![(self.count(), records)]);
        }
        // The body's chunks always end where a part does.
        let mut chunk_ends = self.body.chunks().iter().scan(0, |end, chunk| {
            *end += chunk.len();
            Some(*end)
        });
        let (mut pieces, mut start, mut end, mut count, mut chunk_end) = (Vec::new(), self.start, self.start, 0, 0);
        for part in &self.parts {
            (end, count) = (end + part.bytes as usize, count + part.members.len());
            while chunk_end < end {
                chunk_end = chunk_ends.next().ok_or(DecodeError::Malformed)?;
            }
            if end == chunk_end {
                pieces.push((std::mem::take(&mut count), slice(std::mem::replace(&mut start, end)..end)?));
            }
        }
        Ok(pieces)
    }
}

fn header_end(body: &Body) -> Option<usize> {
    Some(LENGTH_BYTES + u32::from_le_bytes(*body.chunks().first()?.first_chunk()?) as usize)
}

/// All that applying an entry needs. It is a copy, so that a long replay keeps no batch in memory.
pub(crate) fn header_only(body: &Body) -> Body {
    let header = header_end(body).and_then(|end| body.slice(0..end));
    header.map(|header| Bytes::copy_from_slice(&header).into()).unwrap_or_default()
}
