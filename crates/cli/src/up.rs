//! `tristream up`: three zones on this machine, as three child processes, and a SQL worker if that is installed.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use anyhow::{Context, bail};
use clap::Args;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::net::TcpSocket;
use tokio::process::{Child, Command};
use tokio::sync::watch;
use tokio::task::JoinSet;

use crate::connection::{DEFAULT_ENDPOINT, is_ready};
use crate::server::{ReachArgs, Tuning};
use crate::{exit, output};

const ZONES: [&str; 3] = ["a", "b", "c"];
const THREADS: &str = "TOKIO_WORKER_THREADS";
const PEER_PORT_OFFSET: u16 = 100;
const READY_POLL: Duration = Duration::from_millis(50);
/// How long a zone may take to stop before it is killed, which loses nothing either.
const STOP_TIMEOUT: Duration = Duration::from_secs(15);

const EXAMPLES: &str = "\
Examples:
  tristream up
  tristream up --data-dir /var/tmp/demo --listen 127.0.0.1:5000
  tristream up --listen 127.0.0.1:0      # any free ports";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct UpArgs {
    /// Holds a folder for each zone
    #[arg(long, env = "TRISTREAM_DATA_DIR", value_name = "DIR", default_value = "./tristream-data")]
    data_dir: PathBuf,
    /// The first of three client ports in a row; the zones talk to each other 100 ports higher
    #[arg(long, env = "TRISTREAM_LISTEN", value_name = "ADDR", default_value = "127.0.0.1:4567")]
    listen: SocketAddr,
    #[command(flatten)]
    tuning: Tuning,
    #[command(flatten)]
    reach: ReachArgs,
}

struct Zone {
    name: &'static str,
    client_address: SocketAddr,
    /// What follows `tristream` on its command line.
    arguments: Vec<String>,
}

/// The running children. Each task ends with its zone's number and how that ended.
type Children = JoinSet<(usize, std::io::Result<ExitStatus>)>;

pub async fn run(args: UpArgs) -> anyhow::Result<()> {
    let zones = plan(&args)?;
    let interruption = exit::interruption()?;
    let (stop, stopping) = watch::channel(false);
    let mut children = Children::new();
    for (number, zone) in zones.iter().enumerate() {
        let (name, child, stopping) = (zone.name, spawn_zone(zone)?, stopping.clone());
        children.spawn(async move { (number, attend(name, child, stopping).await) });
    }
    let mut worker = JoinSet::new();
    let running = async {
        await_start(&args, &zones, &mut children).await?;
        if let Some(program) = crate::sql::program() {
            let arguments = ["worker", "--endpoint", &endpoints(&zones).join(",")];
            let child = spawn(Command::new(program).args(arguments)).context("cannot start the SQL worker")?;
            worker.spawn(attend("sql", child, stopping));
        }
        supervise(&zones, &mut children).await
    };
    let outcome = tokio::select! {
        _ = interruption => Ok(()),
        outcome = running => outcome,
    };
    stop.send_replace(true);
    tokio::join!(worker.join_all(), children.join_all());
    outcome
}

fn plan(args: &UpArgs) -> anyhow::Result<Vec<Zone>> {
    anyhow::ensure!(
        args.listen.ip().is_loopback(),
        "--listen {} is not a loopback address; `up` is for one machine, and `tristream serve --secrets-dir` for a network",
        args.listen
    );
    let addresses = free_addresses(args.listen)?;
    let (clients, peers) = addresses.split_at(ZONES.len());
    let join = peers.iter().map(ToString::to_string).collect::<Vec<_>>().join(",");
    let zone = |(number, name): (usize, &'static str)| {
        let folder = std::path::absolute(args.data_dir.join(name))?;
        let folder = folder.to_str().context("the data folder's path is not UTF-8 text")?;
        let (client, peer) = (clients[number].to_string(), peers[number].to_string());
        let arguments = [
            "serve",
            "--data-dir",
            folder,
            "--listen",
            &client,
            "--zone",
            name,
            "--peer-listen",
            &peer,
            "--join",
            &join,
        ];
        let arguments = arguments.into_iter().map(str::to_owned).chain(args.tuning.to_flags());
        let arguments = arguments.chain(args.reach.to_flags(&args.data_dir)?).collect();
        Ok(Zone { name, client_address: clients[number], arguments })
    };
    ZONES.into_iter().enumerate().map(zone).collect()
}

