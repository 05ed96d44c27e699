//! A SQL application, as the catalogue keeps it. It can touch only the streams that it names here.

use serde::{Deserialize, Serialize};

use crate::limits::{check_name, check_range, check_tags};
use crate::schema::{Layout, MAX_COLUMNS};
use crate::stream::Tags;
use crate::{Error, Result, Start};

/// The tag, with the application's id as its value, on each stream that holds its state or errors.
pub const OWNER_TAG: &str = "tristream:application";
/// The output that takes the records that could not be processed.
pub const ERROR_OUTPUT: &str = "error_stream";
pub const DEFAULT_LATENESS_MS: u64 = 5_000;
pub const DEFAULT_IDLE_MS: u64 = 10_000;
/// How often a worker reports on an application.
pub const REPORT_EVERY_MS: u64 = 2_000;
const MAX_NAME_CHARS: usize = 64;
const MAX_TABLES: usize = 10;

/// What its author gives.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Spec {
    pub name: String,
    pub description: String,
    pub code: String,
    pub input: Table,
    /// Each is read whole whenever a worker takes the application up.
    pub references: Vec<Table>,
    pub outputs: Vec<Output>,
    /// How far event times may be out of order within a shard.
    pub lateness_ms: u64,
    /// A shard with no records for this long no longer holds windows open.
    pub idle_ms: u64,
    pub tags: Tags,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Table {
    /// As the code calls it.
    pub name: String,
    pub stream: String,
    /// Set if the author named a delivery stream. `stream` is then that one's source.
    pub delivery_stream: Option<String>,
    pub layout: Layout,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Output {
    /// As the code calls it, or [`ERROR_OUTPUT`].
    pub name: String,
    pub stream: String,
    /// Set if the author named a delivery stream. `stream` is then the one that takes its puts.
    pub delivery_stream: Option<String>,
    /// Rows are CSV lines, and otherwise JSON objects.
    pub csv: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Application {
    pub spec: Spec,
    /// Differs from that of every earlier application of the same name.
    pub id: u64,
    pub created_ms: u64,
    pub updated_ms: u64,
    pub running: bool,
    pub origin: Origin,
    pub activity: Activity,
}

/// Where an application begins: [`Start::Oldest`] or a time.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Origin {
    /// 0 until the first start. When it rises, the state is dropped and reading begins anew.
    pub number: u64,
    pub start: Start,
}

/// What its worker last reported.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Activity {
    pub worker: String,
    pub reported_ms: u64,
    pub counts: Counts,
    pub lag_ms: u64,
    /// Why it makes no progress.
    pub problem: Option<String>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counts {
    pub records: u64,
    pub results: u64,
    /// Both kinds go to the error stream.
    pub late: u64,
    pub failed: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum State<'a> {
    Stopped,
    AwaitingWorker,
    Failing(&'a str),
    Running,
}

pub fn own_stream(application: &str) -> String {
    format!("sql.{application}")
}

impl Application {
    /// A stream of one shard, which is made with the application. Its consumer groups decide which
    /// worker runs it, and it takes the errors unless an output does.
    pub fn own_stream(&self) -> String {
        own_stream(&self.spec.name)
    }

    pub fn error_stream(&self) -> String {
        let output = self.spec.outputs.iter().find(|output| output.name.eq_ignore_ascii_case(ERROR_OUTPUT));
        output.map_or_else(|| self.own_stream(), |output| output.stream.clone())
    }

    pub fn state(&self, now_ms: u64) -> State<'_> {
        match &self.activity.problem {
            _ if !self.running => State::Stopped,
            _ if !self.has_worker(now_ms) => State::AwaitingWorker,
            Some(problem) => State::Failing(problem),
            None => State::Running,
        }
    }

    pub fn has_worker(&self, now_ms: u64) -> bool {
        self.activity.reported_ms + 5 * REPORT_EVERY_MS > now_ms && self.activity.reported_ms >= self.updated_ms
    }
}

impl Spec {
    /// All but the code, which only a worker can judge.
    pub fn check(&self) -> Result<()> {
        check_name("application", &self.name)?;
        check_range("the length of an application's name", self.name.len(), 1..=MAX_NAME_CHARS)?;
        check_range("the number of outputs", self.outputs.len(), 1..=MAX_TABLES)?;
        check_range("the number of reference tables", self.references.len(), 0..=MAX_TABLES)?;
        check_range(
            "the lateness and the idle time-out in milliseconds",
            self.lateness_ms.max(self.idle_ms),
            0..=u32::MAX.into(),
        )?;
        for table in self.references.iter().chain([&self.input]) {
            check_range("the number of columns", table.layout.columns.len(), 0..=MAX_COLUMNS)?;
        }
        if self.outputs.iter().any(|output| output.stream == self.input.stream) {
            return Err(Error::invalid("an application cannot write to the stream that it reads"));
        }
        check_tags(&self.tags)
    }
}
