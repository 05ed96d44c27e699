//! Results as text: JSON objects, CSV lines, or a table's cells.

use std::sync::Arc;

use anyhow::Result;
use datafusion::arrow::array::{Array, AsArray, Float64Array, RecordBatch};
use datafusion::arrow::datatypes::FieldRef;
use datafusion::arrow::error::ArrowError;
use datafusion::arrow::json::writer::{
    Encoder, EncoderFactory, EncoderOptions, LineDelimited, NullableEncoder, WriterBuilder,
};
use datafusion::arrow::util::display::{ArrayFormatter, FormatOptions};

/// An object a line, nulls included.
pub fn json_lines(rows: &RecordBatch) -> Result<Vec<u8>> {
    let mut writer = WriterBuilder::new()
        .with_explicit_nulls(true)
        .with_encoder_factory(Arc::new(Doubles))
        .build::<_, LineDelimited>(Vec::new());
    writer.write(rows)?;
    Ok(writer.into_inner())
}

/// A whole number stays as its record had it, and one that JSON lacks becomes a string and not null.
#[derive(Debug)]
struct Doubles;

struct DoubleEncoder<'a>(&'a Float64Array);

impl EncoderFactory for Doubles {
    fn make_default_encoder<'a>(
        &self,
        _: &'a FieldRef,
        array: &'a dyn Array,
        _: &'a EncoderOptions,
    ) -> Result<Option<NullableEncoder<'a>>, ArrowError> {
        Ok(array.as_primitive_opt().map(|it| NullableEncoder::new(Box::new(DoubleEncoder(it)), array.logical_nulls())))
    }
}

impl Encoder for DoubleEncoder<'_> {
    fn encode(&mut self, row: usize, out: &mut Vec<u8>) {
        let _ = match self.0.value(row) {
            number if !number.is_finite() => serde_json::to_writer(out, &number.to_string()),
            number if number.fract() == 0.0 && number.abs() < 2f64.powi(53) => {
                serde_json::to_writer(out, &(number as i64))
            }
            number => serde_json::to_writer(out, &number),
        };
    }
}

pub fn csv_lines(rows: &RecordBatch, header: bool) -> Result<Vec<u8>> {
    let mut writer = datafusion::arrow::csv::WriterBuilder::new().with_header(header).build(Vec::new());
    writer.write(rows)?;
    Ok(writer.into_inner())
}

pub fn cells(rows: &RecordBatch) -> Result<Vec<Vec<String>>> {
    let options = FormatOptions::new().with_null("NULL");
    let columns: Vec<_> =
        rows.columns().iter().map(|it| ArrayFormatter::try_new(it, &options)).collect::<Result<_, _>>()?;
    Ok((0..rows.num_rows()).map(|row| columns.iter().map(|column| column.value(row).to_string()).collect()).collect())
}
