//! Turns records into Arrow's columns, reading only the values that the query uses.

use std::sync::Arc;

use datafusion::arrow::array::{
    ArrayRef, BooleanBuilder, Date32Builder, Float64Builder, Int64Builder, RecordBatch, RecordBatchOptions,
    StringBuilder, TimestampMicrosecondBuilder,
};
use datafusion::error::Result;
use tristream_client::UserRecord;
use tristream_model::schema::{CsvFields, Format, Kind, Source, Value, each_member, text_of};

use super::{Meta, Part, Table};

/// A record that is no row of its table.
pub struct Misfit {
    pub record: UserRecord,
    pub why: String,
}

pub struct Decoder {
    table: Arc<Table>,
    wanted: Vec<usize>,
    members: Vec<Member>,
    fields: CsvFields,
}

/// A JSON member that is a wanted column, or has some inside.
struct Member {
    name: String,
    /// Places in `wanted`.
    slots: Vec<usize>,
    inner: Vec<Member>,
}

impl Decoder {
    pub fn new(table: Arc<Table>, wanted: Vec<usize>) -> Self {
        let mut members = Vec::new();
        for (slot, at) in wanted.iter().enumerate() {
            if let Part::Payload(column) = &table.parts[*at]
                && let Source::Path(path) = &column.source
            {
                Member::add(&mut members, path, slot);
            }
        }
        let separator = if let Format::Csv { separator, .. } = table.layout.format { separator } else { b',' };
        Self { table, wanted, members, fields: CsvFields::new(separator) }
    }

    /// The wanted columns. `records` keeps those that became its rows: blank ones and headers do not.
    pub fn decode(
        &mut self,
        shard: &str,
        records: &mut Vec<UserRecord>,
        misfits: &mut Vec<Misfit>,
    ) -> Result<RecordBatch> {
        let parts: Vec<&Part> = self.wanted.iter().map(|at| &self.table.parts[*at]).collect();
        let mut builders: Vec<_> = parts.iter().map(|part| Builder::new(part.kind(), records.len())).collect();
        let (mut is_row, mut row) = (Vec::with_capacity(records.len()), Vec::new());
        for record in records.iter() {
            row.clear();
            row.extend(parts.iter().map(|part| meta_value(part, shard, record)));
            let read = match (&self.table.layout.format, text_of(&record.data)) {
                (Format::Text, _) => Ok(true),
                (_, Err(why)) => Err(why),
                (_, Ok(None)) => Ok(false),
                (Format::Json, Ok(Some(text))) => read_object(text, &self.members, &parts, &mut row).map(|()| true),
                (format @ Format::Csv { fields: width, .. }, Ok(Some(text))) => {
                    self.fields.of(text).and_then(|fields| read_fields(&fields, format, *width, &parts, &mut row))
                }
            };
            is_row.push(read == Ok(true));
            match read {
                Ok(true) => builders.iter_mut().zip(&row).for_each(|(builder, value)| builder.append(value)),
                Ok(false) => {}
                Err(why) => misfits.push(Misfit { record: record.clone(), why }),
            }
        }
        drop(row);
        let mut is_row = is_row.into_iter();
        records.retain(|_| is_row.next() == Some(true));
        let (schema, options) = (self.table.schema.project(&self.wanted)?, RecordBatchOptions::new());
        let columns = builders.iter_mut().map(Builder::finish).collect();
        Ok(RecordBatch::try_new_with_options(schema.into(), columns, &options.with_row_count(Some(records.len())))?)
    }
}

fn meta_value<'a>(part: &Part, shard: &'a str, record: &'a UserRecord) -> Value<'a> {
    match part {
        Part::Payload(_) => Value::Null,
        Part::Meta(Meta::PartitionKey) => Value::Text(String::from_utf8_lossy(&record.partition_key)),
        Part::Meta(Meta::ShardId) => Value::Text(shard.into()),
        Part::Meta(Meta::SequenceNumber) => Value::Text(String::from_utf8_lossy(&record.sequence_number)),
        Part::Meta(Meta::ArrivalTime) => Value::Timestamp(record.arrival_ms as i64 * 1000),
        Part::Meta(Meta::Data) => Value::Text(String::from_utf8_lossy(&record.data)),
    }
}

