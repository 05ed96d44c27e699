//! Keeps a link to each peer address, and pings over it.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Semaphore;
use tokio::time::{Instant, timeout};
use tokio_util::task::AbortOnDropHandle;
use tristream_model::NodeId;

use super::{Cluster, Link, Peer, View};
use crate::identity::{Greeting, Identity};
use crate::messages::{Pong, Reply, Request};
use crate::transport::{Connection, Network, Wire};

/// A peer that is silent for this long is down. One that resets its connection is down at once.
const SILENCE: Duration = Duration::from_millis(1_000);
const GREETING_TIMEOUT: Duration = Duration::from_secs(2);
const REDIAL_PAUSE: Duration = Duration::from_millis(200);
const REPLICATION_WINDOW_BYTES: usize = 32 << 20;

/// Connects to `address` and learns who is there.
pub(crate) async fn greet(network: &dyn Network, address: &str, own: Option<Identity>) -> io::Result<(Wire, Identity)> {
    let greeting = async {
        let mut wire = Wire::new(network.connect(address).await?);
        let Greeting(identity) = wire.greet(Greeting(own)).await?;
        Ok((wire, identity.ok_or_else(|| io::Error::other("it is not a node"))?))
    };
    timeout(GREETING_TIMEOUT, greeting).await?
}

impl Cluster {
    /// Links to the `join` addresses, and to every node that the seating names.
    pub(crate) fn keep_links(self: &Arc<Self>, network: Arc<dyn Network>, join: Vec<String>) {
        let cluster = self.clone();
        tokio::spawn(self.stopped.clone().run_until_cancelled_owned(async move {
            let (mut seatings, mut linking) = (cluster.watch_seating(), BTreeMap::new());
            loop {
                let seating = seatings.borrow_and_update().clone();
                let seated =
                    seating.members.values().map(|member| &member.peer_address).filter(|address| !address.is_empty());
                let wanted: BTreeSet<&String> = seated.chain(&join).collect();
                linking.retain(|address, _| wanted.contains(address));
                for address in wanted {
                    linking.entry(address.clone()).or_insert_with(|| {
                        AbortOnDropHandle::new(tokio::spawn(
                            cluster.clone().keep_link(network.clone(), address.clone()),
                        ))
                    });
                }
                let _ = seatings.changed().await;
            }
        }));
    }

    async fn keep_link(self: Arc<Self>, network: Arc<dyn Network>, address: String) {
        let mut reported = None;
        loop {
            let redial = self.redial.notified();
            match self.use_link(&*network, &address).await {
                Ok(()) => reported = None,
                // A peer that is simply not running was reported when it went down.
                Err(error) if error.kind() == io::ErrorKind::ConnectionRefused => {}
                Err(error) => {
                    let error = error.to_string();
                    if reported.replace(error.clone()).is_none_or(|before| before != error) {
                        tracing::warn!(peer = address, error, "cannot link to a peer");
                    }
                }
            }
            let _ = timeout(REDIAL_PAUSE, redial).await;
        }
    }

    /// Connects, and pings until the peer goes down.
    async fn use_link(&self, network: &dyn Network, address: &str) -> io::Result<()> {
        let own = self.identity.lock().clone();
        let (prompt, identity) = greet(network, address, own.clone()).await?;
        if identity.founding.is_none() {
            return Ok(());
        }
        if Some(identity.node) == self.own_id {
            drop(prompt);
            let _ = self.watch_seating().changed().await;
            return Ok(());
        }
        let (bulk, again) = greet(network, address, own).await?;
        if again != identity || !self.admits(&identity) {
            return Err(io::Error::other("it belongs to another cluster; check --join and --data-dir on both nodes"));
        }
        // Two addresses may lead to one node. The second waits its turn.
        let Some(_linked) = Linked::claim(self, identity.node) else {
            let _ = self.watch_peers().changed().await;
            return Ok(());
        };
        let closed = self.stopped.child_token();
        let _close_when_done = closed.clone().drop_guard();
        let link = Arc::new(Link {
            node: identity.node,
            prompt: Connection::start(prompt, closed.clone()),
            bulk: Connection::start(bulk, closed),
            replication_window: Arc::new(Semaphore::new(REPLICATION_WINDOW_BYTES)),
        });

        let mut known = None;
        let request = |known| Request::Ping { known, seating_revision: self.seating().revision };
        while let (asked, Some(pong)) = (Instant::now(), ping(&link, request(known)).await) {
            if known.replace(pong.version).is_none() {
                tracing::info!(zone = identity.zone, peer = address, "a peer is up");
            }
            if let Some(seating) = &pong.seating {
                self.learn_seating(seating);
            }
            self.note_pong(&link, &identity.zone, pong, asked);
        }
        if known.is_some() {
            tracing::warn!(zone = identity.zone, peer = address, "a peer is down");
        }
        Ok(())
    }

