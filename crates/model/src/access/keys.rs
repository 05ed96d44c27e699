//! Access keys, and the catalogue's ring of them.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::wildcard_match;
use crate::error::quoted;
use crate::limits::{check_name, check_range};
use crate::{Error, ErrorKind, Result};

pub const MAX_KEYS: usize = 1_000;
const MAX_GRANTS: usize = 100;
const MAX_LABEL_CHARS: usize = 256;
const SECRET_CHARS: std::ops::RangeInclusive<usize> = 1..=256;

/// Text that `Debug` does not show and that has no `Display`, so it cannot slip into a log.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Secret(String);

impl Secret {
    pub fn new(text: impl Into<String>) -> Self {
        Self(text.into())
    }

    pub fn reveal(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<secret>")
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Right {
    Read,
    Write,
    /// Includes the other two.
    Admin,
}

impl fmt::Display for Right {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Read => "read",
            Self::Write => "write",
            Self::Admin => "admin",
        })
    }
}

/// A right on the streams whose names fit a pattern, written `read:logs-*`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Grant {
    pub right: Right,
    pub pattern: String,
}

impl FromStr for Grant {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let grant = text.split_once(':').and_then(|(right, pattern)| {
            let right =
                [Right::Read, Right::Write, Right::Admin].into_iter().find(|known| known.to_string() == right)?;
            check_name("stream", &pattern.replace('*', "_")).is_ok().then(|| Self { right, pattern: pattern.into() })
        });
        grant.ok_or_else(|| {
            Error::invalid(format!(
                "{} is not a grant: use read, write or admin, ':' and a stream name with any '*'",
                quoted(text)
            ))
        })
    }
}

impl fmt::Display for Grant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.right, self.pattern)
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct AccessKey {
    pub id: String,
    /// Kept as it is, because SigV4 can be verified from nothing less.
    pub secret: Secret,
    pub label: String,
    pub grants: Vec<Grant>,
    pub created_ms: u64,
}

impl AccessKey {
    /// A key with every right, from `ID:SECRET`. The error never repeats the text.
    pub fn parse_admin(text: &str) -> Result<Self> {
        let (id, secret) = text.trim().split_once(':').unwrap_or_default();
        // Or a second line or a remark in a key's file would become part of the secret.
        let is_plain = SECRET_CHARS.contains(&secret.len()) && secret.bytes().all(|byte| byte.is_ascii_graphic());
        if check_name("key", id).is_err() || !is_plain {
            return Err(Error::invalid(
                "a key is ID:SECRET alone, with an id of letters, digits, '_', '.' or '-', and a secret of ASCII with no spaces",
            ));
        }
        let grants = vec![Grant { right: Right::Admin, pattern: "*".into() }];
        Ok(Self { id: id.into(), secret: Secret::new(secret), label: "first admin key".into(), grants, created_ms: 0 })
    }

    /// With `None`, any right will do.
    pub fn has(&self, right: Option<Right>, stream: &str) -> bool {
        self.granting(right).any(|grant| grant.pattern == "*" || wildcard_match(&grant.pattern, stream))
    }

    pub fn has_on_all(&self, right: Right) -> bool {
        self.granting(Some(right)).any(|grant| grant.pattern == "*")
    }

    fn granting(&self, right: Option<Right>) -> impl Iterator<Item = &Grant> {
        self.grants
            .iter()
            .filter(move |grant| grant.right == Right::Admin || right.is_none_or(|right| right == grant.right))
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Keyring {
    /// The catalogue's log index at the last change; 0 while there has never been a key.
    pub revision: u64,
    pub keys: BTreeMap<String, AccessKey>,
    /// Ids that came from a server's configuration. Once revoked, a restart does not bring them back.
    seeded: BTreeSet<String>,
}

impl Keyring {
    /// Once there has been a key, one is needed for ever.
    pub fn is_keyless(&self) -> bool {
        self.revision == 0
    }

    pub(crate) fn create(&mut self, key: AccessKey) -> Result<()> {
        check_range("the number of grants", key.grants.len(), 0..=MAX_GRANTS)?;
        check_range("the length of the label", key.label.chars().count(), 0..=MAX_LABEL_CHARS)?;
        if self.is_keyless() && !key.has_on_all(Right::Admin) {
            return Err(Error::invalid("the first key ends keyless use, so it needs the grant admin:*"));
        }
        if self.keys.len() >= MAX_KEYS {
            return Err(Error::new(
                ErrorKind::LimitExceeded,
                format!("the cluster has reached the limit of {MAX_KEYS} keys"),
            ));
        }
        if self.keys.contains_key(&key.id) {
            return Err(Error::new(ErrorKind::AlreadyExists, format!("key {} already exists", key.id)));
        }
        self.keys.insert(key.id.clone(), key);
        Ok(())
    }

    /// Whether a key from a server's configuration would be taken: as the first, or to end a lock-out.
    pub fn wants_seed(&self, id: &str) -> bool {
        !self.seeded.contains(id) && !self.keys.values().any(|key| key.has_on_all(Right::Admin))
    }

    pub(crate) fn seed(&mut self, key: AccessKey) {
        if self.wants_seed(&key.id) {
            self.seeded.insert(key.id.clone());
            self.keys.insert(key.id.clone(), key);
        }
    }

    pub(crate) fn revoke(&mut self, id: &str) -> Result<()> {
        self.keys.remove(id).map(drop).ok_or_else(|| Error::new(ErrorKind::NotFound, "no key has that id"))
    }
}
