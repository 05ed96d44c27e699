//! Takes records one at a time, from any number of tasks, and stores them in batches.

mod aggregation;
mod buffer;
mod receipt;

use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;
use tristream_model::limits::{self, MAX_BYTES_PER_PUT, MAX_RECORDS_PER_PUT, MIB};
use tristream_model::{Error, Result};
use tristream_proto::v1::Record;

use crate::writer::checked_size;
use crate::{Client, Writer, WriterOptions};
pub use aggregation::pack;
use buffer::{Batch, Buffer, Next};
use receipt::Sent;
pub use receipt::{Receipt, Stored};

/// Aggregates grow with the number of records that are gathered at a time.
const RECORDS_PER_AGGREGATED_BATCH: usize = 10_000;

#[derive(Debug, Clone, Copy)]
pub struct ProducerOptions {
    /// How long a record may wait for others to share its request. Up to an hour.
    pub linger: Duration,
    /// A batch goes at once when it has this much of data and keys. Up to 5 MiB.
    pub batch_bytes: usize,
    /// Packs a batch's records that have the same hash key into aggregates of the KPL's format. A
    /// provisioned shard counts each as one record. Readers must unpack them.
    pub aggregate: bool,
    /// Beyond this, the producer holds six batches at most.
    pub in_flight: WriterOptions,
}

impl Default for ProducerOptions {
    fn default() -> Self {
        Self {
            linger: Duration::from_millis(5),
            batch_bytes: MIB,
            aggregate: false,
            in_flight: WriterOptions::default(),
        }
    }
}

/// Stores each record exactly once, and each key's records in the order in which they were put.
///
/// Clones share one buffer. It retries as a [`Writer`] does, and stops when that does: every receipt
/// that is still open, and every later call, then has the error. When the last clone is dropped, what
/// is buffered is still sent, for as long as the runtime lives.
///
/// ```no_run
/// # use tristream_client::{Client, ProducerOptions, record};
/// # async fn example(client: Client) -> tristream_client::Result<()> {
/// let producer = client.producer("orders", ProducerOptions::default()).await?;
/// let receipt = producer.put(record("customer-7", "paid")).await?;
/// println!("stored in {}", receipt.await?.shard);
/// producer.close().await
/// # }
/// ```
#[derive(Debug, Clone)]
pub struct Producer(Arc<Handle>);

#[derive(Debug)]
struct Handle {
    client: Client,
    stream: String,
    max_record_bytes: AtomicU32,
    shared: Arc<Shared>,
}

/// What the callers share with the task that sends.
#[derive(Debug)]
struct Shared {
    buffer: Mutex<Buffer>,
    work: Notify,
    room: Notify,
    failure: Arc<OnceLock<Error>>,
}

impl Client {
    /// Fails if the stream does not exist.
    pub async fn producer(&self, stream: &str, options: ProducerOptions) -> Result<Producer> {
        limits::check_range("the linger in seconds", options.linger.as_secs_f64(), 0.0..=3600.0)?;
        // Half a request's limit, which leaves room for what aggregation adds.
        limits::check_range("the bytes in a batch", options.batch_bytes, 1..=MAX_BYTES_PER_PUT / 2)?;
        let writer = self.writer(stream, options.in_flight).await?;
        let max_records = if options.aggregate { RECORDS_PER_AGGREGATED_BATCH } else { MAX_RECORDS_PER_PUT };
        let shared = Arc::new(Shared {
            buffer: Mutex::new(Buffer::new(max_records, options.batch_bytes, options.linger)),
            work: Notify::new(),
            room: Notify::new(),
            failure: writer.failure(),
        });
        let max_record_bytes = writer.max_record_bytes().into();
        tokio::spawn(send_batches(shared.clone(), writer, options.aggregate));
        Ok(Producer(Arc::new(Handle { client: self.clone(), stream: stream.to_owned(), max_record_bytes, shared })))
    }
}

impl Producer {
    /// Buffers the record, waiting only while the buffer is full. A bad record is refused here, and
    /// the producer goes on working. If this fails or is cancelled, the record was not taken.
    pub async fn put(&self, mut record: Record) -> Result<Receipt> {
        let (shared, size) = (&*self.0.shared, checked_size(&record)?);
        if size > self.0.max_record_bytes.load(Ordering::Relaxed) as usize {
            Box::pin(self.check_against_current_limit(size)).await?;
        }
        // A caller that never has to wait would keep the sending task off its thread.
        tokio::task::coop::consume_budget().await;
        let mut room = None;
        loop {
            match shared.offer(record, size)? {
                Ok(receipt) => return Ok(receipt),
                Err(refused) => record = refused,
            }
            // Listening begins before the offer that is waited on, so that no wake-up falls between.
            match room.take() {
                None => room = Some(shared.room.notified()),
                Some(room) => room.await,
            }
        }
    }

    /// Sends what is buffered, and waits until every record that was put before this call is stored.
    pub async fn flush(&self) -> Result<()> {
        let newest = self.0.shared.buffer.lock().flush();
        self.0.shared.work.notify_one();
        match newest {
            Some(outcome) => outcome.await.map(drop),
            None => Ok(()),
        }
    }

    /// Flushes, and refuses later records, those of clones too.
    pub async fn close(&self) -> Result<()> {
        self.0.shared.close();
        self.flush().await
    }

    async fn check_against_current_limit(&self, size: usize) -> Result<()> {
        let limit = self.0.client.describe_stream(&self.0.stream).await?.max_record_bytes;
        self.0.max_record_bytes.store(limit, Ordering::Relaxed);
        limits::check_record_size(size, limit)
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        self.shared.close();
    }
}

impl Shared {
    /// Gives the record back if there is no room for it.
    fn offer(&self, record: Record, size: usize) -> Result<Result<Receipt, Record>> {
        if let Some(error) = self.failure.get() {
            return Err(error.clone());
        }
        let mut buffer = self.buffer.lock();
        if buffer.is_closed() {
            return Err(Error::invalid("the producer is closed; the record was not taken"));
        }
        Ok(buffer.push(record, size, Instant::now).map(|(receipt, is_news)| {
            if is_news {
                self.work.notify_one();
            }
            receipt
        }))
    }

    fn close(&self) {
        self.buffer.lock().close();
        self.work.notify_one();
        self.room.notify_waiters();
    }
}

async fn send_batches(shared: Arc<Shared>, mut writer: Writer, aggregate: bool) {
    loop {
        let next = shared.buffer.lock().next(Instant::now());
        match next {
            Next::Send(Batch { records, sent, .. }) => {
                shared.room.notify_waiters();
                let outcome = match shared.failure.get() {
                    Some(error) => Err(error.clone()),
                    None => send(&mut writer, records, aggregate).await,
                };
                // Any refusal stops the producer, or later records would overtake the refused ones.
                let _ = sent.send(outcome.inspect_err(|error| drop(shared.failure.set(error.clone()))));
            }
            Next::WaitUntil(due) => drop(tokio::time::timeout_at(due, shared.work.notified()).await),
            Next::Wait => shared.work.notified().await,
            Next::End => return,
        }
    }
}

async fn send(writer: &mut Writer, records: Vec<Record>, aggregate: bool) -> Result<Sent> {
    if !aggregate {
        return Ok(Sent { requests: vec![writer.send(records).await?], places: None });
    }
    let (records, places) = aggregation::aggregate(records);
    let (mut records, mut requests) = (records.into_iter(), Vec::new());
    while records.len() > 0 {
        requests.push(writer.send(records.by_ref().take(MAX_RECORDS_PER_PUT).collect()).await?);
    }
    Ok(Sent { requests, places: Some(places) })
}
