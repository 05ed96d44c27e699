//! Reads the files into the journal.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;

use bytes::Bytes;
use tristream_model::limits::MIB;

use super::{Files, Open};
use crate::framing::{Ending, Rules};
use crate::journal::Cut;
use crate::mark::{Mark, TAIL_BYTES, digest, end_of_hole, read_at};
use crate::search::{Problem, note_unreadable};
use crate::state::{FileNumber, Followed, State};
use crate::{AgentError, names};

/// With the bytes before it, a read fills a size of block that the allocator reuses well.
const READ_BYTES: usize = MIB / 4 - TAIL_BYTES as usize;

impl Files {
    /// Adds batches until the journal is full or the files have no more. Logs take turns.
    pub fn read(&mut self, state: &mut State, max_record_bytes: usize, now_ms: u64) {
        loop {
            let mut due = self.due(state, now_ms);
            if due.is_empty() {
                return;
            }
            due.sort_by_key(|number| (*number <= self.last_read, *number));
            for number in due {
                if !state.journal.has_room() {
                    return;
                }
                self.last_read = number;
                if let Err(error) = self.read_once(number, state, max_record_bytes, now_ms) {
                    self.open.remove(&number);
                    note_unreadable(&mut self.read_problems, &state.files[&number].path, &error);
                }
            }
        }
    }

    /// Whether nothing more will be shipped unless a file changes.
    pub fn is_drained(&self, state: &State, now_ms: u64) -> bool {
        let will_be_released = |(_, followed, open): (_, &Followed, &Open)| match self.ending(followed, open, now_ms) {
            Ending::Open => self.record_start.is_some(),
            Ending::BetweenRecords => open.is_rotated,
            Ending::Final => false,
        };
        let awaits_scan = |(number, followed): (&FileNumber, &Followed)| {
            !self.open.contains_key(number)
                && followed.missing_since_ms.is_none()
                && !state.problems.contains_key(&*followed.path.to_string_lossy())
        };
        !state.files.iter().any(awaits_scan)
            && self.due(state, now_ms).is_empty()
            && !self.with_unread(state).any(will_be_released)
    }

    /// The files that are being read and have bytes left.
    pub fn unfinished<'a>(&'a self, state: &'a State) -> impl Iterator<Item = &'a Followed> {
        self.with_unread(state).map(|(_, followed, _)| followed)
    }

    /// After a restart, reads the journal's batches again. Those that are not found stay lost.
    pub fn reload(&self, state: &mut State) -> Result<(), AgentError> {
        for batch in state.journal.batches.iter_mut().filter(|batch| batch.is_lost()) {
            let path = state.files.get(&batch.file).map(|it| it.path.display().to_string()).unwrap_or_default();
            let bytes = match (self.open.get(&batch.file), state.problems.get(&path)) {
                (Some(open), _) => {
                    read_at(&open.file, batch.offset, batch.cut.length).map_err(|error| error.to_string())
                }
                (None, Some(Problem::Unreadable(cause))) => Err(cause.clone()),
                (None, _) => continue,
            };
            let bytes = bytes.map_err(|cause| AgentError::CannotResume { path, cause })?;
            if digest(&bytes) == batch.cut.digest {
                batch.bytes = bytes.into();
            }
        }
        Ok(())
    }

    pub(super) fn key_of(&self, host: &str, log: &Path) -> String {
        self.options.key.clone().unwrap_or_else(|| names::partition_key(host, log))
    }

    pub(super) fn is_finished(&self, open: &Open, now_ms: u64) -> bool {
        open.is_rotated && u128::from(now_ms.saturating_sub(open.changed_ms)) >= self.options.rotated_wait.as_millis()
    }

    fn ending(&self, followed: &Followed, open: &Open, now_ms: u64) -> Ending {
        let is_quiet = u128::from(now_ms.saturating_sub(open.changed_ms)) >= self.options.record_wait.as_millis();
        if followed.is_sealed || self.is_finished(open, now_ms) {
            Ending::Final
        } else if is_quiet || open.is_rotated {
            // A rotated file's last record must not fall behind the next file's first.
            Ending::BetweenRecords
        } else {
            Ending::Open
        }
    }

