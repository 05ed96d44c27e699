//! The one HTTP client, and TLS. It follows no redirect and uses no proxy.

use std::error::Error as StdError;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{Request, Response, header};
use http_body_util::{BodyExt, Limited};
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use object_store::client::HttpRequestBody;
use rustls::{ClientConfig, RootCertStore};
use tristream_model::limits::MIB;
use tristream_model::pipeline::Url;
use tristream_model::{Error, ErrorKind, Result};

use crate::engine::Setback;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const KEEPALIVE: Duration = Duration::from_secs(30);
/// Below the time after which common servers close an idle connection, which could cross a request.
const IDLE_TIMEOUT: Duration = Duration::from_secs(4);
const MAX_REPLY_BYTES: usize = 16 * MIB;
const EXCERPT_BYTES: usize = 300;

#[derive(Debug, Clone)]
pub(super) struct Web {
    client: Client<HttpsConnector<HttpConnector>, HttpRequestBody>,
    tls: Arc<ClientConfig>,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum WebError {
    #[error("cannot be reached: {0}")]
    NotSent(String),
    #[error("gave no answer: {0}")]
    NoAnswer(String),
}

impl Web {
    /// It trusts the system's certificates, or those of `SSL_CERT_FILE`.
    pub fn new() -> Result<Self> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        let tls = ClientConfig::builder_with_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()))
            .with_safe_default_protocol_versions()
            .map_err(|error| Error::new(ErrorKind::Internal, error.to_string()))?
            .with_root_certificates(roots)
            .with_no_client_auth();
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        tcp.set_keepalive(Some(KEEPALIVE));
        tcp.set_connect_timeout(Some(CONNECT_TIMEOUT));
        let connector = HttpsConnectorBuilder::new()
            .with_tls_config(tls.clone())
            .https_or_http()
            .enable_http1()
            .wrap_connector(tcp);
        let client = Client::builder(TokioExecutor::new())
            .pool_timer(TokioTimer::new())
            .pool_idle_timeout(IDLE_TIMEOUT)
            .build(connector);
        Ok(Self { client, tls: Arc::new(tls) })
    }

    pub async fn send(&self, request: Request<HttpRequestBody>, limit: Duration) -> Result<Response<Bytes>, WebError> {
        let exchange = async {
            let response = self.client.request(request).await.map_err(|error| match error.is_connect() {
                true => WebError::NotSent(root_cause(&error)),
                false => WebError::NoAnswer(root_cause(&error)),
            })?;
            let (head, body) = response.into_parts();
            let body = Limited::new(body, MAX_REPLY_BYTES).collect().await;
            Ok(Response::from_parts(head, body.map_err(|error| WebError::NoAnswer(root_cause(&*error)))?.to_bytes()))
        };
        let silence = |_| Err(WebError::NoAnswer(format!("{} s have passed", limit.as_secs())));
        tokio::time::timeout(limit, exchange).await.unwrap_or_else(silence)
    }
}

/// A server that the operator allows.
#[derive(Clone)]
pub(crate) struct Host {
    pub(super) web: Web,
    pub(super) url: Url,
}

impl Host {
    pub(super) fn new(web: Web, url: Url) -> Self {
        Self { web, url }
    }

    pub fn url(&self) -> &Url {
        &self.url
    }

    pub fn tls(&self) -> tokio_rustls::TlsConnector {
        self.web.tls.clone().into()
    }

    /// `path` is empty, or follows the URL's own. The content is JSON unless `headers` say otherwise.
    pub fn request(
        &self,
        path: &str,
        headers: &[(&str, &str)],
        body: Bytes,
    ) -> Result<Request<HttpRequestBody>, WebError> {
        let url = if path.is_empty() { self.url.clone() } else { self.url.join(path) };
        let mut request = Request::post(url.to_string());
        if headers.iter().all(|(name, _)| *name != header::CONTENT_TYPE) {
            request = request.header(header::CONTENT_TYPE, "application/json");
        }
        if let Some(login) = &self.url.login {
            let login: Vec<u8> = percent_encoding::percent_decode_str(login.reveal()).collect();
            let basic = format!("Basic {}", base64_simd::STANDARD.encode_to_string(login));
            request = request.header(header::AUTHORIZATION, basic);
        }
        let request = headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
        request.body(body.into()).map_err(|error| WebError::NotSent(error.to_string()))
    }

    pub async fn post(
        &self,
        path: &str,
        headers: &[(&str, &str)],
        body: Bytes,
        limit: Duration,
    ) -> Result<Response<Bytes>, WebError> {
        self.web.send(self.request(path, headers, body)?, limit).await
    }

    pub fn down(&self, why: impl std::fmt::Display) -> Setback {
        Setback::Down(format!("{self} {why}"))
    }
}

/// Without the path, which may hold a token.
impl std::fmt::Display for Host {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}:{}", self.url.host, self.url.port)
    }
}

/// An answer that was not the one hoped for, in short.
pub(crate) fn excerpt(response: &Response<Bytes>) -> String {
    let body = String::from_utf8_lossy(&response.body()[..response.body().len().min(EXCERPT_BYTES)]);
    format!("answered {}: {}", response.status().as_u16(), body.trim())
}

pub(crate) fn root_cause(error: &(dyn StdError + 'static)) -> String {
    std::iter::successors(Some(error), |error| (*error).source()).last().unwrap_or(error).to_string()
}
