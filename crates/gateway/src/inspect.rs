//! What a person who looks around needs, and a program does not.

use std::collections::{BTreeSet, HashMap};

use tristream_model::access::{AccessKey, Secret, Subject};
use tristream_model::load::ShardLoad;
use tristream_model::pipeline::Definition;
use tristream_model::stream::{Shard, Stream};
use tristream_model::{GroupId, NodeId, Result};

use crate::read::ShardReader;
use crate::{Gateway, Page, ReadRequest, pipelines};

/// Where a stream's shards are led, and their writes over the last few seconds.
pub struct ShardActivity {
    loads: HashMap<GroupId, ShardLoad>,
    leaders: HashMap<GroupId, NodeId>,
    /// Empty for a caller that may not see the cluster's status.
    zones: HashMap<NodeId, String>,
}

impl ShardActivity {
    pub fn bytes_per_second(&self, shard: &Shard) -> f64 {
        self.loads.get(&shard.group).map_or(0.0, |load| load.bytes_per_second)
    }

    pub fn records_per_second(&self, shard: &Shard) -> f64 {
        self.loads.get(&shard.group).map_or(0.0, |load| load.records_per_second)
    }

    pub fn zones(&self) -> BTreeSet<&str> {
        self.zones.values().map(String::as_str).collect()
    }

    pub fn leader_zone(&self, shard: &Shard) -> Option<&str> {
        self.zones.get(self.leaders.get(&shard.group)?).map(String::as_str)
    }
}

impl Gateway {
    /// Whether the caller would be allowed that operation now. It grants nothing.
    pub fn permits(&self, operation: &str, subject: Subject<'_>) -> bool {
        self.may(operation, subject)
    }

    pub fn permits_on_pipeline(&self, operation: &str, definition: &Definition) -> bool {
        self.may(operation, pipelines::subject(definition))
    }

    /// Without its secret. `None` while the cluster has no keys.
    pub fn own_key(&self) -> Option<AccessKey> {
        let keyring = self.shared.cluster.keyring()?;
        keyring.keys.get(self.key_id()?).map(|key| AccessKey { secret: Secret::new(""), ..key.clone() })
    }

    /// Whether this gateway reaches enough zones to serve reads and writes.
    pub fn has_majority(&self) -> bool {
        self.shared.cluster.has_majority()
    }

    pub async fn shard_activity(&self, stream: &Stream) -> Result<ShardActivity> {
        self.authorise_on(None, stream)?;
        let (cluster, mut zones) = (&self.shared.cluster, HashMap::new());
        if self.may("ClusterStatus", Subject::Cluster) {
            let seating = self.overview().await?.cluster.seating;
            zones.extend(seating.members.values().map(|member| (member.node, member.zone.clone())));
        }
        let loads = cluster.loads(Some(&stream.name)).await.unwrap_or_default();
        let leaders = stream.visible_shards().filter_map(|shard| Some((shard.group, cluster.leader_of(shard.group)?)));
        Ok(ShardActivity { loads, leaders: leaders.collect(), zones })
    }

    /// As [`Gateway::read`], but it takes nothing from the read limit that the shard's consumers share.
    /// Without `confirm`, the latest writes may be missing.
    pub async fn peek(&self, request: ReadRequest, confirm: bool) -> Result<Page> {
        let mut reader = ShardReader::open(self, &request.stream, request.shard, request.start).await?;
        reader.not_before_ms = reader.not_before_ms.max(request.not_before_ms);
        reader.page(request.max_records, request.max_bytes, confirm, false).await
    }
}
