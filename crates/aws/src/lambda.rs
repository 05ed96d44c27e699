//! Lambda's calls for event source mappings and their tags, on the gateway's triggers.

use bytes::Bytes;
use http::request::Parts;
use http::{HeaderValue, Method, Response, StatusCode};
use percent_encoding::percent_decode_str;
use serde_json::{Value as Json, json};
use tristream_gateway::{NewPipeline, PipelineChange};
use tristream_model::catalog::TagChange;
use tristream_model::limits::check_range;
use tristream_model::pipeline::{Definition, Function, Kind, Settings, stream_of_arn};

use crate::call::Call;
use crate::error::{ApiError, Code, Result};
use crate::members::{Members, seconds};
use crate::reply::{self, ReplyBody};
use crate::service::MAX_CONTROL_BODY_BYTES;
use crate::{AwsDoor, body};

const API: &str = "/2015-03-31/";
const MAPPINGS: &str = "/2015-03-31/event-source-mappings";
const TAGS: &str = "/2017-03-31/tags/";

pub(crate) fn takes(path: &str) -> bool {
    path.starts_with(API) || path.starts_with(TAGS)
}

pub(crate) async fn answer<B>(door: &AwsDoor, head: &Parts, body: B) -> Response<ReplyBody>
where
    B: http_body::Body<Data = Bytes, Error: Send> + Send + Unpin + 'static,
{
    let serving = async {
        let Some((operation, status, id)) = route(head) else {
            body::drain(body);
            let why =
                "Tristream calls functions and does not host them: of Lambda's API it has only event source mappings.";
            return Err(ApiError::new(Code::UnknownOperation, why));
        };
        let call = Call::receive(door, head, body, ("lambda", operation), MAX_CONTROL_BODY_BYTES).await?;
        let query: Vec<_> =
            form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes()).into_owned().collect();
        Ok((status, run(operation, &call, &id, &query).await?))
    };
    let respond = |status, body: String| reply::whole(status, "application/json", body.into());
    let ApiError { code, message } = match serving.await {
        Ok((status @ StatusCode::NO_CONTENT, _)) => return respond(status, String::new()),
        Ok((status, reply)) => return respond(status, reply.to_string()),
        Err(error) => error,
    };
    let (name, status) = match code {
        Code::InvalidArgument | Code::LimitExceeded => ("InvalidParameterValueException", StatusCode::BAD_REQUEST),
        Code::Serialization => ("InvalidRequestContentException", StatusCode::BAD_REQUEST),
        Code::ResourceInUse => ("ResourceConflictException", StatusCode::CONFLICT),
        Code::ResourceNotFound | Code::UnknownOperation => (code.name(), StatusCode::NOT_FOUND),
        Code::AccessDenied => (code.name(), StatusCode::FORBIDDEN),
        Code::InternalFailure | Code::Unavailable => ("ServiceException", code.status()),
        _ => (code.name(), code.status()),
    };
    let mut response = respond(status, json!({ "Type": "User", "message": message }).to_string());
    response.headers_mut().insert("x-amzn-errortype", HeaderValue::from_static(name));
    response
}

/// The operation, the status of its success, and the trigger that the path names.
fn route(head: &Parts) -> Option<(&'static str, StatusCode, String)> {
    let path = percent_decode_str(head.uri.path()).decode_utf8().ok()?;
    if let Some(arn) = path.strip_prefix(TAGS) {
        let id = arn.split_once(":event-source-mapping:")?.1.to_owned();
        return match head.method {
            Method::GET => Some(("ListTags", StatusCode::OK, id)),
            Method::POST => Some(("TagResource", StatusCode::NO_CONTENT, id)),
            Method::DELETE => Some(("UntagResource", StatusCode::NO_CONTENT, id)),
            _ => None,
        };
    }
    let id = path.strip_prefix(MAPPINGS)?.trim_matches('/').to_owned();
    match (&head.method, id.is_empty()) {
        (&Method::POST, true) => Some(("CreateEventSourceMapping", StatusCode::ACCEPTED, id)),
        (&Method::GET, true) => Some(("ListEventSourceMappings", StatusCode::OK, id)),
        (&Method::GET, false) => Some(("GetEventSourceMapping", StatusCode::OK, id)),
        (&Method::PUT, false) => Some(("UpdateEventSourceMapping", StatusCode::ACCEPTED, id)),
        (&Method::DELETE, false) => Some(("DeleteEventSourceMapping", StatusCode::ACCEPTED, id)),
        _ => None,
    }
}

