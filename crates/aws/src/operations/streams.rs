//! Creating, describing, listing and deleting streams.

use serde::Deserialize;
use tristream_model::ErrorKind;
use tristream_model::catalog::{NewStream, StreamChange, TagChange};
use tristream_model::stream::{Mode, Tags};

use super::settings::{self, KIB, ModeDetails};
use super::{shapes, shards, tags};
use crate::arn::ACCOUNT;
use crate::call::Call;
use crate::check;
use crate::error::{ApiError, Code, Result};
use crate::reply::Reply;
use crate::token::{MoreStreams, OpenWhen, Token};
use crate::wire::{Object, Value, object};

const STREAMS_PER_PAGE: u32 = 100;
const SHARDS_PER_DESCRIPTION: u32 = 100;

pub(super) async fn create(call: &Call<'_>) -> Result<Reply> {
    #[derive(Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct Input {
        stream_name: Option<String>,
        shard_count: Option<i64>,
        stream_mode_details: Option<Object<ModeDetails>>,
        tags: Option<Tags>,
        warm_throughput_mi_bps: Option<i64>,
        max_record_size_in_ki_b: Option<i64>,
        record_distribution_strategy: Option<String>,
    }
    let input: Input = call.input()?;
    let name = check::required("streamName", input.stream_name)?;
    check::name("streamName", &name)?;
    let shards =
        input.shard_count.map(|count| check::number("shardCount", count, 1..=check::MAX_INTEGER)).transpose()?;
    let strategy = input.record_distribution_strategy.as_deref();
    let settings = StreamChange {
        mode: input.stream_mode_details.map(|Object(details)| details.mode()).transpose()?,
        max_record_bytes: input.max_record_size_in_ki_b.map(settings::max_record_bytes).transpose()?,
        spread_records: strategy.map(|_| settings::spreads_records(strategy)).transpose()?,
        tags: TagChange { set: input.tags.map(tags::checked).transpose()?.unwrap_or_default(), remove: Vec::new() },
        warm_throughput_mib: settings::optional_warm_throughput(call, input.warm_throughput_mi_bps).await?,
        ..StreamChange::default()
    };
    if settings.mode == Some(Mode::Provisioned) && shards.is_none() {
        return Err(ApiError::invalid("A provisioned stream needs a ShardCount."));
    }
    match call.gateway.create_stream(NewStream { name: name.clone(), shards, settings }).await {
        Err(error) if error.kind == ErrorKind::AlreadyExists => {
            Err(ApiError::new(Code::ResourceInUse, format!("Stream {name} under account {ACCOUNT} already exists.")))
        }
        created => Ok(created.map(|_| Reply::Empty)?),
    }
}

pub(super) async fn delete(call: &Call<'_>) -> Result<Reply> {
    #[derive(Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct Input {
        enforce_consumer_deletion: Option<bool>,
    }
    let input: Input = call.input()?;
    call.gateway.delete_stream(call.stream()?, input.enforce_consumer_deletion == Some(true)).await?;
    Ok(Reply::Empty)
}

pub(super) async fn describe(call: &Call<'_>) -> Result<Reply> {
    #[derive(Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct Input {
        limit: Option<i64>,
        exclusive_start_shard_id: Option<String>,
    }
    let input: Input = call.input()?;
    let limit = check::page_size("limit", input.limit, SHARDS_PER_DESCRIPTION)?;
    let after = check::shard_bound("exclusiveStartShardId", input.exclusive_start_shard_id.as_deref())?;
    let stream = call.gateway.describe_stream(call.stream()?).await?;
    let (shards, more_after) = shards::page(&stream, OpenWhen::Since(0), after, limit, call.gateway.now_ms());
    let listed = object! { "Shards": shards, "HasMoreShards": more_after.is_some() };
    Ok(object! { "StreamDescription": shapes::description(call.region, &stream).with(listed) }.into())
}

pub(super) async fn describe_summary(call: &Call<'_>) -> Result<Reply> {
    let stream = call.gateway.describe_stream(call.stream()?).await?;
    let strategy = if stream.spread_records { "AUTO" } else { "USER_PARTITION_KEY" };
    let summary = shapes::description(call.region, &stream).with(object! {
        "OpenShardCount": stream.open_shards().count(),
        "ConsumerCount": stream.consumers.len(),
        "WarmThroughput": shapes::warm_throughput(&stream),
        "MaxRecordSizeInKiB": stream.max_record_bytes / KIB,
        "RecordDistributionStrategy": strategy,
    });
    Ok(object! { "StreamDescriptionSummary": summary }.into())
}

pub(super) async fn list(call: &Call<'_>) -> Result<Reply> {
    #[derive(Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct Input {
        limit: Option<i64>,
        exclusive_start_stream_name: Option<String>,
        next_token: Option<String>,
    }
    let (input, now_ms): (Input, _) = (call.input()?, call.gateway.now_ms());
    let limit = check::page_size("limit", input.limit, STREAMS_PER_PAGE)?;
    let start = input.exclusive_start_stream_name.as_deref();
    let start = start.map(|name| check::name("exclusiveStartStreamName", name)).transpose()?;
    let token = input.next_token.map(|token| MoreStreams::redeem(&token, now_ms)).transpose()?;
    // A paginator repeats the first request's members beside the token.
    let after = token.as_ref().map(|token| token.after.as_str()).max(start).unwrap_or_default();
    let (streams, more) = call.gateway.list_streams(after, limit).await?;
    let next = streams.last().filter(|_| more).map(|last| MoreStreams { after: last.name.clone() }.issue(now_ms));
    let page = object! {
        "StreamNames": Value::list(streams.iter().map(|stream| &stream.name)),
        "HasMoreStreams": more,
        "NextToken": next,
        "StreamSummaries": Value::list(streams.iter().map(|stream| shapes::summary(call.region, stream))),
    };
    Ok(page.into())
}
