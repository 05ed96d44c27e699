//! Keeps one member of each pipeline's group running on this node.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::task::{JoinHandle, JoinSet};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use tristream_client::{Client, GroupOptions, Lease};
use tristream_metrics::Meters;
use tristream_model::pipeline::{Definition, Report, Settings};
use tristream_model::{Error, Result};

use crate::engine::{Budget, Effort, Health, LEASE, Retry, Share, Shift, Stop, compute};
use crate::outside::{Permit, Reach};
use crate::{streams, trigger};

/// Workers' reports count as changes too, so a busy cluster always has news.
const LOOK_AT_MOST_EVERY: Duration = Duration::from_millis(200);

/// Where the pipelines are defined, and their health is kept.
pub trait Registry: Send + Sync + 'static {
    /// Every definition and their revision, once they may differ from those of revision `known`.
    fn await_pipelines(&self, known: u64) -> impl Future<Output = Result<(u64, Vec<Definition>)>> + Send;

    fn meters(&self) -> Arc<Meters>;

    fn report(&self, pipeline: &Definition, node: &str, report: Report) -> impl Future<Output = Result<()>> + Send;
}

/// Fails unless this node could run a pipeline with these settings. Returns the mark of the delivery
/// root if they name a folder. It blocks.
pub fn vet(reach: &Arc<Reach>, settings: &Settings) -> Result<Option<String>> {
    let mut permit = Permit::new(reach.clone());
    match settings {
        Settings::Delivery(delivery) => streams::Plan::new(delivery, &mut permit).map(drop),
        Settings::Trigger(trigger) => trigger::Plan::new(trigger, &mut permit).map(drop),
    }?;
    Ok(permit.folder_root())
}

struct Node<R> {
    registry: R,
    client: Client,
    reach: Arc<Reach>,
    name: String,
    budget: Arc<Budget>,
}

struct Running {
    version: u64,
    stopping: CancellationToken,
    task: JoinHandle<()>,
}

/// Returns after `stopping`, once the shards are handed over. `name` is unique among the nodes.
pub async fn run(
    registry: impl Registry,
    client: Client,
    reach: Arc<Reach>,
    name: String,
    stopping: CancellationToken,
) {
    let node = Arc::new(Node { registry, client, reach, name, budget: Arc::default() });
    let (mut running, mut known) = (HashMap::<u64, Running>::new(), 0);
    while let Some(news) = stopping.run_until_cancelled(node.registry.await_pipelines(known)).await {
        if let Ok((revision, definitions)) = news.inspect_err(|error| tracing::debug!(%error, "no list of pipelines")) {
            known = revision;
            let mut earlier = std::mem::take(&mut running);
            for definition in definitions {
                let (id, version) = (definition.id, definition.version);
                let current = match earlier.remove(&id) {
                    Some(same) if same.version == version => same,
                    outdated => {
                        let stopping = stopping.child_token();
                        let task = tokio::spawn(node.clone().attend(definition, outdated, stopping.clone()));
                        Running { version, stopping, task }
                    }
                };
                running.insert(id, current);
            }
            earlier.into_values().for_each(|deleted| deleted.stopping.cancel());
        }
        stopping.run_until_cancelled(sleep(LOOK_AT_MOST_EVERY)).await;
    }
    for Running { task, .. } in running.into_values() {
        let _ = task.await;
    }
}

#[derive(Clone)]
enum Job {
    Delivery(Arc<streams::Job>),
    Trigger(Arc<trigger::Job>),
}

impl<R: Registry> Node<R> {
    async fn attend(self: Arc<Self>, definition: Definition, outdated: Option<Running>, stopping: CancellationToken) {
        if let Some(outdated) = outdated {
            outdated.stopping.cancel();
            let _ = outdated.task.await;
        }
        let health = Arc::new(Health::new(&definition, self.registry.meters()));
        let definition = Arc::new(definition);
        let working = async {
            let effort = Effort::new(health.clone(), stopping.clone());
            let mut retry = effort.retry();
            while let Err(error) = self.work(&definition, &effort, &mut retry).await {
                if retry.pause(&error).await.is_err() {
                    break;
                }
            }
        };
        let report = |report| self.registry.report(&definition, &self.name, report);
        tokio::select! {
            () = working => {}
            () = health.keep_reporting(report) => {}
        }
        health.report(report).await;
    }

    async fn work(&self, definition: &Arc<Definition>, effort: &Effort, retry: &mut Retry) -> Result<()> {
        let (reach, client, defined) = (self.reach.clone(), self.client.clone(), definition.clone());
        let Some(job) = compute(move || Job::new(reach, client, defined)).await? else { return Ok(()) };
        let options = GroupOptions { start: None, member: Some(self.name.clone()), lease: LEASE, ..Default::default() };
        let group = definition.group();
        // Joining fails in the background, too late to tell that an earlier problem is over.
        self.client.list_groups(&definition.source).await?.iter().find(|it| it.name == group).ok_or_else(|| {
            Error::invalid(format!("stream {} no longer has group {group}; create it anew", definition.source))
        })?;
        retry.reset();
        let mut membership = self.client.join(&definition.source, &group, &options);
        let (share, mut shards, mut is_leaving) = (self.budget.share(), JoinSet::new(), false);
        loop {
            tokio::select! {
                lease = membership.next() => match lease? {
                    Some(lease) => drop(shards.spawn(job.clone().serve(lease, effort.health.clone(), share.clone()))),
                    None => return Ok(()),
                },
                Some(_) = shards.join_next() => {}
                () = effort.interrupted(), if !is_leaving => {
                    is_leaving = true;
                    membership.leave();
                }
            }
        }
    }
}

impl Job {
    /// `None` for a trigger that is disabled. It blocks.
    fn new(reach: Arc<Reach>, client: Client, definition: Arc<Definition>) -> Result<Option<Self>> {
        let mut permit = Permit::new(reach);
        let job = match definition.settings()? {
            Settings::Delivery(settings) => {
                let plan = streams::Plan::new(&settings, &mut permit)?;
                Self::Delivery(Arc::new(streams::Job { definition: definition.clone(), settings: *settings, plan }))
            }
            Settings::Trigger(settings) if settings.enabled => {
                let (plan, definition) = (trigger::Plan::new(&settings, &mut permit)?, definition.clone());
                Self::Trigger(Arc::new(trigger::Job { definition, settings: *settings, plan, client }))
            }
            Settings::Trigger(_) => return Ok(None),
        };
        if permit.folder_root() != definition.folder_root {
            return Err(Error::invalid(
                "this node's --delivery-root is not the folder that the pipeline was created in; all nodes must share one",
            ));
        }
        Ok(Some(job))
    }

    async fn serve(self, lease: Lease, health: Arc<Health>, share: Arc<Share>) {
        let reading = match &self {
            Self::Delivery(job) => job.reading(),
            Self::Trigger(job) => job.reading(),
        };
        let (mut shift, overtime) = Shift::begin(lease, reading, health, share);
        let working = async {
            match &self {
                Self::Delivery(job) => job.serve(&mut shift).await,
                Self::Trigger(job) => job.serve(&mut shift).await,
            }
        };
        let outcome = tokio::select! {
            outcome = working => outcome,
            () = overtime => Err(Stop::Interrupted),
        };
        shift.end(outcome).await;
    }
}
