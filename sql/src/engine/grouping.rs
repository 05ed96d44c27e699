//! GROUP BY with a window: it keeps the groups of open windows, and gives up those of closed ones.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, BooleanArray, RecordBatch, TimestampNanosecondArray};
use datafusion::arrow::compute::{
    SortColumn, filter_record_batch, lexsort_to_indices, not, partition, take_record_batch,
};
use datafusion::arrow::datatypes::{SchemaRef, TimestampNanosecondType};
use datafusion::common::{exec_err, not_impl_err};
use datafusion::error::Result;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::aggregates::AggregateExec;

use super::groups::{Arguments, Groups, Recipe};
use super::windows::{Shape, Span};

type Expression = Arc<dyn PhysicalExpr>;

pub struct Grouping {
    shape: Shape,
    keys: Vec<Expression>,
    /// Where among the keys the window's start is. Its end comes next.
    start: usize,
    arguments: Vec<(Vec<Expression>, Option<Expression>)>,
    recipe: Recipe,
    output: SchemaRef,
    open: Groups,
    /// No window closes before the watermark reaches this.
    earliest_end: i64,
}

/// Rows whose expressions are evaluated, so that adding them can no longer fail for any one's sake.
pub struct Prepared {
    keys: Vec<ArrayRef>,
    arguments: Vec<Arguments>,
    pub times: TimestampNanosecondArray,
}

impl Grouping {
    /// `first` reads the rows, and `output` is the schema of the finished groups.
    pub fn new(first: &AggregateExec, output: SchemaRef, start: usize, shape: Shape) -> Result<Self> {
        if first.group_expr().has_grouping_set() {
            return not_impl_err!("ROLLUP, CUBE and GROUPING SETS cannot go with a window");
        }
        if let Some(it) =
            first.aggr_expr().iter().find(|it| !it.order_bys().is_empty() && it.order_sensitivity().hard_requires())
        {
            return not_impl_err!("{} with ORDER BY cannot go with a window", it.fun().name());
        }
        let arguments = first.aggr_expr().iter().zip(first.filter_expr()).map(|(function, filter)| {
            let orderings = function.order_bys().iter().map(|order| order.expr.clone());
            (function.expressions().into_iter().chain(orderings).collect(), filter.clone())
        });
        let keys = first.group_expr().group_schema(&first.input().schema())?;
        let recipe = Recipe { keys, functions: first.aggr_expr().to_vec() };
        Ok(Self {
            shape,
            keys: first.group_expr().input_exprs(),
            start,
            arguments: arguments.collect(),
            open: Groups::new(&recipe)?,
            recipe,
            output,
            earliest_end: i64::MAX,
        })
    }

    pub fn prepare(&self, rows: &RecordBatch) -> Result<Prepared> {
        let evaluate = |expression: &Expression| expression.evaluate(rows)?.into_array(rows.num_rows());
        let keys: Vec<_> = self.keys.iter().map(evaluate).collect::<Result<_>>()?;
        if keys[self.start].null_count() > 0 {
            return exec_err!("it has no time for its window");
        }
        let arguments = self.arguments.iter().map(|(values, filter)| {
            let filter = filter.as_ref().map(evaluate).transpose()?.map(|filter| filter.as_boolean().clone());
            Ok((values.iter().map(evaluate).collect::<Result<_>>()?, filter))
        });
        Ok(Prepared {
            times: keys[self.start].as_primitive().clone(),
            arguments: arguments.collect::<Result<_>>()?,
            keys,
        })
    }

    pub fn is_late(&self, time: i64, watermark: i64) -> bool {
        self.shape.is_late(time, watermark)
    }

    pub fn add(&mut self, Prepared { mut keys, arguments, times }: Prepared) -> Result<()> {
        for number in 0..self.shape.overlap() {
            let spans: Vec<Span> = times.values().iter().map(|time| self.shape.span(*time, number)).collect();
            self.earliest_end = spans.iter().map(|(_, end)| *end).fold(self.earliest_end, i64::min);
            self.set_spans(&mut keys, &spans);
            self.open.update(&keys, &arguments)?;
        }
        Ok(())
    }

