//! Reads and repairs bodies. A read is planned under the lock and carried out without it.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;

use crate::format::index::Row;
use crate::fs::{Blocks, File};
use crate::group_state::Runs;
use crate::manifest::Manifest;
use crate::shared::{Shared, State, Unsealed};
use crate::tail::Group;
use crate::{Body, Entry, EntryId, GroupId, ReadError};

/// Skipping this much between two bodies is cheaper than another read.
const GAP_MAX_BYTES: u32 = 8 * 1024;
const SPAN_MAX_BYTES: u32 = 1 << 20;
/// The least that an entry takes from a budget, so that empty ones cannot make a read endless.
const ENTRY_MIN_BYTES: usize = 32;
const ROWS_PER_READ: u64 = 1024;

/// What a read may still return. The first entry is always allowed.
#[derive(Clone, Copy)]
pub struct Budget {
    bytes: usize,
    started: bool,
    pub spent: bool,
}

impl Budget {
    pub fn new(bytes: usize) -> Self {
        Self { bytes, started: false, spent: false }
    }

    pub fn admits(&mut self, row: &Row) -> bool {
        let cost = (row.len as usize).max(ENTRY_MIN_BYTES);
        self.spent |= self.started && cost > self.bytes;
        self.started = true;
        self.bytes = self.bytes.saturating_sub(cost);
        !self.spent
    }
}

/// Consecutive entries, and the one that ended them if its body is damaged.
#[derive(Default)]
pub struct Found {
    pub entries: Vec<Entry>,
    pub damaged: Option<(EntryId, Row)>,
}

/// Consecutive entries on disk, as the log was when the plan was made.
pub struct DiskRead {
    group: GroupId,
    range: Range<u64>,
    runs: Runs,
    source: Source,
}

enum Source {
    Unsealed(Unsealed, Vec<Row>),
    Sealed(Arc<Manifest>),
}

/// The rows of the first entries of a [`DiskRead`], and the one file that holds them.
pub struct Located {
    pub file: Arc<dyn File>,
    pub segment: u64,
    pub rows: Vec<Row>,
}

pub fn entry(id: EntryId, row: &Row, body: Body) -> Entry {
    Entry { id, time_ms: row.time_ms, kind: row.kind, body }
}

/// Adds the entries of a live range to `out`, if its first one is in memory.
pub fn from_cache(group: &Group, range: Range<u64>, budget: &mut Budget, out: &mut Vec<Entry>) {
    for (slot, index) in group.slots_from(range.start).zip(range) {
        match (&slot.body, group.state.id_at(index)) {
            (Some(body), Some(id)) if budget.admits(&slot.row) => out.push(entry(id, &slot.row, body.clone())),
            _ => break,
        }
    }
}

impl DiskRead {
    /// Plans to read the start of a live range that is not empty. `None` if its first entry is not written yet.
    pub fn plan(state: &State, id: GroupId, group: &Group, mut range: Range<u64>, mut budget: Budget) -> Option<Self> {
        let slots = || group.slots_from(range.start);
        let source = match slots().next() {
            Some(first) if first.segment >= state.manifest.unsealed.start => {
                let rows = slots()
                    .take((range.end - range.start) as usize)
                    .take_while(|slot| slot.segment == first.segment)
                    .enumerate()
                    .take_while(|(at, slot)| *at == 0 || slot.body.is_none())
                    .map(|(_, slot)| slot.row)
                    .take_while(|row| budget.admits(row));
                Source::Unsealed(state.unsealed.get(&first.segment)?.clone(), rows.collect())
            }
            _ => {
                range.end = range.end.min(group.tail_start().max(range.start + 1));
                Source::Sealed(state.manifest.clone())
            }
        };
        Some(Self { group: id, runs: group.state.runs.covering(&range), range, source })
    }

    /// The plan must outlive the use of the file, since it keeps the file from being recycled.
    pub fn locate(&self, shared: &Shared, from: u64, hint: u64) -> Result<Located, ReadError> {
        match &self.source {
            Source::Unsealed(segment, rows) => {
                Ok(Located { file: segment.file.clone(), segment: segment.header.name.id, rows: rows.clone() })
            }
            Source::Sealed(manifest) => {
                let share = shared.sealed.locate(manifest, self.group, from, hint)?;
                let end = self.range.end.min(share.surviving.end).min(from.saturating_add(ROWS_PER_READ));
                let rows = shared.sealed.rows(share.segment, &share.extent, from..end)?;
                Ok(Located { file: shared.sealed.file(share.segment)?, segment: share.segment.id(), rows })
            }
        }
    }

    /// Reads as much as the budget admits. `hint` is the segment that served the group last.
    pub fn run(&self, shared: &Shared, budget: &mut Budget, hint: &mut u64) -> Result<Found, ReadError> {
        let mut found = Found::default();
        let mut next = self.range.start;
        loop {
            let Located { file, segment, mut rows } = self.locate(shared, next, *hint)?;
            *hint = segment;
            rows.truncate(rows.iter().take_while(|row| budget.admits(row)).count());
            for (row, body) in rows.iter().zip(read_bodies(&*file, &rows)?) {
                let id = self.runs.id_at(next).ok_or(ReadError::Purged)?;
                if crc32fast::hash(&body) != row.checksum {
                    found.damaged = Some((id, *row));
                    return Ok(found);
                }
                found.entries.push(entry(id, row, body.into()));
                next += 1;
            }
            // An unsealed plan stops where the budget or the segment did; the caller plans again.
            if let Source::Unsealed(..) = self.source {
                budget.spent |= rows.is_empty();
                return Ok(found);
            }
            if budget.spent || next == self.range.end {
                return Ok(found);
            }
        }
    }
}

/// The bodies of `rows`, unchecked, with neighbours read together. Works on direct and buffered files.
pub fn read_bodies(file: &dyn File, rows: &[Row]) -> io::Result<Vec<Bytes>> {
    let mut bodies = Vec::with_capacity(rows.len());
    let mut rest = rows;
    while let Some(first) = rest.first() {
        let near = |pair: &&[Row]| {
            let gap = pair[1].offset.checked_sub(pair[0].offset + pair[0].len);
            gap.is_some_and(|gap| gap <= GAP_MAX_BYTES) && pair[1].offset - first.offset < SPAN_MAX_BYTES
        };
        let together;
        (together, rest) = rest.split_at(1 + rest.windows(2).take_while(near).count());
        let last = together[together.len() - 1];
        let span = (last.offset + last.len - first.offset) as usize;
        let (blocks, lead) = Blocks::read(file, first.offset.into(), span)?;
        let blocks = blocks.into_bytes();
        // A slice keeps the whole buffer alive, which is only fair if the buffer is mostly bodies.
        let dense = together.iter().map(|row| row.len as usize).sum::<usize>() * 2 >= blocks.len();
        bodies.extend(together.iter().map(|row| {
            let start = lead + (row.offset - first.offset) as usize;
            let range = start..start + row.len as usize;
            if dense { blocks.slice(range) } else { Bytes::copy_from_slice(&blocks[range]) }
        }));
    }
    Ok(bodies)
}

/// Overwrites a body durably. Its neighbours get their own bytes again, so a torn write cannot hurt them.
pub fn overwrite_body(file: &dyn File, row: &Row, body: &Body) -> io::Result<()> {
    let (mut blocks, lead) = Blocks::read(file, row.offset.into(), body.len())?;
    blocks.bytes_mut()[lead..lead + body.len()].copy_from_slice(&body.to_bytes());
    file.write_at(blocks.bytes(), u64::from(row.offset) - lead as u64)?;
    file.sync()
}
