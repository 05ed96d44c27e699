//! Writes records to standard output, on a thread of its own.

use std::fs::File;
use std::io::{self, BufWriter, IsTerminal, Write};
use std::os::fd::AsFd;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use indicatif::{HumanDuration, ProgressBar};
use serde::Serialize;
use tokio::io::Interest;
use tokio::net::unix::pipe;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinHandle;
use tristream_client::{ShardId, UserRecord};

use crate::output::{self, counted};

const OUTPUT_BUFFER_BYTES: usize = 256 << 10;
const PAGES_AHEAD: usize = 2;

/// The printing has ended, and its own result says why.
#[derive(Debug)]
pub struct OutputClosed;

impl std::fmt::Display for OutputClosed {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("standard output is closed")
    }
}

impl std::error::Error for OutputClosed {}

enum Job {
    /// With how far the reader is behind.
    Print(ShardId, Vec<UserRecord>, Duration),
    Flush(oneshot::Sender<()>),
}

#[derive(Clone)]
pub struct Printer {
    jobs: mpsc::Sender<Job>,
    progress: ProgressBar,
}

impl Printer {
    /// The printing ends when every clone is dropped.
    pub fn start(json: bool) -> anyhow::Result<(Self, JoinHandle<anyhow::Result<()>>)> {
        let (jobs, to_do) = mpsc::channel(PAGES_AHEAD);
        let progress = output::progress(!io::stdout().is_terminal(), None)?;
        let shown = progress.clone();
        let printing = tokio::task::spawn_blocking(move || output::unless_closed(print_all(to_do, json, &shown)));
        Ok((Self { jobs, progress }, printing))
    }

    pub async fn print(
        &self,
        shard: ShardId,
        records: Vec<UserRecord>,
        lag: impl FnOnce() -> Duration,
    ) -> Result<(), OutputClosed> {
        let lag = if self.progress.is_hidden() { Duration::ZERO } else { lag() };
        self.jobs.send(Job::Print(shard, records, lag)).await.map_err(|_| OutputClosed)
    }

    /// Returns once everything before it has left this process.
    pub async fn flush(&self) -> Result<(), OutputClosed> {
        let (done, flushed) = oneshot::channel();
        let _ = self.jobs.send(Job::Flush(done)).await;
        flushed.await.map_err(|_| OutputClosed)
    }

    pub fn warn_of_expiry(&self, shard: ShardId) {
        self.progress
            .suspend(|| output::note(format_args!("warning: records of {shard} expired before they were read")));
    }
}

/// Resolves when standard output is a pipe that nobody reads, so that `get --follow | head` ends
/// even if no further record comes.
pub async fn reader_gone() {
    // Unchecked, because the checked way makes the pipe non-blocking. It is only watched here.
    let watched = io::stdout().as_fd().try_clone_to_owned().and_then(pipe::Sender::from_owned_fd_unchecked);
    match watched {
        Ok(pipe) if pipe.ready(Interest::ERROR).await.is_ok() => {}
        _ => std::future::pending().await,
    }
}

fn print_all(mut jobs: mpsc::Receiver<Job>, json: bool, progress: &ProgressBar) -> io::Result<()> {
    // Not through `Stdout`, which would look for the line ends again.
    let mut out = BufWriter::with_capacity(OUTPUT_BUFFER_BYTES, File::from(io::stdout().as_fd().try_clone_to_owned()?));
    let (mut printed, is_terminal) = (0, io::stdout().is_terminal());
    while let Some(job) = jobs.blocking_recv() {
        let (shard, records, lag) = match job {
            Job::Print(shard, records, lag) => (shard.to_string(), records, lag),
            Job::Flush(done) => {
                out.flush()?;
                let _ = done.send(());
                continue;
            }
        };
        for record in &records {
            if is_terminal {
                let mut line = Vec::new();
                write_record(&mut line, json, &shard, record)?;
                out.write_all(output::for_terminal(&line).as_bytes())?;
            } else {
                write_record(&mut out, json, &shard, record)?;
            }
        }
        if jobs.is_empty() {
            out.flush()?;
        }
        if !progress.is_hidden() {
            printed += records.len() as u64;
            progress.inc(records.iter().map(|record| record.data.len() as u64 + 1).sum());
            let behind = if lag.as_secs() > 0 { format!(", {} behind", HumanDuration(lag)) } else { String::new() };
            progress.set_message(counted(printed, "record") + &behind);
        }
    }
    out.flush()
}

fn write_record(out: &mut impl Write, json: bool, shard_id: &str, record: &UserRecord) -> io::Result<()> {
    if json { write_json(out, shard_id, record) } else { out.write_all(&record.data) }?;
    out.write_all(b"\n")
}

#[derive(Serialize)]
struct JsonRecord<'a> {
    shard_id: &'a str,
    sequence_number: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    sub_sequence_number: Option<u32>,
    arrival_ms: u64,
    partition_key: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    data: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    data_base64: Option<String>,
}

fn write_json(out: &mut impl Write, shard_id: &str, record: &UserRecord) -> io::Result<()> {
    let data = std::str::from_utf8(&record.data).ok();
    let object = JsonRecord {
        shard_id,
        sequence_number: &String::from_utf8_lossy(&record.sequence_number),
        sub_sequence_number: record.sub_sequence_number,
        arrival_ms: record.arrival_ms,
        partition_key: &String::from_utf8_lossy(&record.partition_key),
        data,
        data_base64: data.is_none().then(|| BASE64_STANDARD.encode(&record.data)),
    };
    Ok(serde_json::to_writer(out, &object)?)
}
