//! Firehose's twelve operations, on the gateway's delivery streams.

mod describe;
mod manage;
mod put;

use bytes::Bytes;
use http::request::Parts;
use http::{Response, StatusCode};
use serde_json::{Value as Json, json};
use tristream_model::ErrorKind;

use crate::AwsDoor;
use crate::error::{ApiError, Code};
use crate::reply::{self, ReplyBody};
use crate::service::{Handler, Service, operations};

type Result<T, E = Failure> = std::result::Result<T, E>;

pub(crate) enum Failure {
    Api(ApiError),
    Modified(String),
}

impl From<ApiError> for Failure {
    fn from(error: ApiError) -> Self {
        Self::Api(error)
    }
}

impl From<tristream_model::Error> for Failure {
    fn from(error: tristream_model::Error) -> Self {
        if error.kind == ErrorKind::Conflict { Self::Modified(error.message) } else { Self::Api(error.into()) }
    }
}

pub(crate) static SERVICE: Service<Json, Failure> = Service {
    target_prefix: "Firehose_20150804.",
    signing_name: "firehose",
    operations: OPERATIONS,
    max_put_bytes: Some(put::MAX_BODY_BYTES),
    refusal: |name| ApiError::unknown_operation(Some(name.as_bytes())),
};

const OPERATIONS: &[(&str, Handler<Json, Failure>)] = operations! {
    PutRecordBatch => put::put_record_batch,
    PutRecord => put::put_record,
    CreateDeliveryStream => manage::create,
    UpdateDestination => manage::update_destination,
    DeleteDeliveryStream => manage::delete,
    StartDeliveryStreamEncryption => manage::start_encryption,
    StopDeliveryStreamEncryption => manage::stop_encryption,
    TagDeliveryStream => manage::tag,
    UntagDeliveryStream => manage::untag,
    DescribeDeliveryStream => describe::describe,
    ListDeliveryStreams => describe::list,
    ListTagsForDeliveryStream => describe::list_tags,
};

pub(crate) async fn answer<B>(door: &AwsDoor, head: &Parts, body: B) -> Response<ReplyBody>
where
    B: http_body::Body<Data = Bytes, Error: Send> + Send + Unpin + 'static,
{
    let serving = async {
        let (handler, call) = SERVICE.receive(door, head, body).await?;
        handler(&call).await
    };
    let error = |name: &str, message: String| json!({ "__type": name, "message": message });
    let (status, reply) = match serving.await {
        Ok(reply) => (StatusCode::OK, reply),
        Err(Failure::Modified(message)) => (StatusCode::BAD_REQUEST, error("ConcurrentModificationException", message)),
        Err(Failure::Api(ApiError { code: Code::Unavailable | Code::ProvisionedThroughputExceeded, message })) => {
            (StatusCode::SERVICE_UNAVAILABLE, error(put::UNAVAILABLE, message))
        }
        Err(Failure::Api(ApiError { code, message })) => (code.status(), error(code.name(), message)),
    };
    reply::whole(status, "application/x-amz-json-1.1", reply.to_string().into())
}
