//! A stream as a table.

mod decode;
mod feed;
mod layout;
mod scan;

use std::sync::Arc;

use anyhow::{Result, bail};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef, TimeUnit};
use tristream_model::schema::{Column, Format, Kind, Layout, Spelling};

pub use decode::{Decoder, Misfit};
pub use feed::Feed;
pub use layout::{Declaration, Extent, survey};
pub use scan::{Misfits, StreamTable};

use crate::script::Text;

/// What a record has besides its payload. Each is a column only of a query that names it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Meta {
    PartitionKey,
    ShardId,
    SequenceNumber,
    ArrivalTime,
    Data,
}

impl Meta {
    /// A leading underscore reaches it where the payload has a column of the same name.
    pub fn named(name: &str) -> Option<Self> {
        Some(match &*name.strip_prefix('_').unwrap_or(name).to_lowercase() {
            "partition_key" => Self::PartitionKey,
            "shard_id" => Self::ShardId,
            "sequence_number" => Self::SequenceNumber,
            "arrival_time" | "rowtime" | "approximate_arrival_time" => Self::ArrivalTime,
            "data" => Self::Data,
            _ => return None,
        })
    }
}

#[derive(Debug, Clone)]
pub enum Part {
    Payload(Column),
    Meta(Meta),
}

#[derive(Debug)]
pub struct Table {
    pub name: String,
    pub stream: String,
    pub layout: Layout,
    /// One for each field of the schema.
    pub parts: Vec<Part>,
    pub schema: SchemaRef,
}

impl Table {
    pub fn new(name: &str, stream: &str, layout: Layout, sql: &Text) -> Self {
        let mut columns: Vec<_> =
            layout.columns.iter().map(|it| (it.name.clone(), Part::Payload(it.clone()))).collect();
        // A sliding window of the old dialect goes by ROWTIME without naming it.
        let implied =
            sql.mentions("preceding").then_some("ROWTIME").filter(|_| !sql.has_wildcard() || !sql.mentions("order"));
        let wanted = sql.words().chain(implied).chain(layout.columns.is_empty().then_some("data"));
        for (word, meta) in wanted.filter_map(|word| Some((word, Meta::named(word)?))) {
            if !columns.iter().any(|(name, _)| name.eq_ignore_ascii_case(word)) {
                let name = if word.eq_ignore_ascii_case("rowtime") { "ROWTIME" } else { word };
                columns.push((name.to_owned(), Part::Meta(meta)));
            }
        }
        let fields: Vec<_> = columns.iter().map(|(name, part)| Field::new(name, part.data_type(), true)).collect();
        let parts = columns.into_iter().map(|(_, part)| part).collect();
        Self { name: name.into(), stream: stream.into(), layout, parts, schema: Arc::new(Schema::new(fields)) }
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.schema.fields().iter().map(|field| &**field.name()).chain([&*self.name])
    }

    /// The first column that the SQL names, and that no record has had a value for yet.
    pub fn unseen_in(&self, sql: &Text) -> Option<&str> {
        let mut unseen = self.layout.columns.iter().filter(|it| it.spelling == Spelling::Unseen).map(|it| &*it.name);
        unseen.find(|name| sql.mentions(name.rsplit('.').next().unwrap_or(name)))
    }

    /// Whether further records could change what the SQL's names mean, with no sign of it in a scan.
    pub fn needs_survey(&self, sql: &Text) -> bool {
        let may_be_a_member = self.layout.format == Format::Json && sql.mentions("data");
        let is_respelled = |word: &str| {
            let parts = || self.layout.columns.iter().flat_map(|it| it.name.split('.').chain([&*it.name]));
            !parts().any(|name| name == word) && parts().any(|name| name.eq_ignore_ascii_case(word))
        };
        // A later record may have the member in the spelling that the SQL uses.
        let may_have_a_twin = self.layout.format == Format::Json && sql.words().any(is_respelled);
        may_be_a_member || may_have_a_twin || self.unseen_in(sql).is_some()
    }

    /// Whether the SQL names a column of the payload that is called as the arrival time is.
    pub fn hides_arrival_time(&self, sql: &Text) -> bool {
        self.layout.columns.iter().any(|it| Meta::named(&it.name) == Some(Meta::ArrivalTime) && sql.mentions(&it.name))
    }

    /// The columns that a scan with that projection reads, unless one of them could be read in two ways.
    pub fn wanted(&self, projection: Option<&[usize]>) -> Result<Vec<usize>> {
        let wanted = projection.map_or_else(|| (0..self.parts.len()).collect(), <[_]>::to_vec);
        for at in &wanted {
            if let Part::Payload(Column { name, spelling: Spelling::Ambiguous(why), .. }) = &self.parts[*at] {
                bail!(
                    "column {name:?} of {} is ambiguous: {why}. Declare it as TEXT with --columns, and convert it in the query",
                    self.name
                );
            }
        }
        Ok(wanted)
    }
}

impl Part {
    fn kind(&self) -> Kind {
        match self {
            Self::Payload(column) => column.kind,
            Self::Meta(Meta::ArrivalTime) => Kind::Timestamp,
            Self::Meta(_) => Kind::Text,
        }
    }

    fn data_type(&self) -> DataType {
        match self.kind() {
            Kind::Bool => DataType::Boolean,
            Kind::Int => DataType::Int64,
            Kind::Float => DataType::Float64,
            Kind::Text => DataType::Utf8,
            Kind::Date => DataType::Date32,
            Kind::Timestamp => DataType::Timestamp(TimeUnit::Microsecond, None),
        }
    }
}
