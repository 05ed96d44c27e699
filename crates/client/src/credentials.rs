//! How a client proves who it is, and whom it trusts.

use std::time::{SystemTime, UNIX_EPOCH};

use hyper_util::rt::TokioIo;
use tokio::io::BufReader;
use tokio::net::TcpStream;
use tonic::metadata::MetadataValue;
use tonic::service::Interceptor;
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint, Uri};
use tonic::{Request, Status};
use tristream_model::access::{AccessKey, Secret};
use tristream_model::{Error, Result};
use tristream_proto::token;

/// TLS works in records of 16 KiB. This keeps it from making a system call for each.
const READ_AHEAD_BYTES: usize = 128 << 10;

#[derive(Debug, Clone, Default)]
pub struct Credentials {
    key: Option<(String, Secret)>,
    ca_pem: Option<String>,
}

impl Credentials {
    /// Signs each call with an access key, given as `ID:SECRET`. The secret itself is never sent.
    pub fn with_key(self, id_and_secret: &str) -> Result<Self> {
        let AccessKey { id, secret, .. } = AccessKey::parse_admin(id_and_secret)?;
        Ok(Self { key: Some((id, secret)), ..self })
    }

    /// For `https` endpoints: trusts these CA certificates in place of the system's.
    #[must_use]
    pub fn with_ca(self, pem: impl Into<String>) -> Self {
        Self { ca_pem: Some(pem.into()), ..self }
    }

    pub(crate) fn secure(&self, endpoint: Endpoint) -> Result<Endpoint> {
        if !uses_tls(&endpoint) {
            return Ok(endpoint);
        }
        let config = match &self.ca_pem {
            Some(pem) => ClientTlsConfig::new().ca_certificate(Certificate::from_pem(pem)),
            None => ClientTlsConfig::new().with_native_roots(),
        };
        endpoint.tls_config(config).map_err(|error| {
            let cause = std::error::Error::source(&error).map_or_else(|| error.to_string(), ToString::to_string);
            Error::invalid(format!("cannot set up TLS with these CA certificates: {cause}"))
        })
    }
}

impl Interceptor for Credentials {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        let metadata = request.metadata_mut();
        metadata.insert("tristream-client", MetadataValue::from_static(concat!("rust/", env!("CARGO_PKG_VERSION"))));
        if let Some((id, secret)) = &self.key {
            let now_ms = SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_millis() as u64);
            metadata.insert(
                "authorization",
                token::sign(id, secret, now_ms).parse().map_err(|_| Status::internal("bad key id"))?,
            );
        }
        Ok(request)
    }
}

fn uses_tls(endpoint: &Endpoint) -> bool {
    endpoint.uri().scheme_str() == Some("https")
}

pub(crate) fn channel(endpoint: &Endpoint) -> Channel {
    if !uses_tls(endpoint) {
        return endpoint.connect_lazy();
    }
    endpoint.connect_with_connector_lazy(tower::service_fn(async |uri: Uri| {
        let host = uri.host().unwrap_or_default().trim_matches(['[', ']']);
        let socket = TcpStream::connect((host, uri.port_u16().unwrap_or(443))).await?;
        socket.set_nodelay(true)?;
        std::io::Result::Ok(TokioIo::new(BufReader::with_capacity(READ_AHEAD_BYTES, socket)))
    }))
}
