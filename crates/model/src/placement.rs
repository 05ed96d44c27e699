//! Which nodes make up the cluster, which of them hold a shard's replicas, and which should lead.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::{CONTROL_GROUP, Error, ErrorKind, GroupId, NodeId, Result};

pub const ZONES: usize = 3;
pub const MAX_NODES: usize = 96;
/// A node's id leaves these bits clear, for [`Slot::replica_on`].
pub const TENURE_BITS: u64 = 0xffff;

/// A lasting place in the cluster. A node that returns with an empty folder gets a new id and
/// takes over its predecessor's seat.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Seat(pub u32);

/// The node in a seat.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Member {
    pub node: NodeId,
    pub zone: String,
    /// Empty for a node that runs alone.
    pub peer_address: String,
}

/// A replica's id in its Raft group.
pub type ReplicaId = u64;

pub fn node_of(replica: ReplicaId) -> NodeId {
    replica & !TENURE_BITS
}

/// Where one replica of a shard belongs.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Slot {
    pub seat: Seat,
    /// Rises with each move of the shard. A replica that moves away loses its votes, so one that
    /// comes back to the same node must not have the same id.
    pub tenure: u16,
}

impl Slot {
    pub fn replica_on(self, node: NodeId) -> ReplicaId {
        node | u64::from(self.tenure)
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Seating {
    /// The catalogue's log index at the last change.
    pub revision: u64,
    pub members: BTreeMap<Seat, Member>,
    /// Their replicas are moving to the other nodes of their zones.
    pub draining: BTreeSet<Seat>,
    /// Ids that lost their seats. Such a node must never come back with its old votes.
    pub retired: BTreeSet<NodeId>,
    next_seat: u32,
}

impl Seating {
    pub fn founded(founders: &[Member]) -> Self {
        let members: BTreeMap<_, _> = (0..).map(Seat).zip(founders.iter().cloned()).collect();
        Self { next_seat: members.len() as u32, members, ..Self::default() }
    }

    pub fn seat_of(&self, node: NodeId) -> Option<Seat> {
        self.members.iter().find(|(_, member)| member.node == node).map(|(seat, _)| *seat)
    }

    /// The seats that take replicas, by zone.
    pub fn active_seats(&self) -> BTreeMap<&str, Vec<Seat>> {
        let mut zones = BTreeMap::<&str, Vec<Seat>>::new();
        for (seat, member) in self.members.iter().filter(|(seat, _)| !self.draining.contains(seat)) {
            zones.entry(&member.zone).or_default().push(*seat);
        }
        zones
    }

    pub fn replicas_in(&self, slots: &[Slot]) -> Vec<ReplicaId> {
        slots.iter().filter_map(|slot| Some(slot.replica_on(self.members.get(&slot.seat)?.node))).collect()
    }

    /// One slot in each zone, in order of preference for leading. Consecutive groups take turns, so
    /// that a stream's leaders are even over the zones, and stay so when any one zone is down.
    pub fn place(&self, group: GroupId) -> Vec<Slot> {
        let zones = self.active_seats();
        let round = (group / zones.len().max(1) as u64) as usize;
        let mut slots: Vec<_> =
            zones.values().map(|seats| Slot { seat: seats[round % seats.len()], tenure: 0 }).collect();
        self.order_by_preference(group, &mut slots);
        slots
    }

    pub fn order_by_preference(&self, group: GroupId, slots: &mut [Slot]) {
        let count = slots.len().max(1) as u64;
        slots.sort_by_key(|slot| self.members.get(&slot.seat).map(|member| &member.zone));
        slots.rotate_left((group % count) as usize);
        if group / count % 2 == 1 && slots.len() > 2 {
            slots[1..].reverse();
        }
    }

    /// Seats a node: where it sat before, in the place of the node that had its address, or anew.
    pub(crate) fn join(&mut self, joining: Member) -> Result<()> {
        if self.retired.contains(&joining.node) {
            return Err(conflict(
                "this node was removed or replaced; empty its data folder to join as a new one".into(),
            ));
        }
        let at_address = self.members.iter().find(|(_, member)| member.peer_address == joining.peer_address);
        let Some(seat) = self.seat_of(joining.node).or(at_address.map(|(seat, _)| *seat)) else {
            return self.add(joining);
        };
        let Some(member) = self.members.get_mut(&seat) else { return Ok(()) };
        // A node that ran alone has had no zone to speak of.
        if member.zone != joining.zone && !member.peer_address.is_empty() {
            let Member { zone, peer_address, .. } = member;
            return Err(conflict(format!(
                "the node at {peer_address} belongs in zone {zone}; start it with --zone {zone}"
            )));
        }
        let predecessor = std::mem::replace(member, joining).node;
        self.retired.extend(Some(predecessor).filter(|node| *node != member.node));
        Ok(())
    }

    fn add(&mut self, joining: Member) -> Result<()> {
        let zones: Vec<&str> = self.active_seats().into_keys().collect();
        if self.members.values().any(|member| member.peer_address.is_empty()) {
            return Err(Error::unavailable("the first node has not announced its zone yet"));
        }
        if zones.len() >= ZONES && !zones.contains(&joining.zone.as_str()) {
            return Err(conflict(format!("the cluster's zones are {}; give one of them as --zone", zones.join(", "))));
        }
        if self.members.len() >= MAX_NODES {
            return Err(Error::new(
                ErrorKind::LimitExceeded,
                format!("the cluster has reached the limit of {MAX_NODES} nodes"),
            ));
        }
        self.members.insert(Seat(self.next_seat), joining);
        self.next_seat += 1;
        Ok(())
    }

    pub(crate) fn drain(&mut self, node: NodeId, draining: bool) -> Result<()> {
        let seat = self.known_seat(node)?;
        let zone = &self.members[&seat].zone;
        if !draining {
            self.draining.remove(&seat);
        } else if self.active_seats().get(zone.as_str()).is_some_and(|seats| *seats == [seat]) {
            return Err(conflict(format!(
                "node {node:016x} is the last of zone {zone}; add another node to that zone first"
            )));
        } else {
            self.draining.insert(seat);
        }
        Ok(())
    }

    /// `holds` counts the replicas in a seat.
    pub(crate) fn remove(&mut self, node: NodeId, holds: impl Fn(Seat) -> usize) -> Result<()> {
        let seat = self.known_seat(node)?;
        if !self.draining.contains(&seat) {
            return Err(conflict(format!("node {node:016x} is in service; drain it first")));
        }
        if let replicas @ 1.. = holds(seat) {
            return Err(conflict(format!(
                "node {node:016x} still holds {replicas} replicas; wait until it is drained"
            )));
        }
        self.members.remove(&seat);
        self.draining.remove(&seat);
        self.retired.insert(node);
        Ok(())
    }

    fn known_seat(&self, node: NodeId) -> Result<Seat> {
        self.seat_of(node)
            .ok_or_else(|| Error::new(ErrorKind::NotFound, format!("the cluster has no node {node:016x}")))
    }
}

fn conflict(message: String) -> Error {
    Error::new(ErrorKind::Conflict, message)
}

/// A group's replicas, and the one move that it may have under way.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Placement {
    /// One in each zone, the preferred leader first.
    pub slots: Vec<Slot>,
    /// Set until the group's voters are exactly `slots`. It holds the slot that is being given up, if any.
    pub moving: Option<Option<Slot>>,
}

impl Placement {
    /// The slot in `seat`, even if it is being given up.
    pub fn slot_in(&self, seat: Seat) -> Option<Slot> {
        self.slots.iter().copied().chain(self.moving.flatten()).find(|slot| slot.seat == seat)
    }

