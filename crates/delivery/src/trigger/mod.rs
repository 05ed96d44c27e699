//! Triggers: a function is called with each batch of a shard, at least once and in order for each key.

mod event;
mod failures;
mod lane;
mod window;

use std::sync::Arc;

use bytes::Bytes;
use futures::future::join_all;
use tristream_client::{Client, UserRecord};
use tristream_model::Result;
use tristream_model::pipeline::{Definition, FailureDestination, Trigger};
use twox_hash::XxHash3_64;

use crate::engine::{Goal, Reading, Shift, Stop};
use crate::outside::{Callee, Permit, Stores};

/// Lambda takes 6 MiB, of which a window's state may have one.
const EVENT_BYTES: usize = 6_000_000;
const WINDOW_EVENT_BYTES: usize = EVENT_BYTES - window::MAX_STATE_BYTES;

pub(crate) struct Job {
    pub definition: Arc<Definition>,
    pub settings: Trigger,
    pub plan: Plan,
    pub client: Client,
}

/// What the settings name, made ready for use.
pub(crate) struct Plan {
    function: Callee,
    stores: Stores,
}

impl Plan {
    pub fn new(settings: &Trigger, permit: &mut Permit) -> Result<Self> {
        let bucket = match &settings.on_failure {
            Some(FailureDestination::Bucket(bucket)) => Some(bucket),
            _ => None,
        };
        Ok(Self { function: permit.function(&settings.function)?, stores: permit.stores(bucket)? })
    }
}

impl Job {
    pub fn reading(&self) -> Reading {
        let filters = self.settings.filters.clone();
        let passes = move |record: &UserRecord| {
            let fields = event::filtered_fields(record);
            filters.iter().any(|filter| filter.matches(&fields))
        };
        let filter = (!self.settings.filters.is_empty()).then(|| Arc::new(passes) as _);
        Reading { unpack: false, filter, size: event::size }
    }

    pub async fn serve(&self, shift: &mut Shift) -> Result<(), Stop> {
        let Trigger { batch_size, batching_window: linger, lanes, tumbling_window_ms, .. } = self.settings;
        if let Some(length_ms) = tumbling_window_ms {
            return self
                .serve_windows(shift, Goal { records: batch_size, bytes: WINDOW_EVENT_BYTES, linger }, length_ms)
                .await;
        }
        let one = Goal { records: batch_size, bytes: EVENT_BYTES, linger };
        while !shift.is_drained() {
            shift.gather(one, None).await?;
            // What else has come meanwhile fills the other lanes.
            let all = Goal { records: batch_size * lanes, bytes: EVENT_BYTES * lanes, linger: Default::default() };
            if lanes > 1 {
                shift.gather(all, None).await?;
            }
            let records = shift.take(all, |_| true);
            let (by_lane, shard) = (into_lanes(&records, lanes), shift.shard());
            let calls: Vec<_> = by_lane.iter().map(|lane| self.handle(shard, lane, None, &shift.effort)).collect();
            join_all(calls).await.into_iter().collect::<Result<(), Stop>>()?;
            shift.advance(&records, Bytes::new())?;
        }
        Ok(())
    }
}

/// A key always takes the same lane. Records that have none have no order to keep.
fn into_lanes(records: &[UserRecord], count: usize) -> Vec<Vec<UserRecord>> {
    let mut lanes = vec![Vec::new(); count];
    for record in records {
        let key = if record.partition_key.is_empty() { &record.sequence_number } else { &record.partition_key };
        lanes[(XxHash3_64::oneshot(key) % count as u64) as usize].push(record.clone());
    }
    lanes
}
