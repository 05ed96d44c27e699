//! Consumer groups. Most programs give [`Client::consume`] a [`Processor`]; one that decides for
//! itself when to checkpoint takes [`Lease`]s from a [`Membership`].

mod admin;
mod call;
mod lease;
mod processor;

use std::time::Duration;

use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tokio_util::sync::{CancellationToken, DropGuard};
use tristream_model::board::DEFAULT_LEASE_MS;
use tristream_model::{Error, ErrorKind, Result, Start};
use tristream_proto::v1;

pub use lease::{Lease, LeaseEvent, Place};
pub use processor::{Processor, ProcessorError};

use crate::Client;
use crate::records::encode_start;

/// How many pages of one shard may wait for its processor.
const WINDOW_PAGES: u32 = 4;

#[derive(Debug, Clone)]
pub struct GroupOptions {
    /// Where the group begins if it does not exist yet: oldest, latest or a time. With `None` it must exist.
    pub start: Option<Start>,
    /// Unique in the group; by default the process id and a random number.
    pub member: Option<String>,
    /// How long the member may be out of touch, or take to hand a shard over, before it loses it.
    pub lease: Duration,
    /// How often [`Client::consume`] checkpoints a shard that has new records.
    pub checkpoint_every: Duration,
    /// End at what the stream holds, and do not wait for more.
    pub stop_at_tip: bool,
}

impl Default for GroupOptions {
    fn default() -> Self {
        Self {
            start: Some(Start::Oldest),
            member: None,
            lease: Duration::from_millis(DEFAULT_LEASE_MS.into()),
            checkpoint_every: Duration::from_secs(1),
            stop_at_tip: false,
        }
    }
}

/// A place in a group. It sends its own heartbeats, and joins again through the next gateway when its
/// call breaks; its leases are then lost, and come anew. Dropping it leaves the group at once.
#[derive(Debug)]
pub struct Membership {
    leases: mpsc::Receiver<Lease>,
    leaving: CancellationToken,
    call: Option<JoinHandle<Result<()>>>,
    _dropped: DropGuard,
}

impl Client {
    /// Errors come from [`Membership::next`].
    pub fn join(&self, stream: &str, group: &str, options: &GroupOptions) -> Membership {
        let default_name = || format!("{}-{:08x}", std::process::id(), uuid::Uuid::new_v4().as_fields().0);
        let join = v1::Join {
            stream: stream.into(),
            group: group.into(),
            member: options.member.clone().unwrap_or_else(default_name),
            start: options.start.map(encode_start),
            lease_ms: u32::try_from(options.lease.as_millis()).unwrap_or(u32::MAX).max(1),
            window_pages: WINDOW_PAGES,
            stop_at_tip: options.stop_at_tip,
            existing_only: options.start.is_none(),
        };
        let (assigned, leases) = mpsc::channel(1);
        let (leaving, dropped) = (CancellationToken::new(), CancellationToken::new());
        let calling =
            dropped.clone().run_until_cancelled_owned(call::run(self.clone(), join, assigned, leaving.clone()));
        let call = tokio::spawn(async move { calling.await.unwrap_or(Ok(())) });
        Membership { leases, leaving, call: Some(call), _dropped: dropped.drop_guard() }
    }
}

impl Membership {
    /// The next shard that this member gets. `None` comes once it has left the group. It is safe to cancel.
    pub async fn next(&mut self) -> Result<Option<Lease>> {
        if let Some(lease) = self.leases.recv().await {
            return Ok(Some(lease));
        }
        let Some(call) = &mut self.call else { return Ok(None) };
        let ended = call.await.unwrap_or_else(|error| Err(Error::new(ErrorKind::Internal, error.to_string())));
        self.call = None;
        ended.map(|()| None)
    }

    /// Gives every lease a [`LeaseEvent::HandOver`], and leaves the group when all are released or
    /// dropped. [`Membership::next`] tells when that is done.
    pub fn leave(&self) {
        self.leaving.cancel();
    }
}
