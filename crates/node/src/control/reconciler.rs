//! Carries out what the catalogue intends: resharding, deletion, and the expiry of closed shards.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use futures::future::try_join_all;
use futures::stream::FuturesUnordered;
use futures::{StreamExt, TryStreamExt};
use tokio::time::Instant;
use tristream_model::GroupId;
use tristream_model::catalog::{Closed, StreamCommand};
use tristream_model::stream::{Shard, ShardState, Status, Stream};

use crate::messages::{Answer, Inheritance, Refusal, Reply, Request};
use crate::node::Core;

const LOOK_EVERY: Duration = Duration::from_secs(1);
/// After this long on one shard, the work starts over from the newest catalogue.
const STEP_DEADLINE: Duration = Duration::from_secs(5);
const RETRY_PAUSE: Duration = Duration::from_millis(100);
const SEALS_AT_ONCE: usize = 128;

pub(super) async fn run(node: &Core) {
    let mut catalogs = node.watch_catalog();
    let (mut busy, mut working) = (HashSet::new(), FuturesUnordered::new());
    loop {
        let catalog = catalogs.borrow_and_update().clone();
        let now_ms = node.cluster.majority_ms().unwrap_or(0);
        for stream in catalog.streams.values() {
            let horizon_ms = stream.horizon_ms(now_ms);
            let has_expired = |shard: &Shard| shard.closed_ms().is_some_and(|closed| closed < horizon_ms);
            if (stream.status() != Status::Active || stream.shards.iter().any(has_expired)) && busy.insert(stream.id) {
                working.push(advance(node, stream.clone(), now_ms));
            }
        }
        tokio::select! {
            Some(id) = working.next() => drop(busy.remove(&id)),
            _ = catalogs.changed() => {}
            () = tokio::time::sleep(LOOK_EVERY) => {}
        }
    }
}

/// Takes the stream one command further, and returns its id.
async fn advance(node: &Core, stream: Arc<Stream>, now_ms: u64) -> u64 {
    let step = async {
        let command = match stream.status() {
            Status::Active => StreamCommand::ExpireShards { now_ms },
            Status::Updating => StreamCommand::FinishRound(reshard(node, &stream).await?),
            Status::Deleting => {
                // Sealed first, so that no gateway with an old description can still get a write acknowledged.
                let unsealed = stream.shards.iter().filter(|shard| shard.closed_ms().is_none());
                let groups: Vec<GroupId> = unsealed.map(|shard| shard.group).collect();
                let sealing = futures::stream::iter(groups).map(|group| seal(node, group));
                sealing.buffer_unordered(SEALS_AT_ONCE).try_for_each(async |_| Ok(())).await?;
                StreamCommand::Remove
            }
        };
        node.commit_to(&stream, command).await
    };
    if let Err(refusal) = step.await {
        tracing::info!(stream = stream.name, %refusal, "a change to a stream has to wait");
        tokio::time::sleep(RETRY_PAUSE).await;
    }
    stream.id
}

/// Writes pause from the seals until the catalogue shows the children, so the children elect first.
async fn reshard(node: &Core, stream: &Stream) -> Result<Vec<Closed>, Refusal> {
    let in_state = |state| stream.shards.iter().filter(move |shard| shard.state == state);
    let children = || in_state(ShardState::Pending);
    try_join_all(children().map(|child| ask(node, child.group, || Request::ReadIndex(child.group)))).await?;

    let seals = try_join_all(in_state(ShardState::Closing).map(|parent| seal(node, parent.group))).await?;
    let parents: BTreeMap<_, _> = in_state(ShardState::Closing).map(|parent| parent.id).zip(seals).collect();
    let closed_ms = parents.values().map(|(_, legacy)| legacy.last_time_ms).max().unwrap_or(0);
    try_join_all(children().map(|child| {
        let mut inheritance = Inheritance { last_time_ms: closed_ms, ..Inheritance::default() };
        for (_, legacy) in child.parents.iter().filter_map(|parent| parents.get(parent)) {
            inheritance.ledger.inherit(legacy.ledger.clone());
        }
        ask(node, child.group, move || Request::Open(child.group, Box::new(inheritance.clone())))
    }))
    .await?;
    Ok(parents
        .iter()
        .map(|(shard, (end_index, _))| Closed { shard: *shard, end_index: *end_index, closed_ms })
        .collect())
}

async fn seal(node: &Core, group: GroupId) -> Result<(u64, Box<Inheritance>), Refusal> {
    match ask(node, group, || Request::Seal(group)).await? {
        Reply::Sealed { end_index, legacy } => Ok((end_index, legacy)),
        other => other.unexpected(),
    }
}

async fn ask(node: &Core, group: GroupId, request: impl Fn() -> Request) -> Answer {
    node.cluster.insist(group, Instant::now() + STEP_DEADLINE, request).await
}
