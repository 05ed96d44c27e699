//! Tristream's gRPC messages and stubs, generated from `proto/`.

mod codec;
mod errors;
pub mod token;

pub use errors::{error_from_status, status_from_error};

/// The package `tristream.v1`. Text fields that occur once per record are `Bytes` here.
pub mod v1 {
    tonic::include_proto!("tristream.v1");
}

/// What the reflection service hands out.
pub const FILE_DESCRIPTOR_SET: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));

/// The largest message in either direction: a full call or page, with room for its framing.
pub const MAX_MESSAGE_BYTES: usize = 12 << 20;
