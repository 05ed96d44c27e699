//! Bounds the records that a node's pipelines hold. Once they hold too much, each is kept to an equal
//! share, so that one whose destination is down takes nothing from the others.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use tristream_model::limits::MIB;

const NODE_BYTES: usize = 256 * MIB;

#[derive(Default)]
pub(crate) struct Budget {
    pipelines: AtomicUsize,
    held: AtomicUsize,
}

pub(crate) struct Share {
    budget: Arc<Budget>,
    held: AtomicUsize,
    /// The shards that hold any.
    holders: AtomicUsize,
}

/// What one shard holds.
pub(super) struct Held {
    share: Arc<Share>,
    bytes: usize,
}

impl Budget {
    pub fn share(self: &Arc<Self>) -> Arc<Share> {
        self.pipelines.fetch_add(1, Relaxed);
        Arc::new(Share { budget: self.clone(), held: 0.into(), holders: 0.into() })
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.budget.pipelines.fetch_sub(1, Relaxed);
    }
}

impl Held {
    pub fn new(share: Arc<Share>) -> Self {
        Self { share, bytes: 0 }
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn set(&mut self, bytes: usize) {
        let (old, share) = (std::mem::replace(&mut self.bytes, bytes), &self.share);
        share.budget.held.fetch_add(bytes.wrapping_sub(old), Relaxed);
        share.held.fetch_add(bytes.wrapping_sub(old), Relaxed);
        share.holders.fetch_add(usize::from(bytes > 0).wrapping_sub((old > 0).into()), Relaxed);
    }

    /// Whether the shard must deliver what it has before it reads more. Small holders go on, or one
    /// large batch on its way would make crumbs of all the others.
    pub fn is_too_much(&self) -> bool {
        let Share { budget, held, holders } = &*self.share;
        let allowed = NODE_BYTES / budget.pipelines.load(Relaxed).max(1);
        budget.held.load(Relaxed) > NODE_BYTES
            && held.load(Relaxed) > allowed
            && self.bytes > allowed / (2 * holders.load(Relaxed).max(1))
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        self.set(0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pipeline_that_holds_its_share_stops_its_large_holders_and_no_other_pipeline() {
        let budget = Arc::<Budget>::default();
        let (stuck, healthy) = (budget.share(), budget.share());
        let [mut large, mut small, mut other] = [stuck.clone(), stuck, healthy].map(Held::new);
        small.set(MIB);
        other.set(NODE_BYTES / 2);
        large.set(NODE_BYTES / 2);
        assert_eq!([&large, &small, &other].map(Held::is_too_much), [true, false, false]);
        drop(other);
        assert!(!large.is_too_much());
    }
}
