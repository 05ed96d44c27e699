//! Starts and removes this node's shard replicas as the catalogue says.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use tokio::sync::{Semaphore, watch};
use tristream_model::catalog::Catalog;
use tristream_model::stream::Shard;
use tristream_model::{CONTROL_GROUP, GroupId};
use tristream_raft_log::raft::entry_id;

use super::checkpoints;
use crate::node::{Core, NodeError};
use crate::replica::{Replica, settle_doubt};
use crate::shard::{Applied, ShardMachine, ShardReplica};

const STARTS_AT_ONCE: usize = 64;

pub(super) struct Hosting {
    node: Arc<Core>,
    checkpoints: HashMap<GroupId, Applied>,
    /// The groups in the log, or being put there.
    stored: BTreeSet<GroupId>,
    starting: BTreeSet<GroupId>,
    /// Until the catalogue has caught up it may be replaying the creation of groups that were since
    /// removed, votes and all. Those must not come back to life.
    may_create: watch::Receiver<bool>,
}

impl Hosting {
    /// Also returns the switch that lets it create groups.
    pub async fn new(node: &Arc<Core>) -> (Self, watch::Sender<bool>) {
        let (switch, may_create) = watch::channel(false);
        let stored = node.log.groups().into_iter().filter(|group| *group != CONTROL_GROUP).collect();
        let checkpoints = checkpoints::load(node).await;
        (Self { node: node.clone(), checkpoints, stored, starting: BTreeSet::new(), may_create }, switch)
    }

    pub async fn run(mut self) -> Result<(), NodeError> {
        let node = self.node.clone();
        let (mut catalogs, turns) = (node.watch_catalog(), Semaphore::new(STARTS_AT_ONCE));
        let mut starts = FuturesUnordered::new();
        loop {
            let catalog = catalogs.borrow_and_update().clone();
            let may_create = *self.may_create.borrow_and_update();
            for (stream, shard) in hosted_shards(&catalog, &node) {
                let group = shard.group;
                if node.shard(group).is_none()
                    && (may_create || self.stored.contains(&group))
                    && self.starting.insert(group)
                {
                    self.stored.insert(group);
                    starts.push(start(&node, &turns, stream.clone(), shard.clone(), self.checkpoints.remove(&group)));
                }
            }
            self.remove_unlisted(&catalog);
            loop {
                tokio::select! {
                    Some(started) = starts.next() => {
                        self.starting.remove(&started?);
                        // A group that was dropped from the catalogue while it started can go now.
                        if starts.is_empty() { break }
                    }
                    _ = catalogs.changed() => break,
                    _ = self.may_create.changed(), if !may_create => break,
                }
            }
        }
    }

    /// Only a catalogue that has seen a group's creation can show that it was deleted.
    fn remove_unlisted(&mut self, catalog: &Catalog) {
        let listed: BTreeSet<GroupId> =
            catalog.streams.values().flat_map(|stream| &stream.shards).map(|shard| shard.group).collect();
        let is_gone = |group: &GroupId| !listed.contains(group) && !self.starting.contains(group);
        for group in self.stored.extract_if(..=catalog.cluster.last_group, is_gone) {
            self.checkpoints.remove(&group);
            let (node, shard) = (self.node.clone(), self.node.shards.write().remove(&group));
            self.node.spawn(async move {
                if let Some(shard) = shard {
                    shard.replica.stop().await;
                }
                Ok(node.log.remove_group(group).await?)
            });
        }
    }
}

/// The shards that have a replica on this node, with their streams' names.
pub(super) fn hosted_shards<'a>(catalog: &'a Catalog, node: &Core) -> Vec<(&'a Arc<str>, &'a Shard)> {
    let seat = catalog.cluster.members.iter().find(|(_, member)| member.node == node.id).map(|(seat, _)| seat);
    let shards = catalog.streams.iter().flat_map(|(name, stream)| stream.shards.iter().map(move |shard| (name, shard)));
    shards.filter(|(_, shard)| seat.is_some_and(|seat| shard.seats.contains(seat))).collect()
}

async fn start(
    node: &Core,
    turns: &Semaphore,
    stream: Arc<str>,
    shard: Shard,
    checkpoint: Option<Applied>,
) -> Result<GroupId, NodeError> {
    let (group, log) = (shard.group, node.log.group(shard.group));
    Box::pin(settle_doubt(&node.around, group, &log)).await?;
    let _turn = turns.acquire().await;
    // openraft would purge the log up to an applied entry that it lacks.
    let is_in_log = |applied: &Applied| applied.last.is_some_and(|last| log.id_at(last.index) == Some(entry_id(&last)));
    let machine = Arc::new(ShardMachine::new(shard.id, checkpoint.filter(is_in_log).unwrap_or_default()));
    let replica = Box::pin(Replica::start(&node.around, group, log, &shard.founders, machine.clone())).await?;
    node.shards.write().insert(group, Arc::new(ShardReplica::new(replica, machine, stream, shard.seats)));
    node.cluster.note_new_replica();
    Ok(group)
}
