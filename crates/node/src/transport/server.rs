//! The answering end of a connection.

use std::io;
use std::pin::pin;

use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};

use super::frame::{Frame, Wire};
use super::outbox::Outbox;
use crate::messages::{Answer, Request};

/// Beyond either bound the connection is not read, which slows the caller down.
const MAX_OPEN_CALLS: usize = 1 << 16;
const MAX_QUEUED_BYTES: usize = 32 << 20;

/// Answers calls until the connection fails. Calls start in their order and may end in any.
pub(crate) async fn serve(wire: Wire, handle: impl Fn(Request) -> BoxFuture<'static, Answer>) -> io::Result<()> {
    let outbox = Outbox::default();
    let answering = async {
        let mut requests = pin!(futures::stream::unfold(wire.reader, async |mut reader| {
            Some((reader.next::<Request>().await, reader))
        }));
        let mut open_calls = FuturesUnordered::new();
        loop {
            outbox.drained_to(MAX_QUEUED_BYTES).await;
            tokio::select! {
                biased;
                Some((call, answer)) = open_calls.next() => outbox.push(Frame::new(call, answer)),
                Some(received) = requests.next(), if open_calls.len() < MAX_OPEN_CALLS => {
                    let (call, request) = received?;
                    let mut handling = handle(request);
                    // The first poll hands an append to Raft. It must not be put off, or a later one would overtake it.
                    match tokio::task::unconstrained(&mut handling).now_or_never() {
                        Some(answer) => outbox.push(Frame::new(call, answer)),
                        None => open_calls.push(handling.map(move |answer| (call, answer))),
                    }
                }
            }
        }
    };
    tokio::select! {
        biased;
        ended = answering => ended,
        ended = outbox.write_to(wire.writer) => ended,
    }
}
