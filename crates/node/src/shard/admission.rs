//! Decides which records of a batch a leader stores. Duplicates, writes over the limit and writes
//! to a sealed shard are turned away here, before Raft sees them.

use std::collections::HashMap;
use std::time::Duration;

use tristream_model::batch::Batch;
use tristream_model::dedup::{Objection, Stamp};
use tristream_model::throttle::WriteAccount;
use tristream_model::{Members, ShardId};

use super::machine::Contents;
use crate::messages::{ChainLink, Put, PutOutcome, Rejection};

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

    /// The records to store, and what to say of the others. `contents` must reflect every earlier
    /// batch of the same request.
    pub fn decide(&mut self, put: &Put, contents: &Contents, conditions: Conditions) -> (Batch, PutOutcome) {
        let verdict = contents.ledger.judge(conditions.shard, &put.stamp, &put.members, put.first_attempt);
        let whole = Batch { members: put.members, bytes: put.records.bytes() };
        let missing = verdict.receipts.iter().fold(put.members, |missing, receipt| missing.without(&receipt.members));
        let new = whole.without(&put.members.without(&missing));
        let in_order =
            put.link.is_none_or(|link| link.number == 0 || self.chains.get(&link.chain) == Some(&link.number));

        let objection = if new.members.is_empty() {
            None
        } else if contents.seal_index.is_some() {
            Some(Rejection::Sealed)
        } else if !in_order {
            Some(Rejection::ChainBroken)
        } else if conditions.disk_full && verdict.objection != Some(Objection::Forgotten) {
            Some(Rejection::DiskFull)
        } else {
            verdict.objection.map(Rejection::Objection)
        };
        let (accepted, rest) = match (objection, conditions.rate_limits) {
            (Some(objection), _) => (Batch::default(), Some(objection)),
            (None, Some(scale)) => self.throttle(new, scale, conditions.now),
            (None, None) => (new, None),
        };
        if let Some(ChainLink { chain, number }) = put.link.filter(|_| in_order && rest.is_none()) {
            if self.chains.len() >= MAX_CHAINS && number == 0 {
                self.break_chains();
            }
            self.chains.insert(chain, number + 1);
        }
        (accepted, PutOutcome { receipts: verdict.receipts, rest })
    }

    /// Takes records until one does not fit. Taking a later, smaller one would break its key's order.
    fn throttle(&mut self, batch: Batch, scale: f64, now: Duration) -> (Batch, Option<Rejection>) {
        let (mut members, mut bytes) = (Members::default(), 0);
        for (number, record) in batch.records() {
            if let Err(retry_after) = self.account.admit(record.size(), scale, now) {
                // A copy, because a slice would keep the refused records in the log's cache.
                let taken = Batch { members, bytes: batch.bytes[..bytes].to_vec().into() };
                return (taken, Some(Rejection::Throttled { retry_after, next_record_bytes: record.size() as u32 }));
            }
            members.insert(number);
            bytes += record.encoded_len();
        }
        (batch, None)
    }
}

/// The requests in one round. The ledger learns of them only when the round is applied, so a batch
/// that may repeat one of them waits for the next round.
#[derive(Default)]
pub(super) struct RoundMembers {
    highest_counters: HashMap<u128, u64>,
    invocations: std::collections::HashSet<u128>,
}

impl RoundMembers {
    /// Adds the request, unless it has to wait.
    pub fn try_add(&mut self, stamp: &Stamp) -> bool {
        let overtaken = self.highest_counters.get(&stamp.producer).is_some_and(|highest| *highest >= stamp.counter);
        if overtaken || stamp.invocation.is_some_and(|invocation| !self.invocations.insert(invocation.id)) {
            return false;
        }
        self.highest_counters.insert(stamp.producer, stamp.counter);
        true
    }
}

#[cfg(test)]
mod tests {
    use tristream_model::batch::RecordView;
    use tristream_model::dedup::Receipt;

    use super::*;
    use crate::messages::Payload;

    const LIMITED: Conditions =
        Conditions { shard: ShardId(0), rate_limits: Some(1.0), disk_full: false, now: Duration::from_secs(9) };

    fn put(counter: u64, sizes: &[usize]) -> Put {
        let mut bytes = Vec::new();
        for size in sizes {
            RecordView { key: b"k", data: &vec![0; *size], explicit_hash_key: None }.encode(&mut bytes);
        }
        Put {
            stamp: Stamp { producer: 1, counter, settled_below: 0, born_ms: 0, digest: None, invocation: None },
            first_attempt: false,
            link: Some(ChainLink { chain: 7, number: counter }),
            members: (0..sizes.len()).collect(),
            records: Payload::new(bytes::Bytes::from(bytes)),
        }
    }

    #[test]
    fn nothing_overtakes_a_throttled_record_and_a_retry_stores_only_the_rest() {
        let (mut admission, mut contents) = (Admission::default(), Contents::default());
        let first = put(0, &[600_000, 600_000, 1]);
        let (taken, outcome) = admission.decide(&first, &contents, LIMITED);
        assert_eq!(taken.members.iter().collect::<Vec<_>>(), [0]);
        assert!(matches!(outcome.rest, Some(Rejection::Throttled { .. })));
        assert_eq!(admission.decide(&put(1, &[1]), &contents, LIMITED).1.rest, Some(Rejection::ChainBroken));

        let receipt = Receipt { shard: ShardId(0), index: 2, offset: 0, members: taken.members };
        contents.ledger.record(&first.stamp, receipt, 0);
        let later = Conditions { now: Duration::from_secs(10), ..LIMITED };
        let (taken, outcome) = admission.decide(&first, &contents, later);
        assert_eq!(
            taken.records().map(|(number, record)| (number, record.data.len())).collect::<Vec<_>>(),
            [(1, 600_000), (2, 1)]
        );
        assert_eq!((outcome.receipts, outcome.rest), (vec![receipt], None));
        assert_eq!(admission.decide(&put(1, &[1]), &contents, later).1.rest, None);
    }

    #[test]
    fn a_sealed_shard_still_answers_for_what_it_stored() {
        let mut contents = Contents { seal_index: Some(3), ..Contents::default() };
        let stored = put(0, &[1]);
        let receipt = Receipt { shard: ShardId(0), index: 2, offset: 0, members: stored.members };
        contents.ledger.record(&stored.stamp, receipt, 0);
        let mut admission = Admission::default();
        let (_, outcome) = admission.decide(&stored, &contents, LIMITED);
        assert_eq!((outcome.receipts, outcome.rest), (vec![receipt], None));
        assert_eq!(admission.decide(&put(1, &[1]), &contents, LIMITED).1.rest, Some(Rejection::Sealed));
    }
}
