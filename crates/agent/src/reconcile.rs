//! Finds out from the stream what it holds of the journal, once the shards have forgotten the producer.
//!
//! A key's records are stored in order, so what is stored of the journal is a beginning of each key's
//! records, and it follows the key's last acknowledged record.

use std::collections::{BTreeMap, VecDeque};

use bytes::Bytes;
use tristream_client::{Client, Result, Start, SubscribeOptions};
use tristream_model::hash::{hash_key, parse_hash_key};

use crate::journal::Journal;

/// A gateway refuses a producer whose clock is further ahead, so nothing has arrived longer before it was sent.
const MAX_CLOCK_LEAD_MS: u64 = 15 * 60_000;

#[derive(Debug)]
pub(crate) struct Inquiry {
    keys: BTreeMap<Bytes, Sought>,
    /// When the oldest batch was first sent.
    pub since_ms: u64,
}

#[derive(Debug, Default)]
struct Sought {
    missing: VecDeque<Bytes>,
    found: usize,
    last_stored: Bytes,
}

impl Inquiry {
    pub fn about(journal: &Journal) -> Self {
        let mut keys = BTreeMap::<Bytes, Sought>::new();
        for batch in &journal.batches {
            let sought = keys.entry(batch.key.clone().into()).or_default();
            sought.missing.extend(batch.data());
            sought.last_stored = journal.last_stored.get(&batch.key).cloned().unwrap_or_default();
        }
        Self { keys, since_ms: journal.batches.iter().map(|batch| batch.first_sent_ms).min().unwrap_or(0) }
    }

    /// Reads the shards that have held the keys, parents before children.
    pub async fn search(&mut self, client: &Client, stream: &str) -> Result<()> {
        let start = Start::Time(self.since_ms.saturating_sub(MAX_CLOCK_LEAD_MS));
        for shard in client.list_shards(stream).await? {
            let range = parse_hash_key(&shard.first_hash_key)?..=parse_hash_key(&shard.last_hash_key)?;
            let is_of_use = |inquiry: &Self| {
                inquiry.keys.iter().any(|(key, sought)| !sought.missing.is_empty() && range.contains(&hash_key(key)))
            };
            if !is_of_use(self) {
                continue;
            }
            let options =
                SubscribeOptions { shard: Some(shard.id.parse()?), start, stop_at_tip: true, resume: Vec::new() };
            let mut subscription = client.subscribe(stream, options).await?;
            while is_of_use(self)
                && let Some(page) = subscription.next().await?
            {
                page.records.iter().for_each(|it| self.see(&it.partition_key, &it.sequence_number, &it.data));
            }
        }
        Ok(())
    }

    fn see(&mut self, key: &[u8], sequence_number: &[u8], data: &[u8]) {
        if let Some(sought) = self.keys.get_mut(key).filter(|sought| *sequence_number > *sought.last_stored)
            && sought.missing.pop_front_if(|next| next == data).is_some()
        {
            sought.found += 1;
            sought.last_stored = Bytes::copy_from_slice(sequence_number);
        }
    }

    /// Takes what was found out of the journal. Returns how many records were found, and how many not.
    pub fn apply(self, journal: &mut Journal) -> (usize, usize) {
        let mut counts = (0, 0);
        for (key, Sought { missing, found, last_stored }) in self.keys {
            let key = String::from_utf8_lossy(&key).into_owned();
            journal.mark_found(&key, found);
            journal.last_stored.insert(key, last_stored);
            counts = (counts.0 + found, counts.1 + missing.len());
        }
        counts
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::journal::{Batch, Cut};

    #[test]
    fn earlier_records_with_the_same_data_and_other_writers_records_are_not_taken_for_ours() {
        let mut journal = Journal::default();
        let cut = Cut { length: 3, records: vec![(0, 1); 3], ..Cut::default() };
        journal.add(1, "k".into(), 0, cut, "xxy".into(), 0);
        journal.last_stored.insert("k".into(), "2".into());
        let mut inquiry = Inquiry::about(&journal);
        for [key, number, data] in [["k", "1", "x"], ["k", "2", "x"], ["k", "3", "z"], ["k", "4", "x"], ["j", "5", "x"]]
        {
            inquiry.see(key.as_bytes(), number.as_bytes(), data.as_bytes());
        }
        assert_eq!(inquiry.apply(&mut journal), (1, 2));
        assert_eq!(journal.batches.iter().flat_map(Batch::data).collect::<Vec<_>>(), ["x", "y"]);
        assert_eq!(journal.last_stored["k"], "4");
    }
}
