//! Each record's future. The records of a batch share one answer, so a receipt allocates nothing.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use tokio::sync::oneshot;
use tristream_model::{Result, SequenceNumber, ShardId};
use tristream_proto::v1::PutResult;

use super::aggregation::Place;
use crate::Pending;
use crate::writer::interrupted;

/// Where a record is stored.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Stored {
    pub shard: ShardId,
    /// The records of one aggregate share it.
    pub sequence_number: SequenceNumber,
    /// Its place in its aggregate, from 0; `None` if it is not in one.
    pub sub_sequence_number: Option<u32>,
}

/// Resolves once the record is stored. After an error it may or may not be. Dropping this cancels nothing.
#[derive(Debug)]
pub struct Receipt {
    outcome: Outcome,
    number_in_batch: usize,
}

/// A batch that the writer has taken.
#[derive(Debug)]
pub(super) struct Sent {
    pub requests: Vec<Pending>,
    /// One for each record, if they were aggregated.
    pub places: Option<Vec<Place>>,
}

#[derive(Debug)]
pub(super) struct Answer {
    results: Vec<PutResult>,
    places: Option<Vec<Place>>,
}

pub(super) type Outcome = Shared<BoxFuture<'static, Result<Arc<Answer>>>>;

pub(super) fn outcome() -> (oneshot::Sender<Result<Sent>>, Outcome) {
    let (sender, sent) = oneshot::channel::<Result<Sent>>();
    let answer = async {
        let Sent { requests, places } = sent.await.map_err(|_| interrupted())??;
        let mut results = Vec::new();
        for request in requests {
            match request.await? {
                first if results.is_empty() => results = first,
                more => results.extend(more),
            }
        }
        Ok(Arc::new(Answer { results, places }))
    };
    (sender, answer.boxed().shared())
}

impl Receipt {
    pub(super) fn new(outcome: Outcome, number_in_batch: usize) -> Self {
        Self { outcome, number_in_batch }
    }

    fn find_in(&self, answer: &Result<Arc<Answer>>) -> Result<Stored> {
        let Answer { results, places } = &**answer.as_ref().map_err(Clone::clone)?;
        let alone = Place { record: self.number_in_batch, inside: None };
        let place = places.as_ref().map_or(alone, |places| places[self.number_in_batch]);
        let sequence_number = SequenceNumber::parse(&results[place.record].sequence_number)?;
        Ok(Stored { shard: sequence_number.shard, sequence_number, sub_sequence_number: place.inside })
    }
}

impl Future for Receipt {
    type Output = Result<Stored>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        if let Some(answer) = self.outcome.peek() {
            return Poll::Ready(self.find_in(answer));
        }
        let answer = ready!(self.outcome.poll_unpin(context));
        Poll::Ready(self.find_in(&answer))
    }
}
