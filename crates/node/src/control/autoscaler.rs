//! Splits and merges the shards of on-demand streams as their load asks.

use std::collections::HashMap;
use std::time::Duration;

use tristream_model::catalog::StreamCommand;
use tristream_model::scaling::Scaler;

use crate::node::Core;

const LOOKS_PER_PATIENCE: u64 = 20;
const SHORTEST_LOOK: Duration = Duration::from_millis(100);

pub(super) async fn run(node: &Core) {
    let rules = node.options.scaling;
    let mut scalers = HashMap::<u64, Scaler>::new();
    loop {
        tokio::time::sleep(Duration::from_millis(rules.patience_ms / LOOKS_PER_PATIENCE).max(SHORTEST_LOOK)).await;
        // A shard that did not report must not be taken for idle.
        let Ok(loads) = node.cluster.loads(None).await else { continue };
        let (catalog, mut earlier) = (node.catalog(), std::mem::take(&mut scalers));
        for stream in catalog.streams.values() {
            let scaler = scalers.entry(stream.id).or_insert(earlier.remove(&stream.id).unwrap_or_default());
            let steps = scaler.decide(stream, &loads, rules, node.uptime().as_millis() as u64);
            if steps.is_empty() {
                continue;
            }
            match node.commit_to(stream, StreamCommand::Reshard(steps.clone())).await {
                Ok(_) => tracing::info!(stream = stream.name, ?steps, "scaling a stream"),
                Err(refusal) => {
                    tracing::warn!(stream = stream.name, %refusal, "cannot scale a stream");
                    scalers.remove(&stream.id);
                }
            }
        }
    }
}
