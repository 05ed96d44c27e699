//! The places that a pipeline names: buckets, folders, URLs, functions and streams.

use std::fmt;
use std::net::Ipv6Addr;

use crate::access::Secret;
use crate::limits::check_name;
use crate::{Error, Result, quoted};

const MAX_URL_BYTES: usize = 1024;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
pub enum Bucket {
    S3(String),
    /// Directly under the operator's delivery root.
    Folder(String),
}

impl Bucket {
    pub fn parse(arn: &str) -> Result<Self> {
        let is_name = |name: &str| {
            name.len() <= 255 && name.starts_with(|first: char| first.is_ascii_alphanumeric()) && is_plain(name, "._-")
        };
        match arn.split(':').collect::<Vec<_>>()[..] {
            ["arn", _, "s3", "", "", name] if is_name(name) => Ok(Self::S3(name.into())),
            ["arn", _, "folder", "", "", name] if is_name(name) => Ok(Self::Folder(name.into())),
            _ => Err(Error::invalid(format!(
                "{} is neither arn:aws:s3:::NAME nor arn:aws:folder:::NAME, with a name of letters, digits, '.', '_' or '-'",
                quoted(arn)
            ))),
        }
    }
}

impl fmt::Display for Bucket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::S3(name) => write!(f, "bucket {name}"),
            Self::Folder(name) => write!(f, "folder {name}"),
        }
    }
}

/// Requests are made from these parts and never from the caller's text, so the host that is
/// checked is the host that is reached.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Url {
    pub tls: bool,
    /// In lower case. An IPv6 address has its brackets.
    pub host: String,
    pub port: u16,
    /// With the query. It is empty or begins with `/`.
    pub path: String,
    /// `USER:PASSWORD`, percent-encoded.
    pub login: Option<Secret>,
}

impl Url {
    pub fn parse(text: &str) -> Result<Self> {
        let url = Self::parse_with_login(text)?;
        if url.login.is_some() { Err(Error::invalid("this URL cannot hold a user or a password")) } else { Ok(url) }
    }

    /// Its errors do not quote the text.
    pub fn parse_with_login(text: &str) -> Result<Self> {
        let parsed = match text.split_once("://") {
            Some(("http", rest)) => Self::after_scheme(rest, false, 80),
            Some(("https", rest)) => Self::after_scheme(rest, true, 443),
            _ => None,
        };
        parsed.ok_or_else(|| Error::invalid("it is not a URL like https://HOST:PORT/PATH"))
    }

    pub(super) fn after_scheme(rest: &str, tls: bool, default_port: u16) -> Option<Self> {
        let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        let (login, address) = authority.rsplit_once('@').map_or((None, authority), |(login, at)| (Some(login), at));
        let (host, port) = match address.rsplit_once(':').filter(|_| !address.ends_with(']')) {
            Some((host, port)) => (host, port.parse().ok()?),
            None => (address, default_port),
        };
        let is_host = match host.strip_prefix('[').and_then(|host| host.strip_suffix(']')) {
            Some(address) => address.parse::<Ipv6Addr>().is_ok(),
            None => !host.is_empty() && is_plain(host, "._-"),
        };
        let (host, login) = (host.to_ascii_lowercase(), login.map(Secret::new));
        (is_host && rest.len() <= MAX_URL_BYTES && is_plain(path, "/-._~%!$&'()*+,;=:@?")).then(|| Self {
            tls,
            host,
            port,
            path: path.into(),
            login,
        })
    }

    /// `path` begins with `/`.
    #[must_use]
    pub fn join(&self, path: &str) -> Self {
        Self { path: format!("{}{path}", self.path.trim_end_matches('/')), ..self.clone() }
    }
}

/// Without the login.
impl fmt::Display for Url {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { tls, host, port, path, .. } = self;
        match (tls, port) {
            (true, 443) => write!(f, "https://{host}{path}"),
            (true, _) => write!(f, "https://{host}:{port}{path}"),
            (false, 80) => write!(f, "http://{host}{path}"),
            (false, _) => write!(f, "http://{host}:{port}{path}"),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Function {
    /// A name or an ARN, perhaps with a qualifier, for the operator's Lambda endpoint.
    Lambda(String),
    Url(Url),
}

impl Function {
    pub fn parse(text: &str) -> Result<Self> {
        if text.contains("://") {
            return Url::parse(text).map(Self::Url);
        }
        if text.len() <= 256 && is_plain(text, "._-:$") && text.contains(|it: char| it.is_ascii_alphanumeric()) {
            return Ok(Self::Lambda(text.into()));
        }
        Err(Error::invalid(format!("{} is not a function's name, ARN or URL", quoted(text))))
    }
}

/// Takes a stream's ARN, or just its name.
pub fn stream_of_arn(text: &str) -> Result<String> {
    let name = match text.splitn(6, ':').collect::<Vec<_>>()[..] {
        ["arn", _, "kinesis", _, _, resource] => resource.strip_prefix("stream/").filter(|name| !name.contains('/')),
        [name] => Some(name),
        _ => None,
    };
    let name = name.ok_or_else(|| Error::invalid(format!("{} is not the ARN of a stream", quoted(text))))?;
    check_name("stream", name).map(|()| name.into())
}

pub(super) fn is_plain(text: &str, punctuation: &str) -> bool {
    text.chars().all(|it| it.is_ascii_alphanumeric() || punctuation.contains(it))
}
