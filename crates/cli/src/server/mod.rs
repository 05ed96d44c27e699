//! `tristream serve` and `tristream gateway`: wires a node, a gateway and the client port together.

mod args;
mod front;
mod lifetime;
mod listeners;

use std::sync::Arc;

use anyhow::Result;
use tristream_gateway::Gateway;
use tristream_model::CONTROL_GROUP;
use tristream_node::{Clock, Cluster, Node, NodeOptions, Peering, Tcp};
use tristream_raft_log::fs::OsFileSystem;

pub use args::{GatewayArgs, ServeArgs, Tuning};
use front::Front;

pub async fn serve(args: ServeArgs) -> Result<()> {
    let stop = lifetime::stop_requested(args.client.stop_with_stdin)?;
    let listener = listeners::bind("--listen", &args.client.listen).await?;
    let peering = match (args.zone, args.peer_listen) {
        (Some(zone), Some(peer_listen)) => {
            listeners::check_join(&args.join)?;
            let incoming = Tcp::incoming(listeners::bind("--peer-listen", &peer_listen).await?);
            Some(Peering { zone, join: args.join, network: Arc::new(Tcp), incoming })
        }
        _ => None,
    };
    let options = NodeOptions {
        data_dir: args.data_dir,
        file_system: Arc::new(OsFileSystem),
        log: tristream_raft_log::Options::default(),
        clock: clock(),
        client_address: listener.local_addr()?.to_string(),
        shard_limit: args.tuning.shard_limit,
        scaling: args.tuning.scaling_rules(),
    };
    let node = Arc::new(Node::start(options, peering).await?);
    let watched = node.clone();
    let front = Front::open(listener, Gateway::new(node.cluster()), move || watched.is_ready()).await?;
    let stopping = async {
        stop.await;
        node.hand_over().await;
        front.close().await;
    };
    tokio::select! {
        error = node.failed() => return Err(error.into()),
        () = stopping => node.stop().await,
    }
    Ok(())
}

pub async fn gateway(args: GatewayArgs) -> Result<()> {
    let stop = lifetime::stop_requested(args.client.stop_with_stdin)?;
    listeners::check_join(&args.join)?;
    let listener = listeners::bind("--listen", &args.client.listen).await?;
    let cluster = Cluster::connect(Arc::new(Tcp), &args.join, args.zone, clock());
    let gateway = Gateway::new(cluster.clone());
    let is_ready = move || cluster.has_majority() && cluster.leader_of(CONTROL_GROUP).is_some();
    let front = Front::open(listener, gateway, is_ready).await?;
    stop.await;
    front.close().await;
    Ok(())
}

/// Debug builds let the tests give a node a wrong clock.
fn clock() -> Clock {
    let skew = std::env::var("TRISTREAM_TEST_CLOCK_SKEW_MS").ok().and_then(|ms| ms.parse().ok());
    let system = Clock::system();
    match skew.filter(|_| cfg!(debug_assertions)) {
        Some(skew) => Clock::new(move || system.now_ms().saturating_add_signed(skew)),
        None => system,
    }
}
