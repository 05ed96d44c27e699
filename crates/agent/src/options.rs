//! What the agent is told to do.

use std::path::PathBuf;
use std::time::Duration;

use crate::Oversized;

/// Where to begin in the files that exist when a state folder is first used.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Begin {
    Start,
    End,
}

#[derive(Debug, Clone)]
pub struct Options {
    pub stream: String,
    pub globs: Vec<String>,
    pub state_dir: PathBuf,
    pub begin: Begin,
    /// The partition key of every record. Otherwise each log has its own: `HOST:PATH`.
    pub key: Option<String>,
    /// A regular expression. A line that does not match it is joined to the record before it.
    pub record_start: Option<String>,
    /// How long a file must be quiet before its last joined record counts as whole.
    pub record_wait: Duration,
    /// How long a rotated or deleted file must be quiet before it counts as finished.
    pub rotated_wait: Duration,
    /// The stream's own limit holds too.
    pub max_line_bytes: usize,
    pub oversized: Oversized,
    pub poll: Duration,
    /// End when all that the files hold is stored, or when the cluster is out of reach.
    pub once: bool,
}
