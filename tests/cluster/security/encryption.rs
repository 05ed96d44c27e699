//! Encryption at rest.

use std::fs;

use tristream_client::v1::CreateStreamRequest;
use tristream_client::{Client, ErrorKind, ReadOptions, ShardId, Start, record};

use super::{await_log, lies_in};
use crate::harness::*;

/// Puts records whose keys and data begin with `marker`, and returns their data.
async fn put_marked(client: &Client, marker: &str) -> Vec<String> {
    let data: Vec<_> = (0..200).map(|number| format!("{marker}-data-{number}")).collect();
    put(client, "s", data.iter().map(|data| record(format!("{marker}-key"), data.clone())).collect()).await;
    data
}

#[tokio::test]
async fn what_is_put_while_encryption_is_on_is_nowhere_on_disk_in_the_clear() {
    let mut cluster = Secured::started(3).await;
    let (client, key) = (cluster.admin(1).await, cluster.secret("admin.key"));
    create(&client, "s", 1).await;
    let mut expected = put_marked(&client, "before").await;
    for (line, marker) in [
        ("stream update s --encrypt", "covered"),
        ("stream split s 0", "covered-child"),
        ("stream update s --encrypt=false", "between"),
        ("stream update s --encrypt", "covered-again"),
    ] {
        cluster.run_with(&key, line).await.assert_succeeded();
        expected.extend(put_marked(&client, marker).await);
    }
    // This zone's copy comes by repair.
    cluster.kill(2).await;
    cluster.wipe(2);
    cluster.start(2).await;
    for zone in ZONES {
        cluster.terminate(zone).await;
    }

    let master = cluster.secret("master.key");
    for folder in ZONES.map(|zone| cluster.data_dir(zone)) {
        // Compression leaves the first occurrence of a text as it is.
        for open in ["before-key", "between-key"] {
            assert!(lies_in(&folder, open.as_bytes()), "{open} is not in {folder:?}");
        }
        for hidden in [b"covered", master.as_bytes(), &hex::decode(&master).unwrap()] {
            assert!(!lies_in(&folder, hidden), "{} is in {folder:?}", hidden.escape_ascii());
        }
    }
    cluster.start_all().await;
    expected.sort();
    for zone in ZONES {
        let mut records = read_all(&cluster.admin(zone).await, "s").await;
        records.sort_by(|a, b| a.data.cmp(&b.data));
        assert_eq!(texts(&records), expected);
    }
}

#[tokio::test]
async fn a_missing_or_wrong_master_key_is_a_clear_error_that_destroys_nothing() {
    let mut cluster = Secured::started(1).await;
    let client = cluster.admin(0).await;
    client.create_stream(CreateStreamRequest { encrypted: true, ..on_demand("s", 1) }).await.unwrap();
    create(&client, "plain", 1).await;
    let mut expected = put_marked(&client, "covered").await;
    let (path, right) = (cluster.secret_path("master.key"), cluster.secret("master.key"));

    for (contents, words) in [(Some("ab".repeat(32)), "a different master key"), (None, "no master key")] {
        cluster.terminate(0).await;
        contents.map_or_else(|| fs::remove_file(&path), |contents| fs::write(&path, contents)).unwrap();
        cluster.start(0).await;
        await_log(&cluster, 0, words).await;
        let read = client.read("s", ShardId(0), Start::Oldest, ReadOptions::default()).await;
        assert_refused(read, ErrorKind::MasterKeyUnavailable, &[words]);
        assert_refused(client.put_record("s", record("k", "covered")).await, ErrorKind::MasterKeyUnavailable, &[words]);
        put_one(&client, "plain", "k", "v").await;
        // Whether or not this is refused, it must leave the stream's key alone.
        for flag in ["--encrypt=false", "--encrypt"] {
            cluster.run_with(&cluster.secret("admin.key"), &format!("stream update s {flag}")).await;
        }
    }
    cluster.terminate(0).await;
    assert!(!lies_in(&cluster.data_dir(0), b"covered"));
    fs::write(&path, right).unwrap();
    cluster.start(0).await;
    expected.extend(put_marked(&client, "later").await);
    assert_eq!(texts(&read_all(&client, "s").await), expected);
}

#[tokio::test]
async fn encryption_does_not_start_while_the_nodes_have_different_master_keys() {
    let mut cluster = Secured::started(3).await;
    fs::write(cluster.secret_path("master.key"), "ab".repeat(32)).unwrap();
    cluster.terminate(2).await;
    cluster.start(2).await;
    let refused = cluster.run_with(&cluster.secret("admin.key"), "stream create s --encrypt").await;
    refused.assert_failed(1, &["same master key"]);
}
