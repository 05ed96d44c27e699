//! A disk in memory, with a visible and a durable copy of every file and of the names that lead to them.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};

use super::{Access, BLOCK_BYTES, DirectoryLock, File, FileSystem};

/// The unit that a power cut writes whole or not at all.
const SECTOR_BYTES: usize = 512;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// The operation and all later ones fail, until [`SimulatedFileSystem::reboot`].
    PowerCut,
    /// The operation fails once, with `EIO`.
    Io,
    /// The operation fails once, with `ENOSPC`.
    NoSpace,
}

/// One boot of a simulated machine. Clones share it.
#[derive(Clone)]
pub struct SimulatedFileSystem {
    disk: Arc<Mutex<Disk>>,
    boot: u64,
}

struct Disk {
    rng: fastrand::Rng,
    boot: u64,
    visible: BTreeMap<PathBuf, Inode>,
    durable: BTreeMap<PathBuf, Inode>,
    unsynced: Vec<NameChange>,
    locked: BTreeSet<PathBuf>,
    operations: u64,
    fault: Option<(u64, Fault)>,
    capacity_bytes: u64,
    drops_syncs: bool,
    latency: Duration,
}

type Inode = Arc<Mutex<Contents>>;

#[derive(Default)]
struct Contents {
    visible: Vec<u8>,
    durable: Vec<u8>,
    unsynced: Vec<Change>,
}

enum Change {
    Write { offset: usize, bytes: Vec<u8> },
    Resize(usize),
}

/// A creation, a removal or, with both halves, an atomic rename.
struct NameChange {
    unlink: Option<PathBuf>,
    link: Option<(PathBuf, Inode)>,
}

impl NameChange {
    fn apply(&self, names: &mut BTreeMap<PathBuf, Inode>) {
        if let Some(path) = &self.unlink {
            names.remove(path);
        }
        names.extend(self.link.clone());
    }

    fn is_in(&self, dir: &Path) -> bool {
        self.unlink.iter().chain(self.link.iter().map(|(path, _)| path)).any(|path| path.parent() == Some(dir))
    }
}

fn overwrite(file: &mut Vec<u8>, offset: usize, bytes: &[u8]) {
    resize(file, file.len().max(offset + bytes.len()));
    file[offset..offset + bytes.len()].copy_from_slice(bytes);
}

/// `Vec::resize` fills byte by byte in a debug build, which would dominate the tests.
fn resize(file: &mut Vec<u8>, len: usize) {
    file.truncate(len);
    file.extend_from_slice(&vec![0; len - file.len()]);
}

impl Change {
    fn apply(&self, file: &mut Vec<u8>) {
        match self {
            Self::Write { offset, bytes } => overwrite(file, *offset, bytes),
            Self::Resize(len) => resize(file, *len),
        }
    }
}

impl Contents {
    /// Keeps none, all, a prefix or a scattering of the unsynced sectors.
    fn lose_power(&mut self, rng: &mut fastrand::Rng) {
        let (style, mut prefix) = (rng.u8(0..4), rng.usize(0..24));
        let mut survives = || match style {
            0 => false,
            1 => true,
            2 => rng.bool(),
            _ => {
                prefix = prefix.saturating_sub(1);
                prefix > 0
            }
        };
        for change in std::mem::take(&mut self.unsynced) {
            match change {
                Change::Write { mut offset, bytes } => {
                    let (first, rest) = bytes.split_at(bytes.len().min(SECTOR_BYTES - offset % SECTOR_BYTES));
                    for sector in std::iter::once(first).chain(rest.chunks(SECTOR_BYTES)) {
                        if survives() {
                            overwrite(&mut self.durable, offset, sector);
                        }
                        offset += sector.len();
                    }
                }
                Change::Resize(_) if survives() => change.apply(&mut self.durable),
                Change::Resize(_) => {}
            }
        }
        self.visible = self.durable.clone();
    }
}

impl Disk {
    fn lose_power(&mut self) {
        self.boot += 1;
        self.locked.clear();
        for change in std::mem::take(&mut self.unsynced) {
            if self.rng.bool() {
                change.apply(&mut self.durable);
            }
        }
        self.visible = self.durable.clone();
        for inode in self.durable.values() {
            inode.lock().lose_power(&mut self.rng);
        }
    }

