//! Runs the workload and the checker against any cluster, while something else makes the faults.

use std::io::BufRead;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::Parser;
use tokio::sync::mpsc;
use tristream_chaos::{Endpoints, History, Plan, Workload};
use tristream_client::Credentials;

/// Writes and reads two new streams until standard input ends, then checks that no promise was broken.
///
/// Give it a line on standard input for each fault, once the fault is over or while a majority of the zones is up.
/// It prints "flowing" at the start, and after each line as soon as every writer has stored something new.
/// All endpoints must be up at the start and at the end. The exit code is 0 only if the run passed.
#[derive(Parser)]
struct Args {
    /// A gateway in each zone
    #[arg(long, env = "TRISTREAM_ENDPOINT", value_name = "URL[,URL...]", value_delimiter = ',', required = true)]
    endpoint: Vec<String>,
    /// A file that holds an admin key as ID:SECRET
    #[arg(long, env = "TRISTREAM_ACCESS_KEY_FILE", value_name = "FILE")]
    access_key_file: Option<PathBuf>,
    /// The CA certificate to trust for https endpoints
    #[arg(long, env = "TRISTREAM_CA_FILE", value_name = "FILE")]
    ca_file: Option<PathBuf>,
    /// The mean time between the requests of each of the six writers
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration, default_value = "50ms")]
    pause: Duration,
}

fn read(path: &PathBuf) -> Result<String> {
    std::fs::read_to_string(path).with_context(|| path.display().to_string())
}

#[tokio::main]
async fn main() -> Result<()> {
    let args = Args::parse();
    let mut credentials = Credentials::default();
    if let Some(path) = &args.access_key_file {
        credentials = credentials.with_key(read(path)?.trim())?;
    }
    if let Some(path) = &args.ca_file {
        credentials = credentials.with_ca(read(path)?);
    }
    let (door, history) = (Endpoints::connect(&args.endpoint, &credentials).await?, Arc::<History>::default());
    let plan = Plan { pause: args.pause, ..Plan::in_real_time(fastrand::u64(..)) };
    let workload = Workload::start(Arc::new(door), history.clone(), plan).await?;

    // A thread of its own, because a blocked read in tokio's pool would hold up the exit.
    let (lines, mut faults) = mpsc::channel(1);
    std::thread::spawn(move || std::io::stdin().lock().lines().try_for_each(|line| lines.blocking_send(line).ok()));
    while workload.flows().await {
        println!("flowing");
        let Some(fault) = faults.recv().await else { break };
        eprintln!("fault: {}", fault?);
        history.note_fault();
    }
    workload.finish(args.endpoint.len()).await;
    println!("passed: {}", history.verdict().map_err(anyhow::Error::msg)?);
    Ok(())
}
