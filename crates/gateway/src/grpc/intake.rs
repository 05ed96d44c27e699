//! Bounds the gRPC requests that are being received, in bytes and in time.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http_body::Frame;
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::Sleep;
use tonic::Status;
use tonic::body::Body;
use tristream_model::Error;
use tristream_proto::status_from_error;

/// Bytes of requests that have arrived and are not yet taken on. Beyond it callers are refused: made
/// to wait, they would fill their connection's window and block the calls that could free memory.
pub(super) const BUDGET_BYTES: usize = 256 << 20;
/// A message that has begun must be complete within this time.
const MESSAGE_DEADLINE: Duration = Duration::from_secs(60);
const PREFIX_BYTES: usize = 5;

/// A call's share of the budget. A unary call keeps it until it is answered.
pub(super) type Share = Arc<Mutex<Option<OwnedSemaphorePermit>>>;

pub(super) struct Intake {
    body: Body,
    budget: Arc<Semaphore>,
    share: Share,
    /// Between its messages a streaming call holds no share, and may stay idle.
    is_streaming: bool,
    framing: Framing,
    deadline: Option<Pin<Box<Sleep>>>,
}

/// Follows gRPC's length prefixes.
#[derive(Default)]
struct Framing {
    prefix: Vec<u8>,
    message_left: usize,
}

impl Framing {
    /// Returns how many of the bytes follow the last message that they complete, if they complete one.
    fn advance(&mut self, mut bytes: &[u8]) -> Option<usize> {
        let mut after_last = None;
        while !bytes.is_empty() {
            let in_prefix = bytes.split_off(..bytes.len().min(PREFIX_BYTES - self.prefix.len())).unwrap_or_default();
            self.prefix.extend_from_slice(in_prefix);
            let [_, length @ ..]: [u8; PREFIX_BYTES] = match self.prefix[..].try_into() {
                Ok(prefix) => prefix,
                Err(_) => break,
            };
            if !in_prefix.is_empty() {
                self.message_left = u32::from_be_bytes(length) as usize;
            }
            let taken = bytes.len().min(self.message_left);
            (bytes, self.message_left) = (&bytes[taken..], self.message_left - taken);
            if self.message_left == 0 {
                self.prefix.clear();
                after_last = Some(bytes.len());
            }
        }
        after_last
    }
}

impl Intake {
    pub fn new(body: Body, budget: Arc<Semaphore>, is_streaming: bool) -> (Self, Share) {
        let share = Share::default();
        (Self { body, budget, share: share.clone(), is_streaming, framing: Framing::default(), deadline: None }, share)
    }

    fn count(&mut self, data: &Bytes) -> Result<(), Status> {
        let (mut share, mut counted) = (self.share.lock(), data.len());
        if let Some(after_last) = self.framing.advance(data).filter(|_| self.is_streaming) {
            (*share, counted, self.deadline) = (None, after_last, None);
        }
        let more = self.budget.clone().try_acquire_many_owned(counted as u32).map_err(|_| {
            status_from_error(
                Error::unavailable("the gateway is overloaded; try again").retry_after(Duration::from_millis(50)),
            )
        })?;
        match &mut *share {
            Some(share) => share.merge(more),
            None => *share = Some(more),
        }
        Ok(())
    }
}

impl http_body::Body for Intake {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        let Poll::Ready(frame) = Pin::new(&mut self.body).poll_frame(context) else {
            if self.is_streaming && self.framing.prefix.is_empty() {
                return Poll::Pending;
            }
            ready!(
                self.deadline
                    .get_or_insert_with(|| Box::pin(tokio::time::sleep(MESSAGE_DEADLINE)))
                    .as_mut()
                    .poll(context)
            );
            return Poll::Ready(Some(Err(status_from_error(Error::unavailable(
                "the request took over 60 s to arrive",
            )))));
        };
        let counted = |frame: Frame<Bytes>| frame.data_ref().map_or(Ok(()), |data| self.count(data)).map(|()| frame);
        Poll::Ready(frame.map(|frame| frame.and_then(counted)))
    }
}

#[cfg(test)]
mod tests {
    use futures::StreamExt;
    use http_body_util::{BodyExt, StreamBody};

    use super::*;

    fn intake(chunks: &[&[u8]], budget: usize, is_streaming: bool) -> (Intake, Share) {
        let frames: Vec<_> =
            chunks.iter().map(|chunk| Ok::<_, Status>(Frame::data(Bytes::copy_from_slice(chunk)))).collect();
        let body = Body::new(StreamBody::new(futures::stream::iter(frames).chain(futures::stream::pending())));
        Intake::new(body, Arc::new(Semaphore::new(budget)), is_streaming)
    }

    #[tokio::test(start_paused = true)]
    async fn a_half_sent_message_times_out_but_an_idle_stream_does_not() {
        let (mut idle, share) = intake(&[b"\0\0\0", b"\0\x02ab\0\0\0\0\0"], 100, true);
        idle.frame().await.unwrap().unwrap();
        idle.frame().await.unwrap().unwrap();
        assert!(tokio::time::timeout(10 * MESSAGE_DEADLINE, idle.frame()).await.is_err());
        assert_eq!(share.lock().as_ref().unwrap().num_permits(), 0);

        let (mut slow, _) = intake(&[b"\0\0\0\0\x01a\0\0\0\0\x09abc"], 100, true);
        slow.frame().await.unwrap().unwrap();
        assert!(slow.frame().await.unwrap().unwrap_err().message().contains("60 s"));
    }

    #[tokio::test]
    async fn bytes_beyond_the_budget_are_refused() {
        let (mut call, _) = intake(&[b"\0\0\0\0\x09abc", b"defghi"], 10, false);
        call.frame().await.unwrap().unwrap();
        assert!(call.frame().await.unwrap().unwrap_err().message().contains("overloaded"));
    }
}
