//! AWS's errors, and which of them each of the gateway's becomes.

use http::StatusCode;
use tristream_model::{Error, ErrorKind, ShardId};

use crate::arn::ACCOUNT;

pub(crate) type Result<T, E = ApiError> = std::result::Result<T, E>;

/// A message may quote the request, which can be megabytes long.
const MAX_MESSAGE_BYTES: usize = 1024;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Code {
    AccessDenied,
    DryRunOperation,
    ExpiredIterator,
    ExpiredNextToken,
    IncompleteSignature,
    InternalFailure,
    InvalidArgument,
    InvalidNextToken,
    InvalidParameterCombination,
    InvalidParameterValue,
    InvalidSignature,
    KmsInvalidState,
    LimitExceeded,
    MissingAuthenticationToken,
    MissingParameter,
    ProvisionedThroughputExceeded,
    RequestTimeout,
    ResourceInUse,
    ResourceNotFound,
    Serialization,
    TooLarge,
    UnableToDetectSchema,
    Unavailable,
    UnknownOperation,
    UnrecognizedClient,
    UnsupportedOperation,
    Validation,
}

impl Code {
    pub fn name(self) -> &'static str {
        match self {
            Self::AccessDenied => "AccessDeniedException",
            Self::DryRunOperation => "DryRunOperationException",
            Self::ExpiredIterator => "ExpiredIteratorException",
            Self::ExpiredNextToken => "ExpiredNextTokenException",
            Self::InternalFailure | Self::Unavailable => "InternalFailureException",
            Self::InvalidArgument => "InvalidArgumentException",
            Self::IncompleteSignature => "IncompleteSignatureException",
            Self::InvalidSignature => "InvalidSignatureException",
            Self::InvalidNextToken => "InvalidNextToken",
            Self::InvalidParameterCombination => "InvalidParameterCombination",
            Self::InvalidParameterValue => "InvalidParameterValue",
            Self::MissingParameter => "MissingParameter",
            Self::KmsInvalidState => "KMSInvalidStateException",
            Self::MissingAuthenticationToken => "MissingAuthenticationTokenException",
            Self::LimitExceeded => "LimitExceededException",
            Self::ProvisionedThroughputExceeded => "ProvisionedThroughputExceededException",
            Self::RequestTimeout => "RequestTimeoutException",
            Self::ResourceInUse => "ResourceInUseException",
            Self::ResourceNotFound => "ResourceNotFoundException",
            Self::Serialization => "SerializationException",
            Self::UnableToDetectSchema => "UnableToDetectSchemaException",
            Self::UnknownOperation => "UnknownOperationException",
            Self::UnrecognizedClient => "UnrecognizedClientException",
            Self::UnsupportedOperation => "UnsupportedOperationException",
            Self::Validation | Self::TooLarge => "ValidationException",
        }
    }

    /// As at AWS, "not found" and throttling are a 400 too.
    pub fn status(self) -> StatusCode {
        match self {
            Self::InternalFailure => StatusCode::INTERNAL_SERVER_ERROR,
            Self::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
            Self::RequestTimeout => StatusCode::REQUEST_TIMEOUT,
            Self::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            _ => StatusCode::BAD_REQUEST,
        }
    }
}

impl From<ErrorKind> for Code {
    fn from(kind: ErrorKind) -> Self {
        match kind {
            ErrorKind::InvalidArgument => Self::InvalidArgument,
            // The KCL takes this for the end of a shard, so nothing else may ever become it.
            ErrorKind::NotFound => Self::ResourceNotFound,
            ErrorKind::AlreadyExists | ErrorKind::Conflict | ErrorKind::Fenced => Self::ResourceInUse,
            ErrorKind::LimitExceeded => Self::LimitExceeded,
            ErrorKind::Throttled => Self::ProvisionedThroughputExceeded,
            ErrorKind::Unavailable | ErrorKind::DiskFull => Self::Unavailable,
            ErrorKind::Unauthenticated => Self::UnrecognizedClient,
            ErrorKind::MasterKeyUnavailable => Self::KmsInvalidState,
            ErrorKind::PermissionDenied => Self::AccessDenied,
            ErrorKind::OutcomeUnknown | ErrorKind::OutOfOrder | ErrorKind::ProducerForgotten | ErrorKind::Internal => {
                Self::InternalFailure
            }
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct ApiError {
    pub code: Code,
    pub message: String,
}

impl ApiError {
    pub fn new(code: Code, message: impl Into<String>) -> Self {
        let mut message = message.into();
        if message.len() > MAX_MESSAGE_BYTES {
            message = format!("{}...", &message[..message.floor_char_boundary(MAX_MESSAGE_BYTES)]);
        }
        Self { code, message }
    }

    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(Code::InvalidArgument, message)
    }

    pub fn malformed(why: impl std::fmt::Display) -> Self {
        Self::new(Code::Serialization, format!("The request cannot be read: {why}"))
    }

    pub fn unknown_operation(target: Option<&[u8]>) -> Self {
        let message = match target {
            Some(target) => format!("\"{}\" is not an operation of this service.", target.escape_ascii()),
            None => "The request has no X-Amz-Target header.".into(),
        };
        Self::new(Code::UnknownOperation, message)
    }

    pub fn stream_not_found(name: &str) -> Self {
        Self::new(Code::ResourceNotFound, format!("Stream {name} under account {ACCOUNT} not found."))
    }

    /// What the client port counts and logs. It tells apart only who is to blame.
    pub fn for_the_log(self) -> Error {
        let kind = match self.code {
            Code::AccessDenied
            | Code::IncompleteSignature
            | Code::InvalidSignature
            | Code::MissingAuthenticationToken
            | Code::UnrecognizedClient => ErrorKind::PermissionDenied,
            Code::InternalFailure | Code::Unavailable | Code::KmsInvalidState => ErrorKind::Unavailable,
            _ => ErrorKind::InvalidArgument,
        };
        Error::new(kind, self.message)
    }

    pub fn dry_run() -> Self {
        Self::new(Code::DryRunOperation, "The request would have succeeded, but DryRun is set.")
    }

    /// For the failure of a read or a write. Clients find the throttled shard in the message.
    pub fn of_shard(error: &Error, shard: ShardId, stream: &str) -> Self {
        let message = match error.kind {
            ErrorKind::Throttled => {
                format!("Rate exceeded for shard {shard} in stream {stream} under account {ACCOUNT}.")
            }
            _ => error.message.clone(),
        };
        Self::new(error.kind.into(), message)
    }
}

impl From<Error> for ApiError {
    fn from(error: Error) -> Self {
        Self::new(error.kind.into(), error.message)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_may_pass_is_retried_by_sdks_and_never_reads_as_not_found() {
        for kind in ErrorKind::ALL {
            let code = Code::from(kind);
            assert_eq!(code == Code::ResourceNotFound, kind == ErrorKind::NotFound, "{kind:?}");
            let is_retried = code.status().is_server_error() || code == Code::ProvisionedThroughputExceeded;
            assert!(is_retried || !kind.is_transient(), "{kind:?}");
        }
    }
}
