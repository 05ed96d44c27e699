//! What a leader owes its group: the right members, and the right leader.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;
use std::time::Duration;

use openraft::{ChangeMembers, EmptyNode};
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout};
use tristream_model::placement::{ReplicaId, node_of};
use tristream_model::{CONTROL_GROUP, GroupId, NodeId};

use crate::messages::Standing;
use crate::node::Core;
use crate::replica::Replica;

const LOOK_EVERY: Duration = Duration::from_millis(500);
/// A steady node that leads thousands of groups looks less often, since each look costs.
const LOOK_EVERY_PER_GROUP: Duration = Duration::from_millis(2);
const SLOWEST_LOOK: Duration = Duration::from_secs(3);
const LOOK_WHILE_BUSY: Duration = Duration::from_millis(20);
/// Nodes learn of a failure moments apart, and must not move leaders on a half-told story.
const STEADY_FOR: Duration = Duration::from_millis(1_200);
const CHANGES_AT_ONCE: usize = 128;
const MEMBERSHIP_DEADLINE: Duration = Duration::from_secs(10);
const LEAVING_DEADLINE: Duration = Duration::from_secs(10);
/// A replica this close to the leader's last entry counts as level: a round may be in flight.
const LEVEL_WITHIN_ENTRIES: u64 = 16;

#[derive(Debug, PartialEq)]
enum Change {
    AddLearner(ReplicaId),
    SetVoters(BTreeSet<ReplicaId>),
    RemoveLearners(BTreeSet<ReplicaId>),
    HandOver(ReplicaId),
}

/// A group as its leader sees it.
#[derive(Debug, Default)]
struct Roster {
    voters: BTreeSet<ReplicaId>,
    learners: BTreeSet<ReplicaId>,
    is_joint: bool,
    /// The members whose logs are level with the leader's.
    level: BTreeSet<ReplicaId>,
}

impl Roster {
    fn of(replica: &Replica) -> Self {
        replica.metrics(|metrics| {
            let membership = metrics.membership_config.membership();
            let last = metrics.last_log_index.unwrap_or(0);
            let matched = metrics
                .replication
                .iter()
                .flatten()
                .filter_map(|(node, matched)| Some((*node, matched.as_ref()?.index)));
            Self {
                voters: membership.voter_ids().collect(),
                learners: membership.non_write_voter_ids().collect(),
                is_joint: membership.get_joint_config().len() > 1,
                level: matched
                    .filter(|(_, index)| index + LEVEL_WITHIN_ENTRIES >= last)
                    .map(|(node, _)| node)
                    .collect(),
            }
        })
    }

    /// A new replica copies the log as a learner, and votes only once it is level. `followers` are
    /// the replicas that should learn for good.
    fn membership_change(&self, placement: &[ReplicaId], followers: &[ReplicaId]) -> Option<Change> {
        let wanted: BTreeSet<ReplicaId> = placement.iter().copied().collect();
        let is_missing = |id: &&ReplicaId| !self.voters.contains(id) && !self.learners.contains(id);
        let strays: BTreeSet<_> =
            self.learners.iter().copied().filter(|id| !wanted.contains(id) && !followers.contains(id)).collect();
        if let Some(missing) = placement.iter().chain(followers).find(is_missing) {
            Some(Change::AddLearner(*missing))
        } else if (self.is_joint || self.voters != wanted) && (&wanted - &self.voters).is_subset(&self.level) {
            Some(Change::SetVoters(wanted))
        } else {
            (!strays.is_empty()).then_some(Change::RemoveLearners(strays))
        }
    }

