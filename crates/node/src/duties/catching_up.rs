//! Brings a node that has just started up to date: its seat, the catalogue, then every shard.

use std::sync::atomic::Ordering;
use std::time::Duration;

use futures::StreamExt;
use tokio::time::Instant;
use tristream_model::catalog::Command;
use tristream_model::placement::Member;
use tristream_model::{CONTROL_GROUP, GroupId};

use super::hosting::hosted;
use crate::cluster::Backoff;
use crate::folder::Folder;
use crate::messages::{Query, Refusal, Reply, Request};
use crate::node::{Core, NodeError};

const CHECKS_AT_ONCE: usize = 64;
const ASK_FOR: Duration = Duration::from_secs(10);

pub(super) async fn with_catalog(node: &Core, member: Member) -> Result<(), NodeError> {
    take_seat(node, member).await?;
    catch_up(node, vec![CONTROL_GROUP]).await;
    Folder::new(&node.options).discard_set_aside(&node.options).await?;
    let catalog = node.catalog();
    let mut encrypted = catalog.streams.values().filter(|stream| stream.data_key.is_some());
    if let Some(error) = encrypted.find_map(|stream| node.data_key(stream).err()) {
        tracing::error!("{error}");
    }
    Ok(())
}

pub(super) async fn with_shards(node: &Core) {
    catch_up(node, hosted(&node.catalog(), node).into_keys().collect()).await;
    node.cluster.change_standing(|standing| standing.caught_up = true);
    tracing::info!(zone = node.identity.read().zone, "this node has caught up");
}

/// A node needs the catalogue's consent if it is new, has lost its folder, or has a new address.
async fn take_seat(node: &Core, member: Member) -> Result<(), NodeError> {
    loop {
        let deadline = Instant::now() + ASK_FOR;
        let Ok(Reply::Overview(overview)) =
            node.cluster.insist(CONTROL_GROUP, deadline, || Request::Query(Query::Overview)).await
        else {
            tracing::warn!("waiting for a majority of the zones");
            continue;
        };
        if overview.cluster.seating.members.values().any(|seated| *seated == member) {
            return Ok(());
        }
        tracing::info!(zone = member.zone, address = member.peer_address, "joining the cluster");
        let request = fastrand::u128(..);
        let join = || Request::Command {
            id: request,
            request: Default::default(),
            command: Box::new(Command::Join(member.clone())),
        };
        if let Err(Refusal::Failed(error)) = node.cluster.insist(CONTROL_GROUP, deadline, join).await {
            if !error.kind.is_transient() {
                return Err(NodeError::Misconfigured(error.message));
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }
}

/// Returns when each group's replica votes and has applied all that was committed. Asking the
/// leader also wakes a quiet group, whose commit index a restarted replica would never learn.
async fn catch_up(node: &Core, mut behind: Vec<GroupId>) {
    let mut backoff = Backoff::default();
    loop {
        node.replicas_behind.store(behind.len() as u32, Ordering::Relaxed);
        if behind.is_empty() {
            return;
        }
        let check = |group: GroupId| async move {
            let Some(replica) = node.replica(group) else { return Some(group) };
            let is_wanted = node.placement(&node.catalog(), &replica).contains(&replica.role.id);
            let caught_up =
                (!is_wanted || replica.voters().contains(&replica.role.id)) && replica.catch_up().await.is_ok();
            (!caught_up).then_some(group)
        };
        let checks = futures::stream::iter(behind).map(check).buffer_unordered(CHECKS_AT_ONCE);
        behind = checks.filter_map(std::future::ready).collect().await;
        if !behind.is_empty() {
            backoff.wait(&node.cluster, Instant::now() + ASK_FOR).await;
            let catalog = node.catalog();
            let hosted = hosted(&catalog, node);
            behind.retain(|group| *group == CONTROL_GROUP || hosted.contains_key(group));
        }
    }
}
