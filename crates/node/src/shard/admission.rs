//! Decides which records of a batch a leader stores. Duplicates, writes over the limit and writes
//! to a sealed shard are turned away here, before Raft sees them.

use std::collections::HashMap;
use std::ops::Range;
use std::time::Duration;

use bytes::Bytes;
use tristream_model::batch::Batch;
use tristream_model::dedup::{Objection, Receipt, Stamp, Verdict};
use tristream_model::throttle::WriteAccount;
use tristream_model::{Members, ShardId};

use super::machine::Contents;
use crate::messages::{ChainLink, Put, PutBatch, PutOutcome, Rejection};

/// Beyond this all chains are forgotten, and their senders start new ones.
const MAX_CHAINS: usize = 4096;

#[derive(Debug, Clone, Copy)]
pub(super) struct Conditions {
    pub shard: ShardId,
    pub rate_limits: Option<f64>,
    pub disk_full: bool,
    pub now: Duration,
}

/// What a leader keeps between batches. None of it is replicated.
#[derive(Debug, Default)]
pub(super) struct Admission {
    account: WriteAccount,
    /// The number of the batch that each chain may send next.
    chains: HashMap<u64, u64>,
}

impl Admission {
    /// Batches that were admitted but not committed must not count as taken.
    pub fn break_chains(&mut self) {
        self.chains = HashMap::new();
    }

    /// Says what becomes of each batch, and passes the records to store to `store`, which returns
    /// their receipt. `contents` must reflect every earlier attempt at the same requests.
    pub fn decide(
        &mut self,
        put: &Put,
        contents: &Contents,
        conditions: Conditions,
        mut store: impl FnMut(Stamp, Members, Span<'_>) -> Receipt,
    ) -> Vec<PutOutcome> {
        let mut in_order =
            put.link.is_none_or(|link| link.number == 0 || self.chains.get(&link.chain) == Some(&link.number));
        let (records, mut end) = (put.records.bytes(), 0);
        let decide_one = |batch: &PutBatch| {
            let range = end..records.len().min(end + batch.bytes as usize);
            end = range.end;
            let verdict = contents.ledger.judge(conditions.shard, &batch.stamp, &batch.members, batch.first_attempt);
            #[cfg(feature = "simulation")]
            let verdict = if crate::sabotage::NO_DEDUPLICATION.get() { Verdict::default() } else { verdict };
            let Verdict { mut receipts, objection } = verdict;
            let missing = receipts.iter().fold(batch.members, |missing, receipt| missing.without(&receipt.members));
            let mut rest = if missing.is_empty() {
                return PutOutcome { receipts, rest: None };
            } else if contents.seal_index.is_some() {
                Some(Rejection::Sealed)
            } else if !in_order {
                Some(Rejection::ChainBroken)
            } else if conditions.disk_full && objection != Some(Objection::Forgotten) {
                Some(Rejection::DiskFull)
            } else {
                objection.map(Rejection::Objection)
            };
            if rest.is_none() && missing == batch.members && conditions.rate_limits.is_none() {
                receipts.push(store(batch.stamp, missing, Span { of: &records, range }));
            } else if rest.is_none() {
                let new = Batch { members: batch.members, bytes: records.slice(range) }
                    .without(&batch.members.without(&missing));
                let taken;
                (taken, rest) = self.throttle(new, conditions);
                if !taken.members.is_empty() {
                    receipts.push(store(
                        batch.stamp,
                        taken.members,
                        Span { of: &taken.bytes, range: 0..taken.bytes.len() },
                    ));
                }
            }
            in_order &= rest.is_none();
            PutOutcome { receipts, rest }
        };
        let outcomes = put.batches.iter().map(decide_one).collect();
        if let Some(ChainLink { chain, number }) = put.link.filter(|_| in_order) {
            if self.chains.len() >= MAX_CHAINS && number == 0 {
                self.break_chains();
            }
            self.chains.insert(chain, number + 1);
        }
        outcomes
    }

    /// Takes records until one does not fit. Taking a later, smaller one would break its key's order.
    fn throttle(&mut self, batch: Batch, conditions: Conditions) -> (Batch, Option<Rejection>) {
        let Some(scale) = conditions.rate_limits else { return (batch, None) };
        let (mut members, mut bytes, mut rejection) = (Members::default(), 0, None);
        for (number, record) in batch.records() {
            if let Err(retry_after) = self.account.admit(record.size(), scale, conditions.now) {
                rejection = Some(Rejection::Throttled { retry_after, next_record_bytes: record.size() as u32 });
                break;
            }
            members.insert(number);
            bytes += record.encoded_len();
        }
        // A copy, because a slice would keep refused records, of this batch or a later one, in the log's cache.
        (Batch { members, bytes: Bytes::copy_from_slice(&batch.bytes[..bytes]) }, rejection)
    }
}

/// Encoded records, as a part of a buffer.
pub(super) struct Span<'a> {
    pub of: &'a Bytes,
    pub range: Range<usize>,
}

