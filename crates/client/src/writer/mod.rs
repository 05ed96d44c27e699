//! Pipelined, ordered, exactly-once writing.

mod pipeline;

use std::pin::Pin;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll};

use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot};
use tokio::task::JoinHandle;
use tristream_model::dedup::REMEMBERED_REQUESTS;
use tristream_model::hash::parse_hash_key;
use tristream_model::limits::{self, MIB};
use tristream_model::{Error, ErrorKind, Result};
use tristream_proto::v1::{ProducerStamp, PutResult, Record};

use crate::Client;
use pipeline::Pipeline;

/// Bounds on what a [`Writer`] has sent and not yet seen answered.
#[derive(Debug, Clone, Copy)]
pub struct WriterOptions {
    /// From 1 to 256.
    pub max_requests: usize,
    /// Data and keys. A larger request still goes, alone.
    pub max_bytes: u32,
}

impl Default for WriterOptions {
    fn default() -> Self {
        Self { max_requests: 128, max_bytes: 16 * MIB as u32 }
    }
}

/// Stores batches of records in one stream, each record exactly once and each key in order.
///
/// When a connection breaks, the writer moves to the next gateway and sends the unanswered batches
/// again. It waits out throttling for as long as that lasts. It stops at a lasting error, or when
/// the client's patience passes without progress, and every later call returns that error.
/// Batches that were sent go on to be stored even if the writer is dropped.
#[derive(Debug)]
pub struct Writer {
    client: Client,
    stream: String,
    max_record_bytes: u32,
    max_bytes: u32,
    request_room: Arc<Semaphore>,
    byte_room: Arc<Semaphore>,
    batches: mpsc::Sender<Batch>,
    failure: Arc<OnceLock<Error>>,
    pipeline: JoinHandle<()>,
}

#[derive(Debug)]
struct Batch {
    records: Vec<Record>,
    /// The caller's, in place of the writer's own.
    stamp: Option<ProducerStamp>,
    ticket: Ticket,
}

/// Holds a batch's share of the writer's bounds until it is answered.
#[derive(Debug)]
struct Ticket {
    answer: oneshot::Sender<Result<Vec<PutResult>>>,
    _room: [OwnedSemaphorePermit; 2],
}

/// Resolves to a batch's results once all its records are stored. Batches resolve in the order in
/// which they were sent. After an error, any part of the batch may be stored. Dropping this cancels nothing.
#[derive(Debug)]
pub struct Pending(oneshot::Receiver<Result<Vec<PutResult>>>);

impl Future for Pending {
    type Output = Result<Vec<PutResult>>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        Pin::new(&mut self.0).poll(context).map(|answer| answer.unwrap_or_else(|_| Err(interrupted())))
    }
}

impl Client {
    /// Opens a writer with a producer id of its own. Fails if the stream does not exist.
    pub async fn writer(&self, stream: &str, options: WriterOptions) -> Result<Writer> {
        let requests = limits::check_range("the requests in flight", options.max_requests, 1..=REMEMBERED_REQUESTS)?;
        let max_bytes = limits::check_range("the bytes in flight", options.max_bytes, 1..=u32::MAX)?;
        let max_record_bytes = self.describe_stream(stream).await?.max_record_bytes;
        let (batches, inbox) = mpsc::channel(requests);
        let failure = Arc::new(OnceLock::new());
        let pipeline = tokio::spawn(Pipeline::new(self.clone(), stream.to_owned(), inbox).run(failure.clone()));
        Ok(Writer {
            client: self.clone(),
            stream: stream.to_owned(),
            max_record_bytes,
            max_bytes,
            request_room: Arc::new(Semaphore::new(requests)),
            byte_room: Arc::new(Semaphore::new(max_bytes as usize)),
            batches,
            failure,
            pipeline,
        })
    }
}

impl Writer {
    /// The stream's limit on a record's data and key, when it was last looked up.
    pub fn max_record_bytes(&self) -> u32 {
        self.max_record_bytes
    }

    /// Sends 1 to 500 records, 10 MiB in all, as soon as there is room in flight. A batch with a
    /// bad record is refused whole, and the writer goes on working.
    pub async fn send(&mut self, records: Vec<Record>) -> Result<Pending> {
        self.enqueue(records, None).await
    }

    /// Like [`Self::send`], for a caller that keeps its own producer id and counters, so that it can
    /// send the same batches again after a restart. All of a writer's batches must have the same id.
    pub async fn send_stamped(&mut self, records: Vec<Record>, stamp: ProducerStamp) -> Result<Pending> {
        self.enqueue(records, Some(stamp)).await
    }

    /// Set once the writer has stopped.
    pub(crate) fn failure(&self) -> Arc<OnceLock<Error>> {
        self.failure.clone()
    }

    async fn enqueue(&mut self, records: Vec<Record>, stamp: Option<ProducerStamp>) -> Result<Pending> {
        let bytes = self.check(&records).await?;
        let request_room = self.request_room.clone().acquire_owned().await.map_err(|_| interrupted())?;
        let byte_room = self.byte_room.clone().acquire_many_owned(self.max_bytes.min(bytes as u32));
        let room = [request_room, byte_room.await.map_err(|_| interrupted())?];
        let (answer, pending) = oneshot::channel();
        let sent = self.batches.send(Batch { records, stamp, ticket: Ticket { answer, _room: room } }).await;
        sent.map_err(|_| self.failure.get().cloned().unwrap_or_else(interrupted))?;
        Ok(Pending(pending))
    }

    /// Waits until everything that was sent is stored.
    pub async fn finish(self) -> Result<()> {
        drop(self.batches);
        self.pipeline.await.map_err(|_| interrupted())?;
        self.failure.get().cloned().map_or(Ok(()), Err)
    }

    /// A gateway would end the call at a bad batch, and leave the fate of those behind it unknown.
    async fn check(&mut self, records: &[Record]) -> Result<usize> {
        let (mut bytes, mut largest) = (0, 0);
        for record in records {
            let size = checked_size(record)?;
            (bytes, largest) = (bytes + size, size.max(largest));
        }
        if largest > self.max_record_bytes as usize {
            self.max_record_bytes = self.client.describe_stream(&self.stream).await?.max_record_bytes;
            limits::check_record_size(largest, self.max_record_bytes)?;
        }
        limits::check_put_size(records.len(), bytes)?;
        Ok(bytes)
    }
}

/// The size that limits count, if the record's keys are valid.
pub(crate) fn checked_size(record: &Record) -> Result<usize> {
    limits::check_key(&record.partition_key)?;
    if !record.explicit_hash_key.is_empty() {
        parse_hash_key(&record.explicit_hash_key)?;
    }
    Ok(record.partition_key.len() + record.data.len())
}

pub(crate) fn interrupted() -> Error {
    Error::new(ErrorKind::OutcomeUnknown, "the writer stopped before it had an answer")
}
