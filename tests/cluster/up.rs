//! `tristream up`.

use std::net::{TcpListener, TcpStream};
use std::path::Path;

use rustix::process::Signal;
use tristream_client::Client;

use crate::harness::*;

/// Starts it in `folder`, and returns the endpoints that it says to use.
async fn up(folder: &Path, flags: &str) -> (Running, Vec<String>) {
    let mut up = Running::start(tristream(&format!("up {flags}")).current_dir(folder));
    let welcome = up.output_until("Ctrl-C").await;
    assert_mentions(&welcome, &["stream create demo", "put demo", "get demo"]);
    let endpoints = welcome.split_whitespace().find_map(|word| word.strip_prefix("TRISTREAM_ENDPOINT=")).unwrap();
    (up, endpoints.split(',').map(String::from).collect())
}

fn none_listens(endpoints: &[String]) -> bool {
    endpoints.iter().all(|endpoint| TcpStream::connect(endpoint.trim_start_matches("http://")).is_err())
}

#[tokio::test]
async fn up_runs_three_zones_outlives_one_and_stops_the_rest() {
    let (ports, folder) = (Ports::claim().await, tempfile::tempdir().unwrap());
    let flags = format!("--listen {} --shard-limit 12", ports.client(0));
    let (mut running, endpoints) = up(folder.path(), &flags).await;
    assert_eq!(endpoints, ZONES.map(|zone| format!("http://{}", ports.client(zone))));
    assert!(folder.path().join("tristream-data/c").is_dir());
    let client = Client::connect(&endpoints).await.unwrap();
    let status = client.cluster_status().await.unwrap();
    assert_eq!((status.nodes.len(), status.shard_limit), (3, 12));
    create(&client, "s", 1).await;

    let victim = status.nodes.iter().find(|node| node.zone == "b").unwrap();
    assert_eq!(victim.peer_address, ports.peer(1).to_string());
    send_signal(victim.process_id, Signal::KILL);
    let said = running.errors_until("serve --data-dir").await;
    assert_mentions(&said, &["[a] ", "Zone b has stopped"]);
    put_one(&client, "s", "k", "with two zones").await;

    let advice = said.lines().last().unwrap();
    let mut shell = tokio::process::Command::new("sh");
    shell.args(["-c", &format!("exec {advice} --stop-with-stdin")]).kill_on_drop(true);
    let piped = std::process::Stdio::piped;
    let by_hand = Running::start(shell.stdin(piped()).stdout(piped()).stderr(piped()));
    let all_ready = async || client.cluster_status().await.unwrap().nodes.iter().all(|node| node.ready);
    eventually("the advice has brought the zone back", all_ready).await;
    by_hand.close_input().await.assert_succeeded();

    send_signal(running.id(), Signal::INT);
    running.ended().await.assert_succeeded();
    assert!(none_listens(&endpoints));

    let (running, _) = up(folder.path(), &flags).await;
    assert_eq!(texts(&read_all(&client, "s").await), ["with two zones"]);
    send_signal(running.id(), Signal::KILL);
    eventually("the zones have stopped with their parent", async || none_listens(&endpoints)).await;
}

#[tokio::test]
async fn up_keeps_its_data_on_any_free_ports_and_refuses_a_held_folder() {
    let (ports, folder) = (Ports::claim().await, tempfile::tempdir().unwrap());
    let (first, endpoints) = up(folder.path(), "--listen 127.0.0.1:0").await;
    let client = Client::connect(&endpoints).await.unwrap();
    create(&client, "s", 1).await;

    let second = run(tristream(&format!("up --listen {}", ports.client(0))).current_dir(&folder), b"").await;
    second.assert_failed(1, &["in use by another process", "could not start"]);
    put_one(&client, "s", "k", "kept").await;
    send_signal(first.id(), Signal::TERM);
    first.ended().await.assert_succeeded();

    let (again, endpoints) = up(folder.path(), "--listen 127.0.0.1:0").await;
    assert_eq!(texts(&read_all(&Client::connect(&endpoints).await.unwrap(), "s").await), ["kept"]);
    send_signal(again.id(), Signal::TERM);
    again.ended().await.assert_succeeded();
}

#[tokio::test]
async fn up_names_a_port_in_use_and_starts_nothing() {
    let (ports, folder) = (Ports::claim().await, tempfile::tempdir().unwrap());
    let _squatter = TcpListener::bind(ports.peer(2)).unwrap();
    let up = run(tristream(&format!("up --listen {}", ports.client(0))).current_dir(&folder), b"").await;
    up.assert_failed(1, &[&ports.peer(2).to_string(), "in use", "--listen"]);
    assert_eq!(std::fs::read_dir(&folder).unwrap().count(), 0);
}
