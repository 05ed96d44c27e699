//! `tristream demo`: kills a zone of a temporary cluster in mid-write, and checks what can be read.

mod verdict;

use std::net::Ipv4Addr;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::Args;
use futures::FutureExt;
use indicatif::HumanCount;
use tokio::process::Command;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{Notify, mpsc};
use tokio_util::sync::CancellationToken;
use tristream_client::v1::{CreateStreamRequest, Record, StreamMode};
use tristream_client::{Client, Pending, SubscribeOptions, Subscription, WriterOptions, record, unpack};

use crate::children::Children;
use crate::exit::{self, Interrupted};
use crate::output::{counted, print, table};
use crate::zones::{self, Zone};
use verdict::Verdict;

const STREAM: &str = "demo";
const SHARDS: u32 = 6;
const KEYS: usize = 100;
const RECORDS: usize = 100_000;
const BATCH_RECORDS: usize = 500;
const BATCH_EVERY: Duration = Duration::from_millis(10);
/// The zone that the client tries first.
const VICTIM: usize = 0;
/// How long the subscriber may lag behind the last acknowledgement, before what it lacks counts as lost.
const SUBSCRIBER_WAIT: Duration = Duration::from_secs(60);

const EXAMPLES: &str = "\
It uses free ports and a temporary folder, and leaves nothing behind.
It fails unless every record comes back once and in order.

Examples:
  tristream demo";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct DemoArgs {}

pub async fn run(DemoArgs {}: DemoArgs) -> Result<()> {
    let (interruption, mut hangup) = (exit::interruption()?, signal(SignalKind::hangup())?);
    let folder = tempfile::TempDir::with_prefix("tristream-demo-").context("cannot make a temporary folder")?;
    let mut children = Children::default();
    let outcome = tokio::select! {
        interrupted = interruption => Err(interrupted.into()),
        _ = hangup.recv() => Err(Interrupted.into()),
        outcome = show(folder.path(), &mut children) => outcome,
    };
    children.stop().await;
    outcome.and(tokio::task::block_in_place(|| folder.close()).context("cannot remove the temporary folder"))
}

async fn show(folder: &Path, children: &mut Children) -> Result<()> {
    // A temporary folder often has less room than a node keeps in reserve.
    let zones = zones::plan(folder, (Ipv4Addr::LOCALHOST, 0).into(), &["--disk-reserve=16MiB".into()])?;
    zones::start(&zones, children, without_user_settings).await?;
    let endpoints = zones::endpoints(&zones);
    print(format_args!("Three zones run as three processes, at {}.", endpoints.join(", ")))?;

    let client = Client::connect(&endpoints).await?;
    let (name, mode) = (STREAM.into(), StreamMode::OnDemand.into());
    client.create_stream(CreateStreamRequest { name, shards: Some(SHARDS), mode, ..Default::default() }).await?;
    let records: Vec<_> = (0..RECORDS).map(|n| record(format!("key-{}", n % KEYS), format!("record {n}"))).collect();
    let count = counted(RECORDS as u64, "record");
    print(format_args!("Writing {count} with {KEYS} keys to {SHARDS} shards, while a subscriber reads them."))?;

    let (mut live, mut subscription) = (Vec::new(), client.subscribe(STREAM, SubscribeOptions::default()).await?);
    let all_written = CancellationToken::new();
    let writing = async {
        let _on_end = all_written.drop_guard_ref();
        write_and_kill(&client, &records, &zones[VICTIM], children).await
    };
    let following = async {
        tokio::select! {
            followed = read(&mut subscription, &mut live, RECORDS) => followed,
            () = all_written.cancelled().then(|()| tokio::time::sleep(SUBSCRIBER_WAIT)) => Ok(()),
        }
    };
    tokio::try_join!(writing, following)?;
    let (mut stored, whole) = (Vec::new(), SubscribeOptions { stop_at_tip: true, ..SubscribeOptions::default() });
    read(&mut client.subscribe(STREAM, whole).await?, &mut stored, usize::MAX).await?;
    report([("Live, through the kill", &live), ("Afterwards, from two zones", &stored)], &records)
}

