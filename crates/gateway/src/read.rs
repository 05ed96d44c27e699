//! Reads a page of one shard, from a nearby replica where that is allowed.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tokio::time::{Instant, timeout_at};
use tristream_model::access::Right;
use tristream_model::batch::Records;
use tristream_model::hash::HashRange;
use tristream_model::limits::{MAX_BYTES_PER_READ, MAX_RECORDS_PER_READ, check_range};
use tristream_model::stream::{Shard, Stream};
use tristream_model::{Error, Position, Result, SequenceNumber, ShardId, Start, aggregate};
use tristream_node::Backoff;
use tristream_node::messages::{self, Read, ReadFrom, Refusal, Reply, Request, Target};

use crate::directory::Routes;
use crate::{Gateway, deadline, unavailable};

/// A client's clock may be this far ahead when it asks for "from now on".
const MAX_TIME_LEAD_MS: u64 = 60_000;
/// After the nearby replica has failed a reader, the leader serves it for this long.
const LEADER_DETOUR: Duration = Duration::from_secs(2);

#[derive(Debug, Clone)]
pub struct ReadRequest {
    pub stream: String,
    pub shard: ShardId,
    pub start: Start,
    /// Leave out records that arrived before this time, as [`Start::Time`] does.
    pub not_before_ms: u64,
    /// With 0 nothing is read or charged, and the page only says where the read would begin.
    pub max_records: u32,
    /// A larger record still comes, alone.
    pub max_bytes: u32,
}

#[derive(Debug)]
pub struct Page {
    pub stream: Arc<Stream>,
    pub shard: ShardId,
    /// The gap after the last record, where "at" and "after" mean the same.
    pub continuation: SequenceNumber,
    /// 0 if no newer record is known.
    pub lag_ms: u64,
    /// No write that was acknowledged before the read began lies beyond this page.
    pub caught_up: bool,
    /// Set if that was confirmed with the shard's leader: the time just before.
    pub confirmed_ms: Option<u64>,
    /// The shard is closed and wholly read.
    pub ended: bool,
    pub skipped_expired: bool,
    /// Of the records' keys and data.
    pub bytes: u64,
    pub(crate) tip: Position,
    pub(crate) runs: Vec<(messages::Run, Bytes)>,
}

#[derive(Debug, Clone, Copy)]
pub struct StoredRecord<'a> {
    pub sequence_number: SequenceNumber,
    pub arrival_ms: u64,
    /// Whether it is encrypted on disk.
    pub encrypted: bool,
    /// UTF-8.
    pub key: &'a [u8],
    pub data: &'a [u8],
    /// What `key` and `data` lie in, for [`Bytes::slice_ref`].
    pub buffer: &'a Bytes,
}

impl Page {
    pub fn len(&self) -> usize {
        self.runs.iter().map(|(run, _)| run.count as usize).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.runs.is_empty()
    }

    /// A little more than the size of the records' keys and data.
    pub fn encoded_bytes(&self) -> usize {
        self.runs.iter().map(|(_, bytes)| bytes.len()).sum()
    }

    pub fn records(&self) -> impl Iterator<Item = StoredRecord<'_>> {
        self.runs.iter().flat_map(move |(run, buffer)| {
            Records(buffer).zip(run.offset..).map(move |(record, offset)| StoredRecord {
                sequence_number: self.stream.sequence_number(self.shard, Position::of_record(run.index, offset)),
                arrival_ms: run.time_ms,
                encrypted: run.encrypted,
                key: record.key,
                data: record.data,
                buffer,
            })
        })
    }

    /// The shard's range, if it came from a resharding and the page may hold aggregates.
    pub fn resharded_range(&self) -> Option<HashRange> {
        let shard = self.stream.find_shard(self.shard).filter(|shard| !shard.parents.is_empty())?;
        self.records().any(|record| aggregate::may_be_one(record.data)).then_some(shard.range)
    }

    /// Where to go on once the shard has ended.
    pub fn children(&self) -> impl Iterator<Item = &Shard> {
        self.ended.then(|| self.stream.children(self.shard)).into_iter().flatten()
    }
}

