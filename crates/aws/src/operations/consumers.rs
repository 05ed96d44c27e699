//! Registered consumers. One is ACTIVE from the moment that it is registered.

use std::ops::Bound;

use serde::Deserialize;
use tristream_model::catalog::ConsumerChange;
use tristream_model::stream::{Consumer, Stream, Tags};

use super::{shards, tags};
use crate::address::Address;
use crate::arn::{ACCOUNT, ConsumerName, Region};
use crate::call::Call;
use crate::check;
use crate::error::{ApiError, Code, Result};
use crate::reply::Reply;
use crate::token::{MoreConsumers, Token};
use crate::wire::{Timestamp, Value, object};

const CONSUMERS_PER_PAGE: u32 = 100;

pub(super) fn not_found(stream: &Stream, name: &str) -> ApiError {
    let message = format!("Consumer {name} under stream {} under account {ACCOUNT} not found.", stream.name);
    ApiError::new(Code::ResourceNotFound, message)
}

pub(super) fn find<'a>(stream: &'a Stream, wanted: ConsumerName) -> Result<&'a Consumer> {
    let is_that_one =
        |found: &&Consumer| wanted.created_seconds.is_none_or(|seconds| seconds == found.created_ms / 1000);
    stream.consumers.get(wanted.name).filter(is_that_one).ok_or_else(|| not_found(stream, wanted.name))
}

pub(super) async fn change(
    call: &Call<'_>,
    stream: &str,
    wanted: ConsumerName<'_>,
    change: ConsumerChange,
) -> Result<Reply> {
    let stream = call.gateway_for(Some(wanted)).describe_stream(call.about(stream)).await?;
    let created_ms = find(&stream, wanted)?.created_ms;
    call.gateway_for(Some(wanted)).change_consumer(&stream.name, wanted.name.into(), Some(created_ms), change).await?;
    Ok(Reply::Empty)
}

fn shape(region: Region, stream: &Stream, name: &str, consumer: &Consumer) -> Value {
    object! {
        "ConsumerName": name,
        "ConsumerARN": region.consumer_arn(&stream.name, name, consumer.created_ms),
        "ConsumerStatus": "ACTIVE",
        "ConsumerCreationTimestamp": Value::Time(consumer.created_ms),
    }
}

pub(super) async fn register(call: &Call<'_>) -> Result<Reply> {
    #[derive(Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct Input {
        consumer_name: Option<String>,
        tags: Option<Tags>,
    }
    let input: Input = call.input()?;
    let name = check::name("consumerName", check::required("consumerName", input.consumer_name.as_deref())?)?;
    let tags = input.tags.map(tags::checked).transpose()?.unwrap_or_default();
    let stream = call.gateway.register_consumer(call.stream_by_arn()?, name.into(), tags).await?;
    let consumer = find(&stream, ConsumerName { name, created_seconds: None })?;
    Ok(object! { "Consumer": shape(call.region, &stream, name, consumer) }.into())
}

pub(super) async fn deregister(call: &Call<'_>) -> Result<Reply> {
    let address: Address = call.input()?;
    let (stream, consumer) = address.consumer()?;
    change(call, stream, consumer, ConsumerChange::Deregister).await
}

pub(super) async fn describe(call: &Call<'_>) -> Result<Reply> {
    let address: Address = call.input()?;
    let (stream, wanted) = address.consumer()?;
    let stream = call.gateway_for(Some(wanted)).describe_stream(call.about(stream)).await?;
    let consumer = shape(call.region, &stream, wanted.name, find(&stream, wanted)?);
    Ok(object! { "ConsumerDescription": consumer.with(object! { "StreamARN": call.region.stream_arn(&stream.name) }) }
        .into())
}

pub(super) async fn list(call: &Call<'_>) -> Result<Reply> {
    #[derive(Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct Input {
        next_token: Option<String>,
        max_results: Option<i64>,
        stream_creation_timestamp: Option<Timestamp>,
    }
    let (input, now_ms): (Input, _) = (call.input()?, call.gateway.now_ms());
    let limit = check::page_size("maxResults", input.max_results, CONSUMERS_PER_PAGE)?;
    let token = input.next_token.map(|token| MoreConsumers::redeem(&token, now_ms)).transpose()?;
    if token.is_none() {
        call.stream_by_arn()?;
    }
    let in_token = token.as_ref().map(|token| (token.stream.as_str(), token.stream_id));
    let stream = shards::listed_stream(call, in_token, input.stream_creation_timestamp).await?;

    let start = token.map_or(Bound::Unbounded, |token| Bound::Excluded(token.after));
    let mut listed = stream.consumers.range((start, Bound::Unbounded));
    let page: Vec<_> = listed.by_ref().take(limit as usize).collect();
    let next = listed.next().and(page.last()).map(|(last, _)| {
        MoreConsumers { stream: stream.name.clone(), stream_id: stream.id, after: last.to_string() }.issue(now_ms)
    });
    let consumers = Value::list(page.into_iter().map(|(name, consumer)| shape(call.region, &stream, name, consumer)));
    Ok(object! { "Consumers": consumers, "NextToken": next }.into())
}
