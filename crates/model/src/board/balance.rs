//! Who holds which shard. It moves as few shards as an even spread allows.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Board, Group, GroupKey, Holder, Lease, Session};
use crate::ShardId;
use crate::stream::Stream;

impl Board {
    /// Stores the group, with a lease for each of the stream's shards and a holder for each that is ready.
    pub(super) fn balance(&mut self, stream: &Stream, key: GroupKey, mut group: Group) {
        let before: BTreeMap<ShardId, Lease> =
            self.leases_of(&group).map(|(shard, lease)| (shard, lease.clone())).collect();
        let (mut leases, mut ready) = (BTreeMap::<ShardId, Lease>::new(), Vec::new());
        for shard in stream.visible_shards() {
            let mut lease = before.get(&shard.id).cloned().unwrap_or_default();
            lease.holder = lease.holder.filter(|holder| group.members.contains_key(&holder.session));
            let expired_unfinished =
                |parent| !leases.contains_key(parent) && before.get(parent).is_some_and(|lease| !lease.finished);
            lease.skipped_expired |= shard.parents.iter().any(expired_unfinished);
            let parents_done = shard.parents.iter().all(|parent| leases.get(parent).is_none_or(|it| it.finished));
            if parents_done && !lease.finished {
                ready.push((shard.id, lease.holder));
            }
            leases.insert(shard.id, lease);
        }
        spread(&mut ready, group.members.keys().copied(), self.head.revision);
        for (shard, holder) in ready {
            leases.entry(shard).and_modify(|lease| lease.holder = holder);
        }

        for expired in before.keys().filter(|shard| !leases.contains_key(shard)) {
            self.set_lease(group.id, *expired, None);
        }
        for (shard, lease) in leases.into_iter().filter(|(shard, lease)| before.get(shard) != Some(lease)) {
            self.set_lease(group.id, shard, Some(lease));
        }
        group.revision = self.head.revision;
        self.groups.insert(key, Arc::new(group));
    }
}

/// Asks members with more than their share to hand the rest over, and gives free shards to those with less.
fn spread(shards: &mut [(ShardId, Option<Holder>)], members: impl Iterator<Item = Session>, epoch: u64) {
    let mut kept: BTreeMap<Session, usize> = members.map(|session| (session, 0)).collect();
    for holder in shards.iter().filter_map(|(_, holder)| *holder).filter(|holder| !holder.leaving) {
        *kept.entry(holder.session).or_default() += 1;
    }
    let mut fullest_first: Vec<_> = kept.into_iter().collect();
    fullest_first.sort_by_key(|(_, count)| Reverse(*count));
    let share =
        |rank: usize| shards.len() / fullest_first.len() + usize::from(rank < shards.len() % fullest_first.len());
    let mut room: BTreeMap<Session, usize> =
        fullest_first.iter().enumerate().map(|(rank, (session, _))| (*session, share(rank))).collect();

    for holder in shards.iter_mut().filter_map(|(_, holder)| holder.as_mut()).filter(|holder| !holder.leaving) {
        match room.get_mut(&holder.session).filter(|room| **room > 0) {
            Some(room) => *room -= 1,
            None => holder.leaving = true,
        }
    }
    let mut places = room.into_iter().flat_map(|(session, room)| std::iter::repeat_n(session, room));
    for (_, free) in shards.iter_mut().filter(|(_, holder)| holder.is_none()) {
        *free = places.next().map(|session| Holder { session, epoch, leaving: false });
    }
}
