//! Opens a node's data folder. In a cluster, a folder that has lost votes or log ids is set aside,
//! and the node starts afresh under a new id.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tristream_model::placement::{Seating, TENURE_BITS};
use tristream_model::{CONTROL_GROUP, encoding};
use tristream_raft_log::fs::{Access, FileSystem};
use tristream_raft_log::{Log, LogError, OpenError};

use crate::identity::{Identity, unique_id};
use crate::node::{NodeError, NodeOptions};

const LOG: &str = "log";
/// What a damaged log held. It is kept until the other zones are known to be there.
const SET_ASIDE: &str = "damaged";
/// While this file exists, the log must not be used, however whole it looks.
const CONDEMNED: &str = "condemned";
const IDENTITY: &str = "identity";
const SEATING: &str = "seating";
const LONE_ZONE: &str = "local";

#[derive(Clone)]
pub(crate) struct Folder {
    fs: Arc<dyn FileSystem>,
    dir: PathBuf,
}

pub(crate) struct Opened {
    pub log: Log,
    pub identity: Identity,
    /// The cluster's members as last heard, so that the node finds them without `--join`.
    pub seating: Option<Seating>,
}

impl Folder {
    pub fn new(options: &NodeOptions) -> Self {
        Self { fs: options.file_system.clone(), dir: options.data_dir.clone() }
    }

    /// `zone` is `None` for a node that runs alone, which has nowhere to heal from.
    pub async fn open(&self, options: &NodeOptions, zone: Option<&str>) -> Result<Opened, NodeError> {
        match self.open_as_it_is(options, zone).await {
            Err(NodeError::Damaged(why)) if zone.is_some() => {
                tracing::error!(
                    why,
                    "the data folder is damaged; setting it aside, to copy everything from the other zones"
                );
                self.condemn(options).await?;
                self.open_as_it_is(options, zone).await
            }
            opened => opened,
        }
    }

    /// Has the next start set the log aside.
    pub async fn condemn(&self, options: &NodeOptions) -> io::Result<()> {
        let Self { fs, dir } = self.clone();
        let marking = move || {
            fs.open(&dir.join(CONDEMNED), Access::Create)?.sync()?;
            fs.sync_dir(&dir)
        };
        options.blocking(marking).await?
    }

    pub async fn discard_set_aside(&self, options: &NodeOptions) -> io::Result<()> {
        let (fs, aside) = (self.fs.clone(), self.dir.join(SET_ASIDE));
        options
            .blocking(move || names_in(&*fs, &aside)?.iter().try_for_each(|name| fs.remove(&aside.join(name))))
            .await?
    }

    async fn open_as_it_is(&self, options: &NodeOptions, zone: Option<&str>) -> Result<Opened, NodeError> {
        let (folder, log_options, heals) = (self.clone(), options.log.clone(), zone.is_some());
        let opening = move || {
            folder.fs.create_dir(&folder.dir)?;
            if heals && names_in(&*folder.fs, &folder.dir)?.iter().any(|name| name == CONDEMNED) {
                folder.set_log_aside()?;
            }
            let was_member = !names_in(&*folder.fs, &folder.dir.join(SET_ASIDE))?.is_empty();
            Ok((Log::open(folder.fs.clone(), &folder.dir.join(LOG), log_options)?, was_member))
        };
        let (log, was_member) = options.blocking(opening).await?.map_err(|error: OpenError| match error {
            OpenError::Damaged { .. } => NodeError::Damaged(error.to_string()),
            other => NodeError::Open(Arc::new(other)),
        })?;
        match self.identity(&log, zone, was_member).await {
            Ok(identity) => Ok(Opened { seating: load(&log, SEATING).await.ok().flatten(), log, identity }),
            Err(error) => {
                log.close().await;
                Err(error)
            }
        }
    }

    fn set_log_aside(&self) -> Result<(), OpenError> {
        let (fs, log, aside) = (&*self.fs, self.dir.join(LOG), self.dir.join(SET_ASIDE));
        fs.create_dir(&log)?;
        let _lock = fs.lock(&log).map_err(|_| OpenError::InUse { dir: log.clone() })?;
        fs.create_dir(&aside)?;
        names_in(fs, &log)?.iter().try_for_each(|name| fs.rename(&log.join(name), &aside.join(name)))?;
        [&aside, &log].into_iter().try_for_each(|dir| fs.sync_dir(dir))?;
        fs.remove(&self.dir.join(CONDEMNED))?;
        Ok(fs.sync_dir(&self.dir)?)
    }

    async fn identity(&self, log: &Log, zone: Option<&str>, was_member: bool) -> Result<Identity, NodeError> {
        let dir = self.dir.display();
        let refuse = |why: String| Err(NodeError::Misconfigured(format!("the data folder {dir} {why}")));
        let has_votes = log.groups().contains(&CONTROL_GROUP);
        let identity = match load::<Identity>(log, IDENTITY).await? {
            Some(identity @ Identity { founding: Some(_), .. }) if has_votes => match (identity.alone, zone) {
                (true, Some(zone)) => Identity { zone: zone.into(), alone: false, ..identity },
                (false, None) => {
                    return refuse("belongs to a cluster; start it with --zone, --peer-listen and --join".into());
                }
                (false, Some(zone)) if zone != identity.zone => {
                    return refuse(format!("belongs to zone {}, not to zone {zone}", identity.zone));
                }
                _ => return Ok(identity),
            },
            // The others may have founded the cluster with this id already, and it has never voted.
            Some(identity @ Identity { founding: None, .. }) if identity.zone == zone.unwrap_or(LONE_ZONE) => {
                return Ok(identity);
            }
            Some(Identity { founding: Some(_), .. }) => {
                return Err(NodeError::Damaged(format!("{dir} has lost its log")));
            }
            None if has_votes => {
                return Err(NodeError::Damaged(format!(
                    "{dir} has a log, and has lost the identity that goes with it"
                )));
            }
            _ if was_member && zone.is_none() => {
                return refuse("was set aside by a node of a cluster; start it with --join".into());
            }
            _ => {
                let node = fresh_id() & !TENURE_BITS;
                Identity {
                    node,
                    zone: zone.unwrap_or(LONE_ZONE).into(),
                    alone: zone.is_none(),
                    may_found: !was_member,
                    founding: None,
                }
            }
        };
        save_identity(log, &identity).await?;
        Ok(identity)
    }
}

fn fresh_id() -> u64 {
    let id = unique_id();
    (id >> 64) as u64 ^ id as u64
}

fn names_in(fs: &dyn FileSystem, dir: &Path) -> io::Result<Vec<String>> {
    match fs.list(dir) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
        listed => Ok(listed?.into_iter().map(|(name, _)| name).collect()),
    }
}

/// Reads a side file of the log.
pub(crate) async fn load<T: serde::de::DeserializeOwned>(
    log: &Log,
    name: &'static str,
) -> Result<Option<T>, NodeError> {
    match log.load_file(name).await {
        Err(error @ LogError::Damaged { .. }) => Err(NodeError::Damaged(error.to_string())),
        loaded => Ok(loaded?.map(|bytes| encoding::decode(&bytes)).transpose().map_err(io::Error::from)?),
    }
}

pub(crate) async fn save_identity(log: &Log, identity: &Identity) -> Result<(), LogError> {
    log.save_file(IDENTITY, encoding::encode(identity)).await
}

pub(crate) async fn save_seating(log: &Log, seating: &Seating) -> Result<(), LogError> {
    log.save_file(SEATING, encoding::encode(seating)).await
}
