//! Reads the whole log again and again, slowly. Reading is what finds and repairs bit rot.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};
use tristream_raft_log::ReadError;

use crate::node::{Core, NodeError};
use crate::replica::Replica;

const STEP_BYTES: usize = 1 << 20;
/// A pass takes longer than asked for if it would have to read faster than this.
const MAX_BYTES_PER_SECOND: f64 = (64 << 20) as f64;
/// A node that restarts often still gets scrubbed, but not while it is starting.
const FIRST_PASS_AFTER: Duration = Duration::from_secs(60);
/// For a repair whose only good copy is in a zone that is down.
const STEP_DEADLINE: Duration = Duration::from_secs(10);

pub(super) async fn run(node: Arc<Core>) -> Result<(), NodeError> {
    let period = node.options.scrub_every;
    sleep(FIRST_PASS_AFTER.min(period)).await;
    loop {
        let next_pass = Instant::now() + period;
        let rate = (2.0 * node.log.stats().disk_bytes as f64 / period.as_secs_f64())
            .clamp(STEP_BYTES as f64, MAX_BYTES_PER_SECOND);
        let mut replicas = node.all_replicas();
        fastrand::shuffle(&mut replicas);
        for replica in replicas {
            if let Err(error @ ReadError::IndexDamaged { .. }) = scrub(&replica, rate).await {
                return Err(node.give_up_folder(error.to_string()).await);
            }
        }
        tokio::time::sleep_until(next_pass).await;
    }
}

async fn scrub(replica: &Replica, bytes_per_second: f64) -> Result<(), ReadError> {
    let (mut index, end) = (0, replica.log.last_id().map_or(0, |last| last.index + 1));
    loop {
        index = index.max(replica.log.first_index());
        if index >= end {
            return Ok(());
        }
        let mut bytes = 0;
        match timeout(STEP_DEADLINE, replica.read(index..end, STEP_BYTES)).await {
            Ok(Ok(entries)) => {
                bytes = entries.iter().map(|entry| entry.body.len()).sum();
                index = entries.last().map_or(end, |last| last.id.index + 1);
            }
            Ok(Err(ReadError::Purged)) => {}
            Ok(Err(error @ (ReadError::IndexDamaged { .. } | ReadError::Removed(_)))) => return Err(error),
            failed => {
                let error = failed
                    .ok()
                    .and_then(Result::err)
                    .map_or("no zone that is up has it".into(), |error| error.to_string());
                tracing::error!(
                    group = replica.group,
                    index,
                    error,
                    "cannot repair a damaged entry; the next pass tries again"
                );
                index += 1;
            }
        }
        sleep(Duration::from_secs_f64(bytes as f64 / bytes_per_second)).await;
    }
}
