//! The calling end of a connection.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use super::frame::{Frame, FrameReader, Wire};
use super::outbox::Outbox;
use crate::messages::{Answer, Refusal, Request};

/// Callers have budgets of their own; these bounds are met only when a peer has stopped reading.
const MAX_QUEUED_BYTES: usize = 128 << 20;
const MAX_OPEN_CALLS: usize = 1 << 18;

pub(crate) struct Connection {
    outbox: Outbox,
    next_call: AtomicU64,
    /// `None` once the connection is closed.
    open_calls: Mutex<Option<BTreeMap<u64, oneshot::Sender<Answer>>>>,
    closed: CancellationToken,
}

impl Connection {
    /// Runs the connection until it fails or `closed` is cancelled. If it fails, it cancels `closed`.
    pub fn start(wire: Wire, closed: CancellationToken) -> Arc<Self> {
        let open_calls = Mutex::new(Some(BTreeMap::new()));
        let connection = Arc::new(Self { outbox: Outbox::default(), next_call: AtomicU64::new(0), open_calls, closed });
        let this = connection.clone();
        tokio::spawn(async move {
            let traffic =
                async { tokio::try_join!(this.outbox.write_to(wire.writer), this.deliver_answers(wire.reader)) };
            if let Some(Err(error)) = this.closed.run_until_cancelled(traffic).await {
                tracing::debug!(%error, "a connection to a peer ended");
            }
            this.close();
            this.open_calls.lock().take();
        });
        connection
    }

    /// Queues the request at once, so requests leave in the order of the calls.
    pub fn call(&self, request: Request) -> impl Future<Output = Answer> + use<> {
        let answer = self.send(request);
        async move { answer?.await.unwrap_or(Err(Refusal::Lost)) }
    }

    pub fn close(&self) {
        self.closed.cancel();
    }

    fn send(&self, request: Request) -> Result<oneshot::Receiver<Answer>, Refusal> {
        let call = self.next_call.fetch_add(1, Ordering::Relaxed);
        let (sender, answer) = oneshot::channel();
        {
            let mut open_calls = self.open_calls.lock();
            let open_calls = open_calls.as_mut().ok_or(Refusal::Unreachable)?;
            if open_calls.len() >= MAX_OPEN_CALLS || self.outbox.queued_bytes() > MAX_QUEUED_BYTES {
                return Err(Refusal::Busy);
            }
            open_calls.insert(call, sender);
        }
        self.outbox.push(Frame::new(call, request));
        Ok(answer)
    }

    async fn deliver_answers(&self, mut reader: FrameReader) -> io::Result<()> {
        loop {
            let (call, answer) = reader.next().await?;
            let caller = self.open_calls.lock().as_mut().and_then(|open_calls| open_calls.remove(&call));
            if let Some(caller) = caller {
                let _ = caller.send(answer);
            }
        }
    }
}
