//! Copies the live entries of neighbouring segments into one, grouped by group, a few megabytes at a step.

use std::collections::VecDeque;
use std::io;
use std::ops::Range;
use std::sync::Arc;

use super::survey::Surveyor;
use crate::format::index::{Extent, IndexBuilder, Row, Segment};
use crate::format::{SegmentHeader, SegmentName};
use crate::fs::{Access, BLOCK_BYTES, File};
use crate::manifest::Manifest;
use crate::read::{self, Budget};
use crate::shared::Shared;
use crate::{GroupId, ReadError};

const STEP_BYTES: usize = 4 << 20;
const ROWS_PER_READ: u64 = 4096;

#[derive(Debug, thiserror::Error)]
pub enum RewriteError {
    #[error(transparent)]
    Read(#[from] ReadError),
    #[error(transparent)]
    Write(#[from] io::Error),
    #[error("an entry was repaired during the copy")]
    Overtaken,
}

pub struct Rewrite {
    pub sources: Vec<Segment>,
    pub repairs_before: u64,
    tasks: VecDeque<Task>,
    header: SegmentHeader,
    file: Arc<dyn File>,
    end: u64,
    index: IndexBuilder,
}

enum Task {
    Copy { source: usize, extent: Extent, range: Range<u64> },
    EndGroup { group: GroupId, end: u64, max_time_ms: u64 },
}

impl Rewrite {
    /// The new segment takes the id of the last of `run`, so the marks that applied to that one apply to it.
    pub fn begin(
        shared: &Shared,
        manifest: &Manifest,
        surveyor: &Surveyor,
        run: &[Segment],
        salt: u64,
    ) -> Result<Self, RewriteError> {
        let repairs_before = *shared.repairs.lock();
        let mut tasks = Vec::new();
        for (source, segment) in run.iter().enumerate() {
            for &extent in shared.sealed.directory(segment)?.iter() {
                let Some(range) = surveyor.live(manifest, segment, &extent) else { continue };
                let (group, end, max_time_ms) = (extent.group, range.end, extent.max_time_ms);
                if !range.is_empty() {
                    tasks.push((group, Task::Copy { source, extent, range }));
                }
                if source == run.len() - 1 {
                    tasks.push((group, Task::EndGroup { group, end, max_time_ms }));
                }
            }
        }
        tasks.sort_by_key(|(group, _)| *group);

        let last = run[run.len() - 1].header.name;
        let name = SegmentName { generation: last.generation + 1, ..last };
        Ok(Self {
            sources: run.to_vec(),
            repairs_before,
            tasks: tasks.into_iter().map(|(_, task)| task).collect(),
            header: SegmentHeader { name, salt, allocated_bytes: 0 },
            file: shared.fs.open(&shared.dir.join(name.file_name()), Access::Create)?,
            end: BLOCK_BYTES as u64,
            index: IndexBuilder::default(),
        })
    }

    /// Returns the new segment once it is whole and durable. Damaged bodies are copied as they are, still repairable.
    pub fn step(&mut self, shared: &Shared) -> Result<Option<Segment>, RewriteError> {
        let mut budget = Budget::new(STEP_BYTES.min(shared.options.segment_bytes as usize / 4));
        let mut copied = Vec::new();
        while let Some(task) = self.tasks.front_mut().filter(|_| !budget.spent) {
            match task {
                Task::EndGroup { group, end, max_time_ms } => self.index.end_group(*group, *end, *max_time_ms),
                Task::Copy { source, extent, range } => {
                    let segment = &self.sources[*source];
                    let some = range.start..range.end.min(range.start.saturating_add(ROWS_PER_READ));
                    let mut rows = shared.sealed.rows(segment, extent, some)?;
                    rows.truncate(rows.iter().take_while(|row| budget.admits(row)).count());
                    let bodies = shared.sealed.file(segment).and_then(|file| read::read_bodies(&*file, &rows));
                    for (row, body) in rows.iter().zip(bodies.map_err(ReadError::Io)?) {
                        self.index.push(Row { offset: (self.end + copied.len() as u64) as u32, ..*row });
                        copied.extend_from_slice(&body);
                    }
                    range.start += rows.len() as u64;
                    if !range.is_empty() {
                        continue;
                    }
                }
            }
            self.tasks.pop_front();
        }
        self.file.write_at(&copied, self.end)?;
        self.end += copied.len() as u64;
        shared.state.lock().stats.rewritten_bytes += copied.len() as u64;
        if !self.tasks.is_empty() {
            // One sync of the whole file at the end would hold up sealing, and the writer's syncs too.
            self.file.sync()?;
            return Ok(None);
        }
        self.file.write_at(&self.header.encode()?, 0)?;
        let segment = self.index.write(&*self.file, self.header, self.end, Arc::default())?;
        shared.fs.sync_dir(&shared.dir)?;
        Ok(Some(segment))
    }

    pub fn discard(self, shared: &Shared) -> io::Result<()> {
        shared.fs.remove(&shared.dir.join(self.header.name.file_name()))
    }
}
