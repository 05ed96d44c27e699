//! Hands each request on the client port to its front door.

use http::{Request, Response, StatusCode, header};
use hyper::body::Incoming;
use tonic::body::Body;
use tristream_aws::AwsDoor;
use tristream_console::ConsoleDoor;
use tristream_gateway::Entrance;
use tristream_gateway::grpc::GrpcDoor;
use tristream_model::ErrorKind;

use super::metrics;
use super::outcomes::{Arrival, Door, Outcomes};

pub struct Doors {
    entrance: Entrance,
    aws: AwsDoor,
    console: ConsoleDoor,
    outcomes: Outcomes,
    pub grpc: GrpcDoor,
    pub is_ready: Box<dyn Fn() -> bool + Send + Sync>,
}

impl Doors {
    pub async fn new(entrance: Entrance, is_ready: impl Fn() -> bool + Send + Sync + 'static) -> anyhow::Result<Self> {
        let (aws, grpc) = (AwsDoor::new(entrance.clone()), GrpcDoor::new(entrance.clone()).await?);
        let console = ConsoleDoor::new(entrance.clone());
        Ok(Self {
            aws,
            console,
            grpc,
            outcomes: Outcomes::new(entrance.clone()),
            entrance,
            is_ready: Box::new(is_ready),
        })
    }

    /// `lacks_tls` is for a plain connection to a TLS port, where only the health checks are served.
    pub async fn route(&self, request: Request<Incoming>, lacks_tls: bool) -> Response<Body> {
        match request.uri().path() {
            "/healthz" => return text(StatusCode::OK, "ok\n"),
            "/readyz" if (self.is_ready)() => return text(StatusCode::OK, "ready\n"),
            "/readyz" => return text(StatusCode::SERVICE_UNAVAILABLE, "not ready\n"),
            _ => {}
        }
        let door = match () {
            () if GrpcDoor::takes(&request) => Door::Grpc,
            () if AwsDoor::takes(&request) => Door::Aws,
            () => Door::Http,
        };
        let arrival = Arrival::of(&request, door);
        let mut response = self.answer(request, door, lacks_tls).await;
        self.outcomes.note(&arrival, &mut response);
        response
    }

    async fn answer(&self, request: Request<Incoming>, door: Door, lacks_tls: bool) -> Response<Body> {
        match request.uri().path() {
            _ if lacks_tls && door == Door::Grpc => GrpcDoor::refuse(NEEDS_TLS),
            _ if lacks_tls => text(StatusCode::BAD_REQUEST, format!("{NEEDS_TLS}\n")),
            _ if door == Door::Grpc => self.grpc.handle(request.map(Body::new)).await,
            _ if door == Door::Aws => self.aws.handle(request).await.map(Body::new),
            _ if ConsoleDoor::takes(&request) => Box::pin(self.console.handle(request)).await.map(Body::new),
            "/metrics" => Box::pin(self.metrics(request)).await,
            _ => text(StatusCode::NOT_FOUND, "This is Tristream's client port. The console is at /.\n"),
        }
    }

    async fn metrics(&self, request: Request<Incoming>) -> Response<Body> {
        let (head, _) = request.into_parts();
        let error = match async { metrics::scrape(&self.entrance.admit_by_header("Metrics", &head).await?).await }.await
        {
            Ok(page) => {
                let mut response = text(StatusCode::OK, page);
                response.headers_mut().insert(header::CONTENT_TYPE, header::HeaderValue::from_static(metrics::FORMAT));
                return response;
            }
            Err(error) => error,
        };
        let status = match error.kind {
            ErrorKind::Unauthenticated => StatusCode::UNAUTHORIZED,
            ErrorKind::PermissionDenied => StatusCode::FORBIDDEN,
            _ => StatusCode::SERVICE_UNAVAILABLE,
        };
        text(status, format!("{error}\n"))
    }
}

const NEEDS_TLS: &str = "this port speaks TLS; use an https:// endpoint";

fn text(status: StatusCode, text: impl Into<String>) -> Response<Body> {
    let mut response = Response::new(Body::new(text.into()));
    *response.status_mut() = status;
    response.headers_mut().insert(header::CONTENT_TYPE, header::HeaderValue::from_static("text/plain; charset=utf-8"));
    response
}