/// A reader's hold on one shard.
pub(crate) struct ShardReader {
    gateway: Gateway,
    pub routes: Arc<Routes>,
    pub shard: ShardId,
    pub from: ReadFrom,
    pub not_before_ms: u64,
    /// See [`Read::owed_from_ms`].
    pub owed_from_ms: Option<u64>,
    /// Records have expired unread, and no page that was passed on has said so yet.
    pub untold_gap: bool,
    /// Whether the reader has shown which stream of that name it means.
    pub pinned: bool,
    detour_until: Option<Instant>,
}

impl Gateway {
    /// Sees every write that was acknowledged before the call.
    pub async fn read(&self, request: ReadRequest) -> Result<Page> {
        check_range("the number of records", request.max_records, 0..=MAX_RECORDS_PER_READ)?;
        check_range("the number of bytes", request.max_bytes, 1..=MAX_BYTES_PER_READ)?;
        let mut reader = ShardReader::open(self, &request.stream, request.shard, request.start).await?;
        reader.not_before_ms = reader.not_before_ms.max(request.not_before_ms);
        let (is_poll, began) = (request.max_records > 0, Instant::now());
        let outcome = reader.page(request.max_records, request.max_bytes, true, is_poll).await;
        if is_poll {
            reader.routes.meters.poll(request.shard, began.elapsed(), &outcome);
        }
        outcome
    }
}

impl ShardReader {
    pub async fn open(gateway: &Gateway, stream: &str, shard: ShardId, start: Start) -> Result<Self> {
        match Self::new(gateway, gateway.cached_routes(Right::Read, stream, deadline()).await?, shard, start) {
            Ok(reader) => Ok(reader),
            Err(_) => Self::new(gateway, gateway.current_routes(Right::Read, stream, deadline()).await?, shard, start),
        }
    }

    pub fn new(gateway: &Gateway, routes: Arc<Routes>, shard: ShardId, start: Start) -> Result<Self> {
        let (from, not_before_ms) = match start {
            Start::Oldest => (ReadFrom::Oldest, 0),
            Start::Latest => (ReadFrom::Latest, 0),
            Start::At(number) => (ReadFrom::Gap(routes.stream.position_in(shard, number)?.gap_before()), 0),
            Start::After(number) => (ReadFrom::Gap(routes.stream.position_in(shard, number)?.gap_after()), 0),
            Start::Time(ms) if ms > gateway.now_ms() + MAX_TIME_LEAD_MS => {
                let error = Error::invalid(format!("the start time, {ms} ms since 1970, lies in the future"));
                return Err(gateway.shared.cluster.blame_clock(error));
            }
            Start::Time(ms) => (ReadFrom::Oldest, ms),
        };
        routes.shard(shard)?;
        let pinned = matches!(from, ReadFrom::Gap(_));
        let (gateway, owed_from_ms) = (gateway.clone(), None);
        Ok(Self {
            gateway,
            routes,
            shard,
            from,
            not_before_ms,
            owed_from_ms,
            untold_gap: false,
            pinned,
            detour_until: None,
        })
    }

