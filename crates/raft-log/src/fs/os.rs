//! The operating system's files.

use std::fs::{self, OpenOptions};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::fs::FallocateFlags;
use rustix::io::Errno;

use super::{Access, BLOCK_BYTES, DirectoryLock, File, FileSystem};

#[derive(Clone, Copy, Debug, Default)]
pub struct OsFileSystem;

struct OsFile {
    file: fs::File,
    path: PathBuf,
    access: Access,
}

/// Adds the action and the path to an error, and keeps its kind.
fn explain<T>(action: &str, path: &Path, result: io::Result<T>) -> io::Result<T> {
    result.map_err(|error| io::Error::new(error.kind(), format!("cannot {action} {}: {error}", path.display())))
}

#[cfg(target_os = "linux")]
fn open_direct(options: &OpenOptions, path: &Path) -> io::Result<fs::File> {
    use std::os::unix::fs::OpenOptionsExt;
    match options.clone().custom_flags(rustix::fs::OFlags::DIRECT.bits() as i32).open(path) {
        // The file system has no direct I/O.
        Err(error) if error.kind() == io::ErrorKind::InvalidInput => options.open(path),
        result => result,
    }
}

#[cfg(not(target_os = "linux"))]
fn open_direct(options: &OpenOptions, path: &Path) -> io::Result<fs::File> {
    options.open(path)
}

impl FileSystem for OsFileSystem {
    fn create_dir(&self, dir: &Path) -> io::Result<()> {
        let dir = explain("find", dir, std::path::absolute(dir))?;
        let missing = dir.ancestors().take_while(|ancestor| !ancestor.exists()).count();
        explain("create", &dir, fs::create_dir_all(&dir))?;
        dir.ancestors().skip(1).take(missing).try_for_each(|parent| self.sync_dir(parent))
    }

    fn lock(&self, dir: &Path) -> io::Result<DirectoryLock> {
        let handle = explain("open", dir, fs::File::open(dir))?;
        explain("lock", dir, handle.try_lock().map_err(io::Error::from))?;
        Ok(Box::new(handle))
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<(String, u64)>> {
        let mut files = Vec::new();
        for entry in explain("list", dir, fs::read_dir(dir))? {
            let entry = explain("list", dir, entry)?;
            let metadata = explain("inspect", &entry.path(), entry.metadata())?;
            if let (false, Ok(name)) = (metadata.is_dir(), entry.file_name().into_string()) {
                files.push((name, metadata.len()));
            }
        }
        Ok(files)
    }

    fn open(&self, path: &Path, access: Access) -> io::Result<Arc<dyn File>> {
        let mut options = OpenOptions::new();
        options.read(true).write(true);
        let opened = match access {
            Access::Create => options.create(true).truncate(true).open(path),
            Access::Buffered => options.open(path),
            Access::Direct => open_direct(&options, path),
        };
        Ok(Arc::new(OsFile { file: explain("open", path, opened)?, path: path.to_owned(), access }))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        explain("rename", from, fs::rename(from, to))
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        explain("remove", path, fs::remove_file(path))
    }

    fn sync_dir(&self, dir: &Path) -> io::Result<()> {
        explain("sync", dir, fs::File::open(dir).and_then(|handle| handle.sync_all()))
    }

    fn available_bytes(&self, dir: &Path) -> io::Result<u64> {
        let space = explain("measure", dir, rustix::fs::statvfs(dir).map_err(io::Error::from))?;
        Ok(space.f_bavail.saturating_mul(space.f_frsize))
    }
}

impl File for OsFile {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        let mut filled = 0;
        while filled < buffer.len() {
            match self.file.read_at(&mut buffer[filled..], offset + filled as u64) {
                Ok(0) => break,
                // A direct read stops inside a block only at the end of the file, and cannot resume there.
                Ok(read) if self.access == Access::Direct && !read.is_multiple_of(BLOCK_BYTES) => break,
                Ok(read) => filled += read,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return explain("read", &self.path, Err(error)),
            }
        }
        Ok(())
    }

    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        explain("write", &self.path, self.file.write_all_at(bytes, offset))
    }

    fn sync(&self) -> io::Result<()> {
        explain("sync", &self.path, self.file.sync_data())
    }

    fn size(&self) -> io::Result<u64> {
        Ok(explain("inspect", &self.path, self.file.metadata())?.len())
    }

    fn resize(&self, len: u64) -> io::Result<()> {
        if len > self.size()? {
            match rustix::io::retry_on_intr(|| rustix::fs::fallocate(&self.file, FallocateFlags::empty(), 0, len)) {
                Err(Errno::OPNOTSUPP) => {}
                result => return explain("allocate", &self.path, result.map_err(io::Error::from)),
            }
        }
        explain("resize", &self.path, self.file.set_len(len))
    }
}
