//! Start-up: checks the directory against the manifest, scans the unsealed segments and seals them.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::format::commit::{Frame, Placed, Position};
use crate::format::{MANIFEST_NAME, SIDE_SUFFIX, SegmentHeader, SegmentName, TEMPORARY_SUFFIX, envelope};
use crate::fs::{Access, BLOCK_BYTES, Blocks, File, FileSystem};
use crate::group_state::Record;
use crate::manifest::{self, Filled, Manifest};
use crate::{EntryId, GroupId, OpenError};

/// The last commit found so far. If no other follows, nothing says that its sync finished.
struct LastCommit {
    file: Arc<dyn File>,
    start: u32,
    end: Position,
    blocks: Blocks,
    bad_bodies: Vec<(GroupId, EntryId)>,
}

fn damaged(file: PathBuf, detail: impl Into<String>) -> OpenError {
    OpenError::Damaged { file, detail: detail.into() }
}

/// Returns a durable manifest with nothing unsealed. Changes no file of a directory that it refuses.
pub fn recover(fs: &dyn FileSystem, dir: &Path) -> Result<Manifest, OpenError> {
    let files = fs.list(dir)?;
    let mut lengths: BTreeMap<SegmentName, u64> =
        files.iter().filter_map(|(name, len)| Some((SegmentName::parse(name)?, *len))).collect();
    let path = dir.join(MANIFEST_NAME);
    let Some(wrapped) = envelope::read_file(fs, &path)? else {
        if !lengths.is_empty() || files.iter().any(|(name, _)| name.ends_with(SIDE_SUFFIX)) {
            return Err(damaged(path, "it is missing"));
        }
        let manifest = Manifest::empty();
        manifest.save(fs, dir)?;
        return Ok(manifest);
    };
    let mut manifest: Manifest = envelope::decode(&wrapped).map_err(|error| error.at_open(path))?;

    let mut untrimmed = Vec::new();
    for segment in &manifest.segments {
        let path = || dir.join(segment.header.name.file_name());
        match lengths.remove(&segment.header.name) {
            None => return Err(damaged(path(), "it is missing")),
            Some(len) if len < segment.file_bytes() => return Err(damaged(path(), "it is cut short")),
            Some(len) if len > segment.file_bytes() => untrimmed.push(segment.clone()),
            Some(_) => {}
        }
    }
    let newest = lengths.keys().filter(|name| name.generation == 0).map(|name| name.id + 1).max();
    let unsealed = manifest.unsealed.start..manifest.unsealed.end.max(newest.unwrap_or(0));
    let mut last = None;
    let mut scanned = Vec::new();
    for name in unsealed.clone().map(SegmentName::original) {
        let path = dir.join(name.file_name());
        lengths.remove(&name).ok_or_else(|| damaged(path.clone(), "it is missing"))?;
        scanned.push(scan(fs, path, name, unsealed.start, &mut last)?);
    }

    // A killed process may have left the manifest's rename unsynced, and the old manifest needs the strays.
    fs.sync_dir(dir)?;
    let temporary = files.into_iter().map(|(name, _)| name).filter(|name| name.ends_with(TEMPORARY_SUFFIX));
    for stray in temporary.chain(lengths.into_keys().map(SegmentName::file_name)) {
        fs.remove(&dir.join(stray))?;
    }
    if let Some(last) = &last {
        // After a failed sync the commit can be readable and yet not on disk, and only a new write gets it there.
        last.file.write_at(last.blocks.bytes(), last.start.into())?;
        last.file.sync()?;
    }
    let mut empty = Vec::new();
    for filled in &scanned {
        match manifest.seal(fs, dir, filled)? {
            Some(segment) => untrimmed.push(segment.clone()),
            None => empty.push(filled.header.name),
        }
    }
    for (group, id) in last.into_iter().flat_map(|last| last.bad_bodies) {
        if let Some(group) = manifest.groups.get_mut(&group).filter(|group| group.state.id_at(id.index) == Some(id)) {
            group.state.doubtful_from = Some(group.state.doubtful_from.map_or(id.index, |from| from.min(id.index)));
        }
    }
    manifest.save(fs, dir)?;
    untrimmed.iter().try_for_each(|segment| manifest::trim(fs, dir, segment))?;
    empty.iter().try_for_each(|name| fs.remove(&dir.join(name.file_name())))?;
    Ok(manifest)
}

fn scan(
    fs: &dyn FileSystem,
    path: PathBuf,
    name: SegmentName,
    first_unsealed: u64,
    last: &mut Option<LastCommit>,
) -> Result<Filled, OpenError> {
    let file = fs.open(&path, Access::Direct)?;
    let len = file.size()?;
    let (blocks, _) = Blocks::read(&*file, 0, len as usize)?;
    let bytes = blocks.bytes();
    let header = SegmentHeader::decode(bytes).map_err(|error| error.at_open(path.clone()))?;
    if header.name != name {
        return Err(damaged(path, format!("it holds segment {}", header.name.file_name())));
    }
    if len < header.allocated_bytes {
        return Err(damaged(path, "it is cut short"));
    }

    let mut filled = Filled { header, end: BLOCK_BYTES as u32, operations: Vec::new(), pin: Arc::default() };
    let mut previous_end = last.as_ref().map(|last| last.end);
    let mut newest = None;
    let mut search_from = filled.end;
    while let Some(frame) = Frame::find(&header, bytes, search_from) {
        let lost = frame.previous_end;
        if previous_end.map_or(lost.segment >= first_unsealed, |end| end != lost) {
            let detail = format!("the synced commit that ended at byte {} is unreadable", lost.offset);
            return Err(damaged(path.with_file_name(SegmentName::original(lost.segment).file_name()), detail));
        }
        search_from = frame.end();
        // Without its records a commit is a torn write, unless a later one turns up and points back at it.
        let Some(operations) = frame.operations(bytes) else { continue };
        newest = Some((frame, filled.operations.len()));
        filled.operations.extend(frame.place(operations));
        filled.end = frame.end();
        previous_end = Some(Position { segment: name.id, offset: frame.end() });
    }

    if let Some((frame, first_operation)) = newest {
        let (blocks, _) = Blocks::read(&*file, frame.start.into(), frame.len as usize)?;
        let bad_body = |Placed { operation, body_offset }: &Placed| {
            let Record::Entry(meta) = &operation.record else { return None };
            let body = &blocks.bytes()[(body_offset - frame.start) as usize..][..meta.len as usize];
            (crc32fast::hash(body) != meta.checksum).then_some((operation.group, meta.id))
        };
        let bad_bodies = filled.operations[first_operation..].iter().filter_map(bad_body).collect();
        let end = Position { segment: name.id, offset: frame.end() };
        *last = Some(LastCommit { file, start: frame.start, end, blocks, bad_bodies });
    }
    Ok(filled)
}
