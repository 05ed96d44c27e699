use super::*;

fn stamp(producer: u128, counter: u64, born_ms: u64) -> Stamp {
    Stamp { producer, counter, settled_below: 0, born_ms, digest: Some(counter as u32), invocation: None }
}

fn members(records: impl IntoIterator<Item = usize>) -> Members {
    records.into_iter().collect()
}

fn receipt(shard: u32, index: u64, records: impl IntoIterator<Item = usize>) -> Receipt {
    Receipt { shard: ShardId(shard), index, offset: 0, members: members(records) }
}

fn judge(ledger: &Ledger, shard: u32, stamp: &Stamp) -> Verdict {
    ledger.judge(ShardId(shard), stamp, &members(0..10), false)
}

#[test]
fn a_retry_finds_its_receipts_and_misuse_is_named() {
    let mut ledger = Ledger::default();
    ledger.record(&stamp(1, 5, 0), receipt(0, 7, 0..4), 0);
    assert_eq!(judge(&ledger, 0, &stamp(1, 5, 0)), Verdict { receipts: [receipt(0, 7, 0..4)].into(), objection: None });
    assert_eq!(judge(&ledger, 0, &stamp(1, 9, 0)), Verdict::default());
    assert_eq!(judge(&ledger, 0, &stamp(1, 4, 0)).objection, Some(Objection::OutOfOrder));
    let other_records = Stamp { digest: Some(99), ..stamp(1, 5, 0) };
    assert_eq!(
        judge(&ledger, 0, &other_records),
        Verdict { receipts: Receipts::new(), objection: Some(Objection::CounterReused) }
    );
}

#[test]
fn a_merged_child_answers_for_both_parents_and_takes_what_neither_stored() {
    let (mut left, mut right, mut child) = <(Ledger, Ledger, Ledger)>::default();
    left.record(&stamp(1, 1, 0), receipt(0, 3, [0, 2]), 0);
    left.record(&stamp(1, 2, 0), receipt(0, 4, [0]), 0);
    right.record(&stamp(1, 1, 0), receipt(1, 8, [1]), 0);
    child.inherit(left);
    child.inherit(right);
    let receipts = vec![receipt(0, 3, [0, 2]), receipt(1, 8, [1])].into();
    assert_eq!(judge(&child, 2, &stamp(1, 1, 0)), Verdict { receipts, objection: None });
}

#[test]
fn an_sdk_retry_is_a_duplicate_but_a_second_first_attempt_is_not() {
    let attempt = |counter, is_retry| Stamp {
        digest: None,
        invocation: Some(Invocation { id: 7, is_retry }),
        ..stamp(1, counter, 0)
    };
    let mut ledger = Ledger::default();
    ledger.record(&attempt(1, false), receipt(0, 3, [0]), 0);
    assert_eq!(judge(&ledger, 0, &attempt(2, false)).receipts[..], []);
    assert_eq!(judge(&ledger, 0, &attempt(2, true)).receipts[..], [receipt(0, 3, [0])]);

    let mut overtaken = Ledger::default();
    overtaken.record(&attempt(1, true), receipt(0, 3, [0]), 0);
    assert_eq!(judge(&overtaken, 0, &attempt(2, false)).receipts[..], [receipt(0, 3, [0])]);
}

/// Through expiry, crowding, snapshots and inheritance, memory is bounded and a stored request is never new.
#[test]
fn a_stored_request_is_never_taken_for_new() {
    for seed in 0..4 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (mut ledger, mut shard, mut now_ms) = (Ledger::default(), 0, 0);
        let mut log: Vec<(Stamp, Receipt, u64)> = Vec::new();
        let (mut found, mut forgotten) = (0, 0);
        for index in 0..12_000 {
            now_ms += if random.u32(..6_000) == 0 { CALLER_WINDOW_MS } else { random.u64(..3) };
            let producer = if random.bool() { random.u128(..4) } else { random.u128(..100_000) };
            let settled_below = if producer == 0 { index - index % 50 } else { 0 };
            let request = Stamp { settled_below, ..stamp(producer, index, now_ms) };
            ledger.record(&request, receipt(shard, index, [0]), now_ms);
            log.push((request, receipt(shard, index, [0]), now_ms));
            match random.u32(..1_500) {
                0..10 => ledger.expire(now_ms),
                10 => {
                    let cut = random.u64(..=index);
                    ledger = ledger.as_of(ShardId(shard), cut);
                    let replayed = log.iter().filter(|(_, receipt, _)| receipt.shard.0 == shard && receipt.index > cut);
                    replayed.for_each(|(stamp, receipt, time_ms)| ledger.record(stamp, *receipt, *time_ms));
                }
                11 => {
                    let parent = std::mem::take(&mut ledger);
                    ledger.inherit(parent.clone());
                    ledger.inherit(parent);
                    shard += 1;
                }
                _ => {}
            }
            let (old, original, _) = log[random.usize(..log.len())];
            match judge(&ledger, shard, &old) {
                verdict if verdict.receipts[..] == [original] => found += 1,
                verdict => {
                    assert_eq!(
                        verdict,
                        Verdict { receipts: Receipts::new(), objection: Some(Objection::Forgotten) },
                        "seed {seed}"
                    );
                    forgotten += 1;
                }
            }
        }
        assert!(found > 100 && forgotten > 100, "seed {seed}: {found} found, {forgotten} forgotten");
        assert!(crate::encoding::encode(&ledger).len() < 80 * MAX_PRODUCERS, "seed {seed}");
    }
}
