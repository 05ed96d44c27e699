//! Reads the cluster's history from every node that is up. It needs no majority.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use tristream_metrics::{Meters, Metric, Points, Reading, Series, Span, Subject, fuller};
use tristream_model::access::{self, Right};
use tristream_model::{Error, Result};
use tristream_node::messages::{NodeStatus, Refusal, Reply, Request};

use crate::{Entrance, Gateway, unavailable};

/// Keeps a node's answer to a few megabytes.
const POINTS_PER_CALL: u64 = 100_000;
const SUBJECTS_PER_CALL: usize = 200;
const ANSWER_WAIT: Duration = Duration::from_secs(2);

pub struct Past {
    /// Of each series.
    pub points: Vec<Points>,
    /// Before this, some have been forgotten, and a period with no point may have had samples.
    pub known_from_ms: u64,
}

pub struct Listing {
    pub subjects: Vec<(Subject, BTreeSet<Metric>)>,
    /// It may be one that the caller must not see.
    pub more_after: Option<Subject>,
}

/// What one process has counted.
pub struct OwnMetrics {
    pub readings: Vec<Reading>,
    /// `None` for a gateway with no disk.
    pub node: Option<NodeStatus>,
    /// By stream, in the shards that the node leads.
    pub stored_bytes: HashMap<Arc<str>, u64>,
}

impl Entrance {
    pub fn meters(&self) -> Arc<Meters> {
        self.0.cluster.meters.clone()
    }
}

impl Gateway {
    /// The points of each series, summed over the cluster. One that the caller may not see has none.
    pub async fn metric_history(&self, series: &[Series], span: Span) -> Result<Past> {
        self.authorise(None, access::Subject::Cluster)?;
        if span.period_ms == 0 || !span.period_ms.is_multiple_of(Span::FINEST_MS) {
            return Err(Error::invalid("a period must be a multiple of 5 seconds"));
        }
        let (mut all, mut known_from_ms) = (vec![Points::new(); series.len()], 0);
        let visible: Vec<usize> = (0..series.len()).filter(|at| self.may_see(&series[*at].subject)).collect();
        for places in visible.chunks((POINTS_PER_CALL / span.most_points().max(1)) as usize) {
            let asked: Arc<[Series]> = places.iter().map(|at| series[*at].clone()).collect();
            for reply in self.ask_nodes(|| Request::History { series: asked.clone(), span }).await? {
                let Reply::History { points, horizon_ms } = reply else { continue };
                known_from_ms = known_from_ms.max(horizon_ms);
                for (at, theirs) in places.iter().zip(points) {
                    all[*at] = fuller(std::mem::take(&mut all[*at]), theirs);
                }
            }
        }
        Ok(Past { points: all, known_from_ms })
    }

    /// Some of the subjects after that one that the caller may see, with the metrics that have had samples since then.
    pub async fn list_series(&self, after: Option<&Subject>, since_ms: u64) -> Result<Listing> {
        self.authorise(None, access::Subject::Cluster)?;
        let (mut subjects, limit) = (BTreeMap::<_, BTreeSet<_>>::new(), SUBJECTS_PER_CALL as u32);
        for reply in self.ask_nodes(|| Request::ListSeries { after: after.cloned(), limit, since_ms }).await? {
            let Reply::Subjects(theirs) = reply else { continue };
            theirs.into_iter().for_each(|(subject, metrics)| subjects.entry(subject).or_default().extend(metrics));
        }
        // Beyond that many, some node may have left one out.
        let mut subjects: Vec<_> = subjects.into_iter().take(SUBJECTS_PER_CALL).collect();
        let more_after = subjects.get(SUBJECTS_PER_CALL - 1).map(|(last, _)| last.clone());
        subjects.retain(|(subject, _)| self.may_see(subject));
        Ok(Listing { subjects, more_after })
    }

    /// The bytes of keys and data that one stream, or each that the caller may see, retains. It counts one copy.
    pub async fn stored_bytes(&self, stream: Option<&str>) -> Result<HashMap<String, u64>> {
        self.authorise(None, access::Subject::Cluster)?;
        let mut shards = HashMap::new();
        for reply in self.ask_nodes(|| Request::Stored { stream: stream.map(str::to_owned) }).await? {
            let Reply::Stored(replicas) = reply else { continue };
            for replica in replicas {
                let most: &mut u64 = shards.entry((replica.stream, replica.group)).or_default();
                *most = replica.bytes.max(*most);
            }
        }
        let mut streams = HashMap::<String, u64>::new();
        shards.into_iter().for_each(|((name, _), bytes)| *streams.entry(name.to_string()).or_default() += bytes);
        streams.retain(|name, _| self.may_see(&Subject::stream(name)));
        Ok(streams)
    }

    pub async fn own_metrics(&self) -> Result<OwnMetrics> {
        self.authorise(Some(Right::Read), access::Subject::Cluster)?;
        let cluster = &self.shared.cluster;
        let mut own = OwnMetrics { readings: cluster.meters.read(), node: None, stored_bytes: HashMap::new() };
        let Some(node) = cluster.own_id() else { return Ok(own) };
        if let Ok(Reply::Status(status)) = cluster.call(node, Request::Status).await {
            own.node = Some(status);
        }
        if let Ok(Reply::Stored(replicas)) = cluster.call(node, Request::Stored { stream: None }).await {
            for replica in replicas.into_iter().filter(|replica| cluster.leader_of(replica.group) == Some(node)) {
                *own.stored_bytes.entry(replica.stream).or_default() += replica.bytes;
            }
        }
        Ok(own)
    }

    /// It goes by grants alone, since a series outlives its stream, and with it the stream's policy.
    fn may_see(&self, subject: &Subject) -> bool {
        self.may("DescribeStream", access::Subject::Name(&subject.name))
    }

    async fn ask_nodes(&self, request: impl Fn() -> Request) -> Result<Vec<Reply>> {
        let replies = self.shared.cluster.ask_all(ANSWER_WAIT, request).await;
        if replies.is_empty() { Err(unavailable("the cluster", Refusal::Unreachable)) } else { Ok(replies) }
    }
}
