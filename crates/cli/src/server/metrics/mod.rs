//! `/metrics`: this process's counters, its node's state, and the cluster as it sees it, for Prometheus.

mod families;
mod page;

use tristream_gateway::{ClusterStatus, Gateway, NodeStatus, OwnMetrics};
use tristream_model::{Error, ErrorKind, Result};

use page::{Page, Sample};

pub const FORMAT: &str = "text/plain; version=0.0.4; charset=utf-8";

pub async fn scrape(gateway: &Gateway) -> Result<String> {
    // A process that reaches no node still has counters of its own.
    let status = gateway.cluster_status().await.ok();
    let own = gateway.own_metrics().await?;
    let rendered = tokio::task::spawn_blocking(move || render(&own, status.as_ref())).await;
    let failed = |why: String| Error::new(ErrorKind::Internal, format!("cannot write the metrics: {why}"));
    rendered.map_err(|error| failed(error.to_string()))?.map_err(|error| failed(error.to_string()))
}

fn render(own: &OwnMetrics, status: Option<&ClusterStatus>) -> prometheus::Result<String> {
    let mut page = Page::default();
    page.add("build_info", "Always 1.", &[("version", env!("CARGO_PKG_VERSION"))], Sample::Gauge(1.0));
    if let Some(status) = status {
        add_cluster(&mut page, status);
    }
    if let Some(node) = &own.node {
        add_node(&mut page, node);
    }
    for (stream, bytes) in &own.stored_bytes {
        let help = "Keys and data retained in the shards that this node leads.";
        page.add("stream_stored_bytes", help, &[("stream", stream)], Sample::Gauge(*bytes as f64));
    }
    own.readings.iter().for_each(|reading| families::add(&mut page, reading));
    page.into_text()
}

fn add_cluster(page: &mut Page, ClusterStatus { overview, members, .. }: &ClusterStatus) {
    for (name, help, count) in [
        ("cluster_streams", "Streams in the cluster.", overview.streams),
        ("cluster_open_shards", "Shards that take writes.", overview.open_shards),
        ("cluster_shard_limit", "The most open shards that there may be.", overview.shard_limit),
        ("cluster_leaderless_shards", "Shards that can be neither written nor read.", overview.leaderless_shards),
        ("cluster_moving_replicas", "Replicas being copied to another node.", overview.moving_groups),
    ] {
        page.add(name, help, &[], Sample::Gauge(count.into()));
    }
    for it in members {
        let labels = [("zone", &*it.member.zone), ("node", &format!("{:016x}", it.member.node))];
        let is_up = Sample::Gauge(u8::from(it.status.is_some()).into());
        page.add("cluster_node_up", "Whether that node answers this process.", &labels, is_up);
    }
}

fn add_node(page: &mut Page, node: &NodeStatus) {
    let (gauge, counter) = (|value: u64| Sample::Gauge(value as f64), Sample::Counter);
    for (name, help, sample) in [
        ("node_ready", "Whether it takes writes and has caught up.", gauge(node.ready.into())),
        ("node_replicas", "Shard replicas on it.", gauge(node.replicas.into())),
        ("node_leaders", "Shards that it leads.", gauge(node.leaders.into())),
        ("node_replicas_behind", "Replicas that are still catching up.", gauge(node.replicas_behind.into())),
        ("node_disk_bytes", "The size of its log.", gauge(node.disk_bytes)),
        ("node_disk_available_bytes", "Free space on its disk.", gauge(node.disk_available_bytes)),
        ("node_disk_full", "Whether it refuses puts for lack of space.", gauge(node.disk_full.into())),
        ("node_elections_won_total", "Times that it became a group's leader.", counter(node.leaderships_won)),
        ("node_repaired_entries_total", "Damaged log entries replaced from a peer.", counter(node.repaired_entries)),
        (
            "node_sync_duration_seconds",
            "The time to write and sync one group commit.",
            Sample::Times { counts: &node.syncs, total_micros: node.sync_time.as_micros() as u64 },
        ),
    ] {
        page.add(name, help, &[], sample);
    }
}
