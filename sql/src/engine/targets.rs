//! Plans a script's statements. A stream that pumps fill becomes a view for the pumps that read it.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use datafusion::common::{Column, TableReference};
use datafusion::dataframe::DataFrame;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, cast, lit};
use datafusion::prelude::SessionContext;
use datafusion::scalar::ScalarValue;
use datafusion::sql::sqlparser::ast::ColumnDef;

use crate::script::{Mistake, Script, Statement};
use crate::session;
use crate::table::Meta;

/// Each statement's plan, with the name of what it fills.
pub async fn plan(session: &SessionContext, script: Script) -> Result<Vec<(Option<String>, LogicalPlan)>> {
    let (mut plans, mut views) = (Vec::new(), BTreeMap::<String, LogicalPlan>::new());
    let mut waiting = script.statements;
    while !waiting.is_empty() {
        let is_filled = |table: &String| script.declared.iter().any(|(name, _)| name == table);
        let is_ready = |it: &Statement| {
            !it.tables()
                .iter()
                .any(|table| is_filled(table) && waiting.iter().any(|other| other.into.as_ref() == Some(table)))
        };
        let Some(at) = waiting.iter().position(is_ready) else { bail!("the pumps feed each other in a circle") };
        let Statement { into, columns, query } = waiting.remove(at);
        let plan = session::plan(session, query).await?;
        let Some((name, declared)) = script.declared.iter().find(|(name, _)| Some(name) == into.as_ref()) else {
            ensure!(columns.is_empty(), "only a stream made with CREATE STREAM takes a list of columns");
            plans.push((into, plan));
            continue;
        };
        let (mut filled, time) =
            fill(session, &plan, declared, &columns).await.with_context(|| format!("the pump into {name}"))?;
        let project = |columns: Vec<Expr>| LogicalPlanBuilder::from(plan.clone()).project(columns)?.build();
        plans.push((into, project(filled.clone()).map_err(Mistake::from)?));

        filled.extend(time);
        let view = project(filled).and_then(|view| match views.remove(name) {
            Some(others) => LogicalPlanBuilder::from(others).union(view)?.build(),
            None => Ok(view),
        });
        let view = view.map_err(Mistake::from)?;
        session.deregister_table(TableReference::bare(&**name))?;
        session
            .register_table(TableReference::bare(&**name), DataFrame::new(session.state(), view.clone()).into_view())?;
        views.insert(name.clone(), view);
    }
    Ok(plans)
}

/// The declared columns, from the query's by position, and its ROWTIME if that is not among them.
async fn fill(
    session: &SessionContext,
    plan: &LogicalPlan,
    declared: &[ColumnDef],
    listed: &[String],
) -> Result<(Vec<Expr>, Option<Expr>)> {
    let names: Vec<&String> =
        if listed.is_empty() { declared.iter().map(|it| &it.name.value).collect() } else { listed.iter().collect() };
    if let Some(unknown) = names.iter().find(|name| !declared.iter().any(|it| it.name.value == ***name)) {
        bail!("the stream has no column {unknown}");
    }
    let mut given: Vec<Column> = plan.schema().columns();
    let time = given.iter().find(|it| it.name.eq_ignore_ascii_case("rowtime")).cloned();
    while given.len() > names.len()
        && let Some(at) = given.iter().rposition(|it| Meta::named(&it.name).is_some())
    {
        given.remove(at);
    }
    ensure!(given.len() == names.len(), "it selects {} columns, and fills {}", given.len(), names.len());

    let mut filled = Vec::new();
    for ColumnDef { name, data_type, .. } in declared {
        let typed = session
            .state()
            .create_logical_expr(&format!("CAST(NULL AS {data_type})"), plan.schema())
            .map_err(Mistake::from)?;
        let Expr::Cast(typed) = typed else { bail!("a column cannot be {data_type}") };
        let source = names
            .iter()
            .position(|it| **it == name.value)
            .map_or(lit(ScalarValue::Null), |at| Expr::Column(given[at].clone()));
        filled.push(cast(source, typed.field.data_type().clone()).alias(&name.value));
    }
    let is_declared = declared.iter().any(|it| it.name.value.eq_ignore_ascii_case("rowtime"));
    Ok((filled, time.filter(|_| !is_declared).map(|time| Expr::Column(time).alias("ROWTIME"))))
}
