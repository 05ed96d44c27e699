//! The cluster's past, in steps that grow with its age, and within a fixed amount of memory.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Bound;

use serde::{Deserialize, Serialize};

use crate::{Kind, Metric, Report, Series, Stat, Subject};

const MINUTE_MS: u64 = 60_000;
const HOUR_MS: u64 = 60 * MINUTE_MS;
const DAY_MS: u64 = 24 * HOUR_MS;
const MIB: usize = 1 << 20;
/// What a series costs in a tier beyond its points.
const SERIES_BYTES: usize = 128;

/// However many series there are, a tier keeps its present step and this many before it.
const FEWEST_STEPS: u64 = 3;

struct Limits {
    step_ms: u64,
    keep_ms: u64,
    /// For each class. A tier that outgrows this forgets its oldest steps early.
    bytes: usize,
}

const TIERS: [Limits; 4] = [
    Limits { step_ms: Span::FINEST_MS, keep_ms: 15 * MINUTE_MS, bytes: 4 * MIB },
    Limits { step_ms: MINUTE_MS, keep_ms: DAY_MS, bytes: 8 * MIB },
    Limits { step_ms: 5 * MINUTE_MS, keep_ms: 7 * DAY_MS, bytes: 8 * MIB },
    Limits { step_ms: HOUR_MS, keep_ms: 35 * DAY_MS, bytes: 12 * MIB },
];

/// The periods that have samples, each with its start, oldest first.
pub type Points = Vec<(u64, Stat)>;

/// Periods of one length, from `start_ms` on, as long as they begin before `end_ms`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Span {
    pub start_ms: u64,
    pub end_ms: u64,
    /// A multiple of [`Span::FINEST_MS`].
    pub period_ms: u64,
}

impl Span {
    pub const FINEST_MS: u64 = 5_000;

    pub fn periods(&self) -> u64 {
        self.end_ms.saturating_sub(self.start_ms).div_ceil(self.period_ms.max(1))
    }

    /// The most that can have samples.
    pub fn most_points(&self) -> u64 {
        self.periods().min(TIERS.iter().map(|tier| tier.keep_ms / tier.step_ms + 1).max().unwrap_or(0))
    }
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct History {
    classes: [[Tier; TIERS.len()]; 3],
}

/// Streams, shards and all the rest each have memory of their own, so that none crowds out another.
/// Classes are in the order of their subjects.
fn class_of(subject: &Subject) -> usize {
    match subject.kind {
        Kind::Stream => 0,
        Kind::Shard => 1,
        _ => 2,
    }
}

#[derive(Debug, Default, Serialize, Deserialize)]
struct Tier {
    /// What is older has been forgotten.
    horizon_ms: u64,
    subjects: BTreeMap<Subject, Vec<Track>>,
    bytes: usize,
}

type Track = (Metric, VecDeque<(u64, Stat)>);

impl History {
    pub fn add(&mut self, report: &Report, now_ms: u64) {
        for (subject, stats) in &report.subjects {
            for (tier, limits) in self.classes[class_of(subject)].iter_mut().zip(&TIERS) {
                let step_ms = report.time_ms - report.time_ms % limits.step_ms;
                tier.add(subject, stats.iter().map(|(metric, stat)| (*metric, step_ms, stat)));
            }
        }
        for tiers in &mut self.classes {
            tiers.iter_mut().zip(&TIERS).for_each(|(tier, limits)| tier.trim(limits, now_ms));
        }
    }

    /// Takes in what was gathered while this one was being loaded.
    pub fn absorb(&mut self, newer: &Self) {
        for (tier, newer) in self.classes.iter_mut().flatten().zip(newer.classes.iter().flatten()) {
            for (subject, tracks) in &newer.subjects {
                for (metric, points) in tracks {
                    tier.add(subject, points.iter().map(|(step_ms, stat)| (*metric, *step_ms, stat)));
                }
            }
        }
    }

