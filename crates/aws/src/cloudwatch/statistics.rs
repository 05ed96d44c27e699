//! GetMetricStatistics, and the statistics themselves.

use serde::Deserialize;
use tristream_metrics::{Metric, Stat};
use tristream_model::quoted;

use super::Request;
use super::input::{MetricName, Scalar, Times, invalid};
use super::names::Name;
use crate::error::{ApiError, Code, Result};
use crate::wire::{Value, object};

const MAX_DATAPOINTS: u64 = 1_440;
const MAX_STATISTICS: usize = 10;
const PLAIN: [(&str, Statistic); 5] = [
    ("SampleCount", Statistic::SampleCount),
    ("Average", Statistic::Average),
    ("Sum", Statistic::Sum),
    ("Minimum", Statistic::Minimum),
    ("Maximum", Statistic::Maximum),
];

#[derive(Clone, Copy)]
pub(super) enum Statistic {
    SampleCount,
    Average,
    Sum,
    Minimum,
    Maximum,
    Percentile(f64),
}

impl Statistic {
    pub fn parse(text: &str, of: Option<&Name>) -> Result<Self> {
        Self::plain(text).map(|(_, statistic)| statistic).or_else(|_| Self::percentile(text, of))
    }

    fn plain(text: &str) -> Result<(&'static str, Self)> {
        PLAIN.into_iter().find(|(name, _)| *name == text).ok_or_else(|| unknown(text))
    }

    fn percentile(text: &str, of: Option<&Name>) -> Result<Self> {
        let percent = text.strip_prefix(['p', 'P']).and_then(|number| number.parse().ok());
        match (percent.filter(|percent| (0.0..=100.0).contains(percent)), of) {
            (None, _) => Err(unknown(text)),
            (_, Some(Name { name, metric, .. })) if *metric != Metric::Latency => {
                Err(invalid(format!("Tristream keeps percentiles only of latencies and durations, and not of {name}.")))
            }
            (Some(percent), _) => Ok(Self::Percentile(percent)),
        }
    }

    /// `stat` has samples.
    pub fn of(self, name: &Name, stat: &Stat) -> f64 {
        let stored = match self {
            Self::SampleCount => return stat.count as f64,
            Self::Average => stat.sum as f64 / stat.count as f64,
            Self::Sum => stat.sum as f64,
            Self::Minimum => stat.min as f64,
            Self::Maximum => stat.max as f64,
            Self::Percentile(percent) => stat.quantile(percent / 100.0).unwrap_or(stat.max as f64),
        };
        stored / name.unit().1
    }
}

fn unknown(statistic: &str) -> ApiError {
    let known = "SampleCount, Average, Sum, Minimum and Maximum, and as extended ones percentiles such as p99";
    invalid(format!("{} is not a statistic here. Tristream has {known}.", quoted(statistic)))
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Input {
    period: Option<Scalar>,
    statistics: Option<Vec<String>>,
    extended_statistics: Option<Vec<String>>,
    unit: Option<String>,
}

pub(super) async fn get(request: &Request<'_>) -> Result<Value> {
    let (input, asked, times): (Input, MetricName, Times) = (request.input()?, request.input()?, request.input()?);
    let (found, span) = (Name::find(&asked, input.unit.as_deref())?, times.span(input.period.as_ref())?);
    let (plain, extended) = (input.statistics.unwrap_or_default(), input.extended_statistics.unwrap_or_default());
    let unfit = |message: String| Err(ApiError::new(Code::InvalidParameterCombination, message));
    if plain.len().max(extended.len()) > MAX_STATISTICS || plain.is_empty() && extended.is_empty() {
        return unfit(format!("Give 1 to {MAX_STATISTICS} Statistics or ExtendedStatistics."));
    }
    // Rounding the start down may have added one.
    if span.periods() > MAX_DATAPOINTS + 1 {
        let count = span.periods();
        return unfit(format!("That is {count} datapoints, and the limit is 1,440; lengthen the Period."));
    }
    let plain: Vec<_> = plain.iter().map(|text| Statistic::plain(text)).collect::<Result<_>>()?;
    let percentile = |text: String| Statistic::percentile(&text, found.as_ref().map(|it| it.0)).map(|it| (text, it));
    let extended: Vec<_> = extended.into_iter().map(percentile).collect::<Result<_>>()?;

    let mut datapoints = Vec::new();
    if let Some((name, series)) = found {
        for (time_ms, stat) in request.call.gateway.metric_history(&[series], span).await?.points.concat() {
            let plain = plain.iter().map(|(member, statistic)| (*member, statistic.of(name, &stat).into())).collect();
            let percentiles: Vec<_> = extended.iter().map(|(text, it)| (text.clone(), it.of(name, &stat))).collect();
            let datapoint = object! {
                "Timestamp": Value::Second(time_ms),
                "Unit": name.unit().0,
                "ExtendedStatistics": (!percentiles.is_empty()).then_some(Value::Numbers(percentiles)),
            };
            datapoints.push(datapoint.with(Value::Object(plain)));
        }
    }
    Ok(object! { "Label": asked.metric_name, "Datapoints": Value::List(datapoints) })
}
