//! The checker. It is told every call and every fault, and says which promises were broken.

mod groups;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fmt;
use std::ops::Range;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::time::Instant;
use tristream_model::{Error, ErrorKind, Position, SequenceNumber, ShardId};

pub use groups::Holding;

use crate::door::{Answer, Page, Record};

const VIOLATIONS_SHOWN: usize = 12;

#[derive(Default)]
pub struct History(Mutex<State>);

#[derive(Default)]
struct State {
    /// A record's number is its place here, and the start of its data.
    writes: Vec<Write>,
    /// For each stream, every position that was acknowledged or read, with the record there.
    streams: Vec<BTreeMap<SequenceNumber, usize>>,
    /// For each stream, the age below which no record may be missing.
    lifetimes: Vec<Duration>,
    pages: Vec<SeenPage>,
    tenures: Vec<groups::Tenure>,
    faults: usize,
    failed_calls: usize,
    violations: Vec<String>,
}

struct Write {
    stream: usize,
    key: u32,
    /// The records of one key and producer keep their order even if some have an unknown fate.
    producer: u64,
    bytes: usize,
    sent: Instant,
    /// Attempts that were not refused. With none, the record must never appear.
    open_attempts: u32,
    acknowledged: bool,
    at: Option<SequenceNumber>,
}

/// Judged at the end, when it is known what else lay in its span.
struct SeenPage {
    reader: &'static str,
    stream: usize,
    span: Range<SequenceNumber>,
    first: Option<SequenceNumber>,
    count: usize,
    /// It began at the oldest record, or said that some had expired.
    may_skip_expired: bool,
    ended: bool,
    when: Instant,
}

/// One reader's way through one stream.
pub struct Reader {
    name: &'static str,
    stream: usize,
    positions: BTreeMap<ShardId, SequenceNumber>,
    ended: BTreeSet<ShardId>,
    /// The newest record of each key, if the reader is promised parents before children.
    newest: Option<HashMap<u32, SequenceNumber>>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Summary {
    pub stored: usize,
    pub refused: usize,
    pub unknown: usize,
    pub failed_calls: usize,
    pub records_read: usize,
    /// Times that a group's member was given a shard.
    pub assignments: usize,
    pub faults: usize,
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { stored, refused, unknown, failed_calls, records_read, assignments, faults } = self;
        write!(f, "{faults} faults; {stored} records stored, {refused} refused, {unknown} unknown; ")?;
        write!(f, "{records_read} read; {assignments} shards assigned; {failed_calls} calls failed")
    }
}

impl Reader {
    pub fn of_shards(name: &'static str, stream: usize) -> Self {
        Self { name, stream, positions: BTreeMap::new(), ended: BTreeSet::new(), newest: None }
    }

    pub fn of_whole_stream(name: &'static str, stream: usize) -> Self {
        Self { newest: Some(HashMap::new()), ..Self::of_shards(name, stream) }
    }

    pub fn position(&self, shard: ShardId) -> Option<SequenceNumber> {
        self.positions.get(&shard).copied()
    }

    pub fn positions(&self) -> Vec<SequenceNumber> {
        self.positions.values().copied().collect()
    }

    pub fn has_ended(&self, shard: ShardId) -> bool {
        self.ended.contains(&shard)
    }
}

fn data_of(number: usize, bytes: usize) -> Bytes {
    let mut data = format!("{number} ").into_bytes();
    data.extend(std::iter::repeat_n(b'a' + (number % 26) as u8, bytes));
    data.into()
}

fn number_in(data: &[u8]) -> Option<usize> {
    std::str::from_utf8(data.split(|byte| *byte == b' ').next()?).ok()?.parse().ok()
}

fn short(at: SequenceNumber) -> String {
    format!("{}/{}/{}.{}", at.stream, at.shard.0, at.position.index, at.position.place)
}

fn start_of(at: SequenceNumber) -> SequenceNumber {
    SequenceNumber { position: Position::default(), ..at }
}

fn end_of(at: SequenceNumber) -> SequenceNumber {
    SequenceNumber { position: Position::before_entry(u64::MAX), ..at }
}

impl History {
    /// Returns the stream's number. Records may expire once they are as old as `lifetime`.
    pub fn add_stream(&self, lifetime: Duration) -> usize {
        let mut state = self.0.lock();
        state.streams.push(BTreeMap::new());
        state.lifetimes.push(lifetime);
        state.streams.len() - 1
    }

    pub fn note_fault(&self) {
        self.0.lock().faults += 1;
    }

    pub fn violation(&self, what: String) {
        self.0.lock().violations.push(what);
    }