    /// Of the time before this, the series has no points in periods like the span's.
    pub fn horizon_ms(&self, series: &Series, span: Span) -> u64 {
        self.tier_for(series, span).map_or(0, |tier| tier.horizon_ms)
    }

    /// The subjects after that one, each with its metrics that have samples from the hour of `since_ms` on.
    pub fn subjects(&self, after: Option<&Subject>, since_ms: u64) -> impl Iterator<Item = (Subject, Vec<Metric>)> {
        let bounds = (after.map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded);
        let later = self.classes.iter().flat_map(move |[.., hourly]| hourly.subjects.range(bounds));
        later.map(move |(subject, tracks)| {
            let is_recent = |(_, points): &&Track| points.back().is_some_and(|(at, _)| at + HOUR_MS > since_ms);
            (subject.clone(), tracks.iter().filter(is_recent).map(|(metric, _)| *metric).collect())
        })
    }

    pub fn points(&self, series: &Series, span: Span) -> Points {
        let mut periods = Points::new();
        let mut tracks =
            self.tier_for(series, span).and_then(|tier| tier.subjects.get(&series.subject)).into_iter().flatten();
        let Some((_, points)) = tracks.find(|(metric, _)| *metric == series.metric) else { return periods };
        for (step_ms, stat) in points.range(points.partition_point(|(at, _)| *at < span.start_ms)..) {
            let period_ms = step_ms - (step_ms - span.start_ms) % span.period_ms;
            match periods.last_mut() {
                _ if period_ms >= span.end_ms => break,
                Some((last_ms, sum)) if *last_ms == period_ms => sum.merge(stat),
                _ => periods.push((period_ms, stat.clone())),
            }
        }
        periods
    }

    /// The one that reaches back furthest into the span; then one whose steps fit it exactly, or else the finest.
    fn tier_for(&self, series: &Series, Span { start_ms, period_ms, .. }: Span) -> Option<&Tier> {
        let tiers = self.classes[class_of(&series.subject)].iter().zip(TIERS.map(|limits| limits.step_ms));
        let usable = tiers.filter(|(_, step_ms)| period_ms > 0 && period_ms.is_multiple_of(*step_ms));
        let unfitness = |(tier, step_ms): &(&Tier, u64)| {
            let steps = if start_ms.is_multiple_of(*step_ms) { -(*step_ms as i64) } else { *step_ms as i64 };
            (tier.horizon_ms.max(start_ms), steps)
        };
        usable.min_by_key(unfitness).map(|(tier, _)| tier)
    }
}

impl Tier {
    fn add<'a>(&mut self, subject: &Subject, stats: impl Iterator<Item = (Metric, u64, &'a Stat)>) {
        let tracks = self.subjects.entry(subject.clone()).or_default();
        for (metric, step_ms, stat) in stats.filter(|(_, step_ms, _)| *step_ms >= self.horizon_ms) {
            let track = tracks.binary_search_by_key(&metric, |(metric, _)| *metric).unwrap_or_else(|at| {
                tracks.insert(at, (metric, VecDeque::new()));
                self.bytes += SERIES_BYTES;
                at
            });
            let points = &mut tracks[track].1;
            let after = points.iter().rposition(|(at, _)| *at <= step_ms).map_or(0, |at| at + 1);
            if after > 0 && points[after - 1].0 == step_ms {
                points[after - 1].1.merge(stat);
            } else {
                // Doubling would leave up to half of the memory unused.
                if points.len() == points.capacity() {
                    points.reserve_exact(1 + points.len() / 8);
                }
                points.insert(after, (step_ms, stat.clone()));
                self.bytes += point_bytes(stat);
            }
        }
    }

    fn trim(&mut self, limits: &Limits, now_ms: u64) {
        let in_steps = |ms: u64| ms - ms % limits.step_ms;
        // A sweep visits every series, so it waits until an eighth can go.
        if now_ms.saturating_sub(self.horizon_ms) > limits.keep_ms + limits.keep_ms / 8 {
            self.forget_before(in_steps(now_ms - limits.keep_ms));
        }
        let latest_ms = in_steps(now_ms).saturating_sub(FEWEST_STEPS * limits.step_ms);
        while self.bytes > limits.bytes && self.horizon_ms < latest_ms {
            let tracks = self.subjects.values().flatten();
            let oldest_ms = tracks.filter_map(|(_, points)| Some(points.front()?.0)).min().unwrap_or(now_ms);
            let horizon_ms = in_steps(oldest_ms + now_ms.saturating_sub(oldest_ms) / 8) + limits.step_ms;
            self.forget_before(horizon_ms.min(latest_ms));
        }
    }

    fn forget_before(&mut self, horizon_ms: u64) {
        self.horizon_ms = horizon_ms;
        self.subjects.retain(|_, tracks| {
            tracks.retain_mut(|(_, points)| {
                while let Some((_, stat)) = points.pop_front_if(|(at, _)| *at < horizon_ms) {
                    self.bytes -= point_bytes(&stat);
                }
                points.shrink_to(points.len() + points.len() / 4);
                self.bytes -= if points.is_empty() { SERIES_BYTES } else { 0 };
                !points.is_empty()
            });
            !tracks.is_empty()
        });
    }
}

