//! `tristream sql worker`. For each running application, all workers join one group, which shows who
//! is alive. The one whose name scores highest joins a second, whose lease is the right to run it.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use clap::Args;
use parking_lot::Mutex;
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;
use tristream_client::{Client, ErrorKind, GroupOptions, Lease};
use tristream_command::connection::Connection;
use tristream_command::exit::stop_requested;
use tristream_command::units::parse_size;
use tristream_model::application::{Activity, Application, REPORT_EVERY_MS};

const PRESENCE: &str = "@workers";
const RUNNER: &str = "@runner";
const LOOK_EVERY: Duration = Duration::from_millis(500);
const LEASE: Duration = Duration::from_secs(5);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

#[derive(Args)]
pub struct WorkerArgs {
    /// What each application may take
    #[arg(long, env = "TRISTREAM_SQL_MEMORY_LIMIT", value_name = "SIZE", default_value = "1GiB", value_parser = parse_size::<usize>)]
    memory_limit: usize,
    /// Stop when standard input closes
    #[arg(long, hide = true)]
    stop_with_stdin: bool,
}

struct Worker {
    client: Client,
    name: String,
    memory_limit: usize,
}

impl WorkerArgs {
    pub async fn run(&self, connection: &Connection) -> Result<()> {
        tokio::select! {
            failed = self.work(connection) => failed,
            () = stop_requested(self.stop_with_stdin)? => Ok(()),
        }
    }

    async fn work(&self, connection: &Connection) -> Result<()> {
        let is_passing = |error: &anyhow::Error| {
            error.downcast_ref::<tristream_client::Error>().is_some_and(|it| it.kind.is_transient())
        };
        let client = loop {
            match connection.connect().await {
                Err(error) if is_passing(&error) => tracing::warn!("waiting for the cluster: {error}"),
                connected => break connected?,
            }
            sleep(4 * LOOK_EVERY).await;
        };
        let name = format!("worker-{}-{:08x}", std::process::id(), uuid::Uuid::now_v7().as_u128() as u32);
        let worker = Arc::new(Worker { client, name, memory_limit: self.memory_limit });
        let mut attended = HashMap::new();
        loop {
            match worker.client.list_applications().await {
                Ok(mut all) => {
                    all.retain(|application| application.running);
                    let run_of = |application: &Application| (application.id, application.origin.number);
                    attended.retain(|run, _| all.iter().any(|application| run_of(application) == *run));
                    for application in all {
                        let attend =
                            || AbortOnDropHandle::new(tokio::spawn(worker.clone().attend(application.clone())));
                        attended.entry(run_of(&application)).or_insert_with(attend);
                    }
                }
                Err(error) if error.kind.is_transient() => tracing::warn!(%error, "cannot list the applications"),
                Err(error) => return Err(error.into()),
            }
            sleep(LOOK_EVERY).await;
        }
    }
}

/// The same at every worker of one release, and when a worker comes or goes only its own applications move.
fn favourite(application: u64, workers: &[String]) -> Option<&String> {
    workers.iter().max_by_key(|worker| {
        let mut score = DefaultHasher::new();
        (application, worker).hash(&mut score);
        score.finish()
    })
}

impl Worker {
    async fn attend(self: Arc<Self>, application: Application) {
        let stream = application.own_stream();
        loop {
            let attending = async {
                let mut presence = self.client.join(&stream, PRESENCE, &self.group_options());
                let staying = async {
                    // The lease means nothing here, but letting it go would have it assigned again and again.
                    let mut _held = None;
                    while let Some(lease) = presence.next().await? {
                        _held = Some(lease);
                    }
                    Ok(())
                };
                tokio::select! {
                    left = staying => left,
                    failed = self.take_turns(&application, &stream) => failed,
                }
            };
            if let Err(error) = attending.await {
                tracing::warn!(application = application.spec.name, %error, "cannot attend to an application");
            }
            sleep(4 * LOOK_EVERY).await;
        }
    }

    fn group_options(&self) -> GroupOptions {
        GroupOptions { member: Some(self.name.clone()), lease: LEASE, ..GroupOptions::default() }
    }

    async fn take_turns(&self, application: &Application, stream: &str) -> tristream_client::Result<()> {
        let favoured = async |wanted: bool| {
            loop {
                match self.client.describe_group(stream, PRESENCE).await {
                    Ok(group) if (favourite(application.id, &group.members) == Some(&self.name)) == wanted => {
                        return Ok(());
                    }
                    Err(error) if error.kind != ErrorKind::NotFound => return Err(error),
                    _ => sleep(LOOK_EVERY).await,
                }
            }
        };
        loop {
            favoured(true).await?;
            tokio::select! {
                displaced = favoured(false) => displaced?,
                failed = self.hold(application, stream) => failed?,
            }
        }
    }

    /// After a failure the lease is let go, and comes back with the last checkpoint.
    async fn hold(&self, application: &Application, stream: &str) -> tristream_client::Result<()> {
        let mut membership = self.client.join(stream, RUNNER, &self.group_options());
        let activity =
            Mutex::new(Activity { worker: self.name.clone(), problem: None, ..application.activity.clone() });
        let running = async {
            let mut pause = LOOK_EVERY;
            while let Some(lease) = membership.next().await? {
                let Some(error) = self.run(application, &lease, &activity).await else { continue };
                let problem = format!("{:#}", crate::explained(error));
                tracing::warn!(
                    application = application.spec.name,
                    problem,
                    "an application failed, and will be tried again"
                );
                let has_failed_before = activity.lock().problem.replace(problem).is_some();
                pause = if has_failed_before { LONGEST_PAUSE.min(2 * pause) } else { LOOK_EVERY };
                sleep(pause).await;
            }
            Ok(())
        };
        let reporting = async {
            loop {
                sleep(Duration::from_millis(REPORT_EVERY_MS)).await;
                let report = activity.lock().clone();
                if let Err(error) = self.client.report_application(application, &report).await {
                    tracing::debug!(%error, "cannot report on an application");
                }
            }
        };
        tokio::select! {
            ended = running => ended,
            ended = reporting => ended,
        }
    }

    /// `None` if the lease was lost.
    async fn run(&self, application: &Application, lease: &Lease, activity: &Mutex<Activity>) -> Option<anyhow::Error> {
        tokio::select! {
            () = lease.interrupted() => None,
            Err(error) = super::runner::run(&self.client, application, lease, self.memory_limit, activity) => {
                Some(error).filter(|it| it.downcast_ref::<tristream_client::Error>().is_none_or(|it| it.kind != ErrorKind::Fenced))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn workers_share_the_applications_and_only_those_of_one_that_leaves_move() {
        let workers = ["a", "b", "c"].map(String::from);
        let of_third = (0..300).filter(|id| favourite(*id, &workers) == Some(&workers[2])).count();
        let moved = (0..300).filter(|id| favourite(*id, &workers) != favourite(*id, &workers[..2])).count();
        assert!((70..130).contains(&of_third) && moved == of_third, "{of_third} {moved}");
    }
}
