//! Who the caller is, and how the zones are.

use serde_json::{Value, json};
use tristream_gateway::{ClusterStatus, MemberStatus};
use tristream_model::Result;
use tristream_model::access::{Right, Subject};
use tristream_model::health::NodeHealth;

use super::{Call, Nothing};

/// It asks no other node, so it answers at once whatever is down.
pub(super) async fn session(Call { gateway, .. }: Call<'_>, _: Nothing) -> Result<Value> {
    let key = gateway.own_key();
    let may_create = key.as_ref().is_none_or(|key| key.grants.iter().any(|grant| grant.right == Right::Admin));
    let key = key.map(|key| {
        let grants: Vec<_> = key.grants.iter().map(ToString::to_string).collect();
        json!({ "id": key.id, "label": key.label, "grants": grants })
    });
    Ok(json!({
        "key": key,
        "may": { "see_cluster": gateway.permits("ClusterStatus", Subject::Cluster), "create": may_create },
        "has_majority": gateway.has_majority(),
    }))
}

pub(super) async fn status(call: Call<'_>, _: Nothing) -> Result<Value> {
    let ClusterStatus { cluster_id, overview, members } = call.gateway.cluster_status().await?;
    Ok(json!({
        "id": format!("{cluster_id:032x}"),
        "streams": overview.streams,
        "open_shards": overview.open_shards,
        "shard_limit": overview.shard_limit,
        "leaderless_shards": overview.leaderless_shards,
        "moving_replicas": overview.moving_groups,
        "nodes": members.iter().map(node).collect::<Value>(),
    }))
}

fn node(MemberStatus { member, draining, status }: &MemberStatus) -> Value {
    let health = NodeHealth {
        up: status.is_some(),
        ready: status.as_ref().is_some_and(|status| status.ready),
        disk_full: status.as_ref().is_some_and(|status| status.disk_full),
        draining: *draining,
    };
    let status = status.as_ref().map(|status| {
        json!({
            "client_address": status.client_address,
            "version": status.version,
            "leads_catalogue": status.leads_catalog,
            "replicas": status.replicas,
            "leaders": status.leaders,
            "replicas_behind": status.replicas_behind,
            "repaired_entries": status.repaired_entries,
            "disk_bytes": status.disk_bytes,
            "disk_available_bytes": status.disk_available_bytes,
        })
    });
    json!({
        "id": format!("{:016x}", member.node),
        "zone": member.zone,
        "peer_address": member.peer_address,
        "state": health.word(),
        "status": status,
    })
}
