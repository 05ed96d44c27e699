//! The flags that every client command takes.

use std::time::Duration;

use clap::Args;
use tristream_client::Client;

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
}

pub const DEFAULT_ENDPOINT: &str = "http://127.0.0.1:4567";

impl Connection {
    pub async fn connect(&self) -> tristream_client::Result<Client> {
        Ok(Client::connect(&self.endpoint).await?.with_patience(self.patience))
    }
}
