//! `tristream stream`.

mod show;

use clap::{ArgGroup, Args, Subcommand, ValueEnum};
use tristream_client::v1::{CreateStreamRequest, Stream, StreamMode, StreamStatus, UpdateStreamRequest};
use tristream_client::{Client, ShardId};
use tristream_model::hash::parse_hash_key;

use crate::family::Family;
use crate::output;
use crate::units::{parse_seconds, parse_size};

const EXAMPLES: &str = "\
Examples:
  tristream stream create logs                                # on demand
  tristream stream create orders --shards 8 --retention 7d    # provisioned
  tristream stream list --json
  tristream stream describe orders
  tristream stream update orders --mode on-demand --max-record-size 10MiB
  tristream stream delete logs
  tristream stream shards orders --open
  tristream stream split orders 0
  tristream stream merge orders 1 2
  tristream stream resize orders 20
  tristream stream tag orders team=billing
  tristream stream untag orders team";

pub type StreamArgs = Family<Command>;

#[derive(Subcommand)]
#[command(after_help = EXAMPLES)]
pub enum Command {
    /// Create a stream; it takes writes at once
    Create {
        name: String,
        /// Make a provisioned stream of N shards, each of which takes 1 MiB and 1,000 records a second
        #[arg(long, value_name = "N")]
        shards: Option<u32>,
        /// Scale with the load, from --shards upward, with no rate limits [default without --shards]
        #[arg(long)]
        on_demand: bool,
        #[command(flatten)]
        settings: Settings,
        /// Attach a tag; may be repeated
        #[arg(long = "tag", value_name = "KEY=VALUE", value_parser = parse_tag)]
        tags: Vec<(String, String)>,
    },
    /// List the streams
    List,
    /// Show a stream's settings and its hottest keys
    Describe { name: String },
    /// Change a stream's mode, retention or limits
    #[command(group(ArgGroup::new("change").required(true).multiple(true)))]
    #[command(mut_group("change", |group| group.args(["mode", "retention", "max_record_size", "limit_scale", "encrypt", "shard_metrics"])))]
    Update {
        name: String,
        /// Switch the mode
        #[arg(long)]
        mode: Option<Mode>,
        /// Also keep metrics for each shard (enhanced monitoring); --shard-metrics=false stops that
        #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
        shard_metrics: Option<bool>,
        #[command(flatten)]
        settings: Settings,
    },
    /// Delete a stream and all its records
    Delete { name: String },
    /// List a stream's shards, open and closed
    Shards {
        name: String,
        /// Leave the closed shards out
        #[arg(long)]
        open: bool,
    },
    /// Split a shard in two
    Split {
        name: String,
        /// A shard's id, or just its number
        shard: ShardId,
        /// The first hash key of the upper child [default: the middle]
        #[arg(long, value_name = "HASH_KEY", value_parser = parse_hash_key)]
        at: Option<u128>,
    },
    /// Merge two neighbouring shards
    Merge {
        name: String,
        /// A shard's id, or just its number
        shard: ShardId,
        /// The shard whose range lies next to it
        neighbour: ShardId,
    },
    /// Reshard to any number of even shards
    Resize { name: String, shards: u32 },
    /// Add or replace tags
    Tag {
        name: String,
        #[arg(required = true, value_name = "KEY=VALUE", value_parser = parse_tag)]
        tags: Vec<(String, String)>,
    },
    /// Remove tags
    Untag {
        name: String,
        #[arg(required = true, value_name = "KEY")]
        keys: Vec<String>,
    },
}

#[derive(Args)]
pub struct Settings {
    /// How long records are kept, from 1s to 365d [at first: 24h]
    #[arg(long, value_name = "DURATION", value_parser = parse_seconds)]
    retention: Option<u64>,
    /// The largest record with its key, from 1MiB to 10MiB [at first: 1MiB]
    #[arg(long, value_name = "SIZE", value_parser = parse_size::<u32>)]
    max_record_size: Option<u32>,
    /// Multiply a provisioned stream's rate limits, by 0.01 to 10000 [at first: 1]
    #[arg(long, value_name = "FACTOR")]
    limit_scale: Option<f64>,
    /// Encrypt new records on disk, under the nodes' master key; --encrypt=false stops that
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    encrypt: Option<bool>,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Mode {
    OnDemand,
    Provisioned,
}

fn encode_mode(mode: Option<Mode>) -> i32 {
    match mode {
        None => StreamMode::Unspecified.into(),
        Some(Mode::OnDemand) => StreamMode::OnDemand.into(),
        Some(Mode::Provisioned) => StreamMode::Provisioned.into(),
    }
}

fn parse_tag(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(key, value)| (key.to_owned(), value.to_owned())).ok_or("use KEY=VALUE")
}

pub async fn run(StreamArgs { command, json, connection }: StreamArgs) -> anyhow::Result<()> {
    let client = connection.connect().await?;
    let (done, stream) = match command {
        Command::List => return show::streams(&client.list_streams().await?, json),
        Command::Describe { name } => return show::stream(&client.describe_stream_with_hot_keys(&name).await?, json),
        Command::Shards { name, open: true } => return show::shards(&client.list_open_shards(&name).await?, json),
        Command::Shards { name, open: false } => return show::shards(&client.list_shards(&name).await?, json),
        Command::Delete { name } => {
            client.delete_stream(&name).await?;
            return show::deletion(&name, json);
        }
        Command::Create { name, shards, on_demand, settings, tags } => {
            let request = CreateStreamRequest {
                name,
                shards,
                mode: encode_mode(on_demand.then_some(Mode::OnDemand)),
                retention_seconds: settings.retention,
                max_record_bytes: settings.max_record_size,
                limit_scale: settings.limit_scale,
                tags: tags.into_iter().collect(),
                encrypted: settings.encrypt == Some(true),
            };
            ("Created", client.create_stream(request).await?)
        }
        Command::Update { name, mode, shard_metrics, settings } => {
            let request = UpdateStreamRequest {
                name,
                mode: encode_mode(mode),
                retention_seconds: settings.retention,
                max_record_bytes: settings.max_record_size,
                limit_scale: settings.limit_scale,
                encrypted: settings.encrypt,
                shard_metrics,
                ..UpdateStreamRequest::default()
            };
            ("Updated", client.update_stream(request).await?)
        }
        Command::Tag { name, tags } => {
            let request = UpdateStreamRequest { name, set_tags: tags.into_iter().collect(), ..Default::default() };
            ("Tagged", client.update_stream(request).await?)
        }
        Command::Untag { name, keys } => {
            let request = UpdateStreamRequest { name, remove_tags: keys, ..Default::default() };
            ("Untagged", client.update_stream(request).await?)
        }
        Command::Split { name, shard, at } => resharded(&client, client.split_shard(&name, shard, at).await?).await?,
        Command::Merge { name, shard, neighbour } => {
            resharded(&client, client.merge_shards(&name, shard, neighbour).await?).await?
        }
        Command::Resize { name, shards } => resharded(&client, client.set_shard_count(&name, shards).await?).await?,
    };
    show::change(done, &stream, json)
}

async fn resharded(client: &Client, mut stream: Stream) -> anyhow::Result<(&'static str, Stream)> {
    if stream.status() == StreamStatus::Updating {
        output::note("Still resharding. The cluster finishes the work even if you stop waiting.");
        stream = client.wait_until_active(&stream.name).await?;
    }
    Ok(("Resharded", stream))
}
