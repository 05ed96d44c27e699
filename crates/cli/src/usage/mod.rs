//! `tristream usage`.

mod prices;

use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::Args;
use indicatif::{HumanBytes, HumanCount};
use serde::Serialize;
use tristream_client::v1::{StreamMode, StreamUsage};

use crate::connection::Connection;
use crate::output;
use crate::units::show_time;
use prices::{HOURS_PER_MONTH, Prices, hours};

const MAX_PRICE_LIST_BYTES: u64 = 1 << 20;
/// The first minutes of a stream say little about its month.
const SHORTEST_BASIS_HOURS: f64 = 1.0;

const EXAMPLES: &str = "\
Examples:
  tristream usage
  tristream usage --last 30d --json
  tristream usage --print-prices > prices.toml
  tristream usage --prices prices.toml";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct UsageArgs {
    /// How far to look back, up to 35d; it begins at the start of that hour
    #[arg(long, value_name = "DURATION", default_value = "24h", value_parser = humantime::parse_duration)]
    last: Duration,
    /// A price list to use in place of the built-in one
    #[arg(long, env = "TRISTREAM_PRICES", value_name = "FILE")]
    prices: Option<PathBuf>,
    /// Print the built-in price list, for editing
    #[arg(long, conflicts_with = "json")]
    print_prices: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Serialize)]
struct Line {
    name: String,
    mode: &'static str,
    from_ms: u64,
    to_ms: u64,
    shard_hours: f64,
    consumer_shard_hours: f64,
    payload_units: u64,
    incoming_bytes: u64,
    outgoing_bytes: u64,
    stored_bytes: u64,
    cost: f64,
    /// At the same rate. `None` for a stream that is too young to say.
    monthly_cost: Option<f64>,
}

pub async fn run(args: UsageArgs) -> Result<()> {
    if args.print_prices {
        return output::print(prices::BUILT_IN.trim_end());
    }
    let prices = match &args.prices {
        Some(path) => load(path).with_context(|| format!("cannot use the prices in {}", path.display()))?,
        None => Prices::with("")?,
    };
    let usage = args.connection.connect().await?.usage(args.last).await?;
    let lines: Vec<_> = usage.iter().filter_map(|usage| Line::new(usage, &prices)).collect();
    let cost = lines.iter().fold(0.0, |sum, line| sum + line.cost);
    if args.json {
        return output::print_json(&serde_json::json!({ "currency": prices.currency, "cost": cost, "streams": lines }));
    }
    let Some(from_ms) = lines.iter().map(|line| line.from_ms).min() else {
        output::note("There are no streams. Make one with: tristream stream create NAME");
        return Ok(());
    };
    let header = ["STREAM", "MODE", "SHARD HOURS", "PAYLOAD UNITS", "IN", "OUT", "STORED", "COST", "A MONTH"];
    let (table, currency) = (output::table(&header, lines.iter().map(Line::row)), output::printable(&prices.currency));
    let monthly = lines.iter().filter_map(|line| line.monthly_cost).reduce(|sum, cost| sum + cost);
    let monthly = monthly.map(|cost| format!(", or {cost:.2} a month at these rates")).unwrap_or_default();
    output::print(format_args!("{table}\n\nSince {}: {cost:.2} {currency}{monthly}.", show_time(from_ms)))
}

fn load(path: &Path) -> Result<Prices> {
    let mut text = String::new();
    let length = std::fs::File::open(path)?.take(MAX_PRICE_LIST_BYTES + 1).read_to_string(&mut text)?;
    ensure!(length as u64 <= MAX_PRICE_LIST_BYTES, "a price list may have 1 MiB");
    Prices::with(&text)
}

impl Line {
    fn new(usage: &StreamUsage, prices: &Prices) -> Option<Self> {
        let stream = usage.stream.as_ref()?;
        let (cost, span_hours) = (prices.cost(stream, usage), hours(usage.to_ms - usage.from_ms));
        Some(Self {
            name: stream.name.clone(),
            mode: if stream.mode() == StreamMode::Provisioned { "provisioned" } else { "on-demand" },
            from_ms: usage.from_ms,
            to_ms: usage.to_ms,
            shard_hours: hours(usage.shard_ms),
            consumer_shard_hours: hours(usage.consumer_shard_ms),
            payload_units: usage.payload_units,
            incoming_bytes: usage.incoming_bytes,
            outgoing_bytes: usage.outgoing_bytes,
            stored_bytes: usage.stored_bytes,
            cost,
            monthly_cost: (span_hours >= SHORTEST_BASIS_HOURS).then(|| cost / span_hours * HOURS_PER_MONTH),
        })
    }

    fn row(&self) -> Vec<String> {
        let mut row = vec![self.name.clone(), self.mode.into(), format!("{:.2}", self.shard_hours)];
        row.push(HumanCount(self.payload_units).to_string());
        row.extend([self.incoming_bytes, self.outgoing_bytes, self.stored_bytes].map(|it| HumanBytes(it).to_string()));
        row.extend([Some(self.cost), self.monthly_cost].map(|it| it.map_or("-".into(), |cost| format!("{cost:.2}"))));
        row
    }
}
