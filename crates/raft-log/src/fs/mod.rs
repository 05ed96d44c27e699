//! Every file operation of the log, behind a trait so that tests can cut the power.

mod os;
#[cfg(feature = "simulation")]
mod simulated;

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

pub use os::OsFileSystem;
#[cfg(feature = "simulation")]
pub use simulated::{Fault, SimulatedFileSystem};

/// The alignment of offsets, lengths and memory for [`Access::Direct`].
pub const BLOCK_BYTES: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// Creates the file, or empties it. Buffered.
    Create,
    Buffered,
    /// Bypasses the page cache where the file system can.
    Direct,
}

/// Holds a directory's lock until it is dropped.
pub type DirectoryLock = Box<dyn Send + Sync>;

/// Creating, renaming and removing a file are durable only after [`FileSystem::sync_dir`].
pub trait FileSystem: Send + Sync + 'static {
    /// Creates the directory and its parents, durably.
    fn create_dir(&self, dir: &Path) -> io::Result<()>;
    /// Fails with [`io::ErrorKind::WouldBlock`] if the lock is held.
    fn lock(&self, dir: &Path) -> io::Result<DirectoryLock>;
    /// The name and length of each file.
    fn list(&self, dir: &Path) -> io::Result<Vec<(String, u64)>>;
    fn open(&self, path: &Path, access: Access) -> io::Result<Arc<dyn File>>;
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;
    fn remove(&self, path: &Path) -> io::Result<()>;
    fn sync_dir(&self, dir: &Path) -> io::Result<()>;
    fn available_bytes(&self, dir: &Path) -> io::Result<u64>;

    /// How long work waits for a simulated disk, whose operations take no time of their own.
    fn simulated_latency(&self) -> Duration {
        Duration::ZERO
    }
}

/// Changes are durable only after [`File::sync`].
pub trait File: Send + Sync {
    /// Fills `buffer`, leaving whatever lies past the end of the file as it was.
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()>;
    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()>;
    fn sync(&self) -> io::Result<()>;
    fn size(&self) -> io::Result<u64>;
    /// Cuts the file to `len` bytes, or extends it with zeros for which space is reserved.
    fn resize(&self, len: u64) -> io::Result<()>;
}

/// Zeroed memory that starts on a block boundary.
pub(crate) struct Blocks {
    memory: Vec<u8>,
    start: usize,
}

impl Blocks {
    /// Room for `len` bytes, rounded up to whole blocks.
    pub fn zeroed(len: usize) -> Self {
        let len = len.next_multiple_of(BLOCK_BYTES);
        let mut memory = vec![0; len + BLOCK_BYTES];
        let start = memory.as_ptr().addr().wrapping_neg() % BLOCK_BYTES;
        memory.truncate(start + len);
        Self { memory, start }
    }

    /// Reads the blocks that cover `len` bytes at `offset`, and says where in them those bytes begin.
    pub fn read(file: &dyn File, offset: u64, len: usize) -> io::Result<(Self, usize)> {
        let lead = offset as usize % BLOCK_BYTES;
        let mut blocks = Self::zeroed(lead + len);
        file.read_at(blocks.bytes_mut(), offset - lead as u64)?;
        Ok((blocks, lead))
    }

    pub fn bytes(&self) -> &[u8] {
        &self.memory[self.start..]
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        &mut self.memory[self.start..]
    }

    pub fn into_bytes(self) -> bytes::Bytes {
        bytes::Bytes::from(self.memory).slice(self.start..)
    }
}