    /// Counts an operation that changes the disk, and fails it if its turn has come.
    fn count(&mut self) -> io::Result<()> {
        self.operations += 1;
        let operations = self.operations;
        match self.fault.take_if(|(at, _)| *at < operations) {
            None => Ok(()),
            Some((_, Fault::Io)) => Err(io::Error::other("simulated input/output error")),
            Some((_, Fault::NoSpace)) => Err(io::ErrorKind::StorageFull.into()),
            Some((_, Fault::PowerCut)) => {
                self.lose_power();
                Err(io::Error::other("simulated power cut"))
            }
        }
    }

    fn inode(&self, path: &Path) -> io::Result<Inode> {
        self.visible.get(path).cloned().ok_or_else(|| io::ErrorKind::NotFound.into())
    }

    fn change_name(&mut self, change: NameChange) {
        change.apply(&mut self.visible);
        self.unsynced.push(change);
    }

    fn available_bytes(&self) -> u64 {
        self.capacity_bytes.saturating_sub(self.visible.values().map(|inode| inode.lock().visible.len() as u64).sum())
    }
}

impl SimulatedFileSystem {
    /// An empty disk of 1 TiB. The seed decides what each power cut keeps.
    pub fn new(seed: u64) -> Self {
        let disk = Disk {
            rng: fastrand::Rng::with_seed(seed),
            boot: 0,
            visible: BTreeMap::new(),
            durable: BTreeMap::new(),
            unsynced: Vec::new(),
            locked: BTreeSet::new(),
            operations: 0,
            fault: None,
            capacity_bytes: 1 << 40,
            drops_syncs: false,
            latency: Duration::ZERO,
        };
        Self { disk: Arc::new(Mutex::new(disk)), boot: 0 }
    }

    /// Cuts the power, unless a fault already has, and returns the next boot. This one stays dead.
    pub fn reboot(&self) -> Self {
        let mut disk = self.disk.lock();
        if disk.boot == self.boot {
            disk.lose_power();
        }
        Self { disk: self.disk.clone(), boot: disk.boot }
    }

    /// How many operations have changed or synced the disk, across boots.
    pub fn operations(&self) -> u64 {
        self.disk.lock().operations
    }

    /// Lets `operations` more succeed, then strikes the next. Replaces any fault that has not struck yet.
    pub fn fail_after(&self, operations: u64, fault: Fault) {
        let mut disk = self.disk.lock();
        disk.fault = Some((disk.operations + operations, fault));
    }

    /// Withdraws the planned fault, and says whether there still was one.
    pub fn cancel_fault(&self) -> bool {
        self.disk.lock().fault.take().is_some()
    }

    /// Files cannot grow once they add up to `bytes`.
    pub fn set_capacity(&self, bytes: u64) {
        self.disk.lock().capacity_bytes = bytes;
    }

    pub fn set_latency(&self, latency: Duration) {
        self.disk.lock().latency = latency;
    }

    /// Makes file syncs report success and write nothing, to prove that a test notices.
    pub fn drop_syncs(&self, drops: bool) {
        self.disk.lock().drops_syncs = drops;
    }

    pub fn contents(&self, path: &Path) -> io::Result<Vec<u8>> {
        Ok(self.disk.lock().inode(path)?.lock().visible.clone())
    }

    /// Changes a file behind its user's back, durably: flips bits, zeroes sectors, cuts it short.
    pub fn damage(&self, path: &Path, change: impl FnOnce(&mut Vec<u8>)) -> io::Result<()> {
        let inode = self.disk.lock().inode(path)?;
        let mut contents = inode.lock();
        change(&mut contents.visible);
        contents.durable = contents.visible.clone();
        contents.unsynced.clear();
        Ok(())
    }

    fn powered(&self) -> io::Result<MutexGuard<'_, Disk>> {
        let disk = self.disk.lock();
        if disk.boot == self.boot { Ok(disk) } else { Err(io::Error::other("simulated power cut")) }
    }

    fn counted(&self) -> io::Result<MutexGuard<'_, Disk>> {
        let mut disk = self.powered()?;
        disk.count()?;
        Ok(disk)
    }
}

struct Lock(SimulatedFileSystem, PathBuf);

impl Drop for Lock {
    fn drop(&mut self) {
        if let Ok(mut disk) = self.0.powered() {
            disk.locked.remove(&self.1);
        }
    }
}

impl FileSystem for SimulatedFileSystem {
    /// Directories exist implicitly.
    fn create_dir(&self, _dir: &Path) -> io::Result<()> {
        self.powered().map(drop)
    }

