//! What an operation returns, and the HTTP response that carries it.

use std::convert::Infallible;

use bytes::Bytes;
use http::{HeaderValue, Response, StatusCode, header};
use http_body::Frame;
use http_body_util::{Either, Full, StreamBody};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use uuid::Uuid;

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
    let (id, content_type) = (Uuid::new_v4(), encoding.content_type());
    match reply {
        Ok(Reply::Empty) => whole(id, StatusCode::OK, content_type, Bytes::new()),
        Ok(Reply::Value(value)) => whole(id, StatusCode::OK, content_type, encoding.encode(&value)),
        Ok(Reply::Encoded(bytes)) => whole(id, StatusCode::OK, content_type, bytes),
        Ok(Reply::Events(frames)) => {
            let body = Either::Right(StreamBody::new(ReceiverStream::new(frames)));
            response(id, "application/vnd.amazon.eventstream", body)
        }
        Err(error) => {
            let body = encoding.encode(&object! { "__type": error.code.name(), "message": error.message });
            let mut response = whole(id, error.code.status(), content_type, body);
            response.headers_mut().insert("x-amzn-errortype", HeaderValue::from_static(error.code.name()));
            response
        }
    }
}

pub(crate) fn whole(id: Uuid, status: StatusCode, content_type: &'static str, body: Bytes) -> Response<ReplyBody> {
    let length = body.len();
    let mut response = response(id, content_type, Either::Left(Full::new(body)));
    *response.status_mut() = status;
    response.headers_mut().insert(header::CONTENT_LENGTH, length.into());
    response
}

fn response(id: Uuid, content_type: &'static str, body: ReplyBody) -> Response<ReplyBody> {
    let mut response = Response::new(body);
    let headers = response.headers_mut();
    headers.insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
    if let Ok(id) = HeaderValue::from_str(id.hyphenated().encode_lower(&mut Uuid::encode_buffer())) {
        headers.insert("x-amzn-requestid", id.clone());
        headers.insert("x-amz-id-2", id);
    }
    response
}
