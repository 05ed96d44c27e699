//! Pushes pages of one shard, or of a whole stream with each parent before its children.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt, TryStreamExt};
use tokio::sync::mpsc;
use tristream_model::access::Right;
use tristream_model::stream::Stream;
use tristream_model::{Error, ErrorKind, Position, Result, SequenceNumber, ShardId, Start};
use tristream_node::messages::ReadFrom;

use crate::directory::Routes;
use crate::follow::{Outlet, PAGE_BYTES};
use crate::read::{Page, ShardReader};
use crate::{Gateway, deadline};

/// All that a subscriber can make the gateway hold: a page is read only once it has a place.
const PAGES_IN_WAITING: usize = 4;
const TIPS_AT_ONCE: usize = 64;

#[derive(Debug, Clone)]
pub struct SubscribeRequest {
    pub stream: String,
    /// `None` for the whole stream.
    pub shard: Option<ShardId>,
    pub start: Start,
    /// The newest position seen of each shard. A parent's may be left out once a child has one.
    pub resume: Vec<SequenceNumber>,
    pub stop_at_tip: bool,
}

#[derive(Debug)]
pub enum Event {
    /// Always first. It holds what [`Start::Latest`] came to in each shard.
    Started(Vec<SequenceNumber>),
    Page(Page),
}

type Events = mpsc::Sender<Result<Event>>;

impl Outlet for Events {
    async fn place(&self) -> Option<impl FnOnce(Page)> {
        let place = self.reserve().await.ok()?;
        Some(|page| place.send(Ok(Event::Page(page))))
    }
}

impl Gateway {
    /// A bad request fails here; later errors are the last item.
    pub async fn subscribe(&self, mut request: SubscribeRequest) -> Result<mpsc::Receiver<Result<Event>>> {
        let routes = self.current_routes(Right::Read, &request.stream, deadline()).await?;
        let mut positions = BTreeMap::new();
        for number in std::mem::take(&mut request.resume) {
            routes.stream.position_in(request.shard.unwrap_or(number.shard), number)?;
            if number.shard >= routes.stream.next_shard {
                routes.shard(number.shard)?;
            }
            positions.insert(number.shard, number);
        }
        match (request.shard, request.start) {
            (None, Start::At(_) | Start::After(_)) => {
                return Err(Error::invalid("to start at a sequence number, name its shard"));
            }
            (Some(shard), start) => drop(ShardReader::new(self, routes.clone(), shard, start)?),
            (None, start) => drop(ShardReader::new(self, routes.clone(), routes.shard_at(0).0, start)?),
        }
        let mut tips = Vec::new();
        if request.start == Start::Latest && positions.is_empty() {
            tips = self.tips(&routes, request.shard).await?;
            positions.extend(tips.iter().map(|tip| (tip.shard, *tip)));
        }

        let (events, receiver) = mpsc::channel(PAGES_IN_WAITING);
        let _ = events.try_send(Ok(Event::Started(tips)));
        let subscription = Subscription { gateway: self.clone(), request, events };
        tokio::spawn(async move {
            let ended = tokio::select! {
                biased;
                error = subscription.gateway.revoked() => Err(error),
                ended = subscription.run(routes, positions) => ended,
                () = subscription.events.closed() => return,
            };
            if let Err(error) = ended {
                let _ = subscription.events.send(Err(error)).await;
            }
        });
        Ok(receiver)
    }

    pub(crate) async fn tips(&self, routes: &Arc<Routes>, only: Option<ShardId>) -> Result<Vec<SequenceNumber>> {
        let shards =
            only.map_or_else(|| routes.stream.open_shards().map(|shard| shard.id).collect(), |shard| vec![shard]);
        let tip = |shard| async move {
            let mut reader = ShardReader::new(self, routes.clone(), shard, Start::Latest)?;
            Ok(reader.page(0, PAGE_BYTES, true, false).await?.continuation)
        };
        futures::stream::iter(shards).map(tip).buffered(TIPS_AT_ONCE).try_collect().await
    }
}

struct Subscription {
    gateway: Gateway,
    request: SubscribeRequest,
    events: Events,
}

/// How far the reading of a stream's shards has come.
#[derive(Debug, Default)]
struct Lineage {
    begun: BTreeSet<ShardId>,
    ended: BTreeSet<ShardId>,
}

