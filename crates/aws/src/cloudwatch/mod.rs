//! CloudWatch's calls that read metrics, in each of its three protocols. PutMetricData, which the KCL and
//! the KPL call, is accepted, and their metrics are not kept.

mod data;
mod input;
mod list;
mod names;
mod statistics;

use bytes::Bytes;
use http::request::Parts;
use http::{HeaderValue, Response, header};
use serde::de::DeserializeOwned;

use crate::call::Call;
use crate::error::{ApiError, Code, Result};
use crate::reply::{self, Reply, ReplyBody};
use crate::service::MAX_CONTROL_BODY_BYTES;
use crate::signature::Signature;
use crate::wire::{Encoding, Value, object};
use crate::{AwsDoor, TARGET, form};

pub(crate) const CBOR_PATH: &str = "/service/GraniteServiceVersion20100801/operation/";
const TARGET_PREFIX: &str = "GraniteServiceVersion20100801.";
const NAMESPACE: &str = "http://monitoring.amazonaws.com/doc/2010-08-01/";
const SERVICE: &str = "monitoring";
const PUT: &str = "PutMetricData";
const OPERATIONS: [&str; 4] = ["GetMetricData", "GetMetricStatistics", "ListMetrics", PUT];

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
    let (mut operation, encoding) = match protocol {
        Protocol::Form => (PUT, None),
        Protocol::Json(name) => (name, Some(Encoding::Json)),
        Protocol::Cbor(name) => (name, Some(Encoding::Cbor)),
    };
    let result = async {
        // A form names its action only in the body. All four have the same rule.
        let call = Call::receive(door, head, body, (SERVICE, known(operation).unwrap_or(PUT)), MAX_CONTROL_BODY_BYTES);
        let request = Request { call: call.await?, encoding };
        // SDKs compress no other call than PutMetricData.
        if encoding.is_none() && !head.headers.contains_key(header::CONTENT_ENCODING) {
            operation = known(&form::action(request.call.body()))?;
        }
        match known(operation)? {
            "GetMetricData" => data::get(&request).await.map(Some),
            "GetMetricStatistics" => statistics::get(&request).await.map(Some),
            "ListMetrics" => list::list(&request).await.map(Some),
            _ => Ok(None),
        }
    };
    match (result.await, encoding) {
        (result, None) => form::respond(head, NAMESPACE, operation, result),
        (result, Some(encoding)) => respond(encoding, result),
    }
}

struct Request<'a> {
    call: Call<'a>,
    /// `None` for a form.
    encoding: Option<Encoding>,
}

impl Request<'_> {
    fn input<T: DeserializeOwned>(&self) -> Result<T> {
        let body = self.call.body();
        match self.encoding {
            Some(encoding) if !body.is_empty() => encoding.decode(body),
            _ => form::decode(body),
        }
    }
}

fn known(operation: &str) -> Result<&'static str> {
    OPERATIONS.into_iter().find(|name| *name == operation).ok_or_else(|| {
        let operation = tristream_model::quoted(operation);
        ApiError::new(Code::UnsupportedOperation, format!("Of CloudWatch, Tristream does not support {operation}."))
    })
}

fn respond(encoding: Encoding, result: Result<Option<Value>>) -> Response<ReplyBody> {
    let code = result.as_ref().err().map(|error| error.code);
    let mut response = reply::respond(encoding, result.map(|value| Reply::Value(value.unwrap_or(object! {}))));
    let headers = response.headers_mut();
    let content_type = if encoding == Encoding::Json { "application/x-amz-json-1.0" } else { "application/cbor" };
    headers.insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
    if encoding == Encoding::Cbor {
        headers.insert("smithy-protocol", HeaderValue::from_static("rpc-v2-cbor"));
    }
    // SDKs take an error's code from here, so that it stays what it was with forms.
    if let Some(Ok(code)) = code.map(|code| format!("{};{}", code.name(), form::blamed(code)).try_into()) {
        headers.insert("x-amzn-query-error", code);
    }
    response
}
