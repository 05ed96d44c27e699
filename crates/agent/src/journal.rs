//! The batches that are cut and not yet acknowledged, in the order in which they are sent.

use std::collections::{BTreeMap, VecDeque};

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use tristream_client::v1::ProducerStamp;
use tristream_model::dedup::REMEMBERED_REQUESTS;
use tristream_model::limits::{MAX_RECORDS_PER_PUT, MIB};
use uuid::Uuid;

use crate::framing::{Ending, Rules};
use crate::mark::digest;
use crate::state::FileNumber;

/// A restart sends them all again, so a shard must remember them all.
const MAX_BATCHES: usize = REMEMBERED_REQUESTS;
const MAX_BYTES: usize = 6 * MIB;
const BATCH_BYTES: usize = 256 << 10;

#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Journal {
    producer: Uuid,
    last_counter: u64,
    pub batches: VecDeque<Batch>,
    /// The sequence number of each key's last record before these batches.
    pub last_stored: BTreeMap<String, Bytes>,
}

/// One request: a stretch of one file.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Batch {
    counter: u64,
    pub first_sent_ms: u64,
    pub file: FileNumber,
    pub key: String,
    pub offset: u64,
    pub cut: Cut,
    /// How many of its first records were found in the stream.
    pub found: usize,
    /// Empty if they could not be read again after a restart.
    #[serde(skip)]
    pub bytes: Bytes,
}

/// How some bytes divide into records. With it a restart makes the same records, whatever its options.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Cut {
    pub length: usize,
    pub digest: u64,
    /// For each record, the bytes that are passed over before it, and its length.
    pub records: Vec<(u32, u32)>,
    pub oversized_lines: u64,
}

impl Cut {
    /// One batch from the start of `input`, and updates `inside_line`. `None` if more must be known.
    pub fn of(input: &[u8], rules: &Rules<'_>, inside_line: &mut bool, ending: Ending) -> Option<Self> {
        let (mut cut, mut last_end) = (Self::default(), 0);
        while cut.records.len() < MAX_RECORDS_PER_PUT
            && let Some(piece) = rules.next(&input[cut.length..], *inside_line, ending)
            && (cut.length == 0 || cut.length + piece.consumed <= BATCH_BYTES)
        {
            if let Some(length) = piece.record {
                cut.records.push(((cut.length - last_end) as u32, length as u32));
                last_end = cut.length + length;
            }
            cut.length += piece.consumed;
            cut.oversized_lines += u64::from(piece.begins_oversized);
            *inside_line = piece.ends_inside_line;
        }
        (cut.length > 0).then(|| Self { digest: digest(&input[..cut.length]), ..cut })
    }
}

impl Batch {
    pub fn is_lost(&self) -> bool {
        self.bytes.is_empty()
    }

    /// The data of the records that have to be sent.
    pub fn data(&self) -> impl ExactSizeIterator<Item = Bytes> {
        let (records, mut end) = (if self.is_lost() { &[][..] } else { &self.cut.records }, 0);
        let ranges = records.iter().map(move |&(gap, length)| {
            let start = end + gap as usize;
            end = start + length as usize;
            start..end
        });
        ranges.skip(self.found).map(|range| self.bytes.slice(range))
    }
}

impl Journal {
    pub fn has_room(&self) -> bool {
        self.batches.len() < MAX_BATCHES && self.bytes() < MAX_BYTES
    }

    /// Each refill costs two syncs, so it waits until it can be a large one.
    pub fn wants_refill(&self) -> bool {
        self.batches.len() <= MAX_BATCHES / 2 && self.bytes() <= MAX_BYTES / 2
    }

    fn bytes(&self) -> usize {
        self.batches.iter().map(|batch| batch.cut.length).sum()
    }

    pub fn add(&mut self, file: FileNumber, key: String, offset: u64, cut: Cut, bytes: Bytes, now_ms: u64) {
        self.last_counter += 1;
        self.batches.push_back(Batch {
            counter: self.last_counter,
            first_sent_ms: now_ms,
            file,
            key,
            offset,
            cut,
            found: 0,
            bytes,
        });
    }

    pub fn has_been_used(&self) -> bool {
        self.last_counter > 0
    }

    /// No lower counter is in the journal.
    pub fn first_counter(&self) -> u64 {
        self.batches.front().map_or(self.last_counter + 1, |batch| batch.counter)
    }

    pub fn stamp(&self, batch: &Batch, settled_below: u64) -> ProducerStamp {
        let Batch { counter, first_sent_ms, .. } = *batch;
        ProducerStamp { id: self.producer.to_string(), counter, settled_below, first_sent_ms }
    }

    /// After this the shards take every batch for new.
    pub fn change_producer(&mut self, now_ms: u64) {
        self.producer = Uuid::now_v7();
        self.batches.iter_mut().for_each(|batch| batch.first_sent_ms = now_ms);
    }

    /// Leaves out the next `count` records of a key, as they are in the stream.
    pub fn mark_found(&mut self, key: &str, mut count: usize) {
        for batch in self.batches.iter_mut().filter(|batch| batch.key == key) {
            let found = count.min(batch.data().len());
            (batch.found, count) = (batch.found + found, count - found);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Oversized;

    #[test]
    fn batches_give_back_their_records_less_those_that_were_found() {
        let lines: Vec<_> = (0..1200).map(|n| if n % 7 == 3 { "too long".to_owned() } else { n.to_string() }).collect();
        let mut input = Bytes::from(lines.join("\n"));
        let (rules, mut journal) =
            (Rules { limit: 4, oversized: Oversized::Skip, record_start: None }, Journal::default());
        while let Some(cut) = Cut::of(&input, &rules, &mut false, Ending::Final) {
            let bytes = input.split_to(cut.length);
            journal.add(1, "k".into(), 0, cut, bytes, 0);
        }
        let data = |journal: &Journal| journal.batches.iter().flat_map(Batch::data).collect::<Vec<_>>();
        let short: Vec<_> = lines.into_iter().filter(|line| line.len() <= 4).collect();
        assert!(journal.batches.len() == 3 && data(&journal) == short);
        journal.mark_found("other", 9);
        journal.mark_found("k", 499);
        journal.mark_found("k", 3);
        assert_eq!(data(&journal), short[502..]);
    }
}
