//! Carries [`Error`] across gRPC, as a status or inside a record's result.

use std::time::Duration;

use tonic::metadata::MetadataValue;
use tonic::{Code, Status};
use tristream_model::{Error, ErrorKind};

use crate::v1::{self, ErrorCode};

const CODE_TRAILER: &str = "tristream-error";
const RETRY_TRAILER: &str = "tristream-retry-after-ms";

fn codes(kind: ErrorKind) -> (ErrorCode, Code) {
    match kind {
        ErrorKind::InvalidArgument => (ErrorCode::InvalidArgument, Code::InvalidArgument),
        ErrorKind::NotFound => (ErrorCode::NotFound, Code::NotFound),
        ErrorKind::AlreadyExists => (ErrorCode::AlreadyExists, Code::AlreadyExists),
        ErrorKind::Conflict => (ErrorCode::Conflict, Code::FailedPrecondition),
        ErrorKind::LimitExceeded => (ErrorCode::LimitExceeded, Code::FailedPrecondition),
        ErrorKind::Throttled => (ErrorCode::Throttled, Code::ResourceExhausted),
        ErrorKind::Unavailable => (ErrorCode::Unavailable, Code::Unavailable),
        ErrorKind::OutcomeUnknown => (ErrorCode::OutcomeUnknown, Code::DeadlineExceeded),
        ErrorKind::DiskFull => (ErrorCode::DiskFull, Code::ResourceExhausted),
        ErrorKind::OutOfOrder => (ErrorCode::OutOfOrder, Code::Aborted),
        ErrorKind::ProducerForgotten => (ErrorCode::ProducerForgotten, Code::Aborted),
        ErrorKind::Unauthenticated => (ErrorCode::Unauthenticated, Code::Unauthenticated),
        ErrorKind::PermissionDenied => (ErrorCode::PermissionDenied, Code::PermissionDenied),
        ErrorKind::MasterKeyUnavailable => (ErrorCode::MasterKeyUnavailable, Code::FailedPrecondition),
        ErrorKind::Fenced => (ErrorCode::Fenced, Code::Aborted),
        ErrorKind::Internal => (ErrorCode::Internal, Code::Internal),
    }
}

fn decode(code: ErrorCode, message: &str, retry_after_ms: u32) -> Error {
    let kind = ErrorKind::ALL.into_iter().find(|kind| codes(*kind).0 == code).unwrap_or(ErrorKind::Internal);
    let retry_after = (retry_after_ms > 0).then(|| Duration::from_millis(retry_after_ms.into()));
    Error { kind, message: message.to_owned(), retry_after }
}

fn retry_after_ms(error: &Error) -> u32 {
    error.retry_after.map_or(0, |wait| u32::try_from(wait.as_micros().div_ceil(1000)).unwrap_or(u32::MAX).max(1))
}

impl From<&Error> for v1::Error {
    fn from(error: &Error) -> Self {
        Self { code: codes(error.kind).0.into(), message: error.message.clone(), retry_after_ms: retry_after_ms(error) }
    }
}

impl From<&v1::Error> for Error {
    fn from(error: &v1::Error) -> Self {
        decode(error.code(), &error.message, error.retry_after_ms)
    }
}

pub fn status_from_error(error: Error) -> Status {
    let (ours, standard) = codes(error.kind);
    let wait = retry_after_ms(&error);
    let mut status = Status::new(standard, error.message);
    status.metadata_mut().insert(CODE_TRAILER, MetadataValue::from_static(ours.as_str_name()));
    if wait > 0 {
        status.metadata_mut().insert(RETRY_TRAILER, wait.into());
    }
    status
}

/// The error that a gateway sent, or `None` if the status came from the transport.
pub fn error_from_status(status: &Status) -> Option<Error> {
    let trailer = |name| status.metadata().get(name)?.to_str().ok();
    let code = ErrorCode::from_str_name(trailer(CODE_TRAILER)?).unwrap_or_default();
    Some(decode(code, status.message(), trailer(RETRY_TRAILER).and_then(|ms| ms.parse().ok()).unwrap_or(0)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_error_survives_the_wire() {
        for kind in ErrorKind::ALL {
            let error = Error::new(kind, "why").retry_after(Duration::from_millis(7));
            assert_eq!(error_from_status(&status_from_error(error.clone())), Some(error.clone()));
            assert_eq!(Error::from(&v1::Error::from(&error)), error);
        }
        assert_eq!(error_from_status(&Status::unavailable("connection reset")), None);
    }
}
