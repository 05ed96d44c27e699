//! Lists the files that the globs match, and those beside them, among which rotated files are found.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};

use glob::{MatchOptions, Pattern};
use serde::{Deserialize, Serialize};

use crate::folder::OWN_FILES;
use crate::mark::FileId;
use crate::{AgentError, unix_ms};

/// As in a shell.
const MATCHING: MatchOptions =
    MatchOptions { case_sensitive: true, require_literal_separator: true, require_literal_leading_dot: true };

/// What is wrong with each file, folder or glob.
pub(crate) type Problems = BTreeMap<String, Problem>;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub(crate) enum Problem {
    #[error("cannot be read: {0}")]
    Unreadable(String),
    #[error("matches no file")]
    NoMatch,
    #[error("is a folder; for its files, add /*")]
    Folder,
    #[error("has a name that is not UTF-8; rename it")]
    BadName,
    #[error("is compressed; leave it out of the globs")]
    Compressed,
    #[error("is UTF-16 or UTF-32 text, whose lines do not end in a newline byte; write it as UTF-8")]
    WideText,
}

#[derive(Debug)]
pub(crate) struct Found {
    pub id: FileId,
    pub size: u64,
    pub modified_ms: u64,
    pub is_matched: bool,
}

#[derive(Debug)]
pub(crate) struct Search {
    patterns: Vec<Pattern>,
    /// The agent would otherwise ship its own state, and so change it, without end.
    state_dir: PathBuf,
}

impl Search {
    pub fn new(globs: &[String], state_dir: &Path) -> Result<Self, AgentError> {
        let patterns = globs.iter().map(|glob| {
            absolute_pattern(glob).map_err(|why| AgentError::BadOption(format!("{glob:?} is not a usable glob: {why}")))
        });
        Ok(Self { patterns: patterns.collect::<Result<_, _>>()?, state_dir: state_dir.to_owned() })
    }

    pub fn patterns(&self) -> Vec<String> {
        self.patterns.iter().map(Pattern::to_string).collect()
    }

    pub fn matches(&self, path: &Path) -> bool {
        let path = path.to_string_lossy();
        self.patterns.iter().any(|pattern| pattern.matches_with(&path, MATCHING))
    }

    /// Regular files only. `known` are paths whose folders are listed even if nothing matches there now.
    pub fn list<'a>(&self, known: impl Iterator<Item = &'a Path>, problems: &mut Problems) -> BTreeMap<PathBuf, Found> {
        let mut matched = BTreeSet::new();
        for pattern in &self.patterns {
            let mut has_match = false;
            // Its own test for leading dots panics at a name that is not UTF-8.
            for path in glob::glob(pattern.as_str()).into_iter().flatten() {
                match path {
                    Ok(path) if pattern.matches_path_with(&path, MATCHING) => {
                        has_match = has_match || path.is_file();
                        matched.insert(path);
                    }
                    Ok(_) => {}
                    Err(error) => note_unreadable(problems, error.path(), error.error()),
                }
            }
            if !has_match {
                let problem = if Path::new(pattern.as_str()).is_dir() { Problem::Folder } else { Problem::NoMatch };
                problems.insert(pattern.to_string(), problem);
            }
        }
        let mut folders: BTreeSet<PathBuf> = known.filter_map(Path::parent).map(Path::to_owned).collect();
        for path in &matched {
            folders.extend(path.parent().map(Path::to_owned));
            if path.is_symlink() {
                folders.extend(path.canonicalize().ok().and_then(|target| Some(target.parent()?.to_owned())));
            }
        }
        let mut paths: BTreeMap<_, _> = matched.into_iter().map(|path| (path, true)).collect();
        for entry in folders.iter().filter_map(|folder| folder.read_dir().ok()).flatten().flatten() {
            let path = entry.path();
            if path.to_str().is_some() {
                paths.entry(path).or_insert(false);
            } else if self.matches(&path) {
                problems.insert(path.display().to_string(), Problem::BadName);
            }
        }
        let own_files = OWN_FILES.map(|name| self.state_dir.join(name));
        let own_ids: Vec<_> = own_files.iter().filter_map(|path| Some(FileId::of(&path.metadata().ok()?))).collect();
        let look_at = |(path, is_matched): (PathBuf, bool)| match path.metadata() {
            Ok(metadata) => {
                let (id, modified_ms) = (FileId::of(&metadata), metadata.modified().map_or(0, unix_ms));
                let found = Found { id, size: metadata.len(), modified_ms, is_matched };
                (metadata.is_file() && !own_ids.contains(&id)).then_some((path, found))
            }
            Err(error) => {
                if is_matched {
                    note_unreadable(problems, &path, &error);
                }
                None
            }
        };
        paths.into_iter().filter_map(look_at).collect()
    }
}

/// A file that has just gone is no problem.
pub(crate) fn note_unreadable(problems: &mut Problems, path: &Path, error: &io::Error) {
    if error.kind() != io::ErrorKind::NotFound {
        problems.insert(path.display().to_string(), Problem::Unreadable(error.to_string()));
    }
}

/// So that the state means the same from any working folder. The name of a file is taken literally.
fn absolute_pattern(glob: &str) -> Result<Pattern, Box<dyn std::error::Error>> {
    let mut pattern = PathBuf::new();
    if Path::new(glob).is_relative() {
        pattern
            .push(Pattern::escape(std::env::current_dir()?.to_str().ok_or("the working folder's name is not UTF-8")?));
    }
    pattern.push(if Path::new(glob).is_file() { Pattern::escape(glob) } else { glob.to_owned() });
    Ok(Pattern::new(&pattern.components().collect::<PathBuf>().to_string_lossy()).map_err(|error| error.msg)?)
}