    /// Reads the next page and moves past it.
    pub async fn page(&mut self, max_records: u32, max_bytes: u32, confirm: bool, metered: bool) -> Result<Page> {
        let Self { from, not_before_ms, owed_from_ms, .. } = *self;
        let read = Read { from, not_before_ms, owed_from_ms, max_records, max_bytes, confirm, metered };
        let (deadline, asked_ms) = (deadline(), confirm.then(|| self.gateway.now_ms()));
        let page = match self.ask(metered, deadline, |target| Request::Read(target, read)).await? {
            Reply::Page(page) => page,
            other => return other.unexpected().map_err(|refusal| self.failure(refusal)),
        };
        self.pinned = true;
        let at_tip = page.next >= page.tip;
        let ended = at_tip && page.sealed;
        if ended {
            self.await_children(deadline).await?;
        }
        self.from = ReadFrom::Gap(page.next);
        let stream = self.routes.stream.clone();
        let with_bytes = |run: messages::Run| {
            let bytes = run.records.bytes();
            (run, bytes)
        };
        Ok(Page {
            shard: self.shard,
            continuation: stream.sequence_number(self.shard, page.next),
            lag_ms: page.lag_ms,
            caught_up: at_tip && (confirm || ended),
            confirmed_ms: asked_ms.filter(|_| at_tip),
            ended,
            skipped_expired: page.skipped_expired | std::mem::take(&mut self.untold_gap),
            bytes: page.bytes,
            tip: page.tip,
            runs: page.runs.into_iter().map(with_bytes).collect(),
            stream,
        })
    }

    /// Whether something to read turns up within `wait`.
    pub async fn await_records(&mut self, from: Position, wait: Duration) -> Result<bool> {
        let until = Instant::now() + wait;
        let request =
            |target| Request::AwaitRecords { target, from, wait: until.saturating_duration_since(Instant::now()) };
        Ok(matches!(self.ask(false, deadline() + wait, request).await?, Reply::HasNews(true)))
    }

    /// A shard ends only together with the names of its children, which the catalogue shows just after the seal.
    async fn await_children(&mut self, deadline: Instant) -> Result<()> {
        let mut backoff = Backoff::default();
        while self.routes.stream.find_shard(self.shard).is_some_and(Shard::is_open) {
            if !backoff.wait(&self.gateway.shared.cluster, deadline).await {
                return Err(self.failure(Refusal::Stale));
            }
            self.refresh(deadline).await?;
        }
        Ok(())
    }

    async fn ask(&mut self, metered: bool, deadline: Instant, request: impl Fn(Target) -> Request) -> Result<Reply> {
        let (cluster, mut backoff) = (self.gateway.shared.cluster.clone(), Backoff::default());
        loop {
            let Shard { group, ref placement, .. } = *self.routes.shard(self.shard)?;
            let needs_leader = metered && self.routes.stream.rate_limits().is_some();
            let on_detour = self.detour_until.is_some_and(|until| Instant::now() < until);
            let nearby = cluster.nearby_node(placement).filter(|_| !needs_leader && !on_detour);
            let target = self.routes.target(group, self.gateway.request_id());
            let answer = match nearby.or_else(|| cluster.leader_of(group)) {
                Some(node) => timeout_at(deadline, cluster.call(node, request(target))).await,
                None => Ok(Err(Refusal::NotLeader)),
            };
            let refusal = match answer.unwrap_or(Err(Refusal::Lost)) {
                Ok(reply) => return Ok(reply),
                Err(Refusal::Failed(error)) => return Err(error),
                Err(refusal) => refusal,
            };
            if nearby.is_some() && refusal != Refusal::Stale && cluster.leader_of(group).is_some() {
                self.detour_until = Some(Instant::now() + LEADER_DETOUR);
            }
            if refusal != Refusal::Stale && !backoff.wait(&cluster, deadline).await || Instant::now() >= deadline {
                return Err(self.failure(refusal));
            }
            Box::pin(self.refresh(deadline)).await?;
        }
    }

    async fn refresh(&mut self, deadline: Instant) -> Result<()> {
        let name = &self.routes.stream.name;
        let routes = self.gateway.current_routes(Right::Read, name, deadline).await?;
        if self.pinned && routes.stream.id != self.routes.stream.id {
            return Err(Error::invalid(format!(
                "that position belongs to an earlier stream named {name}, which was deleted"
            )));
        }
        self.routes = routes;
        Ok(())
    }

    fn failure(&self, refusal: Refusal) -> Error {
        unavailable(format_args!("shard {} of stream {}", self.shard, self.routes.stream.name), refusal)
    }
}
