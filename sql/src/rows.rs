//! Results as text: JSON objects, CSV lines, or a table's cells.

use anyhow::Result;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::json::writer::{LineDelimited, WriterBuilder};
use datafusion::arrow::util::display::{ArrayFormatter, FormatOptions};

/// An object a line, nulls included.
pub fn json_lines(rows: &RecordBatch) -> Result<Vec<u8>> {
    let mut writer = WriterBuilder::new().with_explicit_nulls(true).build::<_, LineDelimited>(Vec::new());
    writer.write(rows)?;
    Ok(writer.into_inner())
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