    pub fn bytes(&self) -> usize {
        self.open.bytes()
    }

    /// The finished groups of the windows that end by the watermark, in order of window.
    /// With `compact`, the rows of sessions are merged even if none can end.
    pub fn close(&mut self, watermark: i64, compact: bool) -> Result<Option<RecordBatch>> {
        if watermark < self.earliest_end && !(compact && self.shape.depends_on_rows()) {
            return Ok(None);
        }
        let Some(mut state) = self.open.take_state()? else { return Ok(None) };
        if self.shape.depends_on_rows() {
            state = self.merge_spans(&state, watermark)?;
        }
        let is_closed: BooleanArray = self.spans(&state).iter().map(|(_, end)| Some(*end <= watermark)).collect();
        self.restore(&filter_record_batch(&state, &not(&is_closed)?)?)?;
        if is_closed.true_count() == 0 {
            return Ok(None);
        }
        let mut closed = Groups::new(&self.recipe)?;
        closed.merge(&filter_record_batch(&state, &is_closed)?)?;
        sorted(&closed.finish(self.output.clone())?, [self.start + 1, self.start]).map(Some)
    }

    /// What [`Grouping::close`] gave, a window at a time.
    pub fn windows_in(&self, closed: &RecordBatch) -> Result<Vec<RecordBatch>> {
        let windows = partition(&closed.columns()[self.start..self.start + 2])?.ranges();
        Ok(windows.into_iter().map(|rows| closed.slice(rows.start, rows.len())).collect())
    }

    pub fn snapshot(&mut self) -> Result<Option<RecordBatch>> {
        let state = self.open.take_state()?;
        state.iter().try_for_each(|state| self.open.merge(state))?;
        Ok(state)
    }

    /// Into a grouping that has no groups.
    pub fn restore(&mut self, state: &RecordBatch) -> Result<()> {
        self.earliest_end = self.spans(state).iter().map(|(_, end)| *end).min().unwrap_or(i64::MAX);
        if state.num_rows() > 0 { self.open.merge(state) } else { Ok(()) }
    }

    fn merge_spans(&self, state: &RecordBatch, watermark: i64) -> Result<RecordBatch> {
        let others = || (0..self.keys.len()).filter(|at| !(self.start..self.start + 2).contains(at));
        let state = sorted(state, others().chain([self.start]))?;
        let (mut spans, mut columns) = (self.spans(&state), state.columns().to_vec());
        let other_keys: Vec<_> = others().map(|at| columns[at].clone()).collect();
        match other_keys.is_empty() {
            true => self.shape.merge(&mut spans, watermark),
            false => partition(&other_keys)?
                .ranges()
                .into_iter()
                .for_each(|rows| self.shape.merge(&mut spans[rows], watermark)),
        }
        self.set_spans(&mut columns, &spans);
        Ok(RecordBatch::try_new(state.schema(), columns)?)
    }

    fn spans(&self, state: &RecordBatch) -> Vec<Span> {
        let times = |at: usize| state.column(at).as_primitive::<TimestampNanosecondType>().values().iter().copied();
        times(self.start).zip(times(self.start + 1)).collect()
    }

    fn set_spans(&self, columns: &mut [ArrayRef], spans: &[Span]) {
        columns[self.start] = Arc::new(TimestampNanosecondArray::from_iter_values(spans.iter().map(|span| span.0)));
        columns[self.start + 1] = Arc::new(TimestampNanosecondArray::from_iter_values(spans.iter().map(|span| span.1)));
    }
}

fn sorted(rows: &RecordBatch, by: impl IntoIterator<Item = usize>) -> Result<RecordBatch> {
    let columns: Vec<_> =
        by.into_iter().map(|at| SortColumn { values: rows.column(at).clone(), options: None }).collect();
    Ok(take_record_batch(rows, &lexsort_to_indices(&columns, None)?)?)
}
