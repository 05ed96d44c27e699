//! How far each file is stored, as the state folder has it. The agent need not be running.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use serde::Serialize;

use crate::mark::FileId;
use crate::state::Followed;
use crate::{AgentError, folder};

#[derive(Debug, Serialize)]
pub struct Status {
    pub stream: String,
    pub running: bool,
    /// By log, the oldest first.
    pub files: Vec<FileStatus>,
    /// What is wrong with each file, folder or glob that cannot be shipped.
    pub problems: BTreeMap<String, String>,
    /// Files that are not shipped, because a followed file has all that they hold.
    pub copies: BTreeSet<PathBuf>,
    /// Bytes that were seen, and vanished before they were known to be stored.
    pub lost_bytes: u64,
    /// Records that were sent again with no way to know whether they were stored.
    pub perhaps_repeated_records: u64,
}

#[derive(Debug, Serialize)]
pub struct FileStatus {
    pub path: PathBuf,
    /// The path under which it was written.
    pub log: PathBuf,
    pub progress: Progress,
    /// Every line before this offset is acknowledged, or was left out as the options say.
    pub acknowledged: u64,
    pub size: u64,
    pub records: u64,
    pub oversized_lines: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Progress {
    /// All that it holds now is acknowledged.
    Stored,
    Behind,
    /// The path no longer leads to it.
    Gone,
}

pub fn status(state_dir: &Path) -> Result<Status, AgentError> {
    let state = folder::load(state_dir)?.ok_or_else(|| AgentError::NoState(state_dir.to_owned()))?;
    let mut files: Vec<_> = state.files.values().collect();
    files.sort_by_key(|followed| (&followed.log, followed.turn));
    let missing = files.iter().filter(|followed| followed.missing_since_ms.is_some());
    Ok(Status {
        running: folder::is_locked(state_dir),
        lost_bytes: state.lost_bytes + missing.map(|followed| followed.unread_bytes()).sum::<u64>(),
        files: files.into_iter().map(file_status).collect(),
        problems: state.problems.iter().map(|(subject, problem)| (subject.clone(), problem.to_string())).collect(),
        perhaps_repeated_records: state.perhaps_repeated,
        copies: state.copies,
        stream: state.stream,
    })
}

fn file_status(followed: &Followed) -> FileStatus {
    let Followed { path, log, acknowledged, records, oversized_lines, .. } = followed;
    // The file itself is asked, because "stored" is taken as leave to delete it.
    let size = path.metadata().ok().filter(|it| Some(FileId::of(it)) == followed.id).map(|metadata| metadata.len());
    let is_replaced =
        || std::fs::File::open(path).and_then(|file| followed.mark.holds_for(&file)).is_ok_and(|holds| !holds);
    let progress = match size.filter(|_| !is_replaced()) {
        Some(size) if size <= *acknowledged => Progress::Stored,
        Some(_) => Progress::Behind,
        None => Progress::Gone,
    };
    FileStatus {
        path: path.clone(),
        log: log.clone(),
        progress,
        acknowledged: *acknowledged,
        size: size.filter(|_| progress != Progress::Gone).unwrap_or(followed.size),
        records: *records,
        oversized_lines: *oversized_lines,
    }
}
