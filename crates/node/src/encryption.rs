//! Encryption at rest. The operator's master key wraps each stream's data key, which the catalogue
//! keeps. Each sealed message has an AES-256-GCM key of its own, derived from a random salt, so no
//! nonce is ever used twice however much a stream stores.

use std::fmt;

use aws_lc_rs::aead::{AES_256_GCM, Aad, LessSafeKey, Nonce, UnboundKey};
use aws_lc_rs::hmac;
use aws_lc_rs::rand::{SystemRandom, generate};
use tristream_model::{Error, ErrorKind, Result};

const KEY_BYTES: usize = 32;
const SALT_BYTES: usize = 16;
const TAG_BYTES: usize = 16;
const WRAPPING: &[u8] = b"data key";

/// A master key or a data key.
#[derive(Clone)]
pub struct Key(hmac::Key);

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<key>")
    }
}

impl Key {
    pub fn new(bytes: &[u8; KEY_BYTES]) -> Self {
        Self(hmac::Key::new(hmac::HMAC_SHA256, bytes))
    }

    /// Lets nodes see that they hold the same key, and tells nothing else about it.
    pub(crate) fn fingerprint(&self) -> u64 {
        hmac::sign(&self.0, b"fingerprint").as_ref().first_chunk().map_or(0, |bytes| u64::from_le_bytes(*bytes))
    }

    /// A fresh data key, wrapped by this one.
    pub(crate) fn wrap_new_key(&self) -> Result<Vec<u8>> {
        self.seal(WRAPPING, [&random::<KEY_BYTES>()?[..]].into_iter())
    }

    pub(crate) fn unwrap_key(&self, wrapped: &[u8]) -> Option<Self> {
        Some(Self::new(self.open(WRAPPING, wrapped)?.as_slice().try_into().ok()?))
    }

    /// The pieces, encrypted end to end and bound to `context`; then the tag and the salt.
    pub(crate) fn seal<'a>(&self, context: &[u8], pieces: impl Iterator<Item = &'a [u8]> + Clone) -> Result<Vec<u8>> {
        let salt = random::<SALT_BYTES>()?;
        let mut sealed = Vec::with_capacity(pieces.clone().map(<[u8]>::len).sum::<usize>() + TAG_BYTES + SALT_BYTES);
        pieces.for_each(|piece| sealed.extend_from_slice(piece));
        let sealing = self
            .derive(&salt)
            .and_then(|key| key.seal_in_place_append_tag(only_nonce(), Aad::from(context), &mut sealed).ok());
        sealing.ok_or_else(|| Error::new(ErrorKind::Internal, "encryption failed"))?;
        sealed.extend_from_slice(&salt);
        Ok(sealed)
    }

    /// `None` if it was sealed with another key or context, or has been changed.
    pub(crate) fn open(&self, context: &[u8], sealed: &[u8]) -> Option<Vec<u8>> {
        let (encrypted, salt) = sealed.split_last_chunk::<SALT_BYTES>()?;
        let mut plain = encrypted.to_vec();
        let len = self.derive(salt)?.open_in_place(only_nonce(), Aad::from(context), &mut plain).ok()?.len();
        plain.truncate(len);
        Some(plain)
    }

    fn derive(&self, salt: &[u8; SALT_BYTES]) -> Option<LessSafeKey> {
        UnboundKey::new(&AES_256_GCM, hmac::sign(&self.0, salt).as_ref()).ok().map(LessSafeKey::new)
    }
}

fn only_nonce() -> Nonce {
    Nonce::assume_unique_for_key([0; 12])
}

fn random<const N: usize>() -> Result<[u8; N]>
where
    [u8; N]: aws_lc_rs::rand::RandomlyConstructable,
{
    let random = generate(&SystemRandom::new());
    Ok(random.map_err(|_| Error::new(ErrorKind::Internal, "the system has no randomness to give"))?.expose())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_right_keys_and_context_open_what_was_sealed() {
        let (master, other) = (Key::new(&[1; 32]), Key::new(&[2; 32]));
        let wrapped = master.wrap_new_key().unwrap();
        assert!(other.unwrap_key(&wrapped).is_none());
        let key = master.unwrap_key(&wrapped).unwrap();
        let seal = || key.seal(b"here", [&b"plain "[..], b"text"].into_iter()).unwrap();
        assert_ne!(seal(), seal());
        assert_eq!(key.open(b"here", &seal()).unwrap(), b"plain text");
        assert_eq!(key.open(b"there", &seal()), None);
        assert_eq!(master.open(b"here", &seal()), None);
        assert_eq!(key.open(b"here", &seal()[1..]), None);
    }
}
