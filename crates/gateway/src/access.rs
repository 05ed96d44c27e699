//! The one check on callers. A front door gets a [`Gateway`] only from [`Entrance::admit`], for one
//! operation, and each of the gateway's methods authorises that operation against what it touches.

use std::sync::Arc;
use std::time::Duration;

use aws_lc_rs::digest::{SHA256, digest};
use base64::prelude::{BASE64_STANDARD, Engine};
use tokio::sync::Semaphore;
use tokio::time::{Instant, timeout_at};
use tristream_model::access::{self, AccessKey, Keyring, MAX_SIGNATURE_AGE_MS, Need, Right, Rule, Secret, Subject};
use tristream_model::dedup::Invocation;
use tristream_model::stream::Stream;
use tristream_model::{Error, ErrorKind, RequestId, Result};
use tristream_node::Cluster;
use tristream_proto::token::Token;

use crate::directory::{Directory, Routes};
use crate::{Gateway, PUT_BUDGET_BYTES, Shared, deadline, put};

/// A key made through another gateway a moment ago is worth this wait.
const NEW_KEY_WAIT: Duration = Duration::from_millis(250);

/// How a request came. The client port puts one among each request's extensions.
#[derive(Debug, Clone, Copy, Default)]
pub struct Channel {
    /// No third party can read it: TLS, loopback, or TLS that the operator says ends at a proxy.
    pub confidential: bool,
    /// It came to a loopback port and no foreign web page can have sent it.
    pub may_be_keyless: bool,
    pub request: RequestId,
}

impl Channel {
    pub fn of(extensions: &http::Extensions) -> Self {
        extensions.get().copied().unwrap_or_default()
    }
}

#[derive(Clone)]
pub(crate) struct Caller {
    /// `None` while the cluster has no keys.
    key_id: Option<Arc<str>>,
    /// The server itself, which has every right. No request can make it so.
    is_server: bool,
    rule: &'static Rule,
    consumer: Option<Arc<str>>,
    pub channel: Channel,
    /// The call that this is an attempt of, if its door can tell.
    pub invocation: Option<Invocation>,
}

/// Cheap to clone.
#[derive(Clone)]
pub struct Entrance(pub(crate) Arc<Shared>);

impl Entrance {
    pub fn new(cluster: Arc<Cluster>) -> Self {
        cluster.follow_keyring();
        let directory = Directory::new(cluster.clone());
        let put_budget = Arc::new(Semaphore::new(PUT_BUDGET_BYTES));
        let (producers, vetting, own_streams) = (put::ProducerPool::default(), Default::default(), Default::default());
        let faults = Default::default();
        let entrance =
            Self(Arc::new(Shared { cluster, directory, producers, put_budget, vetting, own_streams, faults }));
        entrance.0.cluster.keep_reporting();
        entrance.0.cluster.spawn(entrance.clone().keep_surveying());
        entrance
    }

    /// The cluster's time, in milliseconds since 1970.
    pub fn now_ms(&self) -> u64 {
        self.0.cluster.now_ms()
    }

    /// Admits a caller that claims `key_id`, if `prove` accepts that key's secret. With no keys in
    /// the cluster, any claim or none passes.
    pub async fn admit(
        &self,
        operation: &str,
        channel: Channel,
        key_id: Option<&str>,
        prove: impl FnOnce(&Secret) -> Result<()>,
    ) -> Result<Gateway> {
        let secret = self.claimed_secret(channel, key_id).await?;
        secret.as_ref().map(prove).transpose()?;
        let key_id = secret.and(key_id).map(Arc::from);
        let rule = rule_of(operation)?;
        let caller = Caller { key_id, is_server: false, rule, consumer: None, channel, invocation: None };
        let gateway = Gateway { shared: self.0.clone(), caller };
        if matches!(rule.need, Need::Cluster(_)) {
            gateway.authorise(None, Subject::Cluster)?;
        }
        Ok(gateway)
    }

    pub(crate) fn admit_server(&self, operation: &str) -> Result<Gateway> {
        let (rule, channel) = (rule_of(operation)?, Channel { request: new_request_id(), ..Channel::default() });
        let caller = Caller { key_id: None, is_server: true, rule, consumer: None, channel, invocation: None };
        Ok(Gateway { shared: self.0.clone(), caller })
    }

    /// Turns away a caller that no proof could admit, before its request is received.
    pub async fn screen(&self, channel: Channel, key_id: Option<&str>) -> Result<()> {
        self.claimed_secret(channel, key_id).await.map(drop)
    }

    /// `None` if the caller needs no key.
    async fn claimed_secret(&self, channel: Channel, key_id: Option<&str>) -> Result<Option<Secret>> {
        let keyring = self.keyring_with(key_id).await?;
        match (keyring.is_keyless(), channel.may_be_keyless) {
            (true, true) => Ok(None),
            (true, false) => Err(Error::new(
                ErrorKind::PermissionDenied,
                "with no access keys only local programs are served: the Host must be a loopback name, with no other Origin",
            )),
            (false, _) => {
                Ok(Some(keyring.keys.get(key_id.ok_or_else(needs_key)?).ok_or_else(unknown_key)?.secret.clone()))
            }
        }
    }

