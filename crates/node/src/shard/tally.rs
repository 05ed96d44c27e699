//! Counts what a leader stores. Only here is a retry known from a new record.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tokio::time::timeout;
use tristream_metrics::{Metric, Subject};
use tristream_model::aggregate;
use tristream_model::batch::Records;
use tristream_model::stream::Stream;
use tristream_model::usage::{KIB_UNIT_BYTES, PAYLOAD_UNIT_BYTES};
use tristream_raft_log::EntryId;

use super::ShardReplica;
use super::admission::Span;
use crate::node::Core;

/// Opening an aggregate means hashing all of it and each of its keys, so a node opens only this many bytes a second.
const AUDIT_BYTES_PER_SECOND: f64 = 256.0 * 1024.0;

const VERDICT_WAIT: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(super) struct Tally {
    /// Of keys and data.
    pub bytes: u64,
    records: u64,
    payload_units: u64,
    kib_units: u64,
    aggregates: Vec<Bytes>,
}

impl Tally {
    pub fn add(&mut self, span: &Span<'_>) {
        for record in Records(&span.of[span.range.clone()]) {
            let size = record.size().max(1) as u64;
            self.bytes += record.size() as u64;
            self.records += 1;
            self.payload_units += size.div_ceil(PAYLOAD_UNIT_BYTES);
            self.kib_units += size.div_ceil(KIB_UNIT_BYTES);
            // A record with no key may lie in any shard.
            if aggregate::may_be_one(record.data) && !record.key.is_empty() {
                self.aggregates.push(span.of.slice_ref(record.data));
            }
        }
    }
}

impl ShardReplica {
    /// For a round whose term ended first. The next leader may commit it, and then takes its retry for a duplicate.
    pub(super) async fn count_if_committed(
        self: Arc<Self>,
        node: Arc<Core>,
        stream: Arc<Stream>,
        tally: Tally,
        (term, last_index): (u64, u64),
    ) {
        let decided = async {
            loop {
                let advanced = pin!(self.machine.advanced.notified());
                if self.machine.state().last.is_some_and(|last| last.index >= last_index || last.leader_id.term > term)
                {
                    return;
                }
                advanced.await;
            }
        };
        let is_ours = |id: EntryId| (id.term, id.node) == (term, self.replica.role.id);
        if let Some(Ok(())) = node.cluster.stopped.run_until_cancelled(timeout(VERDICT_WAIT, decided)).await
            && self.replica.log.id_at(last_index).is_some_and(is_ours)
        {
            self.count(&node, &stream, &tally);
        }
    }

    /// For records that are committed.
    pub(super) fn count(&self, node: &Core, stream: &Stream, tally: &Tally) {
        if tally.records == 0 {
            return;
        }
        let samples = [
            (Metric::IncomingBytes, tally.bytes),
            (Metric::IncomingRecords, tally.records),
            (Metric::PayloadUnits, tally.payload_units),
            (Metric::KibUnits, tally.kib_units),
            // Prometheus sees no rise in a counter that first appears above 0.
            (Metric::MisroutedRecords, 0),
        ];
        let meters = &node.cluster.meters;
        let meter = self.meter.get_or_init(|| meters.of(Subject::stream(&self.stream)));
        meter.record(&samples);
        meters.record_shard(&self.stream, self.id, &stream.shard_metrics, &samples);

        for data in tally.aggregates.iter().take_while(|data| may_audit(node, data.len())) {
            let Some((shard, inside)) = stream.find_shard(self.id).zip(aggregate::unpack(data)) else { continue };
            let misrouted = inside.iter().filter(|inner| !shard.range.contains(inner.hash())).count();
            meter.record(&[(Metric::MisroutedRecords, misrouted as u64)]);
        }
    }
}

fn may_audit(node: &Core, bytes: usize) -> bool {
    let (mut allowance, now) = (node.audit_allowance.lock(), node.uptime());
    let has_some = allowance.wait(1.0, AUDIT_BYTES_PER_SECOND, now).is_zero();
    if has_some {
        allowance.take(bytes as f64, AUDIT_BYTES_PER_SECOND, now);
    }
    has_some
}