/// The client addresses and then the peer addresses. All are tried first, so that no zone starts
/// only to find a stranger where a peer should be.
fn free_addresses(first: SocketAddr) -> anyhow::Result<Vec<SocketAddr>> {
    let offsets = [0, PEER_PORT_OFFSET].into_iter().flat_map(|base| (base..).take(ZONES.len()));
    let bind = |offset| {
        let port = if first.port() == 0 { Some(0) } else { first.port().checked_add(offset) };
        let port =
            port.with_context(|| format!("port {} is too high: the peer ports lie 100 above it", first.port()))?;
        let address = SocketAddr::new(first.ip(), port);
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        socket.bind(address).with_context(|| format!("cannot listen on {address} (--listen picks other ports)"))?;
        Ok(socket)
    };
    let sockets = offsets.map(bind).collect::<anyhow::Result<Vec<_>>>()?;
    Ok(sockets.iter().map(TcpSocket::local_addr).collect::<Result<_, _>>()?)
}

fn spawn_zone(zone: &Zone) -> anyhow::Result<Child> {
    // Three zones share this machine's cores, and threads that only wait for one slow the others.
    let threads = std::thread::available_parallelism()?.get().div_ceil(3);
    let threads = std::env::var_os(THREADS).unwrap_or_else(|| threads.to_string().into());
    spawn(Command::new(std::env::current_exe()?).args(&zone.arguments).env(THREADS, threads))
        .with_context(|| format!("cannot start zone {}", zone.name))
}

fn spawn(command: &mut Command) -> std::io::Result<Child> {
    command
        // The pipe closes however this process ends, so no child is left behind.
        .arg("--stop-with-stdin")
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::piped())
        // Ctrl-C is for this process, which then stops its children.
        .process_group(0)
        .kill_on_drop(true)
        .spawn()
}

/// Relays a child's log until it exits, and stops it when told to.
async fn attend(name: &str, mut child: Child, mut stopping: watch::Receiver<bool>) -> std::io::Result<ExitStatus> {
    let (stdin, log) = (child.stdin.take(), child.stderr.take());
    let relay = async {
        let Some(log) = log else { return };
        let mut lines = BufReader::new(log).split(b'\n');
        while let Ok(Some(line)) = lines.next_segment().await {
            output::note(format_args!("[{name}] {}", String::from_utf8_lossy(&line)));
        }
    };
    let stop = async {
        let _ = stopping.wait_for(|stop| *stop).await;
        drop(stdin);
        tokio::time::sleep(STOP_TIMEOUT).await;
    };
    let ended = tokio::select! {
        (status, ()) = async { tokio::join!(child.wait(), relay) } => Some(status),
        () = stop => None,
    };
    match ended {
        Some(status) => status,
        None => child.kill().await.and(child.wait().await),
    }
}

fn endpoints(zones: &[Zone]) -> Vec<String> {
    zones.iter().map(|zone| format!("http://{}", zone.client_address)).collect()
}

async fn await_start(args: &UpArgs, zones: &[Zone], children: &mut Children) -> anyhow::Result<()> {
    tokio::select! {
        () = ready(zones) => output::print(welcome(args, &endpoints(zones))),
        Some(ended) = children.join_next() => {
            let (number, status) = ended?;
            bail!("zone {} could not start ({}); its message is above", zones[number].name, status?);
        }
    }
}

async fn supervise(zones: &[Zone], children: &mut Children) -> anyhow::Result<()> {
    while let Some(ended) = children.join_next().await {
        let (number, status) = ended?;
        let Zone { name, arguments, .. } = &zones[number];
        let program = std::env::args().next().unwrap_or_default();
        let command: Vec<_> = [&program].into_iter().chain(arguments).map(|word| shell_word(word)).collect();
        output::note(format_args!(
            "Zone {name} has stopped ({}). The cluster works as long as two zones run. To start it again:\n  {}",
            status?,
            command.join(" ")
        ));
    }
    bail!("all three zones have stopped")
}

async fn ready(zones: &[Zone]) {
    for zone in zones {
        while !is_ready(zone.client_address).await.unwrap_or(false) {
            tokio::time::sleep(READY_POLL).await;
        }
    }
}

fn welcome(args: &UpArgs, endpoints: &[String]) -> String {
    let program = shell_word(&std::env::args().next().unwrap_or_default());
    let need = if endpoints[0] == DEFAULT_ENDPOINT { "   # optional: lets clients fail over" } else { "" };
    format!(
        "Tristream is ready: three zones, with their data in {}. Try, in another terminal:

  export TRISTREAM_ENDPOINT={}{need}
  {program} stream create demo
  echo hello | {program} put demo
  {program} get demo
  {program} cluster status

Ctrl-C stops it.",
        args.data_dir.display(),
        shell_word(&endpoints.join(",")),
    )
}

fn shell_word(word: &str) -> String {
    let plain = !word.is_empty() && word.chars().all(|char| char.is_ascii_alphanumeric() || "_-.,:/=".contains(char));
    if plain { word.to_owned() } else { format!("'{}'", word.replace('\'', r"'\''")) }
}
