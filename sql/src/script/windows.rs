//! Finds the window in each GROUP BY, and puts two marker functions in its place. They plan as any
//! other keys do, and the engine gives them their values.

use std::ops::ControlFlow;

use datafusion::arrow::compute::kernels::cast_utils::parse_interval_month_day_nano;
use datafusion::functions_aggregate::all_default_aggregate_functions;
use datafusion::sql::sqlparser::ast::{
    CeilFloorKind, Expr, FunctionArg, FunctionArgExpr, FunctionArguments, GroupByExpr, Ident, NamedWindowExpr, Query,
    Select, SelectItem, SetExpr, Spanned, VisitMut, VisitorMut, WindowSpec, WindowType,
};
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::parser::Parser;

use super::Mistake;
use crate::engine::{Shape, Window};
use crate::session::APPROX_COUNT;
use crate::table::Meta;

pub const START_MARKER: &str = "window_start_";
pub const END_MARKER: &str = "window_end_";
const NANOS_PER_DAY: i64 = 86_400_000_000_000;
/// Each record is counted in this many hopping windows at most.
const MAX_OVERLAP: i64 = 1_000;

type Outcome<T> = Result<T, Mistake>;

/// With `passes_on_time`, the query's rows get a ROWTIME for the pumps that read them.
pub fn rewrite(query: &mut Query, windows: &mut Vec<Window>, continuous: bool, passes_on_time: bool) -> Outcome<()> {
    if let SetExpr::Select(select) = &mut *query.body
        && passes_on_time
        && !select.projection.iter().any(|item| is_rowtime_item(item) || matches!(item, SelectItem::Wildcard(_)))
    {
        select.projection.push(SelectItem::ExprWithAlias { expr: rowtime(), alias: Ident::new("ROWTIME") });
    }
    query.visit(&mut Rewriter { windows, continuous }).break_value().map_or(Ok(()), Err)
}

fn rowtime() -> Expr {
    Expr::Identifier(Ident::new("ROWTIME"))
}

fn is_rowtime_item(item: &SelectItem) -> bool {
    match item {
        SelectItem::UnnamedExpr(expr) => is_named(expr, "rowtime"),
        SelectItem::ExprWithAlias { alias, .. } => alias.value.eq_ignore_ascii_case("rowtime"),
        _ => false,
    }
}

fn name_of(expr: &Expr) -> Option<&Ident> {
    match expr {
        Expr::Identifier(name) => Some(name),
        Expr::CompoundIdentifier(parts) => parts.last(),
        _ => None,
    }
}

fn is_named(expr: &Expr, name: &str) -> bool {
    name_of(expr).is_some_and(|it| it.value.eq_ignore_ascii_case(name))
}

struct Rewriter<'a> {
    windows: &'a mut Vec<Window>,
    continuous: bool,
}

impl VisitorMut for Rewriter<'_> {
    type Break = Mistake;

    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<Mistake> {
        for window in &mut select.named_window {
            if let NamedWindowExpr::WindowSpec(spec) = &mut window.1 {
                order_by_arrival(spec);
            }
        }
        self.mark_window(select).map_or_else(ControlFlow::Break, ControlFlow::Continue)
    }

    /// What is left of STEP and FLOOR is ordinary arithmetic.
    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Mistake> {
        if let Expr::Function(function) = expr
            && let Some(WindowType::WindowSpec(spec)) = &mut function.over
        {
            order_by_arrival(spec);
        }
        match (call_in(expr), rounding_in(expr)) {
            (Some((name, _)), _) if ["tumble", "hop", "session", "stagger"].contains(&&*name) => {
                return ControlFlow::Break(mistake(expr, format!("{name}() belongs in GROUP BY, once")));
            }
            (_, Some((time, interval))) => *expr = call("date_bin", [interval, time]),
            _ => {}
        }
        ControlFlow::Continue(())
    }
}