    /// Puts the replica of `to`'s zone in that seat. Nothing changes if it cannot.
    pub(crate) fn begin_move(&mut self, group: GroupId, to: Seat, seating: &Seating) {
        let zone_of = |seat| seating.members.get(&seat).map(|member| &member.zone);
        let newest = self.slots.iter().map(|slot| slot.tenure).max().unwrap_or(0);
        let tenure = if group == CONTROL_GROUP { 0 } else { newest.wrapping_add(1) };
        if self.moving.is_some()
            || self.slot_in(to).is_some()
            || zone_of(to).is_none()
            || seating.draining.contains(&to)
        {
            return;
        }
        let same_zone = self.slots.iter().position(|slot| zone_of(slot.seat) == zone_of(to));
        self.moving = Some(same_zone.map(|at| self.slots.remove(at)));
        self.slots.push(Slot { seat: to, tenure });
        seating.order_by_preference(group, &mut self.slots);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn leaders_are_even_with_all_zones_and_with_one_down() {
        let seating = Seating::founded(&["a", "b", "c"].map(|zone| Member {
            node: 0,
            zone: zone.into(),
            peer_address: zone.into(),
        }));
        let leaders = |down: Option<Seat>| {
            let mut counts = [0; 3];
            for group in 1..=60 {
                counts
                    [seating.place(group).into_iter().find(|slot| Some(slot.seat) != down).unwrap().seat.0 as usize] +=
                    1;
            }
            counts
        };
        assert_eq!(leaders(None), [20, 20, 20]);
        assert_eq!(leaders(Some(Seat(1))), [30, 0, 30]);
    }
}
