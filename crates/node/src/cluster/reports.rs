//! Sends a process's new counts to every node, so that each has the history of the whole cluster.

use std::sync::Arc;
use std::time::Duration;

use tristream_metrics::Span;

use super::Cluster;
use crate::messages::Request;

/// Five to each of the history's finest steps, so that a steady rate draws a level line.
const REPORT_EVERY_MS: u64 = Span::FINEST_MS / 5;
const REPORT_WAIT: Duration = Duration::from_secs(2);
const LAST_REPORT_WAIT: Duration = Duration::from_millis(200);

impl Cluster {
    pub fn keep_reporting(self: &Arc<Self>) {
        let cluster = self.clone();
        self.spawn(async move {
            loop {
                let now_ms = cluster.now_ms();
                let begun_ms = now_ms - now_ms % REPORT_EVERY_MS;
                // A little late, so that a timer that runs ahead of the wall clock does not end a second twice.
                tokio::time::sleep(Duration::from_millis(begun_ms + REPORT_EVERY_MS + 2 - now_ms)).await;
                cluster.report(begun_ms, REPORT_WAIT).await;
            }
        });
    }

    pub async fn report_at_exit(&self) {
        self.report(self.now_ms(), LAST_REPORT_WAIT).await;
    }

    /// A report is sent once. A node that misses it is outvoted when the history is read.
    async fn report(&self, time_ms: u64, wait: Duration) {
        if self.nodes_up().is_empty() {
            return;
        }
        let report = Arc::new(self.meters.report(time_ms));
        if !report.subjects.is_empty() {
            self.ask_all(wait, || Request::Report(report.clone())).await;
        }
    }
}
