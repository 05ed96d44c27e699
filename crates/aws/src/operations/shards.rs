//! Listing shards, and resharding.

use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;
use tristream_model::ShardId;
use tristream_model::reshard::Step;
use tristream_model::stream::{Mode, Shard, Stream};

use super::shapes;
use crate::address::Address;
use crate::arn::ACCOUNT;
use crate::call::Call;
use crate::check;
use crate::error::{ApiError, Code, Result};
use crate::reply::Reply;
use crate::token::{MoreShards, OpenWhen, Token};
use crate::wire::{Object, Timestamp, Value, object};

const SHARDS_PER_PAGE: u32 = 1_000;
/// Most resharding is done by then, and no SDK's read times out. The rest goes on as UPDATING.
const RESHARDING_WAIT: Duration = Duration::from_secs(3);

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Filter {
    r#type: Option<String>,
    shard_id: Option<String>,
    timestamp: Option<Timestamp>,
}

#[derive(Clone, Copy)]
enum FilterKind {
    AfterShard,
    Fixed(OpenWhen),
    Timed(fn(u64) -> OpenWhen),
}

/// A time before the trim horizon stands for the horizon.
const FILTERS: [(&str, FilterKind); 6] = [
    ("AFTER_SHARD_ID", FilterKind::AfterShard),
    ("AT_TRIM_HORIZON", FilterKind::Fixed(OpenWhen::At(0))),
    ("FROM_TRIM_HORIZON", FilterKind::Fixed(OpenWhen::Since(0))),
    ("AT_LATEST", FilterKind::Fixed(OpenWhen::Now)),
    ("AT_TIMESTAMP", FilterKind::Timed(OpenWhen::At)),
    ("FROM_TIMESTAMP", FilterKind::Timed(OpenWhen::Since)),
];

impl Filter {
    /// Which shards, and after which one.
    fn resolve(&self) -> Result<(OpenWhen, Option<ShardId>)> {
        let kind = check::choice("shardFilter.type", self.r#type.as_deref(), &FILTERS)?;
        match (kind, check::shard_bound("shardFilter.shardId", self.shard_id.as_deref())?, self.timestamp) {
            (FilterKind::AfterShard, Some(after), None) => Ok((OpenWhen::Since(0), Some(after))),
            (FilterKind::Fixed(selection), None, None) => Ok((selection, None)),
            (FilterKind::Timed(selection), None, Some(Timestamp(ms))) => Ok((selection(ms), None)),
            _ => Err(ApiError::invalid(
                "In a ShardFilter, AFTER_SHARD_ID takes a ShardId, AT_TIMESTAMP and FROM_TIMESTAMP take a Timestamp, \
                 and the other types take neither.",
            )),
        }
    }
}

/// In the millisecond of a reshard the parents count as open, because they may hold records of it.
/// A shard with no listed parent reaches back to any time, so those open at a time leave no hole.
fn is_selected(stream: &Stream, shard: &Shard, selection: OpenWhen, horizon_ms: u64) -> bool {
    let is_open_since = |ms: u64| shard.closed_ms().is_none_or(|closed| closed >= ms.max(horizon_ms));
    let is_first = || shard.parents.iter().all(|parent| stream.find_shard(*parent).is_none());
    match selection {
        OpenWhen::Now => shard.is_open(),
        OpenWhen::Since(ms) => is_open_since(ms),
        OpenWhen::At(ms) => is_open_since(ms) && (shard.opened_ms < ms.max(horizon_ms) || is_first()),
    }
}

/// A list of shards, and its last one if more follow.
pub(super) fn page(
    stream: &Stream,
    selection: OpenWhen,
    after: Option<ShardId>,
    limit: u32,
    now_ms: u64,
) -> (Value, Option<ShardId>) {
    let horizon_ms = stream.horizon_ms(now_ms);
    let is_listed = |shard: &&Shard| Some(shard.id) > after && is_selected(stream, shard, selection, horizon_ms);
    let mut listed = stream.visible_shards().filter(is_listed);
    let page: Vec<_> = listed.by_ref().take(limit as usize).collect();
    let more_after = listed.next().and(page.last()).map(|last| last.id);
    (Value::list(page.into_iter().map(|shard| shapes::shard(stream, shard))), more_after)
}

/// The stream that a listing is of. Its id in a token, or its creation time, tells it from a
/// later one of the same name.
pub(super) async fn listed_stream(
    call: &Call<'_>,
    in_token: Option<(&str, u64)>,
    created: Option<Timestamp>,
) -> Result<Arc<Stream>> {
    let name = match in_token {
        // AWS refuses a name beside a token, but botocore's paginator sends both.
        Some((name, _)) => call.input::<Address>()?.confirm(name).map(|()| call.about(name))?,
        None => call.stream()?,
    };
    let stream = call.gateway.describe_stream(name).await?;
    // Some SDKs send whole seconds.
    let is_created_then = |Timestamp(ms)| ms == stream.created_ms || ms == stream.created_ms / 1000 * 1000;
    if in_token.is_none_or(|(_, id)| id == stream.id) && created.is_none_or(is_created_then) {
        return Ok(stream);
    }
    Err(ApiError::stream_not_found(name))
}

pub(super) async fn list(call: &Call<'_>) -> Result<Reply> {
    #[derive(Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct Input {
        next_token: Option<String>,
        exclusive_start_shard_id: Option<String>,
        max_results: Option<i64>,
        stream_creation_timestamp: Option<Timestamp>,
        shard_filter: Option<Object<Filter>>,
    }
    let (input, now_ms): (Input, _) = (call.input()?, call.gateway.now_ms());
    let limit = check::page_size("maxResults", input.max_results, SHARDS_PER_PAGE)?;
    let start = check::shard_bound("exclusiveStartShardId", input.exclusive_start_shard_id.as_deref())?;
    let filtered = input.shard_filter.map_or(Ok((OpenWhen::Since(0), None)), |Object(filter)| filter.resolve())?;
    let token = input.next_token.map(|token| MoreShards::redeem(&token, now_ms)).transpose()?;
    let (selection, after) = token.as_ref().map_or(filtered, |token| (token.selection, Some(token.after)));

