//! Receipts by producer id and counter, in bounded memory.

use std::collections::{BTreeMap, VecDeque};

use serde::{Deserialize, Serialize};

use super::{Objection, Receipt, Receipts, Stamp, Verdict};
use crate::ShardId;

/// Requests that a shard remembers of each producer, and so the most that one may have in flight.
pub const REMEMBERED_REQUESTS: usize = 256;
pub const MAX_PRODUCERS: usize = 4096;
const MAX_REQUESTS: usize = 16_384;

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Producers {
    by_id: BTreeMap<u128, Producer>,
    /// No forgotten request was born at or after this time.
    forgotten_before_ms: u64,
    request_count: usize,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
struct Producer {
    /// A request born before this time may have been forgotten along with an earlier row.
    known_since_ms: u64,
    newest_born_ms: u64,
    last_write_ms: u64,
    /// Counters below this are forgotten.
    floor: u64,
    /// In order of counter.
    requests: VecDeque<Request>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
struct Request {
    counter: u64,
    digest: Option<u32>,
    receipts: Receipts,
}

impl Producer {
    fn add(&mut self, counter: u64, digest: Option<u32>, receipt: Receipt) {
        let is_newest = self.requests.back().is_none_or(|newest| newest.counter < counter);
        let found = if is_newest {
            Err(self.requests.len())
        } else {
            self.requests.binary_search_by_key(&counter, |request| request.counter)
        };
        match found {
            Ok(at) if self.requests[at].receipts.contains(&receipt) => {}
            Ok(at) => self.requests[at].receipts.push(receipt),
            Err(at) => self.requests.insert(at, Request { counter, digest, receipts: [receipt].into() }),
        }
    }

    fn raise_floor(&mut self, floor: u64) {
        let first_kept =
            self.requests.len().checked_sub(REMEMBERED_REQUESTS + 1).map(|at| self.requests[at].counter + 1);
        self.floor = self.floor.max(floor).max(first_kept.unwrap_or(0));
        while self.requests.pop_front_if(|request| request.counter < self.floor).is_some() {}
    }
}

impl Producers {
    pub fn judge(&self, shard: ShardId, stamp: &Stamp, first_attempt: bool) -> Verdict {
        let producer = self.by_id.get(&stamp.producer);
        let known_since_ms = producer.map_or(self.forgotten_before_ms, |producer| producer.known_since_ms);
        let mut verdict = Verdict::default();
        if !first_attempt && stamp.born_ms < known_since_ms {
            verdict.objection = Some(Objection::Forgotten);
        }
        let Some(producer) = producer else { return verdict };
        if stamp.counter < producer.floor {
            verdict.objection = Some(Objection::Forgotten);
        }
        for request in producer.requests.iter().rev().take_while(|request| request.counter >= stamp.counter) {
            if request.counter > stamp.counter {
                // A parent's later counter says nothing: after a merge it may be for other keys.
                if request.receipts.iter().any(|receipt| receipt.shard == shard) {
                    verdict.objection.get_or_insert(Objection::OutOfOrder);
                }
            } else if request.digest == stamp.digest {
                verdict.receipts.clone_from(&request.receipts);
            } else {
                verdict.objection = Some(Objection::CounterReused);
            }
        }
        verdict
    }

    pub fn record(&mut self, stamp: &Stamp, receipt: Receipt, now_ms: u64) {
        let known_since_ms = self.forgotten_before_ms;
        let producer = self.by_id.entry(stamp.producer).or_insert(Producer { known_since_ms, ..Producer::default() });
        self.request_count -= producer.requests.len();
        producer.newest_born_ms = producer.newest_born_ms.max(stamp.born_ms);
        producer.last_write_ms = producer.last_write_ms.max(now_ms);
        producer.add(stamp.counter, stamp.digest, receipt);
        producer.raise_floor(stamp.settled_below.min(stamp.counter));
        self.request_count += producer.requests.len();
        self.make_room();
    }

    pub fn inherit(&mut self, mut parent: Self) {
        // A side that has no row for a producer may have forgotten it.
        for (id, ours) in &mut self.by_id {
            if !parent.by_id.contains_key(id) {
                ours.known_since_ms = ours.known_since_ms.max(parent.forgotten_before_ms);
            }
        }
        for (id, theirs) in std::mem::take(&mut parent.by_id) {
            let known_since_ms = self.forgotten_before_ms;
            let ours = self.by_id.entry(id).or_insert(Producer { known_since_ms, ..Producer::default() });
            ours.known_since_ms = ours.known_since_ms.max(theirs.known_since_ms);
            ours.newest_born_ms = ours.newest_born_ms.max(theirs.newest_born_ms);
            ours.last_write_ms = ours.last_write_ms.max(theirs.last_write_ms);
            for Request { counter, digest, receipts } in theirs.requests {
                receipts.into_iter().for_each(|receipt| ours.add(counter, digest, receipt));
            }
            ours.raise_floor(theirs.floor);
        }
        self.forgotten_before_ms = self.forgotten_before_ms.max(parent.forgotten_before_ms);
        self.recount();
        self.make_room();
    }

    pub fn expire(&mut self, before_ms: u64) {
        self.forget(|producer| producer.last_write_ms < before_ms);
        self.by_id.values_mut().for_each(|producer| producer.requests.shrink_to(2 * producer.requests.len()));
    }

    pub fn filtered(&self, keep: impl Fn(&Receipt) -> bool) -> Self {
        let mut filtered = self.clone();
        for producer in filtered.by_id.values_mut() {
            producer.requests.retain_mut(|request| {
                request.receipts.retain(|receipt| keep(receipt));
                !request.receipts.is_empty()
            });
        }
        filtered.recount();
        filtered
    }

    /// Forgets the longest idle eighth at a time, so that the sweep is rare.
    fn make_room(&mut self) {
        while self.by_id.len() > MAX_PRODUCERS || self.request_count > MAX_REQUESTS {
            let mut times: Vec<u64> = self.by_id.values().map(|producer| producer.last_write_ms).collect();
            let mut left = times.len().div_ceil(8);
            let cut = *times.select_nth_unstable(left - 1).1;
            self.forget(|producer| {
                let goes = left > 0 && producer.last_write_ms <= cut;
                left -= usize::from(goes);
                goes
            });
        }
    }

    fn forget(&mut self, mut goes: impl FnMut(&Producer) -> bool) {
        for (_, gone) in self.by_id.extract_if(.., |_, producer| goes(producer)) {
            self.forgotten_before_ms = self.forgotten_before_ms.max(gone.newest_born_ms + 1);
            self.request_count -= gone.requests.len();
        }
    }

    fn recount(&mut self) {
        self.request_count = self.by_id.values().map(|producer| producer.requests.len()).sum();
    }
}
