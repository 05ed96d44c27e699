//! Random records that cost almost nothing to make, as the benchmark may share cores with the servers.

use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::{Context, ensure};
use tristream_client::record;
use tristream_client::v1::Record;

use super::latency::STAMP_BYTES;

pub const KEY_BYTES: usize = 16;
const KEY_POOL_BYTES: usize = 1 << 20;
/// Large enough that records seldom overlap, which would let them be compressed.
const DATA_POOL_BYTES: usize = 8 << 20;

/// Records are windows on pools that live as long as the process, so making one copies nothing.
#[derive(Clone, Copy)]
pub struct Payloads {
    keys: &'static [u8],
    data: Data,
    /// The mean, for lines.
    pub record_size: usize,
}

#[derive(Clone, Copy)]
enum Data {
    Random(&'static [u8]),
    /// With the number of the next one.
    Lines(&'static [&'static [u8]], &'static AtomicUsize),
}

impl Payloads {
    pub fn new(record_size: usize) -> Self {
        let mut data = vec![0; DATA_POOL_BYTES + record_size];
        fastrand::fill(&mut data);
        Self::with(Data::Random(data.leak()), record_size)
    }

    /// Lines too short to carry the latency test's number are left out.
    pub fn of_lines(path: &Path) -> anyhow::Result<Self> {
        let text = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?.leak();
        let lines: Vec<&[u8]> = text.split(|byte| *byte == b'\n').filter(|line| line.len() >= STAMP_BYTES).collect();
        ensure!(!lines.is_empty(), "{} has no line of at least {STAMP_BYTES} bytes", path.display());
        let mean = lines.iter().map(|line| line.len()).sum::<usize>() / lines.len();
        Ok(Self::with(Data::Lines(lines.leak(), Box::leak(Box::default())), mean))
    }

    fn with(data: Data, record_size: usize) -> Self {
        let keys: Vec<u8> = (0..KEY_POOL_BYTES + KEY_BYTES).map(|_| fastrand::alphanumeric() as u8).collect();
        Self { keys: keys.leak(), data, record_size }
    }

    pub fn next(self) -> Record {
        let window = |pool: &'static [u8], size| &pool[fastrand::usize(..pool.len() - size)..][..size];
        let data = match self.data {
            Data::Random(pool) => window(pool, self.record_size),
            Data::Lines(lines, next) => lines[next.fetch_add(1, Ordering::Relaxed) % lines.len()],
        };
        record(window(self.keys, KEY_BYTES), data)
    }
}
