//! A shard's life in the catalogue: pending, open, closing, closed, expired.

use super::Closed;
use super::streams::{Draft, conflict};
use crate::hash::HashRange;
use crate::placement::Placement;
use crate::reshard::{Step, next_round};
use crate::stream::{Shard, ShardState, Status};
use crate::{Error, ErrorKind, Result, ShardId};

impl Draft<'_> {
    pub(super) fn check_shard_count(&self, count: u32) -> Result<()> {
        if count == 0 {
            return Err(Error::invalid("a stream needs at least 1 shard"));
        }
        let (elsewhere, limit) = (self.shards_elsewhere, self.context.shard_limit);
        if elsewhere + u64::from(count) > u64::from(limit) && count as usize > self.stream.open_shards().count() {
            return Err(Error::new(
                ErrorKind::LimitExceeded,
                format!(
                    "{count} shards, with {elsewhere} in other streams, would pass the cluster's limit of {limit}; \
                     the operator can raise it with --shard-limit"
                ),
            ));
        }
        Ok(())
    }

    pub(super) fn add_shard(&mut self, range: HashRange, parents: Vec<ShardId>, state: ShardState) {
        self.last_group += 1;
        let placement = Placement { slots: self.cluster.seating.place(self.last_group), moving: None };
        let founders = self.cluster.seating.replicas_in(&placement.slots);
        let (id, opened_ms) = (self.stream.next_shard, self.context.now_ms);
        self.stream.next_shard = ShardId(id.0 + 1);
        self.stream.shards.push(Shard {
            id,
            group: self.last_group,
            range,
            parents,
            state,
            opened_ms,
            placement,
            founders,
        });
    }

    pub(super) fn reshard(&mut self, steps: &[Step]) -> Result<()> {
        self.check_not_resharding()?;
        let splits = steps.iter().filter(|step| matches!(step, Step::Split { .. })).count();
        let count = (self.stream.open_shards().count() + 2 * splits).saturating_sub(steps.len());
        self.begin_round(steps)?;
        self.check_shard_count(count as u32)
    }

    pub(super) fn set_shard_count(&mut self, count: u32) -> Result<()> {
        self.check_not_resharding()?;
        self.check_shard_count(count)?;
        self.stream.target_shards = Some(count);
        self.approach_target()
    }

    pub(super) fn finish_round(&mut self, closed: &[Closed]) -> Result<()> {
        let closing = self.stream.shards.iter().filter(|shard| shard.state == ShardState::Closing);
        if !closing.map(|shard| shard.id).eq(closed.iter().map(|closed| closed.shard)) {
            return Err(conflict("that round of resharding is already over".into()));
        }
        // One time for the whole round, so that the shards open at any moment tile the hash space.
        let opened = self.stream.open_shards().map(|shard| shard.opened_ms);
        let closed_ms = closed.iter().map(|closed| closed.closed_ms).chain(opened).max().unwrap_or(0);
        let mut ends = closed.iter();
        for shard in &mut self.stream.shards {
            if shard.state == ShardState::Pending {
                (shard.state, shard.opened_ms) = (ShardState::Open, closed_ms);
            } else if shard.state == ShardState::Closing
                && let Some(end) = ends.next()
            {
                shard.state = ShardState::Closed { end_index: end.end_index, closed_ms };
            }
        }
        self.approach_target()
    }

    pub(super) fn expire_shards(&mut self, now_ms: u64) {
        let horizon = self.stream.horizon_ms(now_ms);
        self.stream.shards.retain(|shard| shard.closed_ms().is_none_or(|closed| closed >= horizon));
    }

    fn check_not_resharding(&self) -> Result<()> {
        match self.stream.status() {
            Status::Active => Ok(()),
            _ => Err(conflict(format!("stream {} is being resharded; wait until it is active", self.stream.name))),
        }
    }

    fn approach_target(&mut self) -> Result<()> {
        let Some(target) = self.stream.target_shards else { return Ok(()) };
        let ring: Vec<_> = self.stream.ring().iter().map(|shard| (shard.id, shard.range)).collect();
        let steps = next_round(&ring, target);
        if steps.is_empty() {
            self.stream.target_shards = None;
        }
        self.begin_round(&steps)
    }

    fn begin_round(&mut self, steps: &[Step]) -> Result<()> {
        for step in steps {
            match *step {
                Step::Split { shard, at } => {
                    let range = self.begin_closing(shard)?;
                    let halves = range.split(at).ok_or_else(|| {
                        let HashRange { first, last } = range;
                        Error::invalid(format!(
                            "cannot split {shard} at {at}: it must be above {first} and at most {last}"
                        ))
                    })?;
                    halves.into_iter().for_each(|half| self.add_shard(half, vec![shard], ShardState::Pending));
                }
                Step::Merge { shard, adjacent } => {
                    let apart =
                        || Error::invalid(format!("cannot merge {shard} and {adjacent}: they are not neighbours"));
                    if shard == adjacent {
                        return Err(apart());
                    }
                    let range = self.begin_closing(shard)?.merge(self.begin_closing(adjacent)?).ok_or_else(apart)?;
                    self.add_shard(range, vec![shard, adjacent], ShardState::Pending);
                }
            }
        }
        Ok(())
    }

    fn begin_closing(&mut self, id: ShardId) -> Result<HashRange> {
        let &Shard { range, state, .. } = self.stream.shard(id)?;
        if state != ShardState::Open {
            return Err(Error::invalid(format!("shard {id} is closed: it has already been split or merged")));
        }
        let at = self.stream.shards.partition_point(|shard| shard.id < id);
        self.stream.shards[at].state = ShardState::Closing;
        Ok(range)
    }
}
