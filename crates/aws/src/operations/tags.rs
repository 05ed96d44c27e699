//! The tags of streams and consumers.

use std::ops::Bound;

use serde::Deserialize;
use tristream_model::catalog::{ConsumerChange, StreamChange, TagChange};
use tristream_model::limits::{MAX_TAG_KEY_CHARS, MAX_TAG_VALUE_CHARS, MAX_TAGS};
use tristream_model::stream::Tags;

use super::consumers;
use crate::address::Address;
use crate::arn::Resource;
use crate::call::Call;
use crate::check;
use crate::error::{ApiError, Result};
use crate::reply::Reply;
use crate::wire::{List, Value, object};

/// What the model allows in a request. A resource holds fewer.
const MAX_TAGS_PER_CALL: usize = 200;

/// An empty map passes, because SDKs send one for "no tags" where tags are optional.
pub(super) fn checked(tags: Tags) -> Result<Tags> {
    check::size("tags", tags.len(), 0..=MAX_TAGS_PER_CALL)?;
    for (key, value) in &tags {
        check::text("tags.key", key, 1..=MAX_TAG_KEY_CHARS)?;
        check::text("tags.value", value, 0..=MAX_TAG_VALUE_CHARS)?;
    }
    if let Some(key) = tags.keys().find(|key| key.starts_with("aws:")) {
        return Err(ApiError::invalid(format!("The tag key {key:?} is not allowed: the prefix aws: is reserved.")));
    }
    Ok(tags)
}

fn additions(call: &Call) -> Result<TagChange> {
    #[derive(Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct Input {
        tags: Option<Tags>,
    }
    let tags = check::required("tags", call.input::<Input>()?.tags)?;
    check::size("tags", tags.len(), 1..=MAX_TAGS_PER_CALL)?;
    Ok(TagChange { set: checked(tags)?, remove: Vec::new() })
}

fn removals(call: &Call) -> Result<TagChange> {
    #[derive(Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct Input {
        tag_keys: Option<List<String>>,
    }
    let keys = check::required("tagKeys", call.input::<Input>()?.tag_keys)?;
    check::size("tagKeys", keys.length, 1..=MAX_TAGS)?;
    keys.items.iter().try_for_each(|key| check::text("tagKeys", key, 1..=MAX_TAG_KEY_CHARS))?;
    Ok(TagChange { set: Tags::new(), remove: keys.items })
}

async fn change(call: &Call<'_>, tags: TagChange, Resource { stream, consumer }: Resource<'_>) -> Result<Reply> {
    if let Some(consumer) = consumer {
        return consumers::change(call, stream, consumer, ConsumerChange::Tags(tags)).await;
    }
    call.gateway.update_stream(call.about(stream), StreamChange { tags, ..StreamChange::default() }).await?;
    Ok(Reply::Empty)
}

fn shape<'a>(tags: impl IntoIterator<Item = (&'a String, &'a String)>) -> Value {
    Value::list(tags.into_iter().map(|(key, value)| object! { "Key": key, "Value": value }))
}

pub(super) async fn add_to_stream(call: &Call<'_>) -> Result<Reply> {
    change(call, additions(call)?, Resource { stream: call.stream()?, consumer: None }).await
}

pub(super) async fn remove_from_stream(call: &Call<'_>) -> Result<Reply> {
    change(call, removals(call)?, Resource { stream: call.stream()?, consumer: None }).await
}

pub(super) async fn add_to_resource(call: &Call<'_>) -> Result<Reply> {
    change(call, additions(call)?, call.input::<Address>()?.resource()?).await
}

pub(super) async fn remove_from_resource(call: &Call<'_>) -> Result<Reply> {
    change(call, removals(call)?, call.input::<Address>()?.resource()?).await
}

pub(super) async fn list_for_stream(call: &Call<'_>) -> Result<Reply> {
    #[derive(Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct Input {
        exclusive_start_tag_key: Option<String>,
        limit: Option<i64>,
    }
    let input: Input = call.input()?;
    let limit = check::number("limit", input.limit.unwrap_or(MAX_TAGS as i64), 1..=MAX_TAGS as u32)?;
    if let Some(key) = &input.exclusive_start_tag_key {
        check::text("exclusiveStartTagKey", key, 1..=MAX_TAG_KEY_CHARS)?;
    }
    let stream = call.gateway.describe_stream(call.stream()?).await?;
    let start = input.exclusive_start_tag_key.map_or(Bound::Unbounded, Bound::Excluded);
    let mut listed = stream.tags.range((start, Bound::Unbounded));
    Ok(object! { "Tags": shape(listed.by_ref().take(limit as usize)), "HasMoreTags": listed.next().is_some() }.into())
}

pub(super) async fn list_for_resource(call: &Call<'_>) -> Result<Reply> {
    let address: Address = call.input()?;
    let Resource { stream, consumer } = address.resource()?;
    let stream = call.gateway_for(consumer).describe_stream(call.about(stream)).await?;
    let consumer = consumer.map(|wanted| consumers::find(&stream, wanted)).transpose()?;
    Ok(object! { "Tags": shape(consumer.map_or(&stream.tags, |consumer| &consumer.tags)) }.into())
}
