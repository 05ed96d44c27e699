//! TLS on the client port and mutual TLS between nodes, with certificates that reload.

use std::io;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt};
use parking_lot::Mutex;
use rustls::crypto::{CryptoProvider, aws_lc_rs};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::server::WebPkiClientVerifier;
use rustls::{CipherSuite, ClientConfig, RootCertStore, ServerConfig};
use tokio::io::BufReader;
use tokio::sync::watch;
use tokio_rustls::{TlsAcceptor, TlsConnector};
use tristream_node::{Incoming, Network, Socket, Tcp};

use super::secrets::{Certificate, PeerFiles};

/// The name in every node's peer certificate. Nodes are told apart by their ids, so addresses can change.
pub const PEER_NAME: &str = "peer.tristream.invalid";
const RELOAD_EVERY: Duration = Duration::from_secs(1);
const WARN_EVERY: Duration = Duration::from_secs(30);
/// rustls works in records of 16 KiB. These keep it from making a system call for each.
const READ_AHEAD_BYTES: usize = 128 << 10;
const WRITE_AHEAD_BYTES: usize = 512 << 10;

#[derive(Clone)]
pub struct Acceptor(watch::Receiver<Arc<ServerConfig>>);

impl Acceptor {
    /// ALPN is offered but not required: older Java clients begin HTTP/2 without it.
    pub fn for_clients(certificate: Certificate) -> Result<Self> {
        let files = vec![certificate.chain.clone(), certificate.key.clone()];
        let build = move || {
            let (chain, key) = load(&certificate)?;
            let builder = ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
            let mut config =
                builder.with_no_client_auth().with_single_cert(chain, key).with_context(|| mismatch(&certificate))?;
            (config.alpn_protocols, config.ignore_client_order) = (vec![b"h2".to_vec(), b"http/1.1".to_vec()], true);
            Ok(config)
        };
        reloading(files, build).map(Self)
    }

    pub async fn accept(&self, socket: impl Socket + 'static) -> io::Result<Box<dyn Socket>> {
        let (acceptor, socket) =
            (TlsAcceptor::from(self.0.borrow().clone()), BufReader::with_capacity(READ_AHEAD_BYTES, socket));
        Ok(Box::new(
            acceptor.accept_with(socket, |connection| connection.set_buffer_limit(Some(WRITE_AHEAD_BYTES))).await?,
        ))
    }
}

/// Lets in only peers whose certificates come from the cluster's CA.
pub fn authenticate_incoming(incoming: Incoming, files: PeerFiles) -> Result<Incoming> {
    let acceptor = Acceptor(reloading(peer_paths(&files), move || {
        let (chain, key) = load(&files.own)?;
        let verifier = WebPkiClientVerifier::builder_with_provider(roots(&files)?, provider()).build()?;
        let builder =
            ServerConfig::builder_with_provider(provider()).with_protocol_versions(&[&rustls::version::TLS13])?;
        builder.with_client_cert_verifier(verifier).with_single_cert(chain, key).with_context(|| mismatch(&files.own))
    })?);
    let secure = move |socket: BoxFuture<'static, io::Result<Box<dyn Socket>>>| {
        let acceptor = acceptor.clone();
        async move { acceptor.accept(socket.await?).await }.boxed()
    };
    Ok(incoming.map(secure).boxed())
}

/// The way to the peers: mutual TLS, or without `files` plain TCP that never leaves this machine.
pub fn peer_network(files: Option<PeerFiles>) -> Result<Arc<dyn Network>> {
    let Some(files) = files else { return Ok(Arc::new(LoopbackOnly)) };
    let config = reloading(peer_paths(&files), move || {
        let (chain, key) = load(&files.own)?;
        let builder =
            ClientConfig::builder_with_provider(provider()).with_protocol_versions(&[&rustls::version::TLS13])?;
        builder
            .with_root_certificates(roots(&files)?)
            .with_client_auth_cert(chain, key)
            .with_context(|| mismatch(&files.own))
    })?;
    Ok(Arc::new(MutualTls { config, warned_at: Mutex::default() }))
}

struct MutualTls {
    config: watch::Receiver<Arc<ClientConfig>>,
    warned_at: Mutex<Option<Instant>>,
}

