//! Decides whether a query can run on an endless stream, and finds its one step that keeps state.

use datafusion::catalog::default_table_source::source_as_provider;
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{JoinType, plan_err};
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, WindowFrameBound, WindowFrameUnits};
use datafusion::scalar::ScalarValue;

use crate::script::START_MARKER;
use crate::table::{Feed, Meta};

const NANOS_PER_DAY: i64 = 86_400_000_000_000;
const WINDOWS: &str = "group by tumble(), hop() or session() first";

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Outline {
    /// It reads only reference tables.
    Fixed,
    /// Each record's results depend on that record alone.
    Rowwise,
    /// With `by_window`, what follows the grouping looks across rows, and so must get one window at a time.
    Grouped {
        by_window: bool,
    },
    Sliding {
        reach: i64,
        on_arrival: bool,
        follows_directly: bool,
    },
}

/// With `ends`, the input is finite, and what follows a window sees all windows together.
pub fn of(plan: &LogicalPlan, ends: bool) -> Result<Outline> {
    let mut subquery_streams = false;
    plan.apply_subqueries(|subquery| {
        subquery_streams |= subquery.exists(|it| Ok(is_feed(it)))?;
        Ok(datafusion::common::tree_node::TreeNodeRecursion::Continue)
    })?;
    let inputs: Vec<Outline> = plan.inputs().into_iter().map(|input| of(input, ends)).collect::<Result<_>>()?;
    let streams: Vec<Outline> = inputs.iter().copied().filter(|it| *it != Outline::Fixed).collect();
    let input = match (plan, &streams[..]) {
        _ if subquery_streams => return plan_err!("a subquery in a condition cannot read the input stream"),
        (_, []) => return Ok(if is_feed(plan) { Outline::Rowwise } else { Outline::Fixed }),
        (LogicalPlan::Union(_), _) if inputs.iter().all(|it| *it == Outline::Rowwise) => Outline::Rowwise,
        (LogicalPlan::Union(_), _) => {
            return plan_err!(
                "in a continuous query, UNION ALL must come before any window, and join only rows of the input stream"
            );
        }
        (_, [input]) => *input,
        _ => return plan_err!("a continuous query can join its stream with reference tables, and not with a stream"),
    };
    match (plan, input) {
        (LogicalPlan::Join(join), _) => match (join.join_type, inputs[0] == Outline::Fixed) {
            (JoinType::Inner, _)
            | (JoinType::Left | JoinType::LeftSemi | JoinType::LeftAnti | JoinType::LeftMark, false)
            | (JoinType::Right | JoinType::RightSemi | JoinType::RightAnti | JoinType::RightMark, true) => Ok(input),
            (kind, _) => plan_err!("a {kind} join that keeps a reference table's unmatched rows never ends"),
        },
        (
            LogicalPlan::Projection(_)
            | LogicalPlan::Filter(_)
            | LogicalPlan::SubqueryAlias(_)
            | LogicalPlan::Union(_)
            | LogicalPlan::Unnest(_),
            _,
        ) => Ok(
            if let Outline::Sliding { .. } = input
                && !matches!(plan, LogicalPlan::Projection(_))
            {
                past_functions(input)
            } else {
                input
            },
        ),
        (LogicalPlan::Aggregate(aggregate), _) if aggregate.group_expr.iter().any(is_marker) => match input {
            Outline::Rowwise => Ok(Outline::Grouped { by_window: false }),
            _ => plan_err!(
                "a window over the results of another is not supported; send them to a stream, and read that with a second application"
            ),
        },
        (_, Outline::Grouped { .. }) if !ends && spans_windows(plan) => plan_err!(
            "what follows a window sees one window at a time; to look across them, read the results with a second application"
        ),
        (_, Outline::Grouped { .. }) => Ok(Outline::Grouped { by_window: true }),
        (LogicalPlan::Window(window), Outline::Rowwise | Outline::Sliding { follows_directly: true, .. }) => {
            window.window_expr.iter().try_fold(input, with_function)
        }
        (LogicalPlan::Aggregate(_) | LogicalPlan::Distinct(_), _) => {
            plan_err!("an aggregate or DISTINCT over an endless stream never ends; {WINDOWS}")
        }
        (LogicalPlan::Sort(_), _) => plan_err!("ORDER BY over an endless stream never ends; {WINDOWS}"),
        (LogicalPlan::Limit(_), _) => plan_err!("LIMIT applies to each window of a continuous query; {WINDOWS}"),
        _ => plan_err!("a continuous query does not support {}", plan.display()),
    }
}

