//! Works out what has become of each file, and what each new file is.

#[cfg(test)]
mod tests;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::{Files, Open};
use crate::mark::{FileId, Mark, TAIL_BYTES, end_of_lines};
use crate::names::{self, Origin};
use crate::search::{Found, Problem, Problems, note_unreadable};
use crate::state::{FileNumber, Followed, State};
use crate::{Begin, unix_ms};

/// A file that is missing may be on a disk that is not mounted yet.
const MISSING_REMEMBERED_MS: u64 = 86_400_000;
/// A copy is made before the truncation, but may be unreadable for a moment.
const TRUNCATED_REMEMBERED_MS: u64 = 60_000;
const MAX_LISTINGS: usize = 6;
/// For a rotation, which renames one file after another, to end.
const LISTING_PAUSE: Duration = Duration::from_millis(20);

/// A file that is not followed, and might be.
struct Candidate<'a> {
    path: &'a Path,
    found: &'a Found,
    /// The followed log that it seems to be rotated out of.
    origin: Option<Origin>,
}

/// One look at the folders.
struct Scan<'a> {
    files: &'a mut Files,
    state: &'a mut State,
    problems: Problems,
    copies: BTreeSet<PathBuf>,
    /// The files whose beginnings were known before the last listing.
    begun: BTreeSet<FileNumber>,
    now_ms: u64,
}

impl Files {
    /// `begin` applies to the files that are new.
    pub fn scan(&mut self, state: &mut State, begin: Begin, now_ms: u64) {
        let mut scan = Scan::new(self, state, now_ms);
        let listing = scan.list();
        scan.finish(listing, begin);
    }
}

impl<'a> Scan<'a> {
    fn new(files: &'a mut Files, state: &'a mut State, now_ms: u64) -> Self {
        let (problems, begun) = (std::mem::take(&mut files.read_problems), begun(state));
        Self { files, state, problems, copies: BTreeSet::new(), begun, now_ms }
    }

    fn finish(mut self, mut listing: BTreeMap<PathBuf, Found>, begin: Begin) {
        for looks in 1.. {
            self.discover(&listing, begin);
            // A beginning that was first read after the listing may follow a copy and a truncation that it lacks.
            let before = std::mem::replace(&mut self.begun, begun(self.state));
            let has_any_begun = !self.begun.is_subset(&before);
            // A listing can miss a file, or its copy, while that is being renamed.
            let is_any_missing = self.is_any_newly_missing();
            if !has_any_begun && !is_any_missing || looks == MAX_LISTINGS {
                break;
            }
            if is_any_missing {
                std::thread::sleep(LISTING_PAUSE);
            }
            listing = self.list();
        }
        self.locate(&listing);
        self.retire();
        self.report();
    }

    /// The files are looked at after the listing, so the original of any copy in it is known up to
    /// date. A truncation calls for another listing, which then has the copy.
    fn list(&mut self) -> BTreeMap<PathBuf, Found> {
        let mut listings = 0;
        loop {
            let known = self.state.files.values().flat_map(|followed| [&*followed.log, &*followed.path]);
            let listing = self.files.search.list(known, &mut self.problems);
            listings += 1;
            let truncated = [self.close_truncated(), self.reopen(&listing)];
            if truncated == [false; 2] || listings == MAX_LISTINGS {
                return listing;
            }
        }
    }

    fn is_any_newly_missing(&self) -> bool {
        let mut closed = self.state.files.iter().filter(|(number, _)| !self.files.open.contains_key(number));
        closed.any(|(_, followed)| followed.missing_since_ms.is_none() && !is_unreadable(&self.problems, followed))
    }

    fn close_truncated(&mut self) -> bool {
        let before = self.files.open.len();
        self.files.open.retain(|number, open| {
            let Some(followed) = self.state.files.get_mut(number) else { return false };
            let holds = refresh(followed, open, self.now_ms);
            if let Err(error) = &holds {
                note_unreadable(&mut self.problems, &followed.path, error);
            }
            holds.unwrap_or(false)
        });
        self.files.open.len() < before
    }

