//! The cluster as one process sees it: who is up, who leads what, and the way to each node.

mod keyring;
mod links;
mod news;
mod reports;

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use futures::future::{Either, join_all, ready};
use parking_lot::{Mutex, RwLock};
use tokio::sync::{Notify, Semaphore, watch};
use tokio::time::{Instant, timeout, timeout_at};
use tokio_util::sync::CancellationToken;
use tristream_metrics::Meters;
use tristream_model::access::Keyring;
use tristream_model::load::ShardLoad;
use tristream_model::placement::{Placement, ReplicaId, Seating, node_of};
use tristream_model::{Error, GroupId, NodeId};

pub(crate) use links::greet;
pub(crate) use news::News;

use crate::clock::{Clock, is_undisputed, majority_time, trusted_time};
use crate::identity::Identity;
use crate::messages::{Answer, Refusal, Reply, Request, Standing};
use crate::node::Core;
use crate::transport::{Connection, Network};

/// The way to one peer, for as long as its connections last.
pub(crate) struct Link {
    pub node: NodeId,
    pub prompt: Arc<Connection>,
    pub bulk: Arc<Connection>,
    /// Bytes of log entries that may be on their way to the peer.
    pub replication_window: Arc<Semaphore>,
}

/// A peer that answers our pings.
struct Peer {
    link: Arc<Link>,
    zone: String,
    standing: Standing,
    /// The groups that it leads, with their terms.
    claims: HashMap<GroupId, u64>,
    /// Its wall clock, and when we read it.
    clock: Option<(u64, Instant)>,
}

#[derive(Default)]
struct View {
    peers: Vec<Peer>,
    linked: BTreeSet<NodeId>,
    cluster_id: Option<u128>,
    /// These follow from the seating, and are kept at hand.
    zones: usize,
    seated: Vec<NodeId>,
}

pub struct Cluster {
    clock: Clock,
    seating: watch::Sender<Arc<Seating>>,
    zone: Option<String>,
    /// `None` in a gateway with no disk.
    own_id: Option<NodeId>,
    own_node: OnceLock<Weak<Core>>,
    pub(crate) news: News,
    view: RwLock<View>,
    /// Fires when a peer comes or goes, or changes its standing. It holds when that last happened.
    peers_changed: watch::Sender<Instant>,
    /// Fires with `peers_changed`, and when any node's claims change.
    leaders_changed: watch::Sender<()>,
    /// A peer has called us, so it is worth calling back at once.
    pub(crate) redial: Notify,
    identity: Mutex<Option<Identity>>,
    keyring: watch::Sender<Option<Arc<Keyring>>>,
    /// This process's counters.
    pub meters: Arc<Meters>,
    pub(crate) stopped: CancellationToken,
}

impl Cluster {
    pub(crate) fn new(clock: Clock, seating: Seating, zone: Option<String>, own_id: Option<NodeId>) -> Arc<Self> {
        let cluster = Arc::new(Self {
            clock,
            seating: watch::Sender::default(),
            zone,
            own_id,
            own_node: OnceLock::new(),
            news: News::default(),
            view: RwLock::default(),
            peers_changed: watch::Sender::new(Instant::now()),
            leaders_changed: watch::Sender::new(()),
            redial: Notify::new(),
            identity: Mutex::new(None),
            keyring: watch::Sender::new(None),
            meters: Arc::default(),
            stopped: CancellationToken::new(),
        });
        cluster.learn_seating(&Arc::new(seating));
        cluster
    }

    /// The view of a gateway with no disk. With `zone`, it prefers that zone's replicas for reading.
    pub fn connect(network: Arc<dyn Network>, join: &[String], zone: Option<String>, clock: Clock) -> Arc<Self> {
        let cluster = Self::new(clock, Seating::default(), zone, None);
        cluster.keep_links(network, join.to_vec());
        cluster
    }

    pub(crate) fn attach(&self, node: &Arc<Core>, identity: Identity) {
        self.view.write().cluster_id = identity.cluster_id();
        *self.identity.lock() = Some(identity);
        let _ = self.own_node.set(Arc::downgrade(node));
    }

    pub fn id(&self) -> Option<u128> {
        self.view.read().cluster_id
    }

    /// The newest list of nodes that this process has heard of.
    pub(crate) fn seating(&self) -> Arc<Seating> {
        self.seating.borrow().clone()
    }

    pub(crate) fn watch_seating(&self) -> watch::Receiver<Arc<Seating>> {
        self.seating.subscribe()
    }

    pub(crate) fn learn_seating(&self, seating: &Arc<Seating>) {
        let mut view = self.view.write();
        let known = self.seating();
        if known.members.is_empty() || known.revision < seating.revision {
            view.zones = seating.active_seats().len();
            view.seated = seating.members.values().map(|member| member.node).collect();
            self.seating.send_replace(seating.clone());
            self.news.announce();
            self.announce_peers(&view);
        }
    }

