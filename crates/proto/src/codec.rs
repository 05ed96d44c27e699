//! A protobuf codec that sizes its buffer once. Growing it by doubling would copy each batch again.

use std::marker::PhantomData;

use bytes::Buf;
use prost::encoding::{DecodeContext, decode_key};
use prost::{DecodeError, Message};
use tonic::Status;
use tonic::codec::{Codec, DecodeBuf, Decoder, EncodeBuf, Encoder};
use tristream_model::Error;

use crate::status_from_error;

/// Far above any valid message. Millions of empty records would take forty times their size once decoded.
const MAX_FIELDS: usize = 100_000;

pub struct SizedCodec<Sent, Received>(PhantomData<(Sent, Received)>);

impl<Sent, Received> Default for SizedCodec<Sent, Received> {
    fn default() -> Self {
        Self(PhantomData)
    }
}

impl<Sent: Message + 'static, Received: Message + Default + 'static> Codec for SizedCodec<Sent, Received> {
    type Encode = Sent;
    type Decode = Received;
    type Encoder = Self;
    type Decoder = Self;

    fn encoder(&mut self) -> Self {
        Self::default()
    }

    fn decoder(&mut self) -> Self {
        Self::default()
    }
}

impl<Sent: Message, Received> Encoder for SizedCodec<Sent, Received> {
    type Item = Sent;
    type Error = Status;

    fn encode(&mut self, message: Sent, buffer: &mut EncodeBuf<'_>) -> Result<(), Status> {
        buffer.reserve(message.encoded_len());
        message.encode_raw(buffer);
        Ok(())
    }
}

impl<Sent, Received: Message + Default> Decoder for SizedCodec<Sent, Received> {
    type Item = Received;
    type Error = Status;

    fn decode(&mut self, buffer: &mut DecodeBuf<'_>) -> Result<Option<Received>, Status> {
        let refuse = |why: String| status_from_error(Error::invalid(why));
        let malformed = |error: DecodeError| refuse(error.to_string());
        let (mut bytes, mut message) = (buffer.copy_to_bytes(buffer.remaining()), Received::default());
        for _ in 0..MAX_FIELDS {
            if bytes.is_empty() {
                return Ok(Some(message));
            }
            let (tag, wire_type) = decode_key(&mut bytes).map_err(malformed)?;
            message.merge_field(tag, wire_type, &mut bytes, DecodeContext::default()).map_err(malformed)?;
        }
        Err(refuse(format!("the message has over {MAX_FIELDS} items; a call takes at most 500 records")))
    }
}
