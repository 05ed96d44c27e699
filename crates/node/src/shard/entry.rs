//! The body of a shard's log entry: the header's length (32 bits, little-endian), the versioned
//! header, and then the batches of its parts end to end.

use std::io;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use tristream_model::batch::Batch;
use tristream_model::dedup::Stamp;
use tristream_model::encoding::{self, DecodeError};
use tristream_model::{Error, Members, ShardId};
use tristream_raft_log::{Body, Entry, EntryKind};

use crate::encryption::Key;
use crate::messages::Inheritance;

const LENGTH_BYTES: usize = 4;

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Header {
    /// Batches that were waiting at the leader together. The log holds only accepted records.
    /// If `encrypted`, the batches are sealed as one message under the stream's data key.
    Records { parts: Vec<Part>, encrypted: bool },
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
        let header = encoding::encode(self);
        let head = Bytes::from([&(header.len() as u32).to_le_bytes(), &header[..]].concat());
        std::iter::once(head).chain(batches).collect::<Vec<_>>().into()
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

/// An entry for the batches, which are encrypted if there is a `cipher`.
pub(super) fn encode_records(batches: Vec<(Stamp, Batch)>, cipher: Option<&Cipher>) -> Result<Body, Error> {
    let part = |(stamp, batch): &(Stamp, Batch)| Part {
        stamp: *stamp,
        members: batch.members,
        bytes: batch.bytes.len() as u32,
    };
    let header = Header::Records { parts: batches.iter().map(part).collect(), encrypted: cipher.is_some() };
    let Some(Cipher { key, shard }) = cipher else {
        return Ok(header.encode(batches.into_iter().map(|(_, batch)| batch.bytes)));
    };
    Ok(header.encode([key.seal(&shard.0.to_le_bytes(), batches.iter().map(|(_, batch)| &batch.bytes[..]))?.into()]))
}

/// The records of an entry, if it has any.
pub(super) struct StoredRecords<'a> {
    body: &'a Body,
    start: usize,
    parts: Vec<Part>,
    pub encrypted: bool,
}

impl<'a> StoredRecords<'a> {
    pub fn of(entry: &'a Entry) -> io::Result<Self> {
        let body = &entry.body;
        if entry.kind == EntryKind::Normal
            && let (Header::Records { parts, encrypted }, start) = Header::decode(body)?
        {
            return Ok(Self { body, start, parts, encrypted });
        }
        Ok(Self { body, start: 0, parts: Vec::new(), encrypted: false })
    }

    pub fn count(&self) -> usize {
        self.parts.iter().map(|part| part.members.len()).sum()
    }

    /// The records as counts and bytes, in as few pieces as can be had without copying.
    pub fn pieces(&self, cipher: Option<&Cipher>) -> io::Result<Vec<(usize, Bytes)>> {
        let slice = |range| self.body.slice(range).ok_or(DecodeError::Malformed);
        if self.encrypted {
            let Cipher { key, shard } = cipher.ok_or(DecodeError::Malformed)?;
            let plain =
                key.open(&shard.0.to_le_bytes(), &slice(self.start..self.body.len())?).ok_or(DecodeError::Malformed)?;
            return Ok(vec![(self.count(), plain.into())]);
        }
        if self.body.chunks().len() == 1 {
            return Ok(vec![(self.count(), slice(self.start..self.body.len())?)]);
        }
        let mut end = self.start;
        let piece = |part: &Part| {
            end += part.bytes as usize;
            Ok((part.members.len(), slice(end - part.bytes as usize..end)?))
        };
        self.parts.iter().map(piece).collect()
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
