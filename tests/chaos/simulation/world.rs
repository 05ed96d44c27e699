//! A whole cluster with its callers, on one thread. A test is a script that makes faults and lets time pass.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures::FutureExt;
use tristream_chaos::{History, Plan, StreamPlan, Workload};
use tristream_node::NodeError;
use tristream_raft_log::Options;
use tristream_raft_log::fs::{FileSystem, SimulatedFileSystem};

use crate::gateways::Gateways;
use crate::machine::{Kind, LOG_DIR, Machine, Setting, small_log};
use crate::network::{Cut, Host, Wires, address};
use crate::process::{PANICKED, Process, RUNNING, watch_panics_and_logs};

pub const ZONES: [Host; 3] = [0, 1, 2];
pub const LASTING: &str = "lasting";
pub const PATIENCE_MS: u64 = 60_000;
/// While the network is idle, time passes in steps of this length.
const IDLE_STEP_MS: u64 = 8;
const RESTART_AFTER_MS: u64 = 400;

pub struct World {
    pub machines: Vec<Machine>,
    pub wires: Wires,
    pub gateways: Arc<Gateways>,
    pub history: Arc<History>,
    pub now_ms: u64,
    pub seed: u64,
    log: Options,
    pub workload: Option<Arc<Workload<Gateways>>>,
    callers: Process,
}

pub fn stream(name: &str, shards: u32) -> StreamPlan {
    StreamPlan { name: name.into(), shards, retention: None, limit_scale: None }
}

pub fn plan(streams: Vec<StreamPlan>) -> Plan {
    Plan {
        seed: fastrand::u64(..),
        streams,
        pause: Duration::from_millis(150),
        attempt_timeout: Duration::from_millis(1_500),
        patience: Duration::from_millis(PATIENCE_MS),
        reshard_every: None,
        clock_error: Duration::from_millis(50),
    }
}

impl World {
    /// All chance on this thread follows from `seed`.
    pub fn new(seed: u64, kinds: &[Kind]) -> Self {
        watch_panics_and_logs();
        PANICKED.set(false);
        fastrand::seed(seed);
        let callers = Process::new(0);
        let mut world = Self {
            machines: kinds.iter().copied().map(Machine::new).collect(),
            wires: Wires::default(),
            gateways: Arc::new(Gateways { time: callers.time(), open: Default::default() }),
            history: Arc::default(),
            now_ms: 0,
            seed,
            log: small_log(),
            workload: None,
            callers,
        };
        world.heal();
        world
    }

    pub fn three_zones(seed: u64) -> Self {
        Self::new(seed, &ZONES.map(Kind::Zone))
    }

    /// Three zones, with the workload on one lasting stream.
    pub fn busy(seed: u64, shards: u32) -> Self {
        let mut world = Self::three_zones(seed);
        world.begin(plan(vec![stream(LASTING, shards)]));
        world
    }

    pub fn begin(&mut self, plan: Plan) {
        let starting = Workload::start(self.gateways.clone(), self.history.clone(), plan);
        self.workload = Some(Arc::new(self.finish_task(starting).unwrap()));
        self.expect_progress();
    }

    fn step(&mut self) {
        let to_ms = self.now_ms + if self.wires.deliver(self.now_ms) { 1 } else { IDLE_STEP_MS };
        self.callers.run(None, self.now_ms, to_ms);
        for (host, machine) in self.machines.iter_mut().enumerate().filter(|(_, machine)| !machine.frozen) {
            machine.running.iter_mut().for_each(|running| running.process.run(Some(host), self.now_ms, to_ms));
        }
        self.now_ms = to_ms;
        RUNNING.set((to_ms, None));
        (0..self.machines.len()).for_each(|host| self.supervise(host));
        assert!(!PANICKED.get(), "a task panicked");
    }

    fn supervise(&mut self, host: Host) {
        let machine = &mut self.machines[host];
        let exit = machine.running.as_ref().and_then(|running| running.life.exit.lock().take());
        let Some(exit) = exit else {
            if machine.restart_at_ms.is_some_and(|due_ms| due_ms <= self.now_ms) {
                self.start(host);
            }
            return;
        };
        tracing::info!("host {host} has exited: {exit:?}");
        self.end(host);
        let machine = &mut self.machines[host];
        match exit {
            Ok(()) => {}
            Err(NodeError::Retired) => machine.removed = true,
            Err(error) => {
                assert!(machine.may_fail, "host {host} stopped for no reason: {error}");
                machine.restart_at_ms = Some(self.now_ms + RESTART_AFTER_MS);
            }
        }
    }

    pub fn pass(&mut self, ms: u64) {
        let until_ms = self.now_ms + ms;
        while self.now_ms < until_ms {
            self.step();
        }
    }

    #[track_caller]
    pub fn pass_until(&mut self, what: &str, mut holds: impl FnMut(&mut Self) -> bool) {
        let deadline_ms = self.now_ms + PATIENCE_MS;
        while !holds(self) {
            assert!(self.now_ms < deadline_ms, "no progress: waited in vain until {what}: {}", self.describe());
            self.pass(50);
        }
    }

