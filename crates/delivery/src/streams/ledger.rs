//! What makes objects appear exactly once. Before a batch writes anything, a checkpoint records its
//! range and its objects. Whoever inherits that checkpoint takes the same range, which gives the same
//! names, and deletes the objects that a changed setting or a function's other answer has left over.

use std::collections::BTreeSet;
use std::sync::Arc;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt};
use serde::{Deserialize, Serialize};
use tristream_model::{Error, ErrorKind, Result, SequenceNumber, encoding};

use super::Job;
use super::batch::{Batch, Reject};
use crate::engine::{Effort, Setback, Shift, Stop, compute};
use crate::outside::{Location, Object};

const WRITES_AT_ONCE: usize = 8;

#[derive(Serialize, Deserialize)]
pub(super) struct Intent {
    first: SequenceNumber,
    pub last: SequenceNumber,
    objects: BTreeSet<Location>,
}

impl Intent {
    pub fn decode(state: &Bytes) -> Result<Option<Self>> {
        let decoded = (!state.is_empty()).then(|| encoding::decode(state)).transpose();
        decoded.map_err(|error| Error::new(ErrorKind::Internal, format!("a checkpoint's state: {error}")))
    }
}

/// A batch whose intent is stored.
pub(super) struct Ledger<'a> {
    job: &'a Job,
    batch: &'a Arc<Batch>,
    effort: Effort,
    /// Where the records that the destination refuses go.
    refusals: Option<Location>,
    is_replay: bool,
}

impl<'a> Ledger<'a> {
    pub async fn open(
        job: &'a Job,
        batch: &'a Arc<Batch>,
        objects: &[Object],
        inherited: Option<Intent>,
        shift: &mut Shift,
    ) -> Result<Self, Stop> {
        let ((first, last), refusals) =
            (batch.bounds()?, job.refusal_type().map(|kind| job.error_location(batch, kind)));
        let objects = objects.iter().map(|object| object.location.clone()).chain(refusals.clone()).collect();
        let intent = Intent { first, last, objects };
        let ledger = Self { job, batch, effort: shift.effort.clone(), refusals, is_replay: inherited.is_some() };
        // If the first records have expired since, those objects may be their only copy.
        if let Some(inherited) = inherited.filter(|inherited| inherited.first == first) {
            for left_over in inherited.objects.difference(&intent.objects) {
                ledger.delete(left_over).await?;
            }
        }
        shift.commit(first, encoding::encode(&intent).into()).await?;
        Ok(ledger)
    }

    pub async fn write(&self, objects: &[Object], effort: &Effort) -> Result<(), Stop> {
        let write = |at: usize| effort.insist(move || self.job.plan.stores.put(&objects[at]));
        futures::stream::iter(0..objects.len()).map(write).buffer_unordered(WRITES_AT_ONCE).try_collect().await
    }

    /// Makes the error output hold exactly these of the destination's refusals.
    pub async fn settle(&self, refused: &[Reject]) -> Result<(), Stop> {
        match self.refusals.clone() {
            Some(location) if !refused.is_empty() => {
                let (kms_key, batch, refused) =
                    (self.job.settings.output.kms_key.clone(), self.batch.clone(), refused.to_vec());
                let body = compute(move || batch.error_lines(&refused).into()).await;
                self.write(&[Object { location, kms_key, body }], &self.effort).await
            }
            Some(location) if self.is_replay => self.delete(&location).await,
            _ => Ok(()),
        }
    }

    /// One that cannot be deleted must not hold up a pipeline that has been pointed elsewhere.
    async fn delete(&self, location: &Location) -> Result<(), Stop> {
        let mut retry = self.effort.retry();
        loop {
            match self.job.plan.stores.delete(location).await {
                Ok(()) => return Ok(()),
                Err(Setback::Refused(why)) => {
                    self.effort.health.failed(0, format!("records may be delivered twice: {why}"));
                    return Ok(());
                }
                Err(setback) => retry.pause(&setback).await?,
            }
        }
    }
}
