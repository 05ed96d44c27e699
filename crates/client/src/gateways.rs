//! The gateways that a client knows, and its connections to them.

use std::io;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use tonic::body::Body;
use tonic::codegen::http;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::Endpoint;
use tonic::{Code, Status};
use tower::util::BoxCloneSyncService;
use tristream_model::{Error, ErrorKind, Result};
use tristream_proto::v1::NewProducerRequest;
use tristream_proto::v1::applications_client::ApplicationsClient;
use tristream_proto::v1::pipelines_client::PipelinesClient;
use tristream_proto::v1::tristream_client::TristreamClient;
use tristream_proto::{MAX_MESSAGE_BYTES, error_from_status};

use crate::credentials::{Credentials, channel};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
/// A gateway that has been silent for this long is pinged, and is left if it does not answer in time.
const PING_AFTER: Duration = Duration::from_secs(1);
const PING_TIMEOUT: Duration = Duration::from_secs(4);
/// How long an endpoint may be slow to answer the first call before the next is tried as well.
const HEAD_START: Duration = Duration::from_millis(500);

const STREAM_WINDOW_BYTES: u32 = 16 << 20;
const CONNECTION_WINDOW_BYTES: u32 = 64 << 20;
const FRAME_BYTES: u32 = 1 << 20;

/// A connection, or a gateway in this process.
type Transport = BoxCloneSyncService<http::Request<Body>, http::Response<Body>, tonic::transport::Error>;
pub(crate) type Stub = TristreamClient<InterceptedService<Transport, Credentials>>;
pub(crate) type ApplicationsStub = ApplicationsClient<InterceptedService<Transport, Credentials>>;
pub(crate) type PipelinesStub = PipelinesClient<InterceptedService<Transport, Credentials>>;

/// Whether a call changes anything, which decides what a broken connection means.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Effect {
    Reads,
    Writes,
}

#[derive(Debug)]
pub(crate) struct Gateway {
    url: String,
    /// `None` if it is in this process.
    endpoint: Option<Endpoint>,
    credentials: Credentials,
    shared: Transport,
}

impl Gateway {
    fn new(address: &str, credentials: &Credentials) -> Result<Self> {
        let url = if address.contains("://") { address.to_owned() } else { format!("http://{address}") };
        let endpoint = Endpoint::from_shared(url.clone())
            .ok()
            .filter(|endpoint| matches!(endpoint.uri().scheme_str(), Some("http" | "https")))
            .filter(|endpoint| endpoint.uri().host().is_some_and(|host| !host.is_empty()))
            .ok_or_else(|| Error::invalid(format!("{address:?} is not an endpoint like http://127.0.0.1:4567")))?
            .connect_timeout(CONNECT_TIMEOUT)
            .tcp_nodelay(true)
            .http2_keep_alive_interval(PING_AFTER)
            .keep_alive_timeout(PING_TIMEOUT)
            .initial_stream_window_size(STREAM_WINDOW_BYTES)
            .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
            .max_frame_size(FRAME_BYTES);
        let endpoint = credentials.secure(endpoint)?;
        let shared = Transport::new(channel(&endpoint));
        Ok(Self { url, shared, endpoint: Some(endpoint), credentials: credentials.clone() })
    }

    /// The connection that short calls share.
    pub fn shared(&self) -> Stub {
        self.stub(self.shared.clone())
    }

    pub fn applications(&self) -> ApplicationsStub {
        // The list holds every application whole.
        ApplicationsClient::with_interceptor(self.shared.clone(), self.credentials.clone())
            .max_decoding_message_size(4 * MAX_MESSAGE_BYTES)
    }

    pub fn pipelines(&self) -> PipelinesStub {
        PipelinesClient::with_interceptor(self.shared.clone(), self.credentials.clone())
            .max_decoding_message_size(MAX_MESSAGE_BYTES)
    }

    /// A connection for one long call, whose stalled window then holds up no other call.
    pub fn dedicated(&self) -> Stub {
        self.endpoint.as_ref().map_or_else(|| self.shared(), |endpoint| self.stub(Transport::new(channel(endpoint))))
    }

    fn stub(&self, transport: Transport) -> Stub {
        TristreamClient::with_interceptor(transport, self.credentials.clone())
            .max_decoding_message_size(MAX_MESSAGE_BYTES)
    }

    pub fn error(&self, status: &Status, effect: Effect) -> Error {
        if let Some(error) = error_from_status(status) {
            return error;
        }
        let causes = || std::iter::successors(std::error::Error::source(status), |cause| cause.source());
        let never_left = causes().any(|cause| {
            cause.is::<tonic::ConnectError>()
                || cause.downcast_ref::<io::Error>().is_some_and(|io| io.kind() == io::ErrorKind::ConnectionRefused)
        });
        let kind = match status.code() {
            // gRPC's own refusals: an oversized message, or a call that the server does not have.
            Code::OutOfRange | Code::Unimplemented => ErrorKind::InvalidArgument,
            _ if effect == Effect::Reads || never_left => ErrorKind::Unavailable,
            _ => ErrorKind::OutcomeUnknown,
        };
        let cause = causes().last().map_or_else(|| status.message().to_owned(), ToString::to_string);
        Error::new(kind, format!("{}: {cause}", self.url))
    }

