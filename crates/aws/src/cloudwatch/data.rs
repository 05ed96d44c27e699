//! GetMetricData.

use std::collections::{BTreeMap, HashSet};

use serde::Deserialize;
use tristream_metrics::{Points, Series, Span};
use tristream_model::quoted;

use super::Request;
use super::input::{MetricName, Scalar, Times, bad_token, invalid, required};
use super::names::Name;
use super::statistics::Statistic;
use crate::error::Result;
use crate::wire::{Value, object};

const MAX_QUERIES: usize = 500;
const MAX_DATAPOINTS: u64 = 100_800;

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Input {
    metric_data_queries: Option<Vec<Query>>,
    next_token: Option<String>,
    scan_by: Option<String>,
    max_datapoints: Option<Scalar>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Query {
    id: Option<String>,
    metric_stat: Option<MetricStat>,
    expression: Option<String>,
    label: Option<String>,
    return_data: Option<Scalar>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct MetricStat {
    metric: Option<MetricName>,
    period: Option<Scalar>,
    stat: Option<String>,
    unit: Option<String>,
}

/// A query that has been checked.
struct Plan {
    id: String,
    label: Option<String>,
    found: Option<(&'static Name, Series)>,
    statistic: Statistic,
    span: Span,
    is_returned: bool,
    points: Points,
}

impl Plan {
    fn new(query: Query, times: &Times) -> Result<Self> {
        let id = required("Id", query.id)?;
        if query.expression.is_some() {
            return Err(invalid(format!("Query {} is an expression; Tristream has no metric math.", quoted(&id))));
        }
        let MetricStat { metric, period, stat, unit } = required("MetricStat", query.metric_stat)?;
        let asked = required("Metric", metric)?;
        let found = Name::find(&asked, unit.as_deref())?;
        Ok(Self {
            id,
            label: query.label.or(asked.metric_name),
            statistic: Statistic::parse(&required("Stat", stat)?, found.as_ref().map(|(name, _)| *name))?,
            found,
            span: times.span(period.as_ref())?,
            is_returned: !query.return_data.is_some_and(|it| it.is_false()),
            points: Points::new(),
        })
    }

    fn result(self, is_whole: bool) -> Value {
        let values =
            self.found.iter().flat_map(|(name, _)| self.points.iter().map(|it| self.statistic.of(name, &it.1)));
        object! {
            "Values": Value::list(values),
            "Timestamps": Value::list(self.points.iter().map(|(time_ms, _)| Value::Second(*time_ms))),
            "Id": self.id,
            "Label": self.label,
            "StatusCode": if is_whole { "Complete" } else { "PartialData" },
        }
    }
}

pub(super) async fn get(request: &Request<'_>) -> Result<Value> {
    let (input, times): (Input, Times) = (request.input()?, request.input()?);
    let queries = required("MetricDataQueries", input.metric_data_queries)?;
    if !(1..=MAX_QUERIES).contains(&queries.len()) {
        return Err(invalid(format!("Give 1 to {MAX_QUERIES} MetricDataQueries.")));
    }
    let mut plans: Vec<_> = queries.into_iter().map(|query| Plan::new(query, &times)).collect::<Result<_>>()?;
    if plans.iter().map(|plan| &plan.id).collect::<HashSet<_>>().len() < plans.len() {
        return Err(invalid("Each of the MetricDataQueries needs an Id of its own."));
    }
    let is_newest_first = match input.scan_by.as_deref() {
        None | Some("TimestampDescending") => true,
        Some("TimestampAscending") => false,
        Some(_) => return Err(invalid("The parameter ScanBy must be TimestampDescending or TimestampAscending.")),
    };
    let most = input.max_datapoints.map(|most| most.positive("MaxDatapoints")).transpose()?;
    let mut room = most.unwrap_or(MAX_DATAPOINTS).min(MAX_DATAPOINTS) as usize;
    // A token is the number of a query, and the time of its next point.
    let parse = |token: &str| token.split_once('.').and_then(|(at, ms)| at.parse().ok().zip(ms.parse::<u64>().ok()));
    let resume: Option<(usize, u64)> =
        input.next_token.map(|token| parse(&token).ok_or_else(|| bad_token(&token))).transpose()?;

    let first = resume.map_or(0, |(first, _)| first);
    plans.retain(|plan| plan.is_returned);
    if first > plans.len() {
        return Err(bad_token(&first.to_string()));
    }
    plans.drain(..first);
    // Only as many as this page can hold, and those that show whether there is another.
    let (mut fetched, mut points) = (0, 0);
    while fetched < plans.len() && points <= room {
        let later = &mut plans[fetched..];
        let most_points = later.iter().map(|plan| plan.span.most_points()).max().unwrap_or(1).max(1);
        let count = later.len().min((MAX_DATAPOINTS / most_points) as usize);
        fetch(request, &mut later[..count]).await?;
        if let Some((_, next_ms)) = resume.filter(|_| fetched == 0) {
            later[0].points.retain(|(at_ms, _)| if is_newest_first { *at_ms <= next_ms } else { *at_ms >= next_ms });
        }
        (fetched, points) = (fetched + count, points + later[..count].iter().map(|it| it.points.len()).sum::<usize>());
    }

    let (mut results, mut token) = (Vec::new(), None);
    for (number, mut plan) in (first..).zip(plans) {
        if is_newest_first {
            plan.points.reverse();
        }
        token = plan.points.get(room).map(|(next_ms, _)| format!("{number}.{next_ms}"));
        plan.points.truncate(room);
        room -= plan.points.len();
        results.push(plan.result(token.is_none()));
        if token.is_some() {
            break;
        }
    }
    Ok(object! { "MetricDataResults": Value::List(results), "NextToken": token, "Messages": Value::List(Vec::new()) })
}

/// One call for all that share a period.
async fn fetch(request: &Request<'_>, plans: &mut [Plan]) -> Result<()> {
    let mut by_period = BTreeMap::<u64, Vec<&mut Plan>>::new();
    for plan in plans.iter_mut().filter(|plan| plan.found.is_some()) {
        by_period.entry(plan.span.period_ms).or_default().push(plan);
    }
    for plans in by_period.into_values() {
        let series = plans.iter().flat_map(|plan| &plan.found).map(|(_, series)| series.clone());
        let points = request.call.gateway.metric_history(&series.collect::<Vec<_>>(), plans[0].span).await?.points;
        plans.into_iter().zip(points).for_each(|(plan, points)| plan.points = points);
    }
    Ok(())
}
