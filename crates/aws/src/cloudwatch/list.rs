//! ListMetrics.

use serde::Deserialize;
use tristream_gateway::Listing;
use tristream_metrics::Subject;
use tristream_model::encoding;

use super::Request;
use super::input::{MetricName, bad_token, invalid};
use super::names::{Name, dimensions};
use crate::error::Result;
use crate::wire::{Value, object};

const METRICS_PER_PAGE: usize = 500;
const HOUR_MS: u64 = 3_600_000;

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Input {
    next_token: Option<String>,
    recently_active: Option<String>,
}

pub(super) async fn list(request: &Request<'_>) -> Result<Value> {
    let (input, filter): (Input, MetricName) = (request.input()?, request.input()?);
    let gateway = &request.call.gateway;
    let since_ms = gateway.now_ms().saturating_sub(match input.recently_active.as_deref() {
        None => 14 * 24 * HOUR_MS,
        Some("PT3H") => 3 * HOUR_MS,
        Some(_) => return Err(invalid("The parameter RecentlyActive must be PT3H.")),
    });
    let decode = |token: &str| encoding::decode(&hex::decode(token).ok()?).ok();
    let mut after: Option<Subject> =
        input.next_token.map(|token| decode(&token).ok_or_else(|| bad_token(&token))).transpose()?;
    let mut listed = Vec::new();
    loop {
        let Listing { subjects, more_after } = gateway.list_series(after.as_ref(), since_ms).await?;
        for (subject, metrics) in subjects.into_iter().filter(|(subject, _)| has_dimensions(subject, &filter)) {
            let is_wanted = |it: &&Name| {
                metrics.contains(&it.metric)
                    && filter.namespace.as_ref().is_none_or(|namespace| namespace == it.namespace)
                    && filter.metric_name.as_ref().is_none_or(|name| *name == it.name)
            };
            let names: Vec<_> = Name::all_of(&subject).filter(is_wanted).map(|it| describe(it, &subject)).collect();
            if listed.len() + names.len() > METRICS_PER_PAGE {
                // A token must not name a subject that the caller may not see, so it names the last one listed.
                let token = listed.last().map(|(last, _): &(Subject, _)| hex::encode(encoding::encode(last)));
                return Ok(page(listed, token));
            }
            listed.extend(names.into_iter().map(|name| (subject.clone(), name)));
        }
        after = more_after;
        if after.is_none() {
            return Ok(page(listed, None));
        }
    }
}

fn has_dimensions(subject: &Subject, filter: &MetricName) -> bool {
    let has = dimensions(subject);
    filter.dimensions.iter().flatten().all(|wanted| {
        has.iter().any(|(name, value)| *name == wanted.name && wanted.value.as_ref().is_none_or(|it| it == value))
    })
}

fn describe(name: &Name, subject: &Subject) -> Value {
    let dimensions = dimensions(subject).into_iter().map(|(name, value)| object! { "Name": name, "Value": value });
    object! { "Namespace": name.namespace, "MetricName": &name.name, "Dimensions": Value::list(dimensions) }
}

fn page(listed: Vec<(Subject, Value)>, token: Option<String>) -> Value {
    object! { "Metrics": Value::list(listed.into_iter().map(|(_, metric)| metric)), "NextToken": token }
}