impl Rewriter<'_> {
    fn mark_window(&mut self, select: &mut Select) -> Outcome<()> {
        let GroupByExpr::Expressions(keys, _) = &mut select.group_by else { return Ok(()) };
        let mut candidates = Vec::new();
        for (at, key) in keys.iter().enumerate() {
            let rounding = rounding_in(key).filter(|_| self.continuous);
            if let Some((time, shape)) = window_in(key)? {
                candidates.push((0, at, time, shape));
            } else if let Some((time, interval)) = rounding {
                // AWS's users round ROWTIME for the window, and an event's time for a further key.
                candidates.push((
                    1 + u8::from(!is_arrival(&time)),
                    at,
                    time,
                    Shape::Tumbling { size: nanos(&interval)? },
                ));
            }
        }
        let Some((_, at, time, shape)) = candidates.into_iter().min_by_key(|(rank, at, ..)| (*rank, *at)) else {
            return Ok(());
        };
        let marker = |prefix| call(&format!("{prefix}{}", self.windows.len()), [time.clone()]);
        let (start, end) = (marker(START_MARKER), marker(END_MARKER));
        let written = std::mem::replace(&mut keys[at], start.clone());
        keys.insert(at + 1, end.clone());
        keys.retain(|key| !is_named(key, "window_start") && !is_named(key, "window_end"));
        self.windows.push(Window { shape, on_arrival: is_arrival(&time) });

        let replacement = |expr: &Expr| match expr {
            _ if *expr == written || is_named(expr, "window_start") => Some(start.clone()),
            _ if is_named(expr, "window_end") => Some(end.clone()),
            _ => None,
        };
        for item in &mut select.projection {
            if let SelectItem::UnnamedExpr(expr) = item
                && (replacement(expr).is_some() || is_named(expr, "rowtime"))
            {
                let alias = name_of(expr).cloned().unwrap_or_else(|| Ident::new("window_start"));
                *item = SelectItem::ExprWithAlias { expr: expr.clone(), alias };
            }
            if let SelectItem::ExprWithAlias { expr, .. } = item
                && is_named(expr, "rowtime")
            {
                *expr = end.clone();
            }
        }
        let mut replacer = Replacer { replacement, skipped_depth: 0 };
        let _ = select.projection.visit(&mut replacer);
        let _ = select.having.visit(&mut replacer);
        let _ = select.qualify.visit(&mut replacer);
        let _ = select.named_window.visit(&mut replacer);
        Ok(())
    }
}

/// Inside an aggregate or a marker a name is a row's, and the marker would give the row's own time.
struct Replacer<F> {
    replacement: F,
    skipped_depth: usize,
}

impl<F: Fn(&Expr) -> Option<Expr>> VisitorMut for Replacer<F> {
    type Break = ();

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<()> {
        if let Some(marker) = (self.replacement)(expr).filter(|_| self.skipped_depth == 0) {
            *expr = marker;
        }
        self.skipped_depth += usize::from(self.skipped_depth > 0 || reads_rows(expr));
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, _: &mut Expr) -> ControlFlow<()> {
        self.skipped_depth = self.skipped_depth.saturating_sub(1);
        ControlFlow::Continue(())
    }
}

fn reads_rows(expr: &Expr) -> bool {
    let Expr::Function(function) = expr else { return false };
    let name = function.name.to_string().to_lowercase();
    let is_aggregate =
        || all_default_aggregate_functions().iter().any(|it| it.name() == name || it.aliases().contains(&name));
    name.starts_with(START_MARKER)
        || name.starts_with(END_MARKER)
        || function.over.is_none() && (name == APPROX_COUNT || is_aggregate())
}

fn is_arrival(time: &Expr) -> bool {
    name_of(time).is_some_and(|name| Meta::named(&name.value) == Some(Meta::ArrivalTime))
}

/// In the old dialect a sliding window has no ORDER BY.
fn order_by_arrival(spec: &mut WindowSpec) {
    if spec.order_by.is_empty() && spec.window_frame.is_some() && spec.window_name.is_none() {
        spec.order_by.push(template("ROWTIME", Parser::parse_order_by_expr));
    }
}

