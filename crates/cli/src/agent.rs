//! `tristream agent`.

use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::{Args, ValueEnum};
use humantime::parse_duration;
use tristream_agent::{AgentError, Begin, FileStatus, Options, Oversized, Progress};

use crate::connection::Connection;
use crate::exit;
use crate::output::{self, counted, printable, table};
use crate::units::parse_size;

const EXAMPLES: &str = "\
A record is a line without its newline. Each is stored exactly once and in its file's order, through
rotation, a kill and an outage. Quote the globs, so that files that appear later are matched too.

Examples:
  tristream agent logs '/var/log/app/*.log' --state-dir /var/lib/tristream-agent
  tristream agent logs server.log --state-dir state --record-start '^\\d{4}-'
  tristream agent --status --state-dir state";

#[derive(Clone, Copy, ValueEnum)]
enum From {
    Start,
    End,
}

#[derive(Clone, Copy, ValueEnum)]
enum Policy {
    /// Store it whole, as several records
    Split,
    /// Store its beginning
    Truncate,
    /// Leave it out
    Skip,
}

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct AgentArgs {
    /// The stream to write to
    #[arg(required_unless_present = "status")]
    name: Option<String>,
    /// The files to follow: *, ?, [a-z], and ** for any folders
    #[arg(value_name = "GLOB", required_unless_present = "status")]
    globs: Vec<String>,
    /// Where the agent keeps its place in each file; one folder for each agent
    #[arg(long, value_name = "DIR")]
    state_dir: PathBuf,
    /// Where to begin in the files that exist when the state folder is first used
    #[arg(long, default_value = "start")]
    from: From,
    /// The partition key of every record [default: HOST:PATH of each log]
    #[arg(long)]
    key: Option<String>,
    /// Join each line that does not match this to the record before it
    #[arg(long, value_name = "REGEX", allow_hyphen_values = true)]
    record_start: Option<String>,
    /// How long a file must be quiet before its last joined record is sent
    #[arg(long, value_name = "DURATION", default_value = "2s", value_parser = parse_duration)]
    record_wait: Duration,
    /// How long a rotated or deleted file must be quiet before a last line with no newline is sent
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = parse_duration)]
    rotated_wait: Duration,
    /// A longer line is oversized, as is one that the stream would refuse
    #[arg(long, value_name = "SIZE", default_value = "1MiB", value_parser = parse_size::<usize>)]
    max_line_size: usize,
    /// What to do with an oversized line; each is counted
    #[arg(long, value_name = "POLICY", default_value = "split")]
    oversized: Policy,
    /// How often to look for new lines and files
    #[arg(long, value_name = "DURATION", default_value = "200ms", value_parser = parse_duration)]
    poll: Duration,
    /// End when all that the files hold is stored
    #[arg(long)]
    once: bool,
    /// Ship nothing, and show how far each file is acknowledged
    #[arg(long, conflicts_with = "once")]
    status: bool,
    /// Print the status as JSON
    #[arg(long, requires = "status")]
    json: bool,
    #[command(flatten)]
    connection: Connection,
}

pub async fn run(args: AgentArgs) -> anyhow::Result<()> {
    let Some(stream) = args.name.filter(|_| !args.status) else {
        return tokio::task::spawn_blocking(move || show_status(&args.state_dir, args.json)).await?;
    };
    let options = Options {
        stream,
        globs: args.globs,
        state_dir: args.state_dir,
        begin: match args.from {
            From::Start => Begin::Start,
            From::End => Begin::End,
        },
        key: args.key,
        record_start: args.record_start,
        record_wait: args.record_wait,
        rotated_wait: args.rotated_wait,
        max_line_bytes: args.max_line_size,
        oversized: match args.oversized {
            Policy::Split => Oversized::Split,
            Policy::Truncate => Oversized::Truncate,
            Policy::Skip => Oversized::Skip,
        },
        poll: args.poll,
        once: args.once,
    };
    // Every followed file stays open.
    crate::process::raise_file_limit();

    let connection = args.connection;
    let connect = async move || {
        connection.connect().await.map_err(|error| match error.downcast_ref::<tristream_client::Error>() {
            Some(cause) => tristream_client::Error::new(cause.kind, format!("{error:#}")),
            None => tristream_client::Error::invalid(format!("{error:#}")),
        })
    };
    let (interruption, (interrupted, mut was_interrupted)) = (exit::interruption()?, tokio::sync::oneshot::channel());
    let stop = async move { drop(interrupted.send(interruption.await)) };
    match tristream_agent::run(options, connect, stop).await {
        Ok(()) => was_interrupted.try_recv().ok().filter(|_| args.once).map_or(Ok(()), |early| Err(early.into())),
        Err(AgentError::Cluster(error)) => Err(error.into()),
        Err(error) => Err(error.into()),
    }
}

fn show_status(state_dir: &Path, json: bool) -> anyhow::Result<()> {
    let status = tristream_agent::status(state_dir)?;
    if json {
        return output::print_json(&status);
    }
    let row = |file: &FileStatus| {
        let progress = match file.progress {
            Progress::Stored => "stored",
            Progress::Behind => "behind",
            Progress::Gone => "gone",
        };
        let figures = [file.acknowledged, file.size, file.records, file.oversized_lines].map(|it| it.to_string());
        [file.path.display().to_string(), progress.to_owned()].into_iter().chain(figures).collect()
    };
    let header = ["FILE", "STATE", "ACKNOWLEDGED", "SIZE", "RECORDS", "OVERSIZED"];
    let running = if status.running { "running" } else { "not running" };
    let mut parts = vec![format!("The agent of stream {} is {running}.", status.stream)];
    parts.push(table(&header, status.files.iter().map(row)));
    parts.extend(status.problems.iter().map(|(subject, problem)| printable(&format!("{subject} {problem}."))));
    let note_copy = |copy: &PathBuf| printable(&format!("{} is a copy of a followed file.", copy.display()));
    parts.extend(status.copies.iter().map(note_copy));
    if status.lost_bytes > 0 {
        parts.push(format!("Vanished before they were known to be stored: {}.", counted(status.lost_bytes, "byte")));
    }
    if status.perhaps_repeated_records > 0 {
        parts.push(format!("Perhaps stored twice: {}.", counted(status.perhaps_repeated_records, "record")));
    }
    output::print(parts.join("\n\n"))
}
