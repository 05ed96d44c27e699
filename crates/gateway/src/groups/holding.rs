//! One shard that a member holds: the task that reads it, and what has been delivered.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use tokio::sync::{Semaphore, mpsc};
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;
use tristream_model::board::{Checkpoint, Lease, MAX_STATE_BYTES, Mark};
use tristream_model::limits::MIB;
use tristream_model::stream::Stream;
use tristream_model::{Error, ErrorKind, Position, Result, ShardId, Start};

use super::{CheckpointRequest, Handle};
use crate::follow::{Outlet, PAGE_BYTES};
use crate::read::{Page, ShardReader};

/// What the unanswered pages of all of a member's shards come to, as long as pages can shrink.
const WINDOW_BYTES: usize = 64 * MIB;
const SMALLEST_PAGE_BYTES: usize = 16 << 10;
const RETRY_PAUSE: Duration = Duration::from_millis(100);

/// What a shard's reader tells the session, with the shard and the epoch.
pub(super) type Report = (ShardId, u64, News);

pub(super) enum News {
    Page(Page),
    /// With `stop_at_tip`.
    AtTip,
    Failed(Error),
}

/// What the readers of one member share.
pub(super) struct Readers {
    pub handle: Handle,
    pub reports: mpsc::Sender<Report>,
    pub window_pages: Option<u32>,
    pub stop_at_tip: bool,
    pub shards: AtomicUsize,
}

pub(super) struct Holding {
    pub epoch: u64,
    /// The gap after the last page that was sent.
    delivered: Position,
    ended: bool,
    pub at_tip: bool,
    skipped_expired: bool,
    /// When a member that was asked for the shard loses it.
    pub release_by: Option<Instant>,
    /// A release is on its way to the control group, so the shard's going is no loss.
    pub releasing: bool,
    reader: Option<AbortOnDropHandle<()>>,
    credits: Arc<Semaphore>,
}

impl Holding {
    pub fn start(
        readers: &Arc<Readers>,
        shard: ShardId,
        epoch: u64,
        lease: &Lease,
        start: Start,
        began_ms: u64,
    ) -> Self {
        let credits = Arc::new(Semaphore::new(readers.window_pages.unwrap_or(0) as usize));
        let feed = Feed { readers: readers.clone(), shard, epoch, began_ms, credits: credits.clone() };
        Self {
            epoch,
            delivered: lease.checkpoint.position,
            ended: false,
            at_tip: false,
            skipped_expired: lease.skipped_expired,
            release_by: None,
            releasing: false,
            reader: Some(AbortOnDropHandle::new(tokio::spawn(feed.run(start)))),
            credits,
        }
    }

    pub fn is_reading(&self) -> bool {
        self.reader.is_some()
    }

    pub fn stop_reading(&mut self) {
        (self.reader, self.at_tip) = (None, false);
    }

    pub fn credit(&self, pages: u32, window: u32) {
        let room = (window as usize).saturating_sub(self.credits.available_permits());
        self.credits.add_permits(room.min(pages as usize));
    }

    pub fn deliver(&mut self, page: &mut Page) {
        (self.delivered, self.ended) = (page.continuation.position, page.ended);
        page.skipped_expired |= std::mem::take(&mut self.skipped_expired);
    }

    /// What to store for a member's checkpoint, unless it claims more than the member was given.
    pub fn mark(&self, stream: &Stream, request: CheckpointRequest) -> Result<Mark> {
        let CheckpointRequest { shard, epoch, through, inner, state, release, .. } = request;
        if state.len() > MAX_STATE_BYTES {
            return Err(Error::invalid(format!(
                "the checkpoint has {} bytes of state; the limit is 1 MiB",
                state.len()
            )));
        }
        let Some(number) = through else {
            return Ok(Mark { shard, epoch, checkpoint: None, release, finished: false });
        };
        let named = stream.position_in(shard, number)?;
        if named.gap_after() > self.delivered {
            return Err(Error::invalid(format!("checkpoint {number} lies beyond what {shard} has delivered")));
        }
        let (position, inner) = match inner {
            Some(_) if named == named.gap_after() => {
                return Err(Error::invalid("a sub-sequence number goes with a record's own sequence number"));
            }
            Some(last) => (named.gap_before(), last.saturating_add(1)),
            None => (named.gap_after(), 0),
        };
        let finished = release && self.ended && position == self.delivered;
        // A copy, so that the board does not keep the request's whole buffer.
        let checkpoint = Checkpoint { position, inner, state: state.to_vec().into() };
        Ok(Mark { shard, epoch, checkpoint: Some(checkpoint), release, finished })
    }
}

struct Feed {
    readers: Arc<Readers>,
    shard: ShardId,
    epoch: u64,
    began_ms: u64,
    credits: Arc<Semaphore>,
}

impl Feed {
    async fn run(self, start: Start) {
        let news = match self.read(start).await {
            Ok(true) => return,
            Ok(false) => News::AtTip,
            // The shard has expired or its stream is gone, and the control group says so in a moment.
            Err(error) if error.kind == ErrorKind::NotFound => return,
            Err(error) => News::Failed(error),
        };
        let _ = self.readers.reports.send((self.shard, self.epoch, news)).await;
    }

    /// A shard that is out of reach is waited for, while the member goes on with its others.
    async fn read(&self, start: Start) -> Result<bool> {
        let Readers { handle, stop_at_tip, shards, .. } = &*self.readers;
        let mut opened = None;
        loop {
            let reading = async {
                let reader = match &mut opened {
                    Some(reader) => reader,
                    None => opened.insert(Box::new(self.open(handle, start).await?)),
                };
                reader.follow(self, shards.load(Ordering::Relaxed), *stop_at_tip).await
            };
            match reading.await {
                Err(error) if error.kind.is_transient() && !stop_at_tip => tokio::time::sleep(RETRY_PAUSE).await,
                outcome => return outcome,
            }
        }
    }

    async fn open(&self, handle: &Handle, start: Start) -> Result<ShardReader> {
        let name = &handle.routes.stream.name;
        let mut reader = ShardReader::open(&handle.gateway, name, self.shard, start).await?;
        (reader.pinned, reader.owed_from_ms) = (true, Some(self.began_ms));
        if reader.routes.stream.id == handle.key.stream { Ok(reader) } else { Err(Error::stream_not_found(name)) }
    }
}

impl Outlet for Feed {
    async fn place(&self) -> Option<impl FnOnce(Page)> {
        let credit = match self.readers.window_pages {
            Some(_) => Some(self.credits.acquire().await.ok()?),
            None => None,
        };
        let place = self.readers.reports.reserve().await.ok()?;
        Some(move |page| {
            credit.into_iter().for_each(|credit| credit.forget());
            place.send((self.shard, self.epoch, News::Page(page)));
        })
    }

    fn page_bytes(&self) -> u32 {
        let pages = self.readers.window_pages.unwrap_or(0) as usize * self.readers.shards.load(Ordering::Relaxed);
        (WINDOW_BYTES / pages.max(1)).clamp(SMALLEST_PAGE_BYTES, PAGE_BYTES as usize) as u32
    }
}
