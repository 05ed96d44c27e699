//! This machine's wall clock, and the rules for combining it with the other zones'.

use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

/// A clock that differs from the middle one by more than this is taken to be wrong.
const TOLERATED_SKEW_MS: u64 = 1_000;
/// Small beside the differences for which a caller's clock is refused.
const DISPUTED_SKEW_MS: u64 = 30_000;

/// Milliseconds since 1970.
#[derive(Clone)]
pub struct Clock(Arc<dyn Fn() -> u64 + Send + Sync>);

impl Clock {
    pub fn new(now_ms: impl Fn() -> u64 + Send + Sync + 'static) -> Self {
        Self(Arc::new(now_ms))
    }

    pub fn system() -> Self {
        Self::new(|| SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_millis() as u64))
    }

    pub fn now_ms(&self) -> u64 {
        (self.0)()
    }
}

/// The latest time that a majority of `zones` have passed, if that many have a clock in `clocks`.
/// A zone counts by its slowest clock.
pub(crate) fn majority_time<Zone: Ord>(clocks: &mut Vec<(Zone, u64)>, zones: usize) -> Option<u64> {
    clocks.sort_unstable();
    clocks.dedup_by(|later, earlier| later.0 == earlier.0);
    clocks.sort_unstable_by_key(|(_, time)| *time);
    clocks.iter().rev().nth(zones / 2).map(|(_, time)| *time)
}

/// Whether a majority's time is the same seen from both ends. With two clocks that disagree it is not.
pub(crate) fn is_undisputed<Zone: Ord>(mut clocks: Vec<(Zone, u64)>, zones: usize) -> bool {
    let Some(passed) = majority_time(&mut clocks, zones) else { return false };
    clocks.iter().filter(|(_, time)| *time <= passed + DISPUTED_SKEW_MS).count() > zones / 2
}

/// The time to stamp records with: our own, unless the others show it to be wrong. Of two clocks
/// that disagree the earlier is safer, because a shard's arrival times never go back.
pub(crate) fn trusted_time(own: u64, majority: Option<u64>) -> u64 {
    majority.filter(|majority| majority.abs_diff(own) > TOLERATED_SKEW_MS).unwrap_or(own)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_wrong_clock_moves_nothing_forward() {
        assert_eq!(majority_time(&mut vec![('a', 9_000_000), ('b', 5_000), ('c', 5_001)], 3), Some(5_001));
        assert_eq!(majority_time(&mut vec![('a', 9_000_000), ('a', 9_000_000), ('b', 5_000)], 3), Some(5_000));
        assert_eq!(majority_time(&mut vec![('a', 9_000_000)], 3), None);
        assert_eq!(majority_time(&mut vec![('a', 7)], 1), Some(7));
        assert_eq!(trusted_time(9_000_000, Some(5_000)), 5_000);
        assert_eq!(trusted_time(5_100, Some(5_000)), 5_100);
    }

    #[test]
    fn two_clocks_that_disagree_settle_nothing() {
        assert!(is_undisputed(vec![('a', 0), ('b', 9_000_000), ('c', 9_000_001)], 3));
        assert!(is_undisputed(vec![('a', 9_000_000), ('b', 9_000_001)], 3));
        assert!(!is_undisputed(vec![('a', 0), ('b', 9_000_000)], 3));
        assert!(!is_undisputed(vec![('a', 0)], 3));
        assert!(is_undisputed(vec![('a', 0)], 1));
    }
}
