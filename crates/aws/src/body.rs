//! Receives a request's body within limits of size, time and memory.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http_body::Body;
use http_body_util::BodyExt;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, timeout, timeout_at};

use crate::error::{ApiError, Code, Result};

const LONGEST_SILENCE: Duration = Duration::from_secs(15);
const LONGEST_UPLOAD: Duration = Duration::from_secs(120);
/// Half-received bodies could wait for each other's memory for ever, so each gives up after this long.
const MEMORY_WAIT: Duration = Duration::from_secs(5);
/// Many clients read no reply until they have sent everything, so a refused body is drained.
const DRAIN_FOR: Duration = Duration::from_secs(10);
/// A sender is given this many times the memory that it has filled: a stated length alone earns none.
const GROWTH: usize = 8;

/// A number of bytes that all calls share.
#[derive(Clone)]
pub(crate) struct Budget(Arc<Semaphore>);

impl Budget {
    pub fn new(bytes: usize) -> Self {
        Self(Arc::new(Semaphore::new(bytes)))
    }

    pub async fn take(&self, bytes: usize) -> Result<OwnedSemaphorePermit> {
        let taking = self.0.clone().acquire_many_owned(u32::try_from(bytes).unwrap_or(u32::MAX));
        let overloaded = || ApiError::new(Code::Unavailable, "The gateway is overloaded; try again.");
        timeout(MEMORY_WAIT, taking).await.ok().and_then(Result::ok).ok_or_else(overloaded)
    }
}

pub(crate) struct Received {
    pub bytes: Bytes,
    _share: OwnedSemaphorePermit,
}

pub(crate) async fn receive<B>(mut body: B, limit: usize, budget: &Budget) -> Result<Received>
where
    B: Body<Data = Bytes, Error: Send> + Send + Unpin + 'static,
{
    let received = collect(&mut body, limit, budget).await;
    if received.as_ref().is_err_and(|error| error.code != Code::RequestTimeout) {
        drain(body);
    }
    received
}

pub(crate) fn drain(mut body: impl Body<Data = Bytes, Error: Send> + Send + Unpin + 'static) {
    tokio::spawn(timeout(DRAIN_FOR, async move { while let Some(Ok(_)) = body.frame().await {} }));
}

async fn collect(body: &mut (impl Body<Data = Bytes> + Unpin), limit: usize, budget: &Budget) -> Result<Received> {
    let too_large = || ApiError::new(Code::TooLarge, format!("The request's body is over the limit of {limit} bytes."));
    let stated = body.size_hint().exact().map(|bytes| usize::try_from(bytes).unwrap_or(usize::MAX));
    let ceiling = stated.unwrap_or(limit);
    if ceiling > limit {
        return Err(too_large());
    }
    let deadline = Instant::now() + LONGEST_UPLOAD;
    let (mut buffer, mut share) = (Vec::new(), budget.take(0).await?);
    while let Some(chunk) = next_chunk(body, deadline).await? {
        let filled = buffer.len() + chunk.len();
        if filled > ceiling {
            return Err(too_large());
        }
        if filled > share.num_permits() {
            let capacity = (filled * GROWTH).min(ceiling);
            share.merge(budget.take(capacity - share.num_permits()).await?);
            if stated == Some(chunk.len()) {
                return Ok(Received { bytes: chunk, _share: share });
            }
            buffer.reserve_exact(capacity - buffer.len());
        }
        buffer.extend_from_slice(&chunk);
    }
    Ok(Received { bytes: buffer.into(), _share: share })
}

async fn next_chunk(body: &mut (impl Body<Data = Bytes> + Unpin), deadline: Instant) -> Result<Option<Bytes>> {
    // SDKs retry this error, which is right for a body that broke off too.
    let incomplete = || ApiError::new(Code::RequestTimeout, "The request's body did not arrive whole in time.");
    match timeout_at(deadline.min(Instant::now() + LONGEST_SILENCE), body.frame()).await {
        Ok(Some(Ok(frame))) => Ok(frame.into_data().ok()),
        Ok(None) => Ok(None),
        Ok(Some(Err(_))) | Err(_) => Err(incomplete()),
    }
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;

    use http_body::Frame;
    use http_body_util::{Full, StreamBody};

    use super::*;

    fn chunked(chunks: impl Iterator<Item = Bytes>) -> impl Body<Data = Bytes> + Unpin {
        StreamBody::new(futures::stream::iter(chunks.map(|chunk| Ok::<_, Infallible>(Frame::data(chunk)))))
    }

    #[tokio::test]
    async fn a_body_holds_its_share_of_the_budget_until_it_is_dropped() {
        let (budget, mut rng) = (Budget::new(100_000), fastrand::Rng::with_seed(1));
        for _ in 0..50 {
            let sent: Vec<u8> = (0..rng.usize(..50_000)).map(|_| rng.u8(..)).collect();
            let mut body = chunked(sent.chunks(rng.usize(1..5_000)).map(Bytes::copy_from_slice));
            let received = collect(&mut body, 50_000, &budget).await.unwrap();
            assert_eq!(received.bytes, sent);
            assert!((sent.len()..=50_000).contains(&(100_000 - budget.0.available_permits())));
        }
        assert_eq!(budget.0.available_permits(), 100_000);
    }

    #[tokio::test]
    async fn a_body_past_the_limit_is_refused_with_or_without_a_stated_length() {
        let budget = Budget::new(1_000);
        let mut endless = chunked(std::iter::repeat(Bytes::from_static(b"0123456789")));
        assert_eq!(collect(&mut endless, 100, &budget).await.err().unwrap().code, Code::TooLarge);
        let mut stated = Full::new(Bytes::from(vec![0; 101]));
        assert_eq!(collect(&mut stated, 100, &budget).await.err().unwrap().code, Code::TooLarge);
        assert!(!stated.is_end_stream(), "it is refused unread");
    }

    #[tokio::test]
    async fn a_body_that_finds_no_memory_is_refused_as_retryable() {
        let (budget, body) = (Budget::new(100), || Full::new(Bytes::from(vec![0; 60])));
        let first = collect(&mut body(), 100, &budget).await.unwrap();
        assert_eq!(collect(&mut body(), 100, &budget).await.err().unwrap().code, Code::Unavailable);
        drop(first);
        assert!(collect(&mut body(), 100, &budget).await.is_ok());
    }
}
