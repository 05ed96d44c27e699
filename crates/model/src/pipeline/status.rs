//! How a pipeline is doing, as its workers have reported.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

const MAX_MESSAGE_BYTES: usize = 512;

/// From one node, since its last.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Report {
    pub delivered: u64,
    pub failed: u64,
    /// What holds the node's work up now.
    pub problem: Option<String>,
    /// Why records last failed.
    pub failure: Option<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Activity {
    /// A crash can make the two counts miss or repeat a batch.
    pub delivered: u64,
    pub failed: u64,
    pub last_failure: Option<String>,
    /// By node, each with the time that it was last reported.
    problems: BTreeMap<String, (u64, String)>,
}

impl Activity {
    /// A node repeats its problem well within this time, so an older one is a dead node's.
    pub const PROBLEM_LASTS_MS: u64 = 60_000;

    pub fn add(&mut self, node: &str, report: Report, now_ms: u64) {
        self.delivered = self.delivered.saturating_add(report.delivered);
        self.failed = self.failed.saturating_add(report.failed);
        self.last_failure = report.failure.as_deref().map(printable).or(self.last_failure.take());
        self.problems.retain(|other, (at_ms, _)| other != node && now_ms < *at_ms + Self::PROBLEM_LASTS_MS);
        self.problems.extend(report.problem.map(|problem| (node.to_owned(), (now_ms, printable(&problem)))));
    }

    pub fn problems(&self, now_ms: u64) -> Vec<String> {
        let current = self.problems.iter().filter(|(_, (at_ms, _))| now_ms < at_ms + Self::PROBLEM_LASTS_MS);
        current.map(|(node, (_, problem))| format!("{problem} (on {node})")).collect()
    }
}

/// A destination's words reach terminals.
fn printable(text: &str) -> String {
    text[..text.floor_char_boundary(MAX_MESSAGE_BYTES)].replace(char::is_control, " ")
}
