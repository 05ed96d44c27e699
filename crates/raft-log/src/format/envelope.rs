//! The wrapping of the manifest, side files and segment headers: magic, checksum, version, length, contents.
//!
//! Its layout never changes, and the checksum covers the version, so a newer format is never mistaken for damage.

use std::io;
use std::path::{Path, PathBuf};

use bytes::{Buf, BufMut, Bytes};
use serde::de::DeserializeOwned;

use super::TEMPORARY_SUFFIX;
use crate::fs::{Access, FileSystem};
use crate::{LogError, OpenError};

const MAGIC: &[u8; 8] = b"TRISTRM\n";
const VERSION: u32 = 1;
const CHECKED_FROM: usize = 12;
const HEADER_BYTES: usize = 24;

#[derive(Debug)]
pub enum Unreadable {
    Damaged(&'static str),
    Newer(u32),
}

impl Unreadable {
    pub fn at_open(self, file: PathBuf) -> OpenError {
        match self {
            Self::Damaged(detail) => OpenError::Damaged { file, detail: detail.into() },
            Self::Newer(found) => OpenError::NewerFormat { file, found, supported: VERSION },
        }
    }

    pub fn at_load(self, file: PathBuf) -> LogError {
        match self {
            Self::Damaged(detail) => LogError::Damaged { file, detail: detail.into() },
            Self::Newer(found) => LogError::NewerFormat { file, found, supported: VERSION },
        }
    }
}

pub fn wrap(contents: &[u8]) -> Vec<u8> {
    let mut wrapped = Vec::with_capacity(HEADER_BYTES + contents.len());
    wrapped.put_slice(MAGIC);
    wrapped.put_u32_le(0);
    wrapped.put_u32_le(VERSION);
    wrapped.put_u64_le(contents.len() as u64);
    wrapped.put_slice(contents);
    let checksum = crc32fast::hash(&wrapped[CHECKED_FROM..]);
    wrapped[MAGIC.len()..CHECKED_FROM].copy_from_slice(&checksum.to_le_bytes());
    wrapped
}

pub fn unwrap(wrapped: &[u8]) -> Result<&[u8], Unreadable> {
    let header = wrapped.get(..HEADER_BYTES).and_then(|header| header.strip_prefix(MAGIC));
    let mut header = header.ok_or(Unreadable::Damaged("its header is missing"))?;
    let (checksum, version, len) = (header.get_u32_le(), header.get_u32_le(), header.get_u64_le());
    let contents = wrapped[HEADER_BYTES..].get(..len as usize).ok_or(Unreadable::Damaged("it is cut short"))?;
    if crc32fast::hash(&wrapped[CHECKED_FROM..HEADER_BYTES + contents.len()]) != checksum {
        return Err(Unreadable::Damaged("its checksum does not match"));
    }
    if version > VERSION { Err(Unreadable::Newer(version)) } else { Ok(contents) }
}

pub fn decode<T: DeserializeOwned>(wrapped: &[u8]) -> Result<T, Unreadable> {
    postcard::from_bytes(unwrap(wrapped)?).map_err(|_| Unreadable::Damaged("its contents cannot be decoded"))
}

/// Replaces a file atomically and durably.
pub fn replace_file(fs: &dyn FileSystem, dir: &Path, name: &str, contents: &[u8]) -> io::Result<()> {
    let temporary = dir.join(format!("{name}{TEMPORARY_SUFFIX}"));
    let file = fs.open(&temporary, Access::Create)?;
    file.write_at(&wrap(contents), 0)?;
    file.sync()?;
    fs.rename(&temporary, &dir.join(name))?;
    fs.sync_dir(dir)
}

/// A whole file, still wrapped, or `None` if there is none.
pub fn read_file(fs: &dyn FileSystem, path: &Path) -> io::Result<Option<Bytes>> {
    let file = match fs.open(path, Access::Buffered) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        opened => opened?,
    };
    let mut wrapped = vec![0; file.size()? as usize];
    file.read_at(&mut wrapped, 0)?;
    Ok(Some(wrapped.into()))
}
