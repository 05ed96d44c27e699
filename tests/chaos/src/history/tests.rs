//! The checker must object to each kind of false history, and to no true one.

use super::*;

fn at(index: u64) -> SequenceNumber {
    SequenceNumber { stream: 1, shard: ShardId(0), position: Position::of_record(index, 0) }
}

/// Three records of one key get the `results`, one after another. A reader then finds `found`: an
/// index and a record each.
fn judge(lifetime: Duration, results: [Result<u64, ErrorKind>; 3], found: &[(u64, usize)]) -> Vec<String> {
    let history = History::default();
    let stream = history.add_stream(lifetime);
    for (producer, result) in (0..).zip(results) {
        let (numbers, _) = history.new_request(stream, producer, &[(0, 5)]);
        history.attempt(numbers.clone());
        history.answer(numbers, Ok(vec![result.map(at).map_err(|kind| Error::new(kind, ""))]));
    }
    let end = Position::before_entry(found.iter().map(|(index, _)| index + 1).max().unwrap_or(0));
    let page = Page {
        records: found.iter().map(|(index, number)| (at(*index), data_of(*number, 5))).collect(),
        continuation: SequenceNumber { position: end, ..at(0) },
        caught_up: true,
        ended: false,
        skipped_expired: false,
    };
    history.page(&mut Reader::of_shards("a reader", stream), history.tips(stream).pop(), &page);
    history.violations().iter().map(|violation| violation.split(':').next().unwrap().to_owned()).collect()
}

#[test]
fn each_kind_of_false_history_is_named() {
    let judge = |results, found: &[_]| judge(Duration::MAX, results, found);
    let stored = [Ok(1), Ok(2), Ok(3)];
    assert_eq!(judge(stored, &[(1, 0), (2, 1), (3, 2)]), [""; 0]);
    assert_eq!(judge(stored, &[(2, 1), (3, 2)]), ["lost"]);
    assert_eq!(judge(stored, &[(1, 0), (3, 2)]), ["lost"]);
    assert_eq!(judge(stored, &[(1, 0), (2, 1)]), ["lost"]);
    assert_eq!(judge(stored, &[(1, 0), (2, 1), (3, 2), (4, 2)]), ["duplicate"]);
    assert_eq!(judge(stored, &[(2, 1), (1, 0), (3, 2)]), ["went back"]);
    assert_eq!(judge(stored, &[(1, 0), (2, 1), (3, 2), (4, 9)])[0], "garbled");
    assert_eq!(judge([Ok(2), Ok(1), Ok(3)], &[(1, 1), (2, 0), (3, 2)]), ["order"]);
    assert_eq!(judge([Ok(1), Err(ErrorKind::Unavailable), Ok(3)], &[(1, 0), (2, 1), (3, 2)]), ["refused"]);
    assert_eq!(judge([Ok(1), Err(ErrorKind::NotFound), Ok(3)], &[(1, 0), (3, 2)]), ["false error"]);
}

#[test]
fn an_unknown_record_may_be_absent_or_late_and_an_old_one_may_expire() {
    let results = [Ok(1), Err(ErrorKind::OutcomeUnknown), Ok(3)];
    assert_eq!(judge(Duration::MAX, results, &[(1, 0), (3, 2)]), [""; 0]);
    assert_eq!(judge(Duration::MAX, results, &[(1, 0), (3, 2), (4, 1)]), [""; 0]);
    assert_eq!(judge(Duration::ZERO, results, &[(3, 2)]), [""; 0]);
}

#[test]
fn a_run_that_tested_nothing_fails() {
    let verdict = History::default().verdict().unwrap_err();
    assert!(verdict.contains("no fault fired") && verdict.contains("nothing was stored"), "{verdict}");
}

/// A first holder reads one record and checkpoints; a second then gets `shard`, at `epoch` and `start`.
fn judge_group(is_stored: bool, shard: u32, epoch: u64, start: Option<u64>) -> Vec<String> {
    let history = std::sync::Arc::new(History::default());
    let stream = history.add_stream(Duration::MAX);
    history.attempt(history.new_request(stream, 0, &[(0, 5), (0, 5)]).0);
    let gap = |shard, index| SequenceNumber { shard, position: Position::before_entry(index), ..at(0) };
    let page = |shard, index, number| Page {
        records: vec![(SequenceNumber { shard, ..at(index) }, data_of(number, 5))],
        continuation: gap(shard, index + 1),
        caught_up: false,
        ended: false,
        skipped_expired: false,
    };
    let mut first = history.assigned(stream, ShardId(0), 1, None);
    first.page(&page(ShardId(0), 1, 0));
    let mut second = history.assigned(stream, ShardId(shard), epoch, start.map(|index| gap(ShardId(shard), index)));
    first.stored(first.processed.filter(|_| is_stored));
    if shard > 0 {
        second.page(&page(ShardId(shard), 1, 1));
    }
    history.violations().iter().map(|violation| violation.split(':').next().unwrap().to_owned()).collect()
}

#[test]
fn each_false_history_of_a_group_is_named() {
    assert_eq!(judge_group(true, 0, 2, Some(2)), [""; 0]);
    assert_eq!(judge_group(false, 0, 2, None), [""; 0]);
    assert_eq!(judge_group(true, 0, 2, None), ["went back"]);
    assert_eq!(judge_group(true, 0, 2, Some(3)), ["lost"]);
    assert_eq!(judge_group(true, 0, 1, Some(2)), ["two holders"]);
    assert_eq!(judge_group(true, 1, 2, None), ["order"]);
}
