//! `tristream get`.

use std::fs::File;
use std::io::{self, BufWriter, IsTerminal, Write};
use std::os::fd::AsFd;
use std::time::SystemTime;

use base64::prelude::{BASE64_STANDARD, Engine};
use clap::Args;
use indicatif::{HumanDuration, ProgressBar};
use serde::Serialize;
use tokio::io::Interest;
use tokio::net::unix::pipe;
use tokio::sync::mpsc;
use tristream_client::v1::{Page, StoredRecord};
use tristream_client::{SequenceNumber, ShardId, Start, SubscribeOptions, Subscription};

use crate::connection::Connection;
use crate::output::{self, counted};
use crate::units::parse_start;

const OUTPUT_BUFFER_BYTES: usize = 256 << 10;
const PAGES_AHEAD: usize = 2;

const EXAMPLES: &str = "\
Records with one key come in order; different shards are interleaved.

Examples:
  tristream get logs > copy.log
  tristream get logs --from latest --follow
  tristream get logs --from 15m --json
  tristream get logs --from 2026-01-31T09:00:00Z --shard 2";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct GetArgs {
    /// The stream to read
    name: String,
    /// Where to begin: start, latest, an RFC 3339 time, or a duration ago such as 15m
    #[arg(long, value_name = "start|latest|TIME", default_value = "start")]
    #[arg(value_parser = |text: &str| parse_start(text, SystemTime::now()))]
    from: Start,
    /// Begin after this record, and read only its shard
    #[arg(long, value_name = "SEQUENCE_NUMBER", conflicts_with = "from")]
    after: Option<SequenceNumber>,
    /// Read only this shard: its id, or just its number
    #[arg(long)]
    shard: Option<ShardId>,
    /// Wait for new records, and do not end at the tip
    #[arg(long, short)]
    follow: bool,
    /// Print an object a line, with the record's key, shard, sequence number and arrival time
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Serialize)]
struct JsonRecord<'a> {
    shard_id: &'a str,
    sequence_number: &'a str,
    arrival_ms: u64,
    partition_key: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    data: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    data_base64: Option<String>,
}

pub async fn run(args: GetArgs) -> anyhow::Result<()> {
    let options = SubscribeOptions {
        shard: args.shard.or(args.after.map(|number| number.shard)),
        start: args.after.map_or(args.from, Start::After),
        stop_at_tip: !args.follow,
        resume: Vec::new(),
    };
    let subscription = args.connection.connect().await?.subscribe(&args.name, options).await?;
    let progress = output::progress(!io::stdout().is_terminal(), None)?;
    let (pages, to_print) = mpsc::channel(PAGES_AHEAD);
    let printer = tokio::task::spawn_blocking(move || print_pages(to_print, args.json));
    let fetched = tokio::select! {
        fetched = fetch(subscription, pages, &progress) => fetched,
        () = reader_gone() => Ok(()),
    };
    output::unless_closed(printer.await?)?;
    progress.finish_and_clear();
    fetched
}

async fn fetch(mut subscription: Subscription, pages: mpsc::Sender<Page>, bar: &ProgressBar) -> anyhow::Result<()> {
    let mut records = 0;
    loop {
        let page = tokio::select! {
            page = subscription.next() => page?,
            () = pages.closed() => None,
        };
        let Some(page) = page else { return Ok(()) };
        if page.skipped_expired {
            let shard = &page.shard_id;
            bar.suspend(|| output::note(format_args!("warning: records of {shard} expired before they were read")));
        }
        if !bar.is_hidden() {
            records += page.records.len() as u64;
            bar.inc(page.records.iter().map(|record| record.data.len() as u64 + 1).sum());
            let lag = Some(subscription.lag()).filter(|lag| lag.as_secs() > 0);
            let behind = lag.map(|lag| format!(", {} behind", HumanDuration(lag))).unwrap_or_default();
            bar.set_message(counted(records, "record") + &behind);
        }
        if pages.send(page).await.is_err() {
            return Ok(());
        }
    }
}

/// Resolves when standard output is a pipe that nobody reads, so that `get --follow | head` ends
/// even if no further record comes.
async fn reader_gone() {
    // Unchecked, because the checked way makes the pipe non-blocking. It is only watched here.
    let watched = io::stdout().as_fd().try_clone_to_owned().and_then(pipe::Sender::from_owned_fd_unchecked);
    match watched {
        Ok(pipe) if pipe.ready(Interest::ERROR).await.is_ok() => {}
        _ => std::future::pending().await,
    }
}

fn print_pages(mut pages: mpsc::Receiver<Page>, json: bool) -> io::Result<()> {
    // Not through `Stdout`, which would look for the line ends again.
    let mut out = BufWriter::with_capacity(OUTPUT_BUFFER_BYTES, File::from(io::stdout().as_fd().try_clone_to_owned()?));
    while let Some(page) = pages.blocking_recv() {
        for record in &page.records {
            if json {
                write_json(&mut out, &page.shard_id, record)?;
            } else {
                out.write_all(&record.data)?;
            }
            out.write_all(b"\n")?;
        }
        if pages.is_empty() {
            out.flush()?;
        }
    }
    out.flush()
}

fn write_json(out: &mut impl Write, shard_id: &str, record: &StoredRecord) -> io::Result<()> {
    let data = std::str::from_utf8(&record.data).ok();
    let object = JsonRecord {
        shard_id,
        sequence_number: &String::from_utf8_lossy(&record.sequence_number),
        arrival_ms: record.arrival_ms,
        partition_key: &String::from_utf8_lossy(&record.partition_key),
        data,
        data_base64: data.is_none().then(|| BASE64_STANDARD.encode(&record.data)),
    };
    Ok(serde_json::to_writer(out, &object)?)
}
