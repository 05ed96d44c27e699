//! What each stream has used over the last hours or days.

use std::sync::Arc;
use std::time::Duration;

use tristream_metrics::{Kind, Metric, Series, Span, Subject};
use tristream_model::limits::check_range;
use tristream_model::stream::Stream;
use tristream_model::usage::{HOUR_MS, KIB_UNIT_BYTES, shard_ms};
use tristream_model::{Error, Result};

use crate::{Gateway, Past};

const LONGEST_HOURS: u64 = 35 * 24;
const OF_EACH_STREAM: [Metric; 4] =
    [Metric::IncomingBytes, Metric::PayloadUnits, Metric::KibUnits, Metric::OutgoingBytes];

#[derive(Debug)]
pub struct Usage {
    pub to_ms: u64,
    pub streams: Vec<StreamUsage>,
    pub more: bool,
}

#[derive(Debug)]
pub struct StreamUsage {
    pub stream: Arc<Stream>,
    /// The start of an hour, or the stream's creation.
    pub from_ms: u64,
    pub shard_ms: u64,
    /// The same, once for each consumer that is registered now, from its registration on.
    pub consumer_shard_ms: u64,
    pub incoming_bytes: u64,
    pub payload_units: u64,
    /// With each record rounded up to whole KiB.
    pub rounded_incoming_bytes: u64,
    pub outgoing_bytes: u64,
    /// The part of those that went to registered consumers.
    pub fan_out_bytes: u64,
    pub stored_bytes: u64,
}

impl Gateway {
    /// For the streams that [`Gateway::list_streams`] gives. It reaches back to the start of an hour,
    /// and no further than the history does.
    pub async fn usage(&self, after: &str, last: Duration) -> Result<Usage> {
        let hours = u64::try_from(last.as_millis()).map_err(|_| Error::invalid("that is too long"))?.div_ceil(HOUR_MS);
        check_range("the number of hours", hours, 1..=LONGEST_HOURS)?;
        let ((streams, more), to_ms) = (self.list_streams(after, 0).await?, self.now_ms());
        let start_ms = to_ms.saturating_sub(last.as_millis() as u64) / HOUR_MS * HOUR_MS;

        let series: Vec<Series> = streams.iter().flat_map(|stream| series_of(stream)).collect();
        let span = Span { start_ms, end_ms: to_ms + 1, period_ms: HOUR_MS };
        // The listing has judged the caller's rights, policies included.
        let server = self.as_server("GetUsage")?;
        let Past { points, known_from_ms } = server.metric_history(&series, span).await?;
        let (stored, mut points) = (server.stored_bytes(None).await?, points.into_iter());

        let usage_of = |stream: Arc<Stream>| {
            let from_ms = start_ms.max(known_from_ms.next_multiple_of(HOUR_MS)).max(stream.created_ms).min(to_ms);
            let mut next_sum = || -> u64 {
                let hours = points.next().into_iter().flatten();
                hours.filter(|(hour_ms, _)| hour_ms + HOUR_MS > from_ms).map(|(_, stat)| stat.sum).sum()
            };
            let [incoming_bytes, payload_units, kib_units, outgoing_bytes] = OF_EACH_STREAM.map(|_| next_sum());
            let consumers = || stream.consumers.values();
            StreamUsage {
                from_ms,
                shard_ms: shard_ms(&stream, from_ms, to_ms),
                consumer_shard_ms: consumers().map(|it| shard_ms(&stream, from_ms.max(it.created_ms), to_ms)).sum(),
                incoming_bytes,
                payload_units,
                rounded_incoming_bytes: kib_units * KIB_UNIT_BYTES,
                outgoing_bytes,
                fan_out_bytes: consumers().map(|_| next_sum()).sum(),
                stored_bytes: stored.get(&stream.name).copied().unwrap_or(0),
                stream,
            }
        };
        Ok(Usage { to_ms, streams: streams.into_iter().map(usage_of).collect(), more })
    }
}

fn series_of(stream: &Stream) -> impl Iterator<Item = Series> {
    let own = OF_EACH_STREAM.map(|metric| Series { subject: Subject::stream(&stream.name), metric });
    let consumers = stream.consumers.keys().map(|name| Subject::new(Kind::Consumer, &stream.name, name));
    own.into_iter().chain(consumers.map(|subject| Series { subject, metric: Metric::Bytes }))
}
