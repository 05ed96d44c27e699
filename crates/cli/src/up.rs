//! `tristream up`: three zones on this machine, as three child processes, and a SQL worker if that is installed.

use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::{Context, bail};
use clap::Args;
use tokio::process::Command;

use crate::children::Children;
use crate::connection::DEFAULT_ENDPOINT;
use crate::server::{ReachArgs, Tuning};
use crate::zones::{self, Zone};
use crate::{exit, output};

const EXAMPLES: &str = "\
Examples:
  tristream up
  tristream up --data-dir /var/tmp/demo --listen 127.0.0.1:5000
  tristream up --listen 127.0.0.1:0      # any free ports";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct UpArgs {
    /// Holds a folder for each zone
    #[arg(long, env = "TRISTREAM_DATA_DIR", value_name = "DIR", default_value = "./tristream-data")]
    data_dir: PathBuf,
    /// The first of three client ports in a row; the zones talk to each other 100 ports higher
    #[arg(long, env = "TRISTREAM_LISTEN", value_name = "ADDR", default_value = "127.0.0.1:4567")]
    listen: SocketAddr,
    #[command(flatten)]
    tuning: Tuning,
    #[command(flatten)]
    reach: ReachArgs,
}

pub async fn run(args: UpArgs) -> anyhow::Result<()> {
    anyhow::ensure!(
        args.listen.ip().is_loopback(),
        "--listen {} is not a loopback address; `up` is for one machine, and `tristream serve --secrets-dir` for a network",
        args.listen
    );
    let flags = [args.tuning.to_flags(), args.reach.to_flags(&args.data_dir)?].concat();
    let zones = zones::plan(&args.data_dir, args.listen, &flags)?;
    let (interruption, endpoints) = (exit::interruption()?, zones::endpoints(&zones));
    let (mut nodes, mut worker) = (Children::default(), Children::default());
    let running = async {
        zones::start(&zones, &mut nodes, |_| {}).await?;
        output::print(welcome(&args, &endpoints))?;
        if let Some(program) = crate::sql::program() {
            let arguments = ["worker", "--endpoint", &endpoints.join(",")];
            worker.start("sql", Command::new(program).args(arguments)).context("cannot start the SQL worker")?;
        }
        supervise(&zones, &mut nodes).await
    };
    let outcome = tokio::select! {
        _ = interruption => Ok(()),
        outcome = running => outcome,
    };
    tokio::join!(worker.stop(), nodes.stop());
    outcome
}

async fn supervise(zones: &[Zone], nodes: &mut Children) -> anyhow::Result<()> {
    while let Some((number, status)) = nodes.next_end().await? {
        let Zone { name, arguments, .. } = &zones[number];
        let program = std::env::args().next().unwrap_or_default();
        let command: Vec<_> = [&program].into_iter().chain(arguments).map(|word| shell_word(word)).collect();
        output::note(format_args!(
            "Zone {name} has stopped ({status}). The cluster works as long as two zones run. To start it again:\n  {}",
            command.join(" ")
        ));
    }
    bail!("all three zones have stopped")
}

fn welcome(args: &UpArgs, endpoints: &[String]) -> String {
    let program = shell_word(&std::env::args().next().unwrap_or_default());
    let need = if endpoints[0] == DEFAULT_ENDPOINT { "   # optional: lets clients fail over" } else { "" };
    format!(
        "Tristream is ready: three zones, with their data in {}. Try, in another terminal:

  export TRISTREAM_ENDPOINT={}{need}
  {program} stream create demo
  echo hello | {program} put demo
  {program} get demo
  {program} cluster status

Ctrl-C stops it.",
        args.data_dir.display(),
        shell_word(&endpoints.join(",")),
    )
}

fn shell_word(word: &str) -> String {
    let plain = !word.is_empty() && word.chars().all(|char| char.is_ascii_alphanumeric() || "_-.,:/=".contains(char));
    if plain { word.to_owned() } else { format!("'{}'", word.replace('\'', r"'\''")) }
}
