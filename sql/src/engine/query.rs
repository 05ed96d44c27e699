//! One continuous query: a stage before its window, the window's state, and a stage after it.

use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, TimestampNanosecondArray};
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{internal_datafusion_err, plan_err};
use datafusion::error::{DataFusionError, Result};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_expr::window::WindowExpr;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowAggExec};
use datafusion::prelude::SessionContext;

use super::grouping::{Grouping, Prepared};
use super::outline::{self, Outline};
use super::sliding::Sliding;
use super::stage::{Plan, Stage};
use super::windows::Window;
use crate::script::START_MARKER;
use crate::table::Feed;

/// Why a row of the input has no results.
#[derive(Debug, Clone)]
pub enum Reject {
    Late,
    Failed(String),
}

pub struct Query {
    before: Stage,
    state: State,
    pub on_arrival: bool,
    /// The watermark at which windows were last closed.
    pub closed_at: i64,
}

enum State {
    None,
    Grouped { grouping: Box<Grouping>, after: Stage, by_window: bool },
    Sliding { sliding: Box<Sliding>, after: Stage },
}

/// What a batch of rows came to.
#[derive(Default)]
pub struct Taken {
    pub results: Vec<RecordBatch>,
    /// By row.
    pub rejects: Vec<(usize, Reject)>,
    pub newest: Option<i64>,
}

enum Ready {
    Results(RecordBatch),
    Grouped(Prepared),
    Sliding(RecordBatch, TimestampNanosecondArray),
}

impl Query {
    /// With `ends`, what follows the window sees all windows together, as in any other finite query.
    pub async fn new(
        session: &SessionContext,
        plan: &LogicalPlan,
        feed: &Feed,
        windows: &[Window],
        ends: bool,
    ) -> Result<Self> {
        let (state, context) = (session.state(), session.task_ctx());
        let plan = state.optimize(plan)?;
        let outline = outline::of(&plan, ends)?;
        let whole = state.query_planner().create_physical_plan(&plan, &state).await?;
        let (before, state, on_arrival) = match outline {
            Outline::Fixed => return plan_err!("the query does not read its input stream"),
            Outline::Rowwise => (whole, State::None, true),
            Outline::Grouped { by_window } => {
                let (last, first, (start, number)) = first_and_last(&whole, marker_in)?;
                let aggregate = first.downcast_ref::<AggregateExec>().ok_or_else(lost)?;
                let Window { shape, on_arrival } = *windows.get(number).ok_or_else(lost)?;
                let grouping = Box::new(Grouping::new(aggregate, last.schema(), start, shape)?);
                let (after, by_window) = (Stage::above(&whole, &last, context.clone())?, by_window && !ends);
                (aggregate.input().clone(), State::Grouped { grouping, after, by_window }, on_arrival)
            }
            Outline::Sliding { reach, on_arrival, .. } => {
                let (last, first, time_in) = first_and_last(&whole, time_of_functions)?;
                let mut input = first.children()[0];
                while input.name().starts_with("Sort") {
                    input = input.children()[0];
                }
                let (functions, time_out) =
                    (Stage::above(&last, input, context.clone())?, time_of_functions(&last).ok_or_else(lost)?);
                let sliding = Box::new(Sliding {
                    functions,
                    time_in,
                    time_out,
                    arguments: arguments_in(&last, input)?,
                    reach,
                    schema: input.schema(),
                    rows: Vec::new(),
                });
                (
                    input.clone(),
                    State::Sliding { sliding, after: Stage::above(&whole, &last, context.clone())? },
                    on_arrival,
                )
            }
        };
        Ok(Self { before: Stage { plan: before, feed: feed.clone(), context }, state, on_arrival, closed_at: i64::MIN })
    }

    /// A batch in which a row is late or fails is halved until that row stands alone.
    pub async fn take(&mut self, rows: &RecordBatch, latest_credible: i64) -> Result<Taken> {
        let (mut taken, mut parts) = (Taken::default(), Vec::from_iter(Some(0..rows.num_rows())));
        while let Some(part) = parts.pop().filter(|part| !part.is_empty()) {
            let reject = match self.prepare(rows.slice(part.start, part.len())).await {
                Err(error) if is_fatal(&error) => return Err(error),
                Err(error) => Reject::Failed(error.find_root().message().into_owned()),
                Ok(ready) if ready.iter().any(|it| self.is_late(it)) => Reject::Late,
                Ok(ready) => {
                    let credible = ready.iter().flat_map(Ready::times).filter(|time| **time <= latest_credible);
                    taken.newest = taken.newest.max(credible.max().copied());
                    ready.into_iter().try_for_each(|it| self.add(it, &mut taken))?;
                    continue;
                }
            };
            match part.start + part.len() / 2 {
                middle if middle > part.start => parts.extend([middle..part.end, part.start..middle]),
                _ => taken.rejects.push((part.start, reject)),
            }
        }
        Ok(taken)
    }

    async fn prepare(&mut self, rows: RecordBatch) -> Result<Vec<Ready>> {
        let batches = self.before.run(rows).await?;
        let ready = |rows: RecordBatch| match &self.state {
            State::None => Ok(Ready::Results(rows)),
            State::Grouped { grouping, .. } => grouping.prepare(&rows).map(Ready::Grouped),
            State::Sliding { sliding, .. } => sliding.prepare(&rows).map(|times| Ready::Sliding(rows, times)),
        };
        batches.into_iter().map(ready).collect()
    }

    fn is_late(&self, ready: &Ready) -> bool {
        ready.times().iter().min().is_some_and(|earliest| match &self.state {
            State::Grouped { grouping, .. } => grouping.is_late(*earliest, self.closed_at),
            _ => *earliest < self.closed_at,
        })
    }

