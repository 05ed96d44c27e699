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
mod signature;
mod sts;
mod subscriptions;
mod token;
mod wire;

use std::sync::Arc;

use bytes::Bytes;
use http::{Method, Request, Response};
use tristream_gateway::{Channel, Entrance};

pub use operations::{OPERATIONS, Operation};
pub use reply::ReplyBody;

use body::Budget;
use call::Call;
use error::ApiError;
use subscriptions::Subscriptions;
use wire::Encoding;

const TARGET: &str = "x-amz-target";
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
        let target = head.headers.get(TARGET).map(|target| target.as_bytes());
        if let Some(operation) = target.and_then(|target| target.strip_prefix(dynamodb::TARGET_PREFIX)) {
            return dynamodb::answer(self, &head, body, operation).await;
        }
        if let Some(operation) = target.and_then(|target| target.strip_prefix(firehose::TARGET_PREFIX)) {
            return Box::pin(firehose::answer(self, &head, body, operation)).await;
        }
        if let Some(operation) = target.and_then(|target| target.strip_prefix(analytics::TARGET_PREFIX)) {
            return Box::pin(analytics::answer(self, &head, body, operation)).await;
        }
        if lambda::takes(head.uri.path()) {
            return Box::pin(lambda::answer(self, &head, body)).await;
        }
        if let Some(protocol) = cloudwatch::Protocol::of(&head) {
            return Box::pin(cloudwatch::answer(self, &head, body, protocol)).await;
        }
        if target.is_none() && form::is_form(&head.headers) {
            return sts::answer(
                &head,
                Call::receive(self, &head, body, ("sts", "GetCallerIdentity"), operations::MAX_CONTROL_BODY_BYTES)
                    .await,
            );
        }
        let serving = async {
            let operation = match Operation::find(target.unwrap_or_default())
                .ok_or_else(|| ApiError::unknown_operation(target))
                .and_then(Operation::served)
            {
                Ok(operation) => operation,
                Err(error) => {
                    body::drain(body);
                    return Err(error);
                }
            };
            let call =
                Call::receive(self, &head, body, ("kinesis", operation.name), operation.max_body_bytes()).await?;
            operation.run(&call).await.map_err(|error| call.in_aws_words(error))
        };
        reply::respond(Encoding::of(&head.headers), serving.await)
    }
}
