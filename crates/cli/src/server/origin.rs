//! Tells a local program's request from one that a foreign web page made a browser send.

use std::net::IpAddr;

use http::uri::Authority;
use http::{Request, header};

/// A page can reach loopback by a name of its own that it points there (Host), or directly (Origin).
pub fn is_local<B>(request: &Request<B>) -> bool {
    let named = request.headers().get(header::HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
    let Some(authority) = request.uri().authority().cloned().or(named) else { return false };
    let host = authority.host().trim_matches(['[', ']']).to_ascii_lowercase();
    let is_loopback =
        host == "localhost" || host.ends_with(".localhost") || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
    let is_own = |origin: &http::HeaderValue| {
        origin.to_str().ok().and_then(|it| it.split_once("://")).is_some_and(|(_, it)| authority == it)
    };
    is_loopback && request.headers().get_all(header::ORIGIN).iter().all(is_own)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn local(host: &str, origin: Option<&str>) -> bool {
        let request = origin
            .into_iter()
            .fold(Request::builder().header("host", host), |request, it| request.header("origin", it));
        is_local(&request.body(()).unwrap())
    }

    #[test]
    fn only_loopback_names_with_no_foreign_origin_are_local() {
        assert!(local("127.0.0.1:4567", None) && local("[::1]:4567", None) && local("LocalHost", None));
        assert!(local("localhost:4567", Some("http://localhost:4567")));
        for host in ["evil.example:4567", "127.0.0.1.evil.example", "notlocalhost", ""] {
            assert!(!local(host, None), "{host}");
        }
        for origin in ["http://evil.example", "null", "http://localhost:3000"] {
            assert!(!local("localhost:4567", Some(origin)), "{origin}");
        }
    }
}
