//! The servers' flags. Each is also a `TRISTREAM_*` variable.

use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use tristream_model::limits::{DEFAULT_SHARD_LIMIT, MIB, check_name, check_range};
use tristream_model::scaling::{HOT_MIB_PER_SECOND, ScalingRules};

use super::pipelines::ReachArgs;
use super::secrets::SecurityArgs;
use crate::units::parse_size;

const SERVE_EXAMPLES: &str = "\
Examples:
  tristream serve --data-dir ./data      # one node, one copy
  tristream serve --data-dir ./data --secrets-dir ./secrets --listen 0.0.0.0:4567 --zone a \\
      --peer-listen 0.0.0.0:4667 --join a.example.com:4667,b.example.com:4667,c.example.com:4667";

const GATEWAY_EXAMPLES: &str = "\
Examples:
  tristream gateway --listen 127.0.0.1:4570 --join 127.0.0.1:4667,127.0.0.1:4668    # beside `tristream up`";

#[derive(Debug, Args)]
#[command(after_help = SERVE_EXAMPLES)]
pub struct ServeArgs {
    /// The folder that holds this node's data; it is created if need be
    #[arg(long, env = "TRISTREAM_DATA_DIR", value_name = "DIR")]
    pub data_dir: PathBuf,
    /// This node's zone in a three-zone cluster; without it the node runs alone and keeps one copy
    #[arg(long, env = "TRISTREAM_ZONE", value_parser = zone, requires_all = ["peer_listen", "join"])]
    pub zone: Option<String>,
    /// Where this node listens for the others
    #[arg(long, env = "TRISTREAM_PEER_LISTEN", value_name = "ADDR", requires = "zone")]
    pub peer_listen: Option<String>,
    /// The peer addresses of the three founders, in any order; or, to add a node, of any that are running
    #[arg(long, env = "TRISTREAM_JOIN", value_name = "PEER,PEER,PEER", value_delimiter = ',', requires = "zone")]
    pub join: Vec<String>,
    /// Where the other nodes reach this one, if neither --join nor --peer-listen says it
    #[arg(long, env = "TRISTREAM_PEER_ADVERTISE", value_name = "ADDR", requires = "zone")]
    pub peer_advertise: Option<String>,
    /// The key that encrypted streams are kept under (64 hex digits), in place of the secrets folder's
    #[arg(long, env = "TRISTREAM_MASTER_KEY_FILE", value_name = "FILE")]
    pub master_key_file: Option<PathBuf>,
    /// Take a third of the cores, because all three zones run on this machine
    #[arg(long, env = "TRISTREAM_SHARE_CORES")]
    pub share_cores: bool,
    #[command(flatten)]
    pub client: ClientArgs,
    #[command(flatten)]
    pub tuning: Tuning,
    #[command(flatten)]
    pub reach: ReachArgs,
}

#[derive(Debug, Args)]
#[command(after_help = GATEWAY_EXAMPLES)]
pub struct GatewayArgs {
    /// The peer addresses of some of the nodes
    #[arg(long, env = "TRISTREAM_JOIN", value_name = "PEER,PEER,PEER", value_delimiter = ',', required = true)]
    pub join: Vec<String>,
    /// The zone that this gateway runs in; its readers are then served from that zone
    #[arg(long, env = "TRISTREAM_ZONE", value_parser = zone)]
    pub zone: Option<String>,
    #[command(flatten)]
    pub client: ClientArgs,
    #[command(flatten)]
    pub reach: ReachArgs,
}

#[derive(Debug, Args)]
pub struct ClientArgs {
    /// Where clients connect
    #[arg(long, env = "TRISTREAM_LISTEN", value_name = "ADDR", default_value = "127.0.0.1:4567")]
    pub listen: String,
    /// Shut down when standard input closes, so as not to outlive the parent process
    #[arg(long, env = "TRISTREAM_STOP_WITH_STDIN", hide = true)]
    pub stop_with_stdin: bool,
    #[command(flatten)]
    pub security: SecurityArgs,
}

// Every node should have the same limit and scaling rules, since those of the catalogue's leader count.
#[derive(Debug, Clone, Args)]
#[command(next_help_heading = "Tuning")]
pub struct Tuning {
    /// The most open shards that the cluster may have
    #[arg(long, env = "TRISTREAM_SHARD_LIMIT", value_name = "N", default_value_t = DEFAULT_SHARD_LIMIT)]
    pub shard_limit: u32,
    /// MiB a second at which a shard of an on-demand stream counts as hot
    #[arg(long, env = "TRISTREAM_SCALE_HOT_MIB", value_name = "N", value_parser = hot_mib, default_value_t = HOT_MIB_PER_SECOND.into())]
    pub scale_hot_mib: f64,
    /// How long a shard stays hot before it splits; cold ones wait 15 times as long to merge
    #[arg(long, env = "TRISTREAM_SCALE_PATIENCE", value_name = "DURATION", value_parser = patience, default_value = "60s")]
    pub scale_patience: Duration,
    /// Puts are refused while the disk has less free space than this
    #[arg(long, env = "TRISTREAM_DISK_RESERVE", value_name = "SIZE", value_parser = parse_size::<u64>, default_value = "1GiB")]
    pub disk_reserve: u64,
    /// How often everything stored is read, to find and repair bit rot
    #[arg(long, env = "TRISTREAM_SCRUB_EVERY", value_name = "DURATION", value_parser = scrub_period, default_value = "24h")]
    pub scrub_every: Duration,
}

impl Tuning {
    pub fn scaling_rules(&self) -> ScalingRules {
        ScalingRules {
            hot_bytes_per_second: self.scale_hot_mib * MIB as f64,
            patience_ms: self.scale_patience.as_millis() as u64,
        }
    }

    /// For passing on to a child process.
    pub fn to_flags(&self) -> Vec<String> {
        vec![
            format!("--shard-limit={}", self.shard_limit),
            format!("--scale-hot-mib={}", self.scale_hot_mib),
            format!("--scale-patience={}ms", self.scale_patience.as_millis()),
            format!("--disk-reserve={}", self.disk_reserve),
            format!("--scrub-every={}ms", self.scrub_every.as_millis()),
        ]
    }
}

fn zone(text: &str) -> anyhow::Result<String> {
    check_name("zone", text)?;
    Ok(text.into())
}

fn hot_mib(text: &str) -> anyhow::Result<f64> {
    Ok(check_range("the rate", text.parse()?, 0.001..=1e6)?)
}

fn patience(text: &str) -> anyhow::Result<Duration> {
    duration_within(text, 0.1..=86_400.0)
}

fn scrub_period(text: &str) -> anyhow::Result<Duration> {
    duration_within(text, 1.0..=365.0 * 86_400.0)
}

fn duration_within(text: &str, seconds: std::ops::RangeInclusive<f64>) -> anyhow::Result<Duration> {
    let duration = humantime::parse_duration(text)?;
    check_range("the time in seconds", duration.as_secs_f64(), seconds)?;
    Ok(duration)
}
