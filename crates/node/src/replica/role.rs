//! A replica's vote, as the log store reports it, and so whether it leads.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use futures::FutureExt;
use futures::future::BoxFuture;
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, watch};
use tokio::time::Instant;
use tristream_model::placement::{ReplicaId, Seat, Seating, Slot, node_of};
use tristream_model::{CONTROL_GROUP, GroupId, NodeId};
use tristream_raft_log::raft::{Host, Vote};
use tristream_raft_log::{Body, Entry, EntryId, EntryKind};

use super::{Surroundings, repair};
use crate::shard::header_only;

#[derive(Debug, Clone, Copy)]
pub(crate) struct Allegiance {
    pub vote: Option<Vote>,
    /// When the vote last changed; `None` if that was before this process started.
    pub since: Option<Instant>,
    /// The term in which this replica leads.
    pub leads_in: Option<u64>,
}

impl Allegiance {
    /// The term and node voted for, which order as votes do.
    pub fn follows(&self) -> (u64, NodeId) {
        self.vote.map_or((0, 0), |vote| (vote.leader_id.term, node_of(vote.leader_id.node_id)))
    }
}

pub(crate) struct Role {
    pub around: Arc<Surroundings>,
    pub group: GroupId,
    pub id: ReplicaId,
    allegiance: watch::Sender<Allegiance>,
    /// Where the catalogue wants the group, and every seat that may hold it. Empty for the control
    /// group, which is on every node.
    placement: Mutex<(Vec<Slot>, Vec<Seat>)>,
    /// The last damaged entry that no peer could supply.
    pub(super) unrepaired: Mutex<Option<EntryId>>,
}

impl Role {
    pub fn new(around: Arc<Surroundings>, group: GroupId, id: ReplicaId) -> Self {
        let allegiance = watch::Sender::new(Allegiance { vote: None, since: None, leads_in: None });
        Self { around, group, id, allegiance, placement: Mutex::default(), unrepaired: Mutex::default() }
    }

    pub fn node(&self) -> NodeId {
        node_of(self.id)
    }

    /// Returns whether that is news.
    pub fn set_placement(&self, slots: &[Slot], holders: impl Iterator<Item = Seat>) -> bool {
        let placement = (slots.to_vec(), holders.collect::<Vec<_>>());
        std::mem::replace(&mut *self.placement.lock(), placement.clone()) != placement
    }

    pub fn placed_replicas(&self, seating: &Seating) -> Vec<ReplicaId> {
        seating.replicas_in(&self.placement.lock().0)
    }

    /// The other nodes that may have the group's entries.
    pub(super) fn other_holders(&self) -> Vec<NodeId> {
        let (seating, holders) = (self.around.cluster.seating(), self.placement.lock().1.clone());
        let holding = seating.members.iter().filter(|(seat, _)| holders.is_empty() || holders.contains(seat));
        holding.map(|(_, member)| member.node).filter(|node| *node != self.node()).collect()
    }

    /// A vote from before a restart makes no leader, even if it names this node.
    pub(super) fn restore(&self, vote: Option<Vote>) {
        self.allegiance.send_modify(|allegiance| allegiance.vote = vote);
    }

    pub(super) fn retire(&self) {
        self.allegiance.send_modify(|allegiance| allegiance.leads_in = None);
        self.around.cluster.claim(self.group, None);
    }

    pub fn allegiance(&self) -> Allegiance {
        *self.allegiance.borrow()
    }

    pub fn leads_in(&self) -> Option<u64> {
        self.allegiance.borrow().leads_in
    }

    /// Waits until this replica leads, and returns the term.
    pub async fn elected(&self) -> u64 {
        let mut allegiance = self.allegiance.subscribe();
        let leading = allegiance.wait_for(|allegiance| allegiance.leads_in.is_some()).await;
        leading.ok().and_then(|allegiance| allegiance.leads_in).unwrap_or_default()
    }

    pub async fn term_ended(&self, term: u64) {
        let _ = self.allegiance.subscribe().wait_for(|allegiance| allegiance.leads_in != Some(term)).await;
    }
}

impl Host for Role {
    fn vote_saved(&self, vote: &Vote) {
        let leads_in = (vote.committed && vote.leader_id.node_id == self.id).then_some(vote.leader_id.term);
        let before =
            self.allegiance.send_replace(Allegiance { vote: Some(*vote), since: Some(Instant::now()), leads_in });
        if leads_in.is_some() && leads_in != before.leads_in {
            self.around.leaderships_won.fetch_add(1, Ordering::Relaxed);
        }
        self.around.cluster.claim(self.group, leads_in);
    }

    fn fetch(&self, id: EntryId) -> BoxFuture<'_, io::Result<Body>> {
        repair::fetch(self, id).boxed()
    }

    fn for_apply(&self, entry: Entry) -> Entry {
        let has_records = self.group != CONTROL_GROUP && entry.kind == EntryKind::Normal;
        if has_records { Entry { body: header_only(&entry.body), ..entry } } else { entry }
    }

    fn cold_read_permit(&self) -> BoxFuture<'_, Option<OwnedSemaphorePermit>> {
        self.around.cold_reads.clone().acquire_owned().map(Result::ok).boxed()
    }
}