fn read_object<'a>(object: &'a str, members: &[Member], parts: &[&Part], row: &mut [Value<'a>]) -> Result<(), String> {
    let mut outcome = Ok(());
    each_member(object, |name, json| {
        let Some(member) = members.iter().find(|member| member.name == name) else { return };
        let mut read = || {
            for slot in &member.slots {
                let Part::Payload(column) = parts[*slot] else { continue };
                row[*slot] = column.json_value(json)?;
            }
            if member.inner.is_empty() || !json.starts_with('{') {
                Ok(())
            } else {
                read_object(json, &member.inner, parts, row)
            }
        };
        if let Err(why) = read() {
            outcome = Err(why);
        }
    })?;
    outcome
}

/// Returns whether the fields are data.
fn read_fields(
    fields: &[&str],
    format: &Format,
    width: usize,
    parts: &[&Part],
    row: &mut [Value],
) -> Result<bool, String> {
    if format.is_heading(fields) {
        return Ok(false);
    }
    if fields.len() != width {
        return Err(format!("it has {} CSV fields, and the table has {width}", fields.len()));
    }
    // Spreadsheets save their empty rows as separators alone.
    if fields.iter().all(|field| field.is_empty()) {
        return Ok(false);
    }
    for (part, value) in parts.iter().zip(row) {
        if let Part::Payload(column) = part
            && let Source::Field(at) = column.source
        {
            *value = column.csv_value(fields.get(at).unwrap_or(&""))?.into_owned();
        }
    }
    Ok(true)
}

impl Member {
    fn add(members: &mut Vec<Self>, path: &[String], slot: usize) {
        let Some((name, rest)) = path.split_first() else { return };
        let at = members.iter().position(|member| member.name == *name).unwrap_or_else(|| {
            members.push(Self { name: name.clone(), slots: Vec::new(), inner: Vec::new() });
            members.len() - 1
        });
        if rest.is_empty() { members[at].slots.push(slot) } else { Self::add(&mut members[at].inner, rest, slot) }
    }
}

enum Builder {
    Bool(BooleanBuilder),
    Int(Int64Builder),
    Float(Float64Builder),
    Text(StringBuilder),
    Date(Date32Builder),
    Timestamp(TimestampMicrosecondBuilder),
}

impl Builder {
    fn new(kind: Kind, rows: usize) -> Self {
        match kind {
            Kind::Bool => Self::Bool(BooleanBuilder::with_capacity(rows)),
            Kind::Int => Self::Int(Int64Builder::with_capacity(rows)),
            Kind::Float => Self::Float(Float64Builder::with_capacity(rows)),
            Kind::Text => Self::Text(StringBuilder::with_capacity(rows, 8 * rows)),
            Kind::Date => Self::Date(Date32Builder::with_capacity(rows)),
            Kind::Timestamp => Self::Timestamp(TimestampMicrosecondBuilder::with_capacity(rows)),
        }
    }

    /// The value is of the column's kind, or null.
    fn append(&mut self, value: &Value) {
        macro_rules! append {
            ($($kind:ident),*) => {
                match (self, value) {
                    $((Self::$kind(builder), Value::$kind(value)) => builder.append_value(*value),)*
                    (Self::Text(builder), Value::Text(text)) => builder.append_value(text),
                    $((Self::$kind(builder), _) => builder.append_null(),)*
                    (Self::Text(builder), _) => builder.append_null(),
                }
            };
        }
        append!(Bool, Int, Float, Date, Timestamp);
    }

    fn finish(&mut self) -> ArrayRef {
        match self {
            Self::Bool(builder) => Arc::new(builder.finish()),
            Self::Int(builder) => Arc::new(builder.finish()),
            Self::Float(builder) => Arc::new(builder.finish()),
            Self::Text(builder) => Arc::new(builder.finish()),
            Self::Date(builder) => Arc::new(builder.finish()),
            Self::Timestamp(builder) => Arc::new(builder.finish()),
        }
    }
}
