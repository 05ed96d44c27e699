//! Saves every shard's applied state in one file, so that a start replays only the log's tail.
//! The file is a cache: without it the replicas replay from their snapshots.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;
use tristream_model::{GroupId, encoding};

use crate::folder;
use crate::node::{Core, NodeError};
use crate::shard::Applied;

const FILE: &str = "checkpoints";
const LOOK_EVERY: Duration = Duration::from_millis(250);
const AT_LEAST_EVERY: Duration = Duration::from_secs(30);
/// A checkpoint is due after this much log, or after `COST_RATIO` times its own size if that is more.
const LOG_BYTES: u64 = 64 << 20;
const COST_RATIO: u64 = 32;

pub(super) async fn load(node: &Core) -> HashMap<GroupId, Applied> {
    let loaded = folder::load::<Vec<(GroupId, Applied)>>(&node.log, FILE).await;
    let loaded = loaded.inspect_err(|error| tracing::warn!(%error, "cannot read the checkpoints; replaying the log"));
    loaded.into_iter().flatten().flatten().collect()
}

/// Returns the file's size.
pub(crate) async fn save(node: &Core) -> Result<u64, NodeError> {
    // While the node is starting, the old file knows replicas that are not running yet.
    if !node.cluster.news.is_caught_up() {
        return Ok(0);
    }
    let shards = node.all_shards();
    let encoding = node.options.blocking(move || {
        let states: Vec<_> = shards.iter().map(|shard| (shard.replica.group, shard.machine.state().clone())).collect();
        encoding::encode(&states)
    });
    let bytes = encoding.await?;
    let size = bytes.len() as u64;
    // An entry can be applied before this node has synced it, and the file must not be ahead of the log.
    node.log.flush().await?;
    node.log.save_file(FILE, bytes).await?;
    Ok(size)
}

pub(super) async fn run(node: Arc<Core>) {
    let progress = || node.all_shards().iter().map(|shard| shard.machine.state().next_index()).sum::<u64>();
    let (mut saved_progress, mut saved_at_bytes, mut size) = (0, 0, 0);
    let mut looked = Instant::now();
    loop {
        let appended = node.log.stats().appended_bytes;
        let is_first = saved_progress == 0 && size == 0;
        if is_first
            || appended - saved_at_bytes >= LOG_BYTES.max(COST_RATIO * size)
            || looked.elapsed() >= AT_LEAST_EVERY
        {
            (looked, saved_at_bytes) = (Instant::now(), appended);
            let now = progress();
            if std::mem::replace(&mut saved_progress, now) != now {
                size = save(&node)
                    .await
                    .inspect_err(|error| tracing::warn!(%error, "cannot save the checkpoints"))
                    .unwrap_or(size);
            }
        }
        tokio::time::sleep(LOOK_EVERY).await;
    }
}
