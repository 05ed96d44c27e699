//! Logs the requests that fail through no fault of their callers, without flooding the log in an outage.

use std::fmt::Display;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;
use tristream_model::RequestId;

use crate::Entrance;

const LINES_PER_SECOND: u32 = 5;

#[derive(Default)]
pub(crate) struct FaultLog(Mutex<Window>);

#[derive(Default)]
struct Window {
    began: Option<Instant>,
    lines: u32,
    left_out: u64,
}

impl FaultLog {
    pub fn note(&self, request: RequestId, operation: &str, error: impl Display) {
        let Some(left_out) = self.0.lock().admit(Instant::now()) else { return };
        let (error, left_out) = (error.to_string(), (left_out > 0).then_some(left_out));
        tracing::warn!(%request, operation, error, left_out, "a request failed");
    }
}

impl Window {
    /// How many faults were left out since the last line, if there is room for another.
    fn admit(&mut self, now: Instant) -> Option<u64> {
        if self.began.is_none_or(|began| now - began >= Duration::from_secs(1)) {
            (self.began, self.lines) = (Some(now), 0);
        }
        if self.lines == LINES_PER_SECOND {
            self.left_out += 1;
            return None;
        }
        self.lines += 1;
        Some(std::mem::take(&mut self.left_out))
    }
}

impl Entrance {
    pub fn log_fault(&self, request: RequestId, operation: &str, error: impl Display) {
        self.0.faults.note(request, operation, error);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_leaves_five_lines_a_second_and_a_count_of_the_rest() {
        let (mut window, now) = (Window::default(), Instant::now());
        assert_eq!((0..100).filter_map(|_| window.admit(now)).collect::<Vec<_>>(), [0; 5]);
        assert_eq!(window.admit(now + Duration::from_secs(1)), Some(95));
    }
}