    let in_token = token.as_ref().map(|token| (token.stream.as_str(), token.stream_id));
    let stream = listed_stream(call, in_token, input.stream_creation_timestamp).await?;
    let (shards, more_after) = page(&stream, selection, after.max(start), limit, now_ms);
    let next =
        more_after.map(|after| MoreShards { stream: stream.name.clone(), stream_id: stream.id, selection, after });
    Ok(object! { "Shards": shards, "NextToken": next.map(|next| next.issue(now_ms)) }.into())
}

/// As at AWS, an on-demand stream's shards are the service's to manage.
async fn provisioned_stream(call: &Call<'_>) -> Result<Arc<Stream>> {
    let stream = call.gateway.describe_stream(call.stream()?).await?;
    if stream.mode == Mode::OnDemand {
        let message =
            format!("Request is invalid. Stream {} under account {ACCOUNT} is in On-Demand mode.", stream.name);
        return Err(ApiError::new(Code::Validation, message));
    }
    Ok(stream)
}

pub(super) async fn settled(call: &Call<'_>, stream: Arc<Stream>) -> Result<Arc<Stream>> {
    Ok(call.gateway.await_resharding(stream, Some(RESHARDING_WAIT)).await?)
}

async fn reshard(call: &Call<'_>, step: Step) -> Result<Reply> {
    let stream = provisioned_stream(call).await?;
    settled(call, call.gateway.reshard(&stream.name, step).await?).await?;
    Ok(Reply::Empty)
}

pub(super) async fn split(call: &Call<'_>) -> Result<Reply> {
    #[derive(Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct Input {
        shard_to_split: Option<String>,
        new_starting_hash_key: Option<String>,
    }
    let input: Input = call.input()?;
    let at =
        check::hash_key("newStartingHashKey", &check::required("newStartingHashKey", input.new_starting_hash_key)?)?;
    reshard(call, Step::Split { shard: check::shard("shardToSplit", input.shard_to_split.as_deref())?, at }).await
}

pub(super) async fn merge(call: &Call<'_>) -> Result<Reply> {
    #[derive(Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct Input {
        shard_to_merge: Option<String>,
        adjacent_shard_to_merge: Option<String>,
    }
    let input: Input = call.input()?;
    let shard = check::shard("shardToMerge", input.shard_to_merge.as_deref())?;
    let adjacent = check::shard("adjacentShardToMerge", input.adjacent_shard_to_merge.as_deref())?;
    reshard(call, Step::Merge { shard, adjacent }).await
}

pub(super) async fn update_count(call: &Call<'_>) -> Result<Reply> {
    #[derive(Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct Input {
        target_shard_count: Option<i64>,
        scaling_type: Option<String>,
    }
    let input: Input = call.input()?;
    let target = check::required("targetShardCount", input.target_shard_count)?;
    let target = check::number("targetShardCount", target, 1..=check::MAX_INTEGER)?;
    check::choice("scalingType", input.scaling_type.as_deref(), &[("UNIFORM_SCALING", ())])?;
    let before = provisioned_stream(call).await?;
    settled(call, call.gateway.set_shard_count(&before.name, target).await?).await?;
    let counts = object! { "CurrentShardCount": before.open_shards().count(), "TargetShardCount": target };
    Ok(shapes::names(call.region, &before).with(counts).into())
}
