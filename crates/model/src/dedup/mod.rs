//! How a shard recognises a put that it has already stored.
//!
//! Each stored batch leaves a [`Receipt`] that says which records of the request it held, and
//! where they are. A child shard inherits its parents' receipts, so a retry is answered rightly
//! wherever it is routed. Replicas may forget at different moments: each only has to say "stored",
//! "new" or "forgotten" truthfully.

mod invocations;
mod producers;
#[cfg(test)]
mod tests;

use serde::{Deserialize, Serialize};

pub use invocations::{INVOCATION_WINDOW_MS, Invocation, MAX_INVOCATIONS};
pub use producers::{MAX_PRODUCERS, REMEMBERED_REQUESTS};

use crate::{Members, Position, ShardId};
use invocations::Invocations;
use producers::Producers;

/// How long after its last write a shard remembers a caller's producer id.
pub const CALLER_WINDOW_MS: u64 = 3_600_000;
/// The same for a gateway's own ids, whose retries end within a call's deadline.
const GATEWAY_WINDOW_MS: u64 = 120_000;

/// Names one put request across all its attempts.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp {
    #[serde(with = "postcard::fixint::le")]
    pub producer: u128,
    pub counter: u64,
    /// No counter below this will be sent again.
    pub settled_below: u64,
    /// No later than the request's first attempt, and the same on every attempt.
    pub born_ms: u64,
    /// A checksum of the whole request if the caller made the stamp; `None` if a gateway did.
    pub digest: Option<u32>,
    pub invocation: Option<Invocation>,
}

/// Says that the records `members` of a request lie in one entry, from `offset` on.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Receipt {
    pub shard: ShardId,
    pub index: u64,
    pub offset: u32,
    pub members: Members,
}

/// A batch has more than one only after throttling or resharding.
pub type Receipts = smallvec::SmallVec<[Receipt; 1]>;

impl Receipt {
    /// Each record's number in its request, and its position.
    pub fn positions(&self) -> impl Iterator<Item = (usize, Position)> + use<> {
        let index = self.index;
        self.members.iter().zip((self.offset..).map(move |offset| Position::of_record(index, offset)))
    }
}

/// Why the records that have no receipt may not be stored.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Objection {
    /// They may have been stored, longer ago than the shard remembers.
    Forgotten,
    /// The shard holds a later counter, so storing them would break the producer's order.
    OutOfOrder,
    /// The counter was used for different records.
    CounterReused,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Verdict {
    pub receipts: Receipts,
    pub objection: Option<Objection>,
}

/// Everything that a shard remembers of recent puts.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ledger {
    callers: Producers,
    /// Kept apart, so that a crowd of plain puts cannot push a caller's producer out.
    gateways: Producers,
    invocations: Invocations,
}

impl Ledger {
    /// Judges the records `members` of a request, arriving at `shard`. `first_attempt` is the
    /// sender's word that no earlier attempt can have been stored.
    pub fn judge(&self, shard: ShardId, stamp: &Stamp, members: &Members, first_attempt: bool) -> Verdict {
        let producers = if stamp.digest.is_some() { &self.callers } else { &self.gateways };
        let mut verdict = producers.judge(shard, stamp, first_attempt);
        if let Some(invocation) = &stamp.invocation {
            verdict.receipts.extend(self.invocations.receipts(invocation));
        }
        verdict.receipts.retain(|receipt| receipt.members.overlaps(members));
        verdict
    }

    /// Notes a stored batch. Noting it again changes nothing that matters.
    pub fn record(&mut self, stamp: &Stamp, receipt: Receipt, now_ms: u64) {
        let producers = if stamp.digest.is_some() { &mut self.callers } else { &mut self.gateways };
        producers.record(stamp, receipt, now_ms);
        if let Some(invocation) = stamp.invocation {
            self.invocations.record(invocation, receipt, now_ms);
        }
    }

    pub fn inherit(&mut self, parent: Self) {
        self.callers.inherit(parent.callers);
        self.gateways.inherit(parent.gateways);
        self.invocations.inherit(parent.invocations);
    }

    /// Forgets what is older than the stated windows.
    pub fn expire(&mut self, now_ms: u64) {
        self.callers.expire(now_ms.saturating_sub(CALLER_WINDOW_MS));
        self.gateways.expire(now_ms.saturating_sub(GATEWAY_WINDOW_MS));
        self.invocations.expire(now_ms.saturating_sub(INVOCATION_WINDOW_MS));
    }

    /// The ledger for a snapshot of `shard` at log index `cut`. Applying the later entries to it
    /// restores what is left out.
    #[must_use]
    pub fn as_of(&self, shard: ShardId, cut: u64) -> Self {
        let keep = |receipt: &Receipt| receipt.shard != shard || receipt.index <= cut;
        Self {
            callers: self.callers.filtered(keep),
            gateways: self.gateways.filtered(keep),
            invocations: self.invocations.filtered(keep),
        }
    }
}