    /// Starts work in the callers' process.
    pub fn spawn<T: Send + 'static>(
        &self,
        work: impl Future<Output = T> + Send + 'static,
    ) -> tokio::task::JoinHandle<T> {
        self.callers.handle().spawn(work)
    }

    pub fn finish_task<T: Send + 'static>(&mut self, work: impl Future<Output = T> + Send + 'static) -> T {
        let task = self.spawn(work);
        while !task.is_finished() {
            self.step();
        }
        task.now_or_never().unwrap().unwrap()
    }

    pub fn fault(&self, what: std::fmt::Arguments<'_>) {
        tracing::info!("fault: {what}");
        self.history.note_fault();
    }

    /// Does nothing to a host that is running, or that has left the cluster.
    pub fn start(&mut self, host: Host) {
        let join = self.nodes().into_iter().map(address).collect();
        let machine = &mut self.machines[host];
        (machine.frozen, machine.restart_at_ms) = (false, None);
        if machine.running.is_some() || machine.removed {
            return;
        }
        tracing::info!("starting host {host}");
        if machine.disk.list(Path::new(LOG_DIR)).is_err() {
            machine.disk = machine.disk.reboot();
        }
        self.wires.mend(|cut| *cut == Cut::Dark(host));
        let (now_ms, log, gateways) = (self.now_ms, self.log.clone(), self.gateways.clone());
        machine.start(Setting { host, now_ms, join, log, wires: &self.wires, gateways });
    }

    fn end(&mut self, host: Host) {
        self.gateways.open.lock().remove(&host);
        let machine = &mut self.machines[host];
        (machine.running, machine.frozen, machine.restart_at_ms) = (None, false, None);
    }

    pub fn kill(&mut self, host: Host) {
        self.fault(format_args!("kill {host}"));
        self.end(host);
    }

    /// Asks for an orderly stop, and does not wait for it.
    pub fn terminate(&mut self, host: Host) {
        self.fault(format_args!("terminate {host}"));
        self.machines[host].running.iter().for_each(|running| running.life.terminate.cancel());
    }

    pub fn cut_power(&mut self, host: Host) {
        self.fault(format_args!("cut the power of {host}"));
        self.machines[host].disk = self.machines[host].disk.reboot();
        self.end(host);
        self.wires.cut(Cut::Dark(host));
        self.wires.reset(host);
    }

    /// Until [`Self::start`].
    pub fn freeze(&mut self, host: Host) {
        self.fault(format_args!("freeze {host}"));
        self.machines[host].frozen = true;
    }

    pub fn wipe(&mut self, host: Host) {
        self.fault(format_args!("wipe {host}"));
        self.end(host);
        self.machines[host].disk = SimulatedFileSystem::new(fastrand::u64(..));
    }

    pub fn cut(&mut self, cut: Cut) {
        self.fault(format_args!("cut {cut:?}"));
        self.wires.cut(cut);
    }

    pub fn part(&mut self, a: Host, b: Host) {
        [Cut::Packets(a, b), Cut::Packets(b, a)].into_iter().for_each(|cut| self.cut(cut));
    }

    pub fn isolate(&mut self, host: Host) {
        (0..self.machines.len()).filter(|other| *other != host).for_each(|other| self.part(host, other));
    }

    pub fn mend_network(&mut self) {
        tracing::info!("mending the network");
        self.wires.mend(|cut| !matches!(cut, Cut::Dark(_)));
        (0..self.machines.len()).for_each(|host| self.wires.delay(host, 1));
    }

    pub fn skew_clock(&mut self, host: Host, ms: i64) {
        self.fault(format_args!("set the clock of {host} off by {ms} ms"));
        self.machines[host].skew_ms.store(ms, Ordering::Relaxed);
    }

    /// Leaves `bytes` free on the host's disk.
    pub fn fill_disk(&mut self, host: Host, bytes: u64) {
        self.fault(format_args!("leave {bytes} bytes free on {host}"));
        let machine = &self.machines[host];
        machine.disk.set_capacity(machine.files().iter().map(|(_, len)| len).sum::<u64>() + bytes);
    }

    /// Ends every fault, and waits until all nodes are ready.
    #[track_caller]
    pub fn heal(&mut self) {
        self.mend_network();
        for machine in &self.machines {
            machine.disk.cancel_fault();
            machine.disk.set_capacity(1 << 40);
            machine.disk.set_latency(Duration::from_millis(fastrand::u64(..3)));
            machine.skew_ms.store(0, Ordering::Relaxed);
        }
        self.pass_until("all nodes are ready", |world| {
            (0..world.machines.len()).for_each(|host| world.start(host));
            world.machines.iter().all(|machine| machine.removed || machine.is_ready())
        });
    }
}

impl Drop for World {
    fn drop(&mut self) {
        self.gateways.open.lock().clear();
        if std::thread::panicking() {
            eprintln!("seed {} failed at {} ms", self.seed, self.now_ms);
        }
    }
}
