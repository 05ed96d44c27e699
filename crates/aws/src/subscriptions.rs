//! AWS's rule that a consumer has one subscription to a shard, as far as one gateway can hold it.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tristream_model::ShardId;

/// A subscription cannot be taken over until it is this old.
pub(crate) const PROTECTED_FOR: Duration = Duration::from_secs(5);

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct Slot {
    pub stream_id: u64,
    pub consumer: String,
    pub consumer_created_ms: u64,
    pub shard: ShardId,
}

#[derive(Default)]
pub(crate) struct Subscriptions {
    holders: Mutex<HashMap<Slot, (Instant, CancellationToken)>>,
}

/// The right to a slot, until it is dropped or taken over.
pub(crate) struct Hold {
    subscriptions: Arc<Subscriptions>,
    pub slot: Slot,
    pub taken_over: CancellationToken,
}

impl Subscriptions {
    /// `None` while the slot's holder is protected.
    pub fn claim(self: &Arc<Self>, slot: Slot, now: Instant) -> Option<Hold> {
        let mut holders = self.holders.lock();
        if holders.get(&slot).is_some_and(|(since, _)| now < *since + PROTECTED_FOR) {
            return None;
        }
        let taken_over = CancellationToken::new();
        if let Some((_, earlier)) = holders.insert(slot.clone(), (now, taken_over.clone())) {
            earlier.cancel();
        }
        Some(Hold { subscriptions: self.clone(), slot, taken_over })
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        let mut holders = self.subscriptions.holders.lock();
        if !self.taken_over.is_cancelled() {
            holders.remove(&self.slot);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_second_subscription_is_refused_at_first_and_takes_over_later() {
        let (subscriptions, start) = (Arc::new(Subscriptions::default()), Instant::now());
        let claim = |shard, seconds| {
            let slot = Slot { stream_id: 1, consumer: "c".into(), consumer_created_ms: 0, shard: ShardId(shard) };
            subscriptions.claim(slot, start + Duration::from_secs(seconds))
        };
        let first = claim(0, 0).unwrap();
        assert!(claim(0, 4).is_none() && claim(1, 4).is_some());
        let second = claim(0, 5).unwrap();
        assert!(first.taken_over.is_cancelled());
        drop(first);
        assert!(claim(0, 6).is_none(), "the end of the first does not free the second's slot");
        drop(second);
        assert!(subscriptions.holders.lock().is_empty());
    }
}
