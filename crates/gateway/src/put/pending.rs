//! One request, from its first attempt until each record is stored or given up.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::OwnedSemaphorePermit;
use tokio::time::Instant;
use tristream_model::batch::{Batch, RecordView};
use tristream_model::dedup::{CALLER_WINDOW_MS, Objection, REMEMBERED_REQUESTS, Stamp};
use tristream_model::limits::{check_key, check_record_size};
use tristream_model::stream::Stream;
use tristream_model::{Error, ErrorKind, GroupId, Members, Result, SequenceNumber, ShardId};
use tristream_node::messages::{PutOutcome, Refusal, Rejection};

use super::admission::Admitted;
use super::wave::Load;
use super::{Failure, NewRecord, PutRequest, PutResults};
use crate::{outcome_unknown, unavailable};

/// Why a batch is still not stored.
#[derive(Debug, Clone)]
pub(super) enum Setback {
    Refused(Refusal),
    Rejected(Rejection),
}

/// The facts about a request whose verdict depends on its stream's settings.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Needs {
    /// The number and size of the largest record.
    largest: (usize, usize),
    keyless: Option<usize>,
}

impl Needs {
    /// Also checks what no setting allows.
    pub fn of(records: &[NewRecord]) -> Result<Self> {
        let mut needs = Self::default();
        for (number, record) in records.iter().enumerate() {
            if record.key.is_empty() {
                needs.keyless.get_or_insert(number);
            } else {
                check_key(&record.key).map_err(|error| in_record(number, error))?;
            }
            if record.view().size() > needs.largest.1 {
                needs.largest = (number, record.view().size());
            }
        }
        Ok(needs)
    }

    pub fn check(&self, stream: &Stream) -> Result<()> {
        if let Some(number) = self.keyless.filter(|_| !stream.spread_records) {
            check_key(b"").map_err(|error| in_record(number, error))?;
        }
        check_record_size(self.largest.1, stream.max_record_bytes).map_err(|error| in_record(self.largest.0, error))
    }
}

fn in_record(number: usize, error: Error) -> Error {
    Error { message: format!("record {}: {error}", number + 1), ..error }
}

/// Records of one request that a shard has not stored.
pub(super) struct Part {
    pub shard: ShardId,
    pub group: GroupId,
    batch: Batch,
}

pub(super) struct Pending {
    pub stamp: Stamp,
    pub needs: Needs,
    pub bytes: usize,
    pub began: Instant,
    /// The keys and data of the records that have not been given up.
    kept_bytes: usize,
    /// Its share of the gateway's memory.
    pub permit: Option<OwnedSemaphorePermit>,
    /// The records for the next wave, and their numbers in the request.
    pub unsent: Vec<NewRecord>,
    pub unsent_members: Members,
    pub set_back: Vec<(Part, Setback)>,
    /// The records that an attempt with no answer may have stored.
    in_doubt: Members,
    /// The records that have been counted as throttled.
    throttled: Members,
    results: Vec<Option<Result<SequenceNumber, Arc<Failure>>>>,
}

impl Pending {
    pub fn new(stamp: Stamp, admitted: Admitted) -> Self {
        let Admitted { request: PutRequest { records, .. }, needs, permit, began, bytes, .. } = admitted;
        Self {
            began,
            kept_bytes: bytes,
            stamp,
            needs,
            bytes: permit.num_permits(),
            permit: Some(permit),
            set_back: Vec::new(),
            in_doubt: Members::default(),
            throttled: Members::default(),
            results: vec![None; records.len()],
            unsent_members: Members::first(records.len()),
            unsent: records,
        }
    }

    /// Whether no earlier attempt, by this gateway or by the caller, can have stored these records.
    pub fn is_first_attempt(&self, members: &Members) -> bool {
        self.stamp.digest.is_none() && !self.in_doubt.overlaps(members)
    }

    pub fn is_in_doubt(&self, part: &Part) -> bool {
        self.in_doubt.overlaps(&part.batch.members)
    }

    pub fn has_written(&self) -> bool {
        !self.in_doubt.is_empty() || self.results.iter().any(|result| matches!(result, Some(Ok(_))))
    }

    pub fn len(&self) -> usize {
        self.results.len()
    }

    pub fn has_failed(&self) -> bool {
        self.results.iter().any(|result| matches!(result, Some(Err(_))))
    }

