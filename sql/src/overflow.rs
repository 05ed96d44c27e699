//! Makes whole numbers that outgrow their type an error. DataFusion lets them wrap around.

use std::sync::Arc;

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::compute::kernels::numeric;
use datafusion::arrow::compute::{CastOptions, cast_with_options};
use datafusion::arrow::datatypes::DataType;
use datafusion::arrow::error::ArrowError;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, DFSchema, exec_datafusion_err};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{
    BinaryExpr, ColumnarValue, Expr, ExprSchemable, LogicalPlan, Operator, Projection, Volatility, cast, create_udf,
};
use datafusion::optimizer::AnalyzerRule;

/// It takes any 64-bit number, and no stream has enough rows to overflow its sum.
const WIDE: DataType = DataType::Decimal128(28, 0);

/// It must run after the coercion of types.
#[derive(Debug)]
pub struct CheckOverflow;

impl AnalyzerRule for CheckOverflow {
    fn name(&self) -> &str {
        "check_overflow"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        let plan = plan.transform_up_with_subqueries(check_operators)?.data;
        Ok(plan.transform_down_with_subqueries(check_sums)?.data)
    }
}

fn check_operators(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let (schema, names) = (merge_schema(&plan.inputs()), NamePreserver::new(&plan));
    plan.map_expressions(|expr| {
        let name = names.save(&expr);
        Ok(expr.transform_up(|expr| Ok(checked(expr, &schema)))?.update_data(|expr| name.restore(expr)))
    })
}

fn checked(expr: Expr, schema: &DFSchema) -> Transformed<Expr> {
    let (name, kernel, operands): (_, Kernel, _) = match &expr {
        Expr::BinaryExpr(BinaryExpr { left, op, right }) => match op {
            Operator::Plus => ("addition", |it, _| numeric::add(&it[0], &it[1]), vec![left, right]),
            Operator::Minus => ("subtraction", |it, _| numeric::sub(&it[0], &it[1]), vec![left, right]),
            Operator::Multiply => ("multiplication", |it, _| numeric::mul(&it[0], &it[1]), vec![left, right]),
            _ => return Transformed::no(expr),
        },
        Expr::Negative(operand) => ("negation", |it, _| numeric::neg(&it[0]), vec![operand]),
        _ => return Transformed::no(expr),
    };
    match operands.iter().map(|operand| whole_type(operand, schema)).collect::<Option<Vec<_>>>() {
        Some(types) => {
            let result = types[0].clone();
            Transformed::yes(call(name, kernel, operands.into_iter().map(|it| (**it).clone()).collect(), types, result))
        }
        None => Transformed::no(expr),
    }
}

/// Sums are made wide, and narrowed in a step of their own. So only the result must fit, and in a continuous
/// query one that does not is a failed result, which blocks no other.
fn check_sums(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let narrow = plan.schema().clone();
    let wide = widen_sums(plan)?;
    if !wide.transformed {
        return Ok(wide);
    }
    let kernel: Kernel = |it, to| cast_with_options(&it[0], to, &CastOptions { safe: false, ..Default::default() });
    let columns = narrow.iter().zip(wide.data.schema().fields()).map(|((table, field), wide)| {
        let (column, from, to) = (Expr::Column(Column::from((table, field))), wide.data_type(), field.data_type());
        match from == to {
            true => column,
            false => call("sum", kernel, vec![column], vec![from.clone()], to.clone()).alias(field.name()),
        }
    });
    let columns = columns.collect();
    Ok(Transformed::yes(LogicalPlan::Projection(Projection::try_new(columns, Arc::new(wide.data))?)))
}

/// In an aggregate, or in a whole run of window functions.
fn widen_sums(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let plan = match &plan {
        LogicalPlan::Window(window) if matches!(*window.input, LogicalPlan::Window(_)) => {
            plan.map_children(widen_sums)?
        }
        LogicalPlan::Window(_) | LogicalPlan::Aggregate(_) => Transformed::no(plan),
        _ => return Ok(Transformed::no(plan)),
    };
    let (schema, names) = (merge_schema(&plan.data.inputs()), NamePreserver::new(&plan.data));
    let widen = |mut expr: Expr| {
        let arguments = match &mut expr {
            Expr::AggregateFunction(it) if it.func.name() == "sum" => &mut it.params.args[..],
            Expr::WindowFunction(it) if it.fun.name() == "sum" => &mut it.params.args[..],
            _ => &mut [],
        };
        let Some(argument) = arguments.first_mut().filter(|it| whole_type(it, &schema).is_some()) else {
            return Ok(Transformed::no(expr));
        };
        *argument = cast(argument.clone(), WIDE);
        Ok(Transformed::yes(expr))
    };
    let plan = plan.transform_data(|plan| {
        plan.map_expressions(|expr| {
            let name = names.save(&expr);
            Ok(expr.transform_up(widen)?.update_data(|expr| name.restore(expr)))
        })
    })?;
    if plan.transformed { plan.map_data(LogicalPlan::recompute_schema) } else { Ok(plan) }
}

fn whole_type(expr: &Expr, schema: &DFSchema) -> Option<DataType> {
    expr.get_type(schema).ok().filter(DataType::is_integer)
}

/// From its operands and the type of its result.
type Kernel = fn(&[ArrayRef], &DataType) -> Result<ArrayRef, ArrowError>;

fn call(name: &'static str, kernel: Kernel, operands: Vec<Expr>, types: Vec<DataType>, result: DataType) -> Expr {
    let to = result.clone();
    let run = move |operands: &[ColumnarValue]| {
        let computed = kernel(&ColumnarValue::values_to_arrays(operands)?, &to).map_err(|_| {
            exec_datafusion_err!("a whole number overflows in this {name}; CAST its values to DOUBLE or DECIMAL(38, 0)")
        });
        Ok(ColumnarValue::Array(computed?))
    };
    create_udf(&format!("checked_{name}"), types, result, Volatility::Immutable, Arc::new(run)).call(operands)
}
