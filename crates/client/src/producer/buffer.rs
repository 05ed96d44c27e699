//! Gathers records into batches, and decides when each is due.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::time::Instant;
use tristream_model::Result;
use tristream_proto::v1::Record;

use super::receipt::{self, Outcome, Receipt, Sent};

const MAX_BATCHES: usize = 5;

#[derive(Debug)]
pub(super) struct Batch {
    pub records: Vec<Record>,
    pub sent: oneshot::Sender<Result<Sent>>,
    outcome: Outcome,
    bytes: usize,
    /// `None` once it takes no more records, and is due at once.
    open_until: Option<Instant>,
}

#[derive(Debug)]
pub(super) enum Next {
    Send(Batch),
    WaitUntil(Instant),
    Wait,
    End,
}

#[derive(Debug)]
pub(super) struct Buffer {
    max_records: usize,
    max_bytes: usize,
    linger: Duration,
    /// Only the last can be open.
    batches: VecDeque<Batch>,
    /// Batches are answered in order, and all fail after one has, so the newest speaks for them all.
    newest: Option<Outcome>,
    /// The size of the last batch, as a guess at the next.
    usual_records: usize,
    closed: bool,
}

impl Buffer {
    pub fn new(max_records: usize, max_bytes: usize, linger: Duration) -> Self {
        Self { max_records, max_bytes, linger, batches: VecDeque::new(), newest: None, usual_records: 0, closed: false }
    }

    /// Returns the record's receipt, and whether [`Self::next`] may now have another answer. Gives the
    /// record back if the buffer is full. The clock is read once a batch.
    pub fn push(
        &mut self,
        record: Record,
        size: usize,
        now: impl FnOnce() -> Instant,
    ) -> Result<(Receipt, bool), Record> {
        let is_full = self.batches.len() == MAX_BATCHES;
        let batch = match self.batches.back_mut() {
            Some(last) if last.open_until.is_some() && last.bytes + size <= self.max_bytes => last,
            _ if is_full => return Err(record),
            _ => self.begin_batch(now()),
        };
        let receipt = Receipt::new(batch.outcome.clone(), batch.records.len());
        batch.records.push(record);
        batch.bytes += size;
        let (records, bytes) = (batch.records.len(), batch.bytes);
        let filled = records == self.max_records || bytes >= self.max_bytes;
        if filled {
            self.end_batch();
        }
        Ok((receipt, filled || records == 1))
    }

    /// Makes everything due, and returns the outcome of all that was ever pushed.
    pub fn flush(&mut self) -> Option<Outcome> {
        self.end_batch();
        self.newest.clone()
    }

    pub fn close(&mut self) {
        self.end_batch();
        self.closed = true;
    }

    pub fn is_closed(&self) -> bool {
        self.closed
    }

    pub fn next(&mut self, now: Instant) -> Next {
        if let Some(due) = self.batches.front().and_then(|batch| batch.open_until).filter(|due| now < *due) {
            return Next::WaitUntil(due);
        }
        match self.batches.pop_front() {
            Some(batch) => {
                self.usual_records = batch.records.len();
                Next::Send(batch)
            }
            None if self.closed => Next::End,
            None => Next::Wait,
        }
    }

    fn begin_batch(&mut self, now: Instant) -> &mut Batch {
        self.end_batch();
        let (sent, outcome) = receipt::outcome();
        self.newest = Some(outcome.clone());
        let records = Vec::with_capacity(self.usual_records);
        self.batches.push_back_mut(Batch { records, sent, outcome, bytes: 0, open_until: Some(now + self.linger) })
    }

    fn end_batch(&mut self) {
        if let Some(last) = self.batches.back_mut() {
            last.open_until = None;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record;

    const LINGER: Duration = Duration::from_secs(1);

    fn sizes_due(buffer: &mut Buffer, now: Instant) -> Vec<usize> {
        let next = || match buffer.next(now) {
            Next::Send(batch) => Some(batch.records.len()),
            _ => None,
        };
        std::iter::from_fn(next).collect()
    }

    #[test]
    fn a_batch_is_due_when_it_is_full_or_its_first_record_has_lingered() {
        let (mut buffer, start) = (Buffer::new(3, 100, LINGER), Instant::now());
        for size in [1, 1, 1, 60, 60, 500, 1, 1] {
            buffer.push(record("k", ""), size, || start).unwrap();
        }
        assert_eq!(sizes_due(&mut buffer, start), [3, 1, 1, 1]);
        assert!(matches!(buffer.next(start), Next::WaitUntil(due) if due == start + LINGER));
        assert_eq!(sizes_due(&mut buffer, start + LINGER), [2]);
        assert!(matches!(buffer.next(start), Next::Wait));
    }

    #[test]
    fn a_full_buffer_gives_the_record_back_and_a_closed_one_is_emptied() {
        let (mut buffer, now) = (Buffer::new(2, 100, LINGER), Instant::now());
        let taken = (0..100).take_while(|_| buffer.push(record("k", ""), 1, || now).is_ok()).count();
        assert_eq!(taken, 2 * MAX_BATCHES);
        assert!(matches!(buffer.next(now), Next::Send(_)));
        buffer.push(record("k", ""), 1, || now).unwrap();
        buffer.close();
        assert_eq!(sizes_due(&mut buffer, now), [2, 2, 2, 2, 1]);
        assert!(matches!(buffer.next(now), Next::End));
    }
}
