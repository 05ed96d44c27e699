//! Descriptions of streams, cached. Nodes refuse a stale one, which is what refreshes it.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::{Mutex, RwLock};
use quick_cache::sync::Cache;
use tokio::time::{Instant, timeout_at};
use tristream_model::limits::check_name;
use tristream_model::stream::{Shard, Stream};
use tristream_model::{CONTROL_GROUP, Error, ErrorKind, GroupId, RequestId, Result, ShardId};
use tristream_node::Cluster;
use tristream_node::messages::{Query, Refusal, Reply, Request, Target};

use crate::metrics::StreamMeters;
use crate::unavailable;

const CACHED_STREAMS: usize = 16_384;

/// One revision of a stream, ready for routing.
pub(crate) struct Routes {
    pub stream: Arc<Stream>,
    /// The first hash key of each open shard, rising.
    firsts: Vec<u128>,
    ring: Vec<(ShardId, GroupId)>,
    /// Shards that are over their limit: until when, for a record of what size.
    pub throttled: Mutex<HashMap<GroupId, (Instant, u32)>>,
    pub meters: StreamMeters,
}

impl Routes {
    fn new(stream: Arc<Stream>, cluster: &Cluster) -> Self {
        let (firsts, ring) = stream.ring().iter().map(|shard| (shard.range.first, (shard.id, shard.group))).unzip();
        let meters = StreamMeters::new(cluster.meters.clone(), stream.clone());
        Self { stream, firsts, ring, throttled: Mutex::default(), meters }
    }

    /// Where in the ring the owner of `hash` stands.
    pub fn slot_of(&self, hash: u128) -> usize {
        self.firsts.partition_point(|first| *first <= hash).saturating_sub(1)
    }

    pub fn shard_at(&self, slot: usize) -> (ShardId, GroupId) {
        self.ring[slot]
    }

    pub fn open_shards(&self) -> usize {
        self.ring.len()
    }

    pub fn target(&self, group: GroupId, request: RequestId) -> Target {
        Target { group, stream: self.stream.id, revision: self.stream.revision, request }
    }

    pub fn shard(&self, id: ShardId) -> Result<&Shard> {
        self.stream.shard(id)
    }
}

#[derive(Default)]
struct Entry {
    /// `None` while unknown, and when the stream does not exist.
    routes: RwLock<Option<Arc<Routes>>>,
    lookups_begun: AtomicU64,
    /// The number of the last lookup that succeeded. Holding the lock is the right to look up.
    last_lookup: tokio::sync::Mutex<u64>,
}

pub(crate) struct Directory {
    cluster: Arc<Cluster>,
    entries: Cache<String, Arc<Entry>>,
}

impl Directory {
    pub fn new(cluster: Arc<Cluster>) -> Self {
        Self { cluster, entries: Cache::new(CACHED_STREAMS) }
    }

    /// A stream that takes reads and writes, perhaps as it was a while ago.
    pub fn cached(&self, name: &str) -> Option<Arc<Routes>> {
        self.entries.get(name)?.routes.read().clone().filter(|routes| !routes.stream.deleting)
    }

    /// The stream as of now, even if it is being deleted. Callers at the same time share one lookup.
    pub async fn look_up(&self, name: &str, deadline: Instant) -> Result<Arc<Routes>> {
        check_name("stream", name)?;
        let entry = self.entries.get_or_insert_with(name, || Ok::<_, Error>(Arc::default()))?;
        let begun_before = entry.lookups_begun.load(Ordering::SeqCst);
        let failed = |refusal| unavailable("the catalogue", refusal);
        let mut last_lookup =
            timeout_at(deadline, entry.last_lookup.lock()).await.map_err(|_| failed(Refusal::NotLeader))?;
        if *last_lookup <= begun_before {
            let lookup = entry.lookups_begun.fetch_add(1, Ordering::SeqCst) + 1;
            let known = entry.routes.read().as_ref().map(|routes| (routes.stream.id, routes.stream.revision));
            let query = || Request::Query(Query::Stream { name: name.into(), known });
            match self.cluster.insist(CONTROL_GROUP, deadline, query).await {
                Ok(Reply::Done) => {}
                Ok(Reply::Stream(stream)) => *entry.routes.write() = Some(Arc::new(Routes::new(stream, &self.cluster))),
                Err(Refusal::Failed(error)) if error.kind == ErrorKind::NotFound => *entry.routes.write() = None,
                other => return other.and_then(Reply::unexpected).map_err(failed),
            }
            *last_lookup = lookup;
        }
        entry.routes.read().clone().ok_or_else(|| Error::stream_not_found(name))
    }
}
