//! Calls a function, through Lambda's Invoke API or at a plain URL.

use std::time::Duration;

use bytes::Bytes;
use http::{Response, StatusCode};
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::web::WebError;
use super::{AwsService, Host, excerpt};
use crate::engine::Setback;

/// Lambda's own limit on a function, and a little more.
const TIMEOUT: Duration = Duration::from_secs(15 * 60 + 10);

#[derive(Clone)]
pub(crate) enum Callee {
    Lambda(AwsService, String),
    Url(Host),
}

/// The function ran, and failed.
#[derive(Debug, Clone, thiserror::Error)]
#[error("the function {message}")]
pub(crate) struct Fault {
    pub status: u16,
    pub message: String,
}

impl Fault {
    pub fn bad_reply(why: impl std::fmt::Display) -> Self {
        Self { status: 200, message: format!("gave a reply that cannot be used: {why}") }
    }

    fn of(response: &Response<Bytes>) -> Self {
        Self { status: response.status().as_u16(), message: format!("failed, and {}", excerpt(response)) }
    }
}

impl Callee {
    /// A setback means that the function did not run, so it spends no retry.
    pub async fn call(&self, event: Bytes) -> Result<Result<Bytes, Fault>, Setback> {
        match self {
            Self::Lambda(service, name) => {
                let name = name.replace(':', "%3A").replace('$', "%24");
                let path = format!("/2015-03-31/functions/{name}/invocations");
                let response = service.post(&path, &[], event, TIMEOUT).await.map_err(|it| service.host.down(it))?;
                match response.status() {
                    _ if is_lambda_error(&response) => Ok(Err(Fault::of(&response))),
                    StatusCode::OK => Ok(Ok(response.into_body())),
                    StatusCode::PAYLOAD_TOO_LARGE => Ok(Err(Fault::of(&response))),
                    _ => Err(service.host.down(excerpt(&response))),
                }
            }
            Self::Url(host) => match host.post("", &[], event, TIMEOUT).await {
                Ok(response) => match response.status().as_u16() {
                    200..=299 => Ok(Ok(response.into_body())),
                    300..=399 | 401 | 403..=405 | 429 | 502..=504 => Err(host.down(excerpt(&response))),
                    _ => Ok(Err(Fault::of(&response))),
                },
                // A record may be what crashes it.
                Err(error @ WebError::NoAnswer(_)) => Ok(Err(Fault { status: 502, message: error.to_string() })),
                Err(error) => Err(host.down(error)),
            },
        }
    }
}

/// AWS's emulator sends neither of Lambda's headers, and tells of a failure only in the body.
fn is_lambda_error(response: &Response<Bytes>) -> bool {
    #[derive(Deserialize)]
    struct Thrown {
        #[serde(rename = "errorType")]
        _kind: IgnoredAny,
    }
    let (headers, body) = (response.headers(), response.body());
    let is_emulated = !headers.contains_key("x-amz-executed-version") && !headers.contains_key("x-amzn-errortype");
    let is_thrown = || body.starts_with(b"{") && serde_json::from_slice::<Thrown>(body).is_ok();
    headers.contains_key("x-amz-function-error") || is_emulated && (body.starts_with(b"Task timed out") || is_thrown())
}
