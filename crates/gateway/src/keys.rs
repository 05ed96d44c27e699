//! Makes, lists and revokes access keys.

use aws_lc_rs::rand::{SecureRandom, SystemRandom};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use tristream_model::access::{AccessKey, Grant, Right, Secret, Subject};
use tristream_model::catalog::Command;
use tristream_model::{Error, ErrorKind, Result};

use crate::admin::CATALOGUE;
use crate::{Entrance, Gateway, deadline, unavailable};

/// A key with an id and a secret of the lengths that AWS's have, which some tools insist on.
pub fn generate_key(label: String, grants: Vec<Grant>) -> Result<AccessKey> {
    let mut random = [0; 9 + 30];
    SystemRandom::new()
        .fill(&mut random)
        .map_err(|_| Error::new(ErrorKind::Internal, "the system has no randomness to give"))?;
    let (id, secret) = random.split_at(9);
    // A secret that began with '-' would be taken for a flag.
    let secret = Secret::new(BASE64_URL_SAFE_NO_PAD.encode(secret).replace('-', "x"));
    Ok(AccessKey { id: format!("TS{}", hex::encode_upper(id)), secret, label, grants, created_ms: 0 })
}

impl Gateway {
    /// The only call that ever returns a secret.
    pub async fn create_key(&self, label: String, grants: Vec<Grant>) -> Result<AccessKey> {
        self.authorise(Some(Right::Admin), Subject::Cluster)?;
        if !self.caller.channel.confidential {
            let message =
                "the new secret would cross the network in the clear; connect over TLS, or from the node's own machine";
            return Err(Error::new(ErrorKind::PermissionDenied, message));
        }
        let key = AccessKey { created_ms: self.now_ms(), ..generate_key(label, grants)? };
        self.command(Command::CreateKey(key.clone())).await?;
        self.shared.current_keys().await?;
        Ok(key)
    }

    pub async fn list_keys(&self) -> Result<Vec<AccessKey>> {
        self.authorise(Some(Right::Admin), Subject::Cluster)?;
        let without_secret = |key: &AccessKey| AccessKey { secret: Secret::new(""), ..key.clone() };
        Ok(self.shared.current_keys().await?.keys.values().map(without_secret).collect())
    }

    /// The key's open calls end too.
    pub async fn revoke_key(&self, id: &str) -> Result<()> {
        self.authorise(Some(Right::Admin), Subject::Cluster)?;
        tristream_model::limits::check_name("key", id)
            .map_err(|_| Error::invalid("that is not a key's id; give the id alone"))?;
        self.command(Command::RevokeKey(id.into())).await?;
        self.shared.current_keys().await.map(drop)
    }
}

impl Entrance {
    /// For the server's own start-up. Offers the key from its configuration, and returns whether
    /// the cluster needs keys.
    pub async fn seed_key(&self, key: Option<&AccessKey>) -> Result<bool> {
        if let Some(key) = key
            && self.0.current_keys().await?.wants_seed(&key.id)
        {
            self.admit_server("CreateKey")?
                .command(Command::SeedKey(AccessKey { created_ms: self.now_ms(), ..key.clone() }))
                .await?;
        }
        Ok(!self.0.current_keys().await?.is_keyless())
    }
}

impl crate::Shared {
    async fn current_keys(&self) -> Result<std::sync::Arc<tristream_model::access::Keyring>> {
        self.cluster.current_keyring(deadline()).await.map_err(|refusal| unavailable(CATALOGUE, refusal))
    }
}
