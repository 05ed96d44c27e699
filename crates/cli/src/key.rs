//! `tristream key`.

use clap::Subcommand;
use serde_json::{Value, json};
use tristream_client::v1::AccessKey;
use tristream_model::access::Grant;

use crate::family::Family;
use crate::output::{self, note, print, print_json};
use crate::units::show_time;

const EXAMPLES: &str = "\
A grant is read, write or admin, a colon, and a stream name in which * stands for anything.
The same key serves this command, gRPC and AWS's clients.

Examples:
  tristream key create 'admin:*' --label operators     # the first key ends keyless use
  tristream key create 'write:logs-*' read:orders
  tristream key list
  tristream key revoke TS0123456789ABCDEF01";

pub type KeyArgs = Family<Command>;

#[derive(Subcommand)]
#[command(after_help = EXAMPLES)]
pub enum Command {
    /// Make a key and print it as ID:SECRET; the secret is never shown again
    Create {
        /// With none, the key can do only what resource policies allow it
        #[arg(value_name = "GRANT")]
        grants: Vec<Grant>,
        /// A note on whose key it is
        #[arg(long, default_value = "")]
        label: String,
    },
    /// List the keys, without their secrets
    List,
    /// Revoke a key, and end its open calls
    Revoke { id: String },
}

pub async fn run(KeyArgs { command, json, connection }: KeyArgs) -> anyhow::Result<()> {
    let client = connection.connect().await?;
    match command {
        Command::Create { grants, label } => {
            let key = client.create_key(&label, grants.iter().map(ToString::to_string).collect()).await?;
            if json {
                let mut created = key_json(&key);
                created["secret"] = key.secret.into();
                return print_json(&created);
            }
            note("Keep this key: its secret is not shown again. Give it to commands as TRISTREAM_ACCESS_KEY.");
            print(format_args!("{}:{}", key.id, key.secret))
        }
        Command::List if json => print_json(&client.list_keys().await?.iter().map(key_json).collect::<Vec<_>>()),
        Command::List => {
            let row = |key: AccessKey| vec![key.id, key.grants.join(" "), show_time(key.created_ms), key.label];
            print(output::table(&["ID", "GRANTS", "CREATED", "LABEL"], client.list_keys().await?.into_iter().map(row)))
        }
        Command::Revoke { id } => {
            client.revoke_key(&id).await?;
            if json {
                print_json(&json!({ "id": id, "revoked": true }))
            } else {
                print(format_args!("Revoked key {id}."))
            }
        }
    }
}

fn key_json(key: &AccessKey) -> Value {
    json!({ "id": key.id, "label": key.label, "grants": key.grants, "created_ms": key.created_ms })
}
