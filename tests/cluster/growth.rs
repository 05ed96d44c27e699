//! Clusters grow and shrink under load.

use tristream_chaos::{Plan, StreamPlan};
use tristream_client::v1::NodeStatus;

use crate::harness::*;

fn one_stream(shards: u32) -> Plan {
    let streams = vec![StreamPlan { name: "s".into(), shards, retention: None, limit_scale: None }];
    Plan { streams, reshard_every: None, ..Plan::in_real_time(1) }
}

/// Waits until each zone holds each shard once, and its nodes' shares differ by at most `slack` from an even one.
async fn wait_until_even(cluster: &Cluster, gateway: usize, shards: u32, nodes: usize, slack: u32) {
    let (client, per_zone) = (cluster.client_of(gateway).await, nodes as u32 / 3);
    eventually("replicas and leaders are even", async || {
        let status = client.cluster_status().await.unwrap();
        let active: Vec<&NodeStatus> = status.nodes.iter().filter(|node| !node.draining).collect();
        let in_zone =
            |zone: &str| active.iter().filter(|node| node.zone == zone).map(|node| node.replicas).sum::<u32>();
        let is_even = |node: &&NodeStatus| {
            node.replicas.abs_diff(shards / per_zone) <= slack && node.leaders.abs_diff(shards / nodes as u32) <= slack
        };
        status.moving_replicas == 0
            && active.len() == nodes
            && ["a", "b", "c"].map(in_zone) == [shards; 3]
            && active.iter().all(is_even)
    })
    .await;
}

#[tokio::test]
async fn three_nodes_grow_to_six_and_shrink_to_the_other_three() {
    let mut cluster = Cluster::three_zones().await;
    let founders = cluster.nodes().await;
    let mut added = vec![cluster.add_node(0).await];
    let checked = Checked::start(&cluster, &added, one_stream(24)).await;
    for zone in [1, 2] {
        added.push(cluster.add_node(zone).await);
    }
    wait_until_even(&cluster, added[0], 24, 6, 1).await;
    checked.outlasts("three nodes were added").await;

    let client = cluster.client_of(added[0]).await;
    for founder in &founders {
        client.drain_node(&founder.id, false).await.unwrap();
    }
    for (zone, founder) in founders.iter().enumerate() {
        eventually("the node is removed", async || client.remove_node(&founder.id).await.is_ok()).await;
        eventually("the node exits", async || cluster.reap(zone).is_some_and(|status| status.success())).await;
    }
    wait_until_even(&cluster, added[0], 24, 3, 0).await;
    checked.outlasts("three nodes were removed").await;

    // Its --join names only nodes that are gone.
    cluster.kill(added[1]).await;
    checked.outlasts("a kill").await;
    cluster.start(added[1]).await;
    checked.finish().await;
}

#[tokio::test]
async fn the_folder_of_a_lone_node_grows_into_three_zones_and_can_then_be_lost() {
    let mut cluster = Cluster::one_node().await;
    let checked = Checked::start(&cluster, &[0], one_stream(6)).await;
    cluster.terminate(0).await;
    cluster.plan_three_zones();
    cluster.start_all().await;
    cluster.kill(0).await;
    cluster.wipe(0);
    cluster.start(0).await;
    checked.outlasts("the first node was wiped").await;
    wait_until_even(&cluster, 0, 6, 3, 0).await;
    checked.finish().await;
}
