//! Recognises a file: by its identity while that lasts, and by its content when it was copied or reused.

use std::fs::{File, Metadata};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::time::UNIX_EPOCH;

use serde::{Deserialize, Serialize};
use twox_hash::XxHash3_64;

use crate::search::Problem;

const HEAD_BYTES: usize = 256;
pub(crate) const TAIL_BYTES: u64 = 1024;
const SEARCH_BYTES: usize = 64 << 10;

/// Stays the same through a rename.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct FileId {
    inode: u64,
    /// The time of birth, which tells a reused inode and outlasts a new device number; failing that, the device.
    origin: u64,
}

impl FileId {
    pub fn of(metadata: &Metadata) -> Self {
        let born = metadata.created().ok().and_then(|born| born.duration_since(UNIX_EPOCH).ok());
        Self { inode: metadata.ino(), origin: born.map_or(metadata.dev(), |born| born.as_nanos() as u64) }
    }
}

/// A place in a file, with enough of the content to tell whether a file is still the same one.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Mark {
    head: Vec<u8>,
    pub offset: u64,
    /// A digest of the bytes just before the offset.
    tail: u64,
    /// The offset is within an oversized line.
    pub inside_line: bool,
}

impl Mark {
    pub fn at(file: &File, offset: u64) -> io::Result<Self> {
        let tail = digest(&read_before(file, offset)?);
        Ok(Self { head: read_at(file, 0, HEAD_BYTES)?, offset, tail, inside_line: false })
    }

    /// `before` ends at `offset`, and reaches back `TAIL_BYTES` or to the file's start.
    pub fn move_to(&mut self, offset: u64, before: &[u8], inside_line: bool) {
        self.tail = digest(&before[before.len().saturating_sub(TAIL_BYTES as usize)..]);
        (self.offset, self.inside_line) = (offset, inside_line);
    }

    pub fn is_blank(&self) -> bool {
        self.head.is_empty()
    }

    pub fn holds_for(&self, file: &File) -> io::Result<bool> {
        Ok(read_at(file, 0, self.head.len())? == self.head && digest(&read_before(file, self.offset)?) == self.tail)
    }

    /// The same, and takes in more of a short file's beginning.
    pub fn renew(&mut self, file: &File) -> io::Result<bool> {
        let head = read_at(file, 0, HEAD_BYTES)?;
        let holds = head.starts_with(&self.head) && self.holds_for(file)?;
        if holds {
            self.head = head;
        }
        Ok(holds)
    }

    /// Whether one of the two beginnings is the beginning of the other.
    pub fn begins_like(&self, other: &Self) -> bool {
        !self.is_blank() && (self.head.starts_with(&other.head) || other.head.starts_with(&self.head))
    }

    /// The same mark in a copy that ends before the known beginning does.
    pub fn within(&self, size: u64) -> Self {
        Self { head: self.head.iter().copied().take(size as usize).collect(), ..self.clone() }
    }

    /// A program that does not append goes on at its old offset after a truncation, which leaves zeros.
    pub fn is_before_hole(&self) -> bool {
        self.offset == 0 && self.head.starts_with(&[0; 4])
    }

    /// Why the file has no lines that could be shipped.
    pub fn refusal(&self) -> Option<Problem> {
        match self.head[..] {
            [0x1f, 0x8b, ..]
            | [0x28, 0xb5, 0x2f, 0xfd, ..]
            | [0x04, 0x22, 0x4d, 0x18, ..]
            | [0xfd, b'7', b'z', b'X', b'Z', ..]
            | [b'P', b'K', 3, 4, ..]
            | [b'B', b'Z', b'h', _, b'1', b'A', b'Y', ..] => Some(Problem::Compressed),
            [0xff, 0xfe, ..]
            | [0xfe, 0xff, ..]
            | [0, 0, 0xfe, 0xff, ..]
            | [1..=255, 0, 1..=255, 0, 1..=255, 0, ..]
            | [0, 1..=255, 0, 1..=255, 0, 1..=255, ..] => Some(Problem::WideText),
            _ => None,
        }
    }
}

/// State files hold these, so it must never change.
pub(crate) fn digest(bytes: &[u8]) -> u64 {
    XxHash3_64::oneshot(bytes)
}

/// Less than `length` only at the file's end.
pub(crate) fn read_at(file: &File, offset: u64, length: usize) -> io::Result<Vec<u8>> {
    let (mut bytes, mut filled) = (vec![0; length], 0);
    while filled < length {
        match file.read_at(&mut bytes[filled..], offset + filled as u64) {
            Ok(0) => break,
            Ok(count) => filled += count,
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    bytes.truncate(filled);
    Ok(bytes)
}

fn read_before(file: &File, offset: u64) -> io::Result<Vec<u8>> {
    let start = offset.saturating_sub(TAIL_BYTES);
    read_at(file, start, (offset - start) as usize)
}

/// Where the last whole line ends.
pub(crate) fn end_of_lines(file: &File, size: u64) -> io::Result<u64> {
    let mut end = size;
    while end > 0 {
        let start = end.saturating_sub(SEARCH_BYTES as u64);
        if let Some(at) = memchr::memrchr(b'\n', &read_at(file, start, (end - start) as usize)?) {
            return Ok(start + at as u64 + 1);
        }
        end = start;
    }
    Ok(0)
}

/// Where the zeros at the file's start end; `None` if it has nothing else.
pub(crate) fn end_of_hole(file: &File) -> io::Result<Option<u64>> {
    let mut start = rustix::fs::seek(file, rustix::fs::SeekFrom::Data(0)).unwrap_or(0);
    loop {
        let bytes = read_at(file, start, SEARCH_BYTES)?;
        match bytes.iter().position(|byte| *byte != 0) {
            Some(at) => return Ok(Some(start + at as u64)),
            None if bytes.is_empty() => return Ok(None),
            None => start += bytes.len() as u64,
        }
    }
}
