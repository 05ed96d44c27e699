//! `tristream group`.

use std::time::Duration;

use clap::Subcommand;
use serde_json::{Value, json};
use tristream_client::v1::{Group, GroupShard};
use tristream_client::{SequenceNumber, Start};

use crate::family::Family;
use crate::output::{self, print, print_json};
use crate::units::{parse_start, show_time};

const EXAMPLES: &str = "\
A group comes into being with its first member, such as `tristream get orders --group billing`.

Examples:
  tristream group list orders
  tristream group describe orders billing        # also for a KCL application
  tristream group reset orders billing --to 15m
  tristream group delete orders billing";

pub type GroupArgs = Family<Command>;

#[derive(Subcommand)]
#[command(after_help = EXAMPLES)]
pub enum Command {
    /// List the groups of a stream, or of all streams
    List { stream: Option<String> },
    /// Show each shard's owner, checkpoint and lag
    Describe { stream: String, group: String },
    /// Move a group's checkpoints; its members go on from there
    Reset {
        stream: String,
        group: String,
        /// Start, latest, an RFC 3339 time, or a duration ago such as 15m
        #[arg(long, value_name = "start|latest|TIME", required_unless_present = "after", value_parser = parse_start)]
        to: Option<Start>,
        /// Move only this record's shard, to just after it; that shard's descendants begin again
        #[arg(long, value_name = "SEQUENCE_NUMBER", conflicts_with = "to")]
        after: Option<SequenceNumber>,
    },
    /// Delete a group with its checkpoints, and end its members' calls
    Delete { stream: String, group: String },
}

pub async fn run(GroupArgs { command, json, connection }: GroupArgs) -> anyhow::Result<()> {
    let client = connection.connect().await?;
    let done = |stream: &str, group: &str, what: &str| match json {
        true => print_json(&json!({ "stream": stream, "name": group, what.to_lowercase(): true })),
        false => print(format_args!("{what} group {group} of stream {stream}.")),
    };
    match command {
        Command::List { stream } => {
            let streams = match stream {
                Some(stream) => vec![stream],
                None => client.list_streams().await?.into_iter().map(|stream| stream.name).collect(),
            };
            let mut groups = Vec::new();
            for stream in streams {
                groups.extend(client.list_groups(&stream).await?);
            }
            if json {
                return print_json(&groups.iter().map(group_json).collect::<Vec<_>>());
            }
            let row = |group: Group| {
                let (kind, members) = (kind(&group).to_owned(), group.members.len().to_string());
                vec![group.stream, group.name, kind, members, show_time(group.created_ms)]
            };
            print(output::table(&["STREAM", "GROUP", "KIND", "MEMBERS", "CREATED"], groups.into_iter().map(row)))
        }
        Command::Describe { stream, group } => {
            let group = client.describe_group(&stream, &group).await?;
            if json {
                let mut described = group_json(&group);
                described["shards"] = group.shards.iter().map(shard_json).collect();
                return print_json(&described);
            }
            print(output::table(&["SHARD", "OWNER", "LAG", "CHECKPOINT"], group.shards.into_iter().map(shard_row)))
        }
        Command::Reset { stream, group, to, after } => {
            client.reset_group(&stream, &group, after.map(Start::After).or(to).unwrap_or(Start::Oldest)).await?;
            done(&stream, &group, "Reset")
        }
        Command::Delete { stream, group } => {
            client.delete_group(&stream, &group).await?;
            done(&stream, &group, "Deleted")
        }
    }
}

fn kind(group: &Group) -> &'static str {
    if group.kcl { "kcl" } else { "native" }
}

fn group_json(group: &Group) -> Value {
    let Group { stream, name, created_ms, members, .. } = group;
    json!({ "stream": stream, "name": name, "kind": kind(group), "created_ms": created_ms, "members": members })
}

fn shard_json(shard: &GroupShard) -> Value {
    let if_set = |text: &String| Some(text.clone()).filter(|text| !text.is_empty());
    json!({
        "shard_id": shard.shard_id,
        "owner": if_set(&shard.owner),
        "checkpoint": if_set(&shard.checkpoint),
        "lag_ms": shard.lag_ms,
        "finished": shard.finished,
        "waiting": shard.waiting,
    })
}

fn shard_row(shard: GroupShard) -> Vec<String> {
    let or_dash = |text: String| if text.is_empty() { "-".to_owned() } else { text };
    let owner = match shard {
        GroupShard { finished: true, .. } => "(finished)".to_owned(),
        GroupShard { waiting: true, .. } => "(waits for a parent)".to_owned(),
        _ => or_dash(shard.owner),
    };
    let lag_ms = if shard.lag_ms < 1000 { shard.lag_ms } else { shard.lag_ms / 1000 * 1000 };
    let lag = humantime::format_duration(Duration::from_millis(lag_ms)).to_string();
    vec![shard.shard_id, owner, lag, or_dash(shard.checkpoint)]
}
