//! The `Authorization` header of Signature Version 4.

use http::{HeaderMap, header};

const MAX_REGION_BYTES: usize = 63;

/// What a request says it was signed for. Nothing here is verified.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Credential<'a> {
    pub access_key: &'a str,
    pub region: &'a str,
}

impl<'a> Credential<'a> {
    pub fn of(headers: &'a HeaderMap) -> Option<Self> {
        Self::parse(headers.get(header::AUTHORIZATION)?.to_str().ok()?)
    }

    /// Reads `AWS4-HMAC-SHA256 Credential=KEY/DATE/REGION/SERVICE/aws4_request, SignedHeaders=..., Signature=...`.
    fn parse(header: &'a str) -> Option<Self> {
        let fields = header.strip_prefix("AWS4-HMAC-SHA256 ")?;
        let scope = fields.split(',').find_map(|field| field.trim().strip_prefix("Credential="))?;
        let mut parts = scope.strip_suffix("/aws4_request")?.rsplitn(4, '/');
        let (region, access_key) = (parts.nth(1)?, parts.nth(1)?);
        // The region goes into ARNs, where any other character would change their meaning.
        let is_plain = region.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
        (is_plain && (1..=MAX_REGION_BYTES).contains(&region.len())).then_some(Self { access_key, region })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_scope_gives_the_key_and_a_region_that_is_safe_in_an_arn() {
        let header =
            |region| format!("AWS4-HMAC-SHA256 Credential=K/1/20260101/{region}/kinesis/aws4_request,Signature=0");
        let expected = Credential { access_key: "K/1", region: "eu-west-1" };
        assert_eq!(Credential::parse(&header("eu-west-1")), Some(expected));
        assert_eq!(Credential::parse(&header("a:b")), None);
        assert_eq!(Credential::parse(&header("")), None);
        assert_eq!(Credential::parse("Bearer x"), None);
    }
}
