//! ARNs. There is one namespace of streams, so only an ARN's resource says which one is meant.

pub(crate) use tristream_model::access::ACCOUNT_ID as ACCOUNT;
use tristream_model::limits::check_name;
use tristream_model::pipeline::{DEFAULT_REGION, arn_partition};

use crate::check;
use crate::error::Result;

const MAX_ARN_CHARS: usize = 2048;
const STREAM_PATTERN: &str = r"arn:aws.*:kinesis:.*:\d{12}:stream/[a-zA-Z0-9_.-]+";

/// The region that a caller signed for, which the ARNs in its replies show.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Region<'a>(pub &'a str);

impl Default for Region<'_> {
    fn default() -> Self {
        Self(DEFAULT_REGION)
    }
}

impl Region<'_> {
    pub fn partition(self) -> &'static str {
        arn_partition(self.0)
    }

    pub fn arn(self, service: &str, kind: &str, name: &str) -> String {
        format!("arn:{}:{service}:{}:{ACCOUNT}:{kind}/{name}", self.partition(), self.0)
    }

    pub fn stream_arn(self, stream: &str) -> String {
        self.arn("kinesis", "stream", stream)
    }

    pub fn consumer_arn(self, stream: &str, consumer: &str, created_ms: u64) -> String {
        format!("{}/consumer/{consumer}:{}", self.stream_arn(stream), created_ms / 1000)
    }
}

/// A stream, or one of its consumers.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Resource<'a> {
    pub stream: &'a str,
    pub consumer: Option<ConsumerName<'a>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct ConsumerName<'a> {
    pub name: &'a str,
    /// Tells it from an earlier consumer of the same name.
    pub created_seconds: Option<u64>,
}

impl<'a> Resource<'a> {
    fn parse(arn: &'a str) -> Option<Self> {
        let mut parts = arn.strip_prefix("arn:aws")?.splitn(5, ':');
        let (service, account, resource) = (parts.nth(1)?, parts.nth(1)?, parts.next()?);
        if service != "kinesis" || account.len() != ACCOUNT.len() || !account.bytes().all(|byte| byte.is_ascii_digit())
        {
            return None;
        }
        let named = |name: &'a str| check_name("resource", name).ok().map(|()| name);
        let path = resource.strip_prefix("stream/")?;
        let Some((stream, consumer)) = path.split_once("/consumer/") else {
            return Some(Self { stream: named(path)?, consumer: None });
        };
        let (name, created) = consumer.split_once(':')?;
        let consumer = ConsumerName { name: named(name)?, created_seconds: Some(created.parse().ok()?) };
        Some(Self { stream: named(stream)?, consumer: Some(consumer) })
    }
}

pub(crate) fn resource<'a>(path: &str, arn: &'a str) -> Result<Resource<'a>> {
    check::text(path, arn, 1..=MAX_ARN_CHARS)?;
    Resource::parse(arn).ok_or_else(|| check::mismatch(path, arn, &format!("{STREAM_PATTERN}(/consumer/.+:[0-9]+)?")))
}

pub(crate) fn stream(arn: &str) -> Result<&str> {
    check::text("streamARN", arn, 1..=MAX_ARN_CHARS)?;
    match Resource::parse(arn) {
        Some(Resource { stream, consumer: None }) => Ok(stream),
        _ => Err(check::mismatch("streamARN", arn, STREAM_PATTERN)),
    }
}

pub(crate) fn consumer(arn: &str) -> Result<(&str, ConsumerName<'_>)> {
    check::text("consumerARN", arn, 1..=MAX_ARN_CHARS)?;
    match Resource::parse(arn) {
        Some(Resource { stream, consumer: Some(consumer) }) => Ok((stream, consumer)),
        _ => Err(check::mismatch("consumerARN", arn, &format!("{STREAM_PATTERN}/consumer/[a-zA-Z0-9_.-]+:[0-9]+"))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_arn_names_what_it_was_made_from() {
        for region in ["us-east-1", "cn-north-1", "us-gov-west-1"].map(Region) {
            assert_eq!(stream(&region.stream_arn("a.b")), Ok("a.b"));
            let named = ConsumerName { name: "c", created_seconds: Some(12) };
            assert_eq!(consumer(&region.consumer_arn("consumer", "c", 12_999)), Ok(("consumer", named)));
        }
    }

    #[test]
    fn the_arn_of_anything_else_is_refused() {
        for arn in [
            "orders",
            "arn:aws:sqs:us-east-1:000000000000:stream/a",
            "arn:aws:kinesis:us-east-1:0:stream/a",
            "arn:aws:kinesis:us-east-1:000000000000:queue/a",
            "arn:aws:kinesis:us-east-1:000000000000:stream/",
            "arn:aws:kinesis:us-east-1:000000000000:stream/a/consumer/b",
        ] {
            assert!(resource("resourceARN", arn).is_err(), "{arn}");
        }
    }
}
