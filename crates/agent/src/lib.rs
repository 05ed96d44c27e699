//! Follows log files into a stream, and stores each line exactly once.
//!
//! ```text
//! search ──► files ───────────► framing ──► journal ─────────► shipper ──► stream
//! lists      tells new, rotated  cuts        saves each batch's  sends, and sends the
//! folders    and copied apart    records     place and counter   same again after a crash
//! ```
//!
//! A batch is in the state folder before it is sent: not its data, but where its records lie and
//! under which producer id and counter they go. So a restart repeats the very same requests, and the
//! shards store only what they lack.

mod error;
mod files;
mod folder;
mod framing;
mod journal;
mod mark;
mod names;
mod options;
mod reconcile;
mod search;
mod shipper;
mod state;
mod status;

pub use error::AgentError;
pub use framing::Oversized;
pub use options::{Begin, Options};
pub use shipper::run;
pub use status::{FileStatus, Progress, Status, status};

fn unix_ms(time: std::time::SystemTime) -> u64 {
    time.duration_since(std::time::UNIX_EPOCH).unwrap_or_default().as_millis() as u64
}

fn now_ms() -> u64 {
    unix_ms(std::time::SystemTime::now())
}
