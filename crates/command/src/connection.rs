//! The flags that every client command takes.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Context;
use clap::Args;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpStream, ToSocketAddrs};
use tristream_client::{Client, Credentials};

#[derive(Args)]
#[command(next_help_heading = "Connection")]
pub struct Connection {
    /// Gateways to use; the next takes over when one fails
    #[arg(long, global = true, env = "TRISTREAM_ENDPOINT", value_name = "URL[,URL...]", value_delimiter = ',')]
    #[arg(default_value = DEFAULT_ENDPOINT)]
    endpoint: Vec<String>,

    /// How long to keep trying while the cluster is out of reach
    #[arg(long, global = true, env = "TRISTREAM_PATIENCE", value_name = "DURATION", default_value = "60s")]
    #[arg(value_parser = humantime::parse_duration)]
    patience: Duration,

    /// A file that holds an access key as ID:SECRET; or set TRISTREAM_ACCESS_KEY to the same
    #[arg(long, global = true, env = "TRISTREAM_ACCESS_KEY_FILE", value_name = "FILE")]
    access_key_file: Option<PathBuf>,

    /// The CA certificate to trust for https endpoints, in place of the system's
    #[arg(long, global = true, env = "TRISTREAM_CA_FILE", value_name = "FILE")]
    ca_file: Option<PathBuf>,
}

pub const DEFAULT_ENDPOINT: &str = "http://127.0.0.1:4567";

pub const ADMIN_KEY_VARIABLE: &str = "TRISTREAM_ADMIN_KEY";
/// A variable and no flag, because every user of a machine can read a process's flags.
const KEY_VARIABLE: &str = "TRISTREAM_ACCESS_KEY";

impl Connection {
    pub async fn connect(&self) -> anyhow::Result<Client> {
        self.connect_from(0).await
    }

    /// Begins with the endpoint of that number, counted round.
    pub async fn connect_from(&self, first: usize) -> anyhow::Result<Client> {
        let endpoints = self.endpoint.iter().cycle().skip(first).take(self.endpoint.len());
        let mut credentials = Credentials::default();
        let in_variable = |name| Some((name, std::env::var(name).ok().filter(|key| !key.is_empty())?));
        if let Some(path) = &self.access_key_file {
            credentials = credentials.with_key(&read_secret(path)?).with_context(|| path.display().to_string())?;
        } else if let Some((name, key)) = in_variable(KEY_VARIABLE).or_else(|| in_variable(ADMIN_KEY_VARIABLE)) {
            credentials = credentials.with_key(&key).context(name)?;
        }
        if let Some(path) = &self.ca_file {
            credentials = credentials.with_ca(read_secret(path)?);
        }
        Ok(Client::connect_with(endpoints, &credentials).await?.with_patience(self.patience))
    }
}

pub fn read_secret(path: &Path) -> anyhow::Result<String> {
    let text = std::fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?;
    Ok(text.trim_start_matches('\u{feff}').trim().to_owned())
}

/// Asks `/readyz`, which needs neither a key nor TLS.
pub async fn is_ready(address: impl ToSocketAddrs) -> std::io::Result<bool> {
    let asking = async {
        let mut socket = TcpStream::connect(address).await?;
        socket.write_all(b"GET /readyz HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n").await?;
        let mut status = [0; 12];
        socket.read_exact(&mut status).await?;
        Ok(status.ends_with(b" 200"))
    };
    tokio::time::timeout(Duration::from_secs(2), asking).await?
}
