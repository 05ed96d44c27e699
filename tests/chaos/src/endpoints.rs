//! The door to a real cluster, through the Rust client.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use bytes::Bytes;
use futures::StreamExt;
use futures::stream::{BoxStream, FuturesUnordered};
use tristream_client::{
    Client, Credentials, GroupOptions, Lease, LeaseEvent, Place, ReadOptions, SubscribeOptions, WriterOptions, v1,
};
use tristream_model::{Error, ErrorKind, Result, SequenceNumber, ShardId, Start};

use crate::Holding;
use crate::door::{Answer, Door, Member, Page, Record, Stamp, StreamPlan};

pub struct Endpoints {
    /// Each knows one gateway, and makes one attempt.
    single: Vec<Client>,
    /// Each begins at one gateway, and fails over.
    patient: Vec<Client>,
}

impl Endpoints {
    /// Every endpoint must be up.
    pub async fn connect(endpoints: &[String], credentials: &Credentials) -> Result<Self> {
        let (mut single, mut patient) = (Vec::new(), Vec::new());
        for (first, endpoint) in endpoints.iter().enumerate() {
            single.push(Client::connect_with([endpoint], credentials).await?.with_patience(Duration::ZERO));
            let in_turn = endpoints[first..].iter().chain(&endpoints[..first]);
            patient.push(Client::connect_with(in_turn, credentials).await?);
        }
        Ok(Self { single, patient })
    }

    fn single(&self, gateway: usize) -> &Client {
        &self.single[gateway % self.single.len()]
    }

    fn patient(&self, gateway: usize) -> &Client {
        &self.patient[gateway % self.patient.len()]
    }
}

fn encode(records: Vec<Record>) -> Vec<v1::Record> {
    records.into_iter().map(|record| tristream_client::record(record.key, record.data)).collect()
}

fn decode_results(results: Vec<v1::PutResult>) -> Vec<Result<SequenceNumber>> {
    let decode = |result: v1::PutResult| match result.error {
        Some(error) => Err(Error::from(&*error)),
        None => SequenceNumber::parse(&result.sequence_number),
    };
    results.into_iter().map(decode).collect()
}

fn decode_page(page: v1::Page) -> Result<Page> {
    let decode = |record: v1::StoredRecord| Ok((SequenceNumber::parse(&record.sequence_number)?, record.data));
    Ok(Page {
        records: page.records.into_iter().map(decode).collect::<Result<_>>()?,
        continuation: page.continuation.parse()?,
        caught_up: page.caught_up,
        ended: page.shard_ended,
        skipped_expired: page.skipped_expired,
    })
}

impl Door for Endpoints {
    fn now_ms(&self) -> u64 {
        SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_millis() as u64)
    }

    async fn create(&self, gateway: usize, stream: &StreamPlan) -> Result<()> {
        let request = v1::CreateStreamRequest {
            name: stream.name.clone(),
            shards: Some(stream.shards),
            mode: stream.limit_scale.map_or(v1::StreamMode::OnDemand, |_| v1::StreamMode::Provisioned).into(),
            retention_seconds: Some(stream.retention.map_or(30 * 86_400, |retention| retention.as_secs())),
            limit_scale: stream.limit_scale,
            ..Default::default()
        };
        self.patient(gateway).create_stream(request).await.map(drop)
    }

    async fn set_shard_count(&self, gateway: usize, stream: &str, count: u32) -> Result<()> {
        self.single(gateway).set_shard_count(stream, count).await.map(drop)
    }

    async fn put(&self, gateway: usize, stream: &str, records: Vec<Record>, stamp: Option<Stamp>) -> Answer {
        let client = self.single(gateway);
        let response = match stamp {
            None => client.put_records(stream, encode(records)).await?,
            Some(Stamp { producer, counter, first_sent_ms }) => {
                let stamp =
                    v1::ProducerStamp { id: producer.to_string(), counter, settled_below: counter, first_sent_ms };
                client.put_stamped(stream, encode(records), stamp).await?
            }
        };
        Ok(decode_results(response.results))
    }

    async fn put_pipelined(
        &self,
        gateway: usize,
        stream: &str,
        requests: Vec<Vec<Record>>,
        pause: Duration,
    ) -> Vec<Answer> {
        let mut writer = match self.patient(gateway).writer(stream, WriterOptions::default()).await {
            Ok(writer) => writer,
            Err(error) => return vec![Err(error); requests.len()],
        };
        let (mut sent, mut answers) = (Vec::new(), Vec::new());
        for records in requests {
            sent.extend(writer.send(encode(records)).await);
            tokio::time::sleep(pause).await;
        }
        for pending in sent {
            // After a writer's error, any part of the rest may be stored.
            let results = pending.await.map_err(|error| Error { kind: ErrorKind::OutcomeUnknown, ..error });
            answers.push(results.map(decode_results));
        }
        answers
    }

    async fn read(&self, gateway: usize, stream: &str, shard: ShardId, start: Start, max_records: u32) -> Result<Page> {
        decode_page(self.single(gateway).read(stream, shard, start, ReadOptions { max_records, max_bytes: 0 }).await?)
    }

    async fn subscribe(
        &self,
        gateway: usize,
        stream: &str,
        resume: Vec<SequenceNumber>,
    ) -> Result<BoxStream<'static, Result<Page>>> {
        let options = SubscribeOptions { resume, ..SubscribeOptions::default() };
        let subscription = self.patient(gateway).subscribe(stream, options).await?;
        let pages = futures::stream::unfold(subscription, async |mut subscription| {
            Some((subscription.next().await.transpose()?.and_then(decode_page), subscription))
        });
        Ok(pages.boxed())
    }

    async fn consume(&self, gateway: usize, member: Member) -> Result<()> {
        let options = GroupOptions { member: Some(member.name.clone()), lease: member.lease, ..Default::default() };
        let mut membership = self.patient(gateway).join(&member.stream, Member::GROUP, &options);
        let mut shards = FuturesUnordered::new();
        loop {
            tokio::select! {
                lease = membership.next() => {
                    let Some(lease) = lease? else { return Ok(()) };
                    shards.push(hold(member.assigned(lease.shard, lease.epoch, lease.checkpoint), lease));
                }
                Some(held) = shards.next() => match held {
                    Err(error) if error.kind != ErrorKind::Fenced && !error.kind.is_transient() => return Err(error),
                    _ => {}
                },
            }
        }
    }
}

async fn hold(mut holding: Holding, mut lease: Lease) -> Result<()> {
    loop {
        let page = match lease.next().await {
            LeaseEvent::Lost => return Ok(()),
            LeaseEvent::HandOver => break,
            LeaseEvent::Page(page) => decode_page(page)?,
        };
        holding.page(&page);
        if page.ended {
            break;
        } else if !page.records.is_empty() {
            lease.checkpoint(Place { through: page.continuation, inner: None }, Bytes::new()).await?;
            holding.stored(holding.processed);
        }
    }
    lease.release(holding.processed.map(|through| Place { through, inner: None }), Bytes::new()).await?;
    holding.stored(holding.processed);
    Ok(())
}
