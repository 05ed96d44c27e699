//! The `authorization` value of a gRPC call, which proves a key without showing its secret:
//! `Tristream ID:SECONDS:SIGNATURE`, the last being the hex HMAC-SHA256 of `ID:SECONDS` under the secret.

use aws_lc_rs::hmac;
use tristream_model::access::Secret;

const SCHEME: &str = "Tristream ";

pub fn sign(key_id: &str, secret: &Secret, now_ms: u64) -> String {
    let claim = format!("{key_id}:{}", now_ms / 1000);
    format!("{SCHEME}{claim}:{}", hex::encode(hmac::sign(&hmac_key(secret), claim.as_bytes())))
}

#[derive(Debug)]
pub struct Token<'a> {
    pub key_id: &'a str,
    pub signed_ms: u64,
    claim: &'a str,
    signature: [u8; 32],
}

impl<'a> Token<'a> {
    pub fn parse(authorization: &'a str) -> Option<Self> {
        let (claim, signature) = authorization.strip_prefix(SCHEME)?.rsplit_once(':')?;
        let (key_id, seconds) = claim.split_once(':')?;
        let signed_ms = seconds.parse::<u64>().ok()?.checked_mul(1000)?;
        Some(Self { key_id, signed_ms, claim, signature: hex::FromHex::from_hex(signature).ok()? })
    }

    /// In constant time.
    pub fn is_signed_with(&self, secret: &Secret) -> bool {
        hmac::verify(&hmac_key(secret), self.claim.as_bytes(), &self.signature).is_ok()
    }
}

fn hmac_key(secret: &Secret) -> hmac::Key {
    hmac::Key::new(hmac::HMAC_SHA256, secret.reveal().as_bytes())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_holds_only_for_its_secret_and_its_time() {
        let (right, wrong) = (Secret::new("right"), Secret::new("wrong"));
        let text = sign("K", &right, 1_234_567);
        let token = Token::parse(&text).unwrap();
        assert_eq!((token.key_id, token.signed_ms), ("K", 1_234_000));
        assert!(token.is_signed_with(&right) && !token.is_signed_with(&wrong));
        assert!(!Token::parse(&text.replace(":1234:", ":1235:")).unwrap().is_signed_with(&right));
    }
}
