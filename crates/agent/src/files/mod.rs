//! The open files: which they are (`scan`), and their next batches (`read`).

mod read;
mod scan;

use std::collections::HashMap;
use std::fs::File;

use regex::bytes::Regex;

use crate::framing::Ending;
use crate::search::{Problems, Search};
use crate::state::FileNumber;
use crate::{AgentError, Options};

pub(crate) struct Files {
    options: Options,
    search: Search,
    record_start: Option<Regex>,
    open: HashMap<FileNumber, Open>,
    /// Since the last scan, which reports them.
    read_problems: Problems,
    /// The file that was read last, so that each has its turn.
    last_read: FileNumber,
}

/// A file stays open, so that it can be read to its end wherever it is moved, and after it is deleted.
struct Open {
    file: File,
    changed_ms: u64,
    is_deleted: bool,
    /// It no longer has its log's name.
    is_rotated: bool,
    /// The globs may have changed since it was first followed.
    is_wanted: bool,
    /// The size and the ending with which its last bytes made no record.
    held_back: Option<(u64, Ending)>,
}

impl Files {
    pub fn new(options: &Options) -> Result<Self, AgentError> {
        let record_start = options.record_start.as_deref().map(Regex::new).transpose().map_err(|error| {
            let cause = error.to_string();
            let cause = cause.lines().last().unwrap_or_default().trim_start_matches("error: ");
            AgentError::BadOption(format!("the pattern for a record's start is no regular expression: {cause}"))
        })?;
        Ok(Self {
            search: Search::new(&options.globs, &options.state_dir)?,
            options: options.clone(),
            record_start,
            open: HashMap::new(),
            read_problems: Problems::new(),
            last_read: 0,
        })
    }

    pub fn patterns(&self) -> Vec<String> {
        self.search.patterns()
    }
}

impl Open {
    fn new(file: File, changed_ms: u64) -> Self {
        Self { file, changed_ms, is_deleted: false, is_rotated: false, is_wanted: true, held_back: None }
    }
}
