//! Prints a query's results.

use std::sync::Arc;

use anyhow::Result;
use datafusion::arrow::array::{ArrayRef, AsArray, RecordBatch, StringArray};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::DataType;
use tristream_command::output::{self, table};

use crate::rows;

/// A table's columns are lined up within this many rows.
const TABLE_ROWS: usize = 10_000;

#[derive(Clone, Copy, PartialEq)]
pub enum Style {
    Table,
    Json,
    Csv,
}

pub struct Printer {
    style: Style,
    header: Vec<String>,
    cells: Vec<Vec<String>>,
    has_begun: bool,
}

impl Printer {
    pub fn new(style: Style) -> Self {
        Self { style, header: Vec::new(), cells: Vec::new(), has_begun: false }
    }

    pub fn print(&mut self, batch: &RecordBatch) -> Result<()> {
        let is_first = !std::mem::replace(&mut self.has_begun, true);
        match self.style {
            Style::Json => write(&rows::json_lines(batch)?),
            Style::Csv => write(&rows::csv_lines(&without_formulas(batch)?, is_first)?),
            Style::Table => {
                if is_first {
                    self.header = batch.schema().fields().iter().map(|field| field.name().clone()).collect();
                }
                self.cells.extend(rows::cells(batch)?);
                if self.cells.len() >= TABLE_ROWS { self.flush() } else { Ok(()) }
            }
        }
    }

    pub fn flush(&mut self) -> Result<()> {
        let (header, cells) = (std::mem::take(&mut self.header), std::mem::take(&mut self.cells));
        if header.is_empty() && cells.is_empty() {
            return Ok(());
        }
        write((table(&header.iter().map(String::as_str).collect::<Vec<_>>(), cells) + "\n").as_bytes())
    }
}

fn write(bytes: &[u8]) -> Result<()> {
    Ok(tokio::task::block_in_place(|| output::write(bytes))?)
}

/// A spreadsheet would run text that begins like a formula, so an apostrophe goes before it.
fn without_formulas(batch: &RecordBatch) -> Result<RecordBatch> {
    let guard = |text: &str| {
        let is_formula = text.starts_with(['=', '+', '-', '@', '\t', '\r']) && text.parse::<f64>().is_err();
        if is_formula { format!("'{text}") } else { text.to_owned() }
    };
    let mut columns = Vec::new();
    for (field, column) in batch.schema().fields().iter().zip(batch.columns()) {
        let guarded: ArrayRef = match column.data_type() {
            DataType::Utf8 | DataType::LargeUtf8 | DataType::Utf8View => {
                let texts = cast(column, &DataType::Utf8)?;
                Arc::new(texts.as_string::<i32>().iter().map(|text| text.map(guard)).collect::<StringArray>())
            }
            _ => column.clone(),
        };
        columns.push((guard(field.name()), guarded));
    }
    Ok(RecordBatch::try_from_iter(columns)?)
}