fn window_in(key: &Expr) -> Outcome<Option<(Expr, Shape)>> {
    let Some((name, arguments)) = call_in(key) else { return Ok(None) };
    let shape = match (&*name, &arguments[..]) {
        ("tumble", [_, size]) => Shape::Tumbling { size: nanos(size)? },
        ("session", [_, gap]) => Shape::Session { gap: nanos(gap)? },
        ("stagger", [_, size]) => Shape::Stagger { size: nanos(size)? },
        ("hop", [_, slide, size]) => match (nanos(slide)?, nanos(size)?) {
            (slide, size) if size % slide == 0 && size / slide <= MAX_OVERLAP => Shape::Hopping { slide, size },
            _ => {
                return Err(mistake(
                    key,
                    format!("in hop(time, slide, size), the size must be 1 to {MAX_OVERLAP} slides"),
                ));
            }
        },
        ("tumble" | "session" | "stagger", _) => {
            return Err(mistake(key, format!("{name}() takes a time and an interval")));
        }
        ("hop", _) => return Err(mistake(key, "hop() takes a time, a slide and a size")),
        _ => return Ok(None),
    };
    Ok(Some((arguments[0].clone(), shape)))
}

/// The time and the interval of `STEP(time BY interval)` or `FLOOR(time TO unit)`.
fn rounding_in(expr: &Expr) -> Option<(Expr, Expr)> {
    match (expr, call_in(expr)) {
        (Expr::Floor { expr, field: CeilFloorKind::DateTimeField(unit) }, _) => {
            let interval =
                Parser::new(&GenericDialect).try_with_sql(&format!("INTERVAL '1' {unit}")).ok()?.parse_expr().ok()?;
            matches!(&interval, Expr::Interval(it) if it.leading_field.is_some()).then(|| (*expr.clone(), interval))
        }
        (_, Some((name, arguments))) if name == "step" => match arguments[..] {
            [time, interval] => Some((time.clone(), interval.clone())),
            _ => None,
        },
        _ => None,
    }
}

fn call_in(expr: &Expr) -> Option<(String, Vec<&Expr>)> {
    let Expr::Function(function) = expr else { return None };
    let FunctionArguments::List(list) = &function.args else { return None };
    let arguments = list.args.iter().map(|argument| match argument {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => Some(expr),
        _ => None,
    });
    Some((function.name.to_string().to_lowercase(), arguments.collect::<Option<_>>()?))
}

fn call<const N: usize>(name: &str, arguments: [Expr; N]) -> Expr {
    let mut call = template(&format!("{name}(0)"), Parser::parse_expr);
    if let Expr::Function(function) = &mut call
        && let FunctionArguments::List(list) = &mut function.args
    {
        list.args = arguments.map(|argument| FunctionArg::Unnamed(FunctionArgExpr::Expr(argument))).into();
    }
    call
}

fn template<T, E>(sql: &str, read: impl FnOnce(&mut Parser<'static>) -> Result<T, E>) -> T {
    let parser = Parser::new(&GenericDialect).try_with_sql(sql).ok();
    parser.and_then(|mut parser| read(&mut parser).ok()).expect("a template is valid SQL")
}

fn nanos(expr: &Expr) -> Outcome<i64> {
    let text = match expr {
        Expr::Interval(it) if it.last_field.is_none() => {
            let unit = it.leading_field.as_ref().map(ToString::to_string).unwrap_or_default();
            format!("{} {unit}", it.value.to_string().trim_matches('\''))
        }
        _ => String::new(),
    };
    let interval = parse_interval_month_day_nano(&text).ok().filter(|interval| interval.months == 0);
    let nanos = interval.and_then(|it| i64::from(it.days).checked_mul(NANOS_PER_DAY)?.checked_add(it.nanoseconds));
    let nanos = nanos.filter(|nanos| (1_000_000..=366 * NANOS_PER_DAY).contains(nanos));
    nanos.ok_or_else(|| {
        mistake(expr, "a window needs an interval from a millisecond to 366 days, like INTERVAL '5' MINUTE")
    })
}

fn mistake(expr: &Expr, message: impl Into<String>) -> Mistake {
    Mistake::at(expr.span().start, message)
}
