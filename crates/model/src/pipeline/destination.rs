//! The settings of each kind of destination.

use std::collections::BTreeMap;

use super::places::is_plain;
use super::section::Section;
use super::{Bucket, Compression, Output, Parquet, Url};
use crate::access::Secret;
use crate::{Error, Result, quoted};

#[derive(Debug, Clone)]
pub enum Destination {
    /// In a bucket or a folder.
    Objects {
        parquet: Option<Parquet>,
        extension: Option<String>,
    },
    Search(SearchIndex),
    Warehouse(Warehouse),
    Http(HttpEndpoint),
}

/// In OpenSearch or Elasticsearch.
#[derive(Debug, Clone)]
pub struct SearchIndex {
    pub url: Url,
    pub index: String,
    pub type_name: Option<String>,
    pub rotation: Rotation,
    pub document_ids: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Rotation {
    None,
    Hour,
    Day,
    Week,
    Month,
}

/// A table in Redshift or PostgreSQL.
#[derive(Debug, Clone)]
pub struct Warehouse {
    pub dialect: Dialect,
    /// Its path is unused.
    pub server: Url,
    pub database: String,
    pub user: String,
    pub password: Secret,
    /// As quoted identifiers, like the columns.
    pub table: String,
    pub columns: Vec<String>,
}

#[derive(Debug, Clone)]
pub enum Dialect {
    /// It loads staged objects.
    Redshift { role: String, copy_options: String },
    /// It takes each record as a JSON object.
    Postgres,
}

#[derive(Debug, Clone)]
pub struct HttpEndpoint {
    pub url: Url,
    pub access_key: Option<Secret>,
    pub gzip: bool,
    pub attributes: BTreeMap<String, String>,
}

impl Destination {
    /// Its name in metrics. A folder counts as S3.
    pub fn label(&self) -> &'static str {
        match self {
            Self::Objects { .. } => "s3",
            Self::Search(_) => "opensearch",
            Self::Http(_) => "http",
            Self::Warehouse(Warehouse { dialect: Dialect::Postgres, .. }) => "postgresql",
            Self::Warehouse(_) => "redshift",
        }
    }

    pub(super) fn search(section: &mut Section) -> Result<Self> {
        if section.text("DomainARN")?.is_some() {
            return Err(section.refuse("DomainARN", "is not supported; give the ClusterEndpoint"));
        }
        let rotations = [
            ("OneDay", Rotation::Day),
            ("NoRotation", Rotation::None),
            ("OneHour", Rotation::Hour),
            ("OneWeek", Rotation::Week),
            ("OneMonth", Rotation::Month),
        ];
        let ids = [("FIREHOSE_DEFAULT", true), ("NO_DOCUMENT_ID", false)];
        // Its default is not written in: OpenTofu would plan to remove it.
        let document_ids = section.section("DocumentIdOptions", |it| it.choice("DefaultDocumentIdFormat", &ids))?;
        Ok(Self::Search(SearchIndex {
            url: section.required("ClusterEndpoint", Url::parse_with_login)?,
            index: section.required("IndexName", index_name)?,
            type_name: section.text("TypeName")?,
            rotation: section.choice("IndexRotationPeriod", &rotations)?,
            document_ids: document_ids.unwrap_or(true),
        }))
    }

    pub(super) fn http(section: &mut Section) -> Result<Self> {
        let key = |text: &str| match text.len() <= 4096 && text.bytes().all(|byte| matches!(byte, b' '..=b'~')) {
            true => Ok(Secret::new(text)),
            false => Err(Error::invalid("it must be up to 4096 printable ASCII characters")),
        };
        let (url, access_key) = section.required_section("EndpointConfiguration", |endpoint| {
            endpoint.text("Name")?;
            Ok((endpoint.required("Url", Url::parse)?, endpoint.parsed("AccessKey", key)?))
        })?;
        let (gzip, attributes) = section.implied_section("RequestConfiguration", |request| {
            let attributes = request.list("CommonAttributes", |attribute| {
                Ok((attribute.required_text("AttributeName")?, attribute.text("AttributeValue")?.unwrap_or_default()))
            })?;
            Ok((request.choice("ContentEncoding", &[("NONE", false), ("GZIP", true)])?, attributes))
        })?;
        Ok(Self::Http(HttpEndpoint { url, access_key, gzip, attributes: attributes.into_iter().collect() }))
    }

