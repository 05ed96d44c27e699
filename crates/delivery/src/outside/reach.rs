//! Where the operator lets data go.

use std::path::PathBuf;
use std::str::FromStr;
use std::sync::{Arc, OnceLock};

use tristream_model::pipeline::{Bucket, Function, Url};
use tristream_model::{Error, Result, quoted};
use wildmatch::WildMatch;

use super::aws::{AwsAccess, AwsService, Signer};
use super::folder::Root;
use super::web::{Host, Web};
use super::{Callee, Stores};

pub struct Reach {
    aws: AwsAccess,
    hosts: Vec<HostPattern>,
    folder_root: Option<PathBuf>,
    /// Made at first use, so that a cluster with no pipelines does not load the system's certificates.
    clients: OnceLock<Result<(Web, Signer)>>,
}

/// `HOST` or `HOST:PORT`. A `*` in the host stands for any run of characters.
#[derive(Debug, Clone)]
pub struct HostPattern {
    host: String,
    port: Option<u16>,
}

impl FromStr for HostPattern {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let invalid = || Error::invalid(format!("{} is not HOST or HOST:PORT", quoted(text)));
        let url = Url::parse(&format!("http://{}", text.replace('*', "x"))).map_err(|_| invalid())?;
        let port = (text.len() > url.host.len()).then_some(url.port);
        url.path
            .is_empty()
            .then(|| Self { host: text[..url.host.len()].to_ascii_lowercase(), port })
            .ok_or_else(invalid)
    }
}

impl std::fmt::Display for HostPattern {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.port {
            Some(port) => write!(f, "{}:{port}", self.host),
            None => f.write_str(&self.host),
        }
    }
}

impl HostPattern {
    fn allows(&self, url: &Url) -> bool {
        self.port.is_none_or(|port| port == url.port) && WildMatch::new(&self.host).matches(&url.host)
    }
}

impl Reach {
    pub fn new(aws: AwsAccess, hosts: Vec<HostPattern>, folder_root: Option<PathBuf>) -> Self {
        Self { aws, hosts, folder_root, clients: OnceLock::new() }
    }

    fn clients(&self) -> Result<&(Web, Signer)> {
        let make = || Web::new().and_then(|web| Ok((web.clone(), Signer::new(&self.aws, web)?)));
        self.clients.get_or_init(make).as_ref().map_err(Error::clone)
    }
}

/// Hands one pipeline what it names, or says what the operator would have to allow. It blocks.
pub(crate) struct Permit {
    reach: Arc<Reach>,
    root: Option<Arc<Root>>,
}

impl Permit {
    pub fn new(reach: Arc<Reach>) -> Self {
        Self { reach, root: None }
    }

    /// The mark of the delivery root, if a folder was asked for.
    pub fn folder_root(&self) -> Option<String> {
        self.root.as_ref().map(|root| root.mark.clone())
    }

    pub fn host(&self, url: &Url) -> Result<Host> {
        if !self.reach.hosts.iter().any(|pattern| pattern.allows(url)) {
            let address = format!("{}:{}", url.host, url.port);
            return Err(not_allowed(&address, &format!("--delivery-allow {address}")));
        }
        Ok(Host::new(self.reach.clients()?.0.clone(), url.clone()))
    }

    pub fn function(&self, function: &Function) -> Result<Callee> {
        Ok(match function {
            Function::Url(url) => Callee::Url(self.host(url)?),
            Function::Lambda(name) => Callee::Lambda(self.service("lambda", &self.reach.aws.lambda)?, name.clone()),
        })
    }

    pub fn glue(&self) -> Result<AwsService> {
        self.service("glue", &self.reach.aws.glue).map_err(|error| {
            Error::invalid(format!("{error}; or give the columns as the TableName, like struct<id:bigint,name:string>"))
        })
    }

    pub fn stores<'a>(&mut self, buckets: impl IntoIterator<Item = &'a Bucket>) -> Result<Stores> {
        let s3 = self.service("s3", &self.reach.aws.s3);
        for bucket in buckets {
            match (bucket, &self.reach.folder_root, &s3) {
                (Bucket::S3(_), _, Ok(_)) => {}
                (Bucket::S3(name), _, Err(error)) => {
                    return Err(Error::invalid(format!("{error}; for a folder, name arn:aws:folder:::{name}")));
                }
                (Bucket::Folder(_), None, _) => {
                    return Err(not_allowed("a folder", "--delivery-root, which all nodes must share"));
                }
                (Bucket::Folder(_), Some(path), _) => {
                    let unusable = |error| Error::invalid(format!("the delivery root is unusable: {error}"));
                    self.root = Some(Arc::new(Root::open(path.clone()).map_err(unusable)?));
                }
            }
        }
        Ok(Stores { s3: s3.ok(), root: self.root.clone() })
    }

    fn service(&self, name: &'static str, endpoint: &Option<Url>) -> Result<AwsService> {
        let variable = format!("AWS_ENDPOINT_URL_{}", name.to_ascii_uppercase());
        let url = endpoint.clone().ok_or_else(|| not_allowed(&format!("AWS's {name} API"), &variable))?;
        let (web, signer) = self.reach.clients()?.clone();
        Ok(AwsService { name, host: Host::new(web, url), signer })
    }
}

fn not_allowed(what: &str, setting: &str) -> Error {
    Error::invalid(format!("data may not go to {what} unless the servers are started with {setting}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_allows_its_own_hosts_and_ports_only() {
        for (pattern, url, is_allowed) in [
            ("127.0.0.1:9200", "http://127.0.0.1:9200/x", true),
            ("127.0.0.1:9200", "http://127.0.0.1:9201", false),
            ("127.0.0.1", "http://127.0.0.10", false),
            ("Logs.example", "https://LOGS.example:1", true),
            ("*.example:443", "https://a.b.example", true),
            ("*.example:443", "http://a.example", false),
            ("*.example", "https://a.example.test/a.example", false),
            ("a.example", "https://a.example:pw@b.test", false),
            ("[::1]:80", "http://[::1]", true),
        ] {
            let (pattern, url) = (pattern.parse::<HostPattern>().unwrap(), Url::parse_with_login(url).unwrap());
            assert_eq!(pattern.to_string().parse::<HostPattern>().unwrap().allows(&url), is_allowed, "{pattern} {url}");
        }
        for bad in ["", "http://a", "a/b", "a:b", "u@a", "a?"] {
            assert!(bad.parse::<HostPattern>().is_err(), "{bad}");
        }
    }
}
