//! A group as callers see it: its state, and those of its newest entries that are unsealed or cached.

use std::collections::VecDeque;
use std::ops::Range;

use crate::Body;
use crate::format::index::Row;
use crate::group_state::{GroupState, Record};

/// The segment of an entry that is not on disk yet. It sorts after every real one.
pub const UNWRITTEN: u64 = u64::MAX;

#[derive(Clone)]
pub struct Slot {
    /// The number of the operation that appended it. An index can be reused after a truncation; this cannot.
    pub sequence: u64,
    pub segment: u64,
    pub row: Row,
    pub body: Option<Body>,
}

pub struct Group {
    /// Tells this group from a removed one with the same id.
    pub birth: u64,
    pub state: GroupState,
    /// The lowest truncation that the keeper has not heard of.
    pub truncated_from: Option<u64>,
    /// Ends with the last entry. Segments rise along it, and the cached slots are a suffix of it.
    tail: VecDeque<Slot>,
}

impl Group {
    pub fn new(birth: u64, state: GroupState) -> Self {
        Self { birth, state, truncated_from: None, tail: VecDeque::new() }
    }

    /// Live entries before this index are found through the sealed segments.
    pub fn tail_start(&self) -> u64 {
        self.state.live().end - self.tail.len() as u64
    }

    pub fn slots_from(&self, index: u64) -> impl Iterator<Item = &Slot> {
        let position = index.checked_sub(self.tail_start()).unwrap_or(u64::MAX);
        self.tail.range(position.min(self.tail.len() as u64) as usize..)
    }

    /// The slot that operation `sequence` appended, unless it has been dropped since.
    pub fn slot_mut(&mut self, index: u64, sequence: u64) -> Option<&mut Slot> {
        let position = index.checked_sub(self.tail_start())?;
        self.tail.get_mut(position as usize).filter(|slot| slot.sequence == sequence)
    }

    pub fn apply(&mut self, sequence: u64, record: &Record, body: Option<&Body>) {
        let tail_start = self.tail_start();
        self.state.apply(record);
        let live = self.state.live();
        match record {
            Record::Entry(meta) => {
                let bytes_before = self.tail.back().map_or(0, |slot| slot.row.bytes_through());
                let row = Row { bytes_before, ..meta.row(0, self.state.max_time_ms) };
                self.tail.push_back(Slot { sequence, segment: UNWRITTEN, row, body: body.cloned() });
            }
            Record::Truncate { .. } => {
                self.tail.truncate(live.end.saturating_sub(tail_start) as usize);
                self.truncated_from = Some(self.truncated_from.map_or(live.end, |from| from.min(live.end)));
            }
            Record::Purge { .. } => {
                self.tail.drain(..live.start.saturating_sub(tail_start).min(self.tail.len() as u64) as usize);
            }
            _ => {}
        }
    }

    /// Forgets the entries that are neither cached nor in a segment from `first_unsealed` on.
    pub fn forget_sealed(&mut self, first_unsealed: u64) {
        let done = self.tail.iter().take_while(|slot| slot.segment < first_unsealed && slot.body.is_none()).count();
        self.tail.drain(..done);
        if self.tail.len() < self.tail.capacity() / 4 {
            self.tail.shrink_to(self.tail.len() * 2);
        }
    }

    /// The live entries in segments before `first_unsealed`.
    pub fn sealed(&self, first_unsealed: u64) -> Range<u64> {
        self.state.live().start..self.tail_start() + self.slots_before(first_unsealed) as u64
    }

    /// The size of the live bodies in an unsealed segment.
    pub fn live_bytes_in(&self, segment: u64) -> u64 {
        let slots = self.tail.range(self.slots_before(segment)..self.slots_before(segment + 1));
        let ends = slots.clone().next().zip(slots.clone().next_back());
        ends.map_or(0, |(first, last)| last.row.bytes_through().wrapping_sub(first.row.bytes_before).into())
    }

    /// The first index in the tail whose running-maximum time reaches `time_ms`, or the log's end.
    pub fn seek_in_tail(&self, time_ms: u64) -> u64 {
        self.tail_start() + self.tail.partition_point(|slot| slot.row.max_time_ms < time_ms) as u64
    }

    fn slots_before(&self, segment: u64) -> usize {
        self.tail.partition_point(|slot| slot.segment < segment)
    }
}