    /// Makes a request's records from keys and sizes, and returns their numbers too. A key belongs
    /// to one writer, which changes its producer only when it has stopped waiting for the last one.
    pub fn new_request(&self, stream: usize, producer: u64, shapes: &[(u32, usize)]) -> (Range<usize>, Vec<Record>) {
        let (writes, sent) = (&mut self.0.lock().writes, Instant::now());
        let numbers = writes.len()..writes.len() + shapes.len();
        let records = numbers.clone().zip(shapes).map(|(number, &(key, bytes))| {
            writes.push(Write { stream, key, producer, bytes, sent, open_attempts: 0, acknowledged: false, at: None });
            Record { key: format!("key-{key}").into(), data: data_of(number, bytes) }
        });
        (numbers, records.collect())
    }

    /// Call it before each attempt. One that gets no answer has an unknown outcome.
    pub fn attempt(&self, numbers: Range<usize>) {
        self.0.lock().writes[numbers].iter_mut().for_each(|write| write.open_attempts += 1);
    }

    /// Returns whether the attempt says that all the records are stored.
    pub fn answer(&self, numbers: Range<usize>, answer: Answer) -> bool {
        let state = &mut *self.0.lock();
        let results = answer.unwrap_or_else(|error| vec![Err(error); numbers.len()]);
        if results.len() != numbers.len() {
            state.violations.push(format!("records {numbers:?} got {} results", results.len()));
        }
        let all_stored = results.iter().all(Result::is_ok);
        state.failed_calls += usize::from(!all_stored);
        let mut refused_keys = BTreeSet::new();
        for (number, result) in numbers.zip(results) {
            let write = &mut state.writes[number];
            match result {
                Ok(at) => {
                    write.acknowledged = true;
                    if refused_keys.contains(&write.key) {
                        state.violations.push(format!("order: record {number} was stored after its key was refused"));
                    }
                    state.place(number, at);
                }
                Err(Error { kind: ErrorKind::OutcomeUnknown | ErrorKind::ProducerForgotten, .. }) => {}
                Err(error) => {
                    write.open_attempts -= 1;
                    refused_keys.extend(Some(write.key).filter(|_| write.open_attempts == 0));
                    if !error.kind.is_transient() {
                        state.violations.push(format!("false error: record {number} was told: {error}"));
                    }
                }
            }
        }
        all_stored
    }

    /// The newest known record of each shard. A read that begins now must see them.
    pub fn tips(&self, stream: usize) -> Vec<SequenceNumber> {
        let known = &self.0.lock().streams[stream];
        let newest = known.keys().next_back().copied();
        std::iter::successors(newest, |tip| known.range(..start_of(*tip)).next_back().map(|(at, _)| *at)).collect()
    }

    /// Notes the page that follows the reader's position in its shard. `tip` is from before the read began.
    pub fn page(&self, reader: &mut Reader, tip: Option<SequenceNumber>, page: &Page) {
        let (state, name, to) = (&mut *self.0.lock(), reader.name, page.continuation);
        let from = reader.positions.insert(to.shard, to).unwrap_or(start_of(to));
        reader.ended.extend(page.ended.then_some(to.shard));
        let numbers = [from].into_iter().chain(page.records.iter().map(|(at, _)| *at)).chain([to]);
        if !numbers.is_sorted_by(|a, b| a < b || a == b && page.records.is_empty()) {
            return state.violations.push(format!("went back: {name}, between {} and {}", short(from), short(to)));
        }
        if let Some(tip) = tip.filter(|tip| page.caught_up && *tip > to) {
            state.violations.push(format!("lost: {name} has caught up at {}, before {}", short(to), short(tip)));
        }
        for (at, data) in &page.records {
            let is_ours = |number: &usize| {
                let write = state.writes.get(*number);
                write.is_some_and(|write| write.stream == reader.stream && data_of(*number, write.bytes) == data)
            };
            let Some(number) = number_in(data).filter(is_ours) else {
                state.violations.push(format!("garbled: {name} read what nobody wrote at {}", short(*at)));
                continue;
            };
            state.place(number, *at);
            if reader.newest.as_mut().and_then(|newest| newest.insert(state.writes[number].key, *at)) > Some(*at) {
                state.violations.push(format!("order: {name} got record {number} after a later one of its key"));
            }
        }
        state.pages.push(SeenPage {
            reader: name,
            stream: reader.stream,
            span: from..to,
            first: page.records.first().map(|(at, _)| *at),
            count: page.records.len(),
            may_skip_expired: page.skipped_expired || from == start_of(to),
            ended: page.ended,
            when: Instant::now(),
        });
    }

