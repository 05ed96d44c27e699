//! Blocks of loopback ports that no other test uses, in this process or another.

use std::net::{Ipv4Addr, SocketAddr, TcpListener};

use tokio::sync::{Semaphore, SemaphorePermit};

/// Below the ports that the system hands out by itself.
const RANGE: std::ops::Range<u16> = 12_000..32_000;
const BLOCK: u16 = 125;
const PEER_OFFSET: u16 = 100;
const SLOTS: u16 = 6;

/// More clusters at once would only starve each other.
static RUNNING: Semaphore = Semaphore::const_new(4);

/// Whoever listens on a block's first port owns the block.
pub struct Ports {
    claim: TcpListener,
    _turn: SemaphorePermit<'static>,
}

impl Ports {
    pub async fn claim() -> Self {
        let mut turn = RUNNING.acquire().await.unwrap();
        let mut blocks: Vec<u16> = RANGE.step_by(BLOCK.into()).collect();
        fastrand::shuffle(&mut blocks);
        for first in blocks {
            let Ok(claim) = TcpListener::bind((Ipv4Addr::LOCALHOST, first)) else { continue };
            let ports = Self { claim, _turn: turn };
            let mut addresses = (0..SLOTS.into()).flat_map(|slot| [ports.client(slot), ports.peer(slot)]);
            if addresses.all(is_unused) {
                return ports;
            }
            turn = ports._turn;
        }
        panic!("no block of ports is free");
    }

    pub fn client(&self, slot: usize) -> SocketAddr {
        self.at(1 + slot as u16)
    }

    pub fn peer(&self, slot: usize) -> SocketAddr {
        self.at(1 + PEER_OFFSET + slot as u16)
    }

    fn at(&self, offset: u16) -> SocketAddr {
        (Ipv4Addr::LOCALHOST, self.claim.local_addr().unwrap().port() + offset).into()
    }
}

/// Binds without listening, so that a copy of the socket in a child that is just being started blocks nobody.
fn is_unused(address: SocketAddr) -> bool {
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.set_reuseaddr(true).unwrap();
    socket.bind(address).is_ok()
}
