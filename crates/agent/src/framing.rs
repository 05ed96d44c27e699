//! Cuts bytes into records.

use std::ops::Range;

use regex::bytes::Regex;

/// What becomes of a line that is longer than the limit. Each such line is counted.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Oversized {
    /// It is stored whole, as several records.
    Split,
    /// Its beginning is stored.
    Truncate,
    Skip,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Rules<'a> {
    pub limit: usize,
    pub oversized: Oversized,
    pub record_start: Option<&'a Regex>,
}

/// What may still follow the bytes at hand.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Ending {
    Open,
    /// More lines, but none that belongs to a record before it.
    BetweenRecords,
    Final,
}

/// The first bytes of some input, and the record that they make.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Piece {
    pub consumed: usize,
    /// The record is this many bytes from the start. `None` if the bytes are left out.
    pub record: Option<usize>,
    pub begins_oversized: bool,
    pub ends_inside_line: bool,
}

impl Rules<'_> {
    /// Input of this size always yields a piece.
    pub fn lookahead(&self) -> usize {
        2 * (self.limit + 1)
    }

    /// `None` if more must be known. `inside_line` says that the input begins within an oversized line.
    pub fn next(&self, input: &[u8], inside_line: bool, ending: Ending) -> Option<Piece> {
        let line = self.line_at(input, 0, ending)?;
        if inside_line || line.len() > self.limit {
            return Some(self.part_of_oversized(input, line.end, inside_line));
        }
        let mut end = line.end;
        while let Some(record_start) = self.record_start {
            let Some(next) = self.line_at(input, end + 1, ending) else {
                if ending == Ending::Open {
                    return None;
                }
                break;
            };
            let text = &input[next.clone()];
            if next.end > self.limit || record_start.is_match(text.strip_suffix(b"\r").unwrap_or(text)) {
                break;
            }
            end = next.end;
        }
        Some(Piece {
            consumed: input.len().min(end + 1),
            record: Some(end),
            begins_oversized: false,
            ends_inside_line: false,
        })
    }

    /// Without its newline. Of an oversized line, one byte more than the limit.
    fn line_at(&self, input: &[u8], start: usize, ending: Ending) -> Option<Range<usize>> {
        let rest = input.get(start..).filter(|rest| !rest.is_empty())?;
        let seen = &rest[..rest.len().min(self.limit + 1)];
        let is_decided = seen.len() > self.limit || ending == Ending::Final;
        let length = memchr::memchr(b'\n', seen).or(is_decided.then_some(seen.len()))?;
        Some(start..start + length)
    }

    fn part_of_oversized(&self, input: &[u8], length: usize, inside_line: bool) -> Piece {
        let goes_on = length > self.limit;
        let kept = if goes_on { character_boundary(input, self.limit) } else { length };
        let is_stored = match self.oversized {
            Oversized::Split => true,
            Oversized::Truncate => !inside_line,
            Oversized::Skip => false,
        };
        Piece {
            consumed: if goes_on { kept } else { input.len().min(length + 1) },
            record: is_stored.then_some(kept),
            begins_oversized: !inside_line,
            ends_inside_line: goes_on,
        }
    }
}

