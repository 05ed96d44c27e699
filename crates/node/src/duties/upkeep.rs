//! Retention, and the watch on the disk and on the replicas' health.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures::StreamExt;
use tristream_model::stream::Stream;

use crate::node::{Core, NodeError};
use crate::shard::ShardReplica;

const RETENTION_EVERY: Duration = Duration::from_millis(250);
/// Cuts trail the horizon by this much, which covers a raise of retention that is being committed.
const GRACE_MS: u64 = 250;
const CUTS_AT_ONCE: usize = 4;
const HEALTH_EVERY: Duration = Duration::from_millis(200);
/// Looking at every replica is the costly part.
const REPLICAS_EVERY_NTH_LOOK: u32 = 10;
/// Puts are refused below this, so that votes, deletions and rewrites always find room.
const DISK_RESERVE_BYTES: u64 = 512 << 20;

/// Reads hide expired records at once, so the log is cut only every fiftieth of the retention.
fn cut_is_due(stream: &Stream, last_horizon_ms: Option<u64>, now_ms: u64) -> bool {
    let step_ms = (stream.retention_seconds * 1000 / 50).clamp(250, 300_000);
    let horizon_ms = stream.horizon_ms(now_ms);
    horizon_ms > stream.created_ms && last_horizon_ms.is_none_or(|last| horizon_ms >= last + step_ms)
}

pub(super) async fn enforce_retention(node: &Core) {
    let mut horizons = HashMap::<u64, u64>::new();
    loop {
        tokio::time::sleep(RETENTION_EVERY).await;
        let Some(now_ms) = node.cluster.majority_ms().map(|now_ms| now_ms.saturating_sub(GRACE_MS)) else { continue };
        let is_due = |stream: &Stream| cut_is_due(stream, horizons.get(&stream.id).copied(), now_ms);
        // A catalogue that has missed a raise of retention would cut what must be kept.
        let Some(control) = node.control().filter(|_| node.catalog().streams.values().any(|stream| is_due(stream)))
        else {
            continue;
        };
        if control.catch_up().await.is_err() {
            continue;
        }
        let catalog = node.catalog();
        let (mut cuts, mut next_horizons) = (Vec::new(), HashMap::new());
        for stream in catalog.streams.values() {
            let horizon_ms = stream.horizon_ms(now_ms);
            if is_due(stream) {
                cuts.extend(
                    stream
                        .shards
                        .iter()
                        .filter_map(|shard| node.shard(shard.group))
                        .map(|shard| cut(shard, horizon_ms)),
                );
                next_horizons.insert(stream.id, horizon_ms);
            } else if let Some(last) = horizons.get(&stream.id) {
                next_horizons.insert(stream.id, *last);
            }
        }
        horizons = next_horizons;
        futures::stream::iter(cuts).buffer_unordered(CUTS_AT_ONCE).count().await;
    }
}

async fn cut(shard: Arc<ShardReplica>, horizon_ms: u64) {
    if let Err(error) = shard.cut_expired(horizon_ms).await {
        tracing::debug!(stream = %shard.stream, shard = %shard.id, %error, "a retention cut is put off");
    }
}

pub(super) async fn watch_health(node: Arc<Core>) -> Result<(), NodeError> {
    for look in (0..REPLICAS_EVERY_NTH_LOOK).cycle() {
        tokio::time::sleep(HEALTH_EVERY).await;
        let available = node.log.stats().available_bytes;
        let full = available < DISK_RESERVE_BYTES;
        match (node.disk_full.swap(full, Ordering::Relaxed), full) {
            (false, true) => {
                tracing::error!(available, "the disk is nearly full; puts are refused until there is room")
            }
            (true, false) => tracing::info!(available, "the disk has room again"),
            _ => {}
        }
        if look > 0 {
            continue;
        }
        let now_ms = node.cluster.majority_ms().unwrap_or(0);
        node.all_shards().iter().for_each(|shard| shard.machine.state().contents.ledger.expire(now_ms));
        // A replica that has died would go on claiming its group, so the whole node gives way.
        for replica in node.all_replicas() {
            if let Err(fatal) = replica.metrics(|metrics| metrics.running_state.clone())
                && node.replica(replica.group).is_some()
            {
                return Err(NodeError::raft(replica.group, fatal));
            }
        }
    }
    Ok(())
}
