//! How one pipeline is doing on this node, and its reports to the cluster.

use std::collections::BTreeMap;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};
use tristream_model::pipeline::{Activity, Report};
use tristream_model::{ErrorKind, Result};

/// Each report is a write to the control group.
const REPORT_AT_MOST_EVERY: Duration = Duration::from_secs(3);
const REPEAT_PROBLEM_EVERY: Duration = Duration::from_millis(Activity::PROBLEM_LASTS_MS / 3);
const CONFLICTS_PER_REPORT: usize = 5;

pub(crate) struct Health {
    pipeline: String,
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
    pub fn new(pipeline: String) -> Self {
        Self { pipeline, state: Mutex::default(), changed: Notify::new() }
    }

    pub fn delivered(&self, records: usize) {
        self.change(|state| state.unreported.delivered += records as u64);
    }

    pub fn failed(&self, records: usize, why: String) {
        self.change(|state| {
            state.unreported.failed += records as u64;
            state.unreported.failure = Some(why);
        });
    }

    /// Returns the problem's number. With an earlier number, it rewords that problem.
    pub(super) fn set_problem(&self, number: Option<u64>, problem: String) -> u64 {
        self.change(|state| {
            if state.problems.is_empty() {
                tracing::warn!(?problem, "{} is held up, and keeps trying", self.pipeline);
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