    /// Finds the files that are not open, as after a restart, under whatever names they have now.
    /// Returns whether any was truncated.
    fn reopen(&mut self, listing: &BTreeMap<PathBuf, Found>) -> bool {
        let mut any_truncated = false;
        let paths: HashMap<FileId, &Path> = listing.iter().map(|(path, found)| (found.id, &**path)).collect();
        for (number, followed) in &mut self.state.files {
            let Some(id) = followed.id.filter(|_| !self.files.open.contains_key(number)) else { continue };
            let Some(path) = paths.get(&id) else { continue };
            let reopened = open_same(path, id).and_then(|file| {
                let mut open = Open::new(file, followed.modified_ms.min(self.now_ms));
                Ok(verify(followed, &mut open, self.now_ms)?.then_some(open))
            });
            match reopened {
                Ok(Some(open)) => drop(self.files.open.insert(*number, open)),
                Ok(None) => any_truncated = true,
                Err(error) => {
                    followed.path = path.to_path_buf();
                    note_unreadable(&mut self.problems, path, &error);
                }
            }
        }
        any_truncated
    }

    fn discover(&mut self, listing: &BTreeMap<PathBuf, Found>, begin: Begin) {
        let mut known: HashSet<FileId> = self.state.files.values().filter_map(|followed| followed.id).collect();
        let is_log = |log: &Path| {
            listing.get(log).is_some_and(|found| found.is_matched)
                || self.state.logs.contains_key(log) && self.files.search.matches(log)
        };
        let mut candidates: Vec<_> = listing
            .iter()
            .filter(|(_, found)| !known.contains(&found.id))
            .map(|(path, found)| Candidate {
                path,
                found,
                origin: names::origins(path).into_iter().find(|origin| is_log(&origin.log)),
            })
            .filter(|Candidate { found, origin, .. }| if origin.is_some() { found.size > 0 } else { found.is_matched })
            .collect();
        // Originals first, as copies are told by comparing with them. Then the oldest first.
        candidates.sort_by_key(|it| (it.origin.is_some(), it.found.modified_ms, Reverse(names::generation(it.path))));
        self.copies.clear();
        for candidate in candidates {
            if known.contains(&candidate.found.id) {
                continue;
            }
            match self.consider(&candidate, begin) {
                Ok(true) => drop(known.insert(candidate.found.id)),
                Ok(false) => {}
                Err(error) => note_unreadable(&mut self.problems, candidate.path, &error),
            }
        }
    }

    /// Returns whether the file is followed from now on.
    fn consider(&mut self, candidate: &Candidate<'_>, begin: Begin) -> io::Result<bool> {
        let Candidate { path, found, origin } = candidate;
        let log = origin.as_ref().map_or(*path, |origin| &origin.log);
        let since_ms = self.state.logs.get(log).copied().unwrap_or(self.state.watching_since_ms);
        let is_recent = found.modified_ms >= since_ms;
        let is_wanted = found.is_matched || is_recent && origin.as_ref().is_some_and(|origin| origin.is_evident);

        // Those that this file might continue, the furthest read first. A copy may keep its original's time.
        let mut orphans: Vec<_> = self.state.files.iter().filter(|(_, followed)| followed.log == log).collect();
        orphans.retain(|(number, followed)| {
            let is_plausible = match origin {
                Some(_) => is_recent || found.modified_ms >= followed.modified_ms,
                // A program that starts its log afresh may well begin with the same few lines.
                None => followed.mark.offset >= TAIL_BYTES,
            };
            is_plausible && self.files.open.get(number).is_none_or(|open| open.is_deleted)
        });
        orphans.sort_by_key(|(_, followed)| Reverse(followed.mark.offset));
        if !is_wanted && orphans.is_empty() {
            return Ok(false);
        }

        let file = open_same(path, found.id)?;
        let end = Mark::at(&file, file.metadata()?.len())?;
        for (number, followed) in &orphans {
            let mark = followed.mark.within(end.offset);
            if mark.begins_like(&end) && mark.holds_for(&file)? {
                return self.adopt(**number, candidate, file, mark);
            }
        }
        if origin.is_some() {
            if self.is_copy_within(log, &end)? {
                self.copies.insert(path.to_path_buf());
                return Ok(false);
            }
            // Lines that were written between the copy and the truncation can have been read too.
            let is_read_past =
                |it: &Followed| it.id.is_none() && it.mark.offset > end.offset && it.mark.begins_like(&end);
            if let Some((number, _)) = orphans.iter().find(|(_, followed)| is_read_past(followed)) {
                return self.adopt(**number, candidate, file, end);
            }
        }
        if is_wanted {
            let offset = if begin == Begin::End { end_of_lines(&file, end.offset)? } else { 0 };
            self.state.logs.insert(log.to_owned(), since_ms);
            self.follow(candidate, log, Mark::at(&file, offset)?, file);
        }
        Ok(is_wanted)
    }

