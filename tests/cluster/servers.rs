//! A server that must not start says why, and harms nothing.

use std::fs;
use std::net::TcpListener;

use tokio::process::Command;

use crate::harness::*;

async fn assert_refuses(command: &mut Command, words: &[&str]) {
    Running::start(command).ended().await.assert_failed(1, words);
}

#[tokio::test]
async fn a_held_folder_or_a_port_in_use_is_refused() {
    let cluster = Cluster::one_node().await;
    let client = cluster.client().await;
    create(&client, "s", 1).await;
    put_one(&client, "s", "k", "safe").await;
    let (taken, free) = (cluster.ports.client(0), cluster.ports.client(1));
    let serve = |flags: String| cluster.command(&format!("serve --stop-with-stdin {flags}"));

    assert_refuses(&mut serve(format!("--data-dir a --listen {free}")), &["in use by another process"]).await;
    assert_refuses(&mut serve(format!("--data-dir other --listen {taken}")), &[&taken.to_string(), "in use"]).await;
    let [peer, second, third] = ZONES.map(|zone| cluster.ports.peer(zone));
    let _squatter = TcpListener::bind(peer).unwrap();
    let zone = format!("--data-dir zone --listen {free} --zone a --peer-listen {peer} --join {peer},{second},{third}");
    assert_refuses(&mut serve(zone), &[&peer.to_string(), "in use"]).await;
    assert_eq!(cluster.run("get s").await.text(), "safe\n");
}

#[tokio::test]
async fn a_folder_in_a_newer_format_is_refused_and_left_as_it_was() {
    let mut cluster = Cluster::one_node().await;
    let client = cluster.client().await;
    create(&client, "s", 1).await;
    put_one(&client, "s", "k", "safe").await;
    cluster.terminate(0).await;

    // A file's envelope is its magic, a checksum of the rest, and then its version.
    let is_manifest = |path: &&std::path::PathBuf| path.file_name().unwrap().eq_ignore_ascii_case("manifest");
    let manifest = cluster.files(0).iter().find(is_manifest).unwrap().clone();
    let original = fs::read(&manifest).unwrap();
    let mut newer = original.clone();
    newer[12..16].copy_from_slice(&99u32.to_le_bytes());
    let checksum = crc32fast::hash(&newer[12..]);
    newer[8..12].copy_from_slice(&checksum.to_le_bytes());
    fs::write(&manifest, &newer).unwrap();

    assert_refuses(&mut cluster.server_command(0), &["format 99", "newer version"]).await;
    assert_eq!(fs::read(&manifest).unwrap(), newer);
    fs::write(&manifest, original).unwrap();
    cluster.start(0).await;
    assert_eq!(cluster.run("get s").await.text(), "safe\n");
}

#[tokio::test]
async fn every_listener_refuses_an_address_beyond_loopback() {
    let (ports, folder) = (Ports::claim().await, tempfile::tempdir().unwrap());
    let (client, open) = (ports.client(0), format!("0.0.0.0:{}", ports.peer(0).port()));
    let join = ZONES.map(|zone| ports.peer(zone).to_string()).join(",");
    for line in [
        format!("serve --stop-with-stdin --data-dir d --listen {open}"),
        format!("serve --stop-with-stdin --data-dir d --listen {client} --zone a --peer-listen {open} --join {join}"),
        format!("gateway --stop-with-stdin --listen {open} --join {join}"),
        format!("up --listen 0.0.0.0:{}", client.port()),
    ] {
        assert_refuses(tristream(&line).current_dir(&folder), &["0.0.0.0", "loopback"]).await;
    }
}

#[tokio::test]
async fn a_server_takes_its_flags_from_the_environment_and_says_where_it_listens() {
    let folder = tempfile::tempdir().unwrap();
    let mut command = tristream("serve --stop-with-stdin");
    command
        .env("TRISTREAM_DATA_DIR", folder.path())
        .envs([("TRISTREAM_LISTEN", "127.0.0.1:0"), ("TRISTREAM_SHARD_LIMIT", "7")]);
    let mut server = Running::start(&mut command);
    let line = server.output_until("\n").await;
    let client = tristream_client::Client::connect(line.strip_prefix("listening on ")).await.unwrap();
    assert_eq!(client.cluster_status().await.unwrap().shard_limit, 7);
    server.close_input().await.assert_succeeded();
}
