//! Where byte streams to peers come from.

use std::io;
use std::time::Duration;

use futures::future::BoxFuture;
use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};

pub trait Socket: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Socket for T {}

/// Connections from peers, each of which may still have a handshake to finish.
pub type Incoming = BoxStream<'static, BoxFuture<'static, io::Result<Box<dyn Socket>>>>;

pub trait Network: Send + Sync + 'static {
    fn connect<'a>(&'a self, address: &'a str) -> BoxFuture<'a, io::Result<Box<dyn Socket>>>;
}

/// Plain TCP. A name is looked up on every connection, so a peer may return at a new address.
pub struct Tcp;

impl Tcp {
    pub fn incoming(listener: TcpListener) -> Incoming {
        futures::stream::unfold(listener, async |listener| {
            loop {
                match listener.accept().await {
                    Ok((stream, _)) => return Some((std::future::ready(socket(stream)).boxed(), listener)),
                    Err(error) => {
                        tracing::warn!(%error, "cannot accept a peer's connection");
                        tokio::time::sleep(Duration::from_millis(200)).await;
                    }
                }
            }
        })
        .boxed()
    }
}

impl Network for Tcp {
    fn connect<'a>(&'a self, address: &'a str) -> BoxFuture<'a, io::Result<Box<dyn Socket>>> {
        async move { socket(TcpStream::connect(address).await?) }.boxed()
    }
}

fn socket(stream: TcpStream) -> io::Result<Box<dyn Socket>> {
    stream.set_nodelay(true)?;
    Ok(Box::new(stream))
}
