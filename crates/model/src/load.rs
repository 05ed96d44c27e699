//! Measures a shard's traffic, and samples it by bytes to find hot keys and split points.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use crate::aggregate::Outline;
use crate::batch::Records;
use crate::limits::check_key;

const WINDOW_MS: u64 = 2_000;
const MAX_SAMPLES: usize = 128;
const HOT_KEYS_PER_SHARD: usize = 5;

/// A shard's traffic over the last few seconds.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct ShardLoad {
    pub bytes_per_second: f64,
    pub records_per_second: f64,
    /// The hash key that divides the traffic most evenly, and the lighter side's share.
    pub best_split: Option<(u128, f64)>,
    /// Keys with their share of the bytes, the busiest first.
    pub hot_keys: Vec<(String, f64)>,
}

#[derive(Debug, Default)]
struct Window {
    started_ms: u64,
    bytes: u64,
    records: u64,
    /// About one byte in `2^thinning` has its record sampled.
    thinning: u32,
    next_sample_at: u64,
    samples: Vec<(u128, Box<[u8]>)>,
}

/// Keeps the current window of time and the one before it.
#[derive(Debug, Default)]
pub struct LoadMeter {
    current: Window,
    previous: Option<Window>,
}

impl LoadMeter {
    /// `random` yields uniform numbers; fixed steps would keep hitting the same key of a rota.
    pub fn observe(&mut self, batch: &[u8], records: usize, now_ms: u64, mut random: impl FnMut() -> u64) {
        self.advance(now_ms);
        let window = &mut self.current;
        let mut at = window.bytes;
        window.bytes += batch.len() as u64;
        window.records += records as u64;
        let mut records = Records(batch);
        while window.next_sample_at < window.bytes
            && let Some(record) = records.next()
        {
            at += record.encoded_len() as u64;
            if window.next_sample_at >= at {
                continue;
            }
            // An aggregate is routed by its own hash, but the keys that make it busy are inside it.
            let (hash, outline) = (record.hash(), Outline::of(record.data));
            while window.next_sample_at < at {
                let offset = record.data.len().saturating_sub((at - window.next_sample_at) as usize);
                let inner_key = outline.as_ref().and_then(|outline| outline.key_at(offset));
                let key = inner_key.filter(|key| check_key(key).is_ok()).unwrap_or(record.key);
                window.samples.push((hash, key.into()));
                if window.samples.len() == MAX_SAMPLES {
                    window.samples.retain(|_| random().is_multiple_of(2));
                    window.thinning += 1;
                }
                window.next_sample_at += 1 + random() % (2 << window.thinning);
            }
        }
    }

    /// `None` if the shard has been idle.
    pub fn load(&mut self, now_ms: u64) -> Option<ShardLoad> {
        self.advance(now_ms);
        let windows = || self.previous.iter().chain([&self.current]);
        let fullest = windows().max_by_key(|window| window.bytes).filter(|window| !window.samples.is_empty())?;
        let started_ms = windows().next()?.started_ms;
        let seconds = now_ms.saturating_sub(started_ms).max(WINDOW_MS / 2) as f64 / 1000.0;
        Some(ShardLoad {
            bytes_per_second: windows().map(|window| window.bytes as f64).sum::<f64>() / seconds,
            records_per_second: windows().map(|window| window.records as f64).sum::<f64>() / seconds,
            best_split: fullest.best_split(),
            hot_keys: fullest.hot_keys(),
        })
    }

    fn advance(&mut self, now_ms: u64) {
        let age = now_ms.saturating_sub(self.current.started_ms);
        if age >= WINDOW_MS {
            // Starting near the last window's rate spares a busy shard the dense early sampling.
            let recent = age < 2 * WINDOW_MS;
            let thinning = if recent { self.current.thinning.saturating_sub(3) } else { 0 };
            let ended =
                std::mem::replace(&mut self.current, Window { started_ms: now_ms, thinning, ..Window::default() });
            self.previous = recent.then_some(ended);
        }
    }
}

