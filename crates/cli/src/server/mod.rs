//! `tristream serve` and `tristream gateway`: wires a node, a gateway and the client port together.

mod args;
mod doors;
mod front;
mod listeners;
mod metrics;
mod origin;
mod outcomes;
mod pipelines;
pub mod secrets;
pub mod tls;

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::Result;
use rustix::process::umask;
use tristream_model::CONTROL_GROUP;
use tristream_node::{Clock, Cluster, Node, NodeError, NodeOptions, Peering, Tcp};
use tristream_raft_log::fs::OsFileSystem;

use crate::exit;
pub use args::{GatewayArgs, ServeArgs, Tuning};
use front::ClientPort;
pub use pipelines::ReachArgs;
use pipelines::Workers;

pub async fn serve(args: ServeArgs) -> Result<()> {
    prepare_process();
    let stop = exit::stop_requested(args.client.stop_with_stdin)?;
    let reach = args.reach.reach(args.zone.is_none().then_some(&args.data_dir))?;
    let mut port = ClientPort::bind(&args.client).await?;
    let options = NodeOptions {
        file_system: Arc::new(OsFileSystem),
        log: tristream_raft_log::Options::default(),
        clock: clock(),
        client_address: port.address.to_string(),
        shard_limit: args.tuning.shard_limit,
        scaling: args.tuning.scaling_rules(),
        master_key: args.client.security.master_key(args.master_key_file.clone(), &args.data_dir)?,
        disk_reserve_bytes: args.tuning.disk_reserve,
        scrub_every: args.tuning.scrub_every,
        data_dir: args.data_dir.clone(),
    };
    let peering = match args.zone.clone().zip(args.peer_listen.as_deref()) {
        Some((zone, listen)) => {
            let address = listeners::resolve("--peer-listen", listen).await?;
            port.require_keys_if_exposed(address);
            Some(peering(&args, zone, listen, address).await?)
        }
        None => None,
    };
    let node = Arc::new(Node::start(options, peering).await?);
    let watched = node.clone();
    let front = port.open(node.cluster(), reach.clone(), move || watched.is_ready()).await?;
    let name = format!("{}-{:08x}", args.zone.as_deref().unwrap_or("node"), fastrand::u32(..));
    let workers = Workers::start(front.entrance.clone(), front.doors.grpc.clone(), reach, name);
    let stopping = async {
        stop.await;
        workers.stop().await;
        node.hand_over().await;
    };
    tokio::select! {
        error = front.refuse_if_keyless() => return Err(error),
        error = node.failed() => match error {
            // An orderly end, which a service manager must not answer with a restart.
            NodeError::Retired => tracing::warn!("{error}"),
            _ => return Err(error.into()),
        },
        () = stopping => {}
    }
    front.close().await;
    node.stop().await;
    Ok(())
}

async fn peering(args: &ServeArgs, zone: String, listen: &str, address: SocketAddr) -> Result<Peering> {
    let files = args.client.security.peer_files(Some(address))?;
    listeners::check_join(&args.join, files.is_some()).await?;
    let mut incoming = Tcp::incoming(listeners::bind("--peer-listen", address)?);
    if let Some(files) = files.clone() {
        incoming = tls::authenticate_incoming(incoming, files)?;
    }
    let is_reachable = !address.ip().is_unspecified() && address.port() != 0;
    let advertise = args.peer_advertise.clone().or(is_reachable.then(|| listen.to_owned()));
    Ok(Peering { zone, join: args.join.clone(), advertise, network: tls::peer_network(files)?, incoming })
}

pub async fn gateway(args: GatewayArgs) -> Result<()> {
    prepare_process();
    let stop = exit::stop_requested(args.client.stop_with_stdin)?;
    let reach = args.reach.reach(None)?;
    let port = ClientPort::bind(&args.client).await?;
    let files = args.client.security.peer_files(None)?;
    listeners::check_join(&args.join, files.is_some()).await?;
    let cluster = Cluster::connect(tls::peer_network(files)?, &args.join, args.zone, clock());
    let watched = cluster.clone();
    let front = port
        .open(cluster.clone(), reach, move || watched.has_majority() && watched.leader_of(CONTROL_GROUP).is_some())
        .await?;
    tokio::select! {
        error = front.refuse_if_keyless() => return Err(error),
        () = stop => front.close().await,
    }
    cluster.report_at_exit().await;
    Ok(())
}

fn prepare_process() {
    // The data folder holds records and access keys.
    umask(rustix::fs::Mode::RWXG | rustix::fs::Mode::RWXO);
    // The usual soft limit of 1,024 files would let idle connections starve the log.
    crate::process::raise_file_limit();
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