    pub(crate) fn zones(&self) -> usize {
        self.view.read().zones
    }

    /// The time for new records and for timestamps that nodes compare.
    pub fn now_ms(&self) -> u64 {
        trusted_time(self.clock.now_ms(), self.majority_ms())
    }

    /// The latest time that a majority of the zones have passed, if that many are up.
    pub(crate) fn majority_ms(&self) -> Option<u64> {
        let view = self.view.read();
        majority_time(&mut self.clocks(&view), view.zones)
    }

    /// The `error` for a caller whose clock is far from the cluster's, unless one of ours may be the wrong one.
    pub fn blame_clock(&self, error: Error) -> Error {
        let view = self.view.read();
        match is_undisputed(self.clocks(&view), view.zones) {
            true => error,
            false => Error::unavailable("the zones within this gateway's reach disagree on the time; try again"),
        }
    }

    fn clocks<'a>(&'a self, view: &'a View) -> Vec<(&'a String, u64)> {
        let time_of = |peer: &Peer| peer.clock.map(|(time_ms, read)| time_ms + read.elapsed().as_millis() as u64);
        let peers = view.peers.iter().filter_map(|peer| Some((&peer.zone, time_of(peer)?)));
        peers.chain(self.own_zone().map(|zone| (zone, self.clock.now_ms()))).collect()
    }

    fn own_zone(&self) -> Option<&String> {
        self.own_id.and(self.zone.as_ref())
    }

    pub(crate) fn own_clock_ms(&self) -> u64 {
        self.clock.now_ms()
    }

    /// The term and node of the newest leader that a node within reach claims to be.
    pub(crate) fn claim_on(&self, group: GroupId) -> Option<(u64, NodeId)> {
        let own = self.news.term_in(group).zip(self.own_id);
        let view = self.view.read();
        self.up(&view).filter_map(|peer| Some((*peer.claims.get(&group)?, peer.link.node))).chain(own).max()
    }

    pub fn leader_of(&self, group: GroupId) -> Option<NodeId> {
        self.claim_on(group).map(|(_, node)| node)
    }

    /// The node in this process's zone that holds the replica, if it has caught up. Reading from it crosses no zone.
    pub fn nearby_node(&self, placement: &Placement) -> Option<NodeId> {
        let seating = self.seating();
        // While a replica moves, the old one is the one that is whole.
        let slots = placement.moving.flatten().into_iter().chain(placement.slots.iter().copied());
        let node = slots
            .filter_map(|slot| seating.members.get(&slot.seat))
            .find(|member| Some(&member.zone) == self.zone.as_ref())?
            .node;
        let caught_up = match self.own_id == Some(node) {
            true => self.news.is_caught_up() && self.has_majority(),
            false => self.up(&self.view.read()).any(|peer| peer.link.node == node && peer.standing.caught_up),
        };
        caught_up.then_some(node)
    }

    /// Whether the disk of one of the replicas' nodes is nearly full.
    pub(crate) fn is_disk_full(&self, replicas: impl FnOnce() -> Vec<ReplicaId>) -> bool {
        let view = self.view.read();
        let full: Vec<NodeId> =
            self.up(&view).filter(|peer| peer.standing.disk_full).map(|peer| peer.link.node).collect();
        drop(view);
        self.news.is_disk_full()
            || !full.is_empty() && replicas().into_iter().any(|replica| full.contains(&node_of(replica)))
    }

    /// The nodes that are up, with this one if it is a node.
    pub fn nodes_up(&self) -> Vec<NodeId> {
        self.standings().into_iter().map(|(node, _)| node).collect()
    }

    /// Whether enough zones are within reach to acknowledge a write.
    pub fn has_majority(&self) -> bool {
        let view = self.view.read();
        let mut zones = self.up(&view).map(|peer| &peer.zone).chain(self.own_zone());
        zones.next().is_some_and(|first| view.zones == 1 || zones.any(|zone| zone != first))
    }

    pub(crate) fn standings(&self) -> Vec<(NodeId, Standing)> {
        let own = self.own_id.map(|id| (id, self.news.standing()));
        self.up(&self.view.read()).map(|peer| (peer.link.node, peer.standing.clone())).chain(own).collect()
    }

    pub(crate) fn link(&self, node: NodeId) -> Option<Arc<Link>> {
        self.up(&self.view.read()).find(|peer| peer.link.node == node).map(|peer| peer.link.clone())
    }

    /// A peer counts as up only if calls work in both directions. Nobody calls a process that has no seat.
    fn up<'a>(&self, view: &'a View) -> impl Iterator<Item = &'a Peer> {
        let own_id = self.own_id.filter(|id| view.seated.contains(id));
        view.peers.iter().filter(move |peer| own_id.is_none_or(|id| peer.standing.reaches.contains(&id)))
    }

    pub(crate) fn watch_peers(&self) -> watch::Receiver<Instant> {
        self.peers_changed.subscribe()
    }

    pub(crate) fn watch_leaders(&self) -> watch::Receiver<()> {
        self.leaders_changed.subscribe()
    }

    /// Tells everyone that this node leads `group` in `term`, or no longer does.
    pub(crate) fn claim(&self, group: GroupId, term: Option<u64>) {
        if self.news.claim(group, term) {
            self.leaders_changed.send_replace(());
        }
    }

    pub(crate) fn change_standing(&self, change: impl FnOnce(&mut Standing)) {
        self.news.change_standing(change);
        self.peers_changed.send_replace(Instant::now());
    }

    /// A new replica may need a leader, and callers may be waiting for it.
    pub(crate) fn note_new_replica(&self) {
        self.leaders_changed.send_replace(());
    }

    /// Hands the request over at once, so a node starts on puts in the order of the calls.
    pub fn call(&self, node: NodeId, request: Request) -> impl Future<Output = Answer> + Send + use<> {
        if Some(node) != self.own_id {
            if let Some(link) = self.link(node) {
                return Either::Left(if request.is_bulky() { &link.bulk } else { &link.prompt }.call(request));
            }
        } else if let Some(own) = self.own_node.get().and_then(Weak::upgrade) {
            return Either::Right(Either::Left(own.handle(request)));
        }
        Either::Right(Either::Right(ready(Err(Refusal::Unreachable))))
    }

    /// One attempt at the group's leader.
    pub fn call_leader(&self, group: GroupId, request: Request) -> impl Future<Output = Answer> + Send + use<> {
        match self.leader_of(group) {
            Some(leader) => Either::Left(self.call(leader, request)),
            None => Either::Right(ready(Err(Refusal::NotLeader))),
        }
    }

    /// Repeats a request that is safe to repeat, through elections, until `deadline`. It ends in
    /// `Lost` if any attempt may have had an effect.
    pub async fn insist(&self, group: GroupId, deadline: Instant, request: impl Fn() -> Request) -> Answer {
        let (mut backoff, mut lost) = (Backoff::default(), false);
        loop {
            let refusal = match timeout_at(deadline, self.call_leader(group, request())).await {
                Ok(answer @ (Ok(_) | Err(Refusal::Failed(_)))) => return answer,
                Ok(Err(refusal)) => refusal,
                Err(_) => Refusal::Lost,
            };
            lost |= refusal == Refusal::Lost;
            if !backoff.wait(self, deadline).await {
                return Err(if lost { Refusal::Lost } else { refusal });
            }
        }
    }

    /// The traffic of the busy shards of one stream, or of all, from every node that is up.
    pub async fn loads(&self, stream: Option<&str>) -> Result<HashMap<GroupId, ShardLoad>, Refusal> {
        let mut loads = HashMap::new();
        for node in self.nodes_up() {
            match self.call(node, Request::Loads { stream: stream.map(str::to_owned) }).await? {
                Reply::Loads(led) => loads.extend(led),
                other => return other.unexpected(),
            }
        }
        Ok(loads)
    }

    /// The replies of the nodes that are up and answer within `wait`.
    pub async fn ask_all(&self, wait: Duration, request: impl Fn() -> Request) -> Vec<Reply> {
        let calls = self.nodes_up().into_iter().map(|node| timeout(wait, self.call(node, request())));
        join_all(calls).await.into_iter().flatten().flatten().collect()
    }

    /// This process's node, unless it is a gateway with no disk.
    pub fn own_id(&self) -> Option<NodeId> {
        self.own_id
    }

    /// Runs a task until [`Cluster::stop`].
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        tokio::spawn(self.stopped.clone().run_until_cancelled_owned(task));
    }

    /// Closes all links.
    pub fn stop(&self) {
        self.stopped.cancel();
    }
}

/// Paces retries: briefly at first, and cut short by news of a leader.
#[derive(Debug, Default)]
pub struct Backoff {
    attempts: u32,
}

impl Backoff {
    const SHORTEST: Duration = Duration::from_millis(1);
    const LONGEST: Duration = Duration::from_millis(50);

    /// Returns false, without waiting, if there is no time left for another attempt.
    pub async fn wait(&mut self, cluster: &Cluster, deadline: Instant) -> bool {
        let pause = (Self::SHORTEST * 2u32.pow(self.attempts.min(8))).min(Self::LONGEST);
        self.attempts += 1;
        let now = Instant::now();
        if now + 2 * Self::LONGEST >= deadline {
            return false;
        }
        let mut leaders = cluster.watch_leaders();
        // A thousand elections must not wake every waiter a thousand times.
        tokio::time::sleep(pause / 8).await;
        let _ = timeout_at(now + pause, leaders.changed()).await;
        true
    }
}
