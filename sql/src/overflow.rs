//! Makes whole numbers that outgrow their type an error. DataFusion lets them wrap around.

use std::sync::Arc;

use datafusion::arrow::compute::kernels::numeric;
use datafusion::arrow::compute::{CastOptions, cast_with_options};
use datafusion::arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, DFSchema, exec_datafusion_err};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{
    BinaryExpr, ColumnarValue, Expr, ExprSchemable, LogicalPlan, Operator, Projection, ReturnFieldArgs,
    ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility, cast,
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
    plan.map_expressions(|expr| rewrite(expr, &names, &|expr| checked(expr, &schema)))
}

/// Changes the parts of an expression, and keeps the name by which later steps know it.
fn rewrite(expr: Expr, names: &NamePreserver, change: &dyn Fn(Expr) -> Transformed<Expr>) -> Result<Transformed<Expr>> {
    if let Expr::GroupingSet(_) = expr {
        return expr.map_children(|key| rewrite(key, names, change));
    }
    let name = names.save(&expr);
    Ok(expr.transform_up(|part| Ok(change(part)))?.update_data(|expr| name.restore(expr)))
}

fn checked(expr: Expr, schema: &DFSchema) -> Transformed<Expr> {
    let (step, operands) = match &expr {
        Expr::BinaryExpr(BinaryExpr { left, op, right }) => match op {
            Operator::Plus => (Step::Addition, vec![left, right]),
            Operator::Minus => (Step::Subtraction, vec![left, right]),
            Operator::Multiply => (Step::Multiplication, vec![left, right]),
            _ => return Transformed::no(expr),
        },
        Expr::Negative(operand) => (Step::Negation, vec![operand]),
        _ => return Transformed::no(expr),
    };
    match operands.iter().map(|operand| whole_type(operand, schema)).collect::<Option<Vec<_>>>() {
        Some(types) => {
            let result = types[0].clone();
            Transformed::yes(Checked::call(
                step,
                operands.into_iter().map(|it| (**it).clone()).collect(),
                types,
                result,
            ))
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
    let columns = narrow.iter().zip(wide.data.schema().fields()).map(|((table, field), wide)| {
        let (column, from, to) = (Expr::Column(Column::from((table, field))), wide.data_type(), field.data_type());
        match from == to {
            true => column,
            false => Checked::call(Step::Sum, vec![column], vec![from.clone()], to.clone()).alias(field.name()),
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
            return Transformed::no(expr);
        };
        *argument = cast(argument.clone(), WIDE);
        Transformed::yes(expr)
    };
    let plan = plan.transform_data(|plan| plan.map_expressions(|expr| rewrite(expr, &names, &widen)))?;
    if plan.transformed { plan.map_data(LogicalPlan::recompute_schema) } else { Ok(plan) }
}

fn whole_type(expr: &Expr, schema: &DFSchema) -> Option<DataType> {
    expr.get_type(schema).ok().filter(DataType::is_integer)
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
enum Step {
    Addition,
    Subtraction,
    Multiplication,
    Negation,
    /// Narrows a sum that is already made.
    Sum,
}

/// Two of a kind must be equal, because the planner matches expressions by equality.
#[derive(Debug, PartialEq, Eq, Hash)]
struct Checked {
    step: Step,
    name: String,
    signature: Signature,
    result: DataType,
}

impl Checked {
    fn call(step: Step, operands: Vec<Expr>, types: Vec<DataType>, result: DataType) -> Expr {
        let (name, signature) = (format!("{step:?}").to_lowercase(), Signature::exact(types, Volatility::Immutable));
        ScalarUDF::from(Self { step, name, signature, result }).call(operands)
    }
}

impl ScalarUDFImpl for Checked {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(self.result.clone())
    }

    fn return_field_from_args(&self, call: ReturnFieldArgs) -> Result<FieldRef> {
        let is_nullable = call.arg_fields.iter().any(|field| field.is_nullable());
        Ok(Field::new(&self.name, self.result.clone(), is_nullable).into())
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let operands = ColumnarValue::values_to_arrays(&call.args)?;
        let (first, last) = (&operands[0], &operands[operands.len() - 1]);
        let computed = match self.step {
            Step::Addition => numeric::add(first, last),
            Step::Subtraction => numeric::sub(first, last),
            Step::Multiplication => numeric::mul(first, last),
            Step::Negation => numeric::neg(first),
            Step::Sum => cast_with_options(first, &self.result, &CastOptions { safe: false, ..Default::default() }),
        };
        computed.map(ColumnarValue::Array).map_err(|_| {
            exec_datafusion_err!(
                "a whole number overflows in this {}; CAST its values to DOUBLE or DECIMAL(38, 0)",
                self.name
            )
        })
    }
}
