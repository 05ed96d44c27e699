//! A writer that runs beside a test, and the check of what it stored.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tristream_client::v1::StoredRecord;
use tristream_client::{Client, Pending, WriterOptions, record};

use super::{eventually, in_time};

const BATCH: usize = 20;
const IN_FLIGHT: usize = 8;
const PAUSE: Duration = Duration::from_millis(15);

/// Writes records 0, 1, 2 and so on, with several requests in flight, and fails at any error.
pub struct Traffic {
    stop: Arc<AtomicBool>,
    acknowledged: Arc<AtomicUsize>,
    task: JoinHandle<Ledger>,
}

/// The sequence number that each record was acknowledged with.
pub struct Ledger(Vec<Bytes>);

impl Traffic {
    pub async fn start(client: &Client, stream: &str) -> Self {
        Self::shaped(client, stream, 0, |number| format!("key-{}", number % 37)).await
    }

    /// Each record is padded to `size` bytes, and has the key that `key_of` gives its number.
    pub async fn shaped(client: &Client, stream: &str, size: usize, key_of: fn(usize) -> String) -> Self {
        let options = WriterOptions { max_requests: IN_FLIGHT, ..WriterOptions::default() };
        let mut writer = client.writer(stream, options).await.unwrap();
        let (stop, acknowledged) = (Arc::new(AtomicBool::new(false)), Arc::new(AtomicUsize::new(0)));
        let (stopping, count) = (stop.clone(), acknowledged.clone());
        let (sent, mut unanswered) = mpsc::channel::<Pending>(IN_FLIGHT);
        let send = async move {
            for first in (0..).step_by(BATCH).take_while(|_| !stopping.load(Ordering::Relaxed)) {
                let padded = |number: usize| format!("{number}{}", " ".repeat(size));
                let records = (first..first + BATCH).map(|number| record(key_of(number), padded(number))).collect();
                sent.send(writer.send(records).await.unwrap()).await.unwrap();
                tokio::time::sleep(PAUSE).await;
            }
        };
        let collect = async move {
            let mut numbers = Vec::new();
            while let Some(pending) = unanswered.recv().await {
                numbers.extend(pending.await.unwrap().into_iter().map(|result| result.sequence_number));
                count.store(numbers.len(), Ordering::Relaxed);
            }
            Ledger(numbers)
        };
        let traffic = Self { stop, acknowledged, task: tokio::spawn(async { tokio::join!(send, collect).1 }) };
        traffic.flows().await;
        traffic
    }

    /// Waits until a request that was sent after this call has been acknowledged.
    pub async fn flows(&self) {
        let goal = self.acknowledged.load(Ordering::Relaxed) + (IN_FLIGHT + 2) * BATCH;
        eventually("more writes are acknowledged", async || {
            assert!(!self.task.is_finished(), "the writer failed");
            self.acknowledged.load(Ordering::Relaxed) >= goal
        })
        .await;
    }

    pub async fn finish(self) -> Ledger {
        self.stop.store(true, Ordering::Relaxed);
        in_time("the writer finishes", self.task).await.unwrap()
    }
}

impl Ledger {
    pub fn count(&self) -> usize {
        self.0.len()
    }

    /// Every record is there once, under the number that it was acknowledged with, and within a
    /// key both the records and their sequence numbers rise.
    #[track_caller]
    pub fn check(&self, records: &[StoredRecord]) {
        let mut latest = HashMap::new();
        for record in records {
            let number: usize = std::str::from_utf8(record.data.trim_ascii_end()).unwrap().parse().unwrap();
            assert_eq!(record.sequence_number, self.0[number], "record {number} is a copy, or has moved");
            if let Some((before, earlier)) = latest.insert(&record.partition_key, (number, &record.sequence_number)) {
                assert!(before < number && earlier < &record.sequence_number, "record {number} came after {before}");
            }
        }
        assert_eq!(records.len(), self.count(), "records are missing");
    }
}
