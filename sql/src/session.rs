//! DataFusion, set up so that a query can reach nothing but the tables that it is given.

use std::sync::Arc;

use anyhow::Result;
use datafusion::arrow::datatypes::{DataType, TimeUnit};
use datafusion::execution::SessionStateBuilder;
use datafusion::execution::disk_manager::{DiskManagerBuilder, DiskManagerMode};
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::functions_aggregate::approx_distinct::approx_distinct_udaf;
use datafusion::logical_expr::{LogicalPlan, Volatility, create_udf};
use datafusion::optimizer::Optimizer;
use datafusion::prelude::{SQLOptions, SessionConfig, SessionContext};
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast::{self, Query};

use crate::script::{END_MARKER, Mistake, START_MARKER, Script};

pub const APPROX_COUNT: &str = "approx_count_distinct";
/// The rules that leave a window's aggregate whole, and move no condition past it.
const STREAMING_RULES: [&str; 7] = [
    "simplify_expressions",
    "replace_distinct_aggregate",
    "decorrelate_predicate_subquery",
    "scalar_subquery_to_join",
    "extract_equijoin_predicate",
    "eliminate_cross_join",
    "optimize_projections",
];

/// With `streaming`, its plans are the engine's to take apart.
pub fn new(script: &Script, memory_limit: usize, streaming: bool) -> Result<SessionContext> {
    let mut config = SessionConfig::new();
    let options = config.options_mut();
    (options.sql_parser.enable_ident_normalization, options.sql_parser.collect_spans) = (false, true);
    // A recursive query may never end.
    options.execution.enable_recursive_ctes = false;
    let mut rules = Optimizer::new().rules;
    if streaming {
        options.execution.target_partitions = 1;
        options.set("datafusion.optimizer.enable_dynamic_filter_pushdown", "false")?;
        rules.retain(|rule| STREAMING_RULES.contains(&rule.name()));
    }
    let no_files = DiskManagerBuilder::default().with_mode(DiskManagerMode::Disabled);
    let runtime = RuntimeEnvBuilder::new().with_memory_limit(memory_limit, 1.0).with_disk_manager_builder(no_files);
    let state = SessionStateBuilder::new()
        .with_default_features()
        .with_table_functions(Default::default())
        .with_table_factories(Default::default())
        .with_file_formats(Vec::new())
        .with_analyzer_rule(Arc::new(crate::overflow::CheckOverflow))
        .with_optimizer_rules(rules)
        .with_config(config)
        .with_runtime_env(runtime.build_arc()?);
    let session = SessionContext::new_with_state(state.build());
    session.register_udaf((*approx_distinct_udaf()).clone().with_aliases([APPROX_COUNT]));
    crate::growth::bound(&session, memory_limit / 4)?;

    let time = DataType::Timestamp(TimeUnit::Nanosecond, None);
    for name in (0..script.windows.len()).flat_map(|at| [format!("{START_MARKER}{at}"), format!("{END_MARKER}{at}")]) {
        let identity = Arc::new(|arguments: &[_]| Ok(Clone::clone(&arguments[0])));
        session.register_udf(create_udf(&name, vec![time.clone()], time.clone(), Volatility::Stable, identity));
    }
    Ok(session)
}

pub async fn plan(session: &SessionContext, query: Box<Query>) -> Result<LogicalPlan, Mistake> {
    let plan = session.state().statement_to_plan(Statement::Statement(Box::new(ast::Statement::Query(query)))).await?;
    SQLOptions::new().with_allow_ddl(false).with_allow_dml(false).with_allow_statements(false).verify_plan(&plan)?;
    Ok(plan)
}
