//! Random records that cost almost nothing to make, as the benchmark may share cores with the servers.

use tristream_client::record;
use tristream_client::v1::Record;

pub const KEY_BYTES: usize = 16;
const POOL_BYTES: usize = 1 << 20;

/// Records are windows at random places in two pools of random bytes. The pools are never freed,
/// so that a record needs no reference count.
#[derive(Clone, Copy)]
pub struct Payloads {
    keys: &'static [u8],
    data: &'static [u8],
    record_size: usize,
}

impl Payloads {
    pub fn new(record_size: usize) -> Self {
        let keys: Vec<u8> = (0..POOL_BYTES + KEY_BYTES).map(|_| fastrand::alphanumeric() as u8).collect();
        let mut data = vec![0; POOL_BYTES + record_size];
        fastrand::fill(&mut data);
        Self { keys: keys.leak(), data: data.leak(), record_size }
    }

    pub fn next(self) -> Record {
        let window = |pool: &'static [u8], size| &pool[fastrand::usize(..POOL_BYTES)..][..size];
        record(window(self.keys, KEY_BYTES), window(self.data, self.record_size))
    }
}
