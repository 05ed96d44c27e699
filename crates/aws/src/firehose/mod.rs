//! Firehose's twelve operations, on the gateway's delivery streams.

mod describe;
mod manage;
mod put;

use bytes::Bytes;
use http::request::Parts;
use http::{Response, StatusCode};
use serde_json::{Value as Json, json};
use tristream_model::ErrorKind;

use crate::call::Call;
use crate::error::{ApiError, Code};
use crate::operations::MAX_CONTROL_BODY_BYTES;
use crate::reply::{self, ReplyBody};
use crate::{AwsDoor, body};

pub(crate) const TARGET_PREFIX: &[u8] = b"Firehose_20150804.";

type Result<T, E = Failure> = std::result::Result<T, E>;

enum Failure {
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

macro_rules! operations {
    ($($name:ident => $handler:path,)*) => {
        const OPERATIONS: &[&str] = &[$(stringify!($name)),*];

        async fn run(operation: &str, call: &Call<'_>) -> Result<Json> {
            match operation {
                $(stringify!($name) => Box::pin($handler(call)).await,)*
                _ => Err(ApiError::unknown_operation(Some(operation.as_bytes())).into()),
            }
        }
    };
}

operations! {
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
}

pub(crate) async fn answer<B>(door: &AwsDoor, head: &Parts, body: B, operation: &[u8]) -> Response<ReplyBody>
where
    B: http_body::Body<Data = Bytes, Error: Send> + Send + Unpin + 'static,
{
    let serving = async {
        let Some(name) = OPERATIONS.iter().find(|name| name.as_bytes() == operation) else {
            body::drain(body);
            return Err(ApiError::unknown_operation(Some(operation)).into());
        };
        let limit = if name.starts_with("Put") { put::MAX_BODY_BYTES } else { MAX_CONTROL_BODY_BYTES };
        run(name, &Call::receive(door, head, body, ("firehose", name), limit).await?).await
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

#[cfg(test)]
mod tests {
    #[test]
    fn every_operation_has_an_access_rule() {
        assert!(super::OPERATIONS.iter().all(|name| tristream_model::access::Rule::of(name).is_some()));
    }
}
