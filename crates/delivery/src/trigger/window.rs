//! Tumbling windows. A window's state is stored in the checkpoint of the records that made it, so
//! after a crash no record counts twice.

use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;
use tristream_model::limits::MIB;
use tristream_model::{Error, ErrorKind, encoding};

use super::Job;
use crate::engine::{Goal, Shift, Stop, now_ms};

pub(super) const MAX_STATE_BYTES: usize = MIB;
/// How long a quiet shard's window stays open past its end, for records that are on their way.
const GRACE: Duration = Duration::from_secs(1);

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Window {
    pub start_ms: u64,
    pub end_ms: u64,
    /// JSON.
    pub state: String,
}

impl Window {
    fn around(arrival_ms: u64, length_ms: u64) -> Self {
        let start_ms = arrival_ms - arrival_ms % length_ms;
        Self { start_ms, end_ms: start_ms + length_ms, state: "{}".into() }
    }

    pub fn is_overfull(&self) -> bool {
        self.state.len() > MAX_STATE_BYTES
    }
}

impl Job {
    pub(super) async fn serve_windows(&self, shift: &mut Shift, goal: Goal, length_ms: u64) -> Result<(), Stop> {
        let stored = (!shift.state().is_empty()).then(|| encoding::decode(shift.state())).transpose();
        let mut open: Option<Window> =
            stored.map_err(|error| Error::new(ErrorKind::Internal, format!("a window's state: {error}")))?;
        while open.is_some() || !shift.is_drained() {
            let left = |window: &Window| Duration::from_millis(window.end_ms.saturating_sub(now_ms())) + GRACE;
            // A batch must not linger past its window's end.
            let linger = open.as_ref().map_or(goal.linger, |window| goal.linger.min(left(window)));
            shift.gather(Goal { linger, ..goal }, open.as_ref().map(|window| Instant::now() + left(window))).await?;
            let next = || shift.oldest().map(|oldest| Window::around(oldest.arrival_ms, length_ms));
            let Some(mut window) = open.take().or_else(next) else { continue };

            let records = shift.take(goal, |record| record.arrival_ms < window.end_ms);
            if !records.is_empty() {
                self.handle(shift.shard(), &records, Some(&mut window), &shift.effort).await?;
            }
            if records.is_empty() || window.is_overfull() {
                self.handle(shift.shard(), &[], Some(&mut window), &shift.effort).await?;
            } else {
                open = Some(window);
            }
            shift.advance(&records, open.as_ref().map_or_else(Bytes::new, |window| encoding::encode(window).into()))?;
        }
        Ok(())
    }
}
