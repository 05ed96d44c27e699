//! How a command ends: its message, its exit code, and the signals that stop it.

use std::fmt;
use std::io;
use std::process::ExitCode;

use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::oneshot;
use tristream_client::ErrorKind;

use crate::output;

const FAILED: u8 = 1;
const OUT_OF_REACH: u8 = 3;
const INTERRUPTED: u8 = 130;
/// For `--help`. The parser of the flags gives the 2.
pub const CODES: &str =
    "Exit codes: 0 done, 1 failed or refused, 2 bad usage, 3 cluster out of reach, 130 interrupted.";

#[derive(Debug)]
pub struct Interrupted;

impl fmt::Display for Interrupted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("interrupted")
    }
}

impl std::error::Error for Interrupted {}

/// Takes over SIGINT and SIGTERM at once. The future resolves when either comes.
pub fn interruption() -> io::Result<impl Future<Output = Interrupted>> {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => Interrupted,
            _ = terminate.recv() => Interrupted,
        }
    })
}

/// For a server: an [`interruption`], or `with_stdin` also the end of standard input.
pub fn stop_requested(with_stdin: bool) -> io::Result<impl Future<Output = ()>> {
    let (interruption, (open, stdin_closed)) = (interruption()?, oneshot::channel::<()>());
    if with_stdin {
        // A thread of its own, because the runtime would wait for a blocked read when it shuts down.
        std::thread::spawn(move || {
            let _ = io::copy(&mut io::stdin(), &mut io::sink());
            drop(open);
        });
    }
    Ok(async move {
        tokio::select! {
            _ = interruption => {}
            _ = stdin_closed, if with_stdin => {}
        }
    })
}

pub fn report(outcome: anyhow::Result<()>) -> ExitCode {
    let Err(error) = outcome else { return ExitCode::SUCCESS };
    output::note(format_args!("error: {}", output::printable(&format!("{error:#}"))));
    let kind = error.downcast_ref::<tristream_client::Error>().map(|error| error.kind);
    if kind == Some(ErrorKind::Unauthenticated) {
        output::note("Give a key as TRISTREAM_ACCESS_KEY=ID:SECRET, or with --access-key-file.");
    }
    let transient = kind.is_some_and(ErrorKind::is_transient);
    ExitCode::from(if error.is::<Interrupted>() {
        INTERRUPTED
    } else if transient {
        OUT_OF_REACH
    } else {
        FAILED
    })
}