    /// Takes in a shard's answer about the records `members`, which lie at `range` of `load`.
    pub fn note(
        &mut self,
        stream: &Stream,
        load: &Load,
        members: Members,
        range: Range<usize>,
        outcome: Result<&PutOutcome, &Refusal>,
    ) {
        let mut missing = members;
        for receipt in outcome.iter().flat_map(|outcome| &outcome.receipts) {
            for (number, position) in receipt.positions().filter(|(number, _)| missing.contains(*number)) {
                self.results[number] = Some(Ok(stream.sequence_number(receipt.shard, position)));
            }
            missing = missing.without(&receipt.members);
        }
        if missing.is_empty() {
            return;
        }
        let setback = match outcome {
            Ok(outcome) => outcome.rest.map_or(Setback::Refused(Refusal::Lost), Setback::Rejected),
            Err(refusal) => Setback::Refused(refusal.clone()),
        };
        if matches!(setback, Setback::Refused(Refusal::Lost)) {
            missing.iter().for_each(|number| self.in_doubt.insert(number));
        }
        let batch = Batch { members, bytes: load.records.slice(range) }.without(&members.without(&missing));
        self.set_back.push((Part { shard: load.shard, group: load.group, batch }, setback));
    }

    /// Tells `count` of each record the first time that a shard throttles it.
    pub fn count_throttled(&mut self, count: impl Fn(ShardId, usize)) {
        for (part, setback) in &self.set_back {
            let new = part.batch.members.without(&self.throttled);
            if matches!(setback, Setback::Rejected(Rejection::Throttled { .. })) && !new.is_empty() {
                new.iter().for_each(|number| self.throttled.insert(number));
                count(part.shard, new.len());
            }
        }
    }

    /// Gives up on the parts for which `is_final` holds.
    pub fn give_up(&mut self, stream: &Stream, is_final: impl Fn(&Self, &Part, &Setback) -> bool) {
        for (part, setback) in std::mem::take(&mut self.set_back) {
            if !is_final(self, &part, &setback) {
                self.set_back.push((part, setback));
                continue;
            }
            let shard = format!("shard {} of stream {}", part.shard, stream.name);
            let error = match setback {
                Setback::Rejected(Rejection::Objection(Objection::Forgotten)) if self.stamp.digest.is_none() => {
                    outcome_unknown(shard)
                }
                _ if self.is_in_doubt(&part) && !matches!(setback, Setback::Rejected(Rejection::Objection(_))) => {
                    outcome_unknown(shard)
                }
                Setback::Refused(refusal) => unavailable(shard, refusal),
                Setback::Rejected(rejection) => rejected(&shard, rejection, stream),
            };
            self.kept_bytes -= part.batch.records().map(|(_, record)| record.size()).sum::<usize>();
            let failure = Arc::new(Failure { shard: part.shard, error });
            part.batch.members.iter().for_each(|number| self.results[number] = Some(Err(failure.clone())));
        }
    }

    /// Readies the records that were set back for another wave.
    pub fn rewind(&mut self) {
        let mut records: Vec<_> = self.unsent_members.iter().zip(self.unsent.drain(..)).collect();
        for (Part { batch, .. }, _) in self.set_back.drain(..) {
            records.extend(batch.records().map(|(number, RecordView { key, data, explicit_hash_key })| {
                (
                    number,
                    NewRecord { key: batch.bytes.slice_ref(key), data: batch.bytes.slice_ref(data), explicit_hash_key },
                )
            }));
        }
        records.sort_by_key(|(number, _)| *number);
        self.unsent_members = records.iter().map(|(number, _)| *number).collect();
        self.unsent.extend(records.into_iter().map(|(_, record)| record));
    }

    pub fn into_results(self, stream: Arc<Stream>) -> PutResults {
        let mut records = Vec::with_capacity(self.results.len());
        records.extend(self.results.into_iter().flatten());
        PutResults { stream, records, stored_bytes: self.kept_bytes as u64 }
    }
}

fn rejected(shard: &str, rejection: Rejection, stream: &Stream) -> Error {
    match rejection {
        Rejection::Throttled { retry_after, .. } => {
            let (mib, records) = (stream.limit_scale, stream.limit_scale * 1000.0);
            let message = format!("{shard} is over its write limit of {mib} MiB or {records} records a second");
            Error::new(ErrorKind::Throttled, message).retry_after(retry_after)
        }
        Rejection::Sealed => Error::unavailable(format!("{shard} is being resharded; try again")),
        Rejection::ChainBroken => Error::unavailable(format!("{shard} has not stored an earlier request; try again")),
        Rejection::DiskFull => {
            let message = format!("the disk that holds {shard} is nearly full; free space, or lower retention");
            Error::new(ErrorKind::DiskFull, message).retry_after(Duration::from_secs(1))
        }
        Rejection::Objection(Objection::OutOfOrder) => {
            Error::new(ErrorKind::OutOfOrder, format!("{shard} already holds a later counter of this producer"))
        }
        Rejection::Objection(Objection::CounterReused) => {
            Error::invalid("this producer has already used that counter for different records")
        }
        Rejection::Objection(Objection::Forgotten) => Error::new(
            ErrorKind::ProducerForgotten,
            format!(
                "{shard} no longer knows whether it stored this request: it remembers a producer's last \
                 {REMEMBERED_REQUESTS} unsettled requests for {} minutes",
                CALLER_WINDOW_MS / 60_000
            ),
        ),
    }
}
