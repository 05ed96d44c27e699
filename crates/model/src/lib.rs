//! Tristream's names, limits, formats and rules. Nothing here does I/O or reads a clock.

pub mod access;
pub mod aggregate;
pub mod application;
pub mod batch;
pub mod board;
pub mod catalog;
pub mod dedup;
pub mod encoding;
mod error;
pub mod hash;
pub mod health;
pub mod limits;
pub mod load;
mod members;
mod outcomes;
pub mod pipeline;
pub mod placement;
pub mod rebalance;
mod request;
pub mod reshard;
pub mod scaling;
pub mod schema;
mod sequence;
pub mod stream;
pub mod throttle;
pub mod usage;

pub use error::{Error, ErrorKind, Result, quoted};
pub use members::Members;
pub use request::{REQUEST_LOG, RequestId};
pub use sequence::{Position, SequenceNumber, SequenceWriter, ShardId, Start};

/// A node's random identity. It lasts as long as the node's data folder.
pub type NodeId = u64;
/// Names a Raft group within a cluster. Never reused.
pub type GroupId = u64;
/// The Raft group that holds the catalogue.
pub const CONTROL_GROUP: GroupId = 0;
