//! Stamps that make puts safe to repeat.

use std::time::{SystemTime, UNIX_EPOCH};

use tristream_proto::v1::ProducerStamp;
use uuid::Uuid;

#[derive(Debug)]
pub(crate) struct Stamper {
    id: String,
    next_counter: u64,
}

impl Stamper {
    pub fn new() -> Self {
        Self { id: Uuid::now_v7().to_string(), next_counter: 1 }
    }

    /// The stamp for a new request, sent while the `unanswered` ones just before it may be sent again.
    pub fn stamp(&mut self, unanswered: usize) -> ProducerStamp {
        let counter = self.next_counter;
        self.next_counter += 1;
        let first_sent_ms = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as u64;
        ProducerStamp { id: self.id.clone(), counter, settled_below: counter - unanswered as u64, first_sent_ms }
    }
}
