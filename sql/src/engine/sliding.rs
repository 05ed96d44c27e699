//! OVER with a range of time: it keeps the rows that a later one can still reach, and gives each
//! row's result once the watermark has passed it.

use std::sync::Arc;

use datafusion::arrow::array::{AsArray, BooleanArray, RecordBatch, TimestampNanosecondArray};
use datafusion::arrow::compute::{CastOptions, cast_with_options, concat_batches, filter_record_batch};
use datafusion::arrow::datatypes::{DataType, SchemaRef, TimeUnit};
use datafusion::common::exec_err;
use datafusion::error::Result;
use datafusion::physical_expr::PhysicalExpr;

use super::stage::Stage;

pub struct Sliding {
    /// The window functions, with their sorts.
    pub functions: Stage,
    /// The rows' time, in what goes in and in what comes out.
    pub time_in: Arc<dyn PhysicalExpr>,
    pub time_out: Arc<dyn PhysicalExpr>,
    pub arguments: Vec<Arc<dyn PhysicalExpr>>,
    /// The longest of the ranges, in nanoseconds.
    pub reach: i64,
    pub schema: SchemaRef,
    pub rows: Vec<RecordBatch>,
}

impl Sliding {
    /// The rows' times. It tries the functions' arguments too, so that a bad row fails before it is kept.
    pub fn prepare(&self, rows: &RecordBatch) -> Result<TimestampNanosecondArray> {
        self.arguments.iter().try_for_each(|argument| argument.evaluate(rows).map(drop))?;
        times(&self.time_in, rows)
    }

    pub fn bytes(&self) -> usize {
        self.rows.iter().map(RecordBatch::get_array_memory_size).sum()
    }

    /// The results of the rows from the last watermark up to this one.
    pub async fn close(&mut self, last: i64, watermark: i64) -> Result<Vec<RecordBatch>> {
        let all = concat_batches(&self.schema, &self.rows)?;
        self.rows = vec![within(&self.time_in, &all, watermark.saturating_sub(self.reach), i64::MAX)?];
        if !times(&self.time_in, &all)?.values().iter().any(|time| (last..watermark).contains(time)) {
            return Ok(Vec::new());
        }
        let results = self.functions.run(within(&self.time_in, &all, i64::MIN, watermark)?).await?;
        results.iter().map(|rows| within(&self.time_out, rows, last, watermark)).collect()
    }

    pub fn snapshot(&self) -> Result<RecordBatch> {
        Ok(concat_batches(&self.schema, &self.rows)?)
    }
}

fn times(time: &Arc<dyn PhysicalExpr>, rows: &RecordBatch) -> Result<TimestampNanosecondArray> {
    let (nanos, strictly) =
        (DataType::Timestamp(TimeUnit::Nanosecond, None), CastOptions { safe: false, ..Default::default() });
    let times = cast_with_options(&time.evaluate(rows)?.into_array(rows.num_rows())?, &nanos, &strictly)?;
    if times.null_count() > 0 { exec_err!("it has no time for its window") } else { Ok(times.as_primitive().clone()) }
}

fn within(time: &Arc<dyn PhysicalExpr>, rows: &RecordBatch, from: i64, to: i64) -> Result<RecordBatch> {
    let is_within: BooleanArray = times(time, rows)?.values().iter().map(|it| Some((from..to).contains(it))).collect();
    Ok(filter_record_batch(rows, &is_within)?)
}