    pub(super) fn warehouse(section: &mut Section, staging: &Output) -> Result<Self> {
        let (is_redshift, server, database) = section.required("ClusterJDBCURL", jdbc_url)?;
        let (table, columns, options) = section.required_section("CopyCommand", |copy| {
            let table = copy.required("DataTableName", |name| identifiers(name, '.'))?.join(".");
            let columns = copy.parsed("DataTableColumns", |names| identifiers(names, ','))?;
            let options = copy.parsed("CopyOptions", if is_redshift { copy_options } else { json_only })?;
            Ok((table, columns.unwrap_or_default(), options.unwrap_or_default()))
        })?;
        let dialect = if is_redshift {
            let is_loadable = matches!(staging.compression, Compression::None | Compression::Gzip | Compression::Zstd);
            if !is_loadable || !matches!(staging.bucket, Bucket::S3(_)) {
                let why = "must be an S3 bucket, UNCOMPRESSED or with GZIP or ZSTD, for Redshift to load from";
                return Err(section.refuse("S3Configuration", why));
            }
            let role = |text: &str| match is_plain(text, ":/+=,.@_-") {
                true => Ok(text.to_owned()),
                false => Err(Error::invalid("it is not the ARN of a role")),
            };
            Dialect::Redshift { role: section.required("RoleARN", role)?, copy_options: options }
        } else {
            Dialect::Postgres
        };
        let (user, password) = (section.required_text("Username")?, Secret::new(section.required_text("Password")?));
        Ok(Self::Warehouse(Warehouse { dialect, server, database, user, password, table, columns }))
    }
}

fn index_name(text: &str) -> Result<String> {
    let is_valid = text.len() <= 80
        && text.starts_with(|first: char| first.is_ascii_alphanumeric())
        && is_plain(text, "._+-")
        && !text.contains(|it: char| it.is_ascii_uppercase());
    match is_valid {
        true => Ok(text.into()),
        false => Err(Error::invalid("it is up to 80 small letters, digits or ._+-, and begins with a letter or digit")),
    }
}

/// Returns whether it is Redshift's, the server, and the database.
fn jdbc_url(text: &str) -> Result<(bool, Url, String)> {
    let parse = || {
        let (is_redshift, rest) = match text.split_once("://")? {
            ("jdbc:redshift", rest) => (true, rest),
            ("jdbc:postgresql", rest) => (false, rest),
            _ => return None,
        };
        let (rest, tls) = match rest.split_once('?') {
            None => (rest, is_redshift),
            Some((rest, "ssl=true")) => (rest, true),
            Some((rest, "ssl=false")) => (rest, false),
            Some(_) => return None,
        };
        let server = Url::after_scheme(rest, tls, if is_redshift { 5439 } else { 5432 })?;
        let database = server.path.strip_prefix('/')?.to_owned();
        (server.login.is_none() && !database.is_empty() && is_plain(&database, "_$-")).then_some((
            is_redshift,
            server,
            database,
        ))
    };
    parse().ok_or_else(|| {
        Error::invalid(
            "it is jdbc:redshift:// or jdbc:postgresql://, HOST:PORT/DATABASE, and at most ?ssl=true or ?ssl=false",
        )
    })
}

/// Quotes each name. As in SQL, one that comes without quotes is folded to lower case.
fn identifiers(text: &str, separator: char) -> Result<Vec<String>> {
    let quote = |name: &str| {
        let bare = name.strip_prefix('"').and_then(|name| name.strip_suffix('"'));
        let bare = bare.map_or_else(|| name.to_ascii_lowercase(), str::to_owned);
        match !bare.is_empty() && is_plain(&bare, if name.starts_with('"') { "_$- " } else { "_$" }) {
            true => Ok(format!("\"{bare}\"")),
            false => Err(Error::invalid(format!("{} is not a plain SQL name", quoted(name)))),
        }
    };
    text.split(separator).map(str::trim).map(quote).collect()
}

/// They end the COPY statement, so they must not be able to begin another.
fn copy_options(text: &str) -> Result<String> {
    let outside_quotes = || text.split('\'').step_by(2);
    let is_closed = text.matches('\'').count().is_multiple_of(2) && !text.contains("\\'");
    match is_closed && outside_quotes().all(|words| is_plain(words, " \t\r\n_")) {
        true => Ok(text.into()),
        false => Err(Error::invalid("it can hold only words, numbers and texts in single quotes")),
    }
}

fn json_only(text: &str) -> Result<String> {
    let words = text.to_ascii_lowercase();
    match words.split_whitespace().filter(|word| !matches!(*word, "format" | "as")).eq(["json", "'auto'"]) {
        true => Ok(text.into()),
        false => Err(Error::invalid("PostgreSQL takes JSON records, so it can only be json 'auto'")),
    }
}
