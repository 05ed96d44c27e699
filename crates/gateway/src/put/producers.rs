//! Producer ids: a caller's, checked, or one of the gateway's own, which make its retries safe.

use std::sync::Arc;

use parking_lot::Mutex;
use tristream_model::dedup::Stamp;
use tristream_model::{Error, Result};
use tristream_node::Cluster;
use twox_hash::XxHash3_64;

use super::{NewRecord, ProducerStamp};

/// A time further ahead would, once forgotten, make a shard refuse every other producer.
const MAX_CLOCK_LEAD_MS: u64 = 15 * 60_000;
const MAX_IDLE_PRODUCERS: usize = 4096;

/// Ids are used again, newest first, so that shards have few to remember.
#[derive(Default)]
pub(crate) struct ProducerPool(Arc<Mutex<Vec<(u128, u64)>>>);

impl ProducerPool {
    pub fn lend(&self) -> OwnProducer {
        let (id, next_counter) = self.0.lock().pop().unwrap_or_else(|| (tristream_node::unique_id(), 0));
        OwnProducer { id, next_counter, pool: self.0.clone() }
    }
}

pub(crate) struct OwnProducer {
    id: u128,
    next_counter: u64,
    pool: Arc<Mutex<Vec<(u128, u64)>>>,
}

impl OwnProducer {
    pub fn stamp(&mut self, now_ms: u64) -> Stamp {
        self.next_counter += 1;
        Stamp {
            producer: self.id,
            counter: self.next_counter - 1,
            settled_below: 0,
            born_ms: now_ms,
            digest: None,
            invocation: None,
        }
    }
}

impl Drop for OwnProducer {
    fn drop(&mut self) {
        let mut idle = self.pool.lock();
        if idle.len() < MAX_IDLE_PRODUCERS {
            idle.push((self.id, self.next_counter));
        }
    }
}

pub(super) fn callers_stamp(
    producer: ProducerStamp,
    records: &[NewRecord],
    now_ms: u64,
    cluster: &Cluster,
) -> Result<Stamp> {
    let created = producer.id.get_timestamp().filter(|_| producer.id.get_version_num() == 7);
    let (seconds, nanos) =
        created.ok_or_else(|| Error::invalid("the producer id must be a UUID of version 7"))?.to_unix();
    let born_ms = producer.first_sent_ms.unwrap_or(seconds * 1000 + u64::from(nanos / 1_000_000));
    if born_ms > now_ms + MAX_CLOCK_LEAD_MS {
        return Err(
            cluster.blame_clock(Error::invalid("the producer's clock is more than 15 minutes ahead of the cluster's"))
        );
    }
    if producer.counter == u64::MAX || producer.settled_below > producer.counter {
        return Err(Error::invalid("the producer's counter must be below 2^64 - 1, and not below settled_below"));
    }
    let ProducerStamp { id, counter, settled_below, .. } = producer;
    Ok(Stamp {
        producer: id.as_u128(),
        counter,
        settled_below,
        born_ms,
        digest: Some(digest(records)),
        invocation: None,
    })
}

/// Tells a retry from other records under the same counter. Shards store it, so it must never change.
fn digest(records: &[NewRecord]) -> u32 {
    let mix = |sum: u64, part: u64| (sum.rotate_left(23) ^ part).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let sum = records.iter().fold(0, |sum, record| {
        let explicit = record.explicit_hash_key.map_or(0, |hash| XxHash3_64::oneshot(&hash.to_le_bytes()));
        [XxHash3_64::oneshot(&record.key), XxHash3_64::oneshot(&record.data), explicit].into_iter().fold(sum, mix)
    });
    (sum >> 32) as u32
}