    /// Notes a read that failed. `tip` is that of its shard, which is gone for good if it is not found.
    pub fn read_failed(&self, reader: &Reader, tip: Option<SequenceNumber>, error: &Error) {
        let state = &mut *self.0.lock();
        let has_expired = |tip| state.has_expired(state.streams[reader.stream][&tip], Instant::now());
        if error.kind == ErrorKind::NotFound && tip.is_some_and(has_expired) {
            return;
        }
        state.failed_calls += 1;
        if !error.kind.is_transient() {
            state.violations.push(format!("false error: {} was told: {error}", reader.name));
        }
    }

    pub fn summary(&self) -> Summary {
        let state = self.0.lock();
        let stored = state.writes.iter().filter(|write| write.acknowledged).count();
        let refused = state.writes.iter().filter(|write| write.open_attempts == 0).count();
        let records_read = state.pages.iter().map(|page| page.count).sum();
        let (unknown, faults, failed_calls) = (state.writes.len() - stored - refused, state.faults, state.failed_calls);
        Summary { stored, refused, unknown, failed_calls, records_read, assignments: state.tenures.len(), faults }
    }

    /// The promises broken so far, a line each.
    pub fn violations(&self) -> Vec<String> {
        let state = self.0.lock();
        let mut violations = state.violations.clone();
        violations.extend(state.pages.iter().filter_map(|page| state.judge_page(page)));
        violations.extend(state.judge_writes());
        violations.extend(state.judge_groups());
        violations
    }

    /// A run that tested nothing fails too.
    pub fn verdict(&self) -> Result<Summary, String> {
        let (summary, mut violations) = (self.summary(), self.violations());
        let needed = [(summary.faults, "no fault fired"), (summary.stored, "nothing was stored")];
        let needed = needed.into_iter().chain([(summary.records_read, "nothing was read")]);
        violations.extend(needed.filter(|(count, _)| *count == 0).map(|(_, what)| what.to_owned()));
        match violations.len() {
            0 => Ok(summary),
            count => Err(format!(
                "{count} violations in {summary}\n{}",
                violations[..count.min(VIOLATIONS_SHOWN)].join("\n")
            )),
        }
    }
}

impl State {
    fn place(&mut self, number: usize, at: SequenceNumber) {
        let write = &mut self.writes[number];
        let first = *write.at.get_or_insert(at);
        let holder = *self.streams[write.stream].entry(at).or_insert(number);
        if first != at {
            self.violations.push(format!("duplicate: record {number} is at {} and at {}", short(first), short(at)));
        }
        if holder != number {
            self.violations.push(format!("lost: {} has held records {holder} and {number}", short(at)));
        }
    }

    fn has_expired(&self, number: usize, when: Instant) -> bool {
        let write = &self.writes[number];
        when.saturating_duration_since(write.sent) >= self.lifetimes[write.stream]
    }

    fn judge_page(&self, page: &SeenPage) -> Option<String> {
        let (known, SeenPage { reader, span, .. }) = (&self.streams[page.stream], page);
        // A shard that has expired whole ends where its reader stands.
        let beyond = page.ended.then(|| known.range(span.end..end_of(span.end))).into_iter().flatten();
        let before = known.range(span.start..page.first.unwrap_or(span.end));
        for (at, number) in before.chain(beyond) {
            if !self.has_expired(*number, page.when) {
                return Some(format!("lost: {reader} missed record {number} at {}", short(*at)));
            } else if !page.may_skip_expired {
                return Some(format!("skipped: {reader} was not told that {} had expired", short(*at)));
            }
        }
        let first = page.first?;
        (known.range(first..span.end).count() != page.count)
            .then(|| format!("lost: {reader} missed a record between {} and {}", short(first), short(span.end)))
    }

    fn judge_writes(&self) -> Vec<String> {
        let mut violations = Vec::new();
        // For each key: its last acknowledged record, and its last record of any fate with that one's producer.
        let mut keys = HashMap::<(usize, u32), (Option<SequenceNumber>, Option<(u64, SequenceNumber)>)>::new();
        for (number, write) in self.writes.iter().enumerate() {
            let Some(at) = write.at else { continue };
            if write.open_attempts == 0 {
                violations.push(format!("refused: record {number} is at {} all the same", short(at)));
            }
            let (acknowledged, last) = keys.entry((write.stream, write.key)).or_default();
            let sibling = last.replace((write.producer, at)).filter(|(producer, _)| *producer == write.producer);
            if let Some(earlier) = sibling.map(|(_, at)| at).max(*acknowledged).filter(|earlier| *earlier > at) {
                violations.push(format!("order: record {number} at {} has overtaken {}", short(at), short(earlier)));
            }
            if write.acknowledged {
                *acknowledged = Some(at);
            }
        }
        violations
    }
}

#[cfg(test)]
mod tests;
