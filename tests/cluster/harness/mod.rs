//! Starts real processes, and checks what they stored.

mod checked;
mod cluster;
mod command;
mod ports;
mod proxy;
mod records;
mod secured;
mod traffic;

use std::time::Duration;

pub use checked::Checked;
pub use cluster::{Cluster, ZONES};
pub use command::{Finished, Running, run, tristream};
pub use ports::Ports;
pub use proxy::Proxy;
pub use records::*;
pub use secured::{Secured, files_under, http_exchange};
pub use traffic::Traffic;

/// Generous, because the machine may be saturated. No test measures speed.
pub const DEADLINE: Duration = Duration::from_secs(90);
const POLL: Duration = Duration::from_millis(50);

pub async fn in_time<T>(what: &str, work: impl Future<Output = T>) -> T {
    tokio::time::timeout(DEADLINE, work).await.unwrap_or_else(|_| panic!("timed out waiting until {what}"))
}

pub async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    in_time(what, async {
        while !holds().await {
            tokio::time::sleep(POLL).await;
        }
    })
    .await;
}

#[track_caller]
pub fn assert_mentions(text: &str, words: &[&str]) {
    assert!(words.iter().all(|word| text.contains(word)), "expected {words:?} in: {text}");
}

#[track_caller]
pub fn assert_refused<T>(outcome: tristream_client::Result<T>, kind: tristream_client::ErrorKind, words: &[&str]) {
    let Err(error) = outcome else { panic!("expected {kind:?} with {words:?}, but it succeeded") };
    assert_eq!(error.kind, kind, "{error}");
    assert_mentions(&error.message, words);
}

pub fn send_signal(process_id: u32, signal: rustix::process::Signal) {
    let process = rustix::process::Pid::from_raw(process_id as i32).unwrap();
    rustix::process::kill_process(process, signal).unwrap();
}
