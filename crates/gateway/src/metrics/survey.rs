//! Measures how far every reader is behind. A reader that has stopped cannot say so itself, so the
//! node that leads the catalogue looks at their checkpoints.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep};
use tristream_metrics::{Kind, Metric, Subject};
use tristream_model::board::{GroupKey, is_managed};
use tristream_model::pipeline::{Definition, Settings};
use tristream_model::{CONTROL_GROUP, Result};
use tristream_node::messages::{Query, Reply};

use crate::admin::unexpected;
use crate::{Entrance, Gateway};

const SHORTEST_REST: Duration = Duration::from_secs(5);
const LONGEST_REST: Duration = Duration::from_secs(25);
/// Within those, a survey of many shards is followed by a rest this many times as long.
const REST_RATIO: u32 = 20;

impl Entrance {
    pub(crate) async fn keep_surveying(self) {
        let (cluster, mut rest) = (&self.0.cluster, SHORTEST_REST);
        while let Some(own) = cluster.own_id() {
            sleep(rest).await;
            let began = Instant::now();
            if cluster.leader_of(CONTROL_GROUP) == Some(own)
                && let Err(error) = async { self.admit_server("DescribeGroup")?.survey().await }.await
            {
                tracing::debug!(%error, "no survey of the readers");
            }
            rest = (began.elapsed() * REST_RATIO).clamp(SHORTEST_REST, LONGEST_REST);
        }
    }
}

impl Gateway {
    async fn survey(&self) -> Result<()> {
        let meters = &self.shared.cluster.meters;
        for application in self.list_applications().await?.iter().filter(|it| it.running) {
            let is_held_up = application.activity.problem.is_some() || !application.has_worker(self.now_ms());
            let subject = Subject::new(Kind::Application, &application.own_stream(), &application.spec.name);
            let samples = [(Metric::Backlog, application.activity.lag_ms), (Metric::HeldUp, is_held_up.into())];
            meters.of(subject).record(&samples);
        }
        let mut groups = match self.shared.query(Query::GroupKeys).await? {
            Reply::GroupKeys(keys) => keys,
            other => return unexpected(other),
        };
        groups.extend(self.kcl_groups().await?);
        if groups.is_empty() {
            return Ok(());
        }
        let (names, (_, pipelines)) = (self.stream_names().await?, self.shared.definitions().await?);
        let pipelines: HashMap<_, _> = pipelines.iter().map(|it| (it.group(), it)).collect();
        for GroupKey { stream, name } in groups {
            let Some(stream) = names.get(&stream) else { continue };
            let subjects = match pipelines.get(&*name) {
                Some(pipeline) => subjects_of(pipeline),
                None if is_managed(&name) => continue,
                None => vec![Subject::new(Kind::Group, stream, &name)],
            };
            // One stream that is out of reach must not hide the others.
            let Ok(report) = self.glance_at_group(stream, &name).await else { continue };
            subjects.into_iter().for_each(|it| meters.of(it).record(&[(Metric::Backlog, report.lag_ms())]));
        }
        Ok(())
    }

    async fn stream_names(&self) -> Result<HashMap<u64, Arc<str>>> {
        let (mut names, mut after) = (HashMap::new(), String::new());
        loop {
            let (streams, more) = self.list_streams(&after, 0).await?;
            names.extend(streams.iter().map(|stream| (stream.id, stream.name.as_str().into())));
            match streams.last().filter(|_| more) {
                Some(last) => after.clone_from(&last.name),
                None => return Ok(names),
            }
        }
    }
}

fn subjects_of(pipeline: &Definition) -> Vec<Subject> {
    match pipeline.settings() {
        Ok(Settings::Delivery(delivery)) => {
            let steps = [delivery.destination.label()].into_iter().chain(delivery.backup.as_ref().map(|_| "backup"));
            steps.map(|step| Subject::new(Kind::DeliveryStep, &pipeline.name, step)).collect()
        }
        Ok(Settings::Trigger(trigger)) if trigger.enabled => {
            vec![Subject::new(Kind::Trigger, &pipeline.source, &pipeline.name)]
        }
        _ => Vec::new(),
    }
}
