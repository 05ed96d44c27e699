//! A cluster of real processes, which a test may kill, freeze, wipe and restart.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;

use rustix::process::Signal;
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::process::{Child, Command};
use tonic::transport::{Channel, Endpoint};
use tristream_client::Client;
use tristream_client::v1::NodeStatus;
use tristream_client::v1::tristream_client::TristreamClient;

use super::{Finished, Ports, Proxy, eventually, in_time, run, send_signal, tristream};

pub const ZONES: [usize; 3] = [0, 1, 2];
const ZONE_NAMES: [&str; 3] = ["a", "b", "c"];
const LOG_LINES_SHOWN: usize = 40;

/// Servers are numbered: first the zones, then any added nodes and gateways with no disk.
pub struct Cluster {
    servers: Vec<Option<Child>>,
    zones: usize,
    /// The zone of each added node.
    added: BTreeMap<usize, usize>,
    pub flags: String,
    clock_skews_ms: [i64; 3],
    /// If there are any, the zones reach each other through these.
    meters: Vec<Proxy>,
    folder: TempDir,
    pub ports: Ports,
    /// For every server that is launched from now on.
    pub environment: BTreeMap<&'static str, OsString>,
}

impl Cluster {
    pub async fn three_zones() -> Self {
        Self::with_flags(3, "").await
    }

    pub async fn one_node() -> Self {
        Self::with_flags(1, "").await
    }

    pub async fn with_flags(zones: usize, flags: &str) -> Self {
        let mut cluster = Self::unstarted(zones, flags).await;
        cluster.start_all().await;
        cluster
    }

    /// Three zones, with a count of [`Self::bytes_between_zones`].
    pub async fn metered() -> Self {
        let mut cluster = Self::unstarted(3, "").await;
        for zone in ZONES {
            cluster.meters.push(Proxy::to(cluster.ports.peer(zone)).await);
        }
        cluster.start_all().await;
        cluster
    }

    pub async fn unstarted(zones: usize, flags: &str) -> Self {
        Self {
            ports: Ports::claim().await,
            servers: (0..zones).map(|_| None).collect(),
            zones,
            added: BTreeMap::new(),
            flags: flags.to_owned(),
            clock_skews_ms: [0; 3],
            meters: Vec::new(),
            environment: BTreeMap::new(),
            folder: tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap(),
        }
    }

    /// Starts a server, and does not wait for it.
    pub fn launch(&mut self, server: usize) {
        assert!(self.servers[server].is_none(), "server {server} is running");
        let log = File::options().create(true).append(true).open(self.log_path(server)).unwrap();
        let mut command = self.server_command(server);
        command.envs(&self.environment);
        self.servers[server] = Some(command.stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap());
    }

    pub fn server_command(&self, server: usize) -> Command {
        let metered = |zone: usize| self.meters.get(zone).map(|meter| meter.address.clone());
        let join = ZONES.map(|zone| metered(zone).unwrap_or_else(|| self.ports.peer(zone).to_string())).join(",");
        let common = format!("--listen {} --stop-with-stdin", self.ports.client(server));
        let Some(zone) = self.added.get(&server).copied().or((server < self.zones).then_some(server)) else {
            return tristream(&format!("gateway {common} --join {join}"));
        };
        let mut command = tristream(&format!("serve {common} {}", self.flags));
        command.arg("--data-dir").arg(self.data_dir(server));
        command.env("TRISTREAM_TEST_CLOCK_SKEW_MS", self.clock_skews_ms[zone].to_string());
        if self.zones > 1 {
            let peer = self.ports.peer(server).to_string();
            command.args(["--zone", ZONE_NAMES[zone], "--peer-listen", &peer, "--join", &join]);
        }
        command
    }

    pub async fn start(&mut self, server: usize) {
        self.launch(server);
        self.wait_until_ready(server).await;
    }

    pub async fn start_all(&mut self) {
        (0..self.zones).for_each(|zone| self.launch(zone));
        for zone in 0..self.zones {
            self.wait_until_ready(zone).await;
        }
    }