    /// Whether one of the log's files has all that ends at `end`, or has just been truncated.
    fn is_copy_within(&self, log: &Path, end: &Mark) -> io::Result<bool> {
        for (number, followed) in self.state.files.iter().filter(|(_, followed)| followed.log == log) {
            if let Some(Open { file, .. }) = self.files.open.get(number)
                && (end.holds_for(file)? || !followed.mark.holds_for(file)?)
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn adopt(&mut self, number: FileNumber, candidate: &Candidate<'_>, file: File, mark: Mark) -> io::Result<bool> {
        let size = file.metadata()?.len();
        let Some(followed) = self.state.files.get_mut(&number) else { return Ok(false) };
        tracing::info!("{:?} goes on as {:?}, from offset {}", followed.path, candidate.path, mark.offset);
        let missed = followed.size.saturating_sub(size.max(followed.mark.offset));
        if missed > 0 {
            tracing::warn!(
                "{missed} bytes of {:?} came between its copy and its truncation, and are lost",
                followed.path
            );
            self.state.lost_bytes += missed;
        }
        followed.is_sealed = followed.id.is_none() && candidate.origin.is_some();
        (followed.id, followed.mark, followed.size) = (Some(candidate.found.id), mark, size);
        self.files.open.insert(number, Open::new(file, candidate.found.modified_ms.min(self.now_ms)));
        Ok(true)
    }

    fn follow(&mut self, Candidate { path, found, origin }: &Candidate<'_>, log: &Path, mark: Mark, file: File) {
        tracing::info!("following {path:?} from offset {}", mark.offset);
        let number = self.state.next_number();
        if origin.is_some() {
            let last_turn = self.state.next_number();
            let current = log.metadata().ok().map(|metadata| FileId::of(&metadata));
            // The log's last known file may itself have been rotated since it was listed.
            let is_newer = |it: &&mut Followed| {
                it.id.is_some() && it.id == current || it.path == log && it.modified_ms > found.modified_ms
            };
            self.state.files.values_mut().filter(is_newer).for_each(|followed| followed.turn = last_turn);
        }
        let followed = Followed {
            log: log.to_owned(),
            path: path.to_path_buf(),
            id: Some(found.id),
            turn: number,
            is_sealed: false,
            missing_since_ms: None,
            size: if mark.is_blank() { 0 } else { found.size },
            modified_ms: found.modified_ms,
            acknowledged: mark.offset,
            mark,
            records: 0,
            oversized_lines: 0,
        };
        self.state.files.insert(number, followed);
        self.files.open.insert(number, Open::new(file, found.modified_ms.min(self.now_ms)));
    }

    /// Notes each file's present name.
    fn locate(&mut self, listing: &BTreeMap<PathBuf, Found>) {
        let paths: HashMap<FileId, &PathBuf> = listing.iter().map(|(path, found)| (found.id, path)).collect();
        for (number, followed) in &mut self.state.files {
            let Some(open) = self.files.open.get_mut(number) else { continue };
            let is_at = |path: &Path| listing.get(path).is_some_and(|found| Some(found.id) == followed.id);
            open.is_rotated = !is_at(&followed.log);
            if !is_at(&followed.path)
                && let Some(path) = followed.id.and_then(|id| paths.get(&id))
            {
                followed.path.clone_from(path);
            }
            open.is_wanted = self.files.search.matches(&followed.log) || self.files.search.matches(&followed.path);
            followed.missing_since_ms = None;
            if let Some(refusal) = followed.mark.refusal().filter(|_| open.is_wanted && !open.is_deleted) {
                self.problems.insert(followed.path.display().to_string(), refusal);
            }
        }
    }

    /// A file is remembered for as long as it exists, or it would be taken for new.
    fn retire(&mut self) {
        let State { files, logs, journal, lost_bytes, host, .. } = &mut *self.state;
        let busy: HashSet<FileNumber> = journal.batches.iter().map(|batch| batch.file).collect();
        files.retain(|number, followed| {
            let (path, unread) = (&followed.path, followed.unread_bytes());
            let is_over = match self.files.open.get(number) {
                Some(open) => {
                    open.is_deleted && (unread == 0 || !open.is_wanted) && self.files.is_finished(open, self.now_ms)
                }
                None if is_unreadable(&self.problems, followed) => false,
                None => {
                    let (fate, remembered_ms) = match followed.id {
                        Some(_) => ("is gone", MISSING_REMEMBERED_MS),
                        None => ("was truncated, and no copy was found", TRUNCATED_REMEMBERED_MS),
                    };
                    if followed.missing_since_ms.is_none() {
                        let offset = followed.mark.offset;
                        tracing::warn!(
                            "{path:?} {fate}: anything after offset {offset} is lost ({unread} bytes were seen there)"
                        );
                    }
                    self.now_ms >= *followed.missing_since_ms.get_or_insert(self.now_ms) + remembered_ms
                }
            };
            if !is_over || busy.contains(number) {
                return true;
            }
            if self.files.open.remove(number).is_none() {
                *lost_bytes += unread;
            }
            // Copies of it that are left behind must not pass for new files.
            logs.entry(followed.log.clone())
                .and_modify(|since_ms| *since_ms = (*since_ms).max(followed.modified_ms + 1));
            false
        });
        let in_use: HashSet<&PathBuf> = files.values().map(|followed| &followed.log).collect();
        logs.retain(|log, _| in_use.contains(log));
        if journal.last_stored.len() > 2 * logs.len() + 1 {
            let keys: HashSet<String> = logs.keys().map(|log| self.files.key_of(host, log)).collect();
            journal.last_stored.retain(|key, _| keys.contains(key) || journal.batches.iter().any(|it| it.key == *key));
        }
    }

    fn report(self) {
        for (subject, problem) in &self.problems {
            if self.state.problems.get(subject) != Some(problem) {
                tracing::warn!("{subject:?} {problem}");
            }
        }
        for copy in self.copies.difference(&self.state.copies) {
            tracing::info!("{copy:?} is a copy of a followed file, and is not shipped");
        }
        (self.state.problems, self.state.copies) = (self.problems, self.copies);
    }
}

fn begun(state: &State) -> BTreeSet<FileNumber> {
    state.files.iter().filter(|(_, followed)| !followed.mark.is_blank()).map(|(number, _)| *number).collect()
}

fn is_unreadable(problems: &Problems, followed: &Followed) -> bool {
    followed.id.is_some() && matches!(problems.get(&*followed.path.to_string_lossy()), Some(Problem::Unreadable(_)))
}

/// The name may have passed to another file since it was listed, and the next scan then sees that.
fn open_same(path: &Path, id: FileId) -> io::Result<File> {
    let file = File::open(path)?;
    if FileId::of(&file.metadata()?) == id { Ok(file) } else { Err(io::ErrorKind::NotFound.into()) }
}

/// Like [`verify`], but reads nothing of a file that shows no change.
fn refresh(followed: &mut Followed, open: &mut Open, now_ms: u64) -> io::Result<bool> {
    let metadata = open.file.metadata()?;
    open.is_deleted = metadata.nlink() == 0;
    let is_unchanged = (metadata.len(), unix_ms(metadata.modified()?)) == (followed.size, followed.modified_ms);
    Ok(is_unchanged || verify(followed, open, now_ms)?)
}

/// Whether the file still has the content that is being followed. If so, takes in its new size.
fn verify(followed: &mut Followed, open: &mut Open, now_ms: u64) -> io::Result<bool> {
    let metadata = open.file.metadata()?;
    if !followed.mark.renew(&open.file)? {
        followed.id = None;
        return Ok(false);
    }
    (followed.size, followed.modified_ms) = (metadata.len(), unix_ms(metadata.modified()?));
    open.changed_ms = followed.modified_ms.min(now_ms);
    Ok(true)
}
