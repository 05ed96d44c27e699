//! `/metrics`: the cluster's status in Prometheus's text format.

use std::fmt::Write;

use tristream_gateway::{ClusterStatus, NodeStatus};

type Reading = fn(&NodeStatus) -> u64;

const OF_EACH_NODE: [(&str, &str, &str, Reading); 8] = [
    ("node_ready", "gauge", "Whether the node takes writes and has caught up.", |node| node.ready.into()),
    ("node_replicas", "gauge", "Shard replicas on the node.", |node| node.replicas.into()),
    ("node_leaders", "gauge", "Shards that the node leads.", |node| node.leaders.into()),
    ("node_replicas_behind", "gauge", "Replicas still catching up since the node started.", |node| {
        node.replicas_behind.into()
    }),
    ("node_disk_bytes", "gauge", "The size of the node's log.", |node| node.disk_bytes),
    ("node_disk_available_bytes", "gauge", "Free space on the node's disk.", |node| node.disk_available_bytes),
    ("node_leaderships_won_total", "counter", "Times that it became a group's leader.", |node| node.leaderships_won),
    ("node_repaired_entries_total", "counter", "Damaged log entries replaced from a peer.", |node| {
        node.repaired_entries
    }),
];

pub fn render(status: &ClusterStatus) -> String {
    let mut text = String::new();
    let mut family = |name: &str, kind: &str, help: &str, samples: Vec<(String, u64)>| {
        let _ = writeln!(text, "# HELP tristream_{name} {help}\n# TYPE tristream_{name} {kind}");
        samples.iter().for_each(|(labels, value)| text.push_str(&format!("tristream_{name}{labels} {value}\n")));
    };
    let overview = &status.overview;
    for (name, help, value) in [
        ("streams", "Streams in the cluster.", overview.streams),
        ("open_shards", "Shards that take writes.", overview.open_shards),
        ("leaderless_shards", "Shards that can be neither written nor read.", overview.leaderless_shards),
        ("moving_replicas", "Replicas being copied to another node.", overview.moving_groups),
    ] {
        family(name, "gauge", help, vec![(String::new(), value.into())]);
    }
    // A zone's name has no character that would need escaping.
    let nodes = || {
        status
            .members
            .iter()
            .map(|it| (format!("{{zone=\"{}\",node=\"{:016x}\"}}", it.member.zone, it.member.node), &it.status))
    };
    family(
        "node_up",
        "gauge",
        "Whether the node answers.",
        nodes().map(|(labels, node)| (labels, node.is_some().into())).collect(),
    );
    for (name, kind, help, read) in OF_EACH_NODE {
        family(name, kind, help, nodes().filter_map(|(labels, node)| Some((labels, read(node.as_ref()?)))).collect());
    }
    text
}
