//! The positions that a subscription needs in order to resume.

use std::collections::BTreeMap;

use tristream_model::{Result, SequenceNumber, ShardId};
use tristream_proto::v1::Page;

/// The newest position of each shard. A parent's is dropped once all its children have had one,
/// so the set grows with the stream's width and not with its history.
#[derive(Debug, Default)]
pub(crate) struct Positions {
    newest: BTreeMap<ShardId, SequenceNumber>,
    /// Shards that were read to their ends, each with its children that have not begun.
    ended: BTreeMap<ShardId, Vec<ShardId>>,
}

impl Positions {
    /// Notes where a shard begins, unless it has begun already.
    pub fn begin(&mut self, position: SequenceNumber) {
        self.newest.entry(position.shard).or_insert(position);
    }

    pub fn advance(&mut self, page: &Page) -> Result<ShardId> {
        let position: SequenceNumber = page.continuation.parse()?;
        let shard = position.shard;
        if self.newest.insert(shard, position).is_none() {
            let superseded = |_: &ShardId, waiting: &mut Vec<ShardId>| {
                waiting.retain(|child| *child != shard);
                waiting.is_empty()
            };
            for (parent, _) in self.ended.extract_if(.., superseded) {
                self.newest.remove(&parent);
            }
        }
        if page.shard_ended && !self.ended.contains_key(&shard) {
            let mut children = page.child_shard_ids.iter().map(|id| id.parse()).collect::<Result<Vec<ShardId>>>()?;
            children.retain(|child| !self.newest.contains_key(child));
            self.ended.insert(shard, children);
        }
        Ok(shard)
    }

    pub fn iter(&self) -> impl Iterator<Item = SequenceNumber> {
        self.newest.values().copied()
    }
}

#[cfg(test)]
mod tests {
    use tristream_model::Position;

    use super::*;

    fn at(shard: u32, index: u64) -> SequenceNumber {
        SequenceNumber { stream: 1, shard: ShardId(shard), position: Position::before_entry(index) }
    }

    fn read(positions: &mut Positions, shard: u32, children: &[u32]) -> Vec<u32> {
        let page = Page {
            continuation: at(shard, 9).to_string(),
            shard_ended: !children.is_empty(),
            child_shard_ids: children.iter().map(|child| ShardId(*child).to_string()).collect(),
            ..Page::default()
        };
        positions.advance(&page).unwrap();
        positions.iter().map(|position| position.shard.0).collect()
    }

    #[test]
    fn a_parent_is_kept_until_all_its_children_have_begun() {
        let mut positions = Positions::default();
        assert_eq!(read(&mut positions, 0, &[1, 2]), [0]);
        assert_eq!(read(&mut positions, 1, &[3]), [0, 1]);
        assert_eq!(read(&mut positions, 2, &[3]), [1, 2]);
        assert_eq!(read(&mut positions, 3, &[]), [3]);
    }

    #[test]
    fn a_shard_that_expired_whole_is_kept_only_until_another_begins() {
        let mut positions = Positions::default();
        positions.advance(&Page { continuation: at(0, 9).to_string(), shard_ended: true, ..Page::default() }).unwrap();
        assert_eq!(positions.iter().collect::<Vec<_>>(), [at(0, 9)]);
        assert_eq!(read(&mut positions, 5, &[]), [5]);
    }

    #[test]
    fn a_new_connection_does_not_move_a_position() {
        let mut positions = Positions::default();
        read(&mut positions, 0, &[]);
        positions.begin(at(0, 50));
        assert_eq!(positions.iter().collect::<Vec<_>>(), [at(0, 9)]);
    }
}
