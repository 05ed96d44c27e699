//! How a command ends: its message, its exit code, and the signals that stop it.

use std::fmt;
use std::process::ExitCode;

use tokio::signal::unix::{SignalKind, signal};

use tristream_client::ErrorKind;

use crate::output;

const FAILED: u8 = 1;
const OUT_OF_REACH: u8 = 3;
const INTERRUPTED: u8 = 130;

#[derive(Debug)]
pub struct Interrupted;

impl fmt::Display for Interrupted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("interrupted")
    }
}

impl std::error::Error for Interrupted {}

/// Takes over SIGINT and SIGTERM at once. The future resolves when either comes.
pub fn interruption() -> std::io::Result<impl Future<Output = Interrupted>> {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => Interrupted,
            _ = terminate.recv() => Interrupted,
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