    async fn greet(&self) -> Result<()> {
        match self.shared().new_producer(NewProducerRequest {}).await {
            Err(status) if error_from_status(&status).is_none() => Err(self.error(&status, Effect::Reads)),
            _ => Ok(()),
        }
    }
}

/// Calls go to one gateway until it fails, and then to the next.
#[derive(Debug)]
pub(crate) struct Gateways {
    all: Vec<Gateway>,
    turn: AtomicUsize,
}

/// Says which gateway a call used, so that many calls that fail together move on only once.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Turn(usize);

impl Gateways {
    /// Begins with the first endpoint that answers.
    pub async fn connect(
        endpoints: impl IntoIterator<Item = impl AsRef<str>>,
        credentials: &Credentials,
    ) -> Result<Self> {
        let all = endpoints
            .into_iter()
            .map(|url| Gateway::new(url.as_ref().trim(), credentials))
            .collect::<Result<Vec<_>>>()?;
        if all.is_empty() {
            return Err(Error::invalid("give at least one endpoint, like http://127.0.0.1:4567"));
        }
        let turn = first_to_answer(&all).await?;
        Ok(Self { all, turn: turn.into() })
    }

    pub fn in_process<F>(serve: impl Fn(http::Request<Body>) -> F + Clone + Send + Sync + 'static) -> Self
    where
        F: Future<Output = http::Response<Body>> + Send + 'static,
    {
        let shared = Transport::new(tower::service_fn(move |request| serve(request).map(Ok)));
        let gateway = Gateway { url: "this node".into(), endpoint: None, credentials: Credentials::default(), shared };
        Self { all: vec![gateway], turn: 0.into() }
    }

    pub fn turn(&self) -> Turn {
        Turn(self.turn.load(Ordering::Relaxed))
    }

    pub fn get(&self, turn: Turn) -> &Gateway {
        &self.all[turn.0 % self.all.len()]
    }

    /// Moves on from a gateway, unless it only passed on the cluster's own refusal.
    pub fn note_failure(&self, turn: Turn, error: &Error) {
        if matches!(error.kind, ErrorKind::Unavailable | ErrorKind::OutcomeUnknown) {
            self.turn.fetch_max(turn.0 + 1, Ordering::Relaxed);
        }
    }
}

async fn first_to_answer(gateways: &[Gateway]) -> Result<usize> {
    let mut untried = gateways.iter().enumerate();
    let mut greetings = FuturesUnordered::new();
    let mut failures = Vec::new();
    while failures.len() < gateways.len() {
        greetings.extend(untried.next().map(|(at, gateway)| async move { gateway.greet().await.map(|()| at) }));
        match tokio::time::timeout(HEAD_START, greetings.next()).await {
            Ok(Some(Ok(at))) => return Ok(at),
            Ok(Some(Err(error))) => failures.push(error.message),
            Ok(None) | Err(_) => {}
        }
    }
    if let Some(untrusted) = failures.iter().find(|failure| failure.contains("invalid peer certificate")) {
        return Err(Error::invalid(format!(
            "{untrusted}; trust the cluster's ca.pem, and use a host that its certificate names"
        )));
    }
    Err(Error::unavailable(format!(
        "no Tristream server answers ({}); start one with `tristream up`, or check the endpoint",
        failures.join("; ")
    )))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn plain(address: &str) -> Result<Gateway> {
        Gateway::new(address, &Credentials::default())
    }

    #[tokio::test]
    async fn an_endpoint_is_a_plain_url_or_an_address() {
        assert_eq!(plain("127.0.0.1:1").unwrap().url, "http://127.0.0.1:1");
        for bad in ["", "ftp://127.0.0.1", "http://", "a b", ":4567"] {
            assert_eq!(plain(bad).unwrap_err().kind, ErrorKind::InvalidArgument, "{bad}");
        }
    }

    #[tokio::test]
    async fn a_write_that_found_no_listener_is_known_to_have_written_nothing() {
        let unheard = tokio::net::TcpSocket::new_v4().unwrap();
        unheard.bind(([127, 0, 0, 1], 0).into()).unwrap();
        let gateway = plain(&unheard.local_addr().unwrap().to_string()).unwrap();
        let refused = gateway.shared().new_producer(NewProducerRequest {}).await.unwrap_err();
        assert_eq!(gateway.error(&refused, Effect::Writes).kind, ErrorKind::Unavailable);

        let broken = Status::unknown("connection reset");
        assert_eq!(gateway.error(&broken, Effect::Writes).kind, ErrorKind::OutcomeUnknown);
        assert_eq!(gateway.error(&broken, Effect::Reads).kind, ErrorKind::Unavailable);
    }
}
