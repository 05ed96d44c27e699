//! Resolves and binds the servers' ports.

use std::collections::BTreeSet;
use std::io::ErrorKind;
use std::net::SocketAddr;

use anyhow::{Context, Result, anyhow, ensure};
use tokio::net::{TcpListener, TcpSocket, lookup_host};

const BACKLOG: u32 = 4096;

pub async fn resolve(flag: &str, address: &str) -> Result<SocketAddr> {
    let resolved = lookup_host(address).await.ok().and_then(|found| found.min_by_key(SocketAddr::is_ipv6));
    resolved.with_context(|| format!("{flag} {address} is not an address like 127.0.0.1:4567"))
}

pub fn bind(flag: &str, address: SocketAddr) -> Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address).and_then(|()| socket.listen(BACKLOG)).map_err(|error| match error.kind() {
        ErrorKind::AddrInUse => {
            anyhow!("the port of {address} is already in use; stop the other program, or change {flag}")
        }
        _ => anyhow!("cannot listen on {address}: {error}"),
    })
}

/// Without peer certificates, the peers must be on this machine.
pub async fn check_join(addresses: &[String], authenticated: bool) -> Result<()> {
    for address in addresses {
        let port = address.rsplit_once(':').and_then(|(_, port)| port.parse::<u16>().ok());
        ensure!(port.is_some_and(|port| port > 0), "{address:?} in --join is not an address like host:4667");
        ensure!(
            authenticated || resolve("--join", address).await?.ip().is_loopback(),
            "{address} in --join is not a loopback address, so nodes must authenticate each other: \
             run `tristream init DIR`, and start with --secrets-dir DIR"
        );
    }
    ensure!(addresses.iter().collect::<BTreeSet<_>>().len() == addresses.len(), "--join names an address twice");
    Ok(())
}
