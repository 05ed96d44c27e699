//! SQL applications.

use serde::Deserialize;
use serde_json::{Value, json};
use tristream_model::Result;
use tristream_model::access::Subject;
use tristream_model::application::{Application, State};

use super::Call;
use super::paging::Page;

#[derive(Deserialize)]
pub(super) struct List {
    #[serde(default)]
    page: usize,
}

pub(super) async fn list(Call { gateway, .. }: Call<'_>, List { page }: List) -> Result<Value> {
    Ok(Page::of(&gateway.list_applications().await?, page).show(|application| summary(application, gateway.now_ms())))
}

fn summary(application: &Application, now_ms: u64) -> Value {
    let (state, problem) = match application.state(now_ms) {
        State::Stopped => ("stopped", None),
        State::AwaitingWorker => ("no worker", None),
        State::Failing(problem) => ("failing", Some(problem)),
        State::Running => ("running", None),
    };
    json!({
        "name": application.spec.name,
        "stream": application.spec.input.stream,
        "state": state,
        "problem": problem,
        "counts": application.activity.counts,
        "lag_ms": application.activity.lag_ms,
    })
}

#[derive(Deserialize)]
pub(super) struct Named {
    name: String,
}

pub(super) async fn describe(Call { gateway, .. }: Call<'_>, Named { name }: Named) -> Result<Value> {
    let application = gateway.describe_application(&name).await?;
    let mut shown = summary(&application, gateway.now_ms());
    shown["description"] = application.spec.description.as_str().into();
    shown["code"] = application.spec.code.as_str().into();
    shown["outputs"] = application.spec.outputs.iter().map(|output| output.stream.as_str()).collect();
    shown["error_stream"] = application.error_stream().into();
    shown["worker"] = application.activity.worker.as_str().into();
    shown["created_ms"] = application.created_ms.into();
    shown["may"] = json!({ "manage": gateway.permits("StopApplication", Subject::Name(&application.own_stream())) });
    Ok(shown)
}

pub(super) async fn start(call: Call<'_>, Named { name }: Named) -> Result<Value> {
    call.gateway.start_application(&name, None).await.map(|_| json!({}))
}

pub(super) async fn stop(call: Call<'_>, Named { name }: Named) -> Result<Value> {
    call.gateway.stop_application(&name).await.map(|_| json!({}))
}

pub(super) async fn delete(call: Call<'_>, Named { name }: Named) -> Result<Value> {
    call.gateway.delete_application(&name).await.map(|_| json!({}))
}
