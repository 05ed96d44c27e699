//! Which nodes hold a shard's replicas, and which of them should lead.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{GroupId, NodeId};

/// A lasting place in the cluster. A node that returns with an empty folder gets a new id and
/// takes over its predecessor's seat.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Seat(pub u16);

/// The node in a seat.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Member {
    pub node: NodeId,
    pub zone: String,
    /// Empty for a node that runs alone.
    pub peer_address: String,
}

/// One seat in each zone, in order of preference for leading. Consecutive groups take turns, so
/// that a stream's leaders are even over the zones, and stay so when any one zone is down.
pub fn place(group: GroupId, members: &BTreeMap<Seat, Member>) -> Vec<Seat> {
    let mut zones = BTreeMap::<&str, Vec<Seat>>::new();
    for (seat, member) in members {
        zones.entry(&member.zone).or_default().push(*seat);
    }
    let count = zones.len().max(1) as u64;
    let round = (group / count) as usize;
    let mut seats: Vec<Seat> = zones.values().map(|seats| seats[round % seats.len()]).collect();
    seats.rotate_left((group % count) as usize);
    if round % 2 == 1 && seats.len() > 2 {
        seats[1..].reverse();
    }
    seats
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn leaders_are_even_with_all_zones_and_with_one_down() {
        let member = |zone: &str| Member { node: 1, zone: zone.into(), peer_address: String::new() };
        let members = BTreeMap::from([(Seat(0), member("a")), (Seat(1), member("b")), (Seat(2), member("c"))]);
        let leaders = |down: Option<Seat>| {
            let mut counts = [0; 3];
            for group in 1..=60 {
                counts[usize::from(place(group, &members).into_iter().find(|seat| Some(*seat) != down).unwrap().0)] +=
                    1;
            }
            counts
        };
        assert_eq!(leaders(None), [20, 20, 20]);
        assert_eq!(leaders(Some(Seat(1))), [30, 0, 30]);
    }
}
