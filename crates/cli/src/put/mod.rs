//! `tristream put`.

mod keys;
mod lines;

use std::fs::File;
use std::io::{self, IsTerminal};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use anyhow::Context;
use clap::Args;
use futures::StreamExt;
use futures::stream::FuturesOrdered;
use indicatif::{HumanBytes, ProgressBar};
use tokio::sync::mpsc;
use tristream_client::v1::Record;
use tristream_client::{Writer, WriterOptions, pack};
use tristream_model::limits::check_key;

use crate::connection::Connection;
use crate::exit;
use crate::output::{self, counted};
use keys::Keys;
use lines::Lines;

const EXAMPLES: &str = "\
A record is a line without its newline; every other byte is kept. Each is stored exactly once, also
through failover. Records with one key keep their order, and by default all have the same key.

Examples:
  tristream put logs app.log
  tail -F app.log | tristream put logs --key web-1
  tristream put orders orders.jsonl --key-field customer.id
  tristream put clicks clicks.csv --spread";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct PutArgs {
    /// The stream to write to
    name: String,
    /// The file to read [default: standard input]
    file: Option<PathBuf>,
    /// The partition key of every record
    #[arg(long, group = "keys", default_value = keys::DEFAULT_KEY)]
    key: String,
    /// Read each line as a JSON object and take its key from this field; a.b is a nested field
    #[arg(long, group = "keys", value_name = "FIELD")]
    key_field: Option<String>,
    /// Give each record a random key: all shards share the load, and order is not kept
    #[arg(long, group = "keys")]
    spread: bool,
    /// Pack lines that have the same key into aggregates of the KPL's format, which readers must unpack
    #[arg(long, conflicts_with = "spread")]
    aggregate: bool,
    #[command(flatten)]
    connection: Connection,
}

/// Lines that were sent, and of those the ones that are stored.
#[derive(Default)]
struct Tally {
    sent: u64,
    stored: u64,
}

pub async fn run(args: PutArgs) -> anyhow::Result<()> {
    check_key(args.key.as_bytes())?;
    let keys = match args.key_field {
        Some(path) => Keys::Field(path),
        None if args.spread => Keys::random(),
        None => Keys::Fixed(args.key.into()),
    };
    let (input, size) = tokio::task::spawn_blocking(move || open(args.file.as_deref())).await??;
    let writer = args.connection.connect().await?.writer(&args.name, WriterOptions::default()).await?;
    if input.is_terminal() {
        output::note("Each line that you type becomes a record. End with Ctrl-D.");
    }
    let progress = output::progress(!input.is_terminal(), size)?;
    let batches = read_in_background(Lines::new(input, keys, writer.max_record_bytes()));

    let mut tally = Tally::default();
    let outcome = tokio::select! {
        interrupted = exit::interruption()? => Err(interrupted.into()),
        outcome = store(batches, writer, args.aggregate, &progress, &mut tally) => outcome,
    };
    progress.finish_and_clear();
    let stored = counted(tally.stored, "record");
    outcome.with_context(|| match tally.sent - tally.stored {
        0 => format!("stored {stored}, then stopped"),
        unsure => format!("stored {stored} (and perhaps some of the next {unsure}), then stopped"),
    })?;
    if io::stderr().is_terminal() {
        output::note(format_args!("Stored {stored} ({}) in {}.", HumanBytes(progress.position()), args.name));
    }
    Ok(())
}

/// The input, and its size if that is known.
fn open(path: Option<&Path>) -> anyhow::Result<(File, Option<u64>)> {
    let file = match path.filter(|path| *path != Path::new("-")) {
        Some(path) => File::open(path).with_context(|| format!("cannot open {}", path.display()))?,
        None => io::stdin().as_fd().try_clone_to_owned().context("cannot open standard input")?.into(),
    };
    let metadata = file.metadata()?;
    Ok((file, metadata.is_file().then_some(metadata.len())))
}

fn read_in_background(lines: Lines<File>) -> mpsc::Receiver<anyhow::Result<Vec<Record>>> {
    let (sender, batches) = mpsc::channel(1);
    std::thread::spawn(move || lines.into_iter().all(|batch| sender.blocking_send(batch).is_ok()));
    batches
}

async fn store(
    mut batches: mpsc::Receiver<anyhow::Result<Vec<Record>>>,
    mut writer: Writer,
    aggregate: bool,
    progress: &ProgressBar,
    tally: &mut Tally,
) -> anyhow::Result<()> {
    let mut unanswered = FuturesOrdered::new();
    // Why the input ended. It is reported only once everything before that point is stored.
    let mut end: Option<anyhow::Result<()>> = None;
    loop {
        tokio::select! {
            biased;
            Some((answer, count, bytes)) = unanswered.next() => {
                let results: tristream_client::Result<Vec<_>> = answer;
                results?;
                tally.stored += count;
                progress.inc(bytes);
                progress.set_message(counted(tally.stored, "record"));
            }
            batch = batches.recv(), if end.is_none() => match batch {
                Some(Ok(records)) => {
                    let count = records.len() as u64;
                    let bytes: u64 = records.iter().map(|record| record.data.len() as u64 + 1).sum();
                    match writer.send(if aggregate { pack(records)? } else { records }).await {
                        Ok(pending) => {
                            tally.sent += count;
                            unanswered.push_back(async move { (pending.await, count, bytes) });
                        }
                        Err(error) => end = Some(Err(error.into())),
                    }
                }
                Some(Err(error)) => end = Some(Err(error)),
                None => end = Some(Ok(())),
            },
            else => return end.unwrap_or(Ok(())),
        }
    }
}
