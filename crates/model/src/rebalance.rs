//! Plans the moves that give every group a replica in each zone, empty the draining nodes, and
//! even out each zone's nodes.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::placement::{Placement, Seat, Seating};
use crate::{CONTROL_GROUP, GroupId};

/// Copying is paced anyway, and small groups finish quickly.
const MAX_MOVES_UNDER_WAY: usize = 64;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Move {
    pub group: GroupId,
    /// The new seat of the group's replica in that seat's zone.
    pub to: Seat,
}

/// Replicas move only to the seats that are `up`.
pub fn plan(seating: &Seating, groups: &[(GroupId, &Placement)], up: &BTreeSet<Seat>) -> Vec<Move> {
    let mut busy: BTreeSet<GroupId> =
        groups.iter().filter(|(_, it)| it.moving.is_some()).map(|(group, _)| *group).collect();
    let mut moves = Vec::new();
    for (zone, active) in seating.active_seats() {
        let in_zone =
            |placement: &Placement| placement.slots.iter().position(|slot| seating.members[&slot.seat].zone == zone);
        // Leaders cost more than followers, so each kind is evened out by itself.
        for leaders in [true, false] {
            let of_kind = groups.iter().filter(|(_, placement)| (in_zone(placement) == Some(0)) == leaders);
            let seats: Vec<_> = of_kind.map(|(group, it)| (*group, in_zone(it).map(|at| it.slots[at].seat))).collect();
            let mut counts: BTreeMap<Seat, usize> =
                active.iter().filter(|seat| up.contains(seat)).map(|seat| (*seat, 0)).collect();
            for seat in seats.iter().filter(|(group, _)| *group != CONTROL_GROUP).filter_map(|(_, seat)| *seat) {
                counts.entry(seat).and_modify(|count| *count += 1);
            }
            // Without some slack, every deleted stream would set replicas moving.
            let slack = 1 + seats.len() / active.len() / 10;
            for (group, from) in seats {
                let Some((to, fewest)) =
                    counts.iter().map(|(seat, count)| (*seat, *count)).min_by_key(|(_, count)| *count)
                else {
                    break;
                };
                let must_move = from.is_none_or(|seat| seating.draining.contains(&seat));
                let crowded = from.filter(|seat| {
                    group != CONTROL_GROUP && counts.get(seat).is_some_and(|count| *count > fewest + slack)
                });
                if (must_move || crowded.is_some()) && busy.len() < MAX_MOVES_UNDER_WAY && busy.insert(group) {
                    moves.push(Move { group, to });
                    counts.insert(to, fewest + 1);
                    if let Some(count) = crowded.and_then(|seat| counts.get_mut(&seat)) {
                        *count -= 1;
                    }
                }
            }
        }
    }
    moves
}
