//! Converts JSON records to a Parquet file.

pub(super) mod glue;
mod scalars;
mod shred;

use std::sync::Arc;

use parquet::basic::{Compression, LogicalType, Repetition, TimeUnit, Type as Physical};
use parquet::errors::Result;
use parquet::file::properties::{WriterProperties, WriterVersion};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::types::{Type, TypePtr};
use tristream_model::pipeline::{Column, ColumnType, Parquet, ParquetCodec};

use super::batch::{Piece, Reject};
use crate::engine::runs;
use shred::Shredder;

const DECIMAL_BYTES: i32 = 16;
/// A row costs memory in every column, however little of it the record fills.
const CELL_BYTES: usize = 8;

/// `None` if no record fits the columns.
pub(super) fn encode(
    settings: &Parquet,
    columns: &[Column],
    pieces: &[&Piece],
    rejects: &mut Vec<Reject>,
) -> Result<Option<Vec<u8>>> {
    let codec = match settings.codec {
        ParquetCodec::Snappy => Compression::SNAPPY,
        ParquetCodec::Gzip => Compression::GZIP(Default::default()),
        ParquetCodec::Zstd => Compression::ZSTD(Default::default()),
        ParquetCodec::Uncompressed => Compression::UNCOMPRESSED,
    };
    let properties = WriterProperties::builder()
        .set_compression(codec)
        .set_dictionary_enabled(settings.dictionary)
        .set_data_page_size_limit(settings.page_bytes)
        .set_writer_version(if settings.version_2 { WriterVersion::PARQUET_2_0 } else { WriterVersion::PARQUET_1_0 });
    let schema = Type::group_type_builder("schema").with_fields(fields(columns)?).build()?;
    let mut file = SerializedFileWriter::new(Vec::new(), schema.into(), properties.build().into())?;
    let row_bytes = file.schema_descr().num_columns() * CELL_BYTES;
    for group in runs(pieces, (usize::MAX, settings.row_group_bytes), |piece| piece.data.len() + row_bytes) {
        let mut shredder = Shredder::new(settings, columns, file.schema_descr().num_columns());
        let failures = group.iter().filter_map(|piece| Some((piece, shredder.add(&piece.data).err()?)));
        let before = rejects.len();
        rejects.extend(failures.map(|(piece, why)| piece.reject("DataFormatConversion.MalformedData", why)));
        if rejects.len() - before < group.len() {
            let mut row_group = file.next_row_group()?;
            shredder.write(&mut row_group)?;
            row_group.close()?;
        }
    }
    if file.flushed_row_groups().is_empty() { Ok(None) } else { file.into_inner().map(Some) }
}

fn fields(columns: &[Column]) -> Result<Vec<TypePtr>> {
    columns.iter().map(|column| field(&column.name, &column.kind, Repetition::OPTIONAL)).collect()
}

fn field(name: &str, kind: &ColumnType, repetition: Repetition) -> Result<TypePtr> {
    let group = |logical, fields| {
        let builder = Type::group_type_builder(name).with_repetition(repetition).with_logical_type(logical);
        builder.with_fields(fields).build().map(Arc::new)
    };
    let repeated = |name, fields| {
        let builder = Type::group_type_builder(name).with_repetition(Repetition::REPEATED).with_fields(fields);
        builder.build().map(|entries| vec![Arc::new(entries)])
    };
    let leaf = |physical, logical| {
        Type::primitive_type_builder(name, physical).with_repetition(repetition).with_logical_type(logical)
    };
    let builder = match kind {
        ColumnType::Struct(columns) => return group(None, fields(columns)?),
        ColumnType::Array(element) => {
            let element = field("element", element, Repetition::OPTIONAL)?;
            return group(Some(LogicalType::List), repeated("list", vec![element])?);
        }
        ColumnType::Map(value) => {
            let key = field("key", &ColumnType::String, Repetition::REQUIRED)?;
            let value = field("value", value, Repetition::OPTIONAL)?;
            return group(Some(LogicalType::Map), repeated("key_value", vec![key, value])?);
        }
        ColumnType::Boolean => leaf(Physical::BOOLEAN, None),
        ColumnType::Integer(64) => leaf(Physical::INT64, None),
        ColumnType::Integer(bits) => leaf(Physical::INT32, Some(LogicalType::integer(*bits as i8, true))),
        ColumnType::Float => leaf(Physical::FLOAT, None),
        ColumnType::Double => leaf(Physical::DOUBLE, None),
        ColumnType::String => leaf(Physical::BYTE_ARRAY, Some(LogicalType::String)),
        ColumnType::Date => leaf(Physical::INT32, Some(LogicalType::Date)),
        ColumnType::Timestamp => leaf(Physical::INT64, Some(LogicalType::timestamp(true, TimeUnit::MICROS))),
        ColumnType::Decimal { precision, scale } => {
            let (precision, scale) = (i32::from(*precision), i32::from(*scale));
            let decimal = leaf(Physical::FIXED_LEN_BYTE_ARRAY, Some(LogicalType::decimal(scale, precision)));
            decimal.with_length(DECIMAL_BYTES).with_precision(precision).with_scale(scale)
        }
    };
    builder.build().map(Arc::new)
}
