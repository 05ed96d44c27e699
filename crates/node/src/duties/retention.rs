//! Has each shard replica cut off what has expired.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use tristream_model::stream::Stream;

use crate::node::Core;
use crate::shard::ShardReplica;

const RETENTION_EVERY: Duration = Duration::from_millis(250);
/// Cuts trail the horizon by this much, which covers a raise of retention that is being committed.
const GRACE_MS: u64 = 250;
const CUTS_AT_ONCE: usize = 4;

/// Reads hide expired records at once, so the log is cut only every fiftieth of the retention.
fn cut_is_due(stream: &Stream, last_horizon_ms: Option<u64>, now_ms: u64) -> bool {
    let step_ms = (stream.retention_seconds * 1000 / 50).clamp(250, 300_000);
    let horizon_ms = stream.horizon_ms(now_ms);
    horizon_ms > stream.created_ms && last_horizon_ms.is_none_or(|last| horizon_ms >= last + step_ms)
}

pub(super) async fn run(node: Arc<Core>) {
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
