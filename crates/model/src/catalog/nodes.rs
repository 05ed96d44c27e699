//! Nodes coming and going, and replicas moving between them.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::Catalog;
use crate::placement::{Placement, Seating, ZONES};
use crate::rebalance::Move;
use crate::{CONTROL_GROUP, GroupId, NodeId, Result};

impl Catalog {
    /// Every Raft group, the control group first.
    pub fn placements(&self) -> impl Iterator<Item = (GroupId, &Placement)> {
        let shards = self.streams.values().flat_map(|stream| &stream.shards);
        [(CONTROL_GROUP, &self.cluster.control)].into_iter().chain(shards.map(|shard| (shard.group, &shard.placement)))
    }

    /// False while a node that ran alone is still growing into three zones.
    pub fn is_in_every_zone(&self) -> bool {
        self.placements().all(|(_, placement)| placement.slots.len() == ZONES && placement.moving != Some(None))
    }

    pub(super) fn change_seating(&mut self, change: impl FnOnce(&mut Seating, &Self) -> Result<()>) -> Result<()> {
        let mut seating = Seating::clone(&self.cluster.seating);
        change(&mut seating, self)?;
        seating.revision = self.revision;
        self.cluster.seating = Arc::new(seating);
        Ok(())
    }

    pub(super) fn remove_node(&mut self, node: NodeId) -> Result<()> {
        self.change_seating(|seating, catalog| {
            seating.remove(node, |seat| {
                catalog.placements().filter(|(_, placement)| placement.slot_in(seat).is_some()).count()
            })
        })
    }

    pub(super) fn begin_moves(&mut self, moves: &[Move]) {
        let seating = self.cluster.seating.clone();
        let targets = moves.iter().map(|planned| (planned.group, planned.to)).collect();
        self.change_placements(&targets, |group, to, placement| placement.begin_move(group, *to, &seating));
    }

    /// A move counts as finished only if the group's voters were seen to be its present slots.
    pub(super) fn finish_moves(&mut self, voters: Vec<(GroupId, Vec<u64>)>) {
        let seating = self.cluster.seating.clone();
        self.change_placements(&voters.into_iter().collect(), |_, voters, placement| {
            if seating.replicas_in(&placement.slots) == *voters {
                placement.moving = None;
            }
        });
    }

    fn change_placements<T>(&mut self, of: &BTreeMap<GroupId, T>, change: impl Fn(GroupId, &T, &mut Placement)) {
        if let Some(with) = of.get(&CONTROL_GROUP) {
            change(CONTROL_GROUP, with, &mut self.cluster.control);
        }
        for stream in
            self.streams.values_mut().filter(|stream| stream.shards.iter().any(|shard| of.contains_key(&shard.group)))
        {
            let stream = Arc::make_mut(stream);
            stream.revision = self.revision;
            for shard in &mut stream.shards {
                if let Some(with) = of.get(&shard.group) {
                    change(shard.group, with, &mut shard.placement);
                }
            }
        }
    }
}
