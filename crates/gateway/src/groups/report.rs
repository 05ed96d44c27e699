//! How far each group of a stream has come.

use std::collections::{BTreeMap, BTreeSet};

use futures::{StreamExt, TryStreamExt};
use tristream_model::board::{Group, Lease};
use tristream_model::{ErrorKind, Result, SequenceNumber, ShardId, Start};
use tristream_node::messages::{Query, Reply};

use super::{Handle, start_after};
use crate::admin::unexpected;
use crate::read::ShardReader;
use crate::{Gateway, deadline};

const LAGS_AT_ONCE: usize = 64;

#[derive(Debug, Default)]
pub struct GroupReport {
    pub name: String,
    /// It is an application of the KCL.
    pub kcl: bool,
    pub created_ms: u64,
    pub members: BTreeSet<String>,
    pub shards: BTreeMap<ShardId, ShardReport>,
}

#[derive(Debug, Clone)]
pub struct ShardReport {
    pub owner: Option<String>,
    pub checkpoint: Option<SequenceNumber>,
    /// How long ago the first unprocessed record arrived; 0 if there is none.
    pub lag_ms: u64,
    pub finished: bool,
    /// A parent is not finished.
    pub waiting: bool,
    pub(super) next: Start,
}

impl ShardReport {
    pub(super) fn new(owner: Option<String>, checkpoint: Option<SequenceNumber>, finished: bool, next: Start) -> Self {
        Self { owner, checkpoint, lag_ms: 0, finished, waiting: false, next }
    }
}

impl GroupReport {
    /// That of the shard that is furthest behind.
    pub fn lag_ms(&self) -> u64 {
        self.shards.values().map(|shard| shard.lag_ms).max().unwrap_or(0)
    }

    fn of(name: &str, group: &Group) -> Self {
        let members = group.members.values().map(|member| member.name.clone()).collect();
        Self { name: name.into(), created_ms: group.created_ms, members, ..Self::default() }
    }
}

impl Gateway {
    /// By name, without their shards.
    pub async fn list_groups(&self, stream: &str) -> Result<Vec<GroupReport>> {
        let stream = self.look_up(None, stream, deadline()).await?.stream.clone();
        let mut reports: Vec<_> = match self.shared.query(Query::Groups(stream.id)).await? {
            Reply::Groups(groups) => groups.iter().map(|(name, group)| GroupReport::of(name, group)).collect(),
            other => return unexpected(other),
        };
        for table in self.lease_tables().await? {
            let application = self.kcl_application(&stream, &table).await?;
            let reads_it = |report: &GroupReport| report.shards.values().any(|shard| shard.checkpoint.is_some());
            reports.extend(application.filter(reads_it).map(|it| GroupReport { shards: BTreeMap::new(), ..it }));
        }
        reports.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(reports)
    }

    pub async fn describe_group(&self, stream: &str, name: &str) -> Result<GroupReport> {
        self.report_on_group(stream, name, true).await
    }

    /// The same, but lags may miss the very latest writes. It wakes no shard's Raft group, so it suits repeated looks.
    pub async fn glance_at_group(&self, stream: &str, name: &str) -> Result<GroupReport> {
        self.report_on_group(stream, name, false).await
    }

    async fn report_on_group(&self, stream: &str, name: &str, confirm: bool) -> Result<GroupReport> {
        let handle = self.group(stream, name).await?;
        let mut report = match self.shared.query(Query::Group(handle.key.clone())).await? {
            Reply::Group(group, leases) => GroupReport {
                shards: leases
                    .iter()
                    .map(|(shard, lease)| (*shard, handle.shard_report(&group, *shard, lease)))
                    .collect(),
                ..GroupReport::of(name, &group)
            },
            _ => handle.kcl_application().await?.ok_or_else(|| handle.key.not_found(stream))?,
        };
        let unfinished = report.shards.iter().filter(|(_, shard)| !shard.finished);
        let unfinished: BTreeMap<ShardId, Start> = unfinished.map(|(id, shard)| (*id, shard.next)).collect();
        let lags = futures::stream::iter(unfinished.clone()).map(|(shard, next)| handle.lag_ms(shard, next, confirm));
        let lags: Vec<u64> = lags.buffered(LAGS_AT_ONCE).try_collect().await?;
        for ((id, shard), lag_ms) in report.shards.iter_mut().filter(|(_, shard)| !shard.finished).zip(lags) {
            let mut parents = handle.routes.stream.find_shard(*id).into_iter().flat_map(|shard| &shard.parents);
            (shard.lag_ms, shard.waiting) = (lag_ms, parents.any(|parent| unfinished.contains_key(parent)));
        }
        Ok(report)
    }
}

impl Handle {
    fn shard_report(&self, group: &Group, shard: ShardId, lease: &Lease) -> ShardReport {
        let owner = lease.holder.and_then(|holder| Some(group.members.get(&holder.session)?.name.clone()));
        let checkpoint = self.checkpoint_of(shard, lease);
        ShardReport::new(owner, checkpoint, lease.finished, start_after(checkpoint, group.not_before_ms))
    }

    pub(super) async fn kcl_application(&self) -> Result<Option<GroupReport>> {
        self.gateway.kcl_application(&self.routes.stream, &self.key.name).await
    }

    async fn lag_ms(&self, shard: ShardId, next: Start, confirm: bool) -> Result<u64> {
        let reading = async {
            let mut reader = ShardReader::open(&self.gateway, &self.routes.stream.name, shard, next).await?;
            reader.page(1, 1, confirm, false).await
        };
        match reading.await {
            Ok(page) => {
                Ok(page.records().next().map_or(0, |it| self.gateway.now_ms().saturating_sub(it.arrival_ms).max(1)))
            }
            // The shard has just expired.
            Err(error) if error.kind == ErrorKind::NotFound => Ok(0),
            Err(error) => Err(error),
        }
    }
}
