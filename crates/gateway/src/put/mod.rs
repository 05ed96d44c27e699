//! Puts. A single call and a stream of calls take the same path: a [`session::Session`].

mod admission;
mod pending;
mod pipeline;
mod producers;
mod session;
mod wave;

use std::sync::Arc;

use bytes::Bytes;
use futures::{Stream as AsyncStream, StreamExt};
use tokio::sync::mpsc;
use tristream_model::access::Right;
use tristream_model::batch::RecordView;
use tristream_model::dedup::{Invocation, REMEMBERED_REQUESTS};
use tristream_model::stream::Stream;
use tristream_model::{Error, Result, SequenceNumber, ShardId};

pub(crate) use producers::ProducerPool;

use crate::Gateway;
use session::{Session, Style};

#[derive(Debug, Clone, Default)]
pub struct NewRecord {
    /// May be empty only if the stream spreads its records.
    pub key: Bytes,
    pub data: Bytes,
    pub explicit_hash_key: Option<u128>,
}

impl NewRecord {
    fn view(&self) -> RecordView<'_> {
        RecordView { key: &self.key, data: &self.data, explicit_hash_key: self.explicit_hash_key }
    }
}

/// A caller's own name for a request, which makes its retries safe.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ProducerStamp {
    /// Of version 7, so that it carries its creation time.
    pub id: uuid::Uuid,
    pub counter: u64,
    pub settled_below: u64,
    pub first_sent_ms: Option<u64>,
}

#[derive(Debug, Clone, Default)]
pub struct PutRequest {
    pub stream: String,
    pub records: Vec<NewRecord>,
    pub producer: Option<ProducerStamp>,
    /// Lets an AWS SDK's own retry be recognised.
    pub invocation: Option<Invocation>,
}

/// Why a record is not known to be stored. The records of one batch share it.
#[derive(Debug)]
pub struct Failure {
    pub shard: ShardId,
    pub error: Error,
}

#[derive(Debug)]
pub struct PutResults {
    pub stream: Arc<Stream>,
    /// In the order of the request.
    pub records: Vec<Result<SequenceNumber, Arc<Failure>>>,
    /// The keys and data of those that are stored.
    pub stored_bytes: u64,
}

impl Gateway {
    /// Stores what it can. An `Err` means that this call wrote nothing.
    pub async fn put(&self, request: PutRequest) -> Result<PutResults> {
        let admitted = admission::admit(self, request).await?;
        let mut session = Session::new(self.clone(), Style::OneCall, &admitted);
        session.push(admitted, ()).map_err(|((), error)| error)?;
        loop {
            if let Some(((), results)) = session.step().await {
                return results;
            }
        }
    }

    /// Fails as [`Gateway::put`] would before it writes, and writes nothing.
    pub async fn check_put(&self, request: PutRequest) -> Result<()> {
        self.current_routes(Right::Write, &request.stream, crate::deadline()).await?;
        admission::admit(self, request).await.map(drop)
    }

    /// Stores the requests in order, many at a time, and waits out throttling. The results end
    /// with the first that holds a failure.
    pub fn put_stream(
        &self,
        requests: impl AsyncStream<Item = Result<PutRequest>> + Send + 'static,
    ) -> mpsc::Receiver<Result<PutResults>> {
        let (results, receiver) = mpsc::channel(REMEMBERED_REQUESTS);
        let (gateway, places) = (self.clone(), results.clone());
        // A request's result has its place before the request has any memory, so a caller that
        // does not read its results holds up nobody else.
        let admitted = requests.filter_map(move |request| {
            let (gateway, places) = (gateway.clone(), places.clone());
            async move {
                let place = places.reserve_owned().await.ok()?;
                Some((place, async { admission::admit(&gateway, request?).await }.await))
            }
        });
        let running = pipeline::run(self.clone(), admitted);
        let gateway = self.clone();
        tokio::spawn(async move {
            tokio::select! {
                error = gateway.revoked() => drop(results.send(Err(error)).await),
                () = running => {}
                () = results.closed() => {}
            }
        });
        receiver
    }
}
