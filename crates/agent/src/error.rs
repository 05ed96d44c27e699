//! Why the agent stops. Its state stays valid, so a restart loses nothing and repeats nothing.

use std::io;
use std::path::PathBuf;

#[derive(Debug, thiserror::Error)]
pub enum AgentError {
    #[error("{0}")]
    BadOption(String),
    #[error("cannot use the state folder {}", folder.display())]
    StateFolder { folder: PathBuf, source: io::Error },
    #[error("another agent is using the state folder {}; give each agent its own", .0.display())]
    Locked(PathBuf),
    #[error(
        "{} is damaged; remove it, and then ship every file again, or use `--from end` to ship only new lines",
        .0.display()
    )]
    Damaged(PathBuf),
    #[error("{} has format {version}, which this release cannot read; run a newer release", file.display())]
    NewerFormat { file: PathBuf, version: u8 },
    #[error("no agent has run with the state folder {}", .0.display())]
    NoState(PathBuf),
    #[error("the state folder {} belongs to stream {stream}; use another folder for another stream", folder.display())]
    OtherStream { folder: PathBuf, stream: String },
    #[error(
        "{path} has lines that were being sent at the last stop, and cannot be read ({cause}); make it readable, or remove it"
    )]
    CannotResume { path: String, cause: String },
    #[error("the rest is stored, but {}", .0.join("; "))]
    Incomplete(Vec<String>),
    #[error(transparent)]
    Cluster(#[from] tristream_client::Error),
}