/// The requests in one round. The ledger learns of them only when the round is applied, so a batch
/// that may repeat one of them waits for the next round.
#[derive(Default)]
pub(super) struct RoundMembers {
    highest_counters: HashMap<u128, u64>,
    invocations: std::collections::HashSet<u128>,
}

impl RoundMembers {
    /// Adds the put's requests, unless it has to wait.
    pub fn try_add(&mut self, put: &Put) -> bool {
        let Some((first, last)) = put.batches.first().zip(put.batches.last()) else { return true };
        let stamp = &first.stamp;
        let overtaken = self.highest_counters.get(&stamp.producer).is_some_and(|highest| *highest >= stamp.counter);
        if overtaken || stamp.invocation.is_some_and(|invocation| !self.invocations.insert(invocation.id)) {
            return false;
        }
        self.highest_counters.insert(stamp.producer, last.stamp.counter);
        true
    }
}

#[cfg(test)]
mod tests {
    use tristream_model::batch::{RecordView, Records};

    use super::*;
    use crate::messages::Payload;

    const LIMITED: Conditions =
        Conditions { shard: ShardId(0), rate_limits: Some(1.0), disk_full: false, now: Duration::from_secs(9) };

    /// Each request is its counter and the sizes of its records.
    fn put(number: u64, requests: &[(u64, &[usize])]) -> Put {
        let mut bytes = Vec::new();
        let batch = |&(counter, sizes): &(u64, &[usize])| {
            let start = bytes.len();
            sizes.iter().for_each(|size| {
                RecordView { key: b"k", data: &vec![0; *size], explicit_hash_key: None }.encode(&mut bytes)
            });
            let stamp = Stamp { producer: 1, counter, settled_below: 0, born_ms: 0, digest: None, invocation: None };
            PutBatch {
                stamp,
                first_attempt: false,
                members: Members::first(sizes.len()),
                bytes: (bytes.len() - start) as u32,
            }
        };
        let batches = requests.iter().map(batch).collect();
        Put { link: Some(ChainLink { chain: 7, number }), batches, records: Payload::new(Bytes::from(bytes)) }
    }

    /// Decides and applies. Returns the sizes stored, and each batch's receipts and rejection.
    fn run(
        admission: &mut Admission,
        contents: &mut Contents,
        put: &Put,
        conditions: Conditions,
    ) -> (Vec<usize>, Vec<(usize, Option<Rejection>)>) {
        let (mut sizes, mut stored) = (Vec::new(), Vec::new());
        let outcomes = admission.decide(put, contents, conditions, |stamp, members, span| {
            sizes.extend(Records(&span.of[span.range]).map(|record| record.data.len()));
            stored.push_mut((stamp, Receipt { shard: ShardId(0), index: 2, offset: 0, members })).1
        });
        stored.into_iter().for_each(|(stamp, receipt)| contents.ledger.record(&stamp, receipt, 0));
        (sizes, outcomes.into_iter().map(|outcome| (outcome.receipts.len(), outcome.rest)).collect())
    }

    #[test]
    fn nothing_overtakes_a_throttled_record_and_a_retry_stores_only_the_rest() {
        let (mut admission, mut contents) = (Admission::default(), Contents::default());
        let (first, second) = (put(0, &[(0, &[600_000, 600_001, 1]), (1, &[2])]), put(1, &[(2, &[3])]));
        let (sizes, outcomes) = run(&mut admission, &mut contents, &first, LIMITED);
        assert_eq!(sizes, [600_000]);
        assert!(matches!(outcomes[..], [(1, Some(Rejection::Throttled { .. })), (0, Some(Rejection::ChainBroken))]));
        assert_eq!(
            run(&mut admission, &mut contents, &second, LIMITED),
            (vec![], vec![(0, Some(Rejection::ChainBroken))])
        );

        let later = Conditions { now: Duration::from_secs(10), ..LIMITED };
        assert_eq!(
            run(&mut admission, &mut contents, &first, later),
            (vec![600_001, 1, 2], vec![(2, None), (1, None)])
        );
        assert_eq!(run(&mut admission, &mut contents, &second, later), (vec![3], vec![(1, None)]));
    }

    #[test]
    fn a_sealed_shard_still_answers_for_what_it_stored() {
        let (mut admission, mut contents) = (Admission::default(), Contents::default());
        let unlimited = Conditions { rate_limits: None, ..LIMITED };
        run(&mut admission, &mut contents, &put(0, &[(0, &[1])]), unlimited);
        contents.seal_index = Some(3);
        let retry = run(&mut admission, &mut contents, &put(0, &[(0, &[1]), (1, &[2])]), unlimited);
        assert_eq!(retry, (vec![], vec![(1, None), (0, Some(Rejection::Sealed))]));
    }
}
