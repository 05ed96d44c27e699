//! How far a query's time has come in all shards. Times are nanoseconds since 1970.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use tristream_client::ShardId;

const NANOS_PER_MS: i64 = 1_000_000;
/// A record is stamped before it is committed, so one may yet appear with a time this far back.
const COMMIT_DELAY_MS: u64 = 2_000;
/// Enough for a local time of any zone that is taken for UTC.
const CREDIBLE_LEAD_MS: u64 = 15 * 3_600_000;

#[derive(Debug, Clone, Copy)]
pub struct Patience {
    pub lateness_ms: u64,
    pub idle_ms: u64,
}

/// What a page says of its shard.
#[derive(Debug, Default)]
pub struct News {
    pub last_arrival_ms: Option<u64>,
    /// The shard had no further record at this time.
    pub confirmed_ms: Option<u64>,
    /// Its children, if it has ended.
    pub ended: Option<Vec<ShardId>>,
}

impl News {
    /// A later event time, such as a mistyped year, must not make every other row late.
    pub fn latest_credible(&self) -> i64 {
        (self.last_arrival_ms.unwrap_or(0) + CREDIBLE_LEAD_MS) as i64 * NANOS_PER_MS
    }
}

#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
struct Progress {
    time: Option<i64>,
    /// When it last had a row, or was first found to have none.
    active_ms: Option<u64>,
    idle: bool,
}

/// It knows the shards that are being read, and those that wait only for another parent.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Watermark {
    shards: BTreeMap<ShardId, Progress>,
}

impl Watermark {
    pub fn new(shards: &[ShardId]) -> Self {
        Self { shards: shards.iter().map(|shard| (*shard, Progress::default())).collect() }
    }

    pub fn keep_only(&mut self, listed: &[ShardId]) {
        self.shards.retain(|shard, _| listed.contains(shard));
    }

    /// For a query on arrival time, which never goes back within a shard.
    pub fn note_arrival(&mut self, shard: ShardId, news: &News) {
        let ms = news.last_arrival_ms.max(news.confirmed_ms.map(|ms| ms.saturating_sub(COMMIT_DELAY_MS)));
        self.note(shard, news, |progress| progress.time = progress.time.max(ms.map(|ms| ms as i64 * NANOS_PER_MS)));
    }

    /// `newest` is the latest event time among the page's rows.
    pub fn note_events(&mut self, shard: ShardId, news: &News, newest: Option<i64>, patience: Patience) {
        self.note(shard, news, |progress| {
            if let Some(newest) = newest {
                let time = progress.time.max(Some(newest.saturating_sub(patience.lateness_ms as i64 * NANOS_PER_MS)));
                *progress = Progress { time, active_ms: news.last_arrival_ms, idle: false };
            } else if let Some(now_ms) = news.confirmed_ms.or(news.last_arrival_ms) {
                progress.idle = now_ms >= *progress.active_ms.get_or_insert(now_ms) + patience.idle_ms;
            }
        });
    }

    fn note(&mut self, shard: ShardId, news: &News, change: impl FnOnce(&mut Progress)) {
        let Some(children) = &news.ended else { return change(self.shards.entry(shard).or_default()) };
        // A resumed subscription tells of a shard's end again.
        let Some(mut last) = self.shards.remove(&shard) else { return };
        change(&mut last);
        for child in children {
            let heir = self.shards.entry(*child).or_insert(Progress { idle: false, ..last });
            heir.time = heir.time.max(last.time);
        }
    }

    /// The least time of the shards that are not idle, or else the greatest of all.
    pub fn time(&self) -> Option<i64> {
        let active = self.shards.values().filter(|progress| !progress.idle).map(|progress| progress.time).min();
        active.unwrap_or_else(|| self.shards.values().filter_map(|progress| progress.time).max())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PATIENCE: Patience = Patience { lateness_ms: 1, idle_ms: 10_000 };
    const SECOND: i64 = 1_000_000_000;

    fn rows_at(ms: u64) -> News {
        News { last_arrival_ms: Some(ms), ..News::default() }
    }

    fn empty_at(ms: u64) -> News {
        News { confirmed_ms: Some(ms), ..News::default() }
    }

    #[test]
    fn a_shard_holds_the_watermark_back_until_it_has_been_idle_for_the_time_out() {
        let mut watermark = Watermark::new(&[ShardId(0), ShardId(1)]);
        watermark.note_events(ShardId(0), &rows_at(0), Some(SECOND), PATIENCE);
        for (ms, time) in [(50_000, None), (59_999, None), (60_000, Some(SECOND - NANOS_PER_MS))] {
            watermark.note_events(ShardId(1), &empty_at(ms), None, PATIENCE);
            assert_eq!(watermark.time(), time);
        }
        watermark.note_events(ShardId(1), &rows_at(61_000), Some(NANOS_PER_MS), PATIENCE);
        assert_eq!(watermark.time(), Some(0));
    }

    #[test]
    fn children_go_on_from_their_parent_and_arrival_time_passes_in_an_empty_shard() {
        let mut watermark = Watermark::new(&[ShardId(0)]);
        let ended = News { ended: Some(vec![ShardId(1), ShardId(2)]), ..rows_at(5_000) };
        watermark.note_arrival(ShardId(0), &ended);
        watermark.note_arrival(ShardId(1), &rows_at(9_000));
        assert_eq!(watermark.time(), Some(5 * SECOND));
        watermark.note_arrival(ShardId(2), &empty_at(10_000));
        watermark.note_arrival(ShardId(0), &ended);
        assert_eq!(watermark.time(), Some(8 * SECOND));
    }
}
