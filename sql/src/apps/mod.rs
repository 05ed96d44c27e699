//! Applications: queries that the cluster keeps, and that workers run.

mod checkpoint;
mod manage;
mod outbox;
mod runner;
mod worker;

use std::sync::Arc;

use anyhow::Result;
use tristream_client::Client;
use tristream_model::application::{ERROR_OUTPUT, Output, Spec};

pub use manage::AppArgs;
pub use worker::WorkerArgs;

use crate::engine::{Job, Patience, Setup};
use crate::script::Text;
use crate::table::Table;

/// The outputs that the code fills, in the order in which a job numbers them.
fn filled_outputs(spec: &Spec) -> impl Iterator<Item = &Output> {
    spec.outputs.iter().filter(|output| !output.name.eq_ignore_ascii_case(ERROR_OUTPUT))
}

/// The job knows only the tables that the spec names, whose rights were checked when it was made.
async fn job(client: &Client, spec: &Spec, memory_limit: usize) -> Result<Job> {
    let sql = &Text::new(&spec.code)?;
    let table =
        |it: &tristream_model::application::Table| Arc::new(Table::new(&it.name, &it.stream, it.layout.clone(), sql));
    let outputs: Vec<_> = filled_outputs(spec).map(|output| Some(&*output.name)).collect();
    let (input, references) = (table(&spec.input), spec.references.iter().map(table).collect());
    let patience = Patience { lateness_ms: spec.lateness_ms, idle_ms: spec.idle_ms };
    Job::new(Setup { client, sql, input, references, outputs: &outputs, patience, memory_limit, ends: false }).await
}
