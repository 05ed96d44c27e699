//! `tristream-sql`, which `tristream sql` runs.

mod ad_hoc;
mod apps;
mod engine;
mod follow;
mod growth;
mod options;
mod overflow;
mod print;
mod round;
mod rows;
mod script;
mod session;
mod table;

use std::io::ErrorKind::BrokenPipe;
use std::process::ExitCode;

use anyhow::{Result, anyhow, ensure};
use clap::{CommandFactory, Parser, Subcommand};
use datafusion::error::DataFusionError;
use tristream_client::Start;
use tristream_command::connection::Connection;
use tristream_command::output::{note, printable};
use tristream_command::{completion, examples, exit, units};

use options::Options;
use print::{Printer, Style};
use script::{Script, Text};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const EXAMPLES: &str = "\
Each stream is a table, with the columns of its JSON or CSV records. A query may also name
partition_key, shard_id, sequence_number, arrival_time and data.

Examples:
  tristream sql 'SELECT country, count(*) FROM orders GROUP BY country'
  tristream sql --json \"SELECT * FROM orders WHERE arrival_time > now() - INTERVAL '5' MINUTE\"
  tristream sql --follow \"SELECT window_start, sum(price) FROM orders
                          GROUP BY tumble(arrival_time, INTERVAL '10' SECOND)\"
  tristream sql app list
  tristream sql worker --memory-limit 4GiB";

/// SQL on streams.
#[derive(Parser)]
#[command(name = "tristream sql", bin_name = "tristream sql", version, after_help = format!("{EXAMPLES}\n\n{}", exit::CODES))]
#[command(subcommand_negates_reqs = true)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    /// A SELECT, in which each stream is a table
    #[arg(required = true, allow_hyphen_values = true, value_parser = options::parse_sql)]
    query: Option<String>,
    /// Go on as records arrive
    #[arg(long, short)]
    follow: bool,
    /// With --follow, where to begin: start, latest, an RFC 3339 time, or a duration ago
    #[arg(long, value_name = "start|latest|TIME", default_value = "start", requires = "follow", value_parser = units::parse_start)]
    from: Start,
    /// Print an object a line
    #[arg(long)]
    json: bool,
    /// Print CSV
    #[arg(long, conflicts_with = "json")]
    csv: bool,
    #[command(flatten)]
    options: Options,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Subcommand)]
enum Command {
    /// Create, inspect, start, stop and delete continuous applications
    App(apps::AppArgs),
    /// Run the cluster's applications, together with any other workers
    Worker(apps::WorkerArgs),
}

fn main() -> ExitCode {
    completion::answer_any_request(|| clap::Command::new(completion::PROGRAM).subcommand(Cli::command().name("sql")));
    let cli: Cli = examples::parse();
    tristream_command::logging::start();
    let thread = std::thread::Builder::new().stack_size(script::STACK_BYTES).spawn(move || {
        let mut sql = String::new();
        let runtime =
            tokio::runtime::Builder::new_multi_thread().enable_all().thread_stack_size(script::STACK_BYTES).build();
        let outcome = runtime.map_err(Into::into).and_then(|runtime| {
            let outcome = runtime.block_on(run(&cli, &mut sql));
            // A thread may be blocked on standard input for ever.
            runtime.shutdown_background();
            outcome
        });
        report(outcome, &sql)
    });
    thread.map_or_else(|error| exit::report(Err(error.into())), |thread| thread.join().unwrap_or(ExitCode::FAILURE))
}

/// It leaves in `sql` what its errors may point into.
async fn run(cli: &Cli, sql: &mut String) -> Result<()> {
    match &cli.command {
        Some(Command::Worker(worker)) => worker.run(&cli.connection).await,
        Some(Command::App(app)) => {
            *sql = app.code()?;
            app.run(&cli.connection.connect().await?, sql).await
        }
        None => {
            *sql = cli.query.clone().unwrap_or_default();
            query(cli, sql).await
        }
    }
}

async fn query(cli: &Cli, sql: &str) -> Result<()> {
    let text = Text::new(sql)?;
    let Script { declared, statements, .. } = text.outline()?;
    let is_query = declared.is_empty() && matches!(&statements[..], [only] if only.into.is_none());
    ensure!(is_query, "give one query; INSERT and pumps belong in an application: tristream sql app create");
    let client = cli.connection.connect().await?;
    let mut printer = Printer::new(if cli.json {
        Style::Json
    } else if cli.csv {
        Style::Csv
    } else {
        Style::Table
    });
    match cli.follow {
        true => follow::run(&client, &text, &cli.options, cli.from, &mut printer).await,
        false => ad_hoc::run(&client, &text, &cli.options, &mut printer).await,
    }
}

/// Shows the place of an error in `sql`.
fn report(outcome: Result<()>, sql: &str) -> ExitCode {
    let is_unread =
        |error: &anyhow::Error| error.downcast_ref::<std::io::Error>().is_some_and(|it| it.kind() == BrokenPipe);
    let outcome = outcome.or_else(|error| if is_unread(&error) { Ok(()) } else { Err(error) });
    let place = outcome.as_ref().err().and_then(|error| script::locate(error, sql));
    let code = exit::report(outcome.map_err(explained));
    place.into_iter().for_each(|(line, mark)| note(format_args!("  {}\n  {mark}", printable(&line))));
    code
}

fn explained(error: anyhow::Error) -> anyhow::Error {
    error.downcast().map_or_else(|other| other, plainly)
}

/// Without DataFusion's wrapping, so that a client's error keeps its exit code.
fn plainly(error: DataFusionError) -> anyhow::Error {
    match error.find_root() {
        DataFusionError::ResourcesExhausted(_) => {
            anyhow!("the query needs more memory than its limit; raise --memory-limit")
        }
        DataFusionError::External(cause) => match cause.downcast_ref::<tristream_client::Error>() {
            Some(error) => error.clone().into(),
            None => anyhow!("{cause}"),
        },
        root => anyhow!("{}", root.message()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_command_has_an_example_and_every_example_parses() {
        assert_eq!(examples::faults(Cli::command()), [""; 0]);
    }
}