    /// The fittest replica leads: one whose node is staying, then one that reaches the most others
    /// (which keeps every gateway in touch through a partial partition), then the preferred one.
    fn successor(&self, own: ReplicaId, placement: &[ReplicaId], standings: &[(NodeId, Standing)]) -> Option<Change> {
        let standing_of = |node: NodeId| standings.iter().find(|(up, _)| *up == node).map(|(_, standing)| standing);
        let fitness = |id: &ReplicaId| {
            let standing = standing_of(node_of(*id))?;
            let able = self.voters.contains(id) && self.level.contains(id) && standing.caught_up && !standing.leaving;
            // A node that is not up, as seen from here, may yet reach the others, but it does not reach us.
            let mutual = |other: &&NodeId| {
                standing_of(**other).map_or(*id != own, |theirs| theirs.reaches.contains(&node_of(*id)))
            };
            (able || *id == own).then(|| (standing.leaving, Reverse(standing.reaches.iter().filter(mutual).count())))
        };
        let (_, best) =
            placement.iter().filter_map(|id| Some((fitness(id)?, *id))).min_by_key(|(fitness, _)| *fitness)?;
        (best != own).then_some(Change::HandOver(best))
    }

    /// A leader never votes itself out: it hands over, and its successor does that. If no voter
    /// stays that could succeed it, the new ones first vote beside it.
    fn keeping_leader(&self, own: ReplicaId, change: Change) -> Option<Change> {
        match change {
            Change::SetVoters(voters) if !voters.contains(&own) => {
                voters.is_disjoint(&self.voters).then(|| Change::SetVoters(&voters | &self.voters))
            }
            change => Some(change),
        }
    }
}

pub(super) async fn run(node: Arc<Core>) {
    let mut peers = node.cluster.watch_peers();
    let (mut changes, mut changing) = (JoinSet::<GroupId>::new(), HashSet::new());
    loop {
        while let Some(Ok(group)) = changes.try_join_next() {
            changing.remove(&group);
        }
        let (catalog, standings, own) = (node.catalog(), node.cluster.standings(), node.cluster.news.standing());
        let may_move = own.leaving || peers.borrow_and_update().elapsed() >= STEADY_FOR;
        let everyone: Vec<NodeId> = catalog.cluster.seating.members.values().map(|member| member.node).collect();
        let (mut is_waiting, led) = (false, node.cluster.news.led_groups());
        let idle_pause = (LOOK_EVERY_PER_GROUP * led.len() as u32).clamp(LOOK_EVERY, SLOWEST_LOOK);
        for group in led {
            let Some(replica) = node.replica(group).filter(|_| !changing.contains(&group)) else { continue };
            let (roster, placement, id) = (Roster::of(&replica), node.placement(&catalog, &replica), replica.role.id);
            let followers = if group == CONTROL_GROUP { &everyone[..] } else { &[] };
            let is_placed = placement.contains(&id);
            let change = roster.membership_change(&placement, followers).filter(|_| !own.leaving);
            let change = change.and_then(|change| roster.keeping_leader(id, change));
            let change =
                change.or_else(|| roster.successor(id, &placement, &standings).filter(|_| may_move || !is_placed));
            is_waiting |= placement.iter().any(|id| roster.learners.contains(id));
            if let Some(change) = change.filter(|_| changes.len() < CHANGES_AT_ONCE) {
                changing.insert(group);
                changes.spawn(make(node.clone(), catalog.revision, replica, change));
            }
        }
        let pause = match (changes.is_empty() && !own.leaving, is_waiting) {
            (false, _) => LOOK_WHILE_BUSY,
            (true, true) => LOOK_EVERY / 5,
            (true, false) if peers.borrow().elapsed() < SLOWEST_LOOK => LOOK_EVERY,
            (true, false) => idle_pause,
        };
        tokio::time::sleep(LOOK_WHILE_BUSY / 4).await;
        tokio::select! {
            _ = timeout(pause, peers.changed()) => {}
            () = node.replicas_changed.notified() => {}
        }
    }
}

