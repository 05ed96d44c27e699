//! An application in AWS's shapes.

use serde::Deserialize;
use serde_json::{Value as Json, json};
use tristream_model::Start;
use tristream_model::application::{self, Application, DEFAULT_IDLE_MS, DEFAULT_LATENESS_MS, Spec, State, Table};

use super::schema::{FormatType, Schema};
use super::{StartingPosition, stream_in};
use crate::call::Call;
use crate::error::{ApiError, Result};
use crate::members::{Tag, seconds, tags};

const INPUT_ID: &str = "1.1";
const INPUT_SUFFIX: &str = "_001";
const DEFAULT_LIST_LIMIT: usize = 50;

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase", deny_unknown_fields)]
pub(super) struct Create {
    application_name: String,
    #[serde(default)]
    application_description: String,
    application_code: String,
    inputs: Vec<Input>,
    outputs: Vec<Output>,
    #[serde(default)]
    tags: Vec<Tag>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase", deny_unknown_fields)]
struct Input {
    name_prefix: String,
    #[serde(alias = "KinesisFirehoseInput")]
    kinesis_streams_input: Resource,
    input_parallelism: Option<Parallelism>,
    input_schema: Schema,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Parallelism {
    count: Option<u32>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase", deny_unknown_fields)]
struct Output {
    name: String,
    #[serde(alias = "KinesisFirehoseOutput")]
    kinesis_streams_output: Resource,
    destination_schema: FormatType,
}

/// The caller's own rights count, so its role means nothing here.
#[derive(Deserialize)]
struct Resource {
    #[serde(rename = "ResourceARN")]
    arn: String,
}

impl Resource {
    fn names(&self) -> Result<(String, Option<String>)> {
        stream_in(&self.arn).map(|(name, is_delivery)| (name.clone(), is_delivery.then_some(name)))
    }
}

pub(super) async fn create(call: &Call<'_>, create: Create) -> Result<Json> {
    let [input] =
        <[Input; 1]>::try_from(create.inputs).map_err(|_| ApiError::invalid("Give exactly one of Inputs."))?;
    if input.input_parallelism.and_then(|it| it.count).is_some_and(|count| count != 1) {
        return Err(ApiError::invalid(
            "InputParallelism must be 1: the one in-application stream reads all shards at once.",
        ));
    }
    let (stream, delivery_stream) = input.kinesis_streams_input.names()?;
    let output = |Output { name, kinesis_streams_output, destination_schema }| {
        let (stream, delivery_stream) = kinesis_streams_output.names()?;
        Ok(application::Output { name, stream, delivery_stream, csv: destination_schema.is_csv() })
    };
    let spec = Spec {
        name: create.application_name,
        description: create.application_description,
        code: create.application_code,
        input: Table {
            name: input.name_prefix + INPUT_SUFFIX,
            stream,
            delivery_stream,
            layout: input.input_schema.layout()?,
        },
        references: Vec::new(),
        outputs: create.outputs.into_iter().map(output).collect::<Result<_>>()?,
        lateness_ms: DEFAULT_LATENESS_MS,
        idle_ms: DEFAULT_IDLE_MS,
        tags: tags(create.tags),
    };
    Ok(json!({ "ApplicationSummary": summary(call, &call.gateway.create_application(spec).await?) }))
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct Named {
    application_name: String,
}

pub(super) async fn describe(call: &Call<'_>, named: Named) -> Result<Json> {
    let application = call.gateway.describe_application(&named.application_name).await?;
    let Spec { description, code, input, outputs, .. } = &application.spec;
    let with_resource = |mut shape: Json, role: &str, stream: &str, delivery_stream: &Option<String>| {
        let (kind, arn) = match delivery_stream {
            Some(name) => ("Firehose", call.region.arn("firehose", "deliverystream", name)),
            None => ("Streams", call.region.stream_arn(stream)),
        };
        shape[format!("Kinesis{kind}{role}Description")] = json!({ "ResourceARN": arn });
        shape
    };
    let output = |(at, it): (usize, &application::Output)| {
        let shape = json!({ "OutputId": format!("1.{}", at + 1), "Name": it.name, "DestinationSchema": FormatType::of(it.csv) });
        with_resource(shape, "Output", &it.stream, &it.delivery_stream)
    };
    let mut shape = json!({
        "InputId": INPUT_ID,
        "NamePrefix": input.name.strip_suffix(INPUT_SUFFIX).unwrap_or(&input.name),
        "InAppStreamNames": [input.name],
        "InputSchema": Schema::of(&input.layout),
        "InputParallelism": { "Count": 1 },
        "InputStartingPositionConfiguration": {},
    });
    if application.origin.number > 0 {
        let position = if application.origin.start == Start::Oldest { "TRIM_HORIZON" } else { "NOW" };
        shape["InputStartingPositionConfiguration"]["InputStartingPosition"] = position.into();
    }
    let mut detail = summary(call, &application);
    detail["ApplicationDescription"] = json!(description);
    detail["ApplicationCode"] = json!(code);
    detail["ApplicationVersionId"] = 1.into();
    detail["CreateTimestamp"] = seconds(application.created_ms).into();
    detail["LastUpdateTimestamp"] = seconds(application.updated_ms).into();
    detail["InputDescriptions"] = json!([with_resource(shape, "Input", &input.stream, &input.delivery_stream)]);
    detail["OutputDescriptions"] = outputs.iter().enumerate().map(output).collect();
    Ok(json!({ "ApplicationDetail": detail }))
}

fn summary(call: &Call<'_>, application: &Application) -> Json {
    let status = match application.state(call.gateway.now_ms()) {
        State::Stopped => "READY",
        State::AwaitingWorker | State::Failing(_) => "STARTING",
        State::Running => "RUNNING",
    };
    let name = &application.spec.name;
    let arn = call.region.arn("kinesisanalytics", "application", name);
    json!({ "ApplicationName": name, "ApplicationARN": arn, "ApplicationStatus": status })
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct List {
    limit: Option<usize>,
    #[serde(default)]
    exclusive_start_application_name: String,
}

pub(super) async fn list(call: &Call<'_>, list: List) -> Result<Json> {
    let all = call.gateway.list_applications().await?;
    let mut later = all.iter().filter(|it| it.spec.name > list.exclusive_start_application_name);
    let page: Json =
        later.by_ref().take(list.limit.unwrap_or(DEFAULT_LIST_LIMIT)).map(|it| summary(call, it)).collect();
    Ok(json!({ "ApplicationSummaries": page, "HasMoreApplications": later.next().is_some() }))
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct Begin {
    application_name: String,
    input_configurations: Vec<InputConfiguration>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct InputConfiguration {
    id: String,
    input_starting_position_configuration: StartingPosition,
}

pub(super) async fn start(call: &Call<'_>, begin: Begin) -> Result<Json> {
    let start = match &begin.input_configurations[..] {
        [only] if only.id == INPUT_ID => only.input_starting_position_configuration.start(),
        _ => return Err(ApiError::invalid(format!("Give one of InputConfigurations, with the Id {INPUT_ID}."))),
    };
    call.gateway.start_application(&begin.application_name, start).await?;
    Ok(json!({}))
}

pub(super) async fn stop(call: &Call<'_>, named: Named) -> Result<Json> {
    call.gateway.stop_application(&named.application_name).await?;
    Ok(json!({}))
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct Delete {
    application_name: String,
    create_timestamp: f64,
}

pub(super) async fn delete(call: &Call<'_>, delete: Delete) -> Result<Json> {
    let application = call.gateway.describe_application(&delete.application_name).await?;
    // Some SDKs send whole seconds.
    if (seconds(application.created_ms) - delete.create_timestamp).abs() >= 1.0 {
        return Err(ApiError::invalid("The CreateTimestamp is not the one that DescribeApplication gives."));
    }
    call.gateway.delete_application(&delete.application_name).await?;
    Ok(json!({}))
}
