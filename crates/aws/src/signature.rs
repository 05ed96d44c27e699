//! Signature Version 4, in the `Authorization` header.

use aws_lc_rs::digest::{SHA256, digest};
use aws_lc_rs::hmac;
use http::header::{AUTHORIZATION, HOST};
use http::request::Parts;
use jiff::Timestamp;
use tristream_model::access::Secret;

use crate::TARGET;

const ALGORITHM: &str = "AWS4-HMAC-SHA256";
const MAX_REGION_BYTES: usize = 63;

/// What a request claims. Nothing of it holds until [`Signature::verify`] says so.
#[derive(Debug)]
pub(crate) struct Signature<'a> {
    pub access_key: &'a str,
    pub region: &'a str,
    pub service: &'a str,
    /// `DATE/REGION/SERVICE/aws4_request`.
    scope: &'a str,
    signed_headers: &'a str,
    hex: &'a str,
}

impl<'a> Signature<'a> {
    /// Reads `AWS4-HMAC-SHA256 Credential=KEY/SCOPE, SignedHeaders=..., Signature=...`.
    pub fn of(head: &'a Parts) -> Option<Self> {
        let fields = head.headers.get(AUTHORIZATION)?.to_str().ok()?.strip_prefix(ALGORITHM)?;
        let field = |name| fields.split(',').find_map(|field| field.trim().strip_prefix(name));
        let credential = field("Credential=")?;
        let mut parts = credential.strip_suffix("/aws4_request")?.rsplitn(4, '/');
        let (service, region, access_key) = (parts.next()?, parts.next()?, parts.nth(1)?);
        // The region goes into ARNs, where any other character would change their meaning.
        let is_plain = region.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
        (is_plain && (1..=MAX_REGION_BYTES).contains(&region.len())).then_some(Self {
            access_key,
            region,
            service,
            scope: &credential[access_key.len() + 1..],
            signed_headers: field("SignedHeaders=").unwrap_or_default(),
            hex: field("Signature=").unwrap_or_default(),
        })
    }

    /// Returns when the request was signed, in milliseconds since 1970, or what is wrong.
    pub fn verify(&self, head: &Parts, body: &[u8], service: &str, secret: &Secret) -> Result<u64, String> {
        let time = head.headers.get("x-amz-date").and_then(|time| time.to_str().ok()).unwrap_or_default();
        let signed_at: Timestamp =
            time.parse().map_err(|_| "The request needs an X-Amz-Date like 20270102T030405Z.")?;
        if self.scope != format!("{}/{}/{service}/aws4_request", time.get(..8).unwrap_or_default(), self.region) {
            return Err(format!(
                "The credential must be scoped to the day of X-Amz-Date and to the service '{service}'."
            ));
        }
        // Or a captured signature could be sent to another host, or made to name another operation.
        let signs = |name| self.signed_headers.split(';').any(|signed| signed == name);
        if !(signs("host") || signs(":authority")) || head.headers.contains_key(TARGET) && !signs(TARGET) {
            return Err("Host and X-Amz-Target must be among the SignedHeaders.".into());
        }

        let request_hash = hex::encode(digest(&SHA256, &self.canonical_request(head, body)));
        let first_key = hmac::Key::new(hmac::HMAC_SHA256, format!("AWS4{}", secret.reveal()).as_bytes());
        let derive = |key, part: &str| hmac::Key::new(hmac::HMAC_SHA256, hmac::sign(&key, part.as_bytes()).as_ref());
        let key = self.scope.split('/').fold(first_key, derive);
        let text = format!("{ALGORITHM}\n{time}\n{}\n{request_hash}", self.scope);
        // `hmac::verify` compares in constant time.
        hmac::verify(&key, text.as_bytes(), &hex::decode(self.hex).unwrap_or_default())
            .map_err(|_| "The request's signature does not match. Check the secret access key.")?;
        Ok(signed_at.as_millisecond().max(0) as u64)
    }

    /// The body is always hashed, whatever a header says its hash is.
    fn canonical_request(&self, head: &Parts, body: &[u8]) -> Vec<u8> {
        let pairs = head.uri.query().into_iter().flat_map(|query| query.split('&')).filter(|pair| !pair.is_empty());
        let mut pairs: Vec<_> = pairs.map(|pair| pair.split_once('=').unwrap_or((pair, ""))).collect();
        pairs.sort_unstable();
        let query = pairs.iter().map(|(name, value)| format!("{name}={value}")).collect::<Vec<_>>().join("&");
        let mut text = format!("{}\n{}\n{query}\n", head.method, head.uri.path().replace('%', "%25")).into_bytes();
        for name in self.signed_headers.split(';') {
            let mut values: Vec<&[u8]> = head.headers.get_all(name).iter().map(|value| value.as_bytes()).collect();
            // HTTP/2 carries the host as the authority.
            if values.is_empty() && (name == HOST || name == ":authority") {
                values.extend(head.uri.authority().map(|authority| authority.as_str().as_bytes()));
            }
            let words = |value: &'_ [u8]| {
                value.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty()).collect::<Vec<_>>().join(&b' ')
            };
            text.extend(
                [name.as_bytes(), b":", &values.into_iter().map(words).collect::<Vec<_>>().join(&b','), b"\n"].concat(),
            );
        }
        text.extend(format!("\n{}\n{}", self.signed_headers, hex::encode(digest(&SHA256, body))).bytes());
        text
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const BODY: &[u8] = br#"{"Limit": 3}"#;

    /// As botocore signed it, with the secret "secret".
    fn signed(change: impl Fn(&str) -> String) -> Parts {
        let headers = [
            ("host", "127.0.0.1:4567"),
            ("x-amz-target", "Kinesis_20131202.ListStreams"),
            ("x-amz-date", "20270102T091045Z"),
            (
                "authorization",
                concat!(
                    "AWS4-HMAC-SHA256 Credential=KEY/20270102/eu-west-1/kinesis/aws4_request, ",
                    "SignedHeaders=host;x-amz-date;x-amz-target, ",
                    "Signature=185f827fc34ecb9f388af37d2bd53814f61285d520bd92de4eb454818632a0a7"
                ),
            ),
        ];
        let request = headers
            .iter()
            .fold(http::Request::post("/"), |request, (name, value)| request.header(*name, change(value)));
        request.body(()).unwrap().into_parts().0
    }

    fn verify(head: &Parts, body: &[u8], secret: &str) -> Result<u64, String> {
        Signature::of(head).ok_or("unreadable")?.verify(head, body, "kinesis", &Secret::new(secret))
    }

    #[test]
    fn a_signature_covers_the_secret_the_body_and_each_header() {
        let intact = signed(str::to_owned);
        assert_eq!(verify(&intact, BODY, "secret"), Ok(1_798_881_045_000));
        assert!(verify(&intact, BODY, "other").is_err() && verify(&intact, b"{}", "secret").is_err());
        for (from, to) in [
            ("4567", "4568"),
            ("ListStreams", "DeleteStream"),
            ("Z", "1Z"),
            ("eu-west-1", "eu-west-2"),
            (";x-amz-target", ""),
        ] {
            assert!(verify(&signed(|value| value.replace(from, to)), BODY, "secret").is_err(), "{from}");
        }
    }

    #[test]
    fn only_a_region_that_is_safe_in_an_arn_is_taken() {
        assert_eq!(
            Signature::of(&signed(str::to_owned)).map(|it| (it.access_key, it.region)),
            Some(("KEY", "eu-west-1"))
        );
        for region in ["a:b", ""] {
            assert!(Signature::of(&signed(|value| value.replace("eu-west-1", region))).is_none());
        }
    }
}
