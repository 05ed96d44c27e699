//! The watch on the disk, on the replicas, and on this node's place in the cluster.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use tokio::time::timeout;

use crate::folder::save_seating;
use crate::node::{Core, NodeError};
use crate::replica::drop_unrepaired;

const DISK_EVERY: Duration = Duration::from_millis(100);
const REPLICAS_EVERY: Duration = Duration::from_secs(2);

/// Puts are refused once free space falls below the reserve, so that votes, deletions and rewrites
/// always find room. Below half of it, this node takes no records from leaders either.
pub(super) async fn watch_disk(node: Arc<Core>) {
    let (mut appended, mut live_rate) = (0, 0.0);
    loop {
        let (fs, dir) = (node.options.file_system.clone(), node.options.data_dir.clone());
        if let Ok(Ok(available)) = node.options.blocking(move || fs.available_bytes(&dir)).await {
            let reserve = node.options.disk_reserve_bytes;
            let full = available < reserve;
            node.around.out_of_space.store(available < reserve / 2, Ordering::Relaxed);
            if full != node.cluster.news.standing().disk_full {
                node.cluster.change_standing(|standing| standing.disk_full = full);
                match full {
                    true => tracing::error!(
                        available,
                        reserve,
                        "the disk is nearly full; puts are refused until there is room"
                    ),
                    false => tracing::info!(available, "the disk has room again"),
                }
            }
        }
        tokio::time::sleep(DISK_EVERY).await;
        let before = std::mem::replace(&mut appended, node.log.stats().appended_bytes);
        live_rate = 0.8 * live_rate + 0.2 * (appended - before) as f64 / DISK_EVERY.as_secs_f64();
        node.around.pacer.note_live_rate(live_rate);
    }
}

pub(super) async fn watch_replicas(node: Arc<Core>) -> Result<(), NodeError> {
    loop {
        tokio::time::sleep(REPLICAS_EVERY).await;
        let now_ms = node.cluster.majority_ms().unwrap_or(0);
        node.all_shards().iter().for_each(|shard| shard.machine.state().contents.ledger.expire(now_ms));
        // A replica that has died would go on claiming its group, so the whole node gives way.
        for replica in node.all_replicas() {
            if let Err(fatal) = replica.metrics(|metrics| metrics.running_state.clone())
                && node.replica(replica.group).is_some_and(|running| Arc::ptr_eq(&running, &replica))
            {
                let _ = timeout(REPLICAS_EVERY, drop_unrepaired(&replica.role, &replica.log)).await;
                return Err(NodeError::raft(replica.group, fatal));
            }
        }
    }
}

pub(super) async fn watch_seating(node: Arc<Core>) -> Result<(), NodeError> {
    let mut seatings = node.cluster.watch_seating();
    loop {
        let seating = seatings.borrow_and_update().clone();
        if seating.retired.contains(&node.id) {
            return Err(NodeError::Retired);
        }
        if let Err(error) = save_seating(&node.log, &seating).await {
            tracing::warn!(%error, "cannot save the list of nodes; the next start relies on --join");
        }
        let _ = seatings.changed().await;
    }
}
