//! `tristream cluster`.

use clap::{Args, Subcommand};
use indicatif::HumanBytes;
use serde_json::{Value, json};
use tristream_client::v1::{ClusterStatusResponse, NodeStatus};

use crate::connection::Connection;
use crate::output::{self, counted};

#[derive(Args)]
pub struct ClusterArgs {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Subcommand)]
enum Command {
    /// Show each node's health, replicas and disk use
    Status {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
}

pub async fn run(args: ClusterArgs) -> anyhow::Result<()> {
    let Command::Status { json } = args.command;
    let mut status = args.connection.connect().await?.cluster_status().await?;
    status.nodes.sort_by(|a, b| a.zone.cmp(&b.zone));
    if json { output::print_json(&status_json(&status)) } else { output::print(status_text(&status)) }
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
    text
}

fn node_row(node: &NodeStatus) -> Vec<String> {
    let state = match (node.up, node.ready) {
        (false, _) => "down",
        (true, false) => "catching up",
        (true, true) => "ready",
    };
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
        "nodes": status.nodes.iter().map(node).collect::<Vec<_>>(),
    })
}
