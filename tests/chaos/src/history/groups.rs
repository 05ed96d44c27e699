//! What a consumer group promises: one holder at a time, checkpoints that neither go back nor skip,
//! and parents before children.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use tristream_model::{SequenceNumber, ShardId};

use super::{History, Reader, State, number_in, short};
use crate::door::Page;

/// One member's time with one shard.
pub(super) struct Tenure {
    stream: usize,
    shard: ShardId,
    epoch: u64,
    start: Option<SequenceNumber>,
    /// Its last checkpoint that was sent, and the last that was acknowledged.
    claimed: Option<SequenceNumber>,
    stored: Option<SequenceNumber>,
    keys: BTreeSet<u32>,
    /// How many tenures had begun when it read its shard's end.
    ended_among: Option<usize>,
}

/// A member tells the history through this what happens to one of its shards.
pub struct Holding {
    history: Arc<History>,
    number: usize,
    reader: Reader,
    pub epoch: u64,
    /// The end of the last page.
    pub processed: Option<SequenceNumber>,
}

impl History {
    pub fn assigned(
        self: &Arc<Self>,
        stream: usize,
        shard: ShardId,
        epoch: u64,
        start: Option<SequenceNumber>,
    ) -> Holding {
        let (tenures, mut reader) = (&mut self.0.lock().tenures, Reader::of_shards("a group's member", stream));
        reader.positions.extend(start.map(|start| (shard, start)));
        let keys = BTreeSet::new();
        tenures.push(Tenure { stream, shard, epoch, start, claimed: None, stored: None, keys, ended_among: None });
        Holding { history: self.clone(), number: tenures.len() - 1, reader, epoch, processed: None }
    }

    /// Whether the stream's group has checkpoints beyond every known record.
    pub fn group_has_all(&self, stream: usize) -> bool {
        let (tips, state) = (self.tips(stream), self.0.lock());
        let covers = |tenure: &Tenure, tip: &SequenceNumber| {
            (tenure.stream, tenure.shard) == (stream, tip.shard) && tenure.stored.max(tenure.start) > Some(*tip)
        };
        tips.iter().all(|tip| state.tenures.iter().rev().any(|tenure| covers(tenure, tip)))
    }
}

impl Holding {
    /// The member may checkpoint at the page's end from now on.
    pub fn page(&mut self, page: &Page) {
        self.history.page(&mut self.reader, None, page);
        let State { tenures, writes, .. } = &mut *self.history.0.lock();
        let (begun, tenure) = (tenures.len(), &mut tenures[self.number]);
        tenure.keys.extend(page.records.iter().filter_map(|(_, data)| Some(writes.get(number_in(data)?)?.key)));
        (self.processed, tenure.claimed) = (Some(page.continuation), Some(page.continuation));
        tenure.ended_among = page.ended.then_some(begun);
    }

    pub fn stored(&self, checkpoint: Option<SequenceNumber>) {
        let stored = &mut self.history.0.lock().tenures[self.number].stored;
        *stored = checkpoint.max(*stored);
    }
}

impl State {
    pub(super) fn judge_groups(&self) -> Vec<String> {
        let (mut violations, mut shards) = (Vec::new(), BTreeMap::<_, Vec<&Tenure>>::new());
        self.tenures.iter().for_each(|tenure| shards.entry((tenure.stream, tenure.shard)).or_default().push(tenure));
        let shown = |at: Option<SequenceNumber>| at.map_or("the start".into(), short);
        for tenures in shards.values_mut() {
            tenures.sort_by_key(|tenure| tenure.epoch);
            let (mut epoch_before, mut claimed, mut stored) = (None, None, None);
            for Tenure { shard, epoch, start, claimed: its_claim, stored: its_store, .. } in tenures.iter() {
                if epoch_before.replace(epoch) == Some(epoch) {
                    violations.push(format!("two holders: {shard} was given out twice in epoch {epoch}"));
                } else if *start < stored {
                    violations.push(format!("went back: a member began at {}, not {}", shown(*start), shown(stored)));
                } else if *start > claimed {
                    violations.push(format!("lost: a member began at {}, beyond {}", shown(*start), shown(claimed)));
                }
                (claimed, stored) = (claimed.max(*its_claim), stored.max(*its_store).max(*start));
            }
        }

        // A lower shard that has held the same key is an ancestor.
        let lasting = self.writes.iter().filter(|write| self.lifetimes[write.stream] == std::time::Duration::MAX);
        let homes: BTreeSet<_> = lasting.filter_map(|write| Some((write.stream, write.key, write.at?.shard))).collect();
        for (begun, &Tenure { stream, shard, ref keys, .. }) in self.tenures.iter().enumerate() {
            let ancestors = keys.iter().flat_map(|key| homes.range((stream, *key, ShardId(0))..(stream, *key, shard)));
            let had_ended = |tenure: &&Tenure| tenure.ended_among.is_some_and(|among| among <= begun);
            let mut ancestors = ancestors.map(|(_, _, ancestor)| *ancestor);
            if let Some(parent) =
                ancestors.find(|it| !shards.get(&(stream, *it)).is_some_and(|all| all.iter().any(had_ended)))
            {
                violations.push(format!("order: a group began {shard} before it had ended {parent}"));
            }
        }
        violations
    }
}
