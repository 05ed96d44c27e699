//! Pipelines: delivery streams and function triggers. On every interface a pipeline's settings are
//! the JSON document that AWS's own call takes, and that document is what is stored.

mod columns;
mod delivery;
mod destination;
mod document;
mod filter;
mod parquet;
mod places;
mod prefix;
mod processors;
mod section;
mod status;
#[cfg(test)]
mod tests;
mod trigger;

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use columns::{Column, ColumnType, parse_columns};
pub use delivery::{Buffer, Compression, Delivery, Output, Source};
pub use destination::{Destination, Dialect, HttpEndpoint, Rotation, SearchIndex, Warehouse};
pub use document::{DESTINATIONS, Document, parse_document};
pub use filter::Filter;
pub use parquet::{Parquet, ParquetCodec, Schema};
pub use places::{Bucket, Function, Url, stream_of_arn};
pub use prefix::{Fill, PartitionKeys, Prefix};
pub use processors::{Processors, Splitting, Transform};
pub use status::{Activity, Report};
pub use trigger::{FailureDestination, Trigger};

use crate::access::ACCOUNT_ID;
use crate::stream::Tags;
use crate::{Error, ErrorKind, Result};

pub const MAX_DOCUMENT_BYTES: usize = 64 << 10;
pub const DEFAULT_REGION: &str = "us-east-1";

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kind {
    Delivery,
    Trigger,
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Delivery => "delivery stream",
            Self::Trigger => "trigger",
        })
    }
}

impl Kind {
    fn label(self) -> &'static str {
        match self {
            Self::Delivery => "delivery",
            Self::Trigger => "trigger",
        }
    }

    /// The board's table for the pipeline of that name.
    pub fn table(self, name: &str) -> String {
        format!("{}:{name}", self.label())
    }

    pub fn not_found(self, name: &str) -> Error {
        Error::new(ErrorKind::NotFound, format!("{self} {name} does not exist"))
    }
}

/// What is stored of a pipeline. It holds the destination's secrets, so it has no `Debug`.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Definition {
    pub kind: Kind,
    /// A trigger's is a UUID.
    pub name: String,
    /// Tells it from earlier pipelines of the same name.
    pub id: u64,
    /// From 1. It rises whenever the workers have to change what they do.
    pub version: u64,
    pub created_ms: u64,
    pub updated_ms: u64,
    /// For the ARNs in events.
    pub region: String,
    /// The stream that it reads.
    pub source: String,
    /// JSON, with every default filled in.
    pub document: String,
    pub tags: Tags,
    /// The mark of the delivery root that its folders lie in.
    pub folder_root: Option<String>,
}

#[derive(Debug, Clone)]
pub enum Settings {
    Delivery(Box<Delivery>),
    Trigger(Box<Trigger>),
}

impl Settings {
    /// Refuses whatever would not be honoured, and writes the defaults into the document.
    pub fn read(kind: Kind, document: &mut Document) -> Result<Self> {
        match kind {
            Kind::Delivery => section::read(document, Delivery::read).map(|it| Self::Delivery(Box::new(it))),
            Kind::Trigger => section::read(document, Trigger::read).map(|it| Self::Trigger(Box::new(it))),
        }
    }

    /// `None` for a delivery stream that takes direct puts.
    pub fn source_stream(&self) -> Option<&str> {
        match self {
            Self::Delivery(delivery) => match &delivery.source {
                Source::Stream { name, .. } => Some(name),
                Source::DirectPut { .. } => None,
            },
            Self::Trigger(trigger) => Some(&trigger.stream),
        }
    }
}

impl Definition {
    pub fn table(&self) -> String {
        self.kind.table(&self.name)
    }

    /// The managed consumer group that holds its positions.
    pub fn group(&self) -> String {
        format!("@{}.{}.{:08x}", self.kind.label(), self.name, self.id as u32)
    }

    /// The stream that would keep its direct puts.
    pub fn own_stream(&self) -> String {
        format!("firehose.{}.{:08x}", self.name, self.id as u32)
    }

    pub fn takes_puts(&self) -> bool {
        self.kind == Kind::Delivery && self.source == self.own_stream()
    }

    pub fn settings(&self) -> Result<Settings> {
        Settings::read(self.kind, &mut parse_document(self.document.as_bytes())?)
    }

    pub fn set_document(&mut self, document: Document) -> Result<()> {
        self.document = Value::Object(document).to_string();
        crate::limits::check_range("the size of the settings", self.document.len(), 0..=MAX_DOCUMENT_BYTES).map(drop)
    }

    /// The document with a caller's changes, not yet checked.
    pub fn document_with(&self, changes: Document) -> Result<Document> {
        let mut document = parse_document(self.document.as_bytes())?;
        match self.kind {
            Kind::Delivery => document::change_destination(&mut document, changes)?,
            Kind::Trigger => document::change_trigger(&mut document, changes)?,
        }
        Ok(document)
    }

    /// The document without its secrets.
    pub fn shown_document(&self) -> Result<Document> {
        let mut document = parse_document(self.document.as_bytes())?;
        document::remove_secrets(&mut document);
        Ok(document)
    }

    pub fn arn(&self) -> String {
        match self.kind {
            Kind::Delivery => self.arn_of("firehose", format_args!("deliverystream/{}", self.name)),
            Kind::Trigger => self.arn_of("lambda", format_args!("event-source-mapping:{}", self.name)),
        }
    }

    pub fn source_arn(&self) -> String {
        self.arn_of("kinesis", format_args!("stream/{}", self.source))
    }

    /// A URL stands for itself.
    pub fn function_arn(&self, function: &Function) -> String {
        match function {
            Function::Lambda(name) if name.starts_with("arn:") => name.clone(),
            Function::Lambda(name) => self.arn_of("lambda", format_args!("function:{name}")),
            Function::Url(url) => url.to_string(),
        }
    }

    fn arn_of(&self, service: &str, resource: fmt::Arguments<'_>) -> String {
        format!("arn:{}:{service}:{}:{ACCOUNT_ID}:{resource}", arn_partition(&self.region), self.region)
    }
}

pub fn arn_partition(region: &str) -> &'static str {
    match region {
        region if region.starts_with("cn-") => "aws-cn",
        region if region.starts_with("us-gov-") => "aws-us-gov",
        _ => "aws",
    }
}
