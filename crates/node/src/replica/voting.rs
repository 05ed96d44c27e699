//! Elections without timers. Liveness between nodes takes the place of openraft's leader lease:
//! a replica stands by a leader that claims the group, and drops one that is gone at once.

use std::sync::Arc;
use std::time::Duration;

use openraft::raft::{TransferLeaderRequest, VoteRequest};
use tokio::time::timeout;
use tristream_model::NodeId;
use tristream_model::placement::{ReplicaId, node_of};
use tristream_raft_log::raft::TypeConfig;

use super::{LEASE, Replica, stopped};
use crate::messages::{Answer, Refusal, Reply};

/// A new leader's claim takes a moment to spread; until then its lease protects it.
const CLAIM_DELAY: Duration = Duration::from_millis(500);
const STAND_IN_PAUSES: [Duration; 3] = [Duration::from_millis(5), Duration::from_millis(20), Duration::from_millis(50)];

impl Replica {
    /// Whether a node within reach leads the group, under this replica's vote or a later one.
    pub fn is_led(&self) -> bool {
        self.role.around.cluster.claim_on(self.group) >= Some(self.role.allegiance().follows())
    }

    /// Starts an election. The pre-vote makes this harmless if the others still have a leader.
    pub async fn campaign(&self) {
        self.lift_lease().await;
        let _ = self.raft.trigger().elect(true).await;
    }

    /// Hands leadership to `successor`, and returns when this node's term has ended.
    pub async fn hand_over(&self, successor: ReplicaId) {
        let Some(term) = self.role.leads_in() else { return };
        let _ = self.raft.trigger().transfer_leader(successor).await;
        if timeout(LEASE, self.role.term_ended(term)).await.is_err() {
            // The successor did not take over, and openraft refuses writes until there is a new term.
            self.raft.runtime_config().elect(true);
            self.role.term_ended(term).await;
            self.raft.runtime_config().elect(false);
        }
    }

    pub(super) async fn answer_pre_vote(&self, request: VoteRequest<TypeConfig>, follows: (u64, NodeId)) -> Answer {
        let candidate = node_of(request.vote.leader_id.node_id);
        let claim = self.role.around.cluster.claim_on(self.group);
        if self.is_led() && claim.is_some_and(|claim| claim >= follows && claim.1 != candidate) {
            return Err(Refusal::Busy);
        }
        self.lift_lease().await;
        let candidates_log = request.last_log_id;
        let response = self.raft.pre_vote(request).await.map_err(stopped)?;
        // The candidate cannot win without us, and waiting for our own turn would only add delay.
        let in_election = self.role.allegiance().since.is_some_and(|since| since.elapsed() < CLAIM_DELAY);
        if response.last_log_id > candidates_log && !(in_election && self.follows_a_live_node()) {
            let _ = self.raft.trigger().elect(true).await;
        }
        Ok(Reply::Voted(response))
    }

    pub(super) async fn answer_vote(self: &Arc<Self>, request: VoteRequest<TypeConfig>) -> Answer {
        if !self.is_led() {
            self.lift_lease().await;
        }
        let candidates_log = request.last_log_id;
        let response = self.raft.vote(request).await.map_err(stopped)?;
        if response.last_log_id > candidates_log {
            tokio::spawn(self.clone().stand_in());
        }
        Ok(Reply::Voted(response))
    }

    /// A dead leader's last entry can arrive between the pre-vote and the vote, and cost the candidate its
    /// election. The first campaign may only teach this replica the candidate's term.
    async fn stand_in(self: Arc<Self>) {
        for pause in STAND_IN_PAUSES {
            tokio::time::sleep(pause).await;
            if self.is_led() {
                return;
            }
            self.campaign().await;
        }
    }

    fn follows_a_live_node(&self) -> bool {
        let (around, (_, followed)) = (&self.role.around, self.role.allegiance().follows());
        followed == self.role.node() || around.cluster.link(followed).is_some()
    }

    /// A transfer from the old leader to itself only ends this replica's lease on it. That is safe
    /// because no read ever relies on a lease.
    async fn lift_lease(&self) {
        let allegiance = self.role.allegiance();
        let Some(vote) = allegiance.vote.filter(|vote| vote.committed) else { return };
        let leader = vote.leader_id.node_id;
        let just_elected = allegiance.since.is_some_and(|since| since.elapsed() < CLAIM_DELAY);
        if leader != self.role.id && !(just_elected && self.follows_a_live_node()) {
            let _ = self.raft.handle_transfer_leader(TransferLeaderRequest::new(vote, leader, None)).await;
        }
    }
}
