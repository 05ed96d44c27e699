//! CloudWatch's PutMetricData, which the KCL and the KPL call. Their metrics are accepted and not kept.

use bytes::Bytes;
use http::request::Parts;
use http::{HeaderValue, Response, header};

use crate::call::Call;
use crate::error::{ApiError, Code, Result};
use crate::operations::MAX_CONTROL_BODY_BYTES;
use crate::reply::{self, Reply, ReplyBody};
use crate::signature::Signature;
use crate::wire::{Encoding, object};
use crate::{AwsDoor, TARGET, form};

pub(crate) const CBOR_PATH: &str = "/service/GraniteServiceVersion20100801/operation/";
const TARGET_PREFIX: &str = "GraniteServiceVersion20100801.";
const NAMESPACE: &str = "http://monitoring.amazonaws.com/doc/2010-08-01/";
const SERVICE: &str = "monitoring";
const OPERATION: &str = "PutMetricData";

/// Which one a client speaks depends on its SDK's age. The newer two name the operation in the request's head.
#[derive(Clone, Copy)]
pub(crate) enum Protocol<'a> {
    Form,
    Json(&'a str),
    Cbor(&'a str),
}

impl<'a> Protocol<'a> {
    /// `None` for a request to another service.
    pub fn of(head: &'a Parts) -> Option<Self> {
        match head.headers.get(TARGET) {
            _ if head.uri.path() != "/" => head.uri.path().strip_prefix(CBOR_PATH).map(Self::Cbor),
            Some(target) => target.to_str().ok()?.strip_prefix(TARGET_PREFIX).map(Self::Json),
            None => Signature::of(head).filter(|signature| signature.service == SERVICE).map(|_| Self::Form),
        }
    }
}

pub(crate) async fn answer<B>(door: &AwsDoor, head: &Parts, body: B, protocol: Protocol<'_>) -> Response<ReplyBody>
where
    B: http_body::Body<Data = Bytes, Error: Send> + Send + Unpin + 'static,
{
    let call = Call::receive(door, head, body, (SERVICE, OPERATION), MAX_CONTROL_BODY_BYTES).await;
    let accepted = call.and_then(|call| match protocol {
        Protocol::Json(operation) | Protocol::Cbor(operation) => check(operation),
        // SDKs compress no other call.
        Protocol::Form if head.headers.contains_key(header::CONTENT_ENCODING) => Ok(()),
        Protocol::Form => check(&form::action(call.body())),
    });
    let (encoding, content_type) = match protocol {
        Protocol::Form => return form::respond(NAMESPACE, OPERATION, accepted.map(|()| String::new())),
        Protocol::Json(_) => (Encoding::Json, "application/x-amz-json-1.0"),
        Protocol::Cbor(_) => (Encoding::Cbor, "application/cbor"),
    };
    let mut response = reply::respond(encoding, accepted.map(|()| Reply::Value(object! {})));
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
    if encoding == Encoding::Cbor {
        response.headers_mut().insert("smithy-protocol", HeaderValue::from_static("rpc-v2-cbor"));
    }
    response
}

fn check(operation: &str) -> Result<()> {
    if operation == OPERATION {
        return Ok(());
    }
    let operation = tristream_model::quoted(operation);
    Err(ApiError::new(Code::UnsupportedOperation, format!("Of CloudWatch, Tristream does not support {operation}.")))
}