/// Whether it goes by a time that is evidently not one window's.
fn spans_windows(plan: &LogicalPlan) -> bool {
    let is_time =
        |expr: &Expr| plan.inputs().iter().any(|input| expr.get_type(input.schema()).is_ok_and(|it| it.is_temporal()));
    match plan {
        LogicalPlan::Aggregate(it) => it.group_expr.iter().any(|key| is_time(key) && key.try_as_col().is_none()),
        LogicalPlan::Window(it) => it.window_expr.iter().any(|function| {
            let Expr::WindowFunction(function) = function.clone().unalias_nested().data else { return false };
            function.params.order_by.iter().any(|by| is_time(&by.expr))
                && !function.params.partition_by.iter().any(is_time)
        }),
        _ => false,
    }
}

fn past_functions(outline: Outline) -> Outline {
    let Outline::Sliding { reach, on_arrival, .. } = outline else { return outline };
    Outline::Sliding { reach, on_arrival, follows_directly: false }
}

fn is_feed(plan: &LogicalPlan) -> bool {
    matches!(plan, LogicalPlan::TableScan(scan) if source_as_provider(&scan.source).is_ok_and(|it| it.is::<Feed>()))
}

fn is_marker(key: &Expr) -> bool {
    matches!(key.clone().unalias(), Expr::ScalarFunction(call) if call.name().starts_with(START_MARKER))
}

/// Widens a sliding outline by one window function.
fn with_function(before: Outline, function: &Expr) -> Result<Outline> {
    let Expr::WindowFunction(function) = function.clone().unalias_nested().data else {
        return plan_err!("a continuous query does not support {function}");
    };
    let (frame, name) = (&function.params.window_frame, function.fun.name());
    let (
        WindowFrameUnits::Range,
        WindowFrameBound::Preceding(ScalarValue::IntervalMonthDayNano(Some(range))),
        WindowFrameBound::CurrentRow,
        [time],
    ) = (frame.units, &frame.start_bound, &frame.end_bound, &function.params.order_by[..])
    else {
        return plan_err!(
            "over an endless stream, {name}() needs ORDER BY a time with RANGE INTERVAL ... PRECEDING; {} is not supported",
            frame
        );
    };
    let ignores_frame =
        ["row_number", "rank", "dense_rank", "percent_rank", "cume_dist", "ntile", "lag", "lead"].contains(&name);
    if range.months != 0 || !time.asc || ignores_frame {
        return plan_err!("over an endless stream, OVER takes an aggregate, a rising time, and a range with no months");
    }
    let reach = i64::from(range.days).saturating_mul(NANOS_PER_DAY).saturating_add(range.nanoseconds);
    let on_arrival = time.expr.try_as_col().is_some_and(|column| Meta::named(&column.name) == Some(Meta::ArrivalTime));
    match before {
        Outline::Sliding { on_arrival: other, .. } if other != on_arrival => {
            plan_err!("all of a query's OVER windows must go by the same time")
        }
        Outline::Sliding { reach: other, .. } => {
            Ok(Outline::Sliding { reach: reach.max(other), on_arrival, follows_directly: true })
        }
        _ => Ok(Outline::Sliding { reach, on_arrival, follows_directly: true }),
    }
}
