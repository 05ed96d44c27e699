//! `tristream delivery` and `tristream trigger`, and the subcommands that they share.

pub mod delivery;
pub mod trigger;

use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result};
use clap::Subcommand;
use serde_json::{Value, json};
use tristream_client::v1::{self, Pipeline, PipelineKind};
use tristream_client::{Client, Start};
use tristream_model::pipeline::{MAX_DOCUMENT_BYTES, parse_document};

use crate::output::{self, print, print_json, printable};
use crate::units::show_time;

#[derive(Subcommand)]
pub enum Common {
    /// List them, each with the stream that it reads
    List,
    /// Show one's settings, lag and problems
    Describe { name: String },
    /// Delete one; what it has not delivered yet is not delivered
    Delete { name: String },
}

/// The pipelines of one kind, and how to print them.
struct Pipelines {
    client: Client,
    kind: PipelineKind,
    json: bool,
}

impl Pipelines {
    async fn create(&self, name: String, settings: Value) -> Result<()> {
        let request = v1::CreatePipelineRequest {
            kind: self.kind.into(),
            name,
            settings: settings.to_string(),
            ..Default::default()
        };
        self.done("Created", &self.client.create_pipeline(request).await?)
    }

    async fn update(&self, name: String, settings: Value) -> Result<()> {
        let request = v1::UpdatePipelineRequest {
            kind: self.kind.into(),
            name,
            settings: settings.to_string(),
            ..Default::default()
        };
        self.done("Updated", &self.client.update_pipeline(request).await?)
    }

    async fn run(&self, command: Common) -> Result<()> {
        match command {
            Common::Delete { name } => self.done("Deleted", &self.client.delete_pipeline(self.kind, &name).await?),
            Common::Describe { name } => {
                let pipeline = self.client.describe_pipeline(self.kind, &name).await?;
                if self.json { print_json(&as_json(&pipeline)?) } else { print(describe(pipeline)?) }
            }
            Common::List => {
                let all = self.client.list_pipelines(self.kind).await?;
                if self.json {
                    return print_json(&all.iter().map(as_json).collect::<Result<Vec<_>>>()?);
                }
                let row = |it: Pipeline| vec![it.name, it.source, it.version.to_string(), show_time(it.created_ms)];
                print(output::table(&["NAME", "STREAM", "VERSION", "CREATED"], all.into_iter().map(row)))
            }
        }
    }

    fn done(&self, verb: &str, pipeline: &Pipeline) -> Result<()> {
        let noun = if self.kind == PipelineKind::Trigger { "trigger" } else { "delivery stream" };
        match self.json {
            true => print_json(&as_json(pipeline)?),
            false => print(format_args!("{verb} {noun} {}, on stream {}.", pipeline.name, pipeline.source)),
        }
    }
}

fn as_json(pipeline: &Pipeline) -> Result<Value> {
    let Pipeline { name, version, created_ms, source, group, settings, tags, status, .. } = pipeline;
    let mut shown = json!({
        "name": name, "version": version, "created_ms": created_ms, "stream": source, "group": group,
        "settings": serde_json::from_str::<Value>(settings)?, "tags": tags,
    });
    if let Some(v1::PipelineStatus { problems, lag_ms, delivered, failed, last_failure }) = status {
        shown["status"] = json!({
            "problems": problems, "lag_ms": lag_ms, "delivered": delivered, "failed": failed, "last_failure": last_failure,
        });
    }
    Ok(shown)
}

fn describe(pipeline: Pipeline) -> Result<String> {
    let status = pipeline.status.unwrap_or_default();
    let mut rows = vec![
        ("Name", pipeline.name),
        ("Stream", pipeline.source),
        ("Version", pipeline.version.to_string()),
        ("Lag", format!("{:.1} s", status.lag_ms as f64 / 1000.0)),
        ("Delivered", output::counted(status.delivered, "record")),
        ("Failed", output::counted(status.failed, "record")),
    ];
    rows.extend(Some(("Last failure", status.last_failure)).filter(|(_, why)| !why.is_empty()));
    rows.extend(status.problems.into_iter().map(|problem| ("Problem", problem)));
    let table = output::table(&[], rows.into_iter().map(|(label, text)| vec![label.to_owned(), text]));
    let settings = serde_json::to_string_pretty(&serde_json::from_str::<Value>(&pipeline.settings)?)?;
    Ok(format!("{table}\n\n{}", settings.lines().map(printable).collect::<Vec<_>>().join("\n")))
}

/// From a file or standard input, since a secret on a command line is there for all to see.
fn read_settings(path: &Path) -> Result<Value> {
    let (mut text, limit) = (Vec::new(), 4 * MAX_DOCUMENT_BYTES as u64);
    let read = match path == Path::new("-") {
        true => std::io::stdin().take(limit).read_to_end(&mut text),
        false => std::fs::File::open(path).and_then(|file| file.take(limit).read_to_end(&mut text)),
    };
    read.with_context(|| format!("cannot read {}", path.display()))?;
    Ok(parse_document(&text)?.into())
}

fn set_start(settings: &mut Value, start: Start) {
    settings["StartingPosition"] = match start {
        Start::Oldest => "TRIM_HORIZON".into(),
        Start::Time(ms) => {
            settings["StartingPositionTimestamp"] = (ms as f64 / 1000.0).into();
            "AT_TIMESTAMP".into()
        }
        _ => "LATEST".into(),
    };
}

/// A flag that was not given leaves its setting alone.
fn without_nulls(mut settings: Value) -> Value {
    if let Value::Object(members) = &mut settings {
        members.values_mut().for_each(|value| *value = without_nulls(value.take()));
        members.retain(|_, value| !value.is_null() && value.as_object().is_none_or(|inner| !inner.is_empty()));
    }
    settings
}
