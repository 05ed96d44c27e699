//! Tells a server when to stop.

use std::io;

use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::oneshot;

/// The handlers are in place when this returns, so an early signal is not lost.
pub fn stop_requested(with_stdin: bool) -> io::Result<impl Future<Output = ()>> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let (open, stdin_closed) = oneshot::channel::<()>();
    if with_stdin {
        // A thread of its own, because the runtime would wait for a blocked read when it shuts down.
        std::thread::spawn(move || {
            let _ = io::copy(&mut io::stdin(), &mut io::sink());
            drop(open);
        });
    }
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
            _ = stdin_closed, if with_stdin => {}
        }
    })
}
