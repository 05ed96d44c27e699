//! What an operation is given: one request, wholly received, and the gateway to serve it with.

use std::sync::OnceLock;

use bytes::Bytes;
use http::HeaderMap;
use http::request::Parts;
use serde::Deserialize;
use tristream_gateway::{Channel, Gateway};
use tristream_model::access::Secret;
use tristream_model::{Error, ErrorKind};

use crate::AwsDoor;
use crate::address::Address;
use crate::arn::{ConsumerName, Region};
use crate::body::{self, Received};
use crate::check;
use crate::error::{ApiError, Code, Result};
use crate::signature::Signature;
use crate::wire::Encoding;

pub(crate) struct Call<'a> {
    pub door: &'a AwsDoor,
    pub gateway: Gateway,
    pub region: Region<'a>,
    pub encoding: Encoding,
    pub headers: &'a HeaderMap,
    body: Received,
    /// The stream that the request is about, once that is known.
    subject: OnceLock<String>,
}

impl<'a> Call<'a> {
    /// Receives the body and admits the caller to one operation of a service.
    pub async fn receive<B>(
        door: &'a AwsDoor,
        head: &'a Parts,
        body: B,
        (service, operation): (&str, &str),
        limit: usize,
    ) -> Result<Self>
    where
        B: http_body::Body<Data = Bytes, Error: Send> + Send + Unpin + 'static,
    {
        let (entrance, headers, signature) = (&door.entrance, &head.headers, Signature::of(head));
        let (channel, key_id) =
            (Channel::of(&head.extensions), signature.as_ref().map(|signature| signature.access_key));
        let refusal = |error: Error, code| match error.kind {
            ErrorKind::Unauthenticated => ApiError::new(code, error.message),
            _ => error.into(),
        };
        // A stranger's body gets no memory.
        if let Err(error) = entrance.screen(channel, key_id).await {
            body::drain(body);
            let code = match (key_id, headers.contains_key(http::header::AUTHORIZATION)) {
                (Some(_), _) => Code::UnrecognizedClient,
                (None, true) => Code::IncompleteSignature,
                (None, false) => Code::MissingAuthenticationToken,
            };
            return Err(refusal(error, code));
        }
        let body = body::receive(body, limit, &door.requests).await?;
        let prove = |secret: &Secret| {
            let verified =
                signature.as_ref().ok_or_else(String::new).and_then(|it| it.verify(head, &body.bytes, service, secret));
            entrance.check_signing_time(verified.map_err(|why| Error::new(ErrorKind::Unauthenticated, why))?)
        };
        let gateway = entrance
            .admit(operation, channel, key_id, prove)
            .await
            .map_err(|error| refusal(error, Code::InvalidSignature))?
            .attempting(crate::retries::invocation(headers, &[]));
        let region = signature.map(|signature| Region(signature.region)).unwrap_or_default();
        Ok(Self { door, gateway, region, encoding: Encoding::of(headers), headers, body, subject: OnceLock::new() })
    }

    /// A consumer's own policy counts for operations on it.
    pub fn gateway_for(&self, consumer: Option<ConsumerName>) -> Gateway {
        consumer.map_or_else(|| self.gateway.clone(), |consumer| self.gateway.about_consumer(consumer.name))
    }

    pub fn body(&self) -> &Bytes {
        &self.body.bytes
    }

    /// Members that `T` does not have are skipped, so the body may be read as several types.
    pub fn input<'b, T: Deserialize<'b>>(&'b self) -> Result<T> {
        self.encoding.decode(self.body())
    }

    /// The stream that `StreamName` or `StreamARN` names.
    pub fn stream(&self) -> Result<&str> {
        Ok(self.about(self.input::<Address>()?.stream()?))
    }

    /// For the operations that take `StreamARN` alone.
    pub fn stream_by_arn(&self) -> Result<&str> {
        let address: Address = self.input()?;
        check::required("streamARN", address.stream_arn.as_ref())?;
        Ok(self.about(address.stream()?))
    }

    /// Notes the one stream that the request is about.
    pub fn about(&self, stream: &str) -> &str {
        self.subject.get_or_init(|| stream.to_owned())
    }

    /// Scripts and libraries look for AWS's sentence about a missing stream.
    pub fn in_aws_words(&self, error: ApiError) -> ApiError {
        match self.subject.get() {
            Some(stream) if error == Error::stream_not_found(stream).into() => ApiError::stream_not_found(stream),
            _ => error,
        }
    }
}
