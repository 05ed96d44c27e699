//! Finds entries in sealed segments, through bounded caches of open files and directories.

use std::io;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use quick_cache::Weighter;
use quick_cache::sync::Cache;

use crate::format::index::{COPIES, Extent, ROW_BYTES, Row, Segment};
use crate::format::{MANIFEST_NAME, SegmentName};
use crate::fs::{Access, File, FileSystem};
use crate::manifest::Manifest;
use crate::{GroupId, Options, ReadError};

/// Sorted by group.
type Directory = Arc<[Extent]>;

#[derive(Clone)]
struct DirectoryBytes;

impl Weighter<SegmentName, Directory> for DirectoryBytes {
    fn weight(&self, _: &SegmentName, directory: &Directory) -> u64 {
        (size_of_val(&**directory) + 128) as u64
    }
}

pub struct SealedFiles {
    fs: Arc<dyn FileSystem>,
    dir: PathBuf,
    files: Cache<SegmentName, Arc<dyn File>>,
    directories: Cache<SegmentName, Directory, DirectoryBytes>,
}

/// A group's share of one segment.
pub struct Share<'a> {
    pub segment: &'a Segment,
    pub extent: Extent,
    /// See [`Manifest::surviving`].
    pub surviving: Range<u64>,
}

/// `slice::partition_point` over numbers, with a test that can fail.
fn first_where(
    mut range: Range<u64>,
    mut reached: impl FnMut(u64) -> Result<bool, ReadError>,
) -> Result<u64, ReadError> {
    while !range.is_empty() {
        let middle = range.start.midpoint(range.end);
        if reached(middle)? { range.end = middle } else { range.start = middle + 1 }
    }
    Ok(range.start)
}

impl SealedFiles {
    pub fn new(fs: Arc<dyn FileSystem>, dir: PathBuf, options: &Options) -> Self {
        // A low estimate of the count keeps the cache's shards few, so that each can hold a large directory.
        let directories = Cache::with_weighter(128, options.directory_cache_bytes, DirectoryBytes);
        Self { fs, dir, files: Cache::new(options.open_files), directories }
    }

    pub fn file(&self, segment: &Segment) -> io::Result<Arc<dyn File>> {
        let name = segment.header.name;
        self.files.get_or_insert_with(&name, || self.fs.open(&self.dir.join(name.file_name()), Access::Buffered))
    }

    /// Closes a segment that nobody reads any more. An open file would keep its space.
    pub fn forget(&self, name: SegmentName) {
        self.files.remove(&name);
        self.directories.remove(&name);
    }

    pub fn directory(&self, segment: &Segment) -> Result<Directory, ReadError> {
        self.directories.get_or_insert_with(&segment.header.name, || {
            let file = self.file(segment)?;
            let mut bytes = vec![0; segment.directory_len as usize];
            for copy in 0..COPIES {
                file.read_at(&mut bytes, segment.directory_offset(copy))?;
                if crc32fast::hash(&bytes) == segment.directory_checksum
                    && let Ok(extents) = postcard::from_bytes::<Vec<Extent>>(&bytes)
                {
                    return Ok(extents.into());
                }
            }
            Err(self.index_damaged(segment))
        })
    }

    /// The rows of the entries in `range`, which lies inside `extent`.
    pub fn rows(&self, segment: &Segment, extent: &Extent, range: Range<u64>) -> Result<Vec<Row>, ReadError> {
        let file = self.file(segment)?;
        let first = extent.first_row + (range.start - extent.first()) as u32;
        let mut rows = vec![None; (range.end - range.start) as usize];
        let mut bytes = vec![0; rows.len() * ROW_BYTES];
        for copy in 0..COPIES {
            file.read_at(&mut bytes, segment.row_offset(copy, first))?;
            for ((row, encoded), number) in rows.iter_mut().zip(bytes.as_chunks().0).zip(first..) {
                *row = row.or_else(|| Row::decode(&segment.header, number, encoded));
            }
            if let Some(intact) = rows.iter().copied().collect() {
                return Ok(intact);
            }
        }
        Err(self.index_damaged(segment))
    }

    pub fn row(&self, segment: &Segment, extent: &Extent, index: u64) -> Result<Row, ReadError> {
        Ok(self.rows(segment, extent, index..index + 1)?[0])
    }

    pub fn share<'a>(
        &self,
        manifest: &Manifest,
        segment: &'a Segment,
        group: GroupId,
    ) -> Result<Option<Share<'a>>, ReadError> {
        let directory = self.directory(segment)?;
        let extent = directory.binary_search_by_key(&group, |extent| extent.group).ok().map(|at| directory[at]);
        Ok(extent.map(|extent| Share { segment, extent, surviving: manifest.surviving(segment, &extent) }))
    }

    /// The share that holds a live, sealed entry. Segment `hint` and its successor are tried before searching.
    pub fn locate<'a>(
        &self,
        manifest: &'a Manifest,
        group: GroupId,
        index: u64,
        hint: u64,
    ) -> Result<Share<'a>, ReadError> {
        let holds = |share: &Share| share.surviving.contains(&index);
        let near = manifest.segments.partition_point(|segment| segment.id() < hint);
        let mut neighbours = manifest.segments[near..].iter().take(2);
        if let Some(share) = neighbours.find_map(|segment| self.share(manifest, segment, group).ok()?.filter(holds)) {
            return Ok(share);
        }
        let found = self.search(manifest, group, |share| share.surviving.end > index)?;
        found.filter(holds).ok_or_else(|| ReadError::IndexDamaged { file: self.dir.join(MANIFEST_NAME) })
    }

    /// The first index in `live`, a range of sealed entries, whose running-maximum time reaches `time_ms`, or its end.
    pub fn seek(&self, manifest: &Manifest, group: GroupId, live: Range<u64>, time_ms: u64) -> Result<u64, ReadError> {
        let reached = |share: &Share| share.surviving.end > live.start && share.extent.max_time_ms >= time_ms;
        let Some(Share { segment, extent, surviving }) = self.search(manifest, group, reached)? else {
            return Ok(live.end);
        };
        let end = surviving.end.min(live.end);
        let candidates = surviving.start.max(live.start).min(end)..end;
        first_where(candidates, |index| Ok(self.row(segment, &extent, index)?.max_time_ms >= time_ms))
    }

    /// The group's first share for which `reached` holds, given that it holds for all later ones.
    fn search<'a>(
        &self,
        manifest: &'a Manifest,
        group: GroupId,
        reached: impl Fn(&Share) -> bool,
    ) -> Result<Option<Share<'a>>, ReadError> {
        let mut found = None;
        first_where(0..manifest.segments.len() as u64, |position| {
            let share = self.share(manifest, &manifest.segments[position as usize], group)?.filter(&reached);
            Ok(share.map(|share| found = Some(share)).is_some())
        })?;
        Ok(found)
    }

    fn index_damaged(&self, segment: &Segment) -> ReadError {
        ReadError::IndexDamaged { file: self.dir.join(segment.header.name.file_name()) }
    }
}
