//! Finds or founds the node's cluster.

use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use tristream_model::CONTROL_GROUP;
use tristream_model::placement::Member;
use tristream_raft_log::raft;

use crate::cluster::greet;
use crate::folder::save_identity;
use crate::identity::{Founding, Identity, decide_founding};
use crate::node::{Core, NodeError};
use crate::transport::Network;

const ASK_EVERY: Duration = Duration::from_millis(200);
const REPORT_AFTER_ROUNDS: u32 = 25;

/// The parts of [`crate::Peering`] that say whom to call.
pub(super) struct Contacts {
    pub network: Arc<dyn Network>,
    pub join: Vec<String>,
    pub advertise: Option<String>,
}

/// Returns the cluster's founding record, and this node as the others should know it.
pub(super) async fn found_or_join(node: &Core, contacts: Option<&Contacts>) -> Result<(Founding, Member), NodeError> {
    let identity = node.identity.read().clone();
    let mut member = Member { node: node.id, zone: identity.zone.clone(), peer_address: String::new() };
    let mut founding = Founding { founders: vec![member.clone()] };
    if let Some(contacts) = contacts {
        (founding, member.peer_address) = ask_around(node, &identity, contacts).await?;
    }
    if identity.founding.is_none() {
        // The control group comes first: a founded identity without it means that the log was lost.
        let founders = founding.founders.iter().map(|founder| founder.node).collect();
        raft::bootstrap(&node.log.group(CONTROL_GROUP), founders).await?;
        node.log.flush().await?;
        let identity = Identity { founding: Some(founding.clone()), ..identity };
        save_identity(&node.log, &identity).await?;
        *node.identity.write() = identity;
    }
    Ok((founding, member))
}

/// Greets the `--join` addresses until the founding record and this node's own address are known.
async fn ask_around(node: &Core, own: &Identity, contacts: &Contacts) -> Result<(Founding, String), NodeError> {
    let Contacts { network, join, advertise } = contacts;
    // A node whose address is unchanged needs nobody else to start.
    let seating = node.cluster.seating();
    if let Some(founding) = &own.founding
        && let Some(Member { peer_address, .. }) = seating.members.values().find(|member| member.node == own.node)
        && (join.contains(peer_address) || advertise.as_ref() == Some(peer_address))
    {
        return Ok((founding.clone(), peer_address.clone()));
    }
    let mut rounds = 0;
    loop {
        let called = node.cluster.redial.notified();
        let ask =
            async |address: &String| (address.clone(), greet(&**network, address, None).await.ok().map(|(_, who)| who));
        let answers = join_all(join.iter().map(ask)).await;
        let listed = answers.iter().find(|(_, who)| who.as_ref().is_some_and(|who| who.node == own.node));
        let silent: Vec<_> =
            answers.iter().filter(|(_, who)| who.is_none()).map(|(address, _)| address.as_str()).collect();
        let founding = match &own.founding {
            Some(founding) => Some(founding.clone()),
            None => decide_founding(&answers).map_err(NodeError::Misconfigured)?,
        };
        match (founding, listed.map(|(address, _)| address).or(advertise.as_ref())) {
            (Some(founding), Some(address)) => return Ok((founding, address.clone())),
            (_, None) if silent.is_empty() => {
                let message =
                    "no address in --join leads to this node; say where the others reach it with --peer-advertise";
                return Err(NodeError::Misconfigured(message.into()));
            }
            _ => rounds += 1,
        }
        if rounds == REPORT_AFTER_ROUNDS {
            tracing::warn!(
                silent = silent.join(","),
                "waiting for a member of the cluster, or for three fresh nodes to found one"
            );
        }
        let _ = tokio::time::timeout(ASK_EVERY, called).await;
    }
}
