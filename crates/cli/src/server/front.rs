//! The client port: one listener for HTTP/1.1 and HTTP/2, with or without TLS.

use std::convert::Infallible;
use std::io::{self, Write};
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::Result;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto::Builder;
use rustix::process::{Resource, getrlimit};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tristream_delivery::Reach;
use tristream_gateway::{Channel, Entrance, new_request_id};
use tristream_model::access::AccessKey;
use tristream_node::{Cluster, Socket};

use super::args::ClientArgs;
use super::doors::Doors;
use super::secrets::{NoTls, missing_keys};
use super::tls::Acceptor;
use super::{listeners, origin, pipelines};

const MAX_CONNECTIONS: u64 = 10_000;
const MAX_CALLS_PER_CONNECTION: u32 = 1024;
/// Large windows and frames halve the cost of moving a batch.
const CALL_WINDOW_BYTES: u32 = 2 << 20;
const CONNECTION_WINDOW_BYTES: u32 = 32 << 20;
const FRAME_BYTES: u32 = 1 << 20;
const HANDSHAKE_DEADLINE: Duration = Duration::from_secs(10);
const FIRST_REQUEST_DEADLINE: Duration = Duration::from_secs(30);
/// For HTTP/1.1: the time between requests, and for a request's headers.
const IDLE_DEADLINE: Duration = Duration::from_secs(120);
const PING_EVERY: Duration = Duration::from_secs(30);
const HEALTH_EVERY: Duration = Duration::from_millis(50);
/// Calls under way get this long to finish. Subscriptions never do; their clients resume elsewhere.
const DRAIN_FOR: Duration = Duration::from_secs(1);
const TLS_HANDSHAKE_BYTE: u8 = 0x16;

/// The port, bound and not yet served.
pub struct ClientPort {
    listener: TcpListener,
    pub address: SocketAddr,
    rules: Rules,
}

struct Rules {
    tls: Option<Acceptor>,
    behind_proxy: bool,
    admin_key: Option<AccessKey>,
    /// An address of this process that is not loopback, so that the cluster must have keys.
    exposed: Option<SocketAddr>,
}

pub struct Front {
    pub entrance: Entrance,
    pub doors: Doors,
    rules: Rules,
    /// Cancelled once the key from the configuration is in the catalogue.
    keys_settled: CancellationToken,
    closing: CancellationToken,
    connections: TaskTracker,
}

impl ClientPort {
    pub async fn bind(args: &ClientArgs) -> Result<Self> {
        let address = listeners::resolve("--listen", &args.listen).await?;
        let tls = args.security.client_certificate(address)?.map(Acceptor::for_clients).transpose()?;
        let behind_proxy = args.security.no_tls == Some(NoTls::Proxy);
        let rules = Rules { tls, behind_proxy, admin_key: args.security.admin_key()?, exposed: None };
        let listener = listeners::bind("--listen", address)?;
        let mut port = Self { address: listener.local_addr()?, listener, rules };
        port.require_keys_if_exposed(address);
        Ok(port)
    }

    pub fn require_keys_if_exposed(&mut self, address: SocketAddr) {
        self.rules.exposed = self.rules.exposed.or((!address.ip().is_loopback()).then_some(address));
    }

    pub async fn open(
        self,
        cluster: Arc<Cluster>,
        reach: Arc<Reach>,
        is_ready: impl Fn() -> bool + Send + Sync + 'static,
    ) -> Result<Arc<Front>> {
        let (entrance, keys_settled) = (Entrance::new(cluster), CancellationToken::new());
        pipelines::vet_with(&entrance, reach);
        let settled = keys_settled.clone();
        let doors = Doors::new(entrance.clone(), move || settled.is_cancelled() && is_ready()).await?;
        let (closing, connections) = (CancellationToken::new(), TaskTracker::new());
        let front = Arc::new(Front { entrance, doors, rules: self.rules, keys_settled, closing, connections });
        let scheme = if front.rules.tls.is_some() { "https" } else { "http" };
        // Nobody may be reading, which is no reason to stop.
        let _ = writeln!(io::stdout(), "listening on {scheme}://{}", self.address);
        tokio::spawn(front.closing.clone().run_until_cancelled_owned(front.clone().accept(self.listener)));
        tokio::spawn(front.clone().report_health());
        Ok(front)
    }
}

