//! `tristream cluster`.

use std::time::{Duration, Instant};

use clap::Subcommand;
use indicatif::HumanBytes;
use serde_json::{Value, json};
use tristream_client::v1::{ClusterStatusResponse, NodeStatus};
use tristream_client::{Client, Error, ErrorKind};
use tristream_model::health::NodeHealth;

use crate::connection::is_ready;
use crate::family::Family;
use crate::output::{self, counted};

const REPORT_EVERY: Duration = Duration::from_secs(5);

const EXAMPLES: &str = "\
Examples:
  tristream cluster status
  tristream cluster status --json
  tristream cluster ready 127.0.0.1:4568
  tristream cluster drain NODE
  tristream cluster drain NODE --cancel
  tristream cluster remove NODE";

pub type ClusterArgs = Family<Command>;

#[derive(Subcommand)]
#[command(after_help = EXAMPLES)]
pub enum Command {
    /// Show each node's health, replicas and disk use
    Status,
    /// Succeed if the node at this address is ready; it needs no key, so it suits health checks
    Ready {
        #[arg(value_name = "ADDR", default_value = "127.0.0.1:4567")]
        address: String,
    },
    /// Begin to move a node's replicas to the other nodes of its zone
    Drain {
        /// The node's id, as `cluster status` shows it
        node: String,
        /// Put the node back in service
        #[arg(long)]
        cancel: bool,
    },
    /// Drain a node, wait until it holds nothing, and take it out of the cluster; it then stops
    Remove {
        /// The node's id, as `cluster status` shows it; the node may be down
        node: String,
    },
}

pub async fn run(ClusterArgs { command, json, connection }: ClusterArgs) -> anyhow::Result<()> {
    let done = |object: Value, text: &str| if json { output::print_json(&object) } else { output::print(text) };
    match command {
        Command::Status => {
            let mut status = connection.connect().await?.cluster_status().await?;
            status.nodes.sort_by(|a, b| a.zone.cmp(&b.zone));
            done(status_json(&status), &status_text(&status))
        }
        Command::Ready { address } => match is_ready(&address).await {
            Ok(true) => done(json!({ "ready": true }), "ready"),
            Ok(false) => Err(Error::unavailable(format!("the node at {address} is not ready")).into()),
            Err(error) => Err(Error::unavailable(format!("no node answers at {address}: {error}")).into()),
        },
        Command::Drain { node, cancel } => {
            connection.connect().await?.drain_node(&node, cancel).await?;
            let state = if cancel { "back in service" } else { "draining" };
            done(json!({ "id": node, "draining": !cancel }), &format!("Node {node} is {state}."))
        }
        Command::Remove { node } => {
            remove(&connection.connect().await?, &node).await?;
            done(json!({ "id": node, "removed": true }), &format!("Removed node {node}."))
        }
    }
}

async fn remove(client: &Client, node: &str) -> anyhow::Result<()> {
    client.drain_node(node, false).await?;
    let mut reported = Instant::now();
    loop {
        match client.remove_node(node).await {
            Ok(()) => return Ok(()),
            Err(error) if error.kind != ErrorKind::Conflict => return Err(error.into()),
            Err(waiting) if reported.elapsed() >= REPORT_EVERY => {
                output::note(waiting);
                reported = Instant::now();
            }
            Err(_) => {}
        }
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
}

fn status_text(status: &ClusterStatusResponse) -> String {
    let header = ["ZONE", "NODE", "STATE", "ADDRESS", "REPLICAS", "LEADS", "BEHIND", "DISK", "FREE", "PID"];
    let ready = status.nodes.iter().filter(|node| node.ready).count();
    let mut text = format!(
        "Cluster {}: {ready} of {} ready, {}, {} (limit {})\n\n{}",
        output::printable(&status.cluster_id),
        counted(status.nodes.len() as u64, "node"),
        counted(status.streams.into(), "stream"),
        counted(status.open_shards.into(), "open shard"),
        status.shard_limit,
        output::table(&header, status.nodes.iter().map(node_row)),
    );
    if status.leaderless_shards > 0 {
        let shards = counted(status.leaderless_shards.into(), "shard");
        text += &format!("\n\n{shards} without a leader can be neither written nor read.");
    }
    if status.moving_replicas > 0 {
        text += &format!("\n\nCopying {} to other nodes.", counted(status.moving_replicas.into(), "replica"));
    }
    text
}

fn node_row(node: &NodeStatus) -> Vec<String> {
    let state =
        NodeHealth { up: node.up, ready: node.ready, disk_full: node.disk_full, draining: node.draining }.word();
    let mut row = vec![node.zone.clone(), node.id.clone(), state.to_owned(), node.client_address.clone()];
    if node.up {
        row.extend([node.replicas, node.leaders, node.replicas_behind].map(|count| count.to_string()));
        row.extend([node.disk_bytes, node.disk_available_bytes].map(|bytes| HumanBytes(bytes).to_string()));
        row.push(node.process_id.to_string());
    }
    row
}

fn status_json(status: &ClusterStatusResponse) -> Value {
    let node = |node: &NodeStatus| {
        json!({
            "id": node.id,
            "zone": node.zone,
            "peer_address": node.peer_address,
            "client_address": node.client_address,
            "up": node.up,
            "ready": node.ready,
            "draining": node.draining,
            "disk_full": node.disk_full,
            "repaired_entries": node.repaired_entries,
            "leaderships_won": node.leaderships_won,
            "replicas": node.replicas,
            "leaders": node.leaders,
            "replicas_behind": node.replicas_behind,
            "disk_bytes": node.disk_bytes,
            "disk_available_bytes": node.disk_available_bytes,
            "leads_catalogue": node.leads_catalogue,
            "version": node.version,
            "process_id": node.process_id,
        })
    };
    json!({
        "cluster_id": status.cluster_id,
        "streams": status.streams,
        "open_shards": status.open_shards,
        "shard_limit": status.shard_limit,
        "leaderless_shards": status.leaderless_shards,
        "moving_replicas": status.moving_replicas,
        "nodes": status.nodes.iter().map(node).collect::<Vec<_>>(),
    })
}
