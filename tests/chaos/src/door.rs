//! The calls that a workload makes, whether the cluster is real or simulated.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::stream::BoxStream;
use tristream_model::{Result, SequenceNumber, ShardId, Start};

use crate::{History, Holding};

#[derive(Debug, Clone)]
pub struct StreamPlan {
    pub name: String,
    pub shards: u32,
    /// Without it, nothing expires during the run.
    pub retention: Option<Duration>,
    /// Makes the stream provisioned, so that some writes are throttled.
    pub limit_scale: Option<f64>,
}

#[derive(Debug, Clone)]
pub struct Record {
    pub key: Bytes,
    pub data: Bytes,
}

/// Every request before `counter` is settled.
#[derive(Debug, Clone, Copy)]
pub struct Stamp {
    pub producer: uuid::Uuid,
    pub counter: u64,
    pub first_sent_ms: u64,
}

/// What one attempt at a request was told, as a whole or for each record. No answer is `OutcomeUnknown`.
pub type Answer = Result<Vec<Result<SequenceNumber>>>;

#[derive(Debug, Clone)]
pub struct Page {
    pub records: Vec<(SequenceNumber, Bytes)>,
    pub continuation: SequenceNumber,
    pub caught_up: bool,
    pub ended: bool,
    pub skipped_expired: bool,
}

/// One stay in a stream's consumer group.
pub struct Member {
    pub history: Arc<History>,
    pub stream_number: usize,
    pub stream: String,
    pub name: String,
    pub lease: Duration,
}

impl Member {
    pub const GROUP: &str = "chaos";

    pub fn assigned(&self, shard: ShardId, epoch: u64, checkpoint: Option<SequenceNumber>) -> Holding {
        self.history.assigned(self.stream_number, shard, epoch, checkpoint)
    }
}

/// A `gateway` is any number: the door takes it modulo the gateways that it has.
pub trait Door: Send + Sync + 'static {
    /// The caller's clock, in milliseconds since 1970.
    fn now_ms(&self) -> u64;

    fn create(&self, gateway: usize, stream: &StreamPlan) -> impl Future<Output = Result<()>> + Send;

    fn set_shard_count(&self, gateway: usize, stream: &str, count: u32) -> impl Future<Output = Result<()>> + Send;

    /// One attempt.
    fn put(
        &self,
        gateway: usize,
        stream: &str,
        records: Vec<Record>,
        stamp: Option<Stamp>,
    ) -> impl Future<Output = Answer> + Send;

    /// Sends the requests as one producer, `pause` apart and without waiting for answers, and resends
    /// them through other gateways if need be. Requests beyond the last answer have an unknown fate.
    fn put_pipelined(
        &self,
        gateway: usize,
        stream: &str,
        requests: Vec<Vec<Record>>,
        pause: Duration,
    ) -> impl Future<Output = Vec<Answer>> + Send;

    fn read(
        &self,
        gateway: usize,
        stream: &str,
        shard: ShardId,
        start: Start,
        max_records: u32,
    ) -> impl Future<Output = Result<Page>> + Send;

    /// The whole stream, from `resume` on, and from the oldest record where that names no position.
    fn subscribe(
        &self,
        gateway: usize,
        stream: &str,
        resume: Vec<SequenceNumber>,
    ) -> impl Future<Output = Result<BoxStream<'static, Result<Page>>>> + Send;

    /// Checkpoints after each page with records, and hands shards over when it is asked, until the
    /// call breaks. Dropping it is the member's death.
    fn consume(&self, gateway: usize, member: Member) -> impl Future<Output = Result<()>> + Send;
}
