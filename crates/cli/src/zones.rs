//! Three zones on this machine, as three child processes.

use std::net::SocketAddr;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use tokio::net::TcpSocket;
use tokio::process::Command;

use crate::children::Children;
use crate::connection::is_ready;

const NAMES: [&str; 3] = ["a", "b", "c"];
const PEER_PORT_OFFSET: u16 = 100;
const READY_POLL: Duration = Duration::from_millis(50);

pub struct Zone {
    pub name: &'static str,
    client_address: SocketAddr,
    /// What follows `tristream` on its command line.
    pub arguments: Vec<String>,
}

/// Each zone gets a folder in `data_dir`, a client port from `listen` upward, and `flags`.
pub fn plan(data_dir: &Path, listen: SocketAddr, flags: &[String]) -> Result<Vec<Zone>> {
    let addresses = free_addresses(listen)?;
    let (clients, peers) = addresses.split_at(NAMES.len());
    let join = peers.iter().map(ToString::to_string).collect::<Vec<_>>().join(",");
    let zone = |(number, name): (usize, &'static str)| {
        let folder = std::path::absolute(data_dir.join(name))?;
        let folder = folder.to_str().context("the data folder's path is not UTF-8 text")?;
        let (client, peer) = (clients[number].to_string(), peers[number].to_string());
        let place = ["--listen", &client, "--zone", name, "--peer-listen", &peer, "--join", &join];
        let arguments = ["serve", "--data-dir", folder].into_iter().chain(place).chain(["--share-cores"]);
        let arguments = arguments.map(str::to_owned).chain(flags.iter().cloned()).collect();
        Ok(Zone { name, client_address: clients[number], arguments })
    };
    NAMES.into_iter().enumerate().map(zone).collect()
}

/// The client addresses and then the peer addresses. All are tried first, so that no zone starts
/// only to find a stranger where a peer should be.
fn free_addresses(first: SocketAddr) -> Result<Vec<SocketAddr>> {
    let offsets = [0, PEER_PORT_OFFSET].into_iter().flat_map(|base| (base..).take(NAMES.len()));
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
    let sockets = offsets.map(bind).collect::<Result<Vec<_>>>()?;
    Ok(sockets.iter().map(TcpSocket::local_addr).collect::<Result<_, _>>()?)
}

/// Starts the zones as the first `children`, and waits until all are ready. `prepare` may change each command.
pub async fn start(zones: &[Zone], children: &mut Children, prepare: impl Fn(&mut Command)) -> Result<()> {
    for zone in zones {
        let mut command = Command::new(std::env::current_exe()?);
        prepare(command.args(&zone.arguments));
        children.start(zone.name, &mut command).with_context(|| format!("cannot start zone {}", zone.name))?;
    }
    tokio::select! {
        () = ready(zones) => Ok(()),
        ended = children.next_end() => {
            let (number, status) = ended?.context("no zone was started")?;
            bail!("zone {} could not start ({status}); its message is above", zones[number].name);
        }
    }
}

async fn ready(zones: &[Zone]) {
    for zone in zones {
        while !is_ready(zone.client_address).await.unwrap_or(false) {
            tokio::time::sleep(READY_POLL).await;
        }
    }
}

pub fn endpoints(zones: &[Zone]) -> Vec<String> {
    zones.iter().map(|zone| format!("http://{}", zone.client_address)).collect()
}
