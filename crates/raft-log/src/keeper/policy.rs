//! When to roll a segment early, and which segments to rewrite. No I/O.

use std::ops::Range;
use std::time::Duration;

use tokio::time::Instant;

use crate::Options;
use crate::fs::BLOCK_BYTES;
use crate::shared::Progress;

/// Rewriting at this share of dead bytes holds settled segments to 1.67 times their live data.
const SPARSE_PERCENT: u64 = 40;
/// A segment that lost entries more recently than this may be about to die whole, which costs no copying.
const SETTLE_TIME: Duration = Duration::from_secs(3);
const SPARSE_TIME_MAX: Duration = Duration::from_secs(60);
const RETRY_DELAY: Duration = Duration::from_secs(10);
/// A segment below this fraction of the full size is small, and so many small neighbours are worth merging.
const SMALL_FRACTION: u64 = 8;
const RUN_MAX_SEGMENTS: usize = 64;
const EARLY_ROLL_MIN_BYTES: u64 = 1 << 20;
const DEAD_DATA_AGE_MAX: Duration = Duration::from_secs(3600);

/// How much of a sealed segment is live. Bytes include the entries' index rows.
#[derive(Clone, Copy, Debug)]
pub struct Usage {
    bytes: u64,
    live_bytes: u64,
    live_entries: u64,
    fell_at: Instant,
    sparse_since: Option<Instant>,
    not_before: Instant,
}

impl Usage {
    pub fn new(bytes: u64, now: Instant) -> Self {
        Self { bytes, live_bytes: bytes, live_entries: 0, fell_at: now, sparse_since: None, not_before: now }
    }

    pub fn update(&mut self, live_bytes: u64, live_entries: u64, now: Instant) {
        if live_bytes < self.live_bytes {
            self.fell_at = now;
        }
        (self.live_bytes, self.live_entries) = (live_bytes, live_entries);
        if live_bytes * 100 <= self.bytes * (100 - SPARSE_PERCENT) {
            self.sparse_since.get_or_insert(now);
        }
    }

    pub fn postpone(&mut self, now: Instant) {
        self.not_before = now + RETRY_DELAY;
    }

    fn is_ripe(&self, now: Instant) -> bool {
        let overdue = self.sparse_since.is_some_and(|since| now - since >= SPARSE_TIME_MAX);
        now >= self.not_before && (overdue || now - self.fell_at >= SETTLE_TIME)
    }
}

/// The neighbours to rewrite into one segment next. `None` stands for a segment that nobody has looked at yet.
pub fn choose_run(usages: &[Option<Usage>], options: &Options, now: Instant) -> Option<Range<usize>> {
    let sparse = |usage: &Usage| usage.is_ripe(now) && usage.sparse_since.is_some();
    let small = |usage: &Usage| usage.is_ripe(now) && usage.bytes < options.segment_bytes / SMALL_FRACTION;
    first_run(usages, options, 1, sparse).or_else(|| first_run(usages, options, SMALL_FRACTION as usize, small))
}

fn first_run(
    usages: &[Option<Usage>],
    options: &Options,
    min_len: usize,
    eligible: impl Fn(&Usage) -> bool,
) -> Option<Range<usize>> {
    (0..usages.len()).find_map(|start| {
        let (mut bytes, mut entries, mut len) = (0, 0, 0);
        for usage in usages[start..].iter().take(RUN_MAX_SEGMENTS).map_while(|usage| usage.filter(&eligible)) {
            bytes += usage.live_bytes;
            entries += usage.live_entries;
            if len > 0 && (bytes > options.segment_bytes || entries > options.segment_records as u64) {
                break;
            }
            len += 1;
        }
        (len >= min_len).then_some(start..start + len)
    })
}

/// Whether to end the active segment, in which `dead_bytes` of bodies are dead, so that its space can come back.
pub fn rolls_early(active: &Progress, dead_bytes: u64, options: &Options, now: Instant) -> bool {
    let (age, written) = (now - active.started, u64::from(active.end) - BLOCK_BYTES as u64);
    let mostly_dead = dead_bytes * 2 > active.body_bytes;
    let oversized = active.header.allocated_bytes >= 4 * options.segment_bytes_for(written, age);
    (mostly_dead && written >= EARLY_ROLL_MIN_BYTES.min(options.segment_bytes / 4))
        || (dead_bytes > 0 && age >= DEAD_DATA_AGE_MAX)
        || (oversized && age >= SETTLE_TIME)
}
