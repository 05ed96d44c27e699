//! The life of a segment file before it is written and after it is dead.

use std::collections::VecDeque;
use std::io;
use std::path::Path;
use std::sync::{Arc, Weak};
use std::time::Duration;

use tokio::time::Instant;

use crate::format::{SegmentHeader, SegmentName, TEMPORARY_SUFFIX};
use crate::fs::{Access, BLOCK_BYTES, Blocks, File};
use crate::shared::{Shared, Unsealed, WriterStatus};

const SPARES_MAX: usize = 2;
const SPARE_LIFETIME: Duration = Duration::from_secs(10);
/// Unlinking a large file takes milliseconds, and the writer may be waiting for its next segment.
const REMOVALS_PER_STEP: usize = 8;
/// Small enough to hold up no commit for long.
const ZEROS_PER_WRITE: usize = 256 << 10;

pub struct Supply {
    next_id: u64,
    /// No longer listed, but perhaps still being read.
    retired: Vec<(Dead, Weak<()>)>,
    /// Overwriting a file is quicker than filling a new one, whose every sync also updates its extents.
    spares: VecDeque<(Dead, Instant)>,
}

#[derive(Clone, Copy)]
struct Dead {
    name: SegmentName,
    bytes: u64,
}

impl Dead {
    fn remove(self, shared: &Shared) -> io::Result<()> {
        shared.fs.remove(&shared.dir.join(self.name.file_name()))
    }
}

impl Supply {
    pub fn new(next_id: u64) -> Self {
        Self { next_id, retired: Vec::new(), spares: VecDeque::new() }
    }

    pub fn next_id(&self) -> u64 {
        self.next_id
    }

    pub fn held_bytes(&self) -> u64 {
        let retired = self.retired.iter().map(|(dead, _)| dead.bytes);
        retired.chain(self.spares.iter().map(|(dead, _)| dead.bytes)).sum()
    }

    pub fn awaits_readers(&self) -> bool {
        !self.retired.is_empty()
    }

    pub fn retire(&mut self, name: SegmentName, bytes: u64, pin: &Arc<()>) {
        self.retired.push((Dead { name, bytes }, Arc::downgrade(pin)));
    }

    /// Gives the writer its next segment, unless it has one. A full disk is an error only once the writer is stuck.
    pub fn prepare(&mut self, shared: &Shared, salt: u64) -> io::Result<()> {
        let (wanted, small_commits, stuck) = {
            let state = shared.state.lock();
            if state.handover.next.is_some() {
                return Ok(());
            }
            (state.handover.next_bytes, state.handover.small_commits, state.writer == WriterStatus::NeedsSegment)
        };
        let name = SegmentName::original(self.next_id);
        let header = SegmentHeader { name, salt, allocated_bytes: wanted - wanted % BLOCK_BYTES as u64 };
        let (draft, access) = match self.spares.front() {
            Some((spare, _)) => (shared.dir.join(spare.name.file_name()), Access::Buffered),
            None => (shared.dir.join(format!("segment{TEMPORARY_SUFFIX}")), Access::Create),
        };
        let smallest = shared.options.smallest_segment_bytes();
        let file = match allocate(shared, &draft, access, &header, small_commits && self.spares.is_empty()) {
            Err(error) if error.kind() == io::ErrorKind::StorageFull && !(stuck && wanted == smallest) => {
                shared.state.lock().handover.next_bytes = smallest;
                return Ok(());
            }
            allocated => allocated?,
        };
        self.spares.pop_front();
        // A file gets a segment's name only with a synced header, so recovery knows a bad header for damage.
        file.sync()?;
        let path = shared.dir.join(name.file_name());
        shared.fs.rename(&draft, &path)?;
        shared.fs.sync_dir(&shared.dir)?;
        self.next_id += 1;

        let segment = Unsealed { header, file: shared.fs.open(&path, Access::Direct)?, pin: Arc::default() };
        let mut state = shared.state.lock();
        state.unsealed.insert(name.id, segment.clone());
        state.handover.next = Some(segment);
        drop(state);
        shared.writer_bell.ring();
        Ok(())
    }

    /// Removes or keeps as spares the retired files that nobody reads, and removes the spares that nobody wanted.
    pub fn collect(&mut self, shared: &Shared, now: Instant) -> io::Result<()> {
        let wanted = shared.state.lock().handover.next_bytes;
        let unread = self.retired.extract_if(.., |(_, pin)| pin.strong_count() == 0);
        for (dead, _) in unread.take(REMOVALS_PER_STEP) {
            shared.sealed.forget(dead.name);
            if self.spares.len() < SPARES_MAX && (wanted / 2..=wanted * 2).contains(&dead.bytes) {
                self.spares.push_back((dead, now));
            } else {
                dead.remove(shared)?;
            }
        }
        while let Some((spare, _)) = self.spares.pop_front_if(|(_, since)| now - *since >= SPARE_LIFETIME) {
            spare.remove(shared)?;
        }
        Ok(())
    }

    pub fn discard_spares(&mut self, shared: &Shared) -> io::Result<()> {
        self.spares.drain(..).try_for_each(|(spare, _)| spare.remove(shared))
    }
}

fn allocate(
    shared: &Shared,
    path: &Path,
    access: Access,
    header: &SegmentHeader,
    zeroed: bool,
) -> io::Result<Arc<dyn File>> {
    let file = shared.fs.open(path, access)?;
    let allocated = file.resize(header.allocated_bytes);
    if let Err(error) = allocated.and_then(|()| if zeroed { write_zeros(shared, path, header) } else { Ok(()) }) {
        // A failed allocation keeps what it got, and the manifest needs that space.
        file.resize(0)?;
        return Err(error);
    }
    file.write_at(&header.encode()?, 0)?;
    Ok(file)
}

/// The first write to a block also updates the file's extents, which doubles the time of a small sync.
fn write_zeros(shared: &Shared, path: &Path, header: &SegmentHeader) -> io::Result<()> {
    let (file, zeros) = (shared.fs.open(path, Access::Direct)?, Blocks::zeroed(ZEROS_PER_WRITE));
    for offset in (BLOCK_BYTES as u64..header.allocated_bytes).step_by(ZEROS_PER_WRITE) {
        if shared.state.lock().writer == WriterStatus::NeedsSegment {
            break;
        }
        file.write_at(&zeros.bytes()[..ZEROS_PER_WRITE.min((header.allocated_bytes - offset) as usize)], offset)?;
    }
    Ok(())
}
