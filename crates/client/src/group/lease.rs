//! A member's hold on one shard.

use bytes::Bytes;
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;
use tristream_model::{Error, ErrorKind, Result, SequenceNumber, ShardId};
use tristream_proto::v1::{self, Page};

use crate::UserRecord;

/// How far a shard is processed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Place {
    /// The last record that is processed, or a page's continuation.
    pub through: SequenceNumber,
    /// The last processed record inside it, if it is an aggregate whose others are not.
    pub inner: Option<u32>,
}

impl Place {
    /// After everything in the page.
    pub fn after_page(page: &Page) -> Result<Self> {
        Ok(Self { through: page.continuation.parse()?, inner: None })
    }

    pub fn after_record(record: &UserRecord) -> Result<Self> {
        Ok(Self { through: SequenceNumber::parse(&record.sequence_number)?, inner: record.sub_sequence_number })
    }
}

#[derive(Debug)]
pub enum LeaseEvent {
    /// It may be empty. After one with `shard_ended`, release the lease at its end, so that the children begin.
    Page(Page),
    /// Another member is to have the shard, or this one is leaving: release it at what is processed.
    HandOver,
    /// The shard may have another holder already. Drop the work on it.
    Lost,
}

/// What a lease asks of the member's call.
#[derive(Debug)]
pub(super) enum Ask {
    Credit(v1::Credit),
    Checkpoint(v1::Checkpoint, oneshot::Sender<Result<()>>),
}

/// The call's end of a lease.
#[derive(Debug)]
pub(super) struct Grant {
    pub epoch: u64,
    /// `None` once no more pages will come.
    pub pages: Option<mpsc::Sender<Page>>,
    pub hand_over: CancellationToken,
    pub lost: CancellationToken,
}

/// Dropping it without [`Lease::release`] has the shard assigned anew, from its last checkpoint.
#[derive(Debug)]
pub struct Lease {
    pub shard: ShardId,
    /// Greater than that of every earlier holder.
    pub epoch: u64,
    /// The pages go on after this; `None` if the shard has no checkpoint.
    pub checkpoint: Option<SequenceNumber>,
    /// What was stored with that checkpoint.
    pub state: Bytes,
    skip_inner: u32,
    pages: mpsc::Receiver<Page>,
    asks: mpsc::Sender<Ask>,
    /// The member's call learns through it that the lease is gone.
    _alive: oneshot::Sender<()>,
    hand_over: CancellationToken,
    lost: CancellationToken,
    /// Pages that were taken, and for which no more have been asked yet.
    taken: u32,
}

impl Lease {
    /// The receiver resolves when the lease is dropped.
    pub(super) fn new(assigned: v1::Assigned, asks: mpsc::Sender<Ask>) -> Result<(Self, Grant, oneshot::Receiver<()>)> {
        let v1::Assigned { shard_id, epoch, checkpoint, skip_inner, state } = assigned;
        let checkpoint = Some(checkpoint).filter(|it| !it.is_empty()).map(|it| it.parse()).transpose()?;
        let ((sender, pages), (_alive, gone)) = (mpsc::channel(super::WINDOW_PAGES as usize), oneshot::channel());
        let (hand_over, lost) = (CancellationToken::new(), CancellationToken::new());
        let grant = Grant { epoch, pages: Some(sender), hand_over: hand_over.clone(), lost: lost.clone() };
        let (shard, taken) = (shard_id.parse()?, 0);
        Ok((
            Self { shard, epoch, checkpoint, state, skip_inner, pages, asks, _alive, hand_over, lost, taken },
            grant,
            gone,
        ))
    }

    /// It is safe to cancel. Once it has given `HandOver` or `Lost`, it gives no more pages.
    pub async fn next(&mut self) -> LeaseEvent {
        if self.taken > 0
            && let Ok(place) = self.asks.reserve().await
        {
            let pages = std::mem::take(&mut self.taken);
            place.send(Ask::Credit(v1::Credit { shard_id: self.shard.to_string(), epoch: self.epoch, pages }));
        }
        tokio::select! {
            biased;
            () = self.lost.cancelled() => LeaseEvent::Lost,
            () = self.hand_over.cancelled() => LeaseEvent::HandOver,
            page = self.pages.recv() => {
                self.taken += 1;
                page.map_or(LeaseEvent::HandOver, LeaseEvent::Page)
            }
        }
    }

    /// Resolves when [`Lease::next`] would give no more pages, so that slow work can be cut short.
    pub fn interrupted(&self) -> impl Future<Output = ()> + Send + use<> {
        let (hand_over, lost) = (self.hand_over.clone(), self.lost.clone());
        async move {
            hand_over.run_until_cancelled(lost.cancelled()).await;
        }
    }

    /// Like [`crate::unpack`], less the records of an aggregate that the last holder had processed.
    pub fn unpack(&mut self, page: &mut Page) -> Vec<UserRecord> {
        // A checkpoint inside an aggregate lies in the gap just before it.
        let is_at_checkpoint = |record: &&v1::StoredRecord| {
            SequenceNumber::parse(&record.sequence_number)
                .is_ok_and(|it| self.checkpoint.is_some_and(|gap| it.position.gap_before() == gap.position))
        };
        let begun = page.records.first().filter(|_| self.skip_inner > 0).filter(is_at_checkpoint);
        let begun = begun.map(|record| record.sequence_number.clone());
        let mut records = crate::unpack(page);
        if let Some(begun) = begun {
            let skip = self.skip_inner;
            records.retain(|it| it.sequence_number != begun || it.sub_sequence_number.is_none_or(|at| at >= skip));
        }
        records
    }

    /// Returns once it is stored in a majority of the zones. After [`ErrorKind::Fenced`] the lease is lost.
    /// `state`, up to 1 MiB, comes back to the next holder.
    pub fn checkpoint(&self, place: Place, state: Bytes) -> impl Future<Output = Result<()>> + Send + use<> {
        self.ask(Some(place), state, false)
    }

    /// A last checkpoint, or with `None` none, after which the next holder goes on.
    pub async fn release(self, place: Option<Place>, state: Bytes) -> Result<()> {
        self.ask(place, state, true).await
    }

    fn ask(
        &self,
        place: Option<Place>,
        state: Bytes,
        release: bool,
    ) -> impl Future<Output = Result<()>> + Send + use<> {
        let (shard, asks) = (self.shard, self.asks.clone());
        let checkpoint = v1::Checkpoint {
            shard_id: shard.to_string(),
            epoch: self.epoch,
            sequence_number: place.map(|place| place.through.to_string()).unwrap_or_default(),
            sub_sequence_number: place.and_then(|place| place.inner),
            state,
            release,
            id: 0,
        };
        async move {
            let (answer, answered) = oneshot::channel();
            let _ = asks.send(Ask::Checkpoint(checkpoint, answer)).await;
            let cut_off =
                format!("the member's call broke, so {shard} is lost; the checkpoint may or may not be stored");
            answered.await.unwrap_or_else(|_| Err(Error::new(ErrorKind::Fenced, cut_off)))
        }
    }
}

impl Drop for Grant {
    fn drop(&mut self) {
        self.lost.cancel();
    }
}
