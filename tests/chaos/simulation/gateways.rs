//! The door to a simulated cluster. Each call runs in its gateway's process, and goes on there
//! even if the caller stops waiting.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::BoxStream;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::mpsc::Receiver;
use tokio::time::{sleep, timeout};
use tristream_chaos::{Answer, Door, Holding, Member, Page, Record, Stamp, StreamPlan};
use tristream_gateway::{Channel, Entrance, Event, Gateway, NewRecord, ProducerStamp, PutRequest, PutResults};
use tristream_gateway::{CheckpointRequest, GroupEvent, JoinRequest, MemberMessage, ReadRequest, SubscribeRequest};
use tristream_model::batch::Records;
use tristream_model::catalog::{NewStream, StreamChange};
use tristream_model::stream::{Mode, Stream};
use tristream_model::{Error, ErrorKind, NodeId, Position, Result, SequenceNumber, ShardId, Start};
use tristream_node::Cluster;
use tristream_node::messages::{Read, ReadFrom, Refusal, Reply, Request, Target};

use crate::network::Host;
use crate::process::Time;

const PIPELINE_ATTEMPTS: usize = 4;
const PIPELINE_SILENCE: Duration = Duration::from_millis(1_500);

#[derive(Clone)]
pub struct Open {
    pub process: Handle,
    pub cluster: Arc<Cluster>,
    pub entrance: Entrance,
}

pub struct Gateways {
    /// The callers' clock.
    pub time: Time,
    pub open: Mutex<BTreeMap<Host, Open>>,
}

fn no_answer() -> Error {
    Error::new(ErrorKind::OutcomeUnknown, "the gateway has gone")
}

fn request(stream: &str, records: Vec<Record>, producer: Option<ProducerStamp>) -> PutRequest {
    let records = records.into_iter().map(|Record { key, data }| NewRecord { key, data, explicit_hash_key: None });
    PutRequest { stream: stream.into(), records: records.collect(), producer, invocation: None }
}

fn answer(results: Result<PutResults>) -> Answer {
    Ok(results?.records.into_iter().map(|result| result.map_err(|failure| failure.error.clone())).collect())
}

fn page(page: tristream_gateway::Page) -> Page {
    let tristream_gateway::Page { continuation, caught_up, ended, skipped_expired, .. } = page;
    let records = page.records().map(|record| (record.sequence_number, record.buffer.slice_ref(record.data)));
    Page { records: records.collect(), continuation, caught_up, ended, skipped_expired }
}

impl Gateways {
    /// That host's gateway if it is open, and otherwise another.
    fn pick(&self, gateway: usize) -> Result<Open> {
        let open = self.open.lock();
        let picked = open.get(&gateway).or_else(|| open.values().nth(gateway % open.len().max(1)));
        picked.cloned().ok_or_else(|| Error::unavailable("no gateway is open"))
    }