    /// Admits by the `authorization` header of the native doors: a signed token, or HTTP's Basic
    /// scheme where nobody can overhear it.
    pub async fn admit_by_header(&self, operation: &str, request: &http::request::Parts) -> Result<Gateway> {
        let channel = Channel::of(&request.extensions);
        let header =
            request.headers.get(http::header::AUTHORIZATION).and_then(|value| value.to_str().ok()).unwrap_or_default();
        if let Some(token) = Token::parse(header) {
            let prove = |secret: &Secret| {
                token.is_signed_with(secret).then_some(()).ok_or_else(wrong_secret)?;
                self.check_signing_time(token.signed_ms)
            };
            return self.admit(operation, channel, Some(token.key_id), prove).await;
        }
        let basic = header
            .strip_prefix("Basic ")
            .and_then(|encoded| String::from_utf8(BASE64_STANDARD.decode(encoded).ok()?).ok());
        let (key_id, offered) = basic.as_deref().and_then(|basic| basic.split_once(':')).unzip();
        let prove = |secret: &Secret| {
            if !channel.confidential {
                return Err(unauthenticated(
                    "Basic authorization shows the secret, so it needs TLS; send a signed token",
                ));
            }
            // Comparing hashes shows an observer nothing about where the secrets differ.
            let [ours, theirs] =
                [secret.reveal(), offered.unwrap_or_default()].map(|text| digest(&SHA256, text.as_bytes()));
            (ours.as_ref() == theirs.as_ref()).then_some(()).ok_or_else(wrong_secret)
        };
        self.admit(operation, channel, key_id, prove).await
    }

    pub fn check_signing_time(&self, signed_ms: u64) -> Result<()> {
        match signed_ms.abs_diff(self.now_ms()) {
            ..=MAX_SIGNATURE_AGE_MS => Ok(()),
            off => Err(self.0.cluster.blame_clock(unauthenticated(format!(
                "Signature expired: it was made {} s away from the cluster's time, and the limit is 15 minutes; check the clock",
                off / 1000
            )))),
        }
    }

    /// Nobody is admitted until the keys are known: a node with an empty folder must not look keyless.
    async fn keyring_with(&self, key_id: Option<&str>) -> Result<Arc<Keyring>> {
        let settles =
            |keyring: &Arc<Keyring>| keyring.is_keyless() || key_id.is_none_or(|id| keyring.keys.contains_key(id));
        if let Some(keyring) = self.0.cluster.keyring().filter(settles) {
            return Ok(keyring);
        }
        let mut keyrings = self.0.cluster.watch_keyring();
        let _ = timeout_at(deadline(), keyrings.wait_for(Option::is_some)).await.is_ok();
        let waiting = keyrings.wait_for(|keyring| keyring.as_ref().is_none_or(settles));
        let _ = timeout_at(Instant::now() + NEW_KEY_WAIT, waiting).await.is_ok();
        self.0
            .cluster
            .keyring()
            .ok_or_else(|| Error::unavailable("this gateway has not reached a majority of the zones yet; try again"))
    }
}

impl Gateway {
    /// The caller's key, unless the cluster has none.
    pub fn key_id(&self) -> Option<&str> {
        self.caller.key_id.as_deref()
    }

