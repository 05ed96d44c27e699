//! The tasks that keep a node's replicas running, led, whole and trimmed.

mod catching_up;
pub(crate) mod checkpoints;
mod elections;
pub(crate) mod founding;
mod hosting;
pub(crate) mod leading;
mod listening;
mod upkeep;

use std::sync::Arc;

use futures::FutureExt;
use tristream_model::CONTROL_GROUP;
use tristream_model::catalog::Catalog;

use crate::control::{self, ControlMachine};
use crate::node::{Core, NodeError, Peering};
use crate::replica::{Replica, settle_doubt};

/// Takes the node from an open folder to full service.
pub(crate) async fn run(node: Arc<Core>, peering: Option<Peering>) -> Result<(), NodeError> {
    let peers = peering.map(|Peering { join, network, incoming, .. }| {
        node.spawn(listening::run(node.clone(), incoming).map(Ok));
        (network, join)
    });
    let (founding, member) = founding::found_or_join(&node, peers.as_ref()).await?;
    node.catalog.send_replace(Arc::new(Catalog::founded(&founding.founders)));
    node.cluster.attach(&node, node.identity.read().clone());
    if let Some((network, mut others)) = peers {
        others.retain(|address| *address != member.peer_address);
        node.cluster.keep_links(&network, &others);
    }

    let log = node.log.group(CONTROL_GROUP);
    settle_doubt(&node.around, CONTROL_GROUP, &log).await?;
    let machine =
        ControlMachine::open(node.options.data_dir.join("catalog"), log.clone(), node.catalog.clone()).await?;
    let founders: Vec<_> = founding.founders.iter().map(|founder| founder.node).collect();
    let replica = Replica::start(&node.around, CONTROL_GROUP, log, &founders, Arc::new(machine)).await?;
    let _ = node.control.set(Arc::new(replica));

    let (hosting, progress) = hosting::Hosting::new(&node).await;
    node.spawn(hosting.run());
    node.spawn(elections::run(node.clone()).map(Ok));
    node.spawn(leading::run(node.clone()).map(Ok));
    node.spawn(control::lead_when_elected(node.clone()).map(Ok));
    node.spawn(upkeep::watch_health(node.clone()));
    catching_up::run(&node, member, progress).await?;
    node.spawn(checkpoints::run(node.clone()).map(Ok));
    upkeep::enforce_retention(&node).await;
    Ok(())
}
