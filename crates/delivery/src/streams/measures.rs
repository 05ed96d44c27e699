//! What a delivered batch adds to the counters of each step.

use tristream_metrics::Metric;
use tristream_model::pipeline::Destination;

use super::Job;
use super::batch::{Batch, Piece, Reject};
use super::objects::Written;
use super::process::TOO_MANY_PARTITIONS;
use crate::engine::{Health, now_ms};
use crate::outside::Object;

pub(super) fn amount<'a>(pieces: impl Iterator<Item = &'a Piece>) -> [(Metric, u64); 2] {
    let (bytes, records) = pieces.fold((0, 0), |(bytes, records), it| (bytes + it.data.len() as u64, records + 1));
    [(Metric::Bytes, bytes), (Metric::Records, records)]
}

/// Of a batch's items, those that got through a step and those that did not.
fn outcome(batch: &Batch, rejects: &[Reject]) -> [(Metric, u64); 4] {
    let [(_, bytes), (_, records)] = amount(batch.items.iter().map(|item| &item.piece));
    let [(_, failed_bytes), (_, failed)] = amount(rejects.iter().map(|reject| &reject.piece));
    [
        (Metric::Bytes, bytes.saturating_sub(failed_bytes)),
        (Metric::Records, records.saturating_sub(failed)),
        (Metric::FailedBytes, failed_bytes),
        (Metric::FailedRecords, failed),
    ]
}

impl Job {
    pub(super) fn measure(&self, batch: &Batch, written: &Written, refused: &[Reject], health: &Health) {
        let waited = (Metric::Backlog, now_ms().saturating_sub(batch.first().arrival_ms));
        let stored = |step, objects: &[Object], records: usize| {
            let (meter, bytes) = (health.step(step), objects.iter().map(|it| it.body.size() as u64).sum());
            let objects = (Metric::Objects, objects.len() as u64);
            meter.record(&[(Metric::Bytes, bytes), (Metric::Records, records as u64), objects, waited]);
            meter.record(&[(Metric::Success, 1)]);
        };
        if self.settings.backup.is_some() {
            stored("backup", &written.objects[..written.of_records.start], batch.records().len());
        }
        if !written.of_records.is_empty() {
            stored("s3", &written.objects[written.of_records.clone()], batch.items.len() - written.unconverted.len());
        }
        match &self.settings.destination {
            Destination::Objects { parquet: None, .. } => {}
            Destination::Objects { .. } => health.step("conversion").record(&outcome(batch, &written.unconverted)),
            other => {
                let meter = health.step(other.label());
                meter.record(&outcome(batch, refused));
                meter.record(&[(Metric::Success, refused.is_empty().into()), waited]);
            }
        }
        if self.settings.output.prefix.is_partitioned() {
            let exceeded = batch.rejects.iter().any(|reject| reject.code == TOO_MANY_PARTITIONS);
            let partitions = (Metric::Partitions, batch.partitions.len() as u64);
            health.meter.record(&[partitions, (Metric::PartitionsExceeded, exceeded.into())]);
        }
    }
}
