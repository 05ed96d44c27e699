//! Keeps other sites from calling the console, and the console's page from running or loading anything foreign.

use http::request::Parts;
use http::{HeaderMap, HeaderValue, Method};
use tristream_model::{Error, ErrorKind, Result};

/// A browser lets another site send this header only after a preflight, which is never granted.
const MARK: &str = "x-tristream-console";

const CONFINEMENT: [(&str, &str); 5] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
         base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; \
         trusted-types 'none'",
    ),
    ("x-frame-options", "DENY"),
    ("x-content-type-options", "nosniff"),
    ("referrer-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
];

pub fn check_sender(request: &Parts) -> Result<()> {
    let from_elsewhere = request.headers.get("sec-fetch-site").is_some_and(|site| site != "same-origin");
    if request.method == Method::POST && request.headers.contains_key(MARK) && !from_elsewhere {
        return Ok(());
    }
    let message = format!("only the console's own page may make this call, by POST and with the header {MARK}");
    Err(Error::new(ErrorKind::PermissionDenied, message))
}

pub fn confine(headers: &mut HeaderMap) {
    for (name, value) in CONFINEMENT {
        headers.insert(name, HeaderValue::from_static(value));
    }
}