impl Lineage {
    /// A position in a shard shows that all its ancestors were read to their ends.
    fn resumed(stream: &Stream, positioned: impl Iterator<Item = ShardId>) -> Self {
        let ended = stream.ancestors(positioned);
        Self { begun: ended.clone(), ended }
    }

    /// The shards whose parents are all ended or expired, and that have not begun yet.
    fn begin_next(&mut self, stream: &Stream) -> Vec<ShardId> {
        let is_listed = |id: &ShardId| stream.find_shard(*id).is_some();
        for expired in self.ended.extract_if(.., |id| !is_listed(id)) {
            self.begun.remove(&expired);
        }
        let is_done =
            |parent: &ShardId| self.ended.contains(parent) || !(is_listed(parent) || self.begun.contains(parent));
        let ready = stream
            .visible_shards()
            .filter(|shard| !self.begun.contains(&shard.id) && shard.parents.iter().all(is_done));
        let ready: Vec<_> = ready.map(|shard| shard.id).collect();
        self.begun.extend(&ready);
        ready
    }
}

impl Subscription {
    async fn run(&self, mut routes: Arc<Routes>, mut positions: BTreeMap<ShardId, SequenceNumber>) -> Result<()> {
        if let Some(shard) = self.request.shard {
            return self.follow(self.reader(&routes, shard, positions.remove(&shard))?).await.map(drop);
        }
        let mut lineage = Lineage::resumed(&routes.stream, positions.keys().copied());
        for position in positions.values() {
            if routes.stream.find_shard(position.shard).is_none() && !lineage.ended.contains(&position.shard) {
                self.report_expired(&routes, *position).await;
            }
        }
        let mut following = FuturesUnordered::new();
        loop {
            for shard in lineage.begin_next(&routes.stream) {
                following.push(self.follow(self.reader(&routes, shard, positions.remove(&shard))?));
            }
            let mut next = following.next().await;
            if next.is_none() {
                return Ok(());
            }
            while let Some(done) = next {
                let (reader, ended) = done?;
                lineage.ended.extend(ended.then_some(reader.shard));
                if reader.routes.stream.revision > routes.stream.revision {
                    routes = reader.routes;
                }
                next = following.next().now_or_never().flatten();
            }
        }
    }

    fn reader(
        &self,
        routes: &Arc<Routes>,
        shard: ShardId,
        position: Option<SequenceNumber>,
    ) -> Result<Box<ShardReader>> {
        // A shard with no position under `Latest` was opened after the subscription began.
        let start = if self.request.start == Start::Latest { Start::Oldest } else { self.request.start };
        let mut reader = ShardReader::new(&self.gateway, routes.clone(), shard, start)?;
        reader.pinned = true;
        if let Some(number) = position {
            reader.from = ReadFrom::Gap(number.position.gap_after());
        }
        Ok(Box::new(reader))
    }

    /// Returns the reader, and whether its shard has ended.
    async fn follow(&self, mut reader: Box<ShardReader>) -> Result<(Box<ShardReader>, bool)> {
        let shards = if self.request.shard.is_some() { 1 } else { reader.routes.open_shards() };
        match reader.follow(&self.events, shards, self.request.stop_at_tip).await {
            Err(error) if error.kind == ErrorKind::NotFound && reader.routes.shard(reader.shard).is_err() => {
                let position = if let ReadFrom::Gap(gap) = reader.from { gap } else { Position::default() };
                self.report_expired(&reader.routes, reader.routes.stream.sequence_number(reader.shard, position)).await;
                Ok((reader, true))
            }
            pushed => Ok((reader, pushed?)),
        }
    }

    /// The shard has expired whole, and with it whatever lay beyond `position`.
    async fn report_expired(&self, routes: &Routes, position: SequenceNumber) {
        let page = Page {
            stream: routes.stream.clone(),
            shard: position.shard,
            continuation: position,
            lag_ms: 0,
            caught_up: true,
            confirmed_ms: None,
            ended: true,
            skipped_expired: true,
            bytes: 0,
            tip: position.position,
            runs: Vec::new(),
        };
        let _ = self.events.send(Ok(Event::Page(page))).await;
    }
}
