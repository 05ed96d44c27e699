//! How a script looks at the cluster, and the verdict at its end.

use std::time::Duration;

use tokio::task::JoinHandle;
use tristream_chaos::{Door, StreamPlan, Summary};
use tristream_gateway::{ClusterStatus, Gateway};
use tristream_model::stream::Status;
use tristream_model::{NodeId, Result};

use crate::machine::{Kind, Machine};
use crate::network::{Host, address};
use crate::world::{LASTING, PATIENCE_MS, World, ZONES};

/// How the keys of [`World::write`] begin.
pub const SCRIPTED_KEYS: &[u8] = b"key-9000";

impl World {
    /// The hosts that are, or are about to be, nodes of the cluster.
    pub fn nodes(&self) -> Vec<Host> {
        let is_node = |machine: &Machine| machine.kind != Kind::Gateway && !machine.removed;
        (0..self.machines.len()).filter(|host| is_node(&self.machines[*host])).collect()
    }

    pub fn add(&mut self, kind: Kind) -> Host {
        self.machines.push(Machine::new(kind));
        self.start(self.machines.len() - 1);
        self.machines.len() - 1
    }

    pub fn call<T: Send + 'static, F: Future<Output = Result<T>> + Send>(
        &mut self,
        host: Host,
        operation: &'static str,
        call: impl FnOnce(Gateway) -> F + Send + 'static,
    ) -> Result<T> {
        let gateways = self.gateways.clone();
        self.finish_task(async move { gateways.call(host, operation, call).await })
    }

    pub fn status(&mut self, host: Host) -> Result<ClusterStatus> {
        self.call(host, "ClusterStatus", |gateway| async move { gateway.cluster_status().await })
    }

    pub fn id_of(&mut self, host: Host) -> NodeId {
        let mut members = self.status(host).unwrap().members.into_iter().map(|status| status.member);
        members.find(|member| member.peer_address == address(host)).unwrap().node
    }

    /// Waits until no replica is moving, and every shard has a leader.
    pub fn settle(&mut self) {
        self.pass_until("no replica is moving", |world| {
            world.status(0).is_ok_and(|status| status.overview.moving_groups + status.overview.leaderless_shards == 0)
        });
    }

    pub fn describe(&mut self) -> String {
        let ready: Vec<_> =
            self.machines.iter().map(|machine| (!machine.removed).then(|| machine.is_ready())).collect();
        let gateways = self.gateways.clone();
        let asking = async move {
            let status = gateways.call(0, "ClusterStatus", |gateway| async move { gateway.cluster_status().await });
            tokio::time::timeout(Duration::from_secs(20), status).await.ok()?.ok()
        };
        let members = self.finish_task(asking).map(|status| (status.overview.moving_groups, status.members));
        format!("ready: {ready:?}; moving groups and members: {members:x?}")
    }

    /// The leader of the lasting stream's last shard once it has stayed for a while, then the other two zones.
    pub fn roles(&mut self) -> [Host; 3] {
        self.pass(2_000);
        let leader = self.leader().unwrap();
        [leader, (leader + 1) % 3, (leader + 2) % 3]
    }

    /// Of the lasting stream's last shard, as the first open gateway sees it.
    pub fn leader(&mut self) -> Option<Host> {
        let gateways = self.gateways.clone();
        let stream = self.finish_task(async move { gateways.describe(0, LASTING.into()).await }).ok()?;
        let members = self.status(0).ok()?.members;
        let leader = self.gateways.open.lock().values().next()?.cluster.leader_of(stream.shards.last()?.group)?;
        let member = members.into_iter().map(|status| status.member).find(|member| member.node == leader)?;
        self.nodes().into_iter().find(|host| address(*host) == member.peer_address)
    }

    /// Returns in the very step in which another host takes the lead of the first shard.
    pub fn await_new_leader(&mut self, old: Host) -> Host {
        const FIRST_GROUP: u64 = 1;
        let deadline_ms = self.now_ms + PATIENCE_MS;
        let mut was_vacant = false;
        while self.now_ms < deadline_ms {
            self.pass(1);
            // The leader knows it first.
            let open = self.gateways.open.lock();
            let knows = |host: &Host| open.get(host).is_some_and(|it| it.cluster.leader_of(FIRST_GROUP).is_some());
            match ZONES.into_iter().filter(|host| *host != old).find(knows) {
                Some(host) if was_vacant => return host,
                Some(_) => {}
                None => was_vacant = true,
            }
        }
        panic!("no progress: no leader was elected");
    }

    /// Makes one attempt at one record of the first stream. It is returned as it would lie on disk.
    pub fn write(&mut self, host: Host) -> Result<Vec<u8>> {
        let writing = self.begin_write(host);
        self.finish_task(writing).unwrap()
    }

    pub fn begin_write(&self, host: Host) -> JoinHandle<Result<Vec<u8>>> {
        let (gateways, history) = (self.gateways.clone(), self.history.clone());
        let name = self.workload.as_ref().unwrap().plan().streams[0].name.clone();
        self.spawn(async move {
            let (numbers, records) = history.new_request(0, fastrand::u64(..), &[(900_000 + fastrand::u32(..64), 100)]);
            let on_disk = [&records[0].key[..], &records[0].data].concat();
            history.attempt(numbers.clone());
            let answer = gateways.put(host, &name, records, None).await;
            history.answer(numbers, answer.clone());
            answer?.remove(0).map(|_| on_disk)
        })
    }

    /// Returns once the lasting stream has that many shards.
    pub fn reshard(&mut self, count: u32) {
        self.pass_until("the stream is resharded", |world| {
            let reshard = move |gateway: Gateway| async move { gateway.set_shard_count(LASTING, count).await };
            world.call(0, "SetShardCount", reshard).is_ok_and(|stream| stream.status() == Status::Active)
        });
    }

    pub fn read_lasting_stream(&mut self) {
        let (workload, gateways) = (self.workload.clone().unwrap(), self.gateways.clone());
        self.finish_task(async move {
            workload.read_everything(0, |shard, start| gateways.read(0, LASTING, shard, start, 10_000)).await;
        });
    }

    /// Holding waits until the requests that are under way have ended.
    pub fn hold_writers(&mut self, held: bool) {
        self.workload.as_ref().unwrap().hold_writers(held);
        self.pass(if held { 1_500 } else { 0 });
    }

    /// Every writer must store something, whatever faults still last.
    #[track_caller]
    pub fn expect_progress(&mut self) {
        let workload = self.workload.clone().unwrap();
        let flows = self.finish_task(async move { workload.flows().await });
        assert!(flows, "{}\n{}", self.history.violations().join("\n"), self.describe());
    }

    /// Heals the cluster, and reads everything from each replica.
    #[track_caller]
    pub fn verdict(mut self) -> Result<Summary, String> {
        self.heal();
        self.hold_writers(false);
        self.expect_progress();
        let (workload, gateways) = (self.workload.clone().unwrap(), self.gateways.clone());
        let stopping = workload.clone();
        self.finish_task(async move { stopping.stop().await });
        self.settle();
        self.finish_task(async move {
            for (stream, StreamPlan { name, .. }) in workload.plan().streams.iter().enumerate() {
                for zone in ZONES {
                    workload
                        .read_everything(stream, |shard, start| gateways.read_replica(name, zone, shard, start))
                        .await;
                }
            }
        });
        self.history.verdict()
    }

    #[track_caller]
    pub fn check(self) -> Summary {
        let seed = self.seed;
        self.verdict().unwrap_or_else(|verdict| panic!("seed {seed}: {verdict}"))
    }
}
