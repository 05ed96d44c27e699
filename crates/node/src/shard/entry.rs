//! The body of a shard's log entry: the header's length (32 bits, little-endian), the versioned
//! header, and then the batches of its parts end to end.

use std::io;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use tristream_model::Members;
use tristream_model::dedup::Stamp;
use tristream_model::encoding::{self, DecodeError};
use tristream_raft_log::Body;

use crate::messages::Inheritance;

const LENGTH_BYTES: usize = 4;

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Header {
    /// Batches that were waiting at the leader together. The log holds only accepted records.
    Records(Vec<Part>),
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

fn header_end(body: &Body) -> Option<usize> {
    Some(LENGTH_BYTES + u32::from_le_bytes(*body.chunks().first()?.first_chunk()?) as usize)
}

/// All that applying an entry needs. It is a copy, so that a long replay keeps no batch in memory.
pub(crate) fn header_only(body: &Body) -> Body {
    let header = header_end(body).and_then(|end| body.slice(0..end));
    header.map(|header| Bytes::copy_from_slice(&header).into()).unwrap_or_default()
}

/// Stands in for a damaged entry that has already expired in the other zones.
pub(crate) fn expired_entry() -> Body {
    Header::Records(Vec::new()).encode([])
}
