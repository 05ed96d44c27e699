//! The state of every group as of the last sealed segment, and the list of segments.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::GroupId;
use crate::format::commit::Placed;
use crate::format::index::{Extent, IndexBuilder, Row, Segment};
use crate::format::{self, MANIFEST_NAME, SegmentHeader, envelope};
use crate::fs::{Access, FileSystem};
use crate::group_state::{GroupState, Record};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Manifest {
    pub groups: BTreeMap<GroupId, SealedGroup>,
    /// In the order of their ids.
    pub segments: Vec<Segment>,
    /// Ids of the segments that recovery must find and scan. Later ones may exist too.
    pub unsealed: Range<u64>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct SealedGroup {
    pub state: GroupState,
    /// Rising in both fields.
    marks: Vec<Mark>,
}

/// Says that the group's entries from index `from` on are dead in all segments before `segment`.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Mark {
    segment: u64,
    from: u64,
}

/// A segment that takes no more commits and has no index yet.
pub struct Filled {
    pub header: SegmentHeader,
    pub end: u32,
    pub operations: Vec<Placed>,
    pub pin: Arc<()>,
}

impl SealedGroup {
    fn mark(&mut self, segment: u64, from: u64) {
        self.marks.retain(|mark| mark.from < from);
        if self.marks.last().is_none_or(|mark| mark.segment < segment) {
            self.marks.push(Mark { segment, from });
        }
    }

    /// Of the marks that leave nothing live before them, the last says it all.
    fn forget_spent_marks(&mut self) {
        let first = self.state.live().start;
        let spent = self.marks.partition_point(|mark| mark.from <= first);
        self.marks.drain(..spent.saturating_sub(1));
    }
}

impl Manifest {
    pub fn empty() -> Self {
        Self { groups: BTreeMap::new(), segments: Vec::new(), unsealed: 1..1 }
    }

    pub fn save(&self, fs: &dyn FileSystem, dir: &Path) -> io::Result<()> {
        envelope::replace_file(fs, dir, MANIFEST_NAME, &format::encode(self)?)
    }

    /// The part of an extent that no sealed purge, truncation or removal has killed. The range may be empty or
    /// reversed, but its end still says how far the group's log had come by the end of that segment.
    pub fn surviving(&self, segment: &Segment, extent: &Extent) -> Range<u64> {
        let Some(group) = self.groups.get(&extent.group) else { return 0..0 };
        let cut = group.marks.iter().find(|mark| mark.segment > segment.id()).map_or(u64::MAX, |mark| mark.from);
        extent.first().max(group.state.live().start)..extent.end.min(cut)
    }

    /// Folds the first unsealed segment in. If any of its entries survive, it gets a synced index and is listed
    /// and returned. The file must keep its length until the manifest is saved: recovery takes a short one for damage.
    pub fn seal(&mut self, fs: &dyn FileSystem, dir: &Path, filled: &Filled) -> io::Result<Option<&Segment>> {
        let name = filled.header.name;
        let mut rows = self.fold(name.id, &filled.operations);
        self.unsealed = name.id + 1..self.unsealed.end.max(name.id + 1);

        let mut index = IndexBuilder::default();
        for (&id, group) in &mut self.groups {
            group.forget_spent_marks();
            let live = group.state.live();
            if !live.is_empty() {
                let rows = rows.remove(&id).unwrap_or_default();
                rows.into_iter().filter(|(at, _)| live.contains(at)).for_each(|(_, row)| index.push(row));
                index.end_group(id, live.end, group.state.max_time_ms);
            }
        }
        if index.is_empty() {
            return Ok(None);
        }
        let file = fs.open(&dir.join(name.file_name()), Access::Buffered)?;
        self.segments.push(index.write(&*file, filled.header, filled.end.into(), filled.pin.clone())?);
        Ok(self.segments.last())
    }

    /// Applies a segment's operations, and returns the entries that it did not truncate again, with their indexes.
    fn fold(&mut self, segment: u64, operations: &[Placed]) -> BTreeMap<GroupId, Vec<(u64, Row)>> {
        let mut rows = BTreeMap::<GroupId, Vec<(u64, Row)>>::new();
        for Placed { operation, body_offset } in operations {
            let group = self.groups.entry(operation.group).or_default();
            let rows = rows.entry(operation.group).or_default();
            group.state.apply(&operation.record);
            match &operation.record {
                Record::Entry(meta) => rows.push((meta.id.index, meta.row(*body_offset, group.state.max_time_ms))),
                Record::Truncate { .. } | Record::Create => {
                    let live = group.state.live();
                    let from = if live.is_empty() { 0 } else { live.end };
                    group.mark(segment, from);
                    rows.truncate(rows.partition_point(|(index, _)| *index < from));
                }
                Record::Remove => drop(self.groups.remove(&operation.group)),
                Record::Vote(_) | Record::Purge { .. } | Record::Snapshot(_) | Record::ClearDoubt => {}
            }
        }
        rows
    }
}

/// Gives back the space that a sealed segment had allocated and did not use.
pub fn trim(fs: &dyn FileSystem, dir: &Path, segment: &Segment) -> io::Result<()> {
    fs.open(&dir.join(segment.header.name.file_name()), Access::Buffered)?.resize(segment.file_bytes())
}
