//! How one pipeline is doing on this node, and its reports to the cluster.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};
use tristream_metrics::{Kind as SubjectKind, Meter, Meters, Metric, Subject};
use tristream_model::pipeline::{Activity, Definition, Kind, Report};
use tristream_model::{ErrorKind, Result};

/// Each report is a write to the control group.
const REPORT_AT_MOST_EVERY: Duration = Duration::from_secs(3);
const REPEAT_PROBLEM_EVERY: Duration = Duration::from_millis(Activity::PROBLEM_LASTS_MS / 3);
const CONFLICTS_PER_REPORT: usize = 5;

pub(crate) struct Health {
    kind: Kind,
    name: String,
    meters: Arc<Meters>,
    /// Of the pipeline as a whole.
    pub meter: Meter,
    /// For a delivery stream that reads a user's stream.
    pub source: Option<Meter>,
    state: Mutex<State>,
    changed: Notify,
}

#[derive(Default)]
struct State {
    unreported: Report,
    /// The oldest first.
    problems: BTreeMap<u64, String>,
    last_problem: u64,
    /// The cluster may hold a problem of this node's.
    may_show_problem: bool,
}

impl Health {
    pub fn new(definition: &Definition, meters: Arc<Meters>) -> Self {
        let (kind, name) = (definition.kind, definition.name.clone());
        let meter = meters.of(match kind {
            Kind::Delivery => Subject::delivery(&name),
            Kind::Trigger => Subject::new(SubjectKind::Trigger, &definition.source, &name),
        });
        // Prometheus sees no rise in a counter that first appears above 0.
        meter.record(&[(Metric::Records, 0), (Metric::FailedRecords, 0), (Metric::Setbacks, 0)]);
        let health = Self { kind, name, meters, meter, source: None, state: Mutex::default(), changed: Notify::new() };
        Self { source: (kind == Kind::Delivery && !definition.takes_puts()).then(|| health.step("source")), ..health }
    }

    /// One of a delivery stream's steps.
    pub fn step(&self, step: &str) -> Meter {
        self.meters.of(Subject::new(SubjectKind::DeliveryStep, &self.name, step))
    }

    pub fn delivered(&self, records: usize) {
        self.meter.record(&[(Metric::Records, records as u64), (Metric::FailedRecords, 0), (Metric::Setbacks, 0)]);
        self.change(|state| state.unreported.delivered += records as u64);
    }

    pub fn failed(&self, records: usize, why: String) {
        self.meter.record(&[(Metric::FailedRecords, records as u64)]);
        self.change(|state| {
            state.unreported.failed += records as u64;
            state.unreported.failure = Some(why);
        });
    }

    /// Returns the problem's number. With an earlier number, it rewords that problem.
    pub(super) fn set_problem(&self, number: Option<u64>, problem: String) -> u64 {
        self.meter.record(&[(Metric::Setbacks, 1)]);
        self.change(|state| {
            if state.problems.is_empty() {
                tracing::warn!(name = self.name, ?problem, "a {} is held up, and keeps trying", self.kind);
            }
            state.last_problem += 1;
            let number = number.unwrap_or(state.last_problem);
            state.problems.insert(number, problem);
            number
        })
    }

    pub(super) fn clear_problem(&self, number: u64) {
        self.change(|state| state.problems.remove(&number));
    }

    fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let result = change(&mut self.state.lock());
        self.changed.notify_one();
        result
    }

    pub async fn keep_reporting<F: Future<Output = Result<()>>>(&self, send: impl Fn(Report) -> F + Copy) {
        loop {
            let _ = timeout(REPEAT_PROBLEM_EVERY, self.changed.notified()).await;
            self.report(send).await;
            sleep(REPORT_AT_MOST_EVERY).await;
        }
    }

    /// Sends what there is to say. What is not stored waits for the next time.
    pub async fn report<F: Future<Output = Result<()>>>(&self, send: impl Fn(Report) -> F) {
        let report = {
            let mut state = self.state.lock();
            let report = Report { problem: state.problems.values().next().cloned(), ..state.unreported.clone() };
            if report == Report::default() && !state.may_show_problem {
                return;
            }
            state.may_show_problem = true;
            report
        };
        for _ in 0..CONFLICTS_PER_REPORT {
            match send(report.clone()).await {
                Ok(()) => {
                    let State { unreported, may_show_problem, .. } = &mut *self.state.lock();
                    unreported.delivered -= report.delivered;
                    unreported.failed -= report.failed;
                    unreported.failure.take_if(|failure| Some(&*failure) == report.failure.as_ref());
                    *may_show_problem = report.problem.is_some();
                    return;
                }
                Err(error) if error.kind == ErrorKind::Conflict => {}
                Err(_) => break,
            }
        }
        self.changed.notify_one();
    }
}
