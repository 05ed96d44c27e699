//! The errors that callers see, on every interface.

use std::time::Duration;

use serde::{Deserialize, Serialize};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What the caller should do next.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum ErrorKind {
    /// Fix the request. Nothing was written.
    InvalidArgument,
    NotFound,
    AlreadyExists,
    /// The resource is busy with another change; try again when that is done.
    Conflict,
    LimitExceeded,
    /// Nothing was written; try again after [`Error::retry_after`].
    Throttled,
    /// This attempt wrote nothing; try again.
    Unavailable,
    /// The write may be stored; send it again with the same producer id and counter.
    OutcomeUnknown,
    /// Nothing was written; writes resume when there is space.
    DiskFull,
    /// Nothing was written, because the shard holds a later counter of this producer.
    OutOfOrder,
    /// The shard no longer knows whether it stored this request; take a new producer id.
    ProducerForgotten,
    Unauthenticated,
    PermissionDenied,
    Internal,
    /// The stream is encrypted, and the node lacks its master key. Nothing was written or lost.
    MasterKeyUnavailable,
    /// The shard has passed to another member of the group, or the group was reset. Drop the work on it.
    Fenced,
}

impl ErrorKind {
    pub const ALL: [Self; 16] = [
        Self::InvalidArgument,
        Self::NotFound,
        Self::AlreadyExists,
        Self::Conflict,
        Self::LimitExceeded,
        Self::Throttled,
        Self::Unavailable,
        Self::OutcomeUnknown,
        Self::DiskFull,
        Self::OutOfOrder,
        Self::ProducerForgotten,
        Self::Unauthenticated,
        Self::PermissionDenied,
        Self::Internal,
        Self::MasterKeyUnavailable,
        Self::Fenced,
    ];

    /// Whether the cluster is to blame, and not the caller.
    pub fn is_fault(self) -> bool {
        matches!(
            self,
            Self::Unavailable | Self::OutcomeUnknown | Self::DiskFull | Self::Internal | Self::MasterKeyUnavailable
        )
    }

    /// Whether the same request may succeed later.
    pub fn is_transient(self) -> bool {
        matches!(self, Self::Throttled | Self::Unavailable | Self::OutcomeUnknown | Self::DiskFull)
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub kind: ErrorKind,
    pub message: String,
    pub retry_after: Option<Duration>,
}

impl Error {
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), retry_after: None }
    }

    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::InvalidArgument, message)
    }

    pub fn unavailable(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Unavailable, message)
    }

    pub fn stream_not_found(name: &str) -> Self {
        Self::new(ErrorKind::NotFound, format!("stream {name} does not exist"))
    }

    #[must_use]
    pub fn retry_after(self, wait: Duration) -> Self {
        Self { retry_after: Some(wait), ..self }
    }
}

/// Quotes a caller's text for a message, short and with control characters escaped.
pub fn quoted(text: &str) -> String {
    const SHOWN_CHARS: usize = 64;
    match text.char_indices().nth(SHOWN_CHARS) {
        Some((cut, _)) => format!("{:?}...", &text[..cut]),
        None => format!("{text:?}"),
    }
}
