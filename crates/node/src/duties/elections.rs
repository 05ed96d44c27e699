//! Starts elections in the groups that no node within reach claims to lead.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, timeout_at};
use tristream_model::placement::node_of;
use tristream_model::{GroupId, NodeId};

use crate::node::Core;
use crate::replica::Replica;

/// Each node waits this long for every better-placed one to win first.
const TURN: Duration = Duration::from_millis(700);
/// How long an election or a hand-over that is under way is left alone.
const SETTLING: Duration = Duration::from_millis(400);
const FIRST_RETRY: Duration = Duration::from_millis(10);
const SLOWEST_RETRY: Duration = Duration::from_millis(500);
/// Looking at every replica takes time, so news is gathered for this long.
const SHORTEST_PAUSE: Duration = Duration::from_millis(2);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

/// A group without a leader.
#[derive(Debug, Clone, Copy)]
struct Vacancy {
    since: Instant,
    campaigns: u32,
    last_campaign: Instant,
}

#[derive(Debug, Clone, Copy)]
struct Situation {
    /// How many nodes that are up should lead before this one.
    rank: u32,
    /// When the replica gave its vote, if the node that has it is up and so may yet claim the group.
    voted_for_live_node: Option<Instant>,
}

impl Vacancy {
    fn due(&self, situation: Situation) -> Instant {
        let mut due = self.since + TURN * situation.rank;
        if let Some(voted) = situation.voted_for_live_node {
            due = due.max(voted.max(self.since) + SETTLING + TURN * situation.rank);
        }
        if self.campaigns > 0 {
            let pause = (FIRST_RETRY * 2u32.pow(self.campaigns.min(10) - 1)).min(SLOWEST_RETRY);
            due = due.max(self.last_campaign + pause);
        }
        due
    }
}

pub(super) async fn run(node: Arc<Core>) {
    let (mut leaders, mut peers) = (node.cluster.watch_leaders(), node.cluster.watch_peers());
    let mut vacancies = HashMap::<GroupId, Vacancy>::new();
    loop {
        leaders.mark_unchanged();
        let mut earlier = std::mem::take(&mut vacancies);
        if peers.has_changed().unwrap_or(false) {
            peers.mark_unchanged();
            earlier.values_mut().for_each(|vacancy| vacancy.campaigns = 0);
        }
        let (now, catalog, standings) = (Instant::now(), node.catalog(), node.cluster.standings());
        let mut next_look = now + LONGEST_PAUSE;
        let up: Vec<NodeId> = standings.iter().map(|(id, _)| *id).collect();
        let staying = |id: &NodeId| standings.iter().any(|(up, standing)| up == id && !standing.leaving);
        let leaderless = node.all_replicas().into_iter().filter(|replica| !replica.is_led());
        for replica in leaderless.filter(|_| node.cluster.has_majority()) {
            let fresh = Vacancy { since: now, campaigns: 0, last_campaign: now };
            let vacancy = vacancies.entry(replica.group).or_insert(earlier.remove(&replica.group).unwrap_or(fresh));
            // A replica that has just started has not reported its voters yet. If it then saw no rivals,
            // all three would campaign at once.
            let voters = replica.voters();
            let rivals = node
                .placement(&catalog, &replica)
                .into_iter()
                .filter(|id| staying(&node_of(*id)) && (voters.is_empty() || voters.contains(id)));
            let rank = rivals.take_while(|id| *id != replica.role.id).count() as u32;
            let situation = Situation { rank, voted_for_live_node: voted_for_one_of(&replica, &up) };
            if vacancy.due(situation) <= now {
                (vacancy.campaigns, vacancy.last_campaign) = (vacancy.campaigns + 1, now);
                tokio::spawn(async move { replica.campaign().await });
            }
            next_look = next_look.min(vacancy.due(situation));
        }
        let effort = now.elapsed();
        if timeout_at(next_look, leaders.changed()).await.is_err() || now.elapsed() < SHORTEST_PAUSE + 4 * effort {
            tokio::time::sleep_until(now + SHORTEST_PAUSE + 4 * effort).await;
        }
    }
}

fn voted_for_one_of(replica: &Replica, nodes: &[NodeId]) -> Option<Instant> {
    let allegiance = replica.role.allegiance();
    allegiance.since.filter(|_| nodes.contains(&allegiance.follows().1))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_best_placed_survivor_of_a_dead_leader_campaigns_at_once() {
        let now = Instant::now();
        let vacancy = Vacancy { since: now, campaigns: 0, last_campaign: now };
        assert_eq!(vacancy.due(Situation { rank: 0, voted_for_live_node: None }), now);
        assert_eq!(vacancy.due(Situation { rank: 1, voted_for_live_node: None }), now + TURN);
        assert_eq!(vacancy.due(Situation { rank: 0, voted_for_live_node: Some(now) }), now + SETTLING);
        let tried_often = Vacancy { campaigns: 1_000, ..vacancy };
        assert_eq!(tried_often.due(Situation { rank: 0, voted_for_live_node: None }), now + SLOWEST_RETRY);
    }
}
