//! Hands each request to the part of the node that answers it.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures::FutureExt;
use futures::future::{BoxFuture, ready};
use tokio::time::Instant;
use tracing::Level;
use tracing::field::display;
use tristream_metrics::History;
use tristream_model::catalog::Catalog;
use tristream_model::stream::Stream;
use tristream_model::{CONTROL_GROUP, GroupId, REQUEST_LOG};

use crate::encryption::Key;
use crate::messages::{Answer, EntryCopy, NodeStatus, Pong, Refusal, Reply, Request, Stored, Target};
use crate::node::Core;
use crate::replica::copy_of;
use crate::shard::{Job, ShardReplica};

/// What a waiting batch costs beyond its records.
const BATCH_OVERHEAD_BYTES: usize = 256;
const LONGEST_WAIT: Duration = Duration::from_secs(10);

type Handling = BoxFuture<'static, Answer>;

impl Core {
    /// A put takes its place in its shard's queue before this returns.
    pub fn handle(self: &Arc<Self>, request: Request) -> Handling {
        let logged = match &request {
            _ if !tracing::enabled!(target: REQUEST_LOG, Level::INFO) => None,
            Request::Put(target, _) => Some(("put", target.request, target.group)),
            Request::Read(target, _) => Some(("read", target.request, target.group)),
            Request::Command { request, .. } => Some(("change", *request, CONTROL_GROUP)),
            _ => None,
        };
        let handling = self.route(request).unwrap_or_else(|refusal| ready(Err(refusal)).boxed());
        let Some((what, request, group)) = logged else { return handling };
        let began = Instant::now();
        Box::pin(handling.inspect(move |answer| {
            let (micros, refusal) = (began.elapsed().as_micros() as u64, answer.as_ref().err().map(display));
            tracing::info!(target: REQUEST_LOG, %request, group, micros, refusal, "a node answered a {what}");
        }))
    }

    fn route(self: &Arc<Self>, request: Request) -> Result<Handling, Refusal> {
        let node = self.clone();
        Ok(match request {
            Request::Ping { known, seating_revision } => async move {
                let pong = node.cluster.news.pong(known, || node.cluster.own_clock_ms()).await;
                let seating =
                    Some(node.cluster.seating()).filter(|ours| known.is_none() || ours.revision > seating_revision);
                Ok(Reply::Pong(Pong { seating, ..pong }))
            }
            .boxed(),
            Request::Raft(group, id, request) => {
                let replica = self.replica(group).filter(|replica| replica.role.id == id).ok_or(Refusal::NoReplica)?;
                async move { replica.handle(request).await }.boxed()
            }
            Request::Voters(group) => {
                let replica = self.replica(group).ok_or(Refusal::NoReplica)?;
                async move { replica.committed_voters().await.map(Reply::Voters) }.boxed()
            }
            Request::ReadIndex(group) => {
                let replica = self.replica(group).ok_or(Refusal::NoReplica)?;
                async move { replica.confirm_leadership().await.map(Reply::Index) }.boxed()
            }
            // From the log itself, because the replica may be waiting for the caller's answer in turn.
            Request::FetchEntry(group, id) if self.log.groups().contains(&group) => {
                async move { copy_of(&node.log.group(group), id).await.map(Reply::Entry) }.boxed()
            }
            Request::FetchEntry(..) => ready(Ok(Reply::Entry(EntryCopy::Lacking { last: None }))).boxed(),
            Request::FetchSnapshot(group) => {
                let snapshot = self.log.groups().contains(&group).then(|| self.log.group(group).snapshot());
                ready(Ok(Reply::Snapshot(snapshot.flatten().map(Box::new)))).boxed()
            }
            Request::Put(target, put) => {
                let (shard, stream) = self.resolve(target)?;
                let bytes = (put.records.len() + BATCH_OVERHEAD_BYTES * put.batches.len()) as u32;
                // Never waited for: that would hold up the appends behind it, which free the budget.
                let permit = self.put_budget.clone().try_acquire_many_owned(bytes).map_err(|_| Refusal::Busy)?;
                self.submit(&shard, Job::Put { put, stream, permit })?
            }
            Request::Read(target, read) => {
                let (shard, stream) = self.resolve(target)?;
                async move { shard.read(&node, &stream, read, target.request).await.map(Reply::Page) }.boxed()
            }
            Request::AwaitRecords { target, from, wait } => {
                let (shard, _) = self.resolve(target)?;
                async move { Ok(Reply::HasNews(shard.await_records(from, wait.min(LONGEST_WAIT)).await)) }.boxed()
            }
            Request::Seal(group) => self.submit(&self.shard(group).ok_or(Refusal::NoReplica)?, Job::Seal)?,
            Request::Open(group, inheritance) => {
                self.submit(&self.shard(group).ok_or(Refusal::NoReplica)?, Job::Open(inheritance))?
            }
            Request::Command { id, command, .. } => async move { node.command(id, *command).await }.boxed(),
            Request::Query(query) => async move { node.query(query).await }.boxed(),
            Request::AwaitCatalog { revision } => {
                self.await_catalog(LONGEST_WAIT, move |catalog| catalog.revision >= revision)
            }
            Request::AwaitKeyring { known, wait } => {
                self.await_catalog(wait, move |catalog| catalog.keyring.revision > known)
            }
            Request::AwaitHoldings { stream, key, session, known, wait } => {
                async move { node.await_holdings((stream, key, session), known, wait.min(LONGEST_WAIT)).await }.boxed()
            }
            Request::AwaitItems { space, known, wait } => async move {
                let edited = node.await_board(wait.min(LONGEST_WAIT), |board| board.space_revision(space) > known);
                Ok(Reply::HasNews(edited.await))
            }
            .boxed(),
            Request::Loads { stream } => ready(Ok(self.loads(stream.as_deref()))).boxed(),
            Request::Stored { stream } => ready(Ok(self.stored(stream.as_deref()))).boxed(),
            Request::Report(report) => {
                let now_ms = self.cluster.now_ms();
                self.with_history(move |history| {
                    history.add(&report, now_ms);
                    Reply::Done
                })
            }
            Request::History { series, span } => self.with_history(move |history| Reply::History {
                points: series.iter().map(|series| history.points(series, span)).collect(),
                horizon_ms: series.iter().map(|series| history.horizon_ms(series, span)).max().unwrap_or(0),
            }),
            Request::ListSeries { after, limit, since_ms } => self.with_history(move |history| {
                Reply::Subjects(history.subjects(after.as_ref(), since_ms).take(limit as usize).collect())
            }),
            Request::LastKnownOverview => ready(Ok(self.overview())).boxed(),
            Request::Status => ready(Ok(Reply::Status(self.status()))).boxed(),
        })
    }

