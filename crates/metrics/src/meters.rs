//! The counters of one process.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::sync::Arc;

use parking_lot::{Mutex, RwLock};
use serde::{Deserialize, Serialize};

use crate::{Kind, Metric, SHARD_METRICS, Stat, Subject};

/// A peak is the highest sample of this period and the one before.
const PEAK_PERIOD_MS: u64 = 30_000;
/// A subject with no samples for this long is forgotten, so deleted streams leave nothing behind.
const IDLE_MS: u64 = 3_600_000;
/// Shards are many, and their monitoring can be turned off.
const SHARD_IDLE_MS: u64 = 120_000;

#[derive(Default)]
pub struct Meters(RwLock<BTreeMap<Subject, Meter>>);

/// The counters of one subject. Busy paths keep theirs, so that they share no lock with other subjects.
#[derive(Clone, Default)]
pub struct Meter(Arc<Mutex<Row>>);

#[derive(Default)]
struct Row {
    cells: Vec<Cell>,
    sampled_ms: u64,
    peak_period: u64,
}

struct Cell {
    metric: Metric,
    unreported: Stat,
    reported: Stat,
    peaks: [Option<u64>; 2],
}

/// The samples of one process since its last report.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Report {
    pub time_ms: u64,
    pub subjects: Vec<(Subject, Vec<(Metric, Stat)>)>,
}

#[derive(Debug)]
pub struct Reading {
    pub subject: Subject,
    pub metric: Metric,
    /// Since the process started, or the subject was last forgotten.
    pub total: Stat,
    /// The highest sample of the last 30 to 60 seconds.
    pub peak: Option<u64>,
}

impl Meter {
    pub fn record(&self, samples: &[(Metric, u64)]) {
        let cells = &mut self.0.lock().cells;
        for &(metric, value) in samples {
            let at = cells.iter().position(|cell| cell.metric == metric).unwrap_or_else(|| {
                cells.push(Cell { metric, unreported: Stat::default(), reported: Stat::default(), peaks: [None; 2] });
                cells.len() - 1
            });
            cells[at].unreported.add(value, metric == Metric::Latency);
        }
    }
}

impl Meters {
    /// The subject must exist, or callers could fill memory with names.
    pub fn of(&self, subject: Subject) -> Meter {
        let known = self.0.read().get(&subject).cloned();
        known.unwrap_or_else(|| self.0.write().entry(subject).or_default().clone())
    }

    /// Keeps for a shard those of the samples that its stream has `enabled`.
    pub fn record_shard(&self, stream: &str, shard: impl Display, enabled: &BTreeSet<String>, all: &[(Metric, u64)]) {
        if enabled.is_empty() {
            return;
        }
        let is_on = |metric| SHARD_METRICS.iter().any(|(name, it)| *it == metric && enabled.contains(*name));
        let samples: Vec<_> = all.iter().copied().filter(|(metric, _)| is_on(*metric)).collect();
        if !samples.is_empty() {
            self.of(Subject::new(Kind::Shard, stream, &shard.to_string())).record(&samples);
        }
    }

    /// Takes what is new.
    pub fn report(&self, now_ms: u64) -> Report {
        let mut subjects = Vec::new();
        self.0.write().retain(|subject, Meter(row)| {
            let (is_held, mut row) = (Arc::strong_count(row) > 1, row.lock());
            let stats = row.take_news(now_ms);
            let idle_ms = match subject.kind {
                Kind::Shard => SHARD_IDLE_MS,
                // These are held exactly as long as they exist, and an alert needs their 0 before a first failure.
                Kind::Delivery | Kind::Trigger | Kind::Door if is_held => u64::MAX,
                _ => IDLE_MS,
            };
            if !stats.is_empty() {
                row.sampled_ms = now_ms;
                subjects.push((subject.clone(), stats));
            } else if now_ms.saturating_sub(row.sampled_ms) >= idle_ms {
                row.cells = Vec::new();
            }
            is_held || !row.cells.is_empty()
        });
        Report { time_ms: now_ms, subjects }
    }

    /// In order of subject.
    pub fn read(&self) -> Vec<Reading> {
        let mut readings = Vec::new();
        for (subject, Meter(row)) in self.0.read().iter() {
            readings.extend(row.lock().cells.iter().map(|Cell { metric, unreported, reported, peaks }| {
                let mut total = reported.clone();
                total.merge(unreported);
                let peak = peaks[0].max(peaks[1]).max((unreported.count > 0).then_some(unreported.max));
                Reading { subject: subject.clone(), metric: *metric, total, peak }
            }));
        }
        readings
    }
}

impl Row {
    fn take_news(&mut self, now_ms: u64) -> Vec<(Metric, Stat)> {
        let period = now_ms / PEAK_PERIOD_MS;
        let is_new_period = std::mem::replace(&mut self.peak_period, period) != period;
        let mut news = Vec::new();
        for cell in &mut self.cells {
            if is_new_period {
                cell.peaks = [None, cell.peaks[0]];
            }
            if cell.unreported.count > 0 {
                cell.reported.merge(&cell.unreported);
                cell.peaks[0] = cell.peaks[0].max(Some(cell.unreported.max));
                news.push((cell.metric, std::mem::take(&mut cell.unreported)));
            }
        }
        news
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn seen(meters: &Meters) -> Vec<(u64, Option<u64>)> {
        meters.read().iter().map(|reading| (reading.total.sum, reading.peak)).collect()
    }

    #[test]
    fn a_sample_is_reported_once_stays_in_the_total_and_leaves_the_peak() {
        let meters = Meters::default();
        let meter = meters.of(Subject::stream("s"));
        meter.record(&[(Metric::ReadLag, 9), (Metric::ReadLag, 2)]);
        assert_eq!(seen(&meters), [(11, Some(9))]);
        assert_eq!(meters.report(1_000).subjects[0].1[0].1.sum, 11);
        assert!(meters.report(2_000).subjects.is_empty());
        meter.record(&[(Metric::ReadLag, 3)]);
        assert_eq!(meters.report(31_000).subjects[0].1[0].1.sum, 3);
        assert_eq!(seen(&meters), [(14, Some(9))]);
        meters.report(61_000);
        assert_eq!(seen(&meters), [(14, Some(3))]);
        meters.report(91_000);
        assert_eq!(seen(&meters), [(14, None)]);
    }

    #[test]
    fn an_idle_subject_is_forgotten_and_a_meter_that_is_held_goes_on_counting() {
        let meters = Meters::default();
        let held = meters.of(Subject::stream("held"));
        held.record(&[(Metric::Bytes, 1)]);
        meters.of(Subject::stream("gone")).record(&[(Metric::Bytes, 2)]);
        meters.report(0);
        meters.report(IDLE_MS);
        assert_eq!((seen(&meters), meters.0.read().len()), (vec![], 1));
        held.record(&[(Metric::Bytes, 5)]);
        assert_eq!(seen(&meters), [(5, Some(5))]);
    }

    #[test]
    fn a_shard_keeps_only_what_is_enabled() {
        let (meters, samples) = (Meters::default(), [(Metric::IncomingBytes, 7), (Metric::IncomingRecords, 1)]);
        meters.record_shard("s", 0, &BTreeSet::new(), &samples);
        meters.record_shard("s", 1, &["IncomingBytes".to_owned()].into(), &samples);
        assert_eq!(seen(&meters), [(7, Some(7))]);
    }
}
