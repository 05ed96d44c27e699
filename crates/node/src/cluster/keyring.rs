//! Keeps a process's copy of the access keys current.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::Instant;
use tristream_model::CONTROL_GROUP;
use tristream_model::access::Keyring;

use super::Cluster;
use crate::messages::{Query, Refusal, Reply, Request};

/// The control leader is asked this often even without news, in case this process has been cut off from it.
const CONFIRM_EVERY: Duration = Duration::from_secs(1);

impl Cluster {
    /// `None` until the control leader has been heard from.
    pub fn keyring(&self) -> Option<Arc<Keyring>> {
        self.keyring.borrow().clone()
    }

    pub fn watch_keyring(&self) -> watch::Receiver<Option<Arc<Keyring>>> {
        self.keyring.subscribe()
    }

    /// The keys as of now.
    pub async fn current_keyring(&self, deadline: Instant) -> Result<Arc<Keyring>, Refusal> {
        let known = self.keyring();
        let query = || Request::Query(Query::Keyring { known: known.as_ref().map(|keyring| keyring.revision) });
        match self.insist(CONTROL_GROUP, deadline, query).await? {
            Reply::Done => {}
            Reply::Keyring(keyring) => self.learn_keyring(keyring, true),
            other => return other.unexpected(),
        }
        self.keyring().ok_or(Refusal::Busy)
    }

    /// A node's own catalogue may be far behind, so it only updates what the leader has `confirmed`.
    pub(crate) fn learn_keyring(&self, keyring: Arc<Keyring>, confirmed: bool) {
        self.keyring.send_if_modified(|known| {
            let is_newer = known.as_ref().map_or(confirmed, |known| known.revision < keyring.revision);
            if is_newer {
                *known = Some(keyring);
            }
            is_newer
        });
    }

    pub fn follow_keyring(self: &Arc<Self>) {
        let cluster = self.clone();
        self.spawn(async move {
            loop {
                let Ok(keyring) = cluster.current_keyring(Instant::now() + CONFIRM_EVERY).await else {
                    continue;
                };
                let _ = cluster
                    .call_leader(CONTROL_GROUP, Request::AwaitKeyring { known: keyring.revision, wait: CONFIRM_EVERY })
                    .await;
            }
        });
    }
}
