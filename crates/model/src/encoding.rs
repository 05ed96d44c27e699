//! The encoding of stored values: a format version, then postcard.
//!
//! Postcard is positional. Adding an enum variant at the end keeps old data readable; any
//! other change to a stored type needs a new version and a migration in [`decode`].

use serde::Serialize;
use serde::de::DeserializeOwned;

pub const FORMAT_VERSION: u8 = 1;

#[derive(Debug, thiserror::Error)]
pub enum DecodeError {
    #[error("the data has format {0} and this release reads format {FORMAT_VERSION}; run a newer release")]
    NewerFormat(u8),
    #[error("the data is malformed")]
    Malformed,
}

impl From<DecodeError> for std::io::Error {
    fn from(error: DecodeError) -> Self {
        Self::new(std::io::ErrorKind::InvalidData, error)
    }
}

pub fn encode<T: Serialize + ?Sized>(value: &T) -> Vec<u8> {
    encode_after(value, Vec::with_capacity(256))
}

/// Appends to `bytes`.
pub fn encode_after<T: Serialize + ?Sized>(value: &T, mut bytes: Vec<u8>) -> Vec<u8> {
    bytes.push(FORMAT_VERSION);
    postcard::to_extend(value, bytes).expect("our types have known lengths, and a Vec does not fill up")
}

pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, DecodeError> {
    match bytes.split_first() {
        Some((&FORMAT_VERSION, value)) => postcard::from_bytes(value).map_err(|_| DecodeError::Malformed),
        Some((&version, _)) if version > FORMAT_VERSION => Err(DecodeError::NewerFormat(version)),
        _ => Err(DecodeError::Malformed),
    }
}
