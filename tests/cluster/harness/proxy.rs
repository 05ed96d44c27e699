//! Stands in front of a server, counts what passes, and loses replies on demand.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;

pub struct Proxy {
    pub address: String,
    bytes: Arc<AtomicUsize>,
    trap: Arc<Mutex<Option<Trap>>>,
    cuts: watch::Sender<()>,
    _task: JoinSet<()>,
}

struct Trap {
    marker: Vec<u8>,
    passes: usize,
}

impl Proxy {
    pub async fn to(server: SocketAddr) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (address, bytes) = (listener.local_addr().unwrap().to_string(), Arc::new(AtomicUsize::new(0)));
        let (trap, cuts) = (Arc::new(Mutex::new(None)), watch::Sender::new(()));
        let mut task = JoinSet::new();
        task.spawn({
            let (bytes, trap, cuts) = (bytes.clone(), trap.clone(), cuts.clone());
            async move {
                while let Ok((client, _)) = listener.accept().await {
                    tokio::spawn(relay(client, server, bytes.clone(), trap.clone(), cuts.subscribe()));
                }
            }
        });
        Self { address, bytes, trap, cuts, _task: task }
    }

    /// In both directions.
    pub fn bytes_passed(&self) -> usize {
        self.bytes.load(Ordering::Relaxed)
    }

    /// Lets `passes` requests that contain `marker` be answered. The next still reaches the
    /// server, but nothing more comes back on its connection.
    pub fn lose_replies_from(&self, marker: &str, passes: usize) {
        *self.trap.lock().unwrap() = Some(Trap { marker: marker.into(), passes });
    }

    /// Closes every connection, once replies are being lost.
    pub fn cut(&self) {
        assert!(self.trap.lock().unwrap().is_none(), "no reply was lost");
        self.cuts.send_replace(());
    }
}

fn springs(trap: &Mutex<Option<Trap>>, sent: &[u8]) -> bool {
    let due = |trap: &mut Trap| {
        memchr::memmem::find(sent, &trap.marker).is_some() && {
            let passes = trap.passes;
            trap.passes = passes.saturating_sub(1);
            passes == 0
        }
    };
    trap.lock().unwrap().take_if(due).is_some()
}

async fn relay(
    mut client: TcpStream,
    server: SocketAddr,
    bytes: Arc<AtomicUsize>,
    trap: Arc<Mutex<Option<Trap>>>,
    mut cuts: watch::Receiver<()>,
) -> std::io::Result<()> {
    let mut server = TcpStream::connect(server).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let ((mut from_client, mut to_client), (mut from_server, mut to_server)) = (client.split(), server.split());
    let deaf = AtomicBool::new(false);
    let requests = async {
        let mut buffer = vec![0; 64 << 10];
        while let count @ 1.. = from_client.read(&mut buffer).await? {
            bytes.fetch_add(count, Ordering::Relaxed);
            deaf.fetch_or(springs(&trap, &buffer[..count]), Ordering::Relaxed);
            to_server.write_all(&buffer[..count]).await?;
        }
        Ok(())
    };
    let replies = async {
        let mut buffer = vec![0; 64 << 10];
        while let count @ 1.. = from_server.read(&mut buffer).await? {
            bytes.fetch_add(count, Ordering::Relaxed);
            if !deaf.load(Ordering::Relaxed) {
                to_client.write_all(&buffer[..count]).await?;
            }
        }
        Ok(())
    };
    tokio::select! {
        ended = requests => ended,
        ended = replies => ended,
        _ = cuts.changed() => Ok(()),
    }
}
