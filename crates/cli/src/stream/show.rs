//! Streams and shards as tables and as JSON.

use indicatif::HumanBytes;
use serde_json::{Value, json};
use tristream_client::v1::{HotKey, Shard, Stream, StreamMode};
use tristream_model::hash::parse_hash_key;

use crate::output::{counted, note, print, print_json, table};
use crate::units::{show_seconds, show_time};

pub fn change(done: &str, stream: &Stream, json: bool) -> anyhow::Result<()> {
    if json {
        return print_json(&stream_json(stream));
    }
    let (shards, retention) = (counted(stream.open_shards.into(), "shard"), show_seconds(stream.retention_seconds));
    print(format_args!("{done} stream {}: {}, {shards}, retention {retention}.", stream.name, mode(stream)))
}

pub fn deletion(name: &str, json: bool) -> anyhow::Result<()> {
    if json { print_json(&json!({ "deleted": name })) } else { print(format_args!("Deleted stream {name}.")) }
}

pub fn streams(streams: &[Stream], json: bool) -> anyhow::Result<()> {
    if json {
        return print_json(&streams.iter().map(stream_json).collect::<Vec<_>>());
    }
    if streams.is_empty() {
        note("There are no streams. Make one with: tristream stream create NAME");
        return Ok(());
    }
    let row = |stream: &Stream| {
        let (shards, retention) = (stream.open_shards.to_string(), show_seconds(stream.retention_seconds));
        vec![stream.name.clone(), status(stream), mode(stream), shards, retention, show_time(stream.created_ms)]
    };
    print(table(&["NAME", "STATUS", "MODE", "SHARDS", "RETENTION", "CREATED"], streams.iter().map(row)))
}

pub fn stream(stream: &Stream, json: bool) -> anyhow::Result<()> {
    if json {
        let mut described = stream_json(stream);
        described["hot_keys"] = stream.hot_keys.iter().map(hot_key_json).collect();
        return print_json(&described);
    }
    let mut facts = vec![
        ("Name", stream.name.clone()),
        ("Status", status(stream)),
        ("Mode", mode(stream)),
        ("Open shards", stream.open_shards.to_string()),
        ("Retention", show_seconds(stream.retention_seconds)),
        ("Largest record", HumanBytes(stream.max_record_bytes.into()).to_string()),
        ("Created", show_time(stream.created_ms)),
    ];
    if stream.mode() == StreamMode::Provisioned {
        facts.push(("Limit scale", stream.limit_scale.to_string()));
    }
    if stream.encrypted {
        facts.push(("Encrypted", "yes".into()));
    }
    if stream.shard_metrics {
        facts.push(("Shard metrics", "on".into()));
    }
    facts.extend(stream.tags.iter().map(|(key, value)| ("Tag", format!("{key}={value}"))));
    print(table(&[], facts.into_iter().map(|(label, value)| vec![label.to_owned(), value])))?;
    if stream.hot_keys.is_empty() {
        return Ok(());
    }
    let row = |hot: &HotKey| {
        let rate = format!("{}/s", HumanBytes(hot.bytes_per_second as u64));
        vec![hot.partition_key.clone(), format!("{:.0}%", hot.share * 100.0), rate, hot.shard_id.clone()]
    };
    print(format_args!("\n{}", table(&["HOTTEST KEYS", "SHARE", "RATE", "SHARD"], stream.hot_keys.iter().map(row))))
}

pub fn shards(shards: &[Shard], json: bool) -> anyhow::Result<()> {
    if json {
        return print_json(&shards.iter().map(shard_json).collect::<Vec<_>>());
    }
    let percent = |key: &str| parse_hash_key(key).map_or(f64::NAN, |key| key as f64 / u128::MAX as f64 * 100.0);
    let row = |shard: &Shard| {
        vec![
            shard.id.clone(),
            if shard.closed_ms.is_some() { "closed" } else { "open" }.to_owned(),
            format!("{:.2}-{:.2}%", percent(&shard.first_hash_key), percent(&shard.last_hash_key)),
            shard.first_hash_key.clone(),
            shard.parent_ids.join(", "),
        ]
    };
    print(table(&["SHARD", "STATE", "RANGE", "FIRST HASH KEY", "PARENTS"], shards.iter().map(row)))
}

fn status(stream: &Stream) -> String {
    stream.status().as_str_name().to_lowercase()
}

fn mode(stream: &Stream) -> String {
    stream.mode().as_str_name().to_lowercase().replace('_', "-")
}

fn stream_json(stream: &Stream) -> Value {
    json!({
        "name": stream.name,
        "id": stream.id,
        "status": status(stream),
        "mode": mode(stream),
        "created_ms": stream.created_ms,
        "open_shards": stream.open_shards,
        "retention_seconds": stream.retention_seconds,
        "max_record_bytes": stream.max_record_bytes,
        "limit_scale": stream.limit_scale,
        "encrypted": stream.encrypted,
        "shard_metrics": stream.shard_metrics,
        "tags": stream.tags,
    })
}

fn hot_key_json(hot: &HotKey) -> Value {
    json!({
        "partition_key": hot.partition_key,
        "shard_id": hot.shard_id,
        "bytes_per_second": hot.bytes_per_second,
        "share": hot.share,
    })
}

fn shard_json(shard: &Shard) -> Value {
    json!({
        "id": shard.id,
        "first_hash_key": shard.first_hash_key,
        "last_hash_key": shard.last_hash_key,
        "parent_ids": shard.parent_ids,
        "starting_sequence_number": shard.starting_sequence_number,
        "ending_sequence_number": shard.closed_ms.map(|_| &shard.ending_sequence_number),
        "opened_ms": shard.opened_ms,
        "closed_ms": shard.closed_ms,
    })
}