fn point_bytes(stat: &Stat) -> usize {
    size_of::<(u64, Stat)>() + stat.heap_bytes()
}

/// Joins two nodes' answers. Both were sent the same reports, so where they differ, one has missed some.
pub fn fuller(ours: Points, theirs: Points) -> Points {
    let mut all = [ours, theirs].concat();
    all.sort_by_key(|(at, stat)| (*at, std::cmp::Reverse(stat.count)));
    all.dedup_by_key(|(at, _)| *at);
    all
}

#[cfg(test)]
mod tests {
    use super::*;

    const BEGIN_MS: u64 = 20_000 * DAY_MS;

    fn series(name: usize) -> Series {
        Series { subject: Subject::stream(&name.to_string()), metric: Metric::Bytes }
    }

    fn report(streams: usize, time_ms: u64, value: u64) -> Report {
        let stat = Stat { count: 1, sum: value, min: value, max: value, histogram: None };
        let subjects = (0..streams).map(|name| (series(name).subject, vec![(Metric::Bytes, stat.clone())]));
        Report { time_ms, subjects: subjects.collect() }
    }

    fn sums(points: &Points) -> Vec<(u64, u64)> {
        points.iter().map(|(at, stat)| (*at, stat.sum)).collect()
    }

    #[test]
    fn each_period_holds_exactly_its_samples_in_whatever_order_they_came() {
        let (mut rng, mut history, mut samples) = (fastrand::Rng::with_seed(1), History::default(), Vec::new());
        let mut now_ms = BEGIN_MS;
        while now_ms < BEGIN_MS + 40 * DAY_MS {
            now_ms += rng.u64(..4 * MINUTE_MS);
            let (time_ms, value) = *samples.push_mut((now_ms - rng.u64(..20_000), rng.u64(..1_000)));
            history.add(&report(1, time_ms, value), now_ms);
        }
        for Limits { step_ms, keep_ms, .. } in TIERS {
            for _ in 0..20 {
                let start_ms = (now_ms - rng.u64(..keep_ms)).next_multiple_of(step_ms);
                let span =
                    Span { start_ms, end_ms: start_ms + rng.u64(..keep_ms), period_ms: step_ms * rng.u64(1..25) };
                let mut expected = BTreeMap::<u64, u64>::new();
                for (time_ms, value) in samples.iter().filter(|(time_ms, _)| *time_ms >= start_ms) {
                    *expected.entry(time_ms - (time_ms - start_ms) % span.period_ms).or_default() += value;
                }
                let expected: Vec<_> = expected.into_iter().filter(|(at, _)| *at < span.end_ms).collect();
                assert_eq!(sums(&history.points(&series(0), span)), expected, "{span:?}");
            }
        }
        let ever = Span { start_ms: 0, end_ms: u64::MAX, period_ms: HOUR_MS };
        let all = history.points(&series(0), ever);
        assert!(all[0].0 >= now_ms - 40 * DAY_MS + 12 * HOUR_MS && all[0].0 == history.horizon_ms(&series(0), ever));
    }

