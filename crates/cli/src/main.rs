//! The `tristream` command.

mod agent;
mod bench;
mod children;
mod cluster;
mod completions;
mod demo;
mod family;
mod get;
mod group;
mod init;
mod key;
mod pipeline;
mod process;
mod put;
mod server;
mod sql;
mod stream;
mod up;
mod usage;
mod zones;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use tristream_command::{connection, examples, exit, output, units};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const EXAMPLES: &str = "\
Examples:
  tristream demo                    # lose a zone, and no record
  tristream up                      # three zones on this machine
  tristream stream create logs
  tristream put logs app.log        # a record a line
  tristream get logs --follow";

/// Kinesis that you run yourself: ordered streams of records, replicated over three zones.
#[derive(Parser)]
#[command(name = "tristream", version, after_help = format!("{EXAMPLES}\n\n{}", exit::CODES))]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Kill a zone of a temporary cluster in mid-write, and check that nothing is lost
    Demo(demo::DemoArgs),
    /// Run a cluster of three zones on this machine
    Up(up::UpArgs),
    /// Run one node: alone, or as one zone of three
    Serve(server::ServeArgs),
    /// Run a gateway with no disk
    Gateway(server::GatewayArgs),
    /// Create, inspect, change and delete streams
    Stream(stream::StreamArgs),
    /// Store each line of a file, or of standard input, as a record
    Put(put::PutArgs),
    /// Print a stream's records, one a line
    Get(get::GetArgs),
    /// Inspect, reset and delete consumer groups
    Group(group::GroupArgs),
    /// Deliver records to S3, a folder, OpenSearch, Redshift, PostgreSQL or an HTTP endpoint
    Delivery(pipeline::delivery::DeliveryArgs),
    /// Have a function called with a stream's records
    Trigger(pipeline::trigger::TriggerArgs),
    /// Query streams with SQL, and run continuous applications
    Sql(sql::SqlArgs),
    /// Follow log files, and store each line exactly once
    Agent(agent::AgentArgs),
    /// Inspect the cluster, and take nodes out of it
    Cluster(cluster::ClusterArgs),
    /// Show what each stream has used, and what that would cost at AWS's prices or yours
    Usage(usage::UsageArgs),
    /// Make the certificates and keys that a cluster on a network needs
    Init(init::InitArgs),
    /// Create, list and revoke access keys
    Key(key::KeyArgs),
    /// Measure a cluster's throughput and latency
    Bench(bench::BenchArgs),
    /// Print the script that lets a shell complete commands and flags
    Completions(completions::CompletionsArgs),
}

fn main() -> ExitCode {
    completions::answer_any_request(Cli::command);
    let Cli { command } = examples::parse();
    tristream_command::logging::start();
    exit::report(run(command))
}

fn run(command: Command) -> anyhow::Result<()> {
    let runtime = process::runtime(matches!(&command, Command::Serve(args) if args.share_cores))?;
    let outcome = runtime.block_on(async {
        match command {
            Command::Demo(args) => demo::run(args).await,
            Command::Up(args) => up::run(args).await,
            Command::Serve(args) => server::serve(args).await,
            Command::Gateway(args) => server::gateway(args).await,
            Command::Stream(args) => stream::run(args).await,
            Command::Put(args) => put::run(args).await,
            Command::Get(args) => get::run(args).await,
            Command::Group(args) => group::run(args).await,
            Command::Delivery(args) => pipeline::delivery::run(args).await,
            Command::Trigger(args) => pipeline::trigger::run(args).await,
            Command::Sql(args) => sql::run(args),
            Command::Agent(args) => agent::run(args).await,
            Command::Cluster(args) => cluster::run(args).await,
            Command::Usage(args) => usage::run(args).await,
            Command::Init(args) => init::run(args),
            Command::Key(args) => key::run(args).await,
            Command::Bench(args) => bench::run(args).await,
            Command::Completions(args) => completions::run(args),
        }
    });
    // A thread may be blocked on standard input for ever.
    runtime.shutdown_background();
    outcome
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_flags_are_consistent() {
        Cli::command().debug_assert();
    }

    #[test]
    fn every_command_has_an_example_and_every_example_parses() {
        assert_eq!(examples::faults(Cli::command()), [""; 0]);
    }
}
