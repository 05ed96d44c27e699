//! Calls between peers: framed, checksummed and multiplexed over plain byte streams.

mod caller;
mod frame;
mod network;
mod outbox;
mod server;

pub(crate) use caller::Connection;
pub use frame::Payload;
pub(crate) use frame::{Message, Wire};
pub use network::{Incoming, Network, Socket, Tcp};
pub(crate) use server::serve;
