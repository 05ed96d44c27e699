//! What an operation returns, and the HTTP response that carries it.

use std::convert::Infallible;

use bytes::Bytes;
use http::{HeaderValue, Response, StatusCode, header};
use http_body::Frame;
use http_body_util::{Either, Full, StreamBody};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tristream_model::RequestId;

use crate::error::Result;
use crate::wire::{Encoding, Value, object};

pub(crate) type EventFrame = Result<Frame<Bytes>, Infallible>;
pub type ReplyBody = Either<Full<Bytes>, StreamBody<ReceiverStream<EventFrame>>>;

pub(crate) enum Reply {
    Empty,
    Value(Value),
    /// Already in the request's encoding.
    Encoded(Bytes),
    Events(mpsc::Receiver<EventFrame>),
}

impl From<Value> for Reply {
    fn from(value: Value) -> Self {
        Self::Value(value)
    }
}

pub(crate) fn respond(encoding: Encoding, reply: Result<Reply>) -> Response<ReplyBody> {
    let content_type = encoding.content_type();
    match reply {
        Ok(Reply::Empty) => whole(StatusCode::OK, content_type, Bytes::new()),
        Ok(Reply::Value(value)) => whole(StatusCode::OK, content_type, encoding.encode(&value)),
        Ok(Reply::Encoded(bytes)) => whole(StatusCode::OK, content_type, bytes),
        Ok(Reply::Events(frames)) => {
            let body = Either::Right(StreamBody::new(ReceiverStream::new(frames)));
            response("application/vnd.amazon.eventstream", body)
        }
        Err(error) => {
            let body = encoding.encode(&object! { "__type": error.code.name(), "message": &error.message });
            let mut response = whole(error.code.status(), content_type, body);
            response.headers_mut().insert("x-amzn-errortype", HeaderValue::from_static(error.code.name()));
            response.extensions_mut().insert(error.for_the_log());
            response
        }
    }
}

pub(crate) fn whole(status: StatusCode, content_type: &'static str, body: Bytes) -> Response<ReplyBody> {
    let length = body.len();
    let mut response = response(content_type, Either::Left(Full::new(body)));
    *response.status_mut() = status;
    response.headers_mut().insert(header::CONTENT_LENGTH, length.into());
    response
}

fn response(content_type: &'static str, body: ReplyBody) -> Response<ReplyBody> {
    let mut response = Response::new(body);
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}

pub(crate) fn identify(response: &mut Response<ReplyBody>, request: RequestId) {
    if let Ok(id) = HeaderValue::try_from(request.to_string()) {
        response.headers_mut().insert("x-amzn-requestid", id.clone());
        response.headers_mut().insert("x-amz-id-2", id);
    }
}