    pub async fn add_gateway(&mut self) -> usize {
        self.servers.push(None);
        self.start(self.servers.len() - 1).await;
        self.servers.len() - 1
    }

    pub async fn add_node(&mut self, zone: usize) -> usize {
        self.added.insert(self.servers.len(), zone);
        self.add_gateway().await
    }

    /// From the next start, the one node has the flags of a zone, and two more zones can be started.
    pub fn plan_three_zones(&mut self) {
        self.zones = 3;
        self.servers.resize_with(3, || None);
    }

    /// How the server ended, if it has done so by itself. It can then be started again.
    pub fn reap(&mut self, server: usize) -> Option<ExitStatus> {
        let status = self.servers[server].as_mut()?.try_wait().unwrap()?;
        self.servers[server] = None;
        Some(status)
    }

    pub fn is_running(&self, server: usize) -> bool {
        self.servers[server].is_some()
    }

    pub async fn wait_until_ready(&mut self, server: usize) {
        eventually(&format!("server {server} is ready"), async || {
            let ended = self.servers[server].as_mut().unwrap().try_wait().unwrap();
            assert_eq!(ended, None, "server {server} stopped");
            self.http_status(server, "/readyz").await == Some(200)
        })
        .await;
    }

    pub async fn kill(&mut self, server: usize) {
        let mut child = self.servers[server].take().unwrap();
        assert_eq!(child.try_wait().unwrap(), None, "server {server} had stopped by itself");
        child.kill().await.unwrap();
    }

    /// All at the same moment, so that none sees another go.
    pub async fn kill_all(&mut self) {
        (0..self.zones).for_each(|zone| self.signal(zone, Signal::STOP));
        for zone in 0..self.zones {
            self.kill(zone).await;
        }
    }

    /// Sends SIGTERM, and expects a clean exit.
    pub async fn terminate(&mut self, server: usize) {
        self.signal(server, Signal::TERM);
        let mut child = self.servers[server].take().unwrap();
        let _open = child.stdin.take();
        assert!(in_time("the server exits", child.wait()).await.unwrap().success());
    }

    pub fn signal(&self, server: usize, signal: Signal) {
        send_signal(self.process_id(server), signal);
    }

    pub fn wipe(&self, zone: usize) {
        fs::remove_dir_all(self.data_dir(zone)).unwrap();
    }

    /// Takes effect at the zone's next start.
    pub fn skew_clock(&mut self, zone: usize, ms: i64) {
        self.clock_skews_ms[zone] = ms;
    }

    pub fn endpoint(&self, server: usize) -> String {
        format!("http://{}", self.ports.client(server))
    }

    /// Every zone, beginning with `first`.
    pub fn endpoints_from(&self, first: usize) -> Vec<String> {
        let others = (0..self.zones).filter(|zone| *zone != first);
        [first].into_iter().chain(others).map(|server| self.endpoint(server)).collect()
    }

    /// A client that fails over between all zones.
    pub async fn client(&self) -> Client {
        Client::connect(self.endpoints_from(0)).await.unwrap()
    }

    /// A client of one gateway only.
    pub async fn client_of(&self, server: usize) -> Client {
        Client::connect([self.endpoint(server)]).await.unwrap()
    }

    pub fn channel(&self, server: usize) -> Channel {
        Endpoint::from_shared(self.endpoint(server)).unwrap().connect_lazy()
    }

    /// The generated client, which neither checks nor retries.
    pub fn stub(&self, server: usize) -> TristreamClient<Channel> {
        TristreamClient::new(self.channel(server))
    }

    /// A client command that is pointed at this cluster.
    pub fn command(&self, line: &str) -> Command {
        let mut command = tristream(line);
        command.env("TRISTREAM_ENDPOINT", self.endpoints_from(0).join(",")).current_dir(self.folder.path());
        command
    }

    pub async fn run(&self, line: &str) -> Finished {
        self.pipe(b"", line).await
    }