async fn run(operation: &str, call: &Call<'_>, id: &str, query: &[(String, String)]) -> Result<Json> {
    let gateway = &call.gateway;
    let update = |change| gateway.update_pipeline(Kind::Trigger, id, change);
    let retag = |set, remove| update(PipelineChange { tags: TagChange { set, remove }, ..PipelineChange::default() });
    match operation {
        "CreateEventSourceMapping" => {
            let mut members = Members::of(call)?;
            let (tags, region) = (members.take("Tags")?.unwrap_or_default(), call.region.0.into());
            let new = NewPipeline { kind: Kind::Trigger, name: String::new(), region, document: members.0, tags };
            mapping(&gateway.create_pipeline(new).await?)
        }
        "UpdateEventSourceMapping" => mapping(
            &update(PipelineChange { settings: Some(Members::of(call)?.0), ..PipelineChange::default() }).await?,
        ),
        "DeleteEventSourceMapping" => {
            let mut deleted = mapping(&gateway.delete_pipeline(Kind::Trigger, id).await?)?;
            deleted["State"] = "Deleting".into();
            Ok(deleted)
        }
        "GetEventSourceMapping" => {
            let definition = gateway.describe_pipeline(Kind::Trigger, id).await?;
            let (mut shown, status) = (mapping(&definition)?, gateway.pipeline_status(&definition).await?);
            shown["LastProcessingResult"] = match status.problems.first() {
                Some(problem) => format!("PROBLEM: {problem}").into(),
                None if status.activity.delivered + status.activity.failed == 0 => "No records processed".into(),
                None => "OK".into(),
            };
            Ok(shown)
        }
        "ListTags" => Ok(json!({ "Tags": gateway.describe_pipeline(Kind::Trigger, id).await?.tags })),
        "TagResource" => Ok(retag(Members::of(call)?.require("Tags")?, Vec::new()).await.map(|_| Json::Null)?),
        "UntagResource" => {
            let keys = query.iter().filter(|(name, _)| name == "tagKeys").map(|(_, key)| key.clone()).collect();
            Ok(retag(Default::default(), keys).await.map(|_| Json::Null)?)
        }
        _ => list(call, query).await,
    }
}

async fn list(call: &Call<'_>, query: &[(String, String)]) -> Result<Json> {
    let given = |name| query.iter().find(|(it, _)| it == name).map(|(_, value)| value.as_str());
    let source = given("EventSourceArn").map(stream_of_arn).transpose()?;
    let function = given("FunctionName").map(Function::parse).transpose()?;
    let most = check_range("MaxItems", given("MaxItems").map_or(100, |it| it.parse().unwrap_or(0)), 1..=10_000)?;
    let mut mappings = Vec::new();
    for definition in call.gateway.list_pipelines(Kind::Trigger).await? {
        let shown = mapping(&definition)?;
        if *definition.name > *given("Marker").unwrap_or_default()
            && source.as_ref().is_none_or(|source| *source == definition.source)
            && function.as_ref().is_none_or(|function| shown["FunctionArn"] == definition.function_arn(function))
        {
            mappings.push(shown);
        }
    }
    let marker = (mappings.len() > most).then(|| mappings[most - 1]["UUID"].clone());
    mappings.truncate(most);
    Ok(json!({ "EventSourceMappings": mappings, "NextMarker": marker }))
}

fn mapping(definition: &Definition) -> Result<Json> {
    let mut shown = definition.shown_document()?;
    shown.retain(|name, _| !matches!(name.as_str(), "FunctionName" | "Enabled"));
    // An empty one is how an update removes the filters.
    shown.retain(|name, value| name != "FilterCriteria" || value["Filters"].get(0).is_some());
    let mut shown = Json::Object(shown);
    if let Settings::Trigger(trigger) = definition.settings()? {
        shown["FunctionArn"] = definition.function_arn(&trigger.function).into();
        shown["State"] = if trigger.enabled { "Enabled" } else { "Disabled" }.into();
    }
    if !shown["EventSourceArn"].as_str().is_some_and(|arn| arn.starts_with("arn:")) {
        shown["EventSourceArn"] = definition.source_arn().into();
    }
    shown["UUID"] = definition.name.as_str().into();
    shown["EventSourceMappingArn"] = definition.arn().into();
    shown["LastModified"] = seconds(definition.updated_ms).into();
    shown["StateTransitionReason"] = "User action".into();
    Ok(shown)
}