impl MutualTls {
    /// A peer with a foreign or expired certificate would otherwise look just like one that is down.
    fn explain(&self, address: &str, error: &io::Error) {
        let mut warned_at = self.warned_at.lock();
        if error.kind() == io::ErrorKind::InvalidData && warned_at.is_none_or(|at| at.elapsed() >= WARN_EVERY) {
            *warned_at = Some(Instant::now());
            tracing::warn!(address, %error, "TLS with a peer failed; all nodes need current certificates from one CA");
        }
    }
}

impl Network for MutualTls {
    fn connect<'a>(&'a self, address: &'a str) -> BoxFuture<'a, io::Result<Box<dyn Socket>>> {
        async move {
            let socket = BufReader::with_capacity(READ_AHEAD_BYTES, Tcp.connect(address).await?);
            let (connector, name) = (
                TlsConnector::from(self.config.borrow().clone()),
                ServerName::try_from(PEER_NAME).map_err(io::Error::other)?,
            );
            let connecting =
                connector.connect_with(name, socket, |connection| connection.set_buffer_limit(Some(WRITE_AHEAD_BYTES)));
            Ok(Box::new(connecting.await.inspect_err(|error| self.explain(address, error))?) as Box<dyn Socket>)
        }
        .boxed()
    }
}

struct LoopbackOnly;

impl Network for LoopbackOnly {
    fn connect<'a>(&'a self, address: &'a str) -> BoxFuture<'a, io::Result<Box<dyn Socket>>> {
        async move {
            let local = tokio::net::lookup_host(address)
                .await?
                .filter(|found| found.ip().is_loopback())
                .min_by_key(SocketAddr::is_ipv6);
            let local = local
                .ok_or_else(|| io::Error::other("it is not on loopback, and this process has no peer certificate"))?;
            Tcp.connect(&local.to_string()).await
        }
        .boxed()
    }
}

/// Builds a configuration now, and again whenever one of `files` changes. New connections use the newest good one.
fn reloading<T: Send + Sync + 'static>(
    files: Vec<PathBuf>,
    build: impl Fn() -> Result<T> + Send + 'static,
) -> Result<watch::Receiver<Arc<T>>> {
    let contents = move || files.iter().map(|path| std::fs::read(path).ok()).collect::<Vec<_>>();
    let mut loaded = contents();
    let (sender, receiver) = watch::channel(Arc::new(build()?));
    std::thread::Builder::new().name("certificates".into()).spawn(move || {
        while !sender.is_closed() {
            std::thread::sleep(RELOAD_EVERY);
            let now = contents();
            if std::mem::replace(&mut loaded, now) != loaded {
                match build().map(|config| sender.send_replace(Arc::new(config))) {
                    Ok(_) => tracing::info!("reloaded the certificates"),
                    Err(error) => tracing::warn!(error = format!("{error:#}"), "keeping the old certificates"),
                }
            }
        }
    })?;
    Ok(receiver)
}

/// AES-128 first: it is as safe as any browser's choice, and the quickest.
fn provider() -> Arc<CryptoProvider> {
    let mut provider = aws_lc_rs::default_provider();
    provider.cipher_suites.sort_by_key(|suite| suite.suite() != CipherSuite::TLS13_AES_128_GCM_SHA256);
    Arc::new(provider)
}

fn peer_paths(files: &PeerFiles) -> Vec<PathBuf> {
    vec![files.authority.clone(), files.own.chain.clone(), files.own.key.clone()]
}

fn load(certificate: &Certificate) -> Result<(Vec<CertificateDer<'static>>, PrivateKeyDer<'static>)> {
    // The parser's own error may quote the file.
    let key = PrivateKeyDer::from_pem_slice(&read_pem(&certificate.key)?).ok();
    let key =
        key.with_context(|| format!("{} holds no unencrypted private key in PEM form", certificate.key.display()))?;
    Ok((certificates(&certificate.chain)?, key))
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let found = CertificateDer::pem_slice_iter(&read_pem(path)?).collect::<Result<Vec<_>, _>>().unwrap_or_default();
    ensure!(!found.is_empty(), "{} holds no certificate in PEM form", path.display());
    Ok(found)
}

fn read_pem(path: &Path) -> Result<Vec<u8>> {
    crate::connection::read_secret(path).map(String::into_bytes)
}

fn roots(files: &PeerFiles) -> Result<Arc<RootCertStore>> {
    let mut roots = RootCertStore::empty();
    certificates(&files.authority)?.into_iter().try_for_each(|certificate| roots.add(certificate))?;
    Ok(Arc::new(roots))
}

fn mismatch(certificate: &Certificate) -> String {
    format!("{} does not go with {}", certificate.key.display(), certificate.chain.display())
}