    fn lock(&self, dir: &Path) -> io::Result<DirectoryLock> {
        if !self.powered()?.locked.insert(dir.to_owned()) {
            return Err(io::ErrorKind::WouldBlock.into());
        }
        Ok(Box::new(Lock(self.clone(), dir.to_owned())))
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<(String, u64)>> {
        let disk = self.powered()?;
        let inside = disk.visible.iter().filter(|(path, _)| path.parent() == Some(dir));
        Ok(inside
            .filter_map(|(path, inode)| Some((path.file_name()?.to_str()?.into(), inode.lock().visible.len() as u64)))
            .collect())
    }

    fn open(&self, path: &Path, access: Access) -> io::Result<Arc<dyn File>> {
        let mut disk = if access == Access::Create { self.counted()? } else { self.powered()? };
        if access == Access::Create && !disk.visible.contains_key(path) {
            disk.change_name(NameChange { unlink: None, link: Some((path.to_owned(), Inode::default())) });
        }
        let inode = disk.inode(path)?;
        if access == Access::Create {
            let mut contents = inode.lock();
            contents.visible.clear();
            contents.unsynced.push(Change::Resize(0));
        }
        Ok(Arc::new(SimulatedFile { fs: self.clone(), inode, access }))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        let mut disk = self.counted()?;
        let link = Some((to.to_owned(), disk.inode(from)?));
        disk.change_name(NameChange { unlink: Some(from.to_owned()), link });
        Ok(())
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        let mut disk = self.counted()?;
        disk.inode(path)?;
        disk.change_name(NameChange { unlink: Some(path.to_owned()), link: None });
        Ok(())
    }

    fn sync_dir(&self, dir: &Path) -> io::Result<()> {
        let disk = &mut *self.counted()?;
        for change in disk.unsynced.extract_if(.., |change| change.is_in(dir)) {
            change.apply(&mut disk.durable);
        }
        Ok(())
    }

    fn available_bytes(&self, _dir: &Path) -> io::Result<u64> {
        Ok(self.powered()?.available_bytes())
    }

    fn simulated_latency(&self) -> Duration {
        self.disk.lock().latency
    }
}

struct SimulatedFile {
    fs: SimulatedFileSystem,
    inode: Inode,
    access: Access,
}

impl SimulatedFile {
    fn check_alignment(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        let aligned = (bytes.as_ptr().addr() | bytes.len() | offset as usize).is_multiple_of(BLOCK_BYTES);
        if self.access == Access::Direct && !aligned { Err(io::ErrorKind::InvalidInput.into()) } else { Ok(()) }
    }

    fn change(&self, change: Change, end: usize) -> io::Result<()> {
        let disk = self.fs.counted()?;
        let growth = end.saturating_sub(self.inode.lock().visible.len()) as u64;
        if growth > 0 && growth > disk.available_bytes() {
            return Err(io::ErrorKind::StorageFull.into());
        }
        let mut contents = self.inode.lock();
        change.apply(&mut contents.visible);
        contents.unsynced.push(change);
        Ok(())
    }
}

impl File for SimulatedFile {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        self.check_alignment(buffer, offset)?;
        let _disk = self.fs.powered()?;
        let contents = self.inode.lock();
        let rest = contents.visible.get(offset as usize..).unwrap_or_default();
        let len = rest.len().min(buffer.len());
        buffer[..len].copy_from_slice(&rest[..len]);
        Ok(())
    }

    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        self.check_alignment(bytes, offset)?;
        self.change(Change::Write { offset: offset as usize, bytes: bytes.to_vec() }, offset as usize + bytes.len())
    }

    fn sync(&self) -> io::Result<()> {
        let mut disk = self.fs.powered()?;
        let outcome = disk.count();
        let contents = &mut *self.inode.lock();
        if outcome.is_err() {
            // As on Linux, the pages count as clean: they stay visible, and no later sync writes them.
            contents.unsynced.retain(|change| matches!(change, Change::Resize(_)));
        } else if disk.drops_syncs {
            contents.unsynced.clear();
        } else {
            contents.unsynced.drain(..).for_each(|change| change.apply(&mut contents.durable));
        }
        outcome
    }

    fn size(&self) -> io::Result<u64> {
        let _disk = self.fs.powered()?;
        Ok(self.inode.lock().visible.len() as u64)
    }

    fn resize(&self, len: u64) -> io::Result<()> {
        self.change(Change::Resize(len as usize), len as usize)
    }
}
