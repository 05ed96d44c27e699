//! The client port: one listener for HTTP/1.1 and HTTP/2, which hands each request to its front door.

use std::convert::Infallible;
use std::io::Write;
use std::sync::Arc;
use std::time::Duration;

use http::{Request, Response, StatusCode, header};
use hyper::body::Incoming;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto::Builder;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tonic::body::Body;
use tristream_aws::AwsDoor;
use tristream_gateway::Gateway;
use tristream_gateway::grpc::GrpcDoor;

const MAX_CONNECTIONS: usize = 10_000;
const MAX_CALLS_PER_CONNECTION: u32 = 1024;
/// Large windows and frames halve the cost of moving a batch.
const CALL_WINDOW_BYTES: u32 = 4 << 20;
const CONNECTION_WINDOW_BYTES: u32 = 16 << 20;
const FRAME_BYTES: u32 = 1 << 20;
const PING_EVERY: Duration = Duration::from_secs(30);
const HEALTH_EVERY: Duration = Duration::from_millis(50);
/// Calls under way get this long to finish. Subscriptions never do; their clients resume elsewhere.
const DRAIN_FOR: Duration = Duration::from_secs(1);

pub struct Front {
    grpc: GrpcDoor,
    aws: AwsDoor,
    is_ready: Box<dyn Fn() -> bool + Send + Sync>,
    closing: CancellationToken,
    connections: TaskTracker,
}

impl Front {
    pub async fn open(
        listener: TcpListener,
        gateway: Gateway,
        is_ready: impl Fn() -> bool + Send + Sync + 'static,
    ) -> anyhow::Result<Arc<Self>> {
        let front = Arc::new(Self {
            grpc: GrpcDoor::new(gateway.clone()).await?,
            aws: AwsDoor::new(gateway),
            is_ready: Box::new(is_ready),
            closing: CancellationToken::new(),
            connections: TaskTracker::new(),
        });
        // Nobody may be reading, which is no reason to stop.
        let _ = writeln!(std::io::stdout(), "listening on http://{}", listener.local_addr()?);
        tokio::spawn(front.closing.clone().run_until_cancelled_owned(front.clone().accept(listener)));
        tokio::spawn(front.clone().report_health());
        Ok(front)
    }

    pub async fn close(&self) {
        self.closing.cancel();
        self.connections.close();
        let _ = tokio::time::timeout(DRAIN_FOR, self.connections.wait()).await;
    }

    async fn report_health(self: Arc<Self>) {
        let mut serving = false;
        loop {
            if serving != (self.is_ready)() {
                serving = !serving;
                self.grpc.set_serving(serving).await;
            }
            tokio::time::sleep(HEALTH_EVERY).await;
        }
    }

    async fn accept(self: Arc<Self>, listener: TcpListener) {
        let places = Arc::new(Semaphore::new(MAX_CONNECTIONS));
        while let Ok(place) = places.clone().acquire_owned().await {
            match listener.accept().await {
                Ok((socket, _)) => {
                    let serving = self.clone().serve(socket);
                    self.connections.spawn(async move { (serving.await, drop(place)) });
                }
                Err(error) => {
                    tracing::warn!(%error, "cannot accept a connection");
                    tokio::time::sleep(Duration::from_millis(200)).await;
                }
            }
        }
    }

    async fn serve(self: Arc<Self>, socket: TcpStream) {
        let _ = socket.set_nodelay(true);
        let mut builder = Builder::new(TokioExecutor::new());
        builder.http1().timer(TokioTimer::new());
        builder
            .http2()
            .timer(TokioTimer::new())
            .initial_stream_window_size(CALL_WINDOW_BYTES)
            .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
            .max_frame_size(FRAME_BYTES)
            .max_concurrent_streams(MAX_CALLS_PER_CONNECTION)
            .keep_alive_interval(PING_EVERY);
        let front = self.clone();
        let service = hyper::service::service_fn(move |request| {
            let front = front.clone();
            async move { Ok::<_, Infallible>(front.route(request).await) }
        });
        let mut connection = std::pin::pin!(builder.serve_connection(TokioIo::new(socket), service));
        if self.closing.run_until_cancelled(connection.as_mut()).await.is_none() {
            connection.as_mut().graceful_shutdown();
            let _ = connection.await;
        }
    }

    async fn route(&self, request: Request<Incoming>) -> Response<Body> {
        if GrpcDoor::takes(&request) {
            return self.grpc.handle(request.map(Body::new)).await;
        }
        if AwsDoor::takes(&request) {
            return self.aws.handle(request).await.map(Body::new);
        }
        match request.uri().path() {
            "/healthz" => text(StatusCode::OK, "ok\n"),
            "/readyz" if (self.is_ready)() => text(StatusCode::OK, "ready\n"),
            "/readyz" => text(StatusCode::SERVICE_UNAVAILABLE, "not ready\n"),
            _ => text(StatusCode::NOT_FOUND, "This is Tristream's client port. Try `tristream cluster status`.\n"),
        }
    }
}

fn text(status: StatusCode, text: &'static str) -> Response<Body> {
    let mut response = Response::new(Body::new(text.to_owned()));
    *response.status_mut() = status;
    response.headers_mut().insert(header::CONTENT_TYPE, header::HeaderValue::from_static("text/plain; charset=utf-8"));
    response
}
