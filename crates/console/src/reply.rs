//! Answers and errors as HTTP responses.

use std::convert::Infallible;

use bytes::Bytes;
use futures::StreamExt;
use futures::stream::BoxStream;
use http::{HeaderValue, Response, StatusCode, header};
use http_body::Frame;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use serde_json::{Value, json};
use tristream_model::{Error, ErrorKind, Result};

pub type ReplyBody = UnsyncBoxBody<Bytes, Infallible>;

pub const PLAIN_TEXT: &str = "text/plain; charset=utf-8";
const JSON: &str = "application/json";
/// The page signs and shows ages by the cluster's clock, so that a wrong clock in the browser does no harm.
const CLUSTER_TIME: &str = "x-tristream-time";

pub enum Answer {
    Whole(Value),
    /// Each is sent as it comes, on a line of its own.
    Lines(BoxStream<'static, Value>),
}

impl From<Value> for Answer {
    fn from(value: Value) -> Self {
        Self::Whole(value)
    }
}

pub fn to_call(answer: Result<Answer>, now_ms: u64) -> Response<ReplyBody> {
    let mut response = match answer {
        Ok(Answer::Whole(value)) => whole(StatusCode::OK, JSON, value.to_string()),
        Ok(Answer::Lines(lines)) => {
            let frames = lines.map(|line| Ok(Frame::data(Bytes::from(format!("{line}\n")))));
            let mut response = typed(StatusCode::OK, "application/x-ndjson", StreamBody::new(frames).boxed_unsync());
            // Or nginx would hold the lines back.
            response.headers_mut().insert("x-accel-buffering", HeaderValue::from_static("no"));
            response
        }
        Err(error) => {
            let mut response = whole(status_of(error.kind), JSON, failure(&error).to_string());
            // For the client port's log.
            response.extensions_mut().insert(error);
            response
        }
    };
    response.headers_mut().insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    response.headers_mut().insert(CLUSTER_TIME, now_ms.into());
    response
}

pub fn failure(error: &Error) -> Value {
    json!({ "error": { "kind": error.kind, "message": error.message, "transient": error.kind.is_transient() } })
}

pub fn whole(status: StatusCode, content_type: &'static str, body: impl Into<Bytes>) -> Response<ReplyBody> {
    typed(status, content_type, Full::new(body.into()).boxed_unsync())
}

fn typed(status: StatusCode, content_type: &'static str, body: ReplyBody) -> Response<ReplyBody> {
    let mut response = Response::new(body);
    *response.status_mut() = status;
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}

fn status_of(kind: ErrorKind) -> StatusCode {
    match kind {
        ErrorKind::Unauthenticated => StatusCode::UNAUTHORIZED,
        ErrorKind::PermissionDenied => StatusCode::FORBIDDEN,
        ErrorKind::NotFound => StatusCode::NOT_FOUND,
        ErrorKind::AlreadyExists | ErrorKind::Conflict => StatusCode::CONFLICT,
        ErrorKind::Internal | ErrorKind::MasterKeyUnavailable => StatusCode::INTERNAL_SERVER_ERROR,
        kind if kind.is_transient() => StatusCode::SERVICE_UNAVAILABLE,
        _ => StatusCode::BAD_REQUEST,
    }
}
