//! What the benchmark found, as text and as JSON.

use std::fmt;
use std::time::Duration;

use hdrhistogram::Histogram;
use indicatif::{HumanBytes, HumanCount};
use serde::Serialize;
use tristream_model::limits::MIB;

use crate::output::{counted, table};

/// A cluster on one disk writes each byte this many times.
const COPIES: f64 = 3.0;

/// Collects durations, to three digits.
pub struct Timings(Histogram<u64>);

impl Timings {
    pub fn new() -> anyhow::Result<Self> {
        Ok(Self(Histogram::new(3)?))
    }

    pub fn add(&mut self, duration: Duration) -> anyhow::Result<()> {
        Ok(self.0.record(duration.as_micros() as u64)?)
    }

    pub fn merge(&mut self, other: &Self) -> anyhow::Result<()> {
        Ok(self.0.add(&other.0)?)
    }

    pub fn percentiles(&self) -> anyhow::Result<Percentiles> {
        anyhow::ensure!(!self.0.is_empty(), "nothing was acknowledged between the warm-up and the end; run for longer");
        let ms = |quantile| self.0.value_at_quantile(quantile) as f64 / 1000.0;
        Ok(Percentiles {
            samples: self.0.len(),
            p50_ms: ms(0.5),
            p90_ms: ms(0.9),
            p99_ms: ms(0.99),
            p999_ms: ms(0.999),
            max_ms: ms(1.0),
        })
    }
}

#[derive(Serialize)]
pub struct Percentiles {
    samples: u64,
    p50_ms: f64,
    p90_ms: f64,
    p99_ms: f64,
    p999_ms: f64,
    max_ms: f64,
}

/// Counts the records' data, without their keys.
#[derive(Serialize)]
pub struct Rate {
    pub records: u64,
    seconds: f64,
    records_per_second: f64,
    mib_per_second: f64,
}

impl Rate {
    pub fn new(records: u64, record_size: usize, elapsed: Duration) -> Self {
        let seconds = elapsed.as_secs_f64();
        let records_per_second = records as f64 / seconds;
        Self {
            records,
            seconds,
            records_per_second,
            mib_per_second: records_per_second * record_size as f64 / MIB as f64,
        }
    }
}

#[derive(Serialize)]
pub struct Put {
    #[serde(flatten)]
    pub rate: Rate,
    /// With the warm-up.
    pub records_stored: u64,
    pub request_latency: Percentiles,
    #[serde(skip)]
    pub began: std::time::Instant,
}

#[derive(Serialize)]
pub struct Read {
    #[serde(flatten)]
    pub rate: Rate,
    pub records_expired: u64,
}

#[derive(Serialize)]
pub struct Steady {
    pub records_per_second: u32,
    pub tick_ms: f64,
    pub acknowledged: Percentiles,
    pub delivered: Percentiles,
}

/// Three writers together.
#[derive(Serialize)]
pub struct Disk {
    pub kind: &'static str,
    pub mib_per_second: f64,
    /// The put's rate over a third of this one.
    pub put_share: Option<f64>,
}

#[derive(Serialize, Default)]
pub struct Report {
    stream: String,
    shards: u32,
    pub shards_at_end: u32,
    record_size: usize,
    pub disk: Option<Vec<Disk>>,
    put: Option<Put>,
    pub read: Option<Read>,
    pub one_at_a_time: Option<Percentiles>,
    pub steady: Option<Steady>,
}

impl Report {
    pub fn new(stream: &str, shards: u32, record_size: usize) -> Self {
        Self { stream: stream.to_owned(), shards, record_size, ..Self::default() }
    }

    pub fn set_put(&mut self, put: Put) {
        for disk in self.disk.iter_mut().flatten() {
            disk.put_share = Some(put.rate.mib_per_second / (disk.mib_per_second / COPIES));
        }
        self.put = Some(put);
    }

    fn rates(&self) -> Vec<Vec<String>> {
        let row = |label: &str, mib: f64, detail: String| vec![label.to_owned(), format!("{mib:.1} MiB/s"), detail];
        let records = |rate: &Rate| format!("{} records/s", HumanCount(rate.records_per_second as u64));
        let mut rows = Vec::new();
        if let Some(Put { rate, .. }) = &self.put {
            rows.push(row("put", rate.mib_per_second, format!("{} for {:.1} s", records(rate), rate.seconds)));
        }
        if let Some(Read { rate, records_expired }) = &self.read {
            let count = match records_expired {
                0 => format!("all {} read back", HumanCount(rate.records)),
                _ => format!("{} read back, {} expired", HumanCount(rate.records), HumanCount(*records_expired)),
            };
            rows.push(row("read", rate.mib_per_second, format!("{}, {count}", records(rate))));
        }
        for disk in self.disk.iter().flatten() {
            let share = disk.put_share.map(|share| format!("; put reaches {:.0}% of a third of it", share * 100.0));
            let detail = format!("three synced writers{}", share.unwrap_or_default());
            rows.push(row(&format!("disk, {}", disk.kind), disk.mib_per_second, detail));
        }
        rows
    }

    fn latencies(&self) -> Vec<Vec<String>> {
        let mut named = Vec::new();
        named.extend(self.put.as_ref().map(|put| ("a request, at full load".to_owned(), &put.request_latency)));
        named.extend(self.one_at_a_time.as_ref().map(|times| ("one write at a time".to_owned(), times)));
        if let Some(steady) = &self.steady {
            let rate = HumanCount(steady.records_per_second.into());
            named.push((format!("put to acknowledgement at {rate}/s"), &steady.acknowledged));
            named.push((format!("put to subscriber at {rate}/s"), &steady.delivered));
        }
        let row = |(label, times): (String, &Percentiles)| {
            let figures = [times.p50_ms, times.p90_ms, times.p99_ms, times.p999_ms, times.max_ms];
            [label].into_iter().chain(figures.map(|ms| format!("{ms:.2}"))).collect()
        };
        named.into_iter().map(row).collect()
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Stream {}: {}", self.stream, counted(self.shards.into(), "shard"))?;
        if self.shards_at_end != self.shards {
            write!(f, " (scaled to {})", self.shards_at_end)?;
        }
        write!(f, ", records of {}", HumanBytes(self.record_size as u64))?;
        let rates = self.rates();
        if !rates.is_empty() {
            write!(f, "\n\n{}", table(&[], rates))?;
        }
        write!(f, "\n\n{}", table(&["LATENCY, ms", "p50", "p90", "p99", "p99.9", "max"], self.latencies()))
    }
}
