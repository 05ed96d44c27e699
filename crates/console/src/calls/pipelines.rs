//! Delivery streams and triggers.

use futures::{StreamExt, TryStreamExt};
use serde::Deserialize;
use serde_json::{Value, json};
use tristream_gateway::{Gateway, PipelineStatus};
use tristream_model::Result;
use tristream_model::pipeline::{Definition, Destination, Dialect, Kind, Settings};

use super::Call;
use super::paging::Page;

const STATUSES_AT_ONCE: usize = 8;

#[derive(Deserialize)]
pub(super) struct List {
    kind: Kind,
    #[serde(default)]
    page: usize,
}

pub(super) async fn list(call: Call<'_>, List { kind, page }: List) -> Result<Value> {
    let (all, describer) = (call.gateway.list_pipelines(kind).await?, call.admitted_for("DescribePipeline").await?);
    let page = Page::of(&all, page);
    let rows: Vec<_> = page.items.iter().map(|definition| summary(&describer, definition)).collect();
    Ok(page.with_rows(futures::stream::iter(rows).buffered(STATUSES_AT_ONCE).try_collect().await?))
}

async fn summary(gateway: &Gateway, definition: &Definition) -> Result<Value> {
    let PipelineStatus { activity, problems, lag_ms } = gateway.pipeline_status(definition).await?;
    let settings = definition.settings()?;
    let state = match &settings {
        Settings::Trigger(trigger) if !trigger.enabled => "disabled",
        _ if problems.is_empty() => "running",
        _ => "failing",
    };
    Ok(json!({
        "name": definition.name,
        "stream": definition.source,
        "target": target(definition, &settings),
        "state": state,
        "lag_ms": lag_ms,
        "delivered": activity.delivered,
        "failed": activity.failed,
        "last_failure": activity.last_failure,
        "problems": problems,
    }))
}

fn target(definition: &Definition, settings: &Settings) -> String {
    let delivery = match settings {
        Settings::Trigger(trigger) => return definition.function_arn(&trigger.function),
        Settings::Delivery(delivery) => delivery,
    };
    match &delivery.destination {
        Destination::Objects { parquet: Some(_), .. } => "Parquet objects".into(),
        Destination::Objects { .. } => "Objects".into(),
        Destination::Search(search) => format!("Search index {}", search.index),
        Destination::Warehouse(warehouse) => match warehouse.dialect {
            Dialect::Redshift { .. } => format!("Redshift table {}", warehouse.table),
            Dialect::Postgres => format!("PostgreSQL table {}", warehouse.table),
        },
        Destination::Http(endpoint) => endpoint.url.to_string(),
    }
}

#[derive(Deserialize)]
pub(super) struct Named {
    kind: Kind,
    name: String,
}

pub(super) async fn describe(Call { gateway, .. }: Call<'_>, Named { kind, name }: Named) -> Result<Value> {
    let definition = gateway.describe_pipeline(kind, &name).await?;
    let mut shown = summary(&gateway, &definition).await?;
    shown["group"] = definition.group().into();
    shown["created_ms"] = definition.created_ms.into();
    shown["tags"] = json!(definition.tags);
    shown["settings"] = definition.shown_document()?.into();
    shown["may"] = json!({ "delete": gateway.permits_on_pipeline("DeletePipeline", &definition) });
    Ok(shown)
}

pub(super) async fn delete(call: Call<'_>, Named { kind, name }: Named) -> Result<Value> {
    call.gateway.delete_pipeline(kind, &name).await.map(|_| json!({}))
}
