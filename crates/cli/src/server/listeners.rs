//! Binds the servers' ports.

use std::collections::BTreeSet;
use std::io::ErrorKind;

use anyhow::{Context, Result, anyhow, ensure};
use tokio::net::{TcpListener, TcpSocket, lookup_host};

const BACKLOG: u32 = 4096;

pub async fn bind(flag: &str, address: &str) -> Result<TcpListener> {
    let resolved = lookup_host(address).await.ok().and_then(|found| found.min_by_key(|found| found.is_ipv6()));
    let resolved = resolved.with_context(|| format!("{flag} {address} is not an address like 127.0.0.1:4567"))?;
    ensure!(
        resolved.ip().is_loopback(),
        "{flag} {address} is not a loopback address; with no access keys, anyone who reached it could read and delete everything"
    );
    let socket = if resolved.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(resolved).and_then(|()| socket.listen(BACKLOG)).map_err(|error| match error.kind() {
        ErrorKind::AddrInUse => {
            anyhow!("the port of {address} is already in use; stop the other program, or change {flag}")
        }
        _ => anyhow!("cannot listen on {address}: {error}"),
    })
}

pub fn check_join(addresses: &[String]) -> Result<()> {
    for address in addresses {
        let port = address.rsplit_once(':').and_then(|(_, port)| port.parse::<u16>().ok());
        ensure!(port.is_some_and(|port| port > 0), "{address:?} in --join is not an address like host:4667");
    }
    let distinct = addresses.iter().collect::<BTreeSet<_>>().len();
    ensure!(addresses.len() == 3 && distinct == 3, "--join needs three different peer addresses, one for each zone");
    Ok(())
}
