//! One host: its disk and clock, and the node or gateway that runs on it.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;
use tristream_gateway::Entrance;
use tristream_model::scaling::ScalingRules;
use tristream_node::{Clock, Cluster, Node, NodeError, NodeOptions, Peering};
use tristream_raft_log::fs::{FileSystem, SimulatedFileSystem};
use tristream_raft_log::{Execution, Options};

use crate::gateways::{Gateways, Open};
use crate::network::{Host, Wires, address};
use crate::process::Process;

pub const LOG_DIR: &str = "/data/log";
pub const DISK_RESERVE_BYTES: u64 = 2 << 20;
pub const SCRUB_EVERY: Duration = Duration::from_secs(4);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Zone(usize),
    Alone,
    Gateway,
}

pub struct Machine {
    pub kind: Kind,
    pub disk: SimulatedFileSystem,
    pub skew_ms: Arc<AtomicI64>,
    pub running: Option<Running>,
    pub frozen: bool,
    /// When a service manager starts the node again, after it has failed.
    pub restart_at_ms: Option<u64>,
    /// Its disk has been made to fail or was damaged, so the node has a reason to stop.
    pub may_fail: bool,
    pub removed: bool,
}

pub struct Running {
    pub process: Process,
    pub life: Arc<Life>,
}

#[derive(Default)]
pub struct Life {
    pub node: Mutex<Option<Arc<Node>>>,
    pub terminate: CancellationToken,
    pub exit: Mutex<Option<Result<(), NodeError>>>,
}

/// What a machine is started with.
pub struct Setting<'a> {
    pub host: Host,
    pub now_ms: u64,
    pub join: Vec<String>,
    pub log: Options,
    pub wires: &'a Wires,
    pub gateways: Arc<Gateways>,
}

/// Segments so small that they roll, and are rewritten, all the time.
pub fn small_log() -> Options {
    Options {
        segment_bytes: 64 << fastrand::u32(10..13),
        cache_bytes: 1 << fastrand::u32(10..20),
        commit_bytes: 32 << 10,
        execution: Execution::Inline,
        ..Options::default()
    }
}

impl Machine {
    pub fn new(kind: Kind) -> Self {
        let (disk, skew_ms) = (SimulatedFileSystem::new(fastrand::u64(..)), Arc::default());
        Self { kind, disk, skew_ms, running: None, frozen: false, restart_at_ms: None, may_fail: false, removed: false }
    }

    pub fn start(&mut self, setting: Setting<'_>) {
        let Setting { host, now_ms, join, log, wires, gateways } = setting;
        let (process, life) = (Process::new(now_ms), Arc::<Life>::default());
        let (time, skew_ms) = (process.time(), self.skew_ms.clone());
        let clock = Clock::new(move || time.wall_ms().saturating_add_signed(skew_ms.load(Ordering::Relaxed)));
        let (network, handle) = (wires.dialer(host), process.handle().clone());
        let open = move |cluster: Arc<Cluster>| {
            gateways
                .open
                .lock()
                .insert(host, Open { process: handle, entrance: Entrance::new(cluster.clone()), cluster });
        };
        let peering = match self.kind {
            Kind::Zone(zone) => Some(Peering {
                zone: ["a", "b", "c"][zone].into(),
                join,
                advertise: Some(address(host)),
                network,
                incoming: wires.listen(host),
            }),
            Kind::Alone => None,
            Kind::Gateway => {
                process.handle().spawn(async move { open(Cluster::connect(network, &join, None, clock)) });
                self.running = Some(Running { process, life });
                return;
            }
        };
        let options = NodeOptions {
            data_dir: "/data".into(),
            file_system: Arc::new(self.disk.clone()),
            log,
            clock,
            client_address: address(host),
            shard_limit: 1_000,
            scaling: ScalingRules::default(),
            master_key: None,
            disk_reserve_bytes: DISK_RESERVE_BYTES,
            scrub_every: SCRUB_EVERY,
        };
        let (living, ending) = (life.clone(), life.clone());
        let serving = async move {
            let node = Arc::new(Node::start(options, peering).await?);
            open(node.cluster());
            *living.node.lock() = Some(node.clone());
            let stopping = async {
                living.terminate.cancelled().await;
                node.hand_over().await;
            };
            tokio::select! {
                error = node.failed() => return Err(error),
                () = stopping => node.stop().await,
            }
            Ok(())
        };
        process.handle().spawn(async move { *ending.exit.lock() = Some(serving.await) });
        self.running = Some(Running { process, life });
    }

    pub fn is_ready(&self) -> bool {
        let Some(running) = self.running.as_ref().filter(|it| !self.frozen && !it.life.terminate.is_cancelled()) else {
            return false;
        };
        self.kind == Kind::Gateway || running.life.node.lock().as_ref().is_some_and(|node| node.is_ready())
    }

    /// The log's files, with their lengths.
    pub fn files(&self) -> Vec<(PathBuf, u64)> {
        let files = self.disk.list(Path::new(LOG_DIR)).unwrap_or_default();
        files.into_iter().map(|(name, len)| (Path::new(LOG_DIR).join(name), len)).collect()
    }

    /// Flips a bit in each copy of `bytes`, and says how many there were.
    pub fn rot(&self, bytes: &[u8]) -> usize {
        let copies = self.copies_of(bytes);
        copies.iter().for_each(|(path, at)| self.disk.damage(path, |file| file[*at] ^= 0x10).unwrap());
        copies.len()
    }

    pub fn copies_of(&self, bytes: &[u8]) -> Vec<(PathBuf, usize)> {
        let mut copies = Vec::new();
        for (path, _) in self.files() {
            let file = self.disk.contents(&path).unwrap();
            copies.extend(memchr::memmem::find_iter(&file, bytes).map(|at| (path.clone(), at)));
        }
        copies
    }
}
