//! A cluster with everything that `tristream init` makes: TLS, keys and a master key.

use std::fs;
use std::io;
use std::net::SocketAddr;
use std::ops::{Deref, DerefMut};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tristream_client::{Client, Credentials};

use super::{Cluster, Finished, in_time, run};

/// Its own methods speak TLS; those of the [`Cluster`] within do not.
pub struct Secured(Cluster);

impl Deref for Secured {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.0
    }
}

impl DerefMut for Secured {
    fn deref_mut(&mut self) -> &mut Cluster {
        &mut self.0
    }
}

impl Secured {
    pub async fn started(zones: usize) -> Self {
        let mut cluster = Self::unstarted(zones).await;
        cluster.start_all().await;
        cluster
    }

    pub async fn unstarted(zones: usize) -> Self {
        let mut cluster = Self(Cluster::unstarted(zones, "").await);
        cluster.run("init secrets --host streams.test").await.assert_succeeded();
        cluster.use_secrets("secrets");
        cluster
    }

    /// Servers that are launched from now on get this folder.
    pub fn use_secrets(&mut self, folder: &str) {
        let path = self.folder().join(folder);
        self.environment.insert("TRISTREAM_SECRETS_DIR", path.into());
    }

    pub fn secret_path(&self, name: &str) -> PathBuf {
        self.folder().join("secrets").join(name)
    }

    pub fn secret(&self, name: &str) -> String {
        fs::read_to_string(self.secret_path(name)).unwrap().trim().to_owned()
    }

    pub fn url(&self, server: usize) -> String {
        format!("https://{}", self.ports.client(server))
    }

    pub async fn admin(&self, server: usize) -> Client {
        self.client_with(server, &self.secret("admin.key")).await
    }

    /// An empty key is none.
    pub async fn client_with(&self, server: usize, key: &str) -> Client {
        let trusting = Credentials::default().with_ca(self.secret("ca.pem"));
        let credentials = if key.is_empty() { trusting } else { trusting.with_key(key).unwrap() };
        Client::connect_with([self.url(server)], &credentials).await.unwrap()
    }

    /// As `ID:SECRET`.
    pub async fn new_key(&self, grants: &str) -> String {
        let grants = grants.split_whitespace().map(String::from).collect();
        let key = self.admin(0).await.create_key("", grants).await.unwrap();
        format!("{}:{}", key.id, key.secret)
    }

    pub async fn revoke(&self, key: &str) {
        self.admin(0).await.revoke_key(key.split_once(':').unwrap().0).await.unwrap();
    }

    pub async fn run_with(&self, key: &str, line: &str) -> Finished {
        let mut command = self.command(line);
        command.envs([("TRISTREAM_ENDPOINT", &*self.url(0)), ("TRISTREAM_ACCESS_KEY", key)]);
        run(command.env("TRISTREAM_CA_FILE", self.secret_path("ca.pem")), b"line\n").await
    }

    /// Trusts the cluster's CA, shows no certificate, and offers no ALPN.
    pub async fn tls(&self, address: SocketAddr, name: &'static str) -> io::Result<TlsStream<TcpStream>> {
        let mut roots = RootCertStore::empty();
        roots.add(CertificateDer::from_pem_file(self.secret_path("ca.pem")).unwrap()).unwrap();
        let builder = ClientConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into());
        let config =
            builder.with_safe_default_protocol_versions().unwrap().with_root_certificates(roots).with_no_client_auth();
        TlsConnector::from(Arc::new(config)).connect(name.try_into().unwrap(), TcpStream::connect(address).await?).await
    }
}

/// Sends a request with no body, and returns the status and the whole response.
pub async fn http_exchange(mut socket: impl AsyncRead + AsyncWrite + Unpin, head: &str) -> (u16, String) {
    socket.write_all(format!("{head}\r\nConnection: close\r\n\r\n").as_bytes()).await.unwrap();
    let mut response = String::new();
    in_time("the response ends", socket.read_to_string(&mut response)).await.unwrap();
    (response.split(' ').nth(1).unwrap().parse().unwrap(), response)
}

pub fn files_under(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    paths.flat_map(|path| if path.is_dir() { files_under(&path) } else { vec![path] }).collect()
}
