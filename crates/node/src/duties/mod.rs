//! The tasks that keep a node's replicas running, led, whole and trimmed.

mod catching_up;
pub(crate) mod checkpoints;
mod elections;
mod founding;
mod health;
pub(crate) mod history;
mod hosting;
pub(crate) mod leading;
mod listening;
mod retention;
mod scrubbing;

use std::sync::Arc;

use futures::FutureExt;
use tristream_model::CONTROL_GROUP;
use tristream_model::catalog::Catalog;

use crate::control::{self, ControlMachine};
use crate::node::{Core, NodeError, Peering};
use crate::replica::{Replica, Role, settle_doubt};

/// Takes the node from an open folder to full service.
pub(crate) async fn run(node: Arc<Core>, peering: Option<Peering>) -> Result<(), NodeError> {
    node.spawn(history::run(node.clone()).map(Ok));
    let contacts = peering.map(|Peering { join, advertise, network, incoming, .. }| {
        node.spawn(listening::run(node.clone(), incoming).map(Ok));
        founding::Contacts { network, join, advertise }
    });
    let (founding, member) = founding::found_or_join(&node, contacts.as_ref()).await?;
    let founded = Catalog::founded(&founding.founders);
    node.cluster.learn_seating(&founded.cluster.seating);
    node.catalog.send_replace(Arc::new(founded));
    node.cluster.attach(&node, node.identity.read().clone());
    if let Some(founding::Contacts { network, join, .. }) = contacts {
        node.cluster.keep_links(network, join);
        node.spawn(health::watch_seating(node.clone()));
    }

    let (log, role) = (node.log.group(CONTROL_GROUP), Role::new(node.around.clone(), CONTROL_GROUP, node.id));
    settle_doubt(&role, &log).await?;
    let machine = ControlMachine::open(&node, log.clone()).await?;
    let founders: Vec<_> = founding.founders.iter().map(|founder| founder.node).collect();
    let _ = node.control.set(Arc::new(Replica::start(role, log, &founders, Arc::new(machine)).await?));
    node.spawn(elections::run(node.clone()).map(Ok));
    node.spawn(leading::run(node.clone()).map(Ok));
    node.spawn(control::lead_when_elected(node.clone()).map(Ok));
    node.spawn(health::watch_disk(node.clone()).map(Ok));
    node.spawn(health::watch_replicas(node.clone()));

    catching_up::with_catalog(&node, member).await?;
    node.spawn(hosting::run(node.clone()));
    node.spawn(retention::run(node.clone()).map(Ok));
    catching_up::with_shards(&node).await;
    node.spawn(checkpoints::run(node.clone()).map(Ok));
    scrubbing::run(node).await
}