impl Window {
    fn best_split(&self) -> Option<(u128, f64)> {
        let mut hashes: Vec<u128> = self.samples.iter().map(|(hash, _)| *hash).collect();
        hashes.sort_unstable();
        let lighter = |below: &usize| (*below).min(hashes.len() - below);
        let below = (1..hashes.len()).filter(|at| hashes[at - 1] < hashes[*at]).max_by_key(lighter)?;
        let between = hashes[below - 1] + (hashes[below] - hashes[below - 1]).div_ceil(2);
        Some((between, lighter(&below) as f64 / hashes.len() as f64))
    }

    fn hot_keys(&self) -> Vec<(String, f64)> {
        let mut counts = HashMap::<&[u8], usize>::new();
        self.samples.iter().for_each(|(_, key)| *counts.entry(key).or_default() += 1);
        // Among many keys, one or two hits are luck.
        let mut counts: Vec<_> = counts.into_iter().filter(|(_, count)| *count >= 4).collect();
        counts.sort_unstable_by_key(|(key, count)| (std::cmp::Reverse(*count), *key));
        let share =
            |(key, count)| (String::from_utf8_lossy(key).into_owned(), count as f64 / self.samples.len() as f64);
        counts.into_iter().take(HOT_KEYS_PER_SHARD).map(share).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::aggregate::{Inner, pack};
    use crate::batch::RecordView;

    fn measure(key_of: impl Fn(u64) -> String) -> ShardLoad {
        let (mut meter, mut random) = (LoadMeter::default(), fastrand::Rng::with_seed(5));
        for ms in 0..3_000 {
            let mut bytes = Vec::new();
            for record in 0..10 {
                let key = key_of(ms * 10 + record);
                RecordView { key: key.as_bytes(), data: &[0; 1000], explicit_hash_key: None }.encode(&mut bytes);
            }
            meter.observe(&bytes, 10, 50_000 + ms, || random.u64(..));
        }
        let load = meter.load(53_000).unwrap();
        assert_eq!(meter.load(60_000), None);
        load
    }

    #[test]
    fn even_traffic_splits_near_the_middle() {
        let load = measure(|n| n.to_string());
        let (at, lighter) = load.best_split.unwrap();
        assert_eq!((load.records_per_second, load.hot_keys.len()), (10_000.0, 0));
        assert!(lighter > 0.45 && (0.3..0.7).contains(&(at as f64 / u128::MAX as f64)), "{at} {lighter}");
    }

    #[test]
    fn the_hot_key_of_aggregates_is_the_one_inside_them() {
        let (mut meter, mut random) = (LoadMeter::default(), fastrand::Rng::with_seed(5));
        for ms in 0..300 {
            let key = |n: u64| if n == 0 { ms.to_string() } else { "hot".to_owned() };
            let data =
                pack((0..10).map(|n| Inner { key: key(n).into(), explicit_hash_key: None, data: vec![0; 500].into() }));
            let mut bytes = Vec::new();
            RecordView { key: b"a", data: &data, explicit_hash_key: Some(7) }.encode(&mut bytes);
            meter.observe(&bytes, 1, 50_000 + ms, || random.u64(..));
        }
        let load = meter.load(50_300).unwrap();
        assert!(matches!(&load.hot_keys[..], [(key, share)] if key == "hot" && *share > 0.75), "{load:?}");
        assert_eq!(load.best_split, None);
    }

    #[test]
    fn a_hot_key_is_named_and_leaves_no_good_split() {
        let load = measure(|n| if n % 10 == 0 { n.to_string() } else { "hot".into() });
        assert_eq!(load.hot_keys[0].0, "hot");
        assert!(load.hot_keys[0].1 > 0.75 && load.best_split.unwrap().1 < 0.2, "{load:?}");
        assert_eq!(measure(|_| "only".into()).best_split, None);
    }
}
