//! The Rust client for Tristream.
//!
//! A [`Client`] fails over between gateways and waits out elections. A [`Writer`] stores records
//! quickly, in order and exactly once. A [`Subscription`] reads them with no gap and no repeat.
//!
//! ```no_run
//! use tristream_client::{Client, Start, SubscribeOptions, WriterOptions, record};
//!
//! # async fn example() -> tristream_client::Result<()> {
//! let client = Client::connect(["http://127.0.0.1:4567"]).await?;
//!
//! let mut writer = client.writer("orders", WriterOptions::default()).await?;
//! writer.send(vec![record("customer-7", "paid")]).await?;
//! writer.finish().await?;
//!
//! let options = SubscribeOptions { start: Start::Oldest, stop_at_tip: true, ..SubscribeOptions::default() };
//! let mut subscription = client.subscribe("orders", options).await?;
//! while let Some(page) = subscription.next().await? {
//!     println!("{} records from {}", page.records.len(), page.shard_id);
//! }
//! # Ok(())
//! # }
//! ```

mod applications;
mod client;
mod cluster;
mod control;
mod credentials;
mod gateways;
mod group;
mod pipelines;
mod positions;
mod producer;
mod records;
mod retry;
mod stamps;
mod subscription;
mod unpack;
mod writer;

pub use client::{Client, DEFAULT_PATIENCE};
pub use credentials::Credentials;
pub use group::{GroupOptions, Lease, LeaseEvent, Membership, Place, Processor, ProcessorError};
pub use producer::*;
pub use records::{ReadOptions, record};
pub use subscription::{SubscribeOptions, Subscription};
pub use tristream_model::{Error, ErrorKind, Result, SequenceNumber, ShardId, Start};
/// The API's messages.
pub use tristream_proto::v1;
pub use unpack::{UserRecord, unpack};
pub use writer::{Pending, Writer, WriterOptions};