    fn with_unread<'a>(&'a self, state: &'a State) -> impl Iterator<Item = (FileNumber, &'a Followed, &'a Open)> {
        let unread = state.files.iter().filter(|(_, followed)| followed.unread_bytes() > 0);
        unread.filter_map(|(number, it)| Some((*number, it, self.open.get(number).filter(|open| open.is_wanted)?)))
    }

    /// Of each log, the oldest file that has something to give.
    fn due(&self, state: &State, now_ms: u64) -> Vec<FileNumber> {
        let mut oldest = BTreeMap::new();
        for (number, followed, open) in self.with_unread(state) {
            if open.held_back != Some((followed.size, self.ending(followed, open, now_ms))) {
                let first = oldest.entry(&followed.log).or_insert((followed.turn, number));
                *first = (followed.turn, number).min(*first);
            }
        }
        oldest.into_values().map(|(_, number)| number).collect()
    }

    fn read_once(
        &mut self,
        number: FileNumber,
        state: &mut State,
        max_record_bytes: usize,
        now_ms: u64,
    ) -> io::Result<()> {
        let (Some(followed), Some(open)) = (state.files.get_mut(&number), self.open.get(&number)) else {
            return Ok(());
        };
        let (key, ending) = (self.key_of(&state.host, &followed.log), self.ending(followed, open, now_ms));
        let limit = self.options.max_line_bytes.min(max_record_bytes - key.len());
        let rules = Rules { limit, oversized: self.options.oversized, record_start: self.record_start.as_ref() };
        if followed.mark.is_before_hole() {
            let Some(end) = end_of_hole(&open.file)? else {
                self.hold_back(number, followed.size, ending);
                return Ok(());
            };
            tracing::info!("passing over {end} zero bytes at the start of {:?}", followed.path);
            (followed.mark, followed.acknowledged) = (Mark::at(&open.file, end)?, end);
        }

        // Most reads are short. A long one is made only for a record that needs it.
        for most in [READ_BYTES, rules.lookahead()] {
            let (offset, unread) = (followed.mark.offset, followed.unread_bytes());
            let (before, wanted) = (offset.min(TAIL_BYTES) as usize, unread.min(most as u64) as usize);
            let bytes = Bytes::from(read_at(&open.file, offset - before as u64, before + wanted)?);
            // Checked after the read, so that the bytes cannot be those of a file that was truncated and refilled.
            if bytes.len() < before + wanted || !followed.mark.holds_for(&open.file)? {
                // The next scan opens it again, and finds out what has happened.
                self.open.remove(&number);
                return Ok(());
            }
            let reaches_end = wanted as u64 == unread;
            let (mut at, mut inside_line) = (before, followed.mark.inside_line);
            while state.journal.has_room()
                && let Some(cut) =
                    Cut::of(&bytes[at..], &rules, &mut inside_line, if reaches_end { ending } else { Ending::Open })
            {
                let (start, length) = (offset + (at - before) as u64, cut.length);
                if cut.oversized_lines > 0 {
                    let (count, path, policy) = (cut.oversized_lines, &followed.path, rules.oversized);
                    tracing::warn!(count, ?policy, "{path:?} has lines of over {limit} bytes, after offset {start}");
                }
                state.journal.add(number, key.clone(), start, cut, bytes.slice(at..at + length), now_ms);
                at += length;
            }
            if at > before {
                followed.mark.move_to(offset + (at - before) as u64, &bytes[..at], inside_line);
                return Ok(());
            }
            if reaches_end {
                break;
            }
        }
        self.hold_back(number, followed.size, ending);
        Ok(())
    }

    fn hold_back(&mut self, number: FileNumber, size: u64, ending: Ending) {
        self.open.entry(number).and_modify(|open| open.held_back = Some((size, ending)));
    }
}
