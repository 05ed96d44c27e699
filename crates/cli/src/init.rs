//! `tristream init`: a cluster's CA, certificates, first admin key and master key.

use std::fs::{self, DirBuilder};
use std::io::Write;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair, KeyUsagePurpose,
};
use rustls::pki_types::ServerName;

use crate::connection::read_secret;
use crate::output::print;
use crate::server::secrets::file;
use crate::server::tls::PEER_NAME;

/// Only `init` needs it, so it can be kept off the nodes.
const CA_KEY: &str = "ca.key";
/// The names that the server certificate was issued for, so that renewing keeps them.
const HOSTS: &str = "hosts";
const DAY: Duration = Duration::from_secs(86_400);
const CA_DAYS: u32 = 7_300;
/// The longest that Apple's systems accept.
const CERTIFICATE_DAYS: u32 = 824;
const LOCAL_HOSTS: [&str; 3] = ["localhost", "127.0.0.1", "::1"];

const EXAMPLES: &str = "\
Examples:
  tristream init ./secrets --host a.example.com --host b.example.com --host c.example.com
  tristream init ./secrets --renew --host '*.example.com'";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct InitArgs {
    /// The folder to fill; servers take it as --secrets-dir
    dir: PathBuf,
    /// A name or address by which clients reach the cluster, besides localhost; may be repeated
    #[arg(long = "host", env = "TRISTREAM_HOSTS", value_name = "HOST", value_delimiter = ',')]
    hosts: Vec<String>,
    /// Issue the server and peer certificates again under the same CA; running servers pick them up
    ///
    /// Without --host, the names stay as they are.
    #[arg(long)]
    renew: bool,
    /// Succeed and change nothing if the folder is already filled
    #[arg(long, conflicts_with = "renew")]
    if_missing: bool,
}

pub fn run(args: InitArgs) -> Result<()> {
    let (dir, shown) = (&args.dir, args.dir.display());
    let given: Vec<String> = args.hosts.into_iter().filter(|host| !host.is_empty()).collect();
    let hosts: Vec<String> = if args.renew && given.is_empty() && dir.join(file::CA_CERTIFICATE).exists() {
        read_secret(&dir.join(HOSTS))?.lines().map(String::from).collect()
    } else {
        LOCAL_HOSTS.into_iter().map(String::from).chain(given).collect()
    };
    for host in &hosts {
        ensure!(
            ServerName::try_from(host.strip_prefix("*.").unwrap_or(host)).is_ok(),
            "{host:?} is no host name or address; leave out any scheme and port"
        );
    }
    // The CA's certificate is written last, so a run that was cut short is simply repeated.
    match (dir.join(file::CA_CERTIFICATE).exists(), args.renew) {
        (true, true) => {
            let key = KeyPair::from_pem(&read_secret(&dir.join(CA_KEY))?)
                .with_context(|| format!("{CA_KEY} holds no private key"))?;
            issue(dir, &Issuer::new(authority(&key)?, key), hosts.clone())?;
            return print(format_args!("Renewed the certificates in {shown}, for {}.", hosts.join(", ")));
        }
        (true, false) if args.if_missing => return print(format_args!("{shown} already holds a cluster's secrets.")),
        (true, false) => {
            bail!("{shown} already holds a cluster's secrets, and nothing was changed; --renew issues new certificates")
        }
        (false, true) => bail!("{shown} holds no CA to renew certificates under; leave out --renew"),
        (false, false) => {}
    }

    DirBuilder::new().recursive(true).mode(0o700).create(dir).with_context(|| format!("cannot create {shown}"))?;
    let admin = tristream_gateway::generate_key(String::new(), Vec::new())?;
    let master: [u8; 32] = aws_lc_rs::rand::generate(&aws_lc_rs::rand::SystemRandom::new())?.expose();
    for (name, secret) in
        [(file::ADMIN_KEY, format!("{}:{}", admin.id, admin.secret.reveal())), (file::MASTER_KEY, hex::encode(master))]
    {
        // Replacing a master key would make encrypted streams unreadable for ever.
        if !dir.join(name).exists() {
            write(dir, name, &format!("{secret}\n"))?;
        }
    }
    let key = KeyPair::generate()?;
    let params = authority(&key)?;
    let certificate = params.self_signed(&key)?;
    write(dir, CA_KEY, &key.serialize_pem())?;
    issue(dir, &Issuer::new(params, key), hosts.clone())?;
    write(dir, file::CA_CERTIFICATE, &certificate.pem())?;
    print(format_args!(
        "Made a cluster's secrets in {shown}, for {}.

Copy the folder (less {CA_KEY}) to each node, outside its data folder, and start it with --secrets-dir.
Back up {}: encrypted streams cannot be read without it. Clients need:

  TRISTREAM_CA_FILE={}
  TRISTREAM_ACCESS_KEY_FILE={}",
        hosts.join(", "),
        file::MASTER_KEY,
        dir.join(file::CA_CERTIFICATE).display(),
        dir.join(file::ADMIN_KEY).display(),
    ))
}

/// Its name follows from its key, so that renewing needs only the key.
fn authority(key: &KeyPair) -> Result<CertificateParams> {
    let name = format!("Tristream CA {}", hex::encode(&key.public_key_raw()[1..9]));
    let mut params = parameters(&name, Vec::new(), CA_DAYS)?;
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    Ok(params)
}

/// Only the peer certificate is good for client authentication, so the client port's key makes nobody a node.
fn issue(dir: &Path, issuer: &Issuer<'_, KeyPair>, hosts: Vec<String>) -> Result<()> {
    use ExtendedKeyUsagePurpose::{ClientAuth, ServerAuth};
    write(dir, HOSTS, &format!("{}\n", hosts.join("\n")))?;
    for (name, hosts, purposes, chain_file, key_file) in [
        ("Tristream server", hosts, vec![ServerAuth], file::SERVER_CERTIFICATE, file::SERVER_KEY),
        (
            "Tristream peer",
            vec![PEER_NAME.into()],
            vec![ServerAuth, ClientAuth],
            file::PEER_CERTIFICATE,
            file::PEER_KEY,
        ),
    ] {
        let (mut params, key) = (parameters(name, hosts, CERTIFICATE_DAYS)?, KeyPair::generate()?);
        (params.extended_key_usages, params.key_usages) = (purposes, vec![KeyUsagePurpose::DigitalSignature]);
        params.use_authority_key_identifier_extension = true;
        write(dir, key_file, &key.serialize_pem())?;
        write(dir, chain_file, &params.signed_by(&key, issuer)?.pem())?;
    }
    Ok(())
}

fn parameters(name: &str, hosts: Vec<String>, days: u32) -> Result<CertificateParams> {
    let mut params = CertificateParams::new(hosts)?;
    params.distinguished_name.push(DnType::CommonName, name);
    (params.not_before, params.not_after) = ((SystemTime::now() - DAY).into(), (SystemTime::now() + days * DAY).into());
    Ok(params)
}

/// Atomically, and readable by its owner alone unless it is a certificate.
fn write(dir: &Path, name: &str, contents: &str) -> Result<()> {
    let writing = || {
        let mut file = tempfile::NamedTempFile::new_in(dir)?;
        if name.ends_with(".pem") {
            file.as_file().set_permissions(fs::Permissions::from_mode(0o644))?;
        }
        file.write_all(contents.as_bytes())?;
        file.as_file().sync_all()?;
        file.persist(dir.join(name))?;
        fs::File::open(dir)?.sync_all()
    };
    writing().with_context(|| format!("cannot write {}", dir.join(name).display()))
}
