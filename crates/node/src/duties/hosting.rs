//! Starts and removes this node's shard replicas as the catalogue says. It runs only once the
//! catalogue has caught up: an old one could revive a replica whose votes are gone, or delete a live one.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use tokio::sync::Semaphore;
use tristream_model::catalog::Catalog;
use tristream_model::placement::{ReplicaId, Seating};
use tristream_model::stream::{Shard, Stream};
use tristream_model::{CONTROL_GROUP, GroupId};
use tristream_raft_log::raft::entry_id;

use super::checkpoints;
use crate::node::{Core, NodeError};
use crate::replica::{Replica, Role, settle_doubt};
use crate::shard::{Applied, ShardMachine, ShardReplica};

const STARTS_AT_ONCE: usize = 64;

/// A replica that this node should have.
pub(super) struct Hosted<'a> {
    stream: &'a Arc<str>,
    shard: &'a Shard,
    id: ReplicaId,
}

pub(super) fn hosted<'a>(catalog: &'a Catalog, node: &Core) -> BTreeMap<GroupId, Hosted<'a>> {
    hosted_of(catalog.streams.iter(), &catalog.cluster.seating, node)
}

fn hosted_of<'a>(
    streams: impl Iterator<Item = (&'a Arc<str>, &'a Arc<Stream>)>,
    seating: &Seating,
    node: &Core,
) -> BTreeMap<GroupId, Hosted<'a>> {
    let seat = seating.seat_of(node.id);
    let shards = streams.flat_map(|(name, stream)| stream.shards.iter().map(move |shard| (name, shard)));
    let here = |(stream, shard): (_, &'a Shard)| {
        Some((shard.group, Hosted { stream, shard, id: shard.placement.slot_in(seat?)?.replica_on(node.id) }))
    };
    shards.filter_map(here).collect()
}

/// The streams whose replicas are all as they should be, so that a change to one stream costs nothing for the others.
#[derive(Default)]
struct Settled {
    seating: Arc<Seating>,
    streams: BTreeMap<Arc<str>, Arc<Stream>>,
}

impl Settled {
    /// Forgets the streams that have changed, and returns their groups.
    fn unsettle(&mut self, catalog: &Catalog) -> Vec<GroupId> {
        let reseated = !Arc::ptr_eq(&self.seating, &catalog.cluster.seating);
        self.seating = catalog.cluster.seating.clone();
        let has_changed = |name: &Arc<str>, stream: &mut Arc<Stream>| {
            reseated || !catalog.streams.get(name).is_some_and(|now| Arc::ptr_eq(now, stream))
        };
        self.streams
            .extract_if(.., has_changed)
            .flat_map(|(_, stream)| groups_of(&stream).collect::<Vec<_>>())
            .collect()
    }
}

fn groups_of(stream: &Stream) -> impl Iterator<Item = GroupId> {
    stream.shards.iter().map(|shard| shard.group)
}

pub(super) async fn run(node: Arc<Core>) -> Result<(), NodeError> {
    let mut checkpoints: HashMap<GroupId, Applied> = checkpoints::load(&node).await;
    // The groups in the log, but for those of settled streams.
    let mut stored: BTreeSet<GroupId> = node.log.groups().into_iter().filter(|group| *group != CONTROL_GROUP).collect();
    let (mut catalogs, turns) = (node.watch_catalog(), Semaphore::new(STARTS_AT_ONCE));
    let (mut changes, mut changing) = (FuturesUnordered::new(), BTreeSet::new());
    let mut settled = Settled::default();
    loop {
        let catalog = catalogs.borrow_and_update().clone();
        if catalog.cluster.seating.seat_of(node.id).is_none() {
            // It was removed or replaced, and is about to stop. Its data is the operator's to delete.
            return Ok(());
        }
        stored.extend(settled.unsettle(&catalog).into_iter().filter(|group| node.shard(*group).is_some()));
        let unsettled: Vec<_> =
            catalog.streams.iter().filter(|(name, _)| !settled.streams.contains_key(*name)).collect();
        let hosted = hosted_of(unsettled.iter().copied(), &catalog.cluster.seating, &node);
        let is_unwanted = |group: &GroupId| match (hosted.get(group), node.shard(*group)) {
            (Some(wanted), Some(running)) => wanted.id != running.replica.role.id,
            (wanted, _) => wanted.is_none(),
        };
        let unwanted: Vec<_> = stored
            .extract_if(..=catalog.cluster.last_group, |group| !changing.contains(group) && is_unwanted(group))
            .collect();
        for group in unwanted {
            checkpoints.remove(&group);
            changing.insert(group);
            changes.push(remove(&node, group).boxed());
        }
        for (group, Hosted { stream, shard, id }) in hosted {
            let holders =
                shard.placement.slots.iter().copied().chain(shard.placement.moving.flatten()).map(|slot| slot.seat);
            if let Some(running) = node.shard(group) {
                if running.replica.role.set_placement(&shard.placement.slots, holders) {
                    node.replicas_changed.notify_one();
                }
            } else if changing.insert(group) {
                stored.insert(group);
                let role = Role::new(node.around.clone(), group, id);
                role.set_placement(&shard.placement.slots, holders);
                changes.push(
                    start(&node, &turns, role, stream.clone(), shard.clone(), checkpoints.remove(&group)).boxed(),
                );
            }
        }
        for (name, stream) in unsettled {
            if groups_of(stream).all(|group| !changing.contains(&group)) {
                groups_of(stream).for_each(|group| _ = stored.remove(&group));
                settled.streams.insert(name.clone(), stream.clone());
            }
        }
        // A replica that waits for a zone to come back must not keep the others from being looked at again.
        let mut look_again = std::pin::pin!(tokio::time::sleep(std::time::Duration::from_secs(1)));
        loop {
            tokio::select! {
                Some(changed) = changes.next() => {
                    changing.remove(&changed?);
                    if changes.is_empty() { break }
                }
                _ = catalogs.changed() => break,
                () = &mut look_again, if !changes.is_empty() => break,
            }
        }
    }
}

async fn start(
    node: &Core,
    turns: &Semaphore,
    role: Role,
    stream: Arc<str>,
    shard: Shard,
    checkpoint: Option<Applied>,
) -> Result<GroupId, NodeError> {
    let (group, log) = (shard.group, node.log.group(shard.group));
    Box::pin(settle_doubt(&role, &log)).await?;
    let _turn = turns.acquire().await;
    // openraft would purge the log up to an applied entry that it lacks.
    let is_in_log = |applied: &Applied| applied.last.is_some_and(|last| log.id_at(last.index) == Some(entry_id(&last)));
    let machine = Arc::new(ShardMachine::new(shard.id, checkpoint.filter(is_in_log).unwrap_or_default()));
    let replica = Box::pin(Replica::start(role, log, &shard.founders, machine.clone())).await?;
    node.shards.write().insert(group, Arc::new(ShardReplica::new(replica, machine, stream)));
    node.cluster.note_new_replica();
    Ok(group)
}

async fn remove(node: &Core, group: GroupId) -> Result<GroupId, NodeError> {
    let running = node.shards.write().remove(&group);
    if let Some(shard) = running {
        shard.replica.stop().await;
    }
    node.log.remove_group(group).await?;
    Ok(group)
}
