//! `tristream trigger`.

use std::path::PathBuf;

use anyhow::Result;
use clap::{Args, Subcommand};
use serde_json::{Value, json};
use tristream_client::Start;
use tristream_client::v1::PipelineKind;

use super::{Common, Pipelines, read_settings, set_start, without_nulls};
use crate::family::Family;
use crate::units::{parse_seconds, parse_start};

const EXAMPLES: &str = "\
Examples:
  tristream trigger create orders http://127.0.0.1:8000/orders --retries 2 --bisect --on-failure failed-orders
  tristream trigger create orders bill --filter '{\"data\": {\"state\": [\"paid\"]}}'
  tristream trigger list                   # shows each one's UUID
  tristream trigger update UUID --enabled false
  tristream trigger describe UUID
  tristream trigger delete UUID";

pub type TriggerArgs = Family<Command>;

#[derive(Subcommand)]
#[command(after_help = EXAMPLES)]
pub enum Command {
    /// Call a function with a stream's records
    Create {
        stream: String,
        /// A URL, or the name or ARN of a function at the servers' Lambda endpoint
        function: String,
        /// Where in the stream to begin
        #[arg(long, value_name = "start|latest|TIME", default_value = "latest", value_parser = parse_start)]
        from: Start,
        #[command(flatten)]
        options: Options,
    },
    /// Change the settings that are given
    Update {
        name: String,
        #[arg(long)]
        function: Option<String>,
        #[command(flatten)]
        options: Options,
    },
    #[command(flatten)]
    Common(Common),
}

#[derive(Args)]
pub struct Options {
    /// The most records in one call [default: 100]
    #[arg(long, value_name = "N")]
    batch_size: Option<u32>,
    /// How long a record may wait for its batch to fill [default: 0s]
    #[arg(long, value_name = "DURATION", value_parser = parse_seconds)]
    batch_window: Option<u64>,
    /// Calls at once for each shard; each key keeps its order [default: 1]
    #[arg(long, value_name = "N")]
    parallel: Option<u32>,
    /// How often a failed batch is tried again [default: -1, no limit]
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    retries: Option<i32>,
    /// Give up on records that are older
    #[arg(long, value_name = "DURATION", value_parser = parse_seconds)]
    max_age: Option<u64>,
    /// Halve a failed batch, until the bad record is alone
    #[arg(long, value_name = "BOOL", num_args = 0..=1, default_missing_value = "true")]
    bisect: Option<bool>,
    /// The function's reply lists its batchItemFailures
    #[arg(long, value_name = "BOOL", num_args = 0..=1, default_missing_value = "true")]
    partial_failures: Option<bool>,
    /// Pass on only the records that match one of these patterns
    #[arg(long, value_name = "JSON")]
    filter: Vec<String>,
    /// Carry the function's state from call to call, within windows of this length
    #[arg(long, value_name = "DURATION", value_parser = parse_seconds)]
    tumbling_window: Option<u64>,
    /// Is told of the records that are given up: a stream, arn:aws:s3:::BUCKET or arn:aws:folder:::NAME
    #[arg(long, value_name = "WHERE")]
    on_failure: Option<String>,
    /// A disabled trigger keeps its place
    #[arg(long, value_name = "BOOL")]
    enabled: Option<bool>,
    /// Any settings, as the JSON that Lambda's CreateEventSourceMapping takes; - is standard input
    #[arg(long, value_name = "FILE")]
    settings: Option<PathBuf>,
}

pub async fn run(TriggerArgs { command, json, connection }: TriggerArgs) -> Result<()> {
    let pipelines = Pipelines { client: connection.connect().await?, kind: PipelineKind::Trigger, json };
    match command {
        Command::Create { stream, function, from, options } => {
            let mut settings = options.settings(Some(function))?;
            settings["EventSourceArn"] = stream.into();
            if settings["StartingPosition"].is_null() || from != Start::Latest {
                set_start(&mut settings, from);
            }
            pipelines.create(String::new(), settings).await
        }
        Command::Update { name, function, options } => pipelines.update(name, options.settings(function)?).await,
        Command::Common(command) => pipelines.run(command).await,
    }
}

impl Options {
    /// The flags go over the file.
    fn settings(self, function: Option<String>) -> Result<Value> {
        let filters: Vec<_> = self.filter.iter().map(|pattern| json!({ "Pattern": pattern })).collect();
        let flags = without_nulls(json!({
            "FunctionName": function,
            "Enabled": self.enabled,
            "BatchSize": self.batch_size,
            "MaximumBatchingWindowInSeconds": self.batch_window,
            "ParallelizationFactor": self.parallel,
            "MaximumRetryAttempts": self.retries,
            "MaximumRecordAgeInSeconds": self.max_age,
            "BisectBatchOnFunctionError": self.bisect,
            "FunctionResponseTypes": self.partial_failures.map(|on| Vec::from_iter(on.then_some("ReportBatchItemFailures"))),
            "FilterCriteria": { "Filters": Some(filters).filter(|filters| !filters.is_empty()) },
            "TumblingWindowInSeconds": self.tumbling_window,
            "DestinationConfig": { "OnFailure": { "Destination": self.on_failure } },
        }));
        let mut settings = self.settings.as_deref().map_or(Ok(json!({})), read_settings)?;
        flags.as_object().into_iter().flatten().for_each(|(name, value)| settings[name] = value.clone());
        Ok(settings)
    }
}