    pub async fn call<T: Send + 'static, F: Future<Output = Result<T>> + Send>(
        &self,
        gateway: usize,
        operation: &'static str,
        call: impl FnOnce(Gateway) -> F + Send + 'static,
    ) -> Result<T> {
        let Open { process, entrance, .. } = self.pick(gateway)?;
        let channel = Channel { confidential: true, may_be_keyless: true, ..Channel::default() };
        let calling = async move { call(entrance.admit(operation, channel, None, |_| Ok(())).await?).await };
        process.spawn(calling).await.unwrap_or_else(|_| Err(no_answer()))
    }

    pub async fn describe(&self, gateway: usize, name: String) -> Result<Arc<Stream>> {
        self.call(gateway, "DescribeStream", |gateway| async move { gateway.describe_stream(&name).await }).await
    }

    /// Reads from the replica in the `zone`-th slot of the shard, and from no other.
    pub async fn read_replica(&self, name: &str, zone: usize, shard: ShardId, start: Start) -> Result<Page> {
        let stream = self.describe(0, name.into()).await?;
        let overview = self.call(0, "DescribeLimits", |gateway| async move { gateway.overview().await }).await?;
        let placed = stream.shard(shard)?;
        let node: NodeId = overview.cluster.seating.members[&placed.placement.slots[zone].seat].node;
        let from = if let Start::At(at) = start { ReadFrom::Gap(at.position) } else { ReadFrom::Oldest };
        let read = Read {
            from,
            not_before_ms: 0,
            owed_from_ms: None,
            max_records: 10_000,
            max_bytes: 1 << 20,
            confirm: true,
            metered: false,
        };
        let target =
            Target { group: placed.group, stream: stream.id, revision: stream.revision, request: Default::default() };
        let Open { process, cluster, .. } = self.pick(0)?;
        let reading = process.spawn(async move { cluster.call(node, Request::Read(target, read)).await });
        let page = match reading.await.map_err(|_| no_answer())? {
            Ok(Reply::Page(page)) => page,
            Err(Refusal::Failed(error)) => return Err(error),
            other => return Err(Error::unavailable(format!("{other:?}"))),
        };
        let mut records = Vec::new();
        for run in page.runs {
            let bytes = run.records.bytes();
            records.extend(Records(&bytes).zip(run.offset..).map(|(record, offset)| {
                (stream.sequence_number(shard, Position::of_record(run.index, offset)), bytes.slice_ref(record.data))
            }));
        }
        let (continuation, caught_up) = (stream.sequence_number(shard, page.next), page.next >= page.tip);
        let (ended, skipped_expired) = (caught_up && page.sealed, page.skipped_expired);
        Ok(Page { records, continuation, caught_up, ended, skipped_expired })
    }
}

impl Door for Gateways {
    fn now_ms(&self) -> u64 {
        self.time.wall_ms()
    }

    async fn create(&self, gateway: usize, stream: &StreamPlan) -> Result<()> {
        let settings = StreamChange {
            mode: Some(stream.limit_scale.map_or(Mode::OnDemand, |_| Mode::Provisioned)),
            retention_seconds: stream.retention.map(|retention| retention.as_secs()),
            limit_scale: stream.limit_scale,
            ..StreamChange::default()
        };
        let new = NewStream { name: stream.name.clone(), shards: Some(stream.shards), settings };
        self.call(gateway, "CreateStream", |gateway| async move { gateway.create_stream(new).await.map(drop) }).await
    }

    async fn set_shard_count(&self, gateway: usize, stream: &str, count: u32) -> Result<()> {
        let name = stream.to_owned();
        let resharding = move |gateway: Gateway| async move { gateway.set_shard_count(&name, count).await.map(drop) };
        self.call(gateway, "SetShardCount", resharding).await
    }

    async fn put(&self, gateway: usize, stream: &str, records: Vec<Record>, stamp: Option<Stamp>) -> Answer {
        let producer = stamp.map(|Stamp { producer: id, counter, first_sent_ms }| ProducerStamp {
            id,
            counter,
            settled_below: counter,
            first_sent_ms: Some(first_sent_ms),
        });
        let request = request(stream, records, producer);
        answer(self.call(gateway, "PutRecords", |gateway| async move { gateway.put(request).await }).await)
    }

    async fn put_pipelined(
        &self,
        gateway: usize,
        stream: &str,
        requests: Vec<Vec<Record>>,
        pause: Duration,
    ) -> Vec<Answer> {
        let (now_ms, random) = (self.now_ms(), std::array::from_fn(|_| fastrand::u8(..)));
        let id = uuid::Builder::from_unix_timestamp_millis(now_ms, &random).into_uuid();
        let mut answers = Vec::new();
        for attempt in 0..PIPELINE_ATTEMPTS {
            let settled_below = answers.len() as u64;
            let stamped = |(records, counter): (&Vec<Record>, u64)| {
                let stamp = ProducerStamp { id, counter, settled_below, first_sent_ms: Some(now_ms) };
                Ok(request(stream, records.clone(), Some(stamp)))
            };
            let rest: Vec<_> = requests.iter().zip(0..).skip(answers.len()).map(stamped).collect();
            if rest.is_empty() {
                break;
            }
            let paced = futures::stream::iter(rest).then(move |request| async move {
                sleep(pause).await;
                request
            });
            let opening =
                self.call(gateway.wrapping_add(attempt), "PutStream", |it| async move { Ok(it.put_stream(paced)) });
            let Ok(Ok(mut results)) = timeout(PIPELINE_SILENCE, opening).await else { continue };
            while let Ok(Some(results)) = timeout(PIPELINE_SILENCE, results.recv()).await
                && let Ok(results) = answer(results)
                && results.iter().all(Result::is_ok)
            {
                answers.push(Ok(results));
            }
        }
        answers
    }

