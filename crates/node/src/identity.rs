//! Who a node is, and how three nodes agree that they are a cluster.

use serde::{Deserialize, Serialize};
use tristream_model::NodeId;
use tristream_model::hash::hash_key;
use tristream_model::placement::{Member, ZONES};

use crate::transport::Message;

/// For a node, a producer or a command. In a simulation it follows from the thread's seed.
pub fn unique_id() -> u128 {
    if cfg!(feature = "simulation") { fastrand::u128(..) } else { uuid::Uuid::new_v4().as_u128() }
}

/// The nodes that a cluster began with. Any other id joins as a learner.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Founding {
    /// In order of zone.
    pub founders: Vec<Member>,
}

impl Founding {
    pub fn cluster_id(&self) -> u128 {
        hash_key(&self.founders.iter().flat_map(|founder| founder.node.to_le_bytes()).collect::<Vec<_>>())
    }
}

/// Synced before the node speaks, and lost only together with its votes.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Identity {
    pub node: NodeId,
    pub zone: String,
    /// It has never been started with peers.
    pub alone: bool,
    /// False after a damaged folder was set aside: a new, empty cluster must not hide that loss.
    pub may_found: bool,
    pub founding: Option<Founding>,
}

impl Identity {
    pub fn cluster_id(&self) -> Option<u128> {
        self.founding.as_ref().map(Founding::cluster_id)
    }
}

/// The first frame in each direction; `None` from a gateway with no disk. A process never changes
/// its id, so this names the cluster and the recipient of everything on the connection.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Greeting(pub Option<Identity>);

impl Message for Greeting {}

/// Decides from the identities at the `--join` addresses, as far as they have answered.
pub(crate) fn decide_founding(answers: &[(String, Option<Identity>)]) -> Result<Option<Founding>, String> {
    if let Some(founding) = answers.iter().find_map(|(_, identity)| identity.as_ref()?.founding.clone()) {
        return Ok(Some(founding));
    }
    // All must answer: a silent one may hold a cluster that the others have lost with their disks.
    let mut founders = Vec::new();
    for (peer_address, identity) in answers {
        let Some(Identity { node, zone, may_found: true, .. }) = identity else { return Ok(None) };
        founders.push(Member { node: *node, zone: zone.clone(), peer_address: peer_address.clone() });
    }
    if founders.len() != ZONES {
        return Ok(None);
    }
    founders.sort_by(|a, b| a.zone.cmp(&b.zone));
    match founders.windows(2).find(|pair| pair[0].zone == pair[1].zone) {
        Some([first, second]) => Err(format!(
            "{} and {} are both in zone {}; the three founders need three different zones",
            first.peer_address, second.peer_address, first.zone
        )),
        _ => Ok(Some(Founding { founders })),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fresh(node: NodeId, zone: &str) -> (String, Option<Identity>) {
        (
            format!("host{node}"),
            Some(Identity { node, zone: zone.into(), alone: false, may_found: true, founding: None }),
        )
    }

    #[test]
    fn three_fresh_nodes_found_the_same_cluster_in_any_order() {
        let one = decide_founding(&[fresh(1, "a"), fresh(2, "b"), fresh(3, "c")]).unwrap();
        assert!(one.is_some());
        assert_eq!(decide_founding(&[fresh(3, "c"), fresh(1, "a"), fresh(2, "b")]), Ok(one));
        assert!(decide_founding(&[fresh(1, "a"), fresh(2, "b"), fresh(3, "a")]).unwrap_err().contains("zone a"));
    }

    #[test]
    fn two_wiped_nodes_wait_for_the_third_and_adopt_its_cluster() {
        assert_eq!(decide_founding(&[fresh(8, "a"), fresh(9, "b"), ("host3".into(), None)]), Ok(None));
        let founding = decide_founding(&[fresh(1, "a"), fresh(2, "b"), fresh(3, "c")]).unwrap();
        let survivor = (
            "host3".into(),
            Some(Identity { node: 3, zone: "c".into(), alone: false, may_found: true, founding: founding.clone() }),
        );
        assert_eq!(decide_founding(&[fresh(8, "a"), fresh(9, "b"), survivor]), Ok(founding));
    }
}
