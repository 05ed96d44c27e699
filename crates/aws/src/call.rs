//! What an operation is given: one request, wholly received, and the gateway to serve it with.

use std::sync::OnceLock;

use bytes::Bytes;
use http::HeaderMap;
use http::request::Parts;
use serde::Deserialize;
use tristream_gateway::Gateway;
use tristream_model::Error;

use crate::AwsDoor;
use crate::address::Address;
use crate::arn::Region;
use crate::body::Received;
use crate::check;
use crate::credential::Credential;
use crate::error::{ApiError, Result};
use crate::wire::Encoding;

pub(crate) struct Call<'a> {
    pub door: &'a AwsDoor,
    /// Operations use this one, not the door's.
    pub gateway: Gateway,
    pub region: Region<'a>,
    pub encoding: Encoding,
    pub headers: &'a HeaderMap,
    body: Received,
    /// The stream that the request is about, once that is known.
    subject: OnceLock<String>,
}

impl<'a> Call<'a> {
    pub fn new(door: &'a AwsDoor, head: &'a Parts, body: Received) -> Self {
        let headers = &head.headers;
        let region = Credential::of(headers).map(|credential| Region(credential.region)).unwrap_or_default();
        let (gateway, encoding) = (door.gateway.clone(), Encoding::of(headers));
        Self { door, gateway, region, encoding, headers, body, subject: OnceLock::new() }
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