impl Front {
    /// Gives the cluster its first key. It resolves only if the server must stop for lack of one.
    pub async fn refuse_if_keyless(&self) -> anyhow::Error {
        let has_keys = loop {
            match self.entrance.seed_key(self.rules.admin_key.as_ref()).await {
                Ok(has_keys) => break has_keys,
                Err(error) if error.kind.is_transient() => {}
                Err(error) => return error.into(),
            }
        };
        if let Some(address) = self.rules.exposed.filter(|_| !has_keys) {
            return missing_keys(address);
        }
        self.keys_settled.cancel();
        std::future::pending().await
    }

    pub async fn close(&self) {
        self.closing.cancel();
        self.connections.close();
        let _ = timeout(DRAIN_FOR, self.connections.wait()).await;
    }

    async fn report_health(self: Arc<Self>) {
        let mut serving = false;
        loop {
            if serving != (self.doors.is_ready)() {
                serving = !serving;
                self.doors.grpc.set_serving(serving).await;
            }
            sleep(HEALTH_EVERY).await;
        }
    }

    async fn accept(self: Arc<Self>, listener: TcpListener) {
        // Half the process's files stay free for the log and the peers.
        let most = getrlimit(Resource::Nofile).current.map_or(MAX_CONNECTIONS, |files| MAX_CONNECTIONS.min(files / 2));
        let places = Arc::new(Semaphore::new(most as usize));
        while let Ok(place) = places.clone().acquire_owned().await {
            match listener.accept().await {
                Ok((socket, client)) => {
                    let serving = self.clone().serve(socket, client);
                    self.connections.spawn(async move { (serving.await, drop(place)) });
                }
                Err(error) => {
                    tracing::warn!(%error, "cannot accept a connection");
                    sleep(Duration::from_millis(200)).await;
                }
            }
        }
    }

    /// Returns the socket, and whether it has TLS.
    async fn handshake(&self, socket: TcpStream) -> io::Result<(Box<dyn Socket>, bool)> {
        socket.set_nodelay(true)?;
        let mut first = [0];
        if let Some(tls) = &self.rules.tls
            && socket.peek(&mut first).await? > 0
            && first == [TLS_HANDSHAKE_BYTE]
        {
            return Ok((tls.accept(socket).await?, true));
        }
        Ok((Box::new(socket), false))
    }

    async fn serve(self: Arc<Self>, socket: TcpStream, client: SocketAddr) {
        let Ok(Ok((socket, has_tls))) = timeout(HANDSHAKE_DEADLINE, self.handshake(socket)).await else { return };
        let Rules { tls, behind_proxy, admin_key, exposed } = &self.rules;
        let (lacks_tls, confidential) =
            (tls.is_some() && !has_tls, has_tls || *behind_proxy || client.ip().is_loopback());
        let keys_optional = exposed.is_none() && admin_key.is_none() && !behind_proxy;
        let (front, used) = (self.clone(), Arc::new(AtomicBool::new(false)));
        let has_request = used.clone();
        let service = hyper::service::service_fn(move |mut request| {
            has_request.store(true, Ordering::Relaxed);
            let may_be_keyless = keys_optional && origin::is_local(&request);
            let channel = Channel { confidential, may_be_keyless, request: new_request_id() };
            request.extensions_mut().insert(channel);
            let front = front.clone();
            async move {
                if !keys_optional && !front.keys_settled.is_cancelled() && request.method() == http::Method::POST {
                    let _ = timeout(HANDSHAKE_DEADLINE, front.keys_settled.cancelled()).await;
                }
                Ok::<_, Infallible>(front.doors.route(request, lacks_tls).await)
            }
        });

        let builder = http_builder();
        let mut connection = std::pin::pin!(builder.serve_connection(TokioIo::new(socket), service));
        let unused = async {
            sleep(FIRST_REQUEST_DEADLINE).await;
            if used.load(Ordering::Relaxed) {
                std::future::pending::<()>().await;
            }
        };
        tokio::select! {
            biased;
            _ = connection.as_mut() => return,
            () = self.closing.cancelled() => {}
            () = unused => {}
        }
        connection.as_mut().graceful_shutdown();
        if timeout(DRAIN_FOR, connection.as_mut()).await.is_err() && used.load(Ordering::Relaxed) {
            let _ = connection.await;
        }
    }
}

fn http_builder() -> Builder<TokioExecutor> {
    let mut builder = Builder::new(TokioExecutor::new());
    builder.http1().timer(TokioTimer::new()).header_read_timeout(IDLE_DEADLINE);
    builder
        .http2()
        .timer(TokioTimer::new())
        .initial_stream_window_size(CALL_WINDOW_BYTES)
        .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
        .max_frame_size(FRAME_BYTES)
        .max_concurrent_streams(MAX_CALLS_PER_CONNECTION)
        .keep_alive_interval(PING_EVERY);
    builder
}