    async fn read(&self, gateway: usize, stream: &str, shard: ShardId, start: Start, max_records: u32) -> Result<Page> {
        let request =
            ReadRequest { stream: stream.into(), shard, start, not_before_ms: 0, max_records, max_bytes: 1 << 20 };
        self.call(gateway, "Read", |gateway| async move { gateway.read(request).await.map(page) }).await
    }

    async fn subscribe(
        &self,
        gateway: usize,
        stream: &str,
        resume: Vec<SequenceNumber>,
    ) -> Result<BoxStream<'static, Result<Page>>> {
        let request =
            SubscribeRequest { stream: stream.into(), shard: None, start: Start::Oldest, resume, stop_at_tip: false };
        let mut events: Receiver<_> =
            self.call(gateway, "Subscribe", |gateway| async move { gateway.subscribe(request).await }).await?;
        let pages =
            futures::stream::poll_fn(move |context| events.poll_recv(context)).filter_map(async |event| match event {
                Ok(Event::Started(_)) => None,
                Ok(Event::Page(next)) => Some(Ok(page(next))),
                Err(error) => Some(Err(error)),
            });
        Ok(pages.boxed())
    }

    async fn consume(&self, gateway: usize, member: Member) -> Result<()> {
        let join = JoinRequest {
            stream: member.stream.clone(),
            group: Member::GROUP.into(),
            member: Some(member.name.clone()),
            start: Some(Start::Oldest),
            lease_ms: member.lease.as_millis() as u32,
            window_pages: None,
            stop_at_tip: false,
        };
        let (messages, mut sent) = tokio::sync::mpsc::channel(64);
        let sent = futures::stream::poll_fn(move |context| sent.poll_recv(context)).map(Ok);
        let mut events =
            self.call(gateway, "Consume", |gateway| async move { gateway.consume(join, sent).await }).await?;
        let (mut holdings, mut shards, mut checkpoints) = (Vec::new(), BTreeMap::new(), Vec::new());
        while let Ok(Some(event)) = timeout(member.lease, events.recv()).await {
            let (shard, release) = match event? {
                GroupEvent::Assigned { shard, epoch, checkpoint, .. } => {
                    shards.insert(shard, holdings.len());
                    holdings.push(member.assigned(shard, epoch, checkpoint));
                    continue;
                }
                GroupEvent::Page(next) => {
                    let (shard, next) = (next.shard, page(next));
                    holdings[shards[&shard]].page(&next);
                    (shard, next.ended)
                }
                GroupEvent::Revoked { shard, .. } => (shard, true),
                GroupEvent::Checkpointed { id, outcome, .. } => {
                    let (holding, through): (usize, _) = checkpoints[id as usize];
                    match outcome {
                        Ok(()) => holdings[holding].stored(through),
                        Err(error) if error.kind == ErrorKind::Fenced => {}
                        Err(error) => return Err(error),
                    }
                    continue;
                }
                _ => {
                    let _ = messages.try_send(MemberMessage::Heartbeat);
                    continue;
                }
            };
            let (id, Holding { epoch, processed: through, .. }) = (checkpoints.len() as u64, &holdings[shards[&shard]]);
            let (epoch, through, state) = (*epoch, *through, Default::default());
            checkpoints.push((shards[&shard], through));
            let checkpoint = CheckpointRequest { id, shard, epoch, through, inner: None, state, release };
            let _ = timeout(member.lease, messages.send(MemberMessage::Checkpoint(checkpoint))).await;
        }
        Ok(())
    }
}
