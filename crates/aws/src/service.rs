//! Dispatches the calls of a service whose operation is named in `X-Amz-Target`.

use bytes::Bytes;
use futures::future::BoxFuture;
use http::request::Parts;
use http::{HeaderMap, HeaderValue};
use tristream_model::limits::MIB;

use crate::call::Call;
use crate::error::{ApiError, Result};
use crate::{AwsDoor, body};

pub(crate) const TARGET: &str = "x-amz-target";
pub(crate) const MAX_CONTROL_BODY_BYTES: usize = MIB;

pub(crate) type Handler<T, E> = for<'a> fn(&'a Call<'a>) -> BoxFuture<'a, Result<T, E>>;

pub(crate) struct Service<T: 'static, E: 'static> {
    pub target_prefix: &'static str,
    /// The service that a request must be signed for.
    pub signing_name: &'static str,
    /// The busiest come first, because they are searched in order.
    pub operations: &'static [(&'static str, Handler<T, E>)],
    /// For `PutRecord` and its batched forms, if it has them.
    pub max_put_bytes: Option<usize>,
    /// The error for an operation that it does not serve.
    pub refusal: fn(&str) -> ApiError,
}

/// A service's operations. After `parsed by PARSER;` each handler also gets the input that this makes of the call.
macro_rules! operations {
    (parsed by $parser:path; $($name:ident => $handler:path,)*) => {
        &[$((stringify!($name), |call| Box::pin(async move { $handler(call, $parser(call)?).await })),)*]
    };
    ($($name:ident => $handler:path,)*) => {
        &[$((stringify!($name), |call| Box::pin($handler(call))),)*]
    };
}
pub(crate) use operations;

impl<T, E> Service<T, E> {
    pub fn is_target_of(&self, headers: &HeaderMap) -> bool {
        self.operation_in(headers).is_some()
    }

    pub fn names(&self) -> impl Iterator<Item = &'static str> + use<T, E> {
        self.operations.iter().map(|(name, _)| *name)
    }

    /// Finds the operation, receives the body and admits the caller.
    pub async fn receive<'a, B>(&self, door: &'a AwsDoor, head: &'a Parts, body: B) -> Result<(Handler<T, E>, Call<'a>)>
    where
        B: http_body::Body<Data = Bytes, Error: Send> + Send + Unpin + 'static,
    {
        let asked = self.operation_in(&head.headers);
        let Some(&(name, handler)) = self.operations.iter().find(|(name, _)| Some(name.as_bytes()) == asked) else {
            body::drain(body);
            return Err(match asked {
                Some(name) => (self.refusal)(&String::from_utf8_lossy(name)),
                None => ApiError::unknown_operation(head.headers.get(TARGET).map(HeaderValue::as_bytes)),
            });
        };
        let limit = self.max_put_bytes.filter(|_| name.starts_with("PutRecord")).unwrap_or(MAX_CONTROL_BODY_BYTES);
        Ok((handler, Call::receive(door, head, body, (self.signing_name, name), limit).await?))
    }

    fn operation_in<'a>(&self, headers: &'a HeaderMap) -> Option<&'a [u8]> {
        headers.get(TARGET)?.as_bytes().strip_prefix(self.target_prefix.as_bytes())
    }
}

#[cfg(test)]
mod tests {
    use tristream_model::access::Rule;

    use crate::{analytics, dynamodb, firehose, operations};

    #[test]
    fn an_operation_has_an_access_rule_only_if_it_is_served() {
        let streams = operations::SERVICE.names().chain(firehose::SERVICE.names());
        for name in streams.chain(analytics::SERVICE.names()).chain(dynamodb::SERVICE.names()) {
            assert!(Rule::of(name).is_some(), "{name}");
        }
        assert!(operations::REFUSED.iter().all(|name| Rule::of(name).is_none()));
    }
}
