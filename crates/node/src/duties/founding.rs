//! Gives the node its identity, and finds or founds its cluster.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use tristream_model::placement::Member;
use tristream_model::{CONTROL_GROUP, encoding};
use tristream_raft_log::{Log, raft};

use crate::cluster::greet;
use crate::identity::{Founding, Identity, decide_founding};
use crate::node::{Core, NodeError, Peering};
use crate::transport::Network;

const IDENTITY_FILE: &str = "identity";
const LONE_ZONE: &str = "local";
const ASK_EVERY: Duration = Duration::from_millis(200);
const REPORT_AFTER_ROUNDS: u32 = 25;

pub(crate) async fn load_identity(log: &Log, dir: &Path, peering: Option<&Peering>) -> Result<Identity, NodeError> {
    let zone = peering.map_or(LONE_ZONE, |peering| &peering.zone);
    let refuse = |why: String| Err(NodeError::Misconfigured(format!("the data folder {} {why}", dir.display())));
    let stored = log.load_file(IDENTITY_FILE).await?;
    let stored: Option<Identity> =
        stored.map(|bytes| encoding::decode(&bytes)).transpose().map_err(std::io::Error::from)?;
    let has_votes = log.groups().contains(&CONTROL_GROUP);
    match stored {
        Some(identity @ Identity { founding: Some(_), .. }) if has_votes => {
            let alone = identity.founding.as_ref().is_some_and(|founding| founding.founders.len() == 1);
            match (alone, peering) {
                (true, Some(_)) => refuse("belongs to a node that runs alone; start it without --join".into()),
                (false, None) => {
                    refuse("belongs to a three-zone cluster; start it with --zone, --peer-listen and --join".into())
                }
                _ if identity.zone != zone => refuse(format!("belongs to zone {}, not to zone {zone}", identity.zone)),
                _ => Ok(identity),
            }
        }
        // The others may have founded the cluster with this id already, and it has never voted.
        Some(identity @ Identity { founding: None, .. }) if identity.zone == zone => Ok(identity),
        None if has_votes => {
            refuse("has a log but has lost its identity; empty it, and the node rejoins its cluster".into())
        }
        // An id whose votes are gone must never be used again.
        _ => {
            let identity = Identity { node: uuid::Uuid::new_v4().as_u64_pair().0, zone: zone.into(), founding: None };
            log.save_file(IDENTITY_FILE, encoding::encode(&identity)).await?;
            Ok(identity)
        }
    }
}

/// Returns the cluster's founding record, and this node as the others know it.
pub(super) async fn found_or_join(
    node: &Core,
    peers: Option<&(Arc<dyn Network>, Vec<String>)>,
) -> Result<(Founding, Member), NodeError> {
    let identity = node.identity.read().clone();
    let mut member = Member { node: node.id, zone: identity.zone.clone(), peer_address: String::new() };
    let founding = match peers {
        None => Founding { founders: vec![member.clone()] },
        Some((network, join)) => {
            let founding;
            (founding, member.peer_address) = ask_around(node, &identity, &**network, join).await?;
            founding
        }
    };
    if identity.founding.is_none() {
        // The control group comes first: a founded identity without it means that the log was lost.
        let founders = founding.founders.iter().map(|founder| founder.node).collect();
        raft::bootstrap(&node.log.group(CONTROL_GROUP), founders).await?;
        node.log.flush().await?;
        let identity = Identity { founding: Some(founding.clone()), ..identity };
        node.log.save_file(IDENTITY_FILE, encoding::encode(&identity)).await?;
        *node.identity.write() = identity;
    }
    Ok((founding, member))
}

/// Greets the `--join` addresses until the founding record and this node's own address are known.
async fn ask_around(
    node: &Core,
    own: &Identity,
    network: &dyn Network,
    join: &[String],
) -> Result<(Founding, String), NodeError> {
    // A node that has its place needs nobody else to start.
    if let Some(founding) = &own.founding
        && let Some(founder) = founding.founders.iter().find(|founder| founder.node == own.node)
        && join.contains(&founder.peer_address)
    {
        return Ok((founding.clone(), founder.peer_address.clone()));
    }
    let mut rounds = 0;
    loop {
        let called = node.cluster.redial.notified();
        let ask =
            async |address: &String| (address.clone(), greet(network, address, None).await.ok().map(|(_, who)| who));
        let answers = join_all(join.iter().map(ask)).await;
        let own_address = answers.iter().find(|(_, who)| who.as_ref().is_some_and(|who| who.node == own.node));
        let silent: Vec<_> =
            answers.iter().filter(|(_, who)| who.is_none()).map(|(address, _)| address.as_str()).collect();
        let founding = match &own.founding {
            Some(founding) => Some(founding.clone()),
            None => decide_founding(&answers).map_err(NodeError::Misconfigured)?,
        };
        match (founding, own_address) {
            (Some(founding), Some((address, _))) => return Ok((founding, address.clone())),
            (_, None) if silent.is_empty() => {
                return Err(NodeError::Misconfigured(
                    "none of the addresses in --join leads to this node's --peer-listen".into(),
                ));
            }
            _ => rounds += 1,
        }
        if rounds == REPORT_AFTER_ROUNDS {
            tracing::warn!(peers = silent.join(","), "waiting for the other founders to start");
        }
        let _ = tokio::time::timeout(ASK_EVERY, called).await;
    }
}
