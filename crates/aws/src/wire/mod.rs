//! AWS's two encodings, JSON 1.1 and CBOR 1.1, behind one way to read and one way to write.

mod cbor;
pub(crate) mod events;
mod input;
#[cfg(test)]
mod tests;
mod value;
mod writer;

use bytes::Bytes;
use http::{HeaderMap, header};
use serde::Deserialize;

pub(crate) use input::{Blob, List, Object, Text, Timestamp};
pub(crate) use value::{Value, object};
pub(crate) use writer::Writer;

use crate::error::{ApiError, Result};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Encoding {
    Json,
    Cbor,
}

impl Encoding {
    pub fn of(headers: &HeaderMap) -> Self {
        let kind = headers.get(header::CONTENT_TYPE);
        if kind.is_some_and(|kind| kind.as_bytes().starts_with(b"application/x-amz-cbor")) {
            Self::Cbor
        } else {
            Self::Json
        }
    }

    pub fn content_type(self) -> &'static str {
        match self {
            Self::Json => "application/x-amz-json-1.1",
            Self::Cbor => "application/x-amz-cbor-1.1",
        }
    }

    /// Reads straight into `T`, which may borrow from the body.
    pub fn decode<'a, T: Deserialize<'a>>(self, body: &'a [u8]) -> Result<T> {
        let Object(input) = match self {
            Self::Json => serde_json::from_slice(body).map_err(ApiError::malformed)?,
            Self::Cbor => cbor::from_slice(body).map_err(ApiError::malformed)?,
        };
        Ok(input)
    }

    pub fn encode(self, value: &Value) -> Bytes {
        let mut writer = Writer::new(self, Vec::with_capacity(512));
        writer.value(value);
        writer.finish().into()
    }

    /// The most that a blob's content takes.
    pub fn blob_bytes(self, bytes: usize) -> usize {
        match self {
            Self::Json => bytes.div_ceil(3) * 4,
            Self::Cbor => bytes,
        }
    }
}
