//! Brings a node that has just started up to date: its seat, the catalogue, then every shard.

use std::sync::atomic::Ordering;
use std::time::Duration;

use futures::StreamExt;
use tokio::sync::watch;
use tokio::time::Instant;
use tristream_model::catalog::Command;
use tristream_model::placement::Member;
use tristream_model::{CONTROL_GROUP, GroupId};

use super::hosting::hosted_shards;
use crate::cluster::Backoff;
use crate::messages::{Query, Refusal, Reply, Request};
use crate::node::{Core, NodeError};

const CHECKS_AT_ONCE: usize = 64;
const ASK_FOR: Duration = Duration::from_secs(10);

pub(super) async fn run(node: &Core, member: Member, may_create_groups: watch::Sender<bool>) -> Result<(), NodeError> {
    take_seat(node, member).await?;
    catch_up(node, vec![CONTROL_GROUP]).await;
    may_create_groups.send_replace(true);
    catch_up(node, hosted_groups(node)).await;
    node.cluster.change_standing(|standing| standing.caught_up = true);
    tracing::info!(zone = node.identity.read().zone, "ready");
    Ok(())
}

fn hosted_groups(node: &Core) -> Vec<GroupId> {
    hosted_shards(&node.catalog(), node).into_iter().map(|(_, shard)| shard.group).collect()
}

/// A node that lost its folder has a new id, and must be given its predecessor's seat.
async fn take_seat(node: &Core, member: Member) -> Result<(), NodeError> {
    loop {
        let deadline = Instant::now() + ASK_FOR;
        let Ok(Reply::Overview(overview)) =
            node.cluster.insist(CONTROL_GROUP, deadline, || Request::Query(Query::Overview)).await
        else {
            tracing::warn!("waiting for a majority of the zones");
            continue;
        };
        if overview.cluster.members.values().any(|seated| *seated == member) {
            return Ok(());
        }
        tracing::info!(
            zone = member.zone,
            "joining the cluster as a new node, to copy everything from the other zones"
        );
        let request = fastrand::u128(..);
        let join = || Request::Command { request, command: Box::new(Command::Join(member.clone())) };
        if let Err(Refusal::Failed(error)) = node.cluster.insist(CONTROL_GROUP, deadline, join).await {
            return Err(NodeError::Misconfigured(error.message));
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
            let caught_up = replica.voters().contains(&node.id) && replica.catch_up().await.is_ok();
            (!caught_up).then_some(group)
        };
        let checks = futures::stream::iter(behind).map(check).buffer_unordered(CHECKS_AT_ONCE);
        behind = checks.filter_map(std::future::ready).collect().await;
        if !behind.is_empty() {
            backoff.wait(&node.cluster, Instant::now() + ASK_FOR).await;
            let hosted: std::collections::HashSet<_> = hosted_groups(node).into_iter().collect();
            behind.retain(|group| *group == CONTROL_GROUP || hosted.contains(group));
        }
    }
}
