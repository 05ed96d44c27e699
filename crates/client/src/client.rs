//! The client, and how it makes one call.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tonic::body::Body;
use tonic::codegen::http;
use tonic::{Response, Status};
use tristream_model::Result;

use crate::Credentials;
use crate::gateways::{Effect, Gateway, Gateways, Stub};
use crate::retry::Retry;
use crate::stamps::Stamper;

/// How long a client keeps trying through transient errors, unless told otherwise.
pub const DEFAULT_PATIENCE: Duration = Duration::from_secs(60);
/// Twice the longest that a working gateway holds a call.
const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(60);

/// A handle on a cluster. Clones are cheap and share their connections.
#[derive(Debug, Clone)]
pub struct Client {
    pub(crate) gateways: Arc<Gateways>,
    /// Producers with no put in flight. Reusing them keeps the shards' tables small.
    pub(crate) idle_producers: Arc<Mutex<Vec<Stamper>>>,
    patience: Duration,
}

impl Client {
    /// Connects to the first of `endpoints` that answers, and keeps the others for failover.
    /// Fails at once if none answers.
    pub async fn connect(endpoints: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Self> {
        Self::connect_with(endpoints, &Credentials::default()).await
    }

    /// The same, for a cluster with access keys or its own CA.
    pub async fn connect_with(
        endpoints: impl IntoIterator<Item = impl AsRef<str>>,
        credentials: &Credentials,
    ) -> Result<Self> {
        let gateways = Arc::new(Gateways::connect(endpoints, credentials).await?);
        Ok(Self { gateways, idle_producers: Arc::default(), patience: DEFAULT_PATIENCE })
    }

    /// For a program inside a server: each call goes to `serve`, with no connection.
    pub fn in_process<F>(serve: impl Fn(http::Request<Body>) -> F + Clone + Send + Sync + 'static) -> Self
    where
        F: Future<Output = http::Response<Body>> + Send + 'static,
    {
        let gateways = Arc::new(Gateways::in_process(serve));
        Self { gateways, idle_producers: Arc::default(), patience: DEFAULT_PATIENCE }
    }

    /// Sets how long calls keep trying after their first transient error. Zero means one attempt.
    #[must_use]
    pub fn with_patience(self, patience: Duration) -> Self {
        Self { patience, ..self }
    }

    pub(crate) fn retry(&self) -> Retry {
        Retry::new(self.patience)
    }

    pub(crate) async fn attempt<T, F>(&self, effect: Effect, call: impl FnOnce(Stub) -> F) -> Result<T>
    where
        F: Future<Output = Result<Response<T>, Status>>,
    {
        self.attempt_at(effect, |gateway| call(gateway.shared())).await
    }

    pub(crate) async fn attempt_at<T, F>(&self, effect: Effect, call: impl FnOnce(&Gateway) -> F) -> Result<T>
    where
        F: Future<Output = Result<Response<T>, Status>>,
    {
        let turn = self.gateways.turn();
        let gateway = self.gateways.get(turn);
        let reply = within(ATTEMPT_TIMEOUT, call(gateway)).await;
        let reply = reply.map(Response::into_inner).map_err(|status| gateway.error(&status, effect));
        reply.inspect_err(|error| self.gateways.note_failure(turn, error))
    }

    /// Makes a call that is safe to repeat, until it succeeds or patience ends.
    pub(crate) async fn call<R: Clone, T, F>(&self, effect: Effect, request: R, call: fn(Stub, R) -> F) -> Result<T>
    where
        F: Future<Output = Result<Response<T>, Status>>,
    {
        self.call_at(effect, move |gateway| call(gateway.shared(), request.clone())).await
    }

    pub(crate) async fn call_at<T, F>(&self, effect: Effect, mut call: impl FnMut(&Gateway) -> F) -> Result<T>
    where
        F: Future<Output = Result<Response<T>, Status>>,
    {
        let mut retry = self.retry();
        loop {
            match self.attempt_at(effect, &mut call).await {
                Ok(reply) => return Ok(reply),
                Err(error) => retry.wait(error).await?,
            }
        }
    }
}

pub(crate) async fn within<T>(limit: Duration, reply: impl Future<Output = Result<T, Status>>) -> Result<T, Status> {
    let silence = |_| Err(Status::deadline_exceeded(format!("no answer in {limit:?}")));
    tokio::time::timeout(limit, reply).await.unwrap_or_else(silence)
}
