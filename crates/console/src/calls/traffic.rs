//! Rates over time for the charts, and the bytes that streams hold.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Value, json};
use tristream_metrics::{Metric, Series, Span, Stat, Subject};
use tristream_model::Result;
use tristream_model::limits::check_range;

use super::Call;
use super::paging::ROWS;

const METRICS: [(&str, Metric); 6] = [
    ("bytes_in", Metric::IncomingBytes),
    ("bytes_out", Metric::OutgoingBytes),
    ("records_in", Metric::IncomingRecords),
    ("records_out", Metric::OutgoingRecords),
    ("writes_throttled", Metric::WritesThrottled),
    ("reads_throttled", Metric::ReadsThrottled),
];
const STREAMS_AT_ONCE: usize = 100;
const MAX_SUMMED_STREAMS: usize = 10_000;
/// A period that ended less long ago may lack a node's counts, and would be drawn as a dip.
const SETTLING_MS: u64 = 3_000;

#[derive(Deserialize, Clone, Copy)]
enum Range {
    #[serde(rename = "5m")]
    Minutes,
    #[serde(rename = "1h")]
    Hour,
    #[serde(rename = "1d")]
    Day,
    #[serde(rename = "7d")]
    Week,
}

impl Range {
    fn span(self, now_ms: u64) -> Span {
        let (periods, period_ms) = match self {
            Self::Minutes => (60, 5_000),
            Self::Hour => (60, 60_000),
            Self::Day => (144, 600_000),
            Self::Week => (168, 3_600_000),
        };
        let end_ms = now_ms.saturating_sub(SETTLING_MS) / period_ms * period_ms;
        Span { start_ms: end_ms.saturating_sub(periods * period_ms), end_ms, period_ms }
    }
}

#[derive(Deserialize)]
pub(super) struct Rates {
    /// `None` for all that the caller may see.
    streams: Option<Vec<String>>,
    range: Range,
}

/// The streams' sum, and a table's worth of those with any traffic, the busiest first.
pub(super) async fn rates(call: Call<'_>, Rates { streams, range }: Rates) -> Result<Value> {
    let (names, partial) = match streams {
        Some(names) => (check_count(names)?, false),
        None => all_names(&call).await?,
    };
    let span = range.span(call.gateway.now_ms());
    let (mut total, mut busiest) = (METRICS.map(|_| per_second(&[], span)), Vec::new());
    let mut known_from_ms = span.start_ms;
    for names in names.chunks(STREAMS_AT_ONCE) {
        let series =
            names.iter().flat_map(|name| METRICS.map(|(_, metric)| Series { subject: Subject::stream(name), metric }));
        let past = call.gateway.metric_history(&series.collect::<Vec<_>>(), span).await?;
        known_from_ms = known_from_ms.max(past.known_from_ms);
        for (name, histories) in names.iter().zip(past.points.as_chunks::<{ METRICS.len() }>().0) {
            if histories.iter().all(Vec::is_empty) {
                continue;
            }
            let rates = histories.each_ref().map(|points| per_second(points, span));
            total.iter_mut().flatten().zip(rates.iter().flatten()).for_each(|(sum, rate)| *sum += rate);
            let [bytes_in, bytes_out, ..] = &rates;
            busiest.push((bytes_in.iter().chain(bytes_out).sum::<f64>(), name, rates));
        }
        busiest.sort_by(|a, b| b.0.total_cmp(&a.0));
        busiest.truncate(ROWS);
    }
    // What the history has forgotten is left off, or it would look like silence. A line needs two points.
    let forgotten = (known_from_ms - span.start_ms).div_ceil(span.period_ms).min(span.periods().saturating_sub(2));
    let known = forgotten as usize..;
    let rows = busiest.iter().map(|(_, name, rates)| {
        let bytes_in: Vec<_> = rates[0][known.clone()].iter().map(|rate| rate.ceil() as u64).collect();
        json!({ "name": name, "latest": by_name(rates.iter().map(|rates| rates.last())), "bytes_in": bytes_in })
    });
    Ok(json!({
        "start_ms": span.start_ms + forgotten * span.period_ms,
        "period_ms": span.period_ms,
        "covered": names.len(),
        "partial": partial,
        "total": by_name(total.iter().map(|rates| &rates[known.clone()])),
        "streams": rows.collect::<Value>(),
    }))
}

fn by_name<T>(values: impl IntoIterator<Item = T>) -> BTreeMap<&'static str, T> {
    METRICS.map(|(name, _)| name).into_iter().zip(values).collect()
}

/// One for each period, with 0 where nothing was counted.
fn per_second(points: &[(u64, Stat)], span: Span) -> Vec<f64> {
    let mut rates = vec![0.0; span.periods() as usize];
    for (start_ms, stat) in points {
        let period = start_ms.checked_sub(span.start_ms).and_then(|ms| rates.get_mut((ms / span.period_ms) as usize));
        if let Some(rate) = period {
            *rate = stat.sum as f64 * 1000.0 / span.period_ms as f64;
        }
    }
    rates
}

/// And whether there are more.
async fn all_names(call: &Call<'_>) -> Result<(Vec<String>, bool)> {
    let (lister, mut names) = (call.admitted_for("ListStreams").await?, Vec::<String>::new());
    loop {
        let (streams, more) = lister.list_streams(names.last().map_or("", String::as_str), u32::MAX).await?;
        names.extend(streams.iter().map(|stream| stream.name.clone()));
        if !more || names.len() >= MAX_SUMMED_STREAMS {
            return Ok((names, more));
        }
    }
}

fn check_count(streams: Vec<String>) -> Result<Vec<String>> {
    check_range("the number of streams", streams.len(), 0..=ROWS).map(|_| streams)
}

#[derive(Deserialize)]
pub(super) struct Stored {
    streams: Vec<String>,
}

/// Pairs of a name and its bytes.
pub(super) async fn stored(call: Call<'_>, Stored { streams }: Stored) -> Result<Value> {
    let names = check_count(streams)?;
    let only = names.first().filter(|_| names.len() == 1);
    let bytes = call.gateway.stored_bytes(only.map(String::as_str)).await?;
    Ok(names.iter().map(|name| json!([name, bytes.get(name).unwrap_or(&0)])).collect())
}
