//! Keeps an SDK's retries of a put from storing a record twice.

use http::HeaderMap;
use tristream_gateway::Failure;
use tristream_model::ErrorKind;
use tristream_model::dedup::Invocation;
use twox_hash::XxHash3_128;

pub(crate) fn invocation(headers: &HeaderMap, body: &[u8]) -> Option<Invocation> {
    let id = headers.get("amz-sdk-invocation-id").filter(|id| !id.is_empty())?;
    let fields = headers.get("amz-sdk-request").and_then(|fields| fields.to_str().ok()).unwrap_or_default();
    let attempt = fields.split(';').find_map(|field| field.trim().strip_prefix("attempt=")?.parse::<u32>().ok());
    let hashes = [id.as_bytes(), body].map(|bytes| XxHash3_128::oneshot(bytes).to_le_bytes());
    Some(Invocation { id: XxHash3_128::oneshot(hashes.as_flattened()), is_retry: attempt > Some(1) })
}

/// A caller sends failed entries again under a new id, which would store twice any that are stored
/// already. Where that may be so the whole call fails, because the SDK's own retry is recognised.
/// So does a call that stored nothing, unless throttling is the only cause.
pub(crate) fn failure_of_the_call<'a>(
    failures: impl Iterator<Item = &'a Failure> + Clone,
    records: usize,
    invocation: Option<Invocation>,
) -> Option<&'a Failure> {
    let may_be_stored = |failure: &&Failure| match failure.error.kind {
        ErrorKind::OutcomeUnknown => invocation.is_some(),
        ErrorKind::Unavailable => invocation.is_some_and(|invocation| invocation.is_retry),
        _ => false,
    };
    let all_failed = failures.clone().count() == records;
    let is_not_throttled = |failure: &&Failure| failure.error.kind != ErrorKind::Throttled;
    failures.clone().find(may_be_stored).or_else(|| failures.clone().find(is_not_throttled).filter(|_| all_failed))
}
