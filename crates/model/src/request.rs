//! The name of one request, the same in its reply and in every process's log.

use std::fmt;

use serde::{Deserialize, Serialize};

/// The `tracing` target of the line that each request leaves at its gateway and at the nodes. It is off by default.
pub const REQUEST_LOG: &str = "requests";

/// It is shown as a UUID, as AWS's are.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RequestId(pub [u8; 16]);

impl fmt::Display for RequestId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        uuid::Builder::from_random_bytes(self.0).as_uuid().fmt(f)
    }
}
