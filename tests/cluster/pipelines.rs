//! Delivery streams through the Rust client. `tests/delivery` has the real destinations, and triggers.

use std::fs;

use rustix::process::Signal;
use serde_json::json;
use tristream_client::v1::{CreatePipelineRequest, PipelineKind, UpdatePipelineRequest};
use tristream_client::{Client, ErrorKind, record};

use crate::harness::*;

const KIND: PipelineKind = PipelineKind::DeliveryStream;

fn to_a_folder() -> CreatePipelineRequest {
    let settings = json!({ "ExtendedS3DestinationConfiguration": {
        "BucketARN": "arn:aws:folder:::out",
        "BufferingHints": { "IntervalInSeconds": 0 },
    }});
    CreatePipelineRequest { kind: KIND.into(), name: "d".into(), settings: settings.to_string(), ..Default::default() }
}

async fn await_delivery(client: &Client) {
    eventually("all is delivered", async || {
        let status = client.describe_pipeline(KIND, "d").await.unwrap().status.unwrap();
        status.lag_ms == 0 && status.problems.is_empty()
    })
    .await;
}

#[tokio::test]
async fn only_new_settings_make_a_new_version_and_a_stale_update_is_refused() {
    let cluster = Cluster::one_node().await;
    let client = cluster.client().await;
    let created = client.create_pipeline(to_a_folder()).await.unwrap();
    let update =
        UpdatePipelineRequest { kind: KIND.into(), name: "d".into(), expected_version: 1, ..Default::default() };
    let tagging = UpdatePipelineRequest { set_tags: [("team".into(), "a".into())].into(), ..update.clone() };
    assert_eq!(client.update_pipeline(tagging).await.unwrap().version, 1);

    let settings = json!({ "ExtendedS3DestinationConfiguration": { "Prefix": "new/" } }).to_string();
    let moving = UpdatePipelineRequest { settings, ..update };
    let moved = client.update_pipeline(moving.clone()).await.unwrap();
    assert_mentions(&moved.settings, &["new/", "arn:aws:folder:::out"]);
    assert_eq!((moved.version, moved.tags.len(), &moved.group), (2, 1, &created.group));
    assert_refused(client.update_pipeline(moving).await, ErrorKind::Conflict, &["version 2"]);
    assert_eq!(client.list_pipelines(KIND).await.unwrap(), [moved]);

    client.delete_pipeline(KIND, "d").await.unwrap();
    assert_eq!(client.list_streams().await.unwrap(), []);
}

#[tokio::test]
async fn a_folder_gets_each_direct_put_once_while_its_workers_freeze_die_and_stop() {
    let root = tempfile::tempdir().unwrap();
    let mut cluster = Cluster::with_flags(3, &format!("--delivery-root {}", root.path().display())).await;
    let client = cluster.client().await;
    let pipeline = client.create_pipeline(to_a_folder()).await.unwrap();
    client.set_shard_count(&pipeline.source, 6).await.unwrap();
    let mut count = 0;
    let mut put = async || {
        for _ in 0..20 {
            let records = (count..count + 50).map(|number| record("", format!("{number}\n"))).collect();
            assert_eq!(client.put_delivery_records("d", records).await.unwrap().failed, 0);
            count += 50;
        }
    };

    put().await;
    cluster.signal(1, Signal::STOP);
    put().await;
    await_delivery(&client).await;
    cluster.signal(1, Signal::CONT);
    put().await;
    cluster.kill(2).await;
    put().await;
    cluster.start(2).await;
    put().await;
    cluster.terminate(1).await;
    put().await;
    await_delivery(&client).await;

    let files = files_under(&root.path().join("out"));
    let text: String = files.iter().map(|file| fs::read_to_string(file).unwrap()).collect();
    let mut numbers: Vec<u32> = text.lines().map(|line| line.parse().unwrap()).collect();
    numbers.sort_unstable();
    assert!(numbers.iter().copied().eq(0..count), "{} records for {count}", numbers.len());
}