    pub(crate) fn operation(&self) -> &'static str {
        self.caller.rule.operation
    }

    pub fn request_id(&self) -> RequestId {
        self.caller.channel.request
    }

    /// For a caller that marks its retries, which then repeat no change to the catalogue.
    #[must_use]
    pub fn attempting(mut self, invocation: Option<Invocation>) -> Self {
        self.caller.invocation = invocation;
        self
    }

    /// For an operation on a registered consumer, whose own policy then counts too.
    #[must_use]
    pub fn about_consumer(&self, name: &str) -> Self {
        Self { shared: self.shared.clone(), caller: Caller { consumer: Some(name.into()), ..self.caller.clone() } }
    }

    /// For the steps of an operation that its caller has been authorised for.
    pub(crate) fn as_server(&self, operation: &str) -> Result<Self> {
        let mut server = Entrance(self.shared.clone()).admit_server(operation)?;
        server.caller.channel.request = self.request_id();
        Ok(server)
    }

    /// The same caller, judged by another operation's rule.
    pub(crate) fn admitted_for(&self, operation: &str) -> Result<Self> {
        Ok(Self { shared: self.shared.clone(), caller: Caller { rule: rule_of(operation)?, ..self.caller.clone() } })
    }

    /// Checks the caller's operation against the keys as they are now. `does` is what the method is
    /// about to do, so that a door cannot, by mistake, do more than the operation's rule covers.
    pub(crate) fn authorise(&self, does: Option<Right>, subject: Subject<'_>) -> Result<()> {
        let rule = self.caller.rule;
        if does.is_some() && does != rule.need.right() && rule.need.right() != Some(Right::Admin) {
            return Err(Error::new(ErrorKind::PermissionDenied, format!("{} does not cover that", rule.operation)));
        }
        self.with_key(|key| access::authorise(key, rule, subject)).and_then(|decided| decided.unwrap_or(Ok(())))
    }

    pub(crate) fn authorise_on(&self, does: Option<Right>, stream: &Stream) -> Result<()> {
        self.authorise(does, Subject::Stream(stream, self.caller.consumer.as_deref()))
    }

    /// Whether the caller could read the stream's records, whatever it was admitted for.
    pub(crate) fn may_read(&self, stream: &Stream) -> bool {
        self.may("GetRecords", Subject::Stream(stream, None))
    }

    pub(crate) fn may_read_name(&self, name: &str) -> bool {
        self.may("GetRecords", Subject::Name(name))
    }

    pub(crate) fn may(&self, operation: &str, subject: Subject<'_>) -> bool {
        let allows =
            |key: &AccessKey| Rule::of(operation).is_some_and(|rule| access::authorise(key, rule, subject).is_ok());
        self.with_key(allows).is_ok_and(|allowed| allowed.unwrap_or(true))
    }

    /// Whether the caller could administer the stream, whatever it was admitted for.
    pub(crate) fn is_admin_of(&self, stream: &Stream) -> bool {
        self.with_key(|key| key.has(Some(Right::Admin), &stream.name)).is_ok_and(|has| has.unwrap_or(true))
    }

    /// Whether the caller has `admin:*`, whatever it was admitted for.
    pub(crate) fn is_cluster_admin(&self) -> bool {
        self.with_key(|key| key.has_on_all(Right::Admin)).is_ok_and(|has| has.unwrap_or(true))
    }

    /// A stream that takes reads and writes and that the caller may use, perhaps as it was a while
    /// ago. Nodes refuse a stale description, and with it a stale policy.
    pub(crate) async fn cached_routes(&self, does: Right, name: &str, deadline: Instant) -> Result<Arc<Routes>> {
        match self.shared.directory.cached(name) {
            Some(routes) if self.authorise_on(Some(does), &routes.stream).is_ok() => Ok(routes),
            _ => Box::pin(self.current_routes(does, name, deadline)).await,
        }
    }

    /// The same, as of now.
    pub(crate) async fn current_routes(&self, does: Right, name: &str, deadline: Instant) -> Result<Arc<Routes>> {
        let routes = self.look_up(Some(does), name, deadline).await?;
        if routes.stream.deleting { Err(Error::stream_not_found(name)) } else { Ok(routes) }
    }

    /// The stream as of now, even if it is being deleted. Only a caller with rights on the name learns that it is free.
    pub(crate) async fn look_up(&self, does: Option<Right>, name: &str, deadline: Instant) -> Result<Arc<Routes>> {
        let found = self.shared.directory.look_up(name, deadline).await;
        match &found {
            Ok(routes) => self.authorise_on(does, &routes.stream)?,
            Err(error) if error.kind == ErrorKind::NotFound => self.authorise(does, Subject::Name(name))?,
            Err(_) => {}
        }
        found
    }

    /// Resolves when the caller's key is revoked, or when a keyless caller's cluster gets its first key.
    pub(crate) async fn revoked(&self) -> Error {
        let mut keyrings = self.shared.cluster.watch_keyring();
        loop {
            if let Err(error) = self.with_key(|_| ()) {
                return error;
            }
            let _ = keyrings.changed().await;
        }
    }

    /// `None` for the server, and for a caller of a cluster that is still keyless.
    fn with_key<T>(&self, look: impl FnOnce(&AccessKey) -> T) -> Result<Option<T>> {
        if self.caller.is_server {
            return Ok(None);
        }
        let keyring = self.shared.cluster.keyring().ok_or_else(needs_key)?;
        match self.key_id() {
            Some(id) => keyring.keys.get(id).map(look).map(Some).ok_or_else(unknown_key),
            None if keyring.is_keyless() => Ok(None),
            None => Err(needs_key()),
        }
    }
}

pub fn new_request_id() -> RequestId {
    RequestId(fastrand::u128(..).to_le_bytes())
}

fn rule_of(operation: &str) -> Result<&'static Rule> {
    Rule::of(operation).ok_or_else(|| Error::new(ErrorKind::PermissionDenied, "that operation has no access rule"))
}

fn unauthenticated(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::Unauthenticated, message)
}

fn needs_key() -> Error {
    unauthenticated("this cluster needs an access key, and the request has none")
}

fn unknown_key() -> Error {
    unauthenticated("the access key is unknown, or has been revoked")
}

fn wrong_secret() -> Error {
    unauthenticated("the secret does not match the access key")
}
