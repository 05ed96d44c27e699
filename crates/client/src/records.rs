//! Calls that put or read records one request at a time.

use bytes::Bytes;
use tristream_model::{Error, ErrorKind, Result, ShardId, Start};
use tristream_proto::v1::{self, Page, ProducerStamp, PutRecordsResponse, PutResult, Record, start::At};

use crate::Client;
use crate::gateways::Effect;
use crate::stamps::Stamper;

const MAX_IDLE_PRODUCERS: usize = 1024;

/// A record whose key picks its shard.
pub fn record(partition_key: impl Into<Bytes>, data: impl Into<Bytes>) -> Record {
    Record { partition_key: partition_key.into(), data: data.into(), explicit_hash_key: String::new() }
}

/// Bounds on one page. Zero leaves a bound to the server: 10,000 records and 1 MiB.
#[derive(Debug, Clone, Copy, Default)]
pub struct ReadOptions {
    pub max_records: u32,
    pub max_bytes: u32,
}

impl Client {
    /// Stores one record, exactly once.
    pub async fn put_record(&self, stream: &str, record: Record) -> Result<PutResult> {
        let mut producer = self.take_producer();
        let request =
            v1::PutRecordRequest { stream: stream.to_owned(), record: Some(record), producer: Some(producer.stamp(0)) };
        let result = self
            .call(Effect::Writes, request, |mut stub, request| async move { stub.put_record(request).await })
            .await?;
        self.give_back(producer);
        Ok(result)
    }

    /// Stores up to 500 records, each exactly once. Records that are refused for the moment are
    /// sent again until patience ends, and then keep their errors in the response.
    pub async fn put_records(&self, stream: &str, records: Vec<Record>) -> Result<PutRecordsResponse> {
        let mut producer = self.take_producer();
        let response = self.put_stamped(stream, records, producer.stamp(0)).await?;
        if response.failed == 0 {
            self.give_back(producer);
        }
        Ok(response)
    }

    /// Like [`Self::put_records`], for a caller that keeps its own producer id and counter.
    pub async fn put_stamped(
        &self,
        stream: &str,
        records: Vec<Record>,
        stamp: ProducerStamp,
    ) -> Result<PutRecordsResponse> {
        let request = v1::PutRecordsRequest { stream: stream.to_owned(), records, producer: Some(stamp) };
        let mut retry = self.retry();
        let mut partial = None;
        loop {
            let request = request.clone();
            let error =
                match self.attempt(Effect::Writes, |mut stub| async move { stub.put_records(request).await }).await {
                    Ok(response) => match first_error(&response) {
                        None => return Ok(response),
                        Some(error) => {
                            partial = Some(response);
                            error
                        }
                    },
                    Err(error) => error,
                };
            if let Err(error) = retry.wait(error).await {
                let mut response = partial.ok_or_else(|| error.clone())?;
                if retry.is_uncertain() {
                    let unknown = v1::Error::from(&Error { kind: ErrorKind::OutcomeUnknown, ..error });
                    let failures = response.results.iter_mut().filter_map(|result| result.error.as_deref_mut());
                    failures.for_each(|failure| failure.clone_from(&unknown));
                }
                return Ok(response);
            }
        }
    }

    /// Makes an id for [`Self::put_stamped`].
    pub async fn new_producer(&self) -> Result<String> {
        let request = v1::NewProducerRequest {};
        let reply =
            self.call(Effect::Reads, request, |mut stub, request| async move { stub.new_producer(request).await });
        Ok(reply.await?.producer_id)
    }

    /// Reads one page of one shard. It sees every write acknowledged before the call.
    pub async fn read(&self, stream: &str, shard: ShardId, start: Start, options: ReadOptions) -> Result<Page> {
        let request = v1::ReadRequest {
            stream: stream.to_owned(),
            shard_id: shard.to_string(),
            start: Some(encode_start(start)),
            max_records: options.max_records,
            max_bytes: options.max_bytes,
        };
        self.call(Effect::Reads, request, |mut stub, request| async move { stub.read(request).await }).await
    }

    pub(crate) fn take_producer(&self) -> Stamper {
        self.idle_producers.lock().pop().unwrap_or_else(Stamper::new)
    }

    pub(crate) fn give_back(&self, producer: Stamper) {
        let mut idle = self.idle_producers.lock();
        if idle.len() < MAX_IDLE_PRODUCERS {
            idle.push(producer);
        }
    }
}

pub(crate) fn first_error(response: &PutRecordsResponse) -> Option<Error> {
    response.results.iter().find_map(|result| result.error.as_deref()).map(Error::from)
}

pub(crate) fn encode_start(start: Start) -> v1::Start {
    let at = match start {
        Start::Oldest => At::Oldest(true),
        Start::Latest => At::Latest(true),
        Start::At(number) => At::AtSequenceNumber(number.to_string()),
        Start::After(number) => At::AfterSequenceNumber(number.to_string()),
        Start::Time(ms) => At::TimeMs(ms),
    };
    v1::Start { at: Some(at) }
}
