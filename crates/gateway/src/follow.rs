//! Follows one shard for a subscriber or a group's member. A page is read only once it has a place.

use std::time::Duration;

use tokio::time::Instant;
use tristream_model::Result;
use tristream_model::limits::{MAX_RECORDS_PER_READ, MIB};
use tristream_model::throttle::{Bucket, READ_BYTES_PER_SECOND};

use crate::read::{Page, ShardReader};

pub(crate) const PAGE_BYTES: u32 = MIB as u32;
/// An idle shard is confirmed with its leader this often, and says so with an empty page.
const HEARTBEAT: Duration = Duration::from_secs(3);
/// With many shards, heartbeats are spaced out so that idle groups stay mostly quiet.
const HEARTBEAT_PER_SHARD: Duration = Duration::from_millis(10);
const SLOWEST_HEARTBEAT: Duration = Duration::from_secs(10);

/// Where pages go.
pub(crate) trait Outlet: Sync {
    /// Waits for room for one page. `None` if nobody will take any more.
    fn place(&self) -> impl Future<Output = Option<impl FnOnce(Page) + Send>> + Send;

    fn page_bytes(&self) -> u32 {
        PAGE_BYTES
    }
}

impl ShardReader {
    /// Returns whether the shard has ended. `shards` is how many the caller follows.
    pub async fn follow(&mut self, outlet: &impl Outlet, shards: usize, stop_at_tip: bool) -> Result<bool> {
        let heartbeat = (HEARTBEAT_PER_SHARD * shards as u32).clamp(HEARTBEAT, SLOWEST_HEARTBEAT);
        let (began, mut allowance) = (Instant::now(), Bucket::default());
        let (mut first_tip, mut has_news) = (None, false);
        loop {
            // Asking the leader reads no records, so a shard in an election holds up no other.
            let place = if has_news { outlet.place().await } else { None };
            let max_records = if has_news { MAX_RECORDS_PER_READ } else { 0 };
            let mut page = self.page(max_records, outlet.page_bytes(), !has_news, false).await?;
            let (next, ended, bytes) = (page.continuation.position, page.ended, page.encoded_bytes());
            let stops = stop_at_tip && next >= *first_tip.get_or_insert(page.tip);
            let is_behind = next < page.tip;
            page.caught_up |= stops;
            // A page that only asked the leader says nothing of how far behind the reader is.
            if place.is_some() || !is_behind {
                self.routes.meters.page(&page);
            }
            match place {
                Some(place) => place(page),
                None if is_behind && !stops => self.untold_gap = page.skipped_expired,
                None => outlet.place().await.map_or((), |place| place(page)),
            }
            if ended || stops {
                return Ok(ended);
            }
            // As at AWS, each subscriber of a provisioned shard has a read rate of its own.
            if let Some(scale) = self.routes.stream.rate_limits() {
                allowance.take(bytes as f64, READ_BYTES_PER_SECOND * scale, began.elapsed());
                let wait = allowance.wait(1.0, READ_BYTES_PER_SECOND * scale, began.elapsed());
                if !wait.is_zero() {
                    tokio::time::sleep(wait).await;
                }
            }
            has_news = is_behind || self.await_records(next, heartbeat).await?;
        }
    }
}