/// The last place up to `at` that cuts no UTF-8 character in two; `at` itself in other data.
fn character_boundary(bytes: &[u8], at: usize) -> usize {
    (at.saturating_sub(3).max(1)..=at).rev().find(|at| bytes[*at] & 0xc0 != 0x80).unwrap_or(at)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Feeds the input in steps, as a file that grows. Returns the records, and the oversized lines.
    fn cut(rules: Rules<'_>, input: &[u8], last: Ending, mut step: impl FnMut() -> usize) -> (Vec<Vec<u8>>, usize) {
        let (mut records, mut oversized, mut at, mut size, mut inside_line) = (Vec::new(), 0, 0, 0, false);
        while size < input.len() {
            size = input.len().min(size + step());
            let ending = if size == input.len() { last } else { Ending::Open };
            while let Some(piece) = rules.next(&input[at..size], inside_line, ending) {
                records.extend(piece.record.map(|length| input[at..at + length].to_vec()));
                oversized += usize::from(piece.begins_oversized);
                (at, inside_line) = (at + piece.consumed, piece.ends_inside_line);
            }
            assert!(size - at < rules.lookahead());
        }
        (records, oversized)
    }

    fn texts(rules: Rules<'_>, input: &str, last: Ending) -> Vec<String> {
        cut(rules, input.as_bytes(), last, || 1)
            .0
            .into_iter()
            .map(|record| String::from_utf8(record).unwrap())
            .collect()
    }

    const PLAIN: Rules<'_> = Rules { limit: 8, oversized: Oversized::Split, record_start: None };

    #[test]
    fn a_half_written_line_waits_until_the_file_is_finished() {
        assert_eq!(texts(PLAIN, "a\r\n\nhalf", Ending::BetweenRecords), ["a\r", ""]);
        assert_eq!(texts(PLAIN, "a\r\n\nhalf", Ending::Final), ["a\r", "", "half"]);
    }

    #[test]
    fn an_oversized_line_follows_the_policy_and_no_character_is_cut() {
        let cut = |oversized| texts(Rules { oversized, ..PLAIN }, "12345678\n1234567é2345678x\nz\n", Ending::Open);
        assert_eq!(cut(Oversized::Split), ["12345678", "1234567", "é234567", "8x", "z"]);
        assert_eq!(cut(Oversized::Truncate), ["12345678", "1234567", "z"]);
        assert_eq!(cut(Oversized::Skip), ["12345678", "z"]);
    }

    #[test]
    fn lines_are_joined_up_to_the_next_start_or_the_limit() {
        let pattern = Regex::new("^[A-Z]$").unwrap();
        let rules = Rules { record_start: Some(&pattern), ..PLAIN };
        let input = "x\nA\r\nb\nC\nd\neeee\nf\nG\nh\ni";
        assert_eq!(texts(rules, input, Ending::Open), ["x", "A\r\nb", "C\nd\neeee", "f"]);
        assert_eq!(texts(rules, input, Ending::BetweenRecords)[4..], ["G\nh"]);
        assert_eq!(texts(rules, input, Ending::Final)[4..], ["G\nh\ni"]);
    }

    #[test]
    fn records_do_not_depend_on_how_the_file_grew_and_keep_every_byte() {
        let pattern = Regex::new("^A").unwrap();
        for seed in 0..3000 {
            let mut random = fastrand::Rng::with_seed(seed);
            let input: Vec<u8> =
                (0..random.usize(1..200)).map(|_| b"\n\nAbb\r\xc3\xa9\x80\0"[random.usize(..10)]).collect();
            let rules = Rules {
                limit: random.usize(1..20),
                oversized: [Oversized::Split, Oversized::Truncate, Oversized::Skip][random.usize(..3)],
                record_start: random.bool().then_some(&pattern),
            };
            let (records, oversized) = cut(rules, &input, Ending::Final, || input.len());
            assert_eq!(
                cut(rules, &input, Ending::Final, || random.usize(1..9)),
                (records.clone(), oversized),
                "{seed}"
            );
            assert!(records.iter().all(|record| record.len() <= rules.limit), "{seed}");

            let lines = || input.split(|byte| *byte == b'\n');
            assert_eq!(oversized, lines().filter(|line| line.len() > rules.limit).count(), "{seed}");
            let kept = lines().filter(|line| rules.oversized == Oversized::Split || line.len() <= rules.limit);
            if rules.oversized != Oversized::Truncate {
                let stored = records.iter().flatten().filter(|byte| **byte != b'\n');
                assert!(stored.eq(kept.flatten()), "{seed}");
            }
        }
    }
}
