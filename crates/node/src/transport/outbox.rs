//! Gathers the frames of many tasks into few vectored writes.

use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::sync::atomic::{AtomicUsize, Ordering};

use bytes::{Buf, Bytes, BytesMut};
use parking_lot::Mutex;
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio::sync::Notify;

use super::frame::Frame;

/// Copying a piece this small is cheaper than giving it a slice of its own.
const COPY_BELOW_BYTES: usize = 1024;
const SLICES_PER_WRITE: usize = 256;

/// Its users keep it bounded, by looking at [`Outbox::queued_bytes`] before they push.
#[derive(Default)]
pub(super) struct Outbox {
    queue: Mutex<Queue>,
    queued_bytes: AtomicUsize,
    filled: Notify,
    drained: Notify,
}

#[derive(Default)]
struct Queue {
    pieces: VecDeque<Bytes>,
    /// Small pieces that come after all of `pieces`.
    gathered: BytesMut,
}

impl Queue {
    fn close_gathered(&mut self) {
        if !self.gathered.is_empty() {
            self.pieces.push_back(self.gathered.split().freeze());
        }
    }
}

impl Outbox {
    pub fn queued_bytes(&self) -> usize {
        self.queued_bytes.load(Ordering::Relaxed)
    }

    /// Resolves once at most `bytes` are queued. For one waiter at a time.
    pub async fn drained_to(&self, bytes: usize) {
        while self.queued_bytes() > bytes {
            self.drained.notified().await;
        }
    }

    pub fn push(&self, frame: Frame) {
        let Frame { prefix, head, payloads } = frame;
        let len = prefix.len() + head.len() + payloads.iter().map(Bytes::len).sum::<usize>();
        self.queued_bytes.fetch_add(len, Ordering::Relaxed);
        let mut queue = self.queue.lock();
        queue.gathered.extend_from_slice(&prefix);
        queue.gathered.extend_from_slice(&head);
        for payload in payloads {
            if payload.len() < COPY_BELOW_BYTES {
                queue.gathered.extend_from_slice(&payload);
            } else {
                queue.close_gathered();
                queue.pieces.push_back(payload);
            }
        }
        drop(queue);
        self.filled.notify_one();
    }

    /// Writes what is pushed until the socket fails.
    pub async fn write_to(&self, mut socket: impl AsyncWrite + Unpin) -> io::Result<()> {
        let mut pieces = VecDeque::new();
        loop {
            self.filled.notified().await;
            // Tasks that are ready to run get to add their frames to the same write.
            tokio::task::yield_now().await;
            {
                let mut queue = self.queue.lock();
                queue.close_gathered();
                std::mem::swap(&mut queue.pieces, &mut pieces);
            }
            while !pieces.is_empty() {
                let slices: Vec<_> = pieces.iter().take(SLICES_PER_WRITE).map(|piece| IoSlice::new(piece)).collect();
                let mut written = socket.write_vectored(&slices).await?;
                if written == 0 {
                    return Err(io::ErrorKind::WriteZero.into());
                }
                self.queued_bytes.fetch_sub(written, Ordering::Relaxed);
                while let Some(done) = pieces.pop_front_if(|piece| piece.len() <= written) {
                    written -= done.len();
                }
                if let Some(partly_written) = pieces.front_mut() {
                    partly_written.advance(written);
                }
                self.drained.notify_one();
            }
            socket.flush().await?;
        }
    }
}
