//! A group commit, in whole blocks: `frame, records, bodies, padding, records, frame`.

use bytes::{Buf, BufMut};

use super::SegmentHeader;
use crate::Body;
use crate::fs::BLOCK_BYTES;
use crate::group_state::Operation;

const MAGIC: u32 = u32::from_le_bytes(*b"CMIT");
const FRAME_BYTES: usize = 36;
/// What a commit takes besides records, bodies and padding.
pub const OVERHEAD_BYTES: usize = 2 * FRAME_BYTES;

/// A place in the chain of segments.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Position {
    pub segment: u64,
    pub offset: u32,
}

/// An operation on disk. For an entry, `body_offset` is where in the segment its body lies.
#[derive(Debug)]
pub struct Placed {
    pub operation: Operation,
    pub body_offset: u32,
}

#[derive(Clone, Copy, Debug)]
pub struct Frame {
    pub start: u32,
    pub len: u32,
    records_len: u32,
    records_checksum: u32,
    /// Where the commit before this one ended. It was synced before this one was written.
    pub previous_end: Position,
}

impl Frame {
    pub fn new(start: u32, records: &[u8], body_bytes: usize, previous_end: Position) -> Self {
        let len = (OVERHEAD_BYTES + 2 * records.len() + body_bytes).next_multiple_of(BLOCK_BYTES) as u32;
        Self { start, len, records_len: records.len() as u32, records_checksum: crc32fast::hash(records), previous_end }
    }

    pub fn end(&self) -> u32 {
        self.start + self.len
    }

    /// Lays the commit out in `out`, which has its length.
    pub fn fill<'a>(
        &self,
        header: &SegmentHeader,
        records: &[u8],
        bodies: impl Iterator<Item = &'a Body>,
        mut out: &mut [u8],
    ) {
        out.put_slice(&self.encode(header, self.start as usize));
        out.put_slice(records);
        bodies.flat_map(Body::chunks).for_each(|chunk| out.put_slice(chunk));
        out.put_bytes(0, out.len() - records.len() - FRAME_BYTES);
        out.put_slice(records);
        out.put_slice(&self.encode(header, self.end() as usize - FRAME_BYTES));
    }

    /// Gives each of the commit's operations its place.
    pub fn place(&self, operations: impl IntoIterator<Item = Operation>) -> impl Iterator<Item = Placed> {
        let mut next = self.start + FRAME_BYTES as u32 + self.records_len;
        operations.into_iter().map(move |operation| {
            let body_offset = next;
            next += operation.record.body_len();
            Placed { operation, body_offset }
        })
    }

    /// The first intact frame, head or tail, in the blocks from `offset` on.
    pub fn find(header: &SegmentHeader, segment: &[u8], offset: u32) -> Option<Self> {
        (offset as usize..segment.len())
            .step_by(BLOCK_BYTES)
            .flat_map(|block| [block, block + BLOCK_BYTES - FRAME_BYTES])
            .find_map(|at| Self::decode(header, segment, at))
    }

    /// The commit's operations, from whichever copy is intact.
    pub fn operations(&self, segment: &[u8]) -> Option<Vec<Operation>> {
        let len = self.records_len as usize;
        let mut records = [self.start as usize + FRAME_BYTES, self.end() as usize - FRAME_BYTES - len]
            .into_iter()
            .filter_map(|at| segment.get(at..at + len))
            .find(|copy| crc32fast::hash(copy) == self.records_checksum)?;
        let mut operations = Vec::new();
        while !records.is_empty() {
            let (operation, rest) = postcard::take_from_bytes(records).ok()?;
            operations.push(operation);
            records = rest;
        }
        Some(operations)
    }

    fn encode(&self, header: &SegmentHeader, at: usize) -> [u8; FRAME_BYTES] {
        let mut frame = [0; FRAME_BYTES];
        let (fields, checksum) = frame.split_at_mut(FRAME_BYTES - 4);
        let mut out = &mut *fields;
        for field in [MAGIC, self.start, self.len, self.records_len, self.records_checksum, self.previous_end.offset] {
            out.put_u32_le(field);
        }
        out.put_u64_le(self.previous_end.segment);
        checksum.copy_from_slice(&header.checksum(at as u64, fields).to_le_bytes());
        frame
    }

    fn decode(header: &SegmentHeader, segment: &[u8], at: usize) -> Option<Self> {
        let (fields, mut checksum) = segment.get(at..at + FRAME_BYTES)?.split_at(FRAME_BYTES - 4);
        let mut rest = fields;
        if rest.get_u32_le() != MAGIC || checksum.get_u32_le() != header.checksum(at as u64, fields) {
            return None;
        }
        let [start, len, records_len, records_checksum, offset] = std::array::from_fn(|_| rest.get_u32_le());
        let previous_end = Position { segment: rest.get_u64_le(), offset };
        Some(Self { start, len, records_len, records_checksum, previous_end })
    }
}
