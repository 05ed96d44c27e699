//! Shard ids, positions within a shard, and the sequence numbers that spell them out.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::error::quoted;
use crate::{Error, Result};

/// A shard's number within its stream. Children get higher numbers than their parents.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ShardId(pub u32);

impl fmt::Display for ShardId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "shardId-{:012}", self.0)
    }
}

impl FromStr for ShardId {
    type Err = Error;

    /// Takes `shardId-000000000007`, or just `7`.
    fn from_str(text: &str) -> Result<Self> {
        let digits = text.strip_prefix("shardId-").unwrap_or(text);
        let number = digits.parse().ok().filter(|_| !digits.starts_with('+'));
        number.map(Self).ok_or_else(|| Error::invalid(format!("{} is not a shard id like {}", quoted(text), Self(0))))
    }
}

/// A point in a shard: a Raft log index and a place in that entry. Records have odd places, and
/// the even ones are the gaps between them, where "at" and "after" mean the same.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Position {
    pub index: u64,
    pub place: u32,
}

impl Position {
    /// The gap before everything in an entry.
    pub fn before_entry(index: u64) -> Self {
        Self { index, place: 0 }
    }

    /// The gap before an entry's record number `offset`.
    pub fn before_record(index: u64, offset: u32) -> Self {
        Self { index, place: 2 * offset }
    }

    pub fn of_record(index: u64, offset: u32) -> Self {
        Self { index, place: 2 * offset + 1 }
    }

    /// The gap from which a read includes this position's record.
    pub fn gap_before(self) -> Self {
        Self { place: self.place & !1, ..self }
    }

    /// The gap from which a read leaves this position's record out.
    pub fn gap_after(self) -> Self {
        Self { place: self.place.next_multiple_of(2), ..self }
    }

    /// How many of the entry's records lie before this position.
    pub fn offset(self) -> u32 {
        self.place / 2
    }
}

/// A position with the stream and shard that it belongs to. Its text has 56 digits: `3`, the
/// stream's id (19), the shard's number (12), the log index (17) and the place (7). The leading
/// `3` keeps it out of the range in which the KCL assumes AWS's own bit layout.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct SequenceNumber {
    pub stream: u64,
    pub shard: ShardId,
    pub position: Position,
}

const STREAM_DIGITS: std::ops::Range<usize> = 1..20;
const SHARD_DIGITS: std::ops::Range<usize> = 20..32;
const INDEX_DIGITS: std::ops::Range<usize> = 32..49;
const PLACE_DIGITS: std::ops::Range<usize> = 49..SequenceNumber::DIGITS;

impl SequenceNumber {
    pub const DIGITS: usize = 56;

    pub fn parse(text: &[u8]) -> Result<Self> {
        let number = |digits: std::ops::Range<usize>| {
            text[digits].iter().fold(0, |number: u64, digit| number * 10 + u64::from(digit - b'0'))
        };
        if text.len() == Self::DIGITS
            && text[0] == b'3'
            && text.iter().all(u8::is_ascii_digit)
            && let Ok(shard) = u32::try_from(number(SHARD_DIGITS))
        {
            let position = Position { index: number(INDEX_DIGITS), place: number(PLACE_DIGITS) as u32 };
            return Ok(Self { stream: number(STREAM_DIGITS), shard: ShardId(shard), position });
        }
        let text = quoted(&String::from_utf8_lossy(text));
        Err(Error::invalid(format!("{text} is not a sequence number of this service, which have 56 digits")))
    }
}

impl FromStr for SequenceNumber {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::parse(text.as_bytes())
    }
}

impl fmt::Display for SequenceNumber {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(std::str::from_utf8(SequenceWriter::default().digits(*self)).map_err(|_| fmt::Error)?)
    }
}

/// Spells out many sequence numbers quickly, by rewriting only the fields that changed.
#[derive(Debug, Clone)]
pub struct SequenceWriter {
    last: SequenceNumber,
    digits: [u8; SequenceNumber::DIGITS],
}

impl Default for SequenceWriter {
    fn default() -> Self {
        let mut digits = [b'0'; SequenceNumber::DIGITS];
        digits[0] = b'3';
        Self { last: SequenceNumber { stream: 0, shard: ShardId(0), position: Position::default() }, digits }
    }
}

impl SequenceWriter {
    pub fn digits(&mut self, number: SequenceNumber) -> &[u8; SequenceNumber::DIGITS] {
        let last = std::mem::replace(&mut self.last, number);
        overwrite(&mut self.digits[STREAM_DIGITS], last.stream, number.stream);
        overwrite(&mut self.digits[SHARD_DIGITS], last.shard.0.into(), number.shard.0.into());
        overwrite(&mut self.digits[INDEX_DIGITS], last.position.index, number.position.index);
        overwrite(&mut self.digits[PLACE_DIGITS], last.position.place.into(), number.position.place.into());
        &self.digits
    }

    /// The 12 digits of the shard id in the number that was written last.
    pub fn shard_digits(&self) -> &[u8] {
        &self.digits[SHARD_DIGITS]
    }
}

fn overwrite(field: &mut [u8], mut old: u64, mut new: u64) {
    for digit in field.iter_mut().rev() {
        if old == new {
            break;
        }
        *digit = b'0' + (new % 10) as u8;
        (old, new) = (old / 10, new / 10);
    }
}

/// Where a read begins.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Start {
    Oldest,
    Latest,
    At(SequenceNumber),
    After(SequenceNumber),
    /// The first record that arrived at or after this time, in milliseconds since 1970.
    Time(u64),
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_round_trips_and_sorts_like_the_number() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut any = |digits: u32| {
            let bound = 10u64.pow(random.u32(0..=digits));
            random.u64(..bound)
        };
        let mut writer = SequenceWriter::default();
        let mut previous: Option<(SequenceNumber, String)> = None;
        for _ in 0..5_000 {
            let position = Position { index: any(17), place: any(7) as u32 };
            let number = SequenceNumber { stream: any(19), shard: ShardId(any(9) as u32), position };
            let text = number.to_string();
            assert_eq!(text.as_bytes(), writer.digits(number));
            assert_eq!(text.parse(), Ok(number));
            if let Some((other, other_text)) = previous.replace((number, text.clone())) {
                assert_eq!(number.cmp(&other), text.cmp(&other_text));
            }
        }
    }

    #[test]
    fn foreign_numbers_are_refused() {
        for text in ["", "0", "49590338271490256608559692538361571095921575989136588898", &"3".repeat(57)] {
            assert!(text.parse::<SequenceNumber>().is_err(), "{text}");
        }
    }

    #[test]
    fn at_and_after_agree_on_a_gap() {
        let gap = Position::before_record(5, 3);
        assert_eq!((gap.gap_before(), gap.gap_after()), (gap, gap));
        let record = Position::of_record(5, 3);
        assert_eq!((record.gap_before().offset(), record.gap_after().offset()), (3, 4));
    }
}
