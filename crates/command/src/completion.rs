//! Answers a shell that wants a command line completed.

use clap::Command;
use clap_complete::CompleteEnv;

pub const PROGRAM: &str = "tristream";
/// The script from `tristream completions` sets it to the name of its shell.
pub const VARIABLE: &str = "_TRISTREAM_COMPLETE";

/// If a shell is asking, this answers and ends the process. It must run before any thread is started.
pub fn answer_any_request(command: fn() -> Command) {
    CompleteEnv::with_factory(command).var(VARIABLE).complete();
}