/// A change that fails is simply decided on again.
async fn make(node: Arc<Core>, revision: u64, replica: Arc<Replica>, change: Change) -> GroupId {
    tracing::debug!(group = replica.group, ?change, "changing a group");
    let members = match change {
        Change::HandOver(successor) => {
            replica.hand_over(successor).await;
            return replica.group;
        }
        Change::AddLearner(node) => ChangeMembers::AddNodes([(node, EmptyNode::default())].into()),
        Change::SetVoters(voters) => ChangeMembers::ReplaceAllVoters(voters),
        Change::RemoveLearners(nodes) => ChangeMembers::RemoveNodes(nodes),
    };
    // An old catalogue may name replicas that have moved on since.
    let Some(control) = node.control() else { return replica.group };
    let is_current = control.catch_up().await.is_ok() && node.catalog().revision == revision;
    if is_current && replica.confirm_leadership().await.is_ok() {
        let _ = timeout(MEMBERSHIP_DEADLINE, replica.raft.change_membership(members, false)).await;
    }
    replica.group
}

/// Announces that the node is leaving, and waits until it leads nothing or nobody could take over.
pub(crate) async fn leave(node: &Core) {
    let cluster = &node.cluster;
    cluster.change_standing(|standing| standing.leaving = true);
    let deadline = Instant::now() + LEAVING_DEADLINE;
    let stays = |(_, standing): &(NodeId, Standing)| standing.caught_up && !standing.leaving;
    while !cluster.news.led_groups().is_empty() && cluster.standings().iter().any(stays) && Instant::now() < deadline {
        tokio::time::sleep(LOOK_WHILE_BUSY / 4).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn standing(reaches: &[NodeId]) -> Standing {
        Standing { reaches: reaches.to_vec(), caught_up: true, ..Standing::default() }
    }

    #[test]
    fn a_new_node_votes_only_once_it_is_level() {
        let mut roster = Roster { voters: [1, 2, 3].into(), level: [1, 2].into(), ..Roster::default() };
        assert_eq!(roster.membership_change(&[3, 1, 2], &[]), None);
        assert_eq!(roster.membership_change(&[1, 2, 9], &[]), Some(Change::AddLearner(9)));
        roster.learners.insert(9);
        assert_eq!(roster.membership_change(&[1, 2, 9], &[]), None);
        roster.level.insert(9);
        assert_eq!(roster.membership_change(&[1, 2, 9], &[]), Some(Change::SetVoters([1, 2, 9].into())));
        assert_eq!(roster.membership_change(&[1, 2, 3], &[]), Some(Change::RemoveLearners([9].into())));
    }

    #[test]
    fn a_lone_voter_that_must_move_first_gets_a_successor() {
        let set = |voters: &[ReplicaId]| Change::SetVoters(voters.iter().copied().collect());
        let mut roster = Roster { voters: [1].into(), ..Roster::default() };
        assert_eq!(roster.keeping_leader(1, set(&[9])), Some(set(&[1, 9])));
        roster.voters.insert(9);
        assert_eq!(roster.keeping_leader(1, set(&[9])), None);
        assert_eq!(roster.keeping_leader(9, set(&[9])), Some(set(&[9])));
    }

    const A: NodeId = 1 << 16;
    const B: NodeId = 2 << 16;
    const C: NodeId = 3 << 16;

    #[test]
    fn leadership_goes_home_unless_that_node_is_behind_or_half_cut_off() {
        let mut roster = Roster { voters: [A, B, C].into(), level: [A, B, C].into(), ..Roster::default() };
        let whole = [(A, standing(&[B, C])), (B, standing(&[A, C])), (C, standing(&[A, B]))];
        assert_eq!(roster.successor(B, &[A, B, C], &whole), Some(Change::HandOver(A)));
        assert_eq!(roster.successor(A, &[A, B, C], &whole), None);
        let cut = [(A, standing(&[C])), (B, standing(&[C])), (C, standing(&[A, B]))];
        assert_eq!(roster.successor(A, &[A, B, C], &[cut[0].clone(), cut[2].clone()]), Some(Change::HandOver(C)));
        assert_eq!(roster.successor(C, &[A, B, C], &cut), None);
        let a_cannot_call_b = [(B, standing(&[A, C])), (C, standing(&[A, B]))];
        assert_eq!(roster.successor(B, &[B, A, C], &a_cannot_call_b), Some(Change::HandOver(C)));
        roster.level.remove(&A);
        assert_eq!(roster.successor(B, &[A, B, C], &whole), None);
    }
}
