//! What is measured, and of what. The history stores these enums, so new variants go at the end.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// Says what a subject's `name` and `part` are.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Kind {
    Stream,
    /// A stream, and a shard's id.
    Shard,
    /// A stream, and `PutRecord`, `PutRecords` or `GetRecords`.
    Call,
    /// A stream, and a registered consumer.
    Consumer,
    /// A stream, and a consumer group or a KCL application.
    Group,
    /// A stream, and a trigger's id.
    Trigger,
    Delivery,
    /// A delivery stream, and `PutRecord` or `PutRecordBatch`.
    DeliveryCall,
    /// A delivery stream, and `source`, `transform`, `query`, `conversion`, `backup` or a destination's label.
    DeliveryStep,
    /// A SQL application's own stream, and its name.
    Application,
    /// No name, and `grpc`, `aws` or `http`.
    Door,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Subject {
    pub kind: Kind,
    /// What a key's grants are matched against.
    pub name: Arc<str>,
    pub part: Arc<str>,
}

impl Subject {
    pub fn new(kind: Kind, name: &str, part: &str) -> Self {
        Self { kind, name: name.into(), part: part.into() }
    }

    pub fn stream(name: &str) -> Self {
        Self::new(Kind::Stream, name, "")
    }

    pub fn delivery(name: &str) -> Self {
        Self::new(Kind::Delivery, name, "")
    }
}

/// Bytes are those of keys and data.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Metric {
    /// What was stored. A retry that is recognised does not count again.
    IncomingBytes,
    IncomingRecords,
    OutgoingBytes,
    OutgoingRecords,
    /// Records that were refused, or made to wait.
    WritesThrottled,
    /// Calls that were refused.
    ReadsThrottled,
    /// Each record in units of 25 KiB, rounded up.
    PayloadUnits,
    /// Each record in units of 1 KiB, rounded up.
    KibUnits,
    /// Records in a sample of aggregates whose keys belong to another shard.
    MisroutedRecords,

    /// What a call or a step got through.
    Bytes,
    Records,
    FailedBytes,
    FailedRecords,
    OfferedRecords,
    Requests,
    /// 1 or 0 for each attempt.
    Success,
    /// In microseconds, with a histogram.
    Latency,
    /// How many milliseconds old the newest record of a page was, if newer ones follow it.
    ReadLag,
    /// How many milliseconds the oldest unprocessed record has waited.
    Backlog,
    /// Failures after which work paused and tried again.
    Setbacks,
    /// 1 or 0 for each look.
    HeldUp,
    Objects,
    Partitions,
    PartitionsExceeded,
    /// 1 or 0 for each attempt to subscribe.
    Subscribed,
    SubscriptionsRefused,
    /// Requests that were refused for lack of a key or of a right.
    Denied,
    /// Requests that failed through no fault of the caller.
    Faults,
}

/// What enhanced monitoring can keep for each shard, by AWS's names.
pub const SHARD_METRICS: [(&str, Metric); 7] = [
    ("IncomingBytes", Metric::IncomingBytes),
    ("IncomingRecords", Metric::IncomingRecords),
    ("OutgoingBytes", Metric::OutgoingBytes),
    ("OutgoingRecords", Metric::OutgoingRecords),
    ("WriteProvisionedThroughputExceeded", Metric::WritesThrottled),
    ("ReadProvisionedThroughputExceeded", Metric::ReadsThrottled),
    ("IteratorAgeMilliseconds", Metric::ReadLag),
];

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Series {
    pub subject: Subject,
    pub metric: Metric,
}
