//! The applied catalogue in sled. It saves replaying the control group's log, and can always be
//! rebuilt from it, so it is never synced and is thrown away at the first doubt.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;

use serde::{Deserialize, Serialize};
use tristream_model::catalog::{Catalog, Row};
use tristream_model::encoding;
use tristream_raft_log::raft::{LogId, StoredMembership};

const PROGRESS_KEY: &str = "progress";

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct Progress {
    pub applied: Option<LogId>,
    pub membership: StoredMembership,
}

pub(super) struct Store {
    db: sled::Db,
    /// Their sum is stored too. A row lost in silence would otherwise read as a deleted stream.
    checksums: BTreeMap<Vec<u8>, u32>,
}

impl Store {
    /// Returns what the store holds if it is whole and `is_in_log`; otherwise it starts empty.
    pub fn open(dir: &Path, is_in_log: impl Fn(&LogId) -> bool) -> io::Result<(Self, Option<(Progress, Catalog)>)> {
        match Self::connect(dir).and_then(Self::load) {
            Ok((store, None)) => return Ok((store, None)),
            Ok((store, Some(stored))) if stored.0.applied.as_ref().is_some_and(is_in_log) => {
                return Ok((store, Some(stored)));
            }
            Ok(_) => tracing::info!("the stored catalogue is ahead of the log; rebuilding it"),
            Err(error) => tracing::warn!(%error, "the stored catalogue is unreadable; rebuilding it from the log"),
        }
        std::fs::remove_dir_all(dir)?;
        Ok((Self::connect(dir)?, None))
    }

    fn connect(dir: &Path) -> io::Result<Self> {
        let db = sled::Config::new().path(dir).cache_capacity(2 << 20).flush_every_ms(Some(1_000)).open()?;
        Ok(Self { db, checksums: BTreeMap::new() })
    }

    fn load(mut self) -> io::Result<(Self, Option<(Progress, Catalog)>)> {
        let (mut rows, mut progress) = (Vec::<Row>::new(), None);
        for pair in self.db.iter() {
            let (key, value) = pair?;
            if key == PROGRESS_KEY {
                progress = Some(encoding::decode::<(Progress, u64)>(&value)?);
            } else {
                self.checksums.insert(key.to_vec(), crc32fast::hash(&value));
                rows.push(encoding::decode(&value)?);
            }
        }
        if progress.as_ref().map_or(0, |(_, digest)| *digest) != self.digest() {
            return Err(io::Error::other("its rows do not match their checksum"));
        }
        Ok((self, progress.map(|(progress, _)| (progress, rows.into_iter().collect()))))
    }

    fn digest(&self) -> u64 {
        self.checksums.values().copied().map(u64::from).sum()
    }

    /// Applies changed rows and the progress that they reflect, atomically.
    pub fn write(&mut self, rows: Vec<(String, Option<Row>)>, progress: &Progress) -> io::Result<()> {
        let mut batch = sled::Batch::default();
        for (key, row) in rows {
            if let Some(value) = row.as_ref().map(encoding::encode) {
                self.checksums.insert(key.clone().into(), crc32fast::hash(&value));
                batch.insert(key.as_str(), value);
            } else {
                self.checksums.remove(key.as_bytes());
                batch.remove(key.as_str());
            }
        }
        batch.insert(PROGRESS_KEY, encoding::encode(&(progress, self.digest())));
        Ok(self.db.apply_batch(batch)?)
    }
}
