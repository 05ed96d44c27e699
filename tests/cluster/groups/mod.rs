//! Consumer groups: through the Rust client, the bare gRPC call and the command line.

mod command_line;
mod processors;
mod protocol;

use tristream_client::Client;
use tristream_client::v1::GroupShard;

use crate::harness::*;

/// Of the group `g` of the stream `s`.
async fn shards(client: &Client) -> Vec<GroupShard> {
    client.describe_group("s", "g").await.map(|group| group.shards).unwrap_or_default()
}

/// Waits until the members hold that many shards each, the fullest first.
async fn await_spread(client: &Client, wanted: &[usize]) {
    eventually(&format!("the members hold {wanted:?} shards"), async || {
        let mut owners: Vec<_> = shards(client).await.into_iter().map(|shard| shard.owner).collect();
        owners.retain(|owner| !owner.is_empty());
        owners.sort();
        let mut counts: Vec<_> = owners.chunk_by(PartialEq::eq).map(<[_]>::len).collect();
        counts.sort_by(|a, b| b.cmp(a));
        counts == wanted
    })
    .await;
}

async fn await_no_lag(client: &Client) {
    eventually("the group has caught up", async || {
        let shards = shards(client).await;
        !shards.is_empty() && shards.iter().all(|shard| shard.lag_ms == 0)
    })
    .await;
}
