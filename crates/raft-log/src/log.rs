//! The log as a whole.

use std::io;
use std::path::Path;
use std::sync::{Arc, Weak};

use bytes::Bytes;
use tokio::sync::watch;

use crate::format::{SIDE_SUFFIX, envelope};
use crate::fs::FileSystem;
use crate::group_state::{GroupState, Record};
use crate::keeper::Keeper;
use crate::shared::Shared;
use crate::tail::Group;
use crate::workers::{self, Tenancy};
use crate::writer::Writer;
use crate::{GroupId, GroupLog, LogError, OpenError, Options, Stats, recovery};

/// A handle to an open log. Dropping the last one, group handles included, closes it in the background.
#[derive(Clone)]
pub struct Log(Arc<Owner>);

struct Owner {
    shared: Arc<Shared>,
    tenancy: Weak<Tenancy>,
    ended: watch::Receiver<()>,
}

impl Drop for Owner {
    fn drop(&mut self) {
        self.shared.begin_closing();
    }
}

impl Log {
    /// Creates or recovers the log in `dir`, and locks the directory. Blocks.
    pub fn open(fs: Arc<dyn FileSystem>, dir: &Path, options: Options) -> Result<Log, OpenError> {
        let options = options.clamped();
        fs.create_dir(dir)?;
        let lock = fs.lock(dir).map_err(|error| match error.kind() {
            io::ErrorKind::WouldBlock => OpenError::InUse { dir: dir.to_owned() },
            _ => error.into(),
        })?;
        let manifest = recovery::recover(&*fs, dir)?;
        let stats = Stats {
            available_bytes: fs.available_bytes(dir)?,
            disk_bytes: manifest.segments.iter().map(|segment| segment.file_bytes()).sum(),
            segments: manifest.segments.len() as u64,
            ..Stats::default()
        };
        let (writer, keeper) = (Writer::new(&options)?, Keeper::new(&manifest, &options));
        let shared = Arc::new(Shared::new(fs, dir.to_owned(), options, manifest, stats));
        let (sender, ended) = watch::channel(());
        let tenancy = Arc::new(Tenancy { _lock: lock, _ended: sender });
        let log = Self(Arc::new(Owner { shared: shared.clone(), tenancy: Arc::downgrade(&tenancy), ended }));
        workers::spawn("log-writer", writer, shared.writer_bell.clone(), shared.clone(), tenancy.clone())?;
        workers::spawn("log-keeper", keeper, shared.keeper_bell.clone(), shared, tenancy)?;
        Ok(log)
    }

    pub fn groups(&self) -> Vec<GroupId> {
        self.shared().state.lock().groups.keys().copied().collect()
    }

    /// Creates the group if it is absent. That is durable with the next flush, or the group's first write.
    pub fn group(&self, id: GroupId) -> GroupLog {
        let mut state = self.shared().state.lock();
        if state.refusal.is_some() {
            // A stopped log writes nothing, but the handle must report that, and not a removal.
            state.groups.entry(id).or_insert_with(|| Group::new(u64::MAX, GroupState::default()));
        } else if !state.groups.contains_key(&id) {
            state.submit(id, Record::Create, None);
        }
        let birth = state.groups.get(&id).map_or(0, |group| group.birth);
        self.shared().release(state, None);
        GroupLog::new(self.clone(), id, birth)
    }

    /// Durably forgets the group, vote and all. Its old handles fail from then on, and its space comes back.
    pub async fn remove_group(&self, id: GroupId) -> Result<(), LogError> {
        {
            let mut state = self.shared().state.lock();
            state.accepting()?;
            if state.groups.contains_key(&id) {
                state.submit(id, Record::Remove, None);
            }
        }
        self.flush().await
    }

    /// Waits until everything submitted before is synced.
    pub async fn flush(&self) -> Result<(), LogError> {
        self.shared().flush().await
    }

    /// Resolves when a write or a sync has failed. The log then acknowledges nothing more, and the node must stop.
    pub async fn failed(&self) -> LogError {
        let mut failure = self.shared().failure.subscribe();
        failure.wait_for(Option::is_some).await.ok().and_then(|error| error.clone()).unwrap_or(LogError::Closed)
    }

    /// Syncs what is queued, stops the workers and unlocks the directory.
    pub async fn close(&self) {
        self.shared().begin_closing();
        // Nothing is ever sent: the channel closes when the directory is unlocked.
        let _ = self.0.ended.clone().changed().await;
    }

    pub fn stats(&self) -> Stats {
        self.shared().state.lock().stats
    }

    /// Replaces the small file `<name>.side` atomically and durably.
    pub async fn save_file(&self, name: &'static str, bytes: Vec<u8>) -> Result<(), LogError> {
        self.change_files(move |shared| {
            let _one_at_a_time = shared.side_files.lock();
            Ok(envelope::replace_file(&*shared.fs, &shared.dir, &format!("{name}{SIDE_SUFFIX}"), &bytes)?)
        })
        .await
    }

    /// Fails with [`LogError::Damaged`] or [`LogError::NewerFormat`] if the file is there and cannot be used.
    pub async fn load_file(&self, name: &'static str) -> Result<Option<Bytes>, LogError> {
        let load = move |shared: &Shared| {
            let path = shared.dir.join(format!("{name}{SIDE_SUFFIX}"));
            let Some(wrapped) = envelope::read_file(&*shared.fs, &path)? else { return Ok(None) };
            let contents = envelope::unwrap(&wrapped).map_err(|error| error.at_load(path))?;
            Ok(Some(wrapped.slice_ref(contents)))
        };
        self.shared().blocking(load).await
    }

    pub(crate) fn shared(&self) -> &Arc<Shared> {
        &self.0.shared
    }

    /// Runs a write outside the workers, and keeps the directory locked until it ends.
    pub(crate) async fn change_files(
        &self,
        change: impl FnOnce(&Shared) -> Result<(), LogError> + Send + 'static,
    ) -> Result<(), LogError> {
        self.shared().state.lock().accepting()?;
        let tenancy = self.0.tenancy.upgrade().ok_or(LogError::Closed)?;
        let work = move |shared: &Shared| {
            let _held = tenancy;
            change(shared)
        };
        self.shared().blocking(work).await
    }
}
