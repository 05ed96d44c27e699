//! The one implementation of each stream operation: authorise, validate, hash, route to the right node, and
//! ride out elections. Every front door gets a [`Gateway`] from the [`Entrance`]; [`grpc`] is the native one.

mod access;
mod admin;
mod applications;
mod commit;
mod directory;
mod follow;
mod groups;
pub mod grpc;
mod inspect;
mod items;
mod keys;
mod metrics;
mod pipelines;
mod put;
mod read;
mod subscribe;

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use tokio::sync::Semaphore;
use tokio::time::Instant;
use tristream_model::{Error, ErrorKind};
use tristream_node::Cluster;
use tristream_node::messages::Refusal;

pub use access::{Channel, Entrance, new_request_id};
pub use admin::{ClusterStatus, HotKey, MemberStatus};
pub use groups::{CheckpointRequest, GroupEvent, GroupReport, JoinRequest, MemberMessage, ShardReport};
pub use inspect::ShardActivity;
pub use keys::generate_key;
pub use metrics::{Listing, OwnMetrics, Past, StreamUsage, Usage};
pub use pipelines::{NewPipeline, PipelineChange, PipelineStatus, Vetting};
pub use put::{Failure, NewRecord, ProducerStamp, PutRequest, PutResults};
pub use read::{Page, ReadRequest, StoredRecord};
pub use subscribe::{Event, SubscribeRequest};
pub use tristream_node::messages::{Items, NodeStatus, Overview};

/// How long a call is held through elections and overload before it is reported as retryable.
const PATIENCE: Duration = Duration::from_secs(10);
/// Records on their way to the shards. More callers than that are made to wait.
const PUT_BUDGET_BYTES: usize = 48 << 20;

/// The operations, as one admitted caller may use them. Cheap to clone.
#[derive(Clone)]
pub struct Gateway {
    shared: Arc<Shared>,
    caller: access::Caller,
}

struct Shared {
    cluster: Arc<Cluster>,
    directory: directory::Directory,
    producers: put::ProducerPool,
    put_budget: Arc<Semaphore>,
    vetting: OnceLock<Vetting>,
    own_streams: pipelines::OwnStreams,
    faults: metrics::FaultLog,
}

impl Gateway {
    /// The cluster's time, in milliseconds since 1970.
    pub fn now_ms(&self) -> u64 {
        self.shared.cluster.now_ms()
    }
}

fn deadline() -> Instant {
    Instant::now() + PATIENCE
}

/// The error for a request that changed nothing and was refused until its deadline.
fn unavailable(what: impl std::fmt::Display, refusal: Refusal) -> Error {
    match refusal {
        Refusal::Failed(error) => error,
        other => Error::unavailable(format!("{what} is unavailable: {other}; try again")),
    }
}

fn outcome_unknown(what: impl std::fmt::Display) -> Error {
    Error::new(
        ErrorKind::OutcomeUnknown,
        format!("{what} did not confirm the write in time, so it may or may not be stored"),
    )
}
