//! Runs one processor for each shard that a member holds, and checkpoints behind it.

use std::pin::pin;
use std::time::Duration;

use bytes::Bytes;
use futures::FutureExt;
use futures::future::{BoxFuture, Fuse, FusedFuture};
use tokio::task::JoinSet;
use tokio::time::Instant;
use tristream_model::{ErrorKind, Result, SequenceNumber, ShardId};

use super::{GroupOptions, Lease, LeaseEvent, Place};
use crate::{Client, UserRecord};

/// A processor's own error, or an [`crate::Error`].
pub type ProcessorError = Box<dyn std::error::Error + Send + Sync>;

type Done = Result<(), ProcessorError>;

/// Works on one shard, in a task of its own. It ends with `shard_ended`, `shutdown` or `lease_lost`.
/// An error stops the member, and the records since the last checkpoint come again.
pub trait Processor: Send + 'static {
    /// Before the first records, which follow `checkpoint`.
    fn start(&mut self, _checkpoint: Option<SequenceNumber>) -> impl Future<Output = Done> + Send {
        async { Ok(()) }
    }

    /// In order, with aggregates unpacked, and never empty.
    fn records(&mut self, records: Vec<UserRecord>) -> impl Future<Output = Done> + Send;

    /// Before each checkpoint, which covers all records so far: write out whatever is buffered.
    fn flush(&mut self) -> impl Future<Output = Done> + Send {
        async { Ok(()) }
    }

    /// Records expired before the group had processed them; the next ones follow a gap.
    fn records_expired(&mut self, shard: ShardId) -> impl Future<Output = Done> + Send {
        tracing::warn!(%shard, "records expired before the group had processed them");
        async { Ok(()) }
    }

    /// The shard is closed and wholly read. Its children begin after this.
    fn shard_ended(&mut self) -> impl Future<Output = Done> + Send {
        async { Ok(()) }
    }

    /// The shard is being handed over, or the member is stopping. The next holder repeats nothing.
    fn shutdown(&mut self) -> impl Future<Output = Done> + Send {
        async { Ok(()) }
    }

    /// The shard may have another holder already, who gets the records since the last checkpoint again.
    fn lease_lost(&mut self) -> impl Future<Output = ()> + Send {
        async {}
    }
}

impl Client {
    /// Joins a group, and gives each shard that it gets to a new processor. It returns after `stop`
    /// has resolved and every shard is handed over, or at the first error.
    pub async fn consume<P: Processor>(
        &self,
        stream: &str,
        group: &str,
        options: GroupOptions,
        mut new_processor: impl FnMut(ShardId) -> P,
        stop: impl Future,
    ) -> Result<(), ProcessorError> {
        let (mut membership, mut stop) = (self.join(stream, group, &options), pin!(stop.fuse()));
        let (mut shards, mut outcome, mut is_member) = (JoinSet::new(), Ok(()), true);
        // A shard that comes back waits for its last processor, which may still be working on a page.
        let mut turns = std::collections::HashMap::<ShardId, std::sync::Arc<tokio::sync::Mutex<()>>>::new();
        while is_member || !shards.is_empty() {
            let step: Done = tokio::select! {
                _ = &mut stop, if !stop.is_terminated() => {
                    membership.leave();
                    Ok(())
                }
                lease = membership.next(), if is_member => {
                    is_member = matches!(lease, Ok(Some(_)));
                    lease.map_err(Into::into).map(|lease| lease.map_or((), |lease| {
                        let (processor, turn) = (new_processor(lease.shard), turns.entry(lease.shard).or_default().clone());
                        shards.spawn(async move {
                            let (shard, _turn) = (lease.shard, turn.lock_owned().await);
                            (shard, process(lease, processor, options.checkpoint_every).await)
                        });
                    }))
                }
                Some(done) = shards.join_next() => done.map_err(Into::into).and_then(|(shard, done)| {
                    if turns.get(&shard).is_some_and(|turn| std::sync::Arc::strong_count(turn) == 1) {
                        turns.remove(&shard);
                    }
                    done
                }),
            };
            if step.is_err() {
                membership.leave();
            }
            outcome = outcome.and(step);
        }
        outcome
    }
}

async fn process(mut lease: Lease, mut processor: impl Processor, every: Duration) -> Done {
    processor.start(lease.checkpoint).await?;
    let (mut processed, mut due) = (None, None);
    let mut storing = Fuse::<BoxFuture<'static, Result<()>>>::terminated();
    let stored = loop {
        tokio::select! {
            biased;
            stored = &mut storing, if !storing.is_terminated() => match stored {
                Ok(()) => {}
                Err(error) if error.kind.is_transient() => due = due.or(Some(Instant::now() + every)),
                Err(error) => break Err(error),
            },
            () = async { tokio::time::sleep_until(due.unwrap_or_else(Instant::now)).await },
                if due.is_some() && storing.is_terminated() =>
            {
                processor.flush().await?;
                storing = processed.map_or(Fuse::terminated(), |at| lease.checkpoint(at, Bytes::new()).boxed().fuse());
                due = None;
            }
            event = lease.next() => {
                let ended = match event {
                    LeaseEvent::Lost => break Ok(()),
                    LeaseEvent::HandOver => false,
                    LeaseEvent::Page(mut page) => {
                        if page.skipped_expired {
                            processor.records_expired(lease.shard).await?;
                        }
                        if !page.records.is_empty() || page.skipped_expired {
                            due = due.or(Some(Instant::now() + every));
                            processed = Some(Place::after_page(&page)?);
                        }
                        let records = lease.unpack(&mut page);
                        if !records.is_empty() {
                            processor.records(records).await?;
                        }
                        if !page.shard_ended {
                            continue;
                        }
                        processed = Some(Place::after_page(&page)?);
                        true
                    }
                };
                processor.flush().await?;
                if ended { processor.shard_ended().await? } else { processor.shutdown().await? }
                return match lease.release(processed, Bytes::new()).await {
                    Err(error) if error.kind != ErrorKind::Fenced && !error.kind.is_transient() => Err(error.into()),
                    // The next holder goes on from the checkpoint before.
                    Err(error) => {
                        tracing::warn!(%error, "the last checkpoint failed");
                        Ok(())
                    }
                    Ok(()) => Ok(()),
                };
            }
        }
    };
    processor.lease_lost().await;
    stored.or_else(|error| if error.kind == ErrorKind::Fenced { Ok(()) } else { Err(error.into()) })
}