    fn add(&mut self, ready: Ready, taken: &mut Taken) -> Result<()> {
        match (ready, &mut self.state) {
            (Ready::Grouped(prepared), State::Grouped { grouping, .. }) => grouping.add(prepared)?,
            (Ready::Sliding(rows, _), State::Sliding { sliding, .. }) => sliding.rows.push(rows),
            (Ready::Results(rows), _) => taken.results.push(rows),
            _ => return Err(lost()),
        }
        Ok(())
    }

    /// The results of what the watermark has passed, and why any others have none.
    pub async fn close(&mut self, watermark: i64, compact: bool) -> Result<(Vec<RecordBatch>, Vec<String>)> {
        let last = std::mem::replace(&mut self.closed_at, watermark).min(watermark);
        let (mut parts, after, by_window) = match &mut self.state {
            State::None => return Ok(Default::default()),
            State::Sliding { sliding, after } => (sliding.close(last, watermark).await?, &*after, false),
            State::Grouped { grouping, after, by_window } => match grouping.close(watermark, compact)? {
                Some(closed) if *by_window => (grouping.windows_in(&closed)?, &*after, true),
                closed => (Vec::from_iter(closed), &*after, watermark == i64::MAX),
            },
        };
        let (mut results, mut failures) = (Vec::new(), Vec::new());
        parts.reverse();
        while let Some(part) = parts.pop() {
            let half = part.num_rows() / 2;
            match after.run(part.clone()).await {
                Ok(rows) => results.extend(rows),
                Err(error) if is_fatal(&error) || watermark == i64::MAX => return Err(error),
                Err(_) if half > 0 && !by_window => {
                    parts.extend([part.slice(half, part.num_rows() - half), part.slice(0, half)])
                }
                Err(error) => failures.push(format!("a window's result failed: {}", error.find_root().message())),
            }
        }
        Ok((results, failures))
    }

    pub fn bytes(&self) -> usize {
        match &self.state {
            State::None => 0,
            State::Grouped { grouping, .. } => grouping.bytes(),
            State::Sliding { sliding, .. } => sliding.bytes(),
        }
    }

    pub fn snapshot(&mut self) -> Result<Option<RecordBatch>> {
        match &mut self.state {
            State::None => Ok(None),
            State::Grouped { grouping, .. } => grouping.snapshot(),
            State::Sliding { sliding, .. } => sliding.snapshot().map(Some),
        }
    }

    pub fn restore(&mut self, state: RecordBatch) -> Result<()> {
        match &mut self.state {
            State::None => Err(lost()),
            State::Grouped { grouping, .. } => grouping.restore(&state),
            State::Sliding { sliding, .. } => {
                sliding.rows.push(state);
                Ok(())
            }
        }
    }
}

impl Ready {
    fn times(&self) -> &[i64] {
        match self {
            Self::Results(_) => &[],
            Self::Grouped(Prepared { times, .. }) | Self::Sliding(_, times) => times.values(),
        }
    }
}

/// No row is to blame for it.
fn is_fatal(error: &DataFusionError) -> bool {
    matches!(error.find_root(), DataFusionError::ResourcesExhausted(_))
}

fn lost() -> DataFusionError {
    internal_datafusion_err!("the query's window is not where the plan should have it")
}

/// The topmost and the lowest of the nodes that `find` knows, with what it says of the lowest.
fn first_and_last<T>(plan: &Plan, find: impl Fn(&Plan) -> Option<T>) -> Result<(Plan, Plan, T)> {
    let mut found = Vec::new();
    plan.apply(|node| {
        found.extend(find(node).map(|it| (node.clone(), it)));
        Ok(TreeNodeRecursion::Continue)
    })?;
    let top = found.first().ok_or_else(lost)?.0.clone();
    found.pop().map(|(lowest, it)| (top, lowest, it)).ok_or_else(lost)
}

/// Which key of an aggregate is a window's start, and the window's number.
fn marker_in(node: &Plan) -> Option<(usize, usize)> {
    let aggregate = node.downcast_ref::<AggregateExec>()?;
    let number = |name: &str| name.strip_prefix(START_MARKER)?.split('(').next()?.parse().ok();
    let is_first = aggregate.mode().input_mode() == datafusion::physical_plan::aggregates::AggregateInputMode::Raw;
    let mut keys = aggregate.group_expr().expr().iter().enumerate();
    // A later aggregate may group by the marker's result, which is a mere column by then.
    keys.find_map(|(at, (key, name))| Some((at, number(name).filter(|_| !is_first || !key.children().is_empty())?)))
}

fn functions_of(node: &Plan) -> &[Arc<dyn WindowExpr>] {
    let bounded = node.downcast_ref::<BoundedWindowAggExec>().map(|it| it.window_expr());
    bounded.or_else(|| node.downcast_ref::<WindowAggExec>().map(|it| it.window_expr())).unwrap_or_default()
}

fn time_of_functions(node: &Plan) -> Option<Arc<dyn PhysicalExpr>> {
    Some(functions_of(node).first()?.order_by().first()?.expr.clone())
}

/// What the window functions in `plan` compute from the columns of `input`.
fn arguments_in(plan: &Plan, input: &Plan) -> Result<Vec<Arc<dyn PhysicalExpr>>> {
    let (mut arguments, schema) = (Vec::new(), input.schema());
    plan.apply(|node| {
        arguments
            .extend(functions_of(node).iter().flat_map(|it| [it.expressions(), it.partition_by().to_vec()].concat()));
        Ok(TreeNodeRecursion::Continue)
    })?;
    arguments.retain(|it| {
        collect_columns(it).iter().all(|column| schema.index_of(column.name()).ok() == Some(column.index()))
    });
    Ok(arguments)
}
