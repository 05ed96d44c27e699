//! What a put or a read adds to its stream's counters.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use tristream_metrics::{Kind, Meter, Meters, Metric, Subject};
use tristream_model::stream::Stream;
use tristream_model::{ErrorKind, Result, ShardId};

use crate::{Gateway, Page, PutResults};

/// Each meter is looked up once for each revision of the stream.
pub(crate) struct StreamMeters {
    all: Arc<Meters>,
    stream: Arc<Stream>,
    whole: OnceLock<Meter>,
    put_record: OnceLock<Meter>,
    put_records: OnceLock<Meter>,
    get_records: OnceLock<Meter>,
}

impl StreamMeters {
    pub fn new(all: Arc<Meters>, stream: Arc<Stream>) -> Self {
        let [whole, put_record, put_records, get_records] = Default::default();
        Self { all, stream, whole, put_record, put_records, get_records }
    }

    /// Each request of a streaming call counts as one PutRecords.
    pub fn put(&self, operation: &str, offered: usize, took: Duration, outcome: &Result<PutResults>) {
        let samples = put_samples(offered, took, outcome);
        match operation {
            "PutRecord" => self.call(&self.put_record, operation),
            _ => self.call(&self.put_records, "PutRecords"),
        }
        .record(&samples);
        // So that the average is the share of throttling, and an alarm has data while all is well.
        if samples.contains(&(Metric::WritesThrottled, 0)) {
            self.whole().record(&[(Metric::WritesThrottled, 0)]);
        }
    }

    pub fn writes_throttled(&self, shard: ShardId, records: usize) {
        self.of_shard(shard, &[(Metric::WritesThrottled, records as u64)]);
    }

    pub fn poll(&self, shard: ShardId, took: Duration, outcome: &Result<Page>) {
        let call = self.call(&self.get_records, "GetRecords");
        match outcome {
            Ok(page) => {
                call.record(&[
                    (Metric::Success, 1),
                    (Metric::Latency, took.as_micros() as u64),
                    (Metric::Bytes, page.bytes),
                    (Metric::Records, page.len() as u64),
                    (Metric::ReadLag, page.lag_ms),
                ]);
                self.of_shard(shard, &[(Metric::ReadsThrottled, 0)]);
                self.page(page);
            }
            Err(error) if error.kind == ErrorKind::Throttled => {
                call.record(&[(Metric::Success, 0)]);
                self.of_shard(shard, &[(Metric::ReadsThrottled, 1)]);
            }
            Err(_) => call.record(&[(Metric::Success, 0)]),
        }
    }

    /// For every page that a caller is given, polled or pushed.
    pub fn page(&self, page: &Page) {
        let (bytes, records) = ((Metric::OutgoingBytes, page.bytes), (Metric::OutgoingRecords, page.len() as u64));
        self.of_shard(page.shard, &[bytes, records, (Metric::ReadLag, page.lag_ms)]);
    }

    fn of_shard(&self, shard: ShardId, samples: &[(Metric, u64)]) {
        self.whole().record(samples);
        self.all.record_shard(&self.stream.name, shard, &self.stream.shard_metrics, samples);
    }

    fn whole(&self) -> &Meter {
        self.whole.get_or_init(|| self.all.of(Subject::stream(&self.stream.name)))
    }

    fn call<'a>(&self, meter: &'a OnceLock<Meter>, operation: &str) -> &'a Meter {
        meter.get_or_init(|| self.all.of(Subject::new(Kind::Call, &self.stream.name, operation)))
    }
}

/// As at AWS, a call has succeeded if it stored any record, and throttled records do not count as failed.
pub(crate) fn put_samples(offered: usize, took: Duration, outcome: &Result<PutResults>) -> [(Metric, u64); 7] {
    let (mut stored, mut throttled) = (0, 0);
    for result in outcome.iter().flat_map(|results| &results.records) {
        match result {
            Ok(_) => stored += 1,
            Err(failure) => throttled += u64::from(failure.error.kind == ErrorKind::Throttled),
        }
    }
    [
        (Metric::Success, u64::from(stored > 0)),
        (Metric::Latency, took.as_micros() as u64),
        (Metric::Bytes, outcome.as_ref().map_or(0, |results| results.stored_bytes)),
        (Metric::OfferedRecords, offered as u64),
        (Metric::Records, stored),
        (Metric::WritesThrottled, throttled),
        (Metric::FailedRecords, offered as u64 - stored - throttled),
    ]
}

impl Gateway {
    /// For a registered consumer, whose subscriptions only the AWS door knows from others.
    pub fn consumer_meter(&self, stream: &Stream, consumer: &str) -> Meter {
        self.shared.cluster.meters.of(Subject::new(Kind::Consumer, &stream.name, consumer))
    }
}