    pub async fn pipe(&self, input: &[u8], line: &str) -> Finished {
        run(&mut self.command(line), input).await
    }

    pub async fn http_status(&self, server: usize, path: &str) -> Option<u16> {
        let mut socket = TcpStream::connect(self.ports.client(server)).await.ok()?;
        let request = format!("GET {path} HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n");
        socket.write_all(request.as_bytes()).await.ok()?;
        let mut response = String::new();
        socket.read_to_string(&mut response).await.ok()?;
        response.split(' ').nth(1)?.parse().ok()
    }

    /// The status of each zone's node, in the zones' order.
    pub async fn nodes(&self) -> Vec<NodeStatus> {
        let mut nodes = self.client().await.cluster_status().await.unwrap().nodes;
        nodes.sort_by(|a, b| a.zone.cmp(&b.zone));
        nodes
    }

    /// How many shards each zone leads.
    pub async fn leaders(&self) -> Vec<u32> {
        self.nodes().await.iter().map(|node| node.leaders).collect()
    }

    /// The zone that leads the most shards.
    pub async fn busiest_leader(&self) -> usize {
        let leaders = self.leaders().await;
        (0..leaders.len()).max_by_key(|zone| leaders[*zone]).unwrap()
    }

    /// Where commands run.
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub fn data_dir(&self, server: usize) -> PathBuf {
        self.folder().join(ZONE_NAMES.get(server).map_or_else(|| format!("added-{server}"), |name| (*name).into()))
    }

    pub fn files(&self, zone: usize) -> Vec<PathBuf> {
        let (mut files, mut folders) = (Vec::new(), vec![self.data_dir(zone)]);
        while let Some(folder) = folders.pop() {
            for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
                if entry.path().is_dir() { &mut folders } else { &mut files }.push(entry.path());
            }
        }
        files
    }

    /// What the file system has allocated, whatever the node reports.
    pub fn disk_mib(&self, zone: usize) -> u64 {
        self.files(zone).iter().flat_map(fs::metadata).map(|file| file.blocks() * 512).sum::<u64>() >> 20
    }

    pub fn bytes_between_zones(&self) -> usize {
        self.meters.iter().map(Proxy::bytes_passed).sum()
    }

    pub async fn memory_mib(&self, server: usize) -> u64 {
        let process = self.process_id(server).to_string();
        let output = Command::new("ps").args(["-o", "rss=", "-p", &process]).output().await.unwrap();
        Finished::from(output).text().trim().parse::<u64>().unwrap() >> 10
    }

    pub fn log(&self, server: usize) -> String {
        String::from_utf8_lossy(&fs::read(self.log_path(server)).unwrap_or_default()).into_owned()
    }

    fn log_path(&self, server: usize) -> PathBuf {
        self.folder().join(format!("server-{server}.log"))
    }

    fn process_id(&self, server: usize) -> u32 {
        self.servers[server].as_ref().and_then(Child::id).unwrap()
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        let logs: Vec<_> = (0..self.servers.len()).map(|server| self.log(server)).collect();
        for child in self.servers.iter_mut().flatten() {
            let _ = child.start_kill();
            while let Ok(None) = child.try_wait() {
                std::thread::sleep(std::time::Duration::from_millis(1));
            }
        }
        // In a debug build a task can panic while its process lives on.
        let server_panic = logs.iter().flat_map(|log| log.lines()).find(|line| line.contains("panicked at"));
        if !std::thread::panicking() && server_panic.is_none() {
            return;
        }
        for (server, log) in logs.iter().enumerate() {
            let lines: Vec<_> = log.lines().collect();
            let tail = lines[lines.len().saturating_sub(LOG_LINES_SHOWN)..].join("\n");
            eprintln!("--- the end of {} ---\n{tail}", self.log_path(server).display());
        }
        self.folder.disable_cleanup(true);
        assert!(std::thread::panicking(), "a server panicked: {server_panic:?}");
    }
}
