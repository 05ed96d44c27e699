//! A summary of samples, which can be added to another.

use serde::{Deserialize, Serialize};

const FIRST_BOUND_MICROS: u64 = 125;
const BOUNDS: usize = 17;

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stat {
    pub count: u64,
    pub sum: u64,
    pub min: u64,
    pub max: u64,
    /// Only for latencies.
    pub histogram: Option<Box<Histogram>>,
}

/// Counts times in buckets that double from 125 µs to 8.2 s, and one for all that are longer.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Histogram([u64; BOUNDS + 1]);

impl Histogram {
    pub fn add(&mut self, micros: u64) {
        let units = micros.div_ceil(FIRST_BOUND_MICROS).next_power_of_two();
        self.0[BOUNDS.min(units.ilog2() as usize)] += 1;
    }

    pub fn count(&self) -> u64 {
        self.0.iter().sum()
    }

    /// Each bound in microseconds, with the number of times that were at most that long.
    pub fn cumulative(&self) -> impl Iterator<Item = (u64, u64)> {
        self.0[..BOUNDS].iter().enumerate().scan(0, |below, (at, count)| {
            *below += count;
            Some((FIRST_BOUND_MICROS << at, *below))
        })
    }
}

impl Stat {
    pub(crate) fn add(&mut self, value: u64, is_latency: bool) {
        self.merge(&Self { count: 1, sum: value, min: value, max: value, histogram: None });
        if is_latency {
            self.histogram.get_or_insert_default().add(value);
        }
    }

    #[inline]
    pub fn merge(&mut self, other: &Self) {
        if other.count == 0 {
            return;
        }
        self.min = if self.count == 0 { other.min } else { self.min.min(other.min) };
        self.max = self.max.max(other.max);
        (self.count, self.sum) = (self.count + other.count, self.sum.saturating_add(other.sum));
        if let Some(theirs) = &other.histogram {
            let ours = self.histogram.get_or_insert_default();
            ours.0.iter_mut().zip(theirs.0).for_each(|(ours, theirs)| *ours += theirs);
        }
    }

    /// An estimate that lies in the same bucket as the true value. `share` is from 0 to 1.
    pub fn quantile(&self, share: f64) -> Option<f64> {
        let rank = share * self.count as f64;
        let (mut low, mut below) = (self.min, 0);
        for (bound, through) in self.histogram.as_ref()?.cumulative().chain([(u64::MAX, self.count)]) {
            if through > below && through as f64 >= rank {
                let part = (rank - below as f64) / (through - below) as f64;
                return Some(low as f64 + part * bound.min(self.max).saturating_sub(low) as f64);
            }
            (low, below) = (bound.max(self.min), through);
        }
        None
    }

    pub(crate) fn heap_bytes(&self) -> usize {
        self.histogram.as_ref().map_or(0, |_| size_of::<Histogram>())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn merged_parts_equal_the_whole_and_a_quantile_is_within_a_bucket_of_the_truth() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let mut values: Vec<u64> = (0..rng.usize(1..300)).map(|_| rng.u64(..1 << 24) >> rng.u8(..20)).collect();
            let (mut whole, mut parts) = (Stat::default(), [(); 3].map(|()| Stat::default()));
            for value in &values {
                whole.add(*value, true);
                parts[rng.usize(..3)].add(*value, true);
            }
            let mut merged = Stat::default();
            parts.iter().for_each(|part| merged.merge(part));
            assert_eq!(merged, whole);

            values.sort_unstable();
            assert_eq!((whole.min, whole.max, whole.sum), (values[0], values[values.len() - 1], values.iter().sum()));
            assert_eq!((whole.quantile(0.0), whole.quantile(1.0)), (Some(whole.min as f64), Some(whole.max as f64)));
            for share in [0.1, 0.5, 0.99] {
                let truth = values[(share * values.len() as f64).ceil() as usize - 1] as f64;
                let estimate = whole.quantile(share).unwrap();
                let is_near = (truth / 2.0..=truth * 2.0).contains(&estimate) || truth.max(estimate) <= 125.0;
                assert!(is_near || truth > 8e6, "{estimate} for {truth}");
            }
        }
    }

    #[test]
    fn a_bound_belongs_to_its_own_bucket() {
        let mut histogram = Histogram::default();
        [0, 125, 126, 250, u64::MAX].into_iter().for_each(|micros| histogram.add(micros));
        assert_eq!(histogram.cumulative().take(3).collect::<Vec<_>>(), [(125, 2), (250, 4), (500, 4)]);
        assert_eq!((histogram.cumulative().last(), histogram.count()), (Some((8_192_000, 4)), 5));
    }
}
