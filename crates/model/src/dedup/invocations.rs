//! Receipts by an AWS SDK's invocation id. Those ids carry no time, so one that has left the
//! window is taken for new, as it always is at AWS.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use super::Receipt;

pub const INVOCATION_WINDOW_MS: u64 = 300_000;
/// Calls that each shard remembers.
pub const MAX_INVOCATIONS: usize = 4096;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Invocation {
    /// Stands for the invocation id and the request's body together.
    #[serde(with = "postcard::fixint::le")]
    pub id: u128,
    /// The SDK says that this is not its first attempt.
    pub is_retry: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
struct Seen {
    invocation: Invocation,
    time_ms: u64,
    receipt: Receipt,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Invocations {
    /// Oldest first.
    seen: VecDeque<Seen>,
    /// While none of them is a retry, a first attempt needs no search.
    retries: usize,
}

impl Invocations {
    /// Two first attempts are two calls. A first attempt that its own retry overtook is a duplicate.
    pub fn receipts(&self, invocation: &Invocation) -> impl Iterator<Item = Receipt> {
        let searched = if invocation.is_retry || self.retries > 0 { self.seen.len() } else { 0 };
        let same =
            |seen: &&Seen| seen.invocation.id == invocation.id && (invocation.is_retry || seen.invocation.is_retry);
        self.seen.iter().take(searched).filter(same).map(|seen| seen.receipt)
    }

    pub fn record(&mut self, invocation: Invocation, receipt: Receipt, time_ms: u64) {
        if self.seen.len() == MAX_INVOCATIONS {
            self.forget_oldest();
        }
        self.retries += usize::from(invocation.is_retry);
        self.seen.push_back(Seen { invocation, time_ms, receipt });
    }

    pub fn inherit(&mut self, parent: Self) {
        let mut all: Vec<Seen> = std::mem::take(self).seen.into_iter().chain(parent.seen).collect();
        all.sort_by_key(|seen| (seen.time_ms, seen.receipt.shard, seen.receipt.index, seen.receipt.offset));
        all.dedup();
        all.into_iter().for_each(|seen| self.record(seen.invocation, seen.receipt, seen.time_ms));
    }

    pub fn expire(&mut self, before_ms: u64) {
        while self.seen.front().is_some_and(|seen| seen.time_ms < before_ms) {
            self.forget_oldest();
        }
        if self.seen.is_empty() {
            self.seen.shrink_to_fit();
        }
    }

    pub fn filtered(&self, keep: impl Fn(&Receipt) -> bool) -> Self {
        let seen: VecDeque<Seen> = self.seen.iter().filter(|seen| keep(&seen.receipt)).copied().collect();
        Self { retries: seen.iter().filter(|seen| seen.invocation.is_retry).count(), seen }
    }

    fn forget_oldest(&mut self) {
        self.retries -= usize::from(self.seen.pop_front().is_some_and(|seen| seen.invocation.is_retry));
    }
}
