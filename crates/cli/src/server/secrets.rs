//! Finds a server's keys and certificates, and refuses to put it on a network without them.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use clap::{Args, ValueEnum};
use hex::FromHex;
use tristream_model::access::AccessKey;
use tristream_node::MasterKey;

use crate::connection::{ADMIN_KEY_VARIABLE, read_secret};

/// The files of a secrets folder, as `tristream init` writes them.
pub mod file {
    pub const CA_CERTIFICATE: &str = "ca.pem";
    pub const SERVER_CERTIFICATE: &str = "server.pem";
    pub const SERVER_KEY: &str = "server.key";
    pub const PEER_CERTIFICATE: &str = "peer.pem";
    pub const PEER_KEY: &str = "peer.key";
    pub const ADMIN_KEY: &str = "admin.key";
    pub const MASTER_KEY: &str = "master.key";
}

const HOW_TO_MAKE_THEM: &str = "run `tristream init DIR`, and start with --secrets-dir DIR";

#[derive(Debug, Clone, Args)]
#[command(next_help_heading = "Security")]
pub struct SecurityArgs {
    /// A folder from `tristream init`, with the certificates, the first admin key and the master key
    ///
    /// The first admin key can also be given as TRISTREAM_ADMIN_KEY=ID:SECRET.
    #[arg(long, env = "TRISTREAM_SECRETS_DIR", value_name = "DIR")]
    secrets_dir: Option<PathBuf>,
    /// The client port's certificate chain (PEM), in place of the folder's
    #[arg(long, env = "TRISTREAM_TLS_CERT", value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// Its private key (PEM)
    #[arg(long, env = "TRISTREAM_TLS_KEY", value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// Serve clients without TLS, and say why
    #[arg(long, env = "TRISTREAM_NO_TLS", value_name = "WHY", conflicts_with = "tls_cert")]
    pub no_tls: Option<NoTls>,
}

#[derive(Debug, Clone, Copy, PartialEq, ValueEnum)]
pub enum NoTls {
    /// TLS ends at a proxy in front, and the way from there is private
    Proxy,
    /// Records may cross the network in the clear; secrets still do not
    Unwanted,
}

#[derive(Debug, Clone)]
pub struct Certificate {
    pub chain: PathBuf,
    pub key: PathBuf,
}

#[derive(Debug, Clone)]
pub struct PeerFiles {
    pub authority: PathBuf,
    pub own: Certificate,
}

impl SecurityArgs {
    /// `None` if the client port has no TLS, which is refused unless it is safe or was asked for.
    pub fn client_certificate(&self, listen: SocketAddr) -> Result<Option<Certificate>> {
        let given = self.tls_cert.clone().zip(self.tls_key.clone()).map(|(chain, key)| Certificate { chain, key });
        let certificate =
            given.or(self.certificate(file::SERVER_CERTIFICATE, file::SERVER_KEY)?).filter(|_| self.no_tls.is_none());
        ensure!(
            certificate.is_some() || self.no_tls.is_some() || listen.ip().is_loopback(),
            "--listen {listen} is not a loopback address, so it needs access keys and TLS: {HOW_TO_MAKE_THEM}; \
             or set {ADMIN_KEY_VARIABLE}=ID:SECRET and say --no-tls proxy or --no-tls unwanted"
        );
        Ok(certificate)
    }

    /// `None` if peers are not authenticated, which is refused unless `listen` is on loopback.
    pub fn peer_files(&self, listen: Option<SocketAddr>) -> Result<Option<PeerFiles>> {
        let files = self.certificate(file::PEER_CERTIFICATE, file::PEER_KEY)?.zip(self.secrets_dir.as_ref());
        if let Some(listen) = listen.filter(|listen| files.is_none() && !listen.ip().is_loopback()) {
            bail!(
                "--peer-listen {listen} is not a loopback address, so nodes must authenticate each other: {HOW_TO_MAKE_THEM}"
            );
        }
        Ok(files.map(|(own, dir)| PeerFiles { authority: dir.join(file::CA_CERTIFICATE), own }))
    }

    pub fn admin_key(&self) -> Result<Option<AccessKey>> {
        if let Some(text) = std::env::var_os(ADMIN_KEY_VARIABLE).filter(|text| !text.is_empty()) {
            return AccessKey::parse_admin(&text.to_string_lossy()).map(Some).context(ADMIN_KEY_VARIABLE);
        }
        let parse =
            |path: PathBuf| AccessKey::parse_admin(&read_secret(&path)?).with_context(|| path.display().to_string());
        self.in_folder(file::ADMIN_KEY)?.map(parse).transpose()
    }

    pub fn master_key(&self, given: Option<PathBuf>, data_dir: &Path) -> Result<Option<MasterKey>> {
        let Some(path) = given.or(self.in_folder(file::MASTER_KEY)?) else { return Ok(None) };
        let (text, shown) = (read_secret(&path)?, path.display());
        let beside_the_data =
            path.canonicalize().ok().zip(data_dir.canonicalize().ok()).is_some_and(|(key, data)| key.starts_with(data));
        ensure!(
            !beside_the_data,
            "the master key {shown} lies in the data folder, where it would protect nothing; move it elsewhere"
        );
        let bytes =
            <[u8; 32]>::from_hex(text).ok().with_context(|| format!("the master key {shown} must be 64 hex digits"))?;
        Ok(Some(MasterKey::new(&bytes)))
    }

    fn certificate(&self, chain: &str, key: &str) -> Result<Option<Certificate>> {
        Ok(self.in_folder(chain)?.map(|chain| Certificate { key: chain.with_file_name(key), chain }))
    }

    fn in_folder(&self, name: &str) -> Result<Option<PathBuf>> {
        let Some(dir) = &self.secrets_dir else { return Ok(None) };
        std::fs::read_dir(dir)
            .with_context(|| format!("cannot read --secrets-dir {}; `tristream init` makes one", dir.display()))?;
        Ok(Some(dir.join(name)).filter(|path| path.exists()))
    }
}

pub fn missing_keys(listen: SocketAddr) -> anyhow::Error {
    anyhow::anyhow!(
        "{listen} is not a loopback address, and the cluster has no access keys: set {ADMIN_KEY_VARIABLE}=ID:SECRET, or {HOW_TO_MAKE_THEM}"
    )
}