    /// A gateway with no disk belongs to whichever cluster it finds while it has no link.
    fn admits(&self, identity: &Identity) -> bool {
        let mut view = self.view.write();
        if self.own_id.is_none() && view.peers.is_empty() && view.cluster_id != identity.cluster_id() {
            view.cluster_id = identity.cluster_id();
            self.keyring.send_replace(None);
            self.seating.send_replace(Arc::default());
        }
        view.cluster_id == identity.cluster_id()
    }

    fn note_pong(&self, link: &Arc<Link>, zone: &str, pong: Pong, asked: Instant) {
        let mut view = self.view.write();
        // An answer that lay unread while this process was frozen would show the peer's clock as slow.
        let clock = (asked.elapsed() <= SILENCE).then(|| (pong.time_ms, Instant::now()));
        let found = view.peers.iter().position(|peer| peer.link.node == link.node);
        let at = found.unwrap_or_else(|| {
            let standing = pong.standing.clone();
            view.peers.push(Peer { link: link.clone(), zone: zone.into(), standing, claims: HashMap::new(), clock });
            view.peers.len() - 1
        });
        let peer = &mut view.peers[at];
        let standing_changed = found.is_none() || peer.standing != pong.standing;
        (peer.clock, peer.standing) = (clock.or(peer.clock), pong.standing);
        if pong.complete {
            peer.claims.clear();
        }
        for (group, term) in &pong.claims {
            match term {
                Some(term) => peer.claims.insert(*group, *term),
                None => peer.claims.remove(group),
            };
        }
        if standing_changed {
            self.announce_peers(&view);
        } else if pong.complete || !pong.claims.is_empty() {
            self.leaders_changed.send_replace(());
        }
    }

    pub(super) fn announce_peers(&self, view: &View) {
        self.news.change_standing(|standing| standing.reaches = view.peers.iter().map(|peer| peer.link.node).collect());
        self.peers_changed.send_replace(Instant::now());
        self.leaders_changed.send_replace(());
    }
}

/// The one link to a node. When it is dropped, the node is down.
struct Linked<'a>(&'a Cluster, NodeId);

impl<'a> Linked<'a> {
    fn claim(cluster: &'a Cluster, node: NodeId) -> Option<Self> {
        let is_first = cluster.view.write().linked.insert(node);
        is_first.then(|| Self(cluster, node))
    }
}

impl Drop for Linked<'_> {
    fn drop(&mut self) {
        let mut view = self.0.view.write();
        view.linked.remove(&self.1);
        view.peers.retain(|peer| peer.link.node != self.1);
        self.0.announce_peers(&view);
    }
}

async fn ping(link: &Link, request: Request) -> Option<Pong> {
    let mut call = std::pin::pin!(link.prompt.call(request));
    // In steps, so that a stall of our own process uses up one step and is not blamed on the peer.
    for _ in 0..4 {
        match timeout(SILENCE / 4, &mut call).await {
            Ok(Ok(Reply::Pong(pong))) => return Some(pong),
            Ok(_) => return None,
            Err(_) => {}
        }
    }
    None
}
