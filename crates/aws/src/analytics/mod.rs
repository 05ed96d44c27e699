//! Kinesis Analytics for SQL: the calls that create, run and delete an application, and discover a schema.

mod applications;
mod schema;

use bytes::Bytes;
use http::request::Parts;
use http::{Response, StatusCode};
use serde::Deserialize;
use serde_json::{Value as Json, json};
use tristream_model::{Start, quoted};

use crate::call::Call;
use crate::error::{ApiError, Code, Result};
use crate::reply::{self, ReplyBody};
use crate::service::{Handler, Service, operations};
use crate::{AwsDoor, arn};

pub(crate) static SERVICE: Service<Json, ApiError> = Service {
    target_prefix: "KinesisAnalytics_20150814.",
    signing_name: "kinesisanalytics",
    operations: OPERATIONS,
    max_put_bytes: None,
    refusal: unsupported,
};

const OPERATIONS: &[(&str, Handler<Json, ApiError>)] = operations! {
    parsed by input;
    CreateApplication => applications::create,
    DescribeApplication => applications::describe,
    ListApplications => applications::list,
    StartApplication => applications::start,
    StopApplication => applications::stop,
    DeleteApplication => applications::delete,
    DiscoverInputSchema => schema::discover,
};

fn unsupported(operation: &str) -> ApiError {
    let (asked, served) = (quoted(operation), SERVICE.names().collect::<Vec<_>>().join(", "));
    let message = format!("Tristream does not support {asked}. Of Kinesis Analytics it serves {served}.");
    ApiError::new(Code::UnsupportedOperation, message)
}

pub(crate) async fn answer<B>(door: &AwsDoor, head: &Parts, body: B) -> Response<ReplyBody>
where
    B: http_body::Body<Data = Bytes, Error: Send> + Send + Unpin + 'static,
{
    let serving = async {
        let (handler, call) = SERVICE.receive(door, head, body).await?;
        handler(&call).await
    };
    let (status, reply) = match serving.await {
        Ok(reply) => (StatusCode::OK, reply),
        Err(ApiError { code, message }) => (code.status(), json!({ "__type": code.name(), "message": message })),
    };
    reply::whole(status, "application/x-amz-json-1.1", reply.to_string().into())
}

/// The shapes deny unknown members, so that what is not supported is refused by name.
fn input<T: serde::de::DeserializeOwned>(call: &Call<'_>) -> Result<T> {
    let refusal = |error| ApiError::invalid(format!("Tristream does not support this request: {error}"));
    serde_json::from_slice(call.body()).map_err(refusal)
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct StartingPosition {
    input_starting_position: Option<Position>,
}

#[derive(Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
enum Position {
    Now,
    TrimHorizon,
    LastStoppedPoint,
}

impl StartingPosition {
    /// `None` goes on where the application left off.
    fn start(&self) -> Option<Start> {
        match self.input_starting_position.as_ref()? {
            Position::Now => Some(Start::Latest),
            Position::TrimHorizon => Some(Start::Oldest),
            Position::LastStoppedPoint => None,
        }
    }
}

/// The name in a stream's or a delivery stream's ARN, and whether it is a delivery stream's.
fn stream_in(arn: &str) -> Result<(String, bool)> {
    match arn.split_once(":deliverystream/").filter(|(head, _)| head.contains(":firehose:")) {
        Some((_, name)) => Ok((name.into(), true)),
        None => Ok((arn::stream(arn)?.into(), false)),
    }
}
