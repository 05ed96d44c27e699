//! What delivery streams and triggers share: batching, retries, checkpoints and health.

mod budget;
mod health;
mod retry;
mod shift;

use std::sync::LazyLock;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use tokio::sync::Semaphore;
use tristream_model::Error;

pub(crate) use budget::{Budget, Share};
pub(crate) use health::Health;
pub(crate) use retry::{Effort, Retry, Setback};
pub(crate) use shift::{Goal, Reading, Shift};

/// How long a dead node's shards wait for another.
pub(crate) const LEASE: Duration = Duration::from_secs(10);

/// Why work on a shard ends before the shard does.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Stop {
    #[error("the shard goes to another node")]
    Interrupted,
    /// The shard begins again at its last checkpoint.
    #[error(transparent)]
    Failed(#[from] Error),
}

static CORES: LazyLock<Semaphore> =
    LazyLock::new(|| Semaphore::new(std::thread::available_parallelism().map_or(1, usize::from)));

/// Runs work on a thread of its own, since the async runtime also serves Raft.
pub(crate) async fn compute<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    blocking(&CORES, work).await
}

pub(crate) async fn blocking<T: Send + 'static>(
    places: &'static Semaphore,
    work: impl FnOnce() -> T + Send + 'static,
) -> T {
    let place = places.acquire().await;
    match tokio::task::spawn_blocking(move || (work(), drop(place)).0).await.map_err(|error| error.try_into_panic()) {
        Ok(result) => result,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // The runtime is shutting down.
        Err(Err(_)) => std::future::pending().await,
    }
}

pub(crate) fn now_ms() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_millis() as u64)
}

pub(crate) fn timestamp(ms: u64) -> jiff::Timestamp {
    i64::try_from(ms).ok().and_then(|ms| jiff::Timestamp::from_millisecond(ms).ok()).unwrap_or_default()
}

/// Cuts a list into runs within both limits. One element that is over the size makes a run alone.
pub(crate) fn runs<T>(
    mut rest: &[T],
    (most, most_bytes): (usize, usize),
    size: impl Fn(&T) -> usize,
) -> impl Iterator<Item = &[T]> {
    std::iter::from_fn(move || {
        let mut bytes = 0;
        let fits = |element: &&T| {
            bytes += size(element);
            bytes <= most_bytes
        };
        let (run, later) = rest.split_at_checked(rest.iter().take(most).take_while(fits).count().max(1))?;
        rest = later;
        Some(run)
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn runs_keep_every_element_in_order_and_are_as_long_as_their_limits_allow() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let sizes: Vec<usize> = (0..rng.usize(..40)).map(|_| rng.usize(..30)).collect();
            let (most, most_bytes) = (rng.usize(1..8), rng.usize(1..60));
            let runs: Vec<_> = super::runs(&sizes, (most, most_bytes), |size| *size).collect();
            assert_eq!(runs.concat(), sizes);
            for (at, run) in runs.iter().enumerate() {
                let bytes: usize = run.iter().sum();
                assert!(run.len() == 1 || run.len() <= most && bytes <= most_bytes);
                assert!(runs.get(at + 1).is_none_or(|next| run.len() == most || bytes + next[0] > most_bytes));
            }
        }
    }
}
