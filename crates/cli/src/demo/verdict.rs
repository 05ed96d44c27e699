//! Compares what was read with what was written.

use std::collections::HashMap;

use tristream_client::v1::Record;

/// Counts of records.
#[derive(Debug, Default, PartialEq)]
pub struct Verdict {
    pub lost: usize,
    /// Each copy after the first.
    pub repeated: usize,
    /// Read after a later record of their key.
    pub reordered: usize,
    /// Read, and never written with that key and data.
    pub foreign: usize,
}

impl Verdict {
    /// No two of `written` may be alike.
    pub fn of(written: &[Record], read: &[Record]) -> Self {
        let places: HashMap<_, _> =
            written.iter().enumerate().map(|(place, record)| ((&record.partition_key, &record.data), place)).collect();
        let (mut verdict, mut is_read, mut furthest) = (Self::default(), vec![false; written.len()], HashMap::new());
        for record in read {
            match places.get(&(&record.partition_key, &record.data)) {
                None => verdict.foreign += 1,
                Some(&place) if is_read[place] => verdict.repeated += 1,
                Some(&place) => {
                    is_read[place] = true;
                    let furthest = furthest.entry(&record.partition_key).or_insert(place);
                    verdict.reordered += usize::from(place < *furthest);
                    *furthest = place.max(*furthest);
                }
            }
        }
        Self { lost: is_read.iter().filter(|is_read| !**is_read).count(), ..verdict }
    }

    pub fn is_clean(&self) -> bool {
        *self == Self::default()
    }
}

#[cfg(test)]
mod tests {
    use tristream_client::record;

    use super::*;

    /// Each word is a record: a letter for its key, and then its data.
    fn verdict(read: &str) -> Verdict {
        let records = |words: &str| -> Vec<_> {
            words.split_whitespace().map(|word| record(word[..1].to_owned(), word[1..].to_owned())).collect()
        };
        Verdict::of(&records("a1 b2 a3 b4 a5"), &records(read))
    }

    #[test]
    fn keys_may_interleave_in_any_way() {
        assert!(verdict("a1 b2 a3 b4 a5").is_clean() && verdict("b2 b4 a1 a3 a5").is_clean());
    }

    #[test]
    fn each_fault_is_counted_as_what_it_is() {
        for (read, expected) in [
            ("a1 b2 b4 a5", Verdict { lost: 1, ..Verdict::default() }),
            ("", Verdict { lost: 5, ..Verdict::default() }),
            ("a1 b2 a3 b4 a5 a1", Verdict { repeated: 1, ..Verdict::default() }),
            ("a1 b2 a3 a3 a5", Verdict { lost: 1, repeated: 1, ..Verdict::default() }),
            ("a5 b2 a1 b4 a3", Verdict { reordered: 2, ..Verdict::default() }),
            ("a1 b2 a3 b4 a5 a6", Verdict { foreign: 1, ..Verdict::default() }),
            ("a1 b2 a3 b4 b5", Verdict { lost: 1, foreign: 1, ..Verdict::default() }),
        ] {
            assert_eq!(verdict(read), expected, "{read}");
            assert!(!expected.is_clean());
        }
    }
}
