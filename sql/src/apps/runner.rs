//! Runs one application for as long as this worker holds its lease.

use std::convert::Infallible;
use std::time::Duration;

use anyhow::{Result, ensure};
use parking_lot::Mutex;
use tokio::time::Instant;
use tristream_client::{Client, ErrorKind, Lease, ShardId, SubscribeOptions};
use tristream_model::application::{Activity, Application};

use super::checkpoint::{Checkpoints, Snapshot};
use super::outbox::{self, Request, Stamper};
use crate::engine::Reject;
use crate::round::Rounds;

/// With no results to send, progress is saved this often.
const CHECKPOINT_EVERY: Duration = Duration::from_secs(5);

/// It may be dropped at any moment. It keeps `activity` up to date.
pub async fn run(
    client: &Client,
    application: &Application,
    lease: &Lease,
    memory_limit: usize,
    activity: &Mutex<Activity>,
) -> Result<Infallible> {
    let (Application { spec, origin, .. }, mut stamper) = (application, Stamper::new());
    let (mut checkpoints, mut last) = Checkpoints::open(client, application, lease).await?;
    ensure!(
        last.outbox.iter().all(|it| it.is_for(application)),
        "the application's state names a stream that is not its own"
    );
    send(client, &spec.name, &mut last.outbox, &mut checkpoints, &mut stamper).await?;

    let mut job = super::job(client, spec, memory_limit).await?;
    let mut options = SubscribeOptions { start: origin.start, ..SubscribeOptions::default() };
    let mut counts = Default::default();
    if last.origin == origin.number {
        let listed = client.list_shards(&spec.input.stream).await?;
        job.restore(last.queries, &listed.iter().map(|shard| shard.id.parse()).collect::<Result<Vec<ShardId>, _>>()?)?;
        (options.resume, counts) = (last.positions, last.counts);
    }
    let (unread, first) = (job.reference_misfits.count(), job.reference_misfits.first().join("; "));
    let mut unreported = (unread > 0 && last.origin != origin.number).then(|| {
        (None, Reject::Failed(format!("{unread} records of the reference tables are left out. The first: {first}")))
    });
    let mut rounds = Rounds::new(job, client.subscribe(&spec.input.stream, options).await?);
    let (mut saved_at, mut saved_records) = (Instant::now(), counts.records);
    loop {
        let mut harvest = rounds.next().await?;
        harvest.rejects.extend(unreported.take());
        let outbox = outbox::requests(application, harvest, &mut counts, &mut stamper)?;
        if !outbox.is_empty() || counts.records != saved_records && saved_at.elapsed() >= CHECKPOINT_EVERY {
            let (positions, queries) = (rounds.subscription.positions(), rounds.job.save()?);
            let mut snapshot = Snapshot { origin: origin.number, positions, queries, counts, outbox };
            checkpoints.commit(&snapshot).await?;
            send(client, &spec.name, &mut snapshot.outbox, &mut checkpoints, &mut stamper).await?;
            (saved_at, saved_records) = (Instant::now(), counts.records);
        }
        let mut activity = activity.lock();
        (activity.counts, activity.lag_ms, activity.problem) =
            (counts, rounds.subscription.lag().as_millis() as u64, None);
    }
}

async fn send(
    client: &Client,
    key: &str,
    outbox: &mut [Request],
    checkpoints: &mut Checkpoints<'_>,
    stamper: &mut Stamper,
) -> Result<()> {
    if outbox.is_empty() {
        return Ok(());
    }
    for request in outbox {
        match request.send(client, key).await {
            Err(error) if error.kind == ErrorKind::ProducerForgotten => {
                checkpoints.confirm(false).await?;
                tracing::warn!(
                    application = key,
                    "no worker ran for over an hour, so some results may be stored twice"
                );
                stamper.stamp(request);
                request.send(client, key).await?;
            }
            sent => sent?,
        }
    }
    checkpoints.confirm(true).await
}