    /// The replica and its stream, if the caller's description of the stream is the same as ours.
    fn resolve(&self, target: Target) -> Result<(Arc<ShardReplica>, Arc<Stream>), Refusal> {
        let shard = self.shard(target.group).ok_or(Refusal::NoReplica)?;
        let catalog = self.catalog();
        match catalog.streams.get(&shard.stream) {
            Some(stream) if (stream.id, stream.revision) == (target.stream, target.revision) => {
                Ok((shard, stream.clone()))
            }
            Some(stream) if stream.id == target.stream && catalog.revision < target.revision => Err(Refusal::Busy),
            _ => Err(Refusal::Stale),
        }
    }

    fn await_catalog(&self, wait: Duration, has_it: impl Fn(&Arc<Catalog>) -> bool + Send + 'static) -> Handling {
        let mut catalogs = self.watch_catalog();
        async move {
            let applied = tokio::time::timeout(wait.min(LONGEST_WAIT), catalogs.wait_for(has_it)).await;
            applied.map(|_| Reply::Done).map_err(|_| Refusal::Busy)
        }
        .boxed()
    }

    fn submit(self: &Arc<Self>, shard: &Arc<ShardReplica>, job: Job) -> Result<Handling, Refusal> {
        Ok(shard.submit(self, job)?.map(|answer| answer.unwrap_or(Err(Refusal::Lost))).boxed())
    }

    fn loads(&self, stream: Option<&str>) -> Reply {
        let now_ms = self.uptime().as_millis() as u64;
        let load_of = |group: GroupId| {
            let shard = self.shard(group).filter(|shard| stream.is_none_or(|name| *shard.stream == *name))?;
            Some((group, shard.load.lock().load(now_ms)?))
        };
        Reply::Loads(self.cluster.news.led_groups().into_iter().filter_map(load_of).collect())
    }

    fn stored(&self, stream: Option<&str>) -> Reply {
        let shards = self.all_shards().into_iter().filter(|shard| stream.is_none_or(|name| *shard.stream == *name));
        let stored = shards.map(|shard| {
            let bytes = shard.machine.state().contents.retained_bytes();
            Stored { stream: shard.stream.clone(), group: shard.replica.group, bytes }
        });
        Reply::Stored(stored.filter(|stored| stored.bytes > 0).collect())
    }

    /// On another thread, since a large history takes milliseconds.
    fn with_history(self: &Arc<Self>, work: impl FnOnce(&mut History) -> Reply + Send + 'static) -> Handling {
        let node = self.clone();
        async move {
            let mut history = node.history.clone().lock_owned().await;
            node.options.blocking(move || work(&mut history)).await.map_err(|_| Refusal::Busy)
        }
        .boxed()
    }

    fn status(&self) -> NodeStatus {
        let (led, disk) = (self.cluster.news.led_groups(), self.log.stats());
        let leads_catalog = led.contains(&CONTROL_GROUP);
        NodeStatus {
            client_address: self.options.client_address.clone(),
            version: env!("CARGO_PKG_VERSION").into(),
            process_id: std::process::id(),
            ready: self.is_ready(),
            leads_catalog,
            replicas: self.shards.read().len() as u32,
            leaders: led.len() as u32 - u32::from(leads_catalog),
            replicas_behind: self.replicas_behind.load(Ordering::Relaxed),
            disk_bytes: disk.disk_bytes,
            disk_available_bytes: disk.available_bytes,
            disk_full: self.cluster.news.is_disk_full(),
            repaired_entries: self.around.repaired_entries.load(Ordering::Relaxed),
            leaderships_won: self.around.leaderships_won.load(Ordering::Relaxed),
            syncs: Box::new(disk.syncs),
            sync_time: disk.sync_time,
            master_key_fingerprint: self.options.master_key.as_ref().map(Key::fingerprint),
        }
    }
}