/// The user's variables may name keys, folders and addresses of another cluster.
fn without_user_settings(command: &mut Command) {
    for (name, _) in std::env::vars_os() {
        if ["TRISTREAM_", "AWS_"].iter().any(|prefix| name.as_encoded_bytes().starts_with(prefix.as_bytes())) {
            command.env_remove(name);
        }
    }
    command.env("TRISTREAM_LOG", "off");
}

/// Returns once every record is acknowledged. The zone dies when half of them are sent.
async fn write_and_kill(client: &Client, records: &[Record], victim: &Zone, children: &mut Children) -> Result<()> {
    let mut writer = client.writer(STREAM, WriterOptions::default()).await?;
    let (sent, mut unanswered) = mpsc::channel::<(Instant, Pending)>(RECORDS / BATCH_RECORDS);
    let answered = &Notify::new();
    let sending = async move {
        let (mut ticks, mut led) = (tokio::time::interval(BATCH_EVERY), 0);
        for (number, batch) in records.chunks(BATCH_RECORDS).enumerate() {
            ticks.tick().await;
            let is_halfway = number * BATCH_RECORDS == RECORDS / 2;
            if is_halfway {
                // On a slow machine too, the zone is to die with acknowledged records on its disk.
                answered.notified().await;
                let nodes = client.cluster_status().await?.nodes;
                led = nodes.iter().filter(|node| node.zone == victim.name).map(|node| u64::from(node.leaders)).sum();
            }
            sent.send((Instant::now(), writer.send(batch.to_vec()).await?)).await?;
            if is_halfway {
                children.kill(VICTIM);
                let (ended, status) = children.next_end().await?.context("no zone was running")?;
                ensure!(ended == VICTIM, "another zone has stopped by itself ({status})");
                let (zone, led) = (victim.name, counted(led, "shard"));
                print(format_args!("Killed zone {zone}, which led {led}, in mid-write: {status}."))?;
            }
        }
        anyhow::Ok(())
    };
    let answering = async {
        let mut slowest = Duration::ZERO;
        while let Some((sent_at, pending)) = unanswered.recv().await {
            pending.await?;
            slowest = slowest.max(sent_at.elapsed());
            answered.notify_one();
        }
        anyhow::Ok(slowest)
    };
    let ((), slowest) = tokio::try_join!(sending, answering)?;
    print(format_args!("Every write was acknowledged. The slowest took {} ms.", slowest.as_millis()))
}

/// Until the subscription ends, or `into` has `enough`.
async fn read(subscription: &mut Subscription, into: &mut Vec<Record>, enough: usize) -> Result<()> {
    while into.len() < enough
        && let Some(mut page) = subscription.next().await?
    {
        into.extend(unpack(&mut page).into_iter().map(|it| record(it.partition_key, it.data)));
    }
    Ok(())
}

fn report(readings: [(&str, &Vec<Record>); 2], written: &[Record]) -> Result<()> {
    let verdicts = readings.map(|(how, read)| (how, read.len(), Verdict::of(written, read)));
    let row = |(how, read, verdict): &(&str, usize, Verdict)| {
        let counts = [*read, verdict.lost, verdict.repeated, verdict.reordered, verdict.foreign];
        [(*how).to_owned()].into_iter().chain(counts.map(|count| HumanCount(count as u64).to_string())).collect()
    };
    let header = ["READ", "RECORDS", "LOST", "REPEATED", "REORDERED", "NEVER WRITTEN"];
    print(format_args!("\n{}\n", table(&header, verdicts.iter().map(row))))?;
    ensure!(verdicts.iter().all(|(.., verdict)| verdict.is_clean()), "what was read differs from what was written");
    print("Nothing was lost, repeated or reordered. For a cluster that stays, run: tristream up")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_bad_reading_fails_the_demo() {
        let (written, nothing) = (vec![record("k", "1")], Vec::new());
        assert!(report([("live", &written), ("after", &written)], &written).is_ok());
        assert!(report([("live", &nothing), ("after", &written)], &written).is_err());
        assert!(report([("live", &written), ("after", &nothing)], &written).is_err());
    }
}
