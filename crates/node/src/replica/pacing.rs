//! Paces what a node sends to replicas that are far behind, so that live writes keep most of the machine.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;
use tristream_model::throttle::Bucket;

/// Entries older than this are catching up, and not live.
pub(super) const BACKLOG_AGE_MS: u64 = 2_000;
/// On top of the share below, so that catching up always ends.
const BASE_BYTES_PER_SECOND: f64 = (48 << 20) as f64;
/// A lagging replica gets no live entries, and each of the two other zones leads half of them.
/// This much of the live rate therefore costs about what keeping up would, and gains on it.
const LIVE_SHARE: f64 = 0.6;
/// With fewer live writes than this there is nothing to protect.
const IDLE_BYTES_PER_SECOND: f64 = (1 << 20) as f64;

pub(crate) struct Pacer {
    started: Instant,
    state: Mutex<(Bucket, f64)>,
}

impl Pacer {
    pub fn new() -> Self {
        Self { started: Instant::now(), state: Mutex::default() }
    }

    /// How fast this node's log is growing.
    pub fn note_live_rate(&self, bytes_per_second: f64) {
        self.state.lock().1 = bytes_per_second;
    }

    /// Charges for `bytes` of backlog, and says how long to wait before sending them.
    pub(super) fn charge(&self, bytes: usize) -> Duration {
        let (bucket, live) = &mut *self.state.lock();
        if *live < IDLE_BYTES_PER_SECOND {
            return Duration::ZERO;
        }
        let (rate, now) = (BASE_BYTES_PER_SECOND + LIVE_SHARE * *live, self.started.elapsed());
        bucket.take(bytes as f64, rate, now);
        bucket.wait(0.0, rate, now)
    }
}