    #[test]
    fn many_series_shorten_the_history_and_keep_the_newest_whole() {
        let mut history = History::default();
        let end_ms = BEGIN_MS + 120 * Span::FINEST_MS;
        for now_ms in (BEGIN_MS..end_ms).step_by(Span::FINEST_MS as usize) {
            history.add(&report(2_000, now_ms, 3), now_ms);
        }
        let [[fine, ..], ..] = &history.classes;
        let points: usize = fine.subjects.values().flatten().map(|(_, points)| points.len()).sum();
        assert_eq!(fine.bytes, 2_000 * SERIES_BYTES + points * size_of::<(u64, Stat)>());
        assert!((TIERS[0].bytes / 2..=TIERS[0].bytes).contains(&fine.bytes) && fine.horizon_ms > BEGIN_MS);
        let span = |period_ms| Span { start_ms: BEGIN_MS, end_ms, period_ms };
        assert_eq!(sums(&history.points(&series(7), span(5_000))).last(), Some(&(end_ms - 5_000, 3)));
        assert_eq!(sums(&history.points(&series(7), span(600_000))), [(BEGIN_MS, 360)]);
        let listed = |after, since_ms| history.subjects(after, since_ms).flat_map(|(_, metrics)| metrics).count();
        let first = series(0).subject;
        assert_eq!(
            [listed(None, BEGIN_MS), listed(Some(&first), 0), listed(None, BEGIN_MS + HOUR_MS)],
            [2_000, 1_999, 0]
        );
    }

    #[test]
    fn a_crowd_of_shards_keeps_its_last_steps_and_costs_its_stream_nothing() {
        let (mut history, shard) = (History::default(), |n: usize| Subject::new(Kind::Shard, "0", &n.to_string()));
        let span = Span { start_ms: BEGIN_MS, end_ms: BEGIN_MS + 8 * Span::FINEST_MS, period_ms: Span::FINEST_MS };
        for now_ms in (span.start_ms..span.end_ms).step_by(Span::FINEST_MS as usize) {
            let mut sent = report(30_000, now_ms, 1);
            (1..).zip(&mut sent.subjects[1..]).for_each(|(number, (subject, _))| *subject = shard(number));
            history.add(&sent, now_ms);
        }
        let of_shard = Series { subject: shard(7), ..series(0) };
        assert_eq!([history.points(&series(0), span).len(), history.points(&of_shard, span).len()], [8, 4]);
        assert_eq!(history.horizon_ms(&of_shard, span), span.end_ms - 4 * Span::FINEST_MS);
        assert!(history.subjects(None, 0).is_sorted());
    }

    #[test]
    fn nodes_that_were_down_at_different_times_make_up_for_each_other() {
        let (mut a, mut b, mut b_restarted) = (History::default(), History::default(), History::default());
        for step in 0..8 {
            let (now_ms, sent) = (BEGIN_MS + step * 30_000, report(1, BEGIN_MS + step * 30_000, 1));
            if step != 1 && step != 2 {
                a.add(&sent, now_ms);
            }
            match step {
                ..5 => b.add(&sent, now_ms),
                5 => {}
                _ => b_restarted.add(&sent, now_ms),
            }
        }
        b.absorb(&b_restarted);
        let span = Span { start_ms: BEGIN_MS, end_ms: u64::MAX, period_ms: MINUTE_MS };
        let [a, b] = [a, b].map(|history| history.points(&series(0), span));
        assert_eq!(sums(&b).iter().map(|(_, sum)| *sum).collect::<Vec<_>>(), [2, 2, 1, 2]);
        assert_eq!(sums(&fuller(a, b)), [0, 1, 2, 3].map(|minute| (BEGIN_MS + minute * MINUTE_MS, 2)));
    }
}
