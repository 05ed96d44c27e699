//! A sealed segment's index: `rows, directory`, and then both again.

use std::io;
use std::sync::Arc;

use bytes::{Buf, BufMut};
use serde::{Deserialize, Serialize};

use super::SegmentHeader;
use crate::fs::{BLOCK_BYTES, File};
use crate::{Body, EntryKind, GroupId};

pub const ROW_BYTES: usize = 37;
pub const COPIES: u64 = 2;

/// One entry. Its index follows from its place among the rows, and its leader from the group's runs.
#[derive(Clone, Copy, Debug)]
pub struct Row {
    pub offset: u32,
    pub len: u32,
    pub checksum: u32,
    /// A wrapping total of the group's earlier bodies, so that two rows give the size of all between them.
    pub bytes_before: u32,
    pub time_ms: u64,
    /// The greatest time that the group had seen when it took this entry.
    pub max_time_ms: u64,
    pub kind: EntryKind,
}

impl Row {
    pub fn describes(&self, body: &Body) -> bool {
        self.len as usize == body.len() && self.checksum == body.checksum()
    }

    pub fn bytes_through(&self) -> u32 {
        self.bytes_before.wrapping_add(self.len)
    }

    fn encode(&self, header: &SegmentHeader, number: u32, out: &mut Vec<u8>) {
        let start = out.len();
        for field in [self.offset, self.len, self.checksum, self.bytes_before] {
            out.put_u32_le(field);
        }
        out.put_u64_le(self.time_ms);
        out.put_u64_le(self.max_time_ms);
        out.put_u8(self.kind as u8);
        out.put_u32_le(header.checksum(number.into(), &out[start..]));
    }

    pub fn decode(header: &SegmentHeader, number: u32, row: &[u8; ROW_BYTES]) -> Option<Self> {
        let (mut fields, mut stored) = row.split_at(ROW_BYTES - 4);
        if stored.get_u32_le() != header.checksum(number.into(), fields) {
            return None;
        }
        let [offset, len, checksum, bytes_before] = std::array::from_fn(|_| fields.get_u32_le());
        let (time_ms, max_time_ms) = (fields.get_u64_le(), fields.get_u64_le());
        let kind = *[EntryKind::Blank, EntryKind::Normal, EntryKind::Membership].get(usize::from(fields.get_u8()))?;
        Some(Self { offset, len, checksum, bytes_before, time_ms, max_time_ms, kind })
    }
}

/// A group's line in a directory. Every group with live entries here or earlier has one, even if `count` is 0,
/// which is what lets a binary search over segments find an index or a time.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Extent {
    pub group: GroupId,
    /// The group's next index when the segment ended. The segment holds the `count` entries before it.
    pub end: u64,
    pub count: u32,
    pub first_row: u32,
    pub bytes: u32,
    pub max_time_ms: u64,
}

impl Extent {
    pub fn first(&self) -> u64 {
        self.end - u64::from(self.count)
    }
}

/// The manifest's line for a sealed segment.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Segment {
    pub header: SegmentHeader,
    index_offset: u64,
    rows: u32,
    pub directory_len: u32,
    pub directory_checksum: u32,
    /// Shared by everyone who may read the file, which is neither removed nor recycled until they are done.
    #[serde(skip)]
    pub pin: Arc<()>,
}

impl Segment {
    pub fn id(&self) -> u64 {
        self.header.name.id
    }

    pub fn row_offset(&self, copy: u64, number: u32) -> u64 {
        let copy_bytes = u64::from(self.rows) * ROW_BYTES as u64 + u64::from(self.directory_len);
        self.index_offset + copy * copy_bytes + u64::from(number) * ROW_BYTES as u64
    }

    pub fn directory_offset(&self, copy: u64) -> u64 {
        self.row_offset(copy, self.rows)
    }

    pub fn file_bytes(&self) -> u64 {
        self.row_offset(COPIES, 0)
    }

    /// The part of the file that shrinks with its entries: all but the header and the directory.
    pub fn reclaimable_bytes(&self) -> u64 {
        self.file_bytes() - BLOCK_BYTES as u64 - COPIES * u64::from(self.directory_len)
    }
}

/// Collects an index, group by group in rising order.
#[derive(Default)]
pub struct IndexBuilder {
    rows: Vec<Row>,
    directory: Vec<Extent>,
}

impl IndexBuilder {
    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    /// Adds the next entry of the group that the next `end_group` names.
    pub fn push(&mut self, row: Row) {
        let bytes_before = self.rows.last().map_or(0, Row::bytes_through);
        self.rows.push(Row { bytes_before, ..row });
    }

    pub fn end_group(&mut self, group: GroupId, end: u64, max_time_ms: u64) {
        let first_row = self.directory.last().map_or(0, |extent| extent.first_row + extent.count);
        let rows = &self.rows[first_row as usize..];
        let bytes = rows.iter().map(|row| row.len).sum();
        self.directory.push(Extent { group, end, count: rows.len() as u32, first_row, bytes, max_time_ms });
    }

    /// Writes the index at `offset` and syncs the file.
    pub fn write(&self, file: &dyn File, header: SegmentHeader, offset: u64, pin: Arc<()>) -> io::Result<Segment> {
        let directory = super::encode(&self.directory)?;
        let mut index = Vec::with_capacity(2 * (self.rows.len() * ROW_BYTES + directory.len()));
        self.rows.iter().zip(0..).for_each(|(row, number)| row.encode(&header, number, &mut index));
        index.extend_from_slice(&directory);
        index.extend_from_within(..);
        file.write_at(&index, offset)?;
        file.sync()?;
        Ok(Segment {
            header,
            index_offset: offset,
            rows: self.rows.len() as u32,
            directory_len: directory.len() as u32,
            directory_checksum: crc32fast::hash(&directory),
            pin,
        })
    }
}
