//! The AWS front door: Kinesis's JSON and CBOR protocols, Firehose, Kinesis Analytics, Lambda's event source
//! mappings, and what their clients need of STS, DynamoDB and CloudWatch. It translates each request onto the
//! gateway and holds no stream logic.

mod address;
mod analytics;
mod arn;
mod body;
mod call;
mod check;
mod cloudwatch;
mod dynamodb;
mod error;
mod firehose;
mod form;
mod lambda;
mod members;
mod operations;
mod reply;
mod retries;
mod service;
mod signature;
mod sts;
mod subscriptions;
mod token;
mod wire;

use std::sync::Arc;

use bytes::Bytes;
use http::{Method, Request, Response};
use tristream_gateway::{Channel, Entrance};

pub use operations::kinesis_operations;
pub use reply::ReplyBody;

use body::Budget;
use call::Call;
use service::TARGET;
use subscriptions::Subscriptions;

/// The bodies of the calls that are being received or served.
const REQUEST_BUDGET_BYTES: usize = 256 << 20;
/// The replies to GetRecords that clients have not yet taken.
const REPLY_BUDGET_BYTES: usize = 256 << 20;

/// Cheap to clone.
#[derive(Clone)]
pub struct AwsDoor {
    entrance: Entrance,
    requests: Budget,
    replies: Budget,
    subscriptions: Arc<Subscriptions>,
}

impl AwsDoor {
    pub fn new(entrance: Entrance) -> Self {
        let (requests, replies) = (Budget::new(REQUEST_BUDGET_BYTES), Budget::new(REPLY_BUDGET_BYTES));
        Self { entrance, requests, replies, subscriptions: Arc::default() }
    }

    pub fn takes<B>(request: &Request<B>) -> bool {
        let path = request.uri().path();
        lambda::takes(path)
            || request.method() == Method::POST
                && (request.headers().contains_key(TARGET) || path == "/" || path.starts_with(cloudwatch::CBOR_PATH))
    }

    pub async fn handle<B>(&self, request: Request<B>) -> Response<ReplyBody>
    where
        B: http_body::Body<Data = Bytes, Error: Send> + Send + Unpin + 'static,
    {
        let id = Channel::of(request.extensions()).request;
        let mut response = self.answer(request).await;
        reply::identify(&mut response, id);
        response
    }

    async fn answer<B>(&self, request: Request<B>) -> Response<ReplyBody>
    where
        B: http_body::Body<Data = Bytes, Error: Send> + Send + Unpin + 'static,
    {
        let (head, body) = request.into_parts();
        if dynamodb::SERVICE.is_target_of(&head.headers) {
            return dynamodb::answer(self, &head, body).await;
        }
        if firehose::SERVICE.is_target_of(&head.headers) {
            return Box::pin(firehose::answer(self, &head, body)).await;
        }
        if analytics::SERVICE.is_target_of(&head.headers) {
            return Box::pin(analytics::answer(self, &head, body)).await;
        }
        if lambda::takes(head.uri.path()) {
            return Box::pin(lambda::answer(self, &head, body)).await;
        }
        if let Some(protocol) = cloudwatch::Protocol::of(&head) {
            return Box::pin(cloudwatch::answer(self, &head, body, protocol)).await;
        }
        if !head.headers.contains_key(TARGET) && form::is_form(&head.headers) {
            return sts::answer(
                &head,
                Call::receive(self, &head, body, ("sts", "GetCallerIdentity"), service::MAX_CONTROL_BODY_BYTES).await,
            );
        }
        operations::answer(self, &head, body).await
    }
}
