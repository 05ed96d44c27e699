//! Direct puts, which a delivery stream keeps in a stream of its own.

use std::sync::Arc;

use quick_cache::sync::Cache;
use tokio::time::Instant;
use tristream_metrics::Kind::DeliveryCall;
use tristream_metrics::Metric;
use tristream_model::access::{Right, Subject};
use tristream_model::pipeline::Kind;
use tristream_model::{Error, ErrorKind, Result};

use super::MAX_PIPELINES;
use crate::metrics::put_samples;
use crate::{Gateway, PutRequest, PutResults};

/// By the delivery stream's name. No stream's name comes back, so a stale entry misleads no put.
pub(crate) struct OwnStreams(Cache<String, Arc<str>>);

impl Default for OwnStreams {
    fn default() -> Self {
        Self(Cache::new(MAX_PIPELINES))
    }
}

impl Gateway {
    /// Like [`Gateway::put`], with a delivery stream's name in the request.
    pub async fn put_to_delivery_stream(&self, request: PutRequest) -> Result<PutResults> {
        let (name, offered, began) = (request.stream.clone(), request.records.len(), Instant::now());
        let outcome = self.put_to_own_stream(request).await;
        // Only a delivery stream that exists gets counters.
        if outcome.is_ok() || self.shared.own_streams.0.contains_key(&name) {
            let meters = &self.shared.cluster.meters;
            let samples = put_samples(offered, began.elapsed(), &outcome);
            let operation = if self.operation() == "PutRecord" { "PutRecord" } else { "PutRecordBatch" };
            let call = meters.of(tristream_metrics::Subject::new(DeliveryCall, &name, operation));
            call.record(&samples);
            call.record(&[(Metric::Requests, 1)]);
            let of_whole = samples.into_iter().filter_map(|(metric, value)| match metric {
                Metric::Bytes => Some((Metric::IncomingBytes, value)),
                Metric::Records => Some((Metric::IncomingRecords, value)),
                Metric::WritesThrottled => Some((metric, value)),
                Metric::Success => Some((Metric::Requests, value)),
                _ => None,
            });
            meters.of(tristream_metrics::Subject::delivery(&name)).record(&of_whole.collect::<Vec<_>>());
        }
        outcome
    }

    async fn put_to_own_stream(&self, request: PutRequest) -> Result<PutResults> {
        let (name, known) = (request.stream.clone(), &self.shared.own_streams.0);
        self.authorise(Some(Right::Write), Subject::Name(&name))?;
        let server = self.as_server("PutRecords")?;
        if let Some(stream) = known.get(&name) {
            match server.put(PutRequest { stream: stream.to_string(), ..request.clone() }).await {
                Err(error) if error.kind == ErrorKind::NotFound => drop(known.remove(&name)),
                outcome => return outcome,
            }
        }
        let (definition, _) = self.pipeline(Some(Right::Write), Kind::Delivery, &name).await?;
        if !definition.takes_puts() {
            let source = definition.source;
            return Err(Error::invalid(format!("delivery stream {name} reads stream {source}; put records there")));
        }
        known.insert(name, definition.source.as_str().into());
        server.put(PutRequest { stream: definition.source, ..request }).await
    }
}
