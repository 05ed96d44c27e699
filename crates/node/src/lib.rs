//! A storage node, and the view of the cluster through which gateways reach nodes.
//!
//! [`Node`] holds Raft groups: one for the catalogue and one for each shard. [`Cluster`] knows
//! which nodes are up and what each leads, and carries [`messages`] to them.

mod clock;
mod cluster;
mod control;
mod dispatch;
mod duties;
mod encryption;
mod folder;
mod identity;
pub mod messages;
mod node;
mod replica;
#[cfg(feature = "simulation")]
pub mod sabotage;
mod shard;
mod transport;

pub use clock::Clock;
pub use cluster::{Backoff, Cluster};
pub use encryption::Key as MasterKey;
pub use identity::unique_id;
pub use node::{Node, NodeError, NodeOptions, Peering};
pub use transport::{Incoming, Network, Socket, Tcp};
