//! Streams as wholes.

use serde::Deserialize;
use serde_json::{Value, json};
use tristream_model::Result;
use tristream_model::access::Subject;
use tristream_model::catalog::{NewStream, StreamChange};
use tristream_model::stream::{MASTER_KEY_NAME, Mode, Status, Stream};

use super::paging::ROWS;
use super::{Call, OfStream};

/// The pages of the catalogue that one call searches. The reply says where to go on.
const SEARCHED_PAGES: usize = 20;

#[derive(Deserialize, Default)]
#[serde(default)]
pub(super) struct List {
    after: String,
    containing: String,
}

pub(super) async fn list(call: Call<'_>, List { mut after, containing }: List) -> Result<Value> {
    let (containing, mut rows) = (containing.to_lowercase(), Vec::new());
    let limit = if containing.is_empty() { ROWS as u32 + 1 } else { u32::MAX };
    for _ in 0..SEARCHED_PAGES {
        let (streams, more) = call.gateway.list_streams(&after, limit).await?;
        for stream in streams {
            if stream.name.to_lowercase().contains(&containing) {
                if rows.len() == ROWS {
                    return Ok(json!({ "rows": rows, "next": after }));
                }
                rows.push(summary(&stream));
            }
            after.clone_from(&stream.name);
        }
        if !more {
            return Ok(json!({ "rows": rows, "next": null }));
        }
    }
    Ok(json!({ "rows": rows, "next": after }))
}

pub(super) async fn describe(Call { gateway, .. }: Call<'_>, OfStream { stream }: OfStream) -> Result<Value> {
    let stream = gateway.describe_stream(&stream).await?;
    let may = |operation| gateway.permits(operation, Subject::Stream(&stream, None));
    let mut shown = summary(&stream);
    shown["created_ms"] = stream.created_ms.into();
    shown["max_record_bytes"] = stream.max_record_bytes.into();
    shown["limit_scale"] = stream.rate_limits().into();
    shown["target_shards"] = stream.target_shards.into();
    shown["encrypted"] = stream.encryption_key.is_some().into();
    shown["consumers"] = stream.consumers.keys().map(String::as_str).collect();
    shown["tags"] = json!(may("ListTagsForStream").then_some(&stream.tags));
    shown["may"] = json!({
        "read": may("Read"),
        "put": may("PutRecord"),
        "resize": may("SetShardCount"),
        "split": may("SplitShard"),
        "merge": may("MergeShards"),
        "delete": may("DeleteStream"),
    });
    Ok(shown)
}

fn summary(stream: &Stream) -> Value {
    let status = match stream.status() {
        Status::Active => "active",
        Status::Updating => "resharding",
        Status::Deleting => "deleting",
    };
    json!({
        "name": stream.name,
        "status": status,
        "mode": stream.mode,
        "open_shards": stream.open_shards().count(),
        "retention_seconds": stream.retention_seconds,
    })
}

pub(super) async fn hot_keys(Call { gateway, .. }: Call<'_>, OfStream { stream }: OfStream) -> Result<Value> {
    let keys = gateway.hot_keys(&*gateway.describe_stream(&stream).await?).await?;
    let rows = keys.into_iter().map(|hot| {
        json!({ "key": hot.partition_key, "shard": hot.shard, "bytes_per_second": hot.bytes_per_second, "share": hot.share })
    });
    Ok(rows.collect())
}

#[derive(Deserialize)]
pub(super) struct Create {
    stream: String,
    mode: Option<Mode>,
    shards: Option<u32>,
    retention_seconds: Option<u64>,
    #[serde(default)]
    encrypted: bool,
}

pub(super) async fn create(call: Call<'_>, request: Create) -> Result<Value> {
    let Create { stream: name, mode, shards, retention_seconds, encrypted } = request;
    let encryption_key = encrypted.then(|| Some(MASTER_KEY_NAME.into()));
    let settings = StreamChange { mode, retention_seconds, encryption_key, ..StreamChange::default() };
    Ok(summary(&*call.gateway.create_stream(NewStream { name, shards, settings }).await?))
}

pub(super) async fn delete(call: Call<'_>, OfStream { stream }: OfStream) -> Result<Value> {
    call.gateway.delete_stream(&stream, true).await.map(|()| json!({}))
}
