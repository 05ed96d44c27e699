//! Recognises an SDK's retries, so that a record is stored, and a change is made, only once.

use http::HeaderMap;
use tristream_gateway::Failure;
use tristream_model::ErrorKind;
use tristream_model::dedup::Invocation;
use twox_hash::XxHash3_128;

/// An SDK keeps one id through all attempts of a call, and counts them in `amz-sdk-request`.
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

#[cfg(test)]
mod tests {
    use tristream_model::{Error, ShardId};

    use super::*;

    #[test]
    fn a_retry_has_the_id_of_its_first_attempt_only_with_the_same_body() {
        let of = |id: &str, request: &str, body: &str| {
            let headers = [("amz-sdk-invocation-id", id), ("amz-sdk-request", request)];
            let headers = headers.map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()));
            invocation(&headers.into_iter().collect(), body.as_bytes()).unwrap()
        };
        let (first, retry) = (of("a", "attempt=1; max=3", "x"), of("a", "ttl=20260101T000000Z; attempt=2; max=3", "x"));
        assert!(first.id == retry.id && !first.is_retry && retry.is_retry);
        assert!(of("b", "attempt=2", "x").id != first.id && of("a", "attempt=2", "y").id != first.id);
        assert!(!of("a", "", "x").is_retry);
    }

    #[test]
    fn a_call_fails_whole_where_resending_its_failed_entries_could_store_them_twice() {
        use ErrorKind::{OutcomeUnknown, Throttled, Unavailable};
        let fails_whole = |kinds: &[ErrorKind], is_retry: Option<bool>| {
            let failure = |kind: &ErrorKind| Failure { shard: ShardId(0), error: Error::new(*kind, "") };
            let failures: Vec<_> = kinds.iter().map(failure).collect();
            failure_of_the_call(failures.iter(), 2, is_retry.map(|is_retry| Invocation { id: 1, is_retry })).is_some()
        };
        assert!(fails_whole(&[OutcomeUnknown], Some(false)) && fails_whole(&[Unavailable], Some(true)));
        assert!(!fails_whole(&[OutcomeUnknown], None) && !fails_whole(&[Unavailable], Some(false)));
        assert!(fails_whole(&[Throttled, Unavailable], None) && !fails_whole(&[Throttled, Throttled], Some(true)));
    }
}
