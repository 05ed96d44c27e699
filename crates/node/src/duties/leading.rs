//! What a leader owes its group: the right members, and the right leader.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;
use std::time::Duration;

use openraft::{ChangeMembers, EmptyNode};
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout};
use tristream_model::{GroupId, NodeId};

use crate::messages::Standing;
use crate::node::Core;
use crate::replica::Replica;

const LOOK_EVERY: Duration = Duration::from_millis(500);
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
    AddLearner(NodeId),
    SetVoters(BTreeSet<NodeId>),
    RemoveLearners(BTreeSet<NodeId>),
    HandOver(NodeId),
}

/// A group as its leader sees it.
#[derive(Debug, Default)]
struct Roster {
    voters: BTreeSet<NodeId>,
    learners: BTreeSet<NodeId>,
    is_joint: bool,
    /// The members whose logs are level with the leader's.
    level: BTreeSet<NodeId>,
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

    /// A new node copies the log as a learner, and votes only once it is level.
    fn membership_change(&self, placement: &[NodeId]) -> Option<Change> {
        let wanted: BTreeSet<NodeId> = placement.iter().copied().collect();
        let strays = &self.learners - &wanted;
        if let Some(missing) = wanted.iter().find(|node| !self.voters.contains(node) && !self.learners.contains(node)) {
            Some(Change::AddLearner(*missing))
        } else if (self.is_joint || self.voters != wanted) && (&wanted - &self.voters).is_subset(&self.level) {
            Some(Change::SetVoters(wanted))
        } else {
            (!strays.is_empty()).then_some(Change::RemoveLearners(strays))
        }
    }

    /// The fittest node leads: one that is staying, then one that reaches the most others (which
    /// keeps every gateway in touch through a partial partition), then the preferred one.
    fn successor(&self, own: NodeId, placement: &[NodeId], standings: &[(NodeId, Standing)]) -> Option<Change> {
        let standing_of = |node: NodeId| standings.iter().find(|(up, _)| *up == node).map(|(_, standing)| standing);
        let fitness = |node: &NodeId| {
            let standing = standing_of(*node)?;
            let able =
                self.voters.contains(node) && self.level.contains(node) && standing.caught_up && !standing.leaving;
            let mutual = |other: &&NodeId| standing_of(**other).is_none_or(|theirs| theirs.reaches.contains(node));
            (able || *node == own).then(|| (standing.leaving, Reverse(standing.reaches.iter().filter(mutual).count())))
        };
        let (_, best) =
            placement.iter().filter_map(|node| Some((fitness(node)?, *node))).min_by_key(|(fitness, _)| *fitness)?;
        (best != own).then_some(Change::HandOver(best))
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
        for group in node.cluster.news.led_groups() {
            let Some(replica) = node.replica(group).filter(|_| !changing.contains(&group)) else { continue };
            let (roster, placement) = (Roster::of(&replica), node.placement(&catalog, group));
            // A catalogue that is still catching up may name nodes that were replaced long ago.
            let change = (own.caught_up && !own.leaving && placement.contains(&node.id))
                .then(|| roster.membership_change(&placement));
            let change =
                change.flatten().or_else(|| roster.successor(node.id, &placement, &standings).filter(|_| may_move));
            if let Some(change) = change.filter(|_| changes.len() < CHANGES_AT_ONCE) {
                changing.insert(group);
                changes.spawn(make(replica, change));
            }
        }
        let pause = if changes.is_empty() && !own.leaving { LOOK_EVERY } else { LOOK_WHILE_BUSY };
        let _ = timeout(pause, peers.changed()).await;
    }
}

/// A change that fails is simply decided on again.
async fn make(replica: Arc<Replica>, change: Change) -> GroupId {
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
    if replica.confirm_leadership().await.is_ok() {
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
        Standing { reaches: reaches.to_vec(), caught_up: true, leaving: false }
    }

    #[test]
    fn a_new_node_votes_only_once_it_is_level() {
        let mut roster = Roster { voters: [1, 2, 3].into(), level: [1, 2].into(), ..Roster::default() };
        assert_eq!(roster.membership_change(&[3, 1, 2]), None);
        assert_eq!(roster.membership_change(&[1, 2, 9]), Some(Change::AddLearner(9)));
        roster.learners.insert(9);
        assert_eq!(roster.membership_change(&[1, 2, 9]), None);
        roster.level.insert(9);
        assert_eq!(roster.membership_change(&[1, 2, 9]), Some(Change::SetVoters([1, 2, 9].into())));
        assert_eq!(roster.membership_change(&[1, 2, 3]), Some(Change::RemoveLearners([9].into())));
    }

    #[test]
    fn leadership_goes_home_unless_that_node_is_behind_or_half_cut_off() {
        let mut roster = Roster { voters: [1, 2, 3].into(), level: [1, 2, 3].into(), ..Roster::default() };
        let whole = [(1, standing(&[2, 3])), (2, standing(&[1, 3])), (3, standing(&[1, 2]))];
        assert_eq!(roster.successor(2, &[1, 2, 3], &whole), Some(Change::HandOver(1)));
        assert_eq!(roster.successor(1, &[1, 2, 3], &whole), None);
        let cut = [(1, standing(&[3])), (2, standing(&[3])), (3, standing(&[1, 2]))];
        assert_eq!(roster.successor(1, &[1, 2, 3], &[cut[0].clone(), cut[2].clone()]), Some(Change::HandOver(3)));
        assert_eq!(roster.successor(3, &[1, 2, 3], &cut), None);
        roster.level.remove(&1);
        assert_eq!(roster.successor(2, &[1, 2, 3], &whole), None);
    }
}
