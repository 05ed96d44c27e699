//! One round of a shard's leader: the entries that it proposes, and the callers who wait for them.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use tokio::sync::{OwnedSemaphorePermit, oneshot};
use tristream_model::dedup::{Receipt, Stamp};
use tristream_model::stream::Stream;
use tristream_model::{Error, Members, ShardId};
use tristream_raft_log::raft::Proposal;

use super::admission::Span;
use super::compression::Compressor;
use super::entry::{Cipher, Part, encode_records};
use super::tally::Tally;
use crate::messages::{Answer, PutOutcome, Refusal, Reply};

const ENTRY_BYTES: usize = 1 << 20;
/// Marks a receipt whose index still counts the round's entries.
const PROVISIONAL: u64 = 1 << 63;

pub(super) type Caller = oneshot::Sender<Answer>;

#[derive(Default)]
pub(super) struct Round {
    entries: Vec<Draft>,
    /// Each with its put's share of the node's memory.
    pub callers: Vec<(Caller, Vec<PutOutcome>, OwnedSemaphorePermit)>,
    /// It refuses something that a newer leader, unknown to us, might have stored.
    pub needs_confirming: bool,
    pub tally: Tally,
    /// As the newest put knew it.
    pub stream: Option<Arc<Stream>>,
    /// The shard's [`Contents::total_bytes`](super::machine::Contents::total_bytes) before the round.
    pub earlier_bytes: u64,
    /// Where its entries will lie, unless a change of members comes first.
    pub first_index: u64,
}

#[derive(Default)]
struct Draft {
    parts: Vec<Part>,
    pieces: Vec<(Bytes, Range<usize>)>,
    bytes: usize,
    records: u32,
    total_bytes: u64,
}

impl Round {
    /// The receipt holds only after [`Round::answer`].
    pub fn add(&mut self, shard: ShardId, stamp: Stamp, members: Members, span: Span<'_>) -> Receipt {
        let bytes = span.range.len();
        if self.entries.last().is_none_or(|entry| entry.bytes + bytes > ENTRY_BYTES) {
            self.entries.push(Draft::default());
        }
        let last = self.entries.len() - 1;
        let entry = &mut self.entries[last];
        self.tally.add(&span);
        entry.total_bytes = self.earlier_bytes + self.tally.bytes;
        match entry.pieces.last_mut() {
            Some((buffer, range)) if buffer.as_ptr() == span.of.as_ptr() && range.end == span.range.start => {
                range.end = span.range.end
            }
            _ => entry.pieces.push((span.of.clone(), span.range)),
        }
        entry.parts.push(Part { stamp, members, bytes: bytes as u32 });
        let receipt = Receipt { shard, index: PROVISIONAL | last as u64, offset: entry.records, members };
        (entry.bytes, entry.records) = (entry.bytes + bytes, entry.records + members.len() as u32);
        receipt
    }

    pub fn proposals(
        &mut self,
        time_ms: u64,
        compressor: &mut Compressor,
        cipher: Option<&Cipher>,
    ) -> Result<Vec<Proposal>, Error> {
        let propose = |Draft { parts, pieces, total_bytes, .. }| {
            let pieces = pieces.into_iter().map(|(buffer, range)| buffer.slice(range)).collect();
            Ok(Proposal { time_ms, body: encode_records(parts, pieces, total_bytes, compressor, cipher)? })
        };
        self.entries.drain(..).map(propose).collect()
    }

    /// `committed` holds the log index of the round's first entry.
    pub fn answer(&mut self, committed: &Result<u64, Refusal>) {
        for (caller, mut outcomes, _permit) in self.callers.drain(..) {
            let answer = committed.clone().map(|first_index| {
                let receipts = outcomes.iter_mut().flat_map(|outcome| &mut outcome.receipts);
                receipts
                    .filter(|it| it.index >= PROVISIONAL)
                    .for_each(|it| it.index = it.index - PROVISIONAL + first_index);
                Reply::Put(outcomes)
            });
            let _ = caller.send(answer);
        }
    }
}
