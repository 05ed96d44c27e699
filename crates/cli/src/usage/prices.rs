//! The price list, and what a stream's usage comes to under it.

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use toml::{Table, Value};
use tristream_client::v1::{Stream, StreamMode, StreamUsage};
use tristream_model::usage::HOUR_MS;

pub const BUILT_IN: &str = include_str!("prices.toml");
pub const HOURS_PER_MONTH: f64 = 730.0;
const GB: f64 = (1u64 << 30) as f64;

#[derive(Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Prices {
    pub currency: String,
    provisioned: Provisioned,
    on_demand: OnDemand,
}

#[derive(Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
struct Provisioned {
    shard_hour: f64,
    million_payload_units: f64,
    extended_retention_shard_hour: f64,
    long_term_gb_month: f64,
    fan_out_shard_hour: f64,
    fan_out_gb: f64,
}

#[derive(Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
struct OnDemand {
    stream_hour: f64,
    incoming_gb: f64,
    outgoing_gb: f64,
    fan_out_gb: f64,
    extended_retention_gb_month: f64,
    long_term_gb_month: f64,
}

pub fn hours(ms: u64) -> f64 {
    ms as f64 / HOUR_MS as f64
}

impl Prices {
    /// The built-in prices, with those that `changes` names replaced.
    pub fn with(changes: &str) -> Result<Self> {
        let mut prices: Table = BUILT_IN.parse()?;
        let changes: Table = changes.parse().map_err(|error: toml::de::Error| {
            let before = error.span().and_then(|span| changes.get(..span.start)).unwrap_or_default();
            anyhow::anyhow!("line {}: {}", before.matches('\n').count() + 1, error.message())
        })?;
        for (name, change) in changes {
            match (prices.get_mut(&name), change) {
                (Some(Value::Table(section)), Value::Table(changes)) => {
                    for (item, price) in changes {
                        let number = price.as_float().or(price.as_integer().map(|number| number as f64));
                        let number =
                            number.with_context(|| format!("{name}.{item} must be a number, such as 0.015"))?;
                        ensure!((0.0..1e12).contains(&number), "{name}.{item} must be a price of 0 or more");
                        section.insert(item, number.into());
                    }
                }
                (_, change) => drop(prices.insert(name, change)),
            }
        }
        prices.try_into().map_err(|error: toml::de::Error| anyhow::anyhow!("{}", error.message()))
    }

    /// The whole time is priced by the stream's present mode, retention and size.
    pub fn cost(&self, stream: &Stream, usage: &StreamUsage) -> f64 {
        let (span_hours, fan_out_gb) = (hours(usage.to_ms - usage.from_ms), usage.fan_out_bytes as f64 / GB);
        // What is stored is taken to have arrived evenly.
        let kept_hours = hours((stream.retention_seconds * 1000).min(usage.to_ms.saturating_sub(stream.created_ms)));
        let gb_months_older_than = |age_hours: f64| {
            let share = if kept_hours > age_hours { 1.0 - age_hours / kept_hours } else { 0.0 };
            share * usage.stored_bytes as f64 / GB * span_hours / HOURS_PER_MONTH
        };
        let long_term = gb_months_older_than(7.0 * 24.0);
        if stream.mode() == StreamMode::Provisioned {
            let prices = &self.provisioned;
            let extended = if stream.retention_seconds > 86_400 { prices.extended_retention_shard_hour } else { 0.0 };
            hours(usage.shard_ms) * (prices.shard_hour + extended)
                + usage.payload_units as f64 / 1e6 * prices.million_payload_units
                + long_term * prices.long_term_gb_month
                + hours(usage.consumer_shard_ms) * prices.fan_out_shard_hour
                + fan_out_gb * prices.fan_out_gb
        } else {
            let prices = &self.on_demand;
            span_hours * prices.stream_hour
                + usage.rounded_incoming_bytes as f64 / GB * prices.incoming_gb
                + usage.outgoing_bytes.saturating_sub(usage.fan_out_bytes) as f64 / GB * prices.outgoing_gb
                + fan_out_gb * prices.fan_out_gb
                + (gb_months_older_than(24.0) - long_term) * prices.extended_retention_gb_month
                + long_term * prices.long_term_gb_month
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const DAY_MS: u64 = 24 * HOUR_MS;

    /// A month of a stream that is 100 days old, has 2 shards and a consumer, and stores 140 GB.
    fn cost(mode: StreamMode, retention_days: u64) -> f64 {
        let stream = Stream { mode: mode.into(), retention_seconds: retention_days * 86_400, ..Stream::default() };
        let usage = StreamUsage {
            from_ms: 100 * DAY_MS - 730 * HOUR_MS,
            to_ms: 100 * DAY_MS,
            shard_ms: 1_460 * HOUR_MS,
            consumer_shard_ms: 1_460 * HOUR_MS,
            payload_units: 500_000_000,
            rounded_incoming_bytes: 1_000 << 30,
            outgoing_bytes: 300 << 30,
            fan_out_bytes: 100 << 30,
            stored_bytes: 140 << 30,
            ..StreamUsage::default()
        };
        (Prices::with("").unwrap().cost(&stream, &usage) * 100.0).round() / 100.0
    }

    #[test]
    fn a_month_costs_what_its_items_add_up_to() {
        // 21.90 for shards, 7.00 for units, 21.90 and 1.30 for the consumer; then 29.20 and 70 GB at 0.023.
        assert_eq!([cost(StreamMode::Provisioned, 1), cost(StreamMode::Provisioned, 14)], [52.10, 82.91]);
        // 29.20 for the stream, 80.00 in, 8.00 and 5.00 out; then 60 GB at 0.10 and 70 GB at 0.023.
        assert_eq!([cost(StreamMode::OnDemand, 1), cost(StreamMode::OnDemand, 14)], [122.20, 129.81]);
    }

    #[test]
    fn a_list_changes_only_what_it_names_and_a_slip_is_named() {
        let changed = Prices::with("\u{feff}currency = 'EUR'\r\n[provisioned]\r\nshard_hour = 2\r\n").unwrap();
        assert_eq!((changed.provisioned.shard_hour, changed.provisioned.fan_out_gb), (2.0, 0.013));
        assert_eq!((changed.currency.as_str(), changed.on_demand), ("EUR", Prices::with("").unwrap().on_demand));
        for (text, cause) in [
            ("[provisioned]\nshard_hours = 1", "shard_hours"),
            ("shard_hour = 1", "shard_hour"),
            ("[on_demand]\nstream_hour = -1", "on_demand.stream_hour"),
            ("[on_demand]\nstream_hour = nan", "on_demand.stream_hour"),
            ("[on_demand]\nstream_hour = '$1'", "on_demand.stream_hour"),
            ("[on_demand]\nstream_hour = 0,04", "line 2"),
        ] {
            let error = Prices::with(text).unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
        }
    }
}
