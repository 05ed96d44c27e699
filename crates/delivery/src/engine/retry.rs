//! Backs off after a failure, and shows it in the pipeline's status until it is over.

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;
use tristream_metrics::{Meter, Metric};

use super::{Health, Stop};

const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);
/// Firehose's own default.
const RETRY_REFUSED_FOR: Duration = Duration::from_secs(300);

/// Why an attempt failed.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Setback {
    /// The records are not to blame, so they wait.
    #[error("{0}")]
    Down(String),
    /// The destination answered that it does not take these records.
    #[error("{0}")]
    Refused(String),
}

/// Work that can be interrupted.
#[derive(Clone)]
pub(crate) struct Effort {
    pub health: Arc<Health>,
    interrupted: CancellationToken,
    /// Of the step that its failures count against.
    step: Option<Meter>,
}

/// One run of failures.
pub(crate) struct Retry {
    effort: Effort,
    failures: u32,
    /// When the run began, and the number of its problem.
    failing: Option<(Instant, u64)>,
}

impl Effort {
    pub fn new(health: Arc<Health>, interrupted: CancellationToken) -> Self {
        Self { health, interrupted, step: None }
    }

    /// The same work, as one of a delivery stream's steps.
    pub fn in_step(&self, step: &str) -> Self {
        Self { step: Some(self.health.step(step)), ..self.clone() }
    }

    pub fn record(&self, samples: &[(Metric, u64)]) {
        self.step.iter().for_each(|step| step.record(samples));
    }

    pub async fn interrupted(&self) {
        self.interrupted.cancelled().await;
    }

    /// Fails once no new work should begin.
    pub fn go_on(&self) -> Result<(), Stop> {
        if self.interrupted.is_cancelled() { Err(Stop::Interrupted) } else { Ok(()) }
    }

    pub fn retry(&self) -> Retry {
        Retry { effort: self.clone(), failures: 0, failing: None }
    }

    /// Tries until it succeeds.
    pub async fn insist<T, E: Display, F>(&self, mut attempt: impl FnMut() -> F) -> Result<T, Stop>
    where
        F: Future<Output = Result<T, E>>,
    {
        let mut retry = self.retry();
        loop {
            let pause = match attempt().await {
                Ok(result) => return Ok(result),
                Err(error) => retry.pause(&error),
            };
            pause.await?;
        }
    }
}

impl Retry {
    /// With the one that has just failed.
    pub fn attempts(&self) -> u32 {
        self.failures.saturating_add(1)
    }

    /// Whether the records go to the error output now. Without a `limit`, only refused ones ever do.
    pub fn is_spent(&self, limit: Option<Duration>, setback: &Setback) -> bool {
        let limit = limit.or(matches!(setback, Setback::Refused(_)).then_some(RETRY_REFUSED_FOR));
        limit.is_some_and(|limit| self.failing.map_or(Duration::ZERO, |(since, _)| since.elapsed()) >= limit)
    }

    pub fn pause(&mut self, problem: &dyn Display) -> impl Future<Output = Result<(), Stop>> + Send + use<> {
        self.effort.record(&[(Metric::Success, 0)]);
        let (since, number) = self.failing.unzip();
        let number = self.effort.health.set_problem(number, problem.to_string());
        self.failing = Some((since.unwrap_or_else(Instant::now), number));
        let pause = FIRST_PAUSE.saturating_mul(1 << self.failures.min(16)).min(LONGEST_PAUSE);
        self.failures = self.attempts();
        let pausing = sleep(pause.mul_f64(0.85 + 0.3 * fastrand::f64()));
        let interrupted = self.effort.interrupted.clone();
        async move { interrupted.run_until_cancelled(pausing).await.ok_or(Stop::Interrupted) }
    }

    pub fn reset(&mut self) {
        self.failures = 0;
        if let Some((_, number)) = self.failing.take() {
            self.effort.health.clear_problem(number);
        }
    }
}

impl Drop for Retry {
    fn drop(&mut self) {
        self.reset();
    }
}
