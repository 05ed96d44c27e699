//! Plans the splits and merges that lead to a number of even shards.

use serde::{Deserialize, Serialize};

use crate::ShardId;
use crate::hash::HashRange;

/// A round's shards pause together, so rounds are kept small.
pub const MAX_STEPS_PER_ROUND: usize = 16;
/// But each round costs time in proportion to the whole stream, so a wide one has a quarter of its shards in a round, up to this.
const MAX_STEPS_PER_WIDE_ROUND: usize = 128;

/// Clients of AWS's API expect at most two parents and two children, so these are the only steps.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Step {
    /// `at` is the upper child's first hash key.
    Split {
        shard: ShardId,
        at: u128,
    },
    Merge {
        shard: ShardId,
        adjacent: ShardId,
    },
}

/// Steps that touch different shards and bring `ring` (open shards, by range) closer to `target`
/// even shards. None if it is there.
pub fn next_round(ring: &[(ShardId, HashRange)], target: u32) -> Vec<Step> {
    let borders: Vec<u128> = HashRange::even(target).map(|range| range.first).collect();
    let borders_within = |range: HashRange| {
        &borders[borders.partition_point(|at| *at <= range.first)..borders.partition_point(|at| *at <= range.last)]
    };
    let mut steps = Vec::new();
    let mut shards = ring.iter().copied().peekable();
    while let Some((shard, range)) = shards.next() {
        let within = borders_within(range);
        let stays_whole =
            |(_, next): &(ShardId, HashRange)| borders_within(HashRange { last: next.last, ..range }).is_empty();
        if !within.is_empty() {
            steps.push(Step::Split { shard, at: within[within.len() / 2] });
        } else if let Some((adjacent, _)) = shards.next_if(stays_whole) {
            steps.push(Step::Merge { shard, adjacent });
        }
    }
    // The oldest shards go first, which keeps the tree of generations shallow.
    steps.sort_by_key(|(Step::Split { shard, .. } | Step::Merge { shard, .. })| *shard);
    steps.truncate((ring.len() / 4).clamp(MAX_STEPS_PER_ROUND, MAX_STEPS_PER_WIDE_ROUND));
    steps
}
