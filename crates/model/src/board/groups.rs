//! Consumer groups: their members, who holds each shard, and how far it has been processed.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::Board;
use crate::limits::{MIB, check_name};
use crate::stream::Stream;
use crate::{Error, ErrorKind, Position, Result, ShardId};

pub const LEASE_MS: RangeInclusive<u32> = 500..=600_000;
pub const DEFAULT_LEASE_MS: u32 = 10_000;
/// How often a member and its gateway speak within one lease.
pub const BEATS_PER_LEASE: u32 = 4;
/// The state that one checkpoint may carry, and that all of a cluster's may.
pub const MAX_STATE_BYTES: usize = MIB + (64 << 10);
pub const MAX_GROUP_STATE_BYTES: usize = 16 * MIB;
const MAX_GROUPS_PER_STREAM: usize = 100;
const MAX_MEMBERS_PER_GROUP: usize = 1_000;
/// In all groups together. Resharding may pass it; a new group may not.
const MAX_LEASES: usize = 200_000;

/// Names one call of one member. The gateway draws it at random.
pub type Session = u64;

/// Whether the group belongs to a delivery stream or a trigger, so that only admins may touch it.
pub fn is_managed(name: &str) -> bool {
    name.starts_with('@')
}

pub fn check_group_name(name: &str) -> Result<()> {
    check_name("group", name.strip_prefix('@').unwrap_or(name))
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct GroupKey {
    /// The stream's id.
    pub stream: u64,
    pub name: Arc<str>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Group {
    /// The log index that created it.
    pub id: u64,
    pub created_ms: u64,
    /// The log index at which its members or their shards last changed.
    pub revision: u64,
    /// In a shard with no checkpoint, records that arrived before this time are left out.
    pub not_before_ms: u64,
    /// When it was created or last reset. It is told of any later record that expires unread.
    pub began_ms: u64,
    pub members: BTreeMap<Session, Member>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Member {
    pub name: String,
    /// It loses its shards when it has been silent for this long.
    pub lease_ms: u32,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lease {
    pub holder: Option<Holder>,
    pub checkpoint: Checkpoint,
    /// The shard is closed and wholly processed, so its children may begin.
    pub finished: bool,
    /// A parent expired before it was finished. It is told to each holder until one checkpoints.
    pub skipped_expired: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Holder {
    pub session: Session,
    /// The log index at which it got the shard.
    pub epoch: u64,
    /// It has been asked to hand the shard over.
    pub leaving: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Checkpoint {
    /// The gap before the first record that is not wholly processed.
    pub position: Position,
    /// How many of the records inside that one are, if it is an aggregate.
    pub inner: u32,
    /// The member's own, which comes back with the shard.
    pub state: Bytes,
}

impl Checkpoint {
    pub fn place(&self) -> (Position, u32) {
        (self.position, self.inner)
    }
}

/// A holder's checkpoint.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Mark {
    pub shard: ShardId,
    pub epoch: u64,
    /// `None` keeps the stored one.
    pub checkpoint: Option<Checkpoint>,
    /// The holder gives the shard up.
    pub release: bool,
    pub finished: bool,
}

/// Where a group begins.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Origin {
    pub not_before_ms: u64,
    /// The ancestors of these shards count as finished.
    pub positions: Vec<(ShardId, Position)>,
}

/// They are stored, so new variants go at the end.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum GroupCommand {
    /// It does nothing if the group exists.
    Create(Origin),
    /// It takes the place of an earlier session of the same name.
    Join(Session, Member),
    Leave(Vec<Session>),
    /// All or none.
    Commit(Session, Vec<Mark>),
    /// Every holder is fenced.
    Reset(Origin),
    /// Sets one shard's checkpoint, and has its descendants begin again.
    Rewind(ShardId, Position),
    Delete,
}

/// What one member holds.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Holdings {
    /// The board's revision that it shows.
    pub revision: u64,
    pub not_before_ms: u64,
    pub began_ms: u64,
    pub leases: Vec<(ShardId, Lease)>,
    /// Some shard is being handed over, and may yet come to this member.
    pub in_transit: bool,
}

impl GroupKey {
    pub fn not_found(&self, stream: &str) -> Error {
        Error::new(ErrorKind::NotFound, format!("stream {stream} has no group {}", self.name))
    }

    fn fenced(&self, why: impl std::fmt::Display) -> Error {
        Error::new(ErrorKind::Fenced, format!("this member of group {} {why}", self.name))
    }
}

impl Board {
    pub fn group(&self, key: &GroupKey) -> Option<&Arc<Group>> {
        self.groups.get(key)
    }

    pub fn groups(&self) -> impl Iterator<Item = (&GroupKey, &Arc<Group>)> {
        self.groups.iter()
    }

    pub fn groups_of(&self, stream: u64) -> impl Iterator<Item = (&GroupKey, &Arc<Group>)> {
        self.groups.range(GroupKey { stream, name: "".into() }..).take_while(move |(key, _)| key.stream == stream)
    }

    pub fn leases_of(&self, group: &Group) -> impl Iterator<Item = (ShardId, &Lease)> + use<'_> {
        let all = (group.id, ShardId(0))..=(group.id, ShardId(u32::MAX));
        self.leases.range(all).map(|((_, shard), lease)| (*shard, lease))
    }

    /// Checkpoints come only with the shards that the member got after revision `known`.
    pub fn holdings(&self, stream: &str, key: &GroupKey, session: Session, known: u64) -> Result<Holdings> {
        let group = self.group(key).ok_or_else(|| key.not_found(stream))?;
        if !group.members.contains_key(&session) {
            return Err(key.fenced("was silent for longer than its lease, or another took its name"));
        }
        let (mut leases, mut in_transit) = (Vec::new(), false);
        for (shard, lease) in self.leases_of(group) {
            let Some(holder) = lease.holder else { continue };
            in_transit |= holder.leaving;
            if holder.session == session {
                let is_new = holder.epoch > known;
                leases.push((
                    shard,
                    if is_new { lease.clone() } else { Lease { holder: Some(holder), ..Lease::default() } },
                ));
            }
        }
        let Group { not_before_ms, began_ms, .. } = **group;
        Ok(Holdings { revision: self.head.revision, not_before_ms, began_ms, leases, in_transit })
    }

    pub(super) fn change_group(
        &mut self,
        stream: &Stream,
        key: GroupKey,
        command: GroupCommand,
        now_ms: u64,
    ) -> Result<()> {
        let mut group = match (self.group(&key), &command) {
            (Some(_), GroupCommand::Create(_)) => return Ok(()),
            (Some(group), _) => Group::clone(group),
            (None, GroupCommand::Create(_)) => self.new_group(stream, &key, now_ms)?,
            (None, _) => return Err(key.not_found(&stream.name)),
        };
        match command {
            GroupCommand::Create(origin) | GroupCommand::Reset(origin) => {
                group.began_ms = now_ms;
                self.begin_at(stream, &mut group, origin);
            }
            GroupCommand::Join(session, member) => {
                group.members.retain(|_, other| other.name != member.name);
                group.members.insert(session, member);
                if group.members.len() > MAX_MEMBERS_PER_GROUP {
                    return Err(over_limit(format!("group {} has", key.name), MAX_MEMBERS_PER_GROUP, "members"));
                }
            }
            GroupCommand::Leave(sessions) => group.members.retain(|session, _| !sessions.contains(session)),
            GroupCommand::Commit(session, marks) => {
                let moves_shards = marks.iter().any(|mark| mark.release);
                marks.into_iter().try_for_each(|mark| self.commit(&key, &group, session, mark))?;
                if !moves_shards {
                    return Ok(());
                }
            }
            GroupCommand::Rewind(shard, position) => self.rewind(stream, &group, shard, position)?,
            GroupCommand::Delete => {
                self.remove_group(&key);
                return Ok(());
            }
        }
        self.balance(stream, key, group);
        Ok(())
    }

    /// After a change to a stream: its groups take up new shards and drop expired ones.
    pub(crate) fn follow(&mut self, stream: &Stream) {
        let groups: Vec<_> = self.groups_of(stream.id).map(|(key, group)| (key.clone(), Group::clone(group))).collect();
        for (key, group) in groups {
            if stream.deleting { self.remove_group(&key) } else { self.balance(stream, key, group) }
        }
    }

    fn new_group(&self, stream: &Stream, key: &GroupKey, now_ms: u64) -> Result<Group> {
        check_group_name(&key.name)?;
        if self.groups_of(stream.id).count() >= MAX_GROUPS_PER_STREAM {
            return Err(over_limit(format!("stream {} has", stream.name), MAX_GROUPS_PER_STREAM, "groups"));
        }
        if self.leases.len() + stream.shards.len() > MAX_LEASES {
            return Err(over_limit("the cluster's groups have".into(), MAX_LEASES, "shards in all"));
        }
        let revision = self.head.revision;
        Ok(Group {
            id: revision,
            created_ms: now_ms,
            revision,
            not_before_ms: 0,
            began_ms: now_ms,
            members: BTreeMap::new(),
        })
    }

    fn remove_group(&mut self, key: &GroupKey) {
        if let Some(group) = self.groups.remove(key) {
            self.clear_leases(&group);
        }
    }

    fn clear_leases(&mut self, group: &Group) {
        let shards: Vec<_> = self.leases_of(group).map(|(shard, _)| shard).collect();
        shards.into_iter().for_each(|shard| self.set_lease(group.id, shard, None));
    }

    fn begin_at(&mut self, stream: &Stream, group: &mut Group, origin: Origin) {
        self.clear_leases(group);
        group.not_before_ms = origin.not_before_ms;
        for ancestor in stream.ancestors(origin.positions.iter().map(|(shard, _)| *shard)) {
            self.set_lease(group.id, ancestor, Some(Lease { finished: true, ..Lease::default() }));
        }
        for (shard, position) in origin.positions {
            self.set_lease(group.id, shard, Some(Lease::at(position)));
        }
    }

    fn rewind(&mut self, stream: &Stream, group: &Group, shard: ShardId, position: Position) -> Result<()> {
        stream.shard(shard)?;
        self.set_lease(group.id, shard, Some(Lease::at(position)));
        // Children come after their parents.
        let mut rewound = BTreeSet::from([shard]);
        for later in &stream.shards {
            if later.parents.iter().any(|parent| rewound.contains(parent)) {
                rewound.insert(later.id);
                // With no checkpoint it would begin at the group's start time. Entry 0 holds no records.
                self.set_lease(group.id, later.id, Some(Lease::at(Position::before_entry(1))));
            }
        }
        Ok(())
    }

    fn commit(&mut self, key: &GroupKey, group: &Group, session: Session, mark: Mark) -> Result<()> {
        let Mark { shard, epoch, checkpoint, release, finished } = mark;
        let holds = |lease: &&Lease| lease.holder.is_some_and(|it| (it.session, it.epoch) == (session, epoch));
        let lease = self.leases.get(&(group.id, shard)).filter(holds);
        let mut lease = lease.ok_or_else(|| key.fenced(format_args!("no longer holds {shard}")))?.clone();
        if let Some(checkpoint) = checkpoint {
            if checkpoint.place() < lease.checkpoint.place() {
                return Err(Error::invalid(format!(
                    "that checkpoint lies before the one that {shard} has; only a reset of the group moves one back"
                )));
            }
            let (old, new) = (lease.checkpoint.state.len(), checkpoint.state.len());
            if new > old && self.state_bytes + new - old > MAX_GROUP_STATE_BYTES {
                return Err(over_limit(
                    "the cluster's checkpoints have".into(),
                    MAX_GROUP_STATE_BYTES,
                    "bytes of state",
                ));
            }
            (lease.checkpoint, lease.skipped_expired) = (checkpoint, false);
        }
        if release {
            (lease.holder, lease.finished) = (None, finished);
        }
        self.set_lease(group.id, shard, Some(lease));
        Ok(())
    }

    pub(super) fn set_lease(&mut self, group: u64, shard: ShardId, lease: Option<Lease>) {
        self.state_bytes += lease.as_ref().map_or(0, |lease| lease.checkpoint.state.len());
        let old = match lease {
            Some(lease) => self.leases.insert((group, shard), lease),
            None => self.leases.remove(&(group, shard)),
        };
        self.state_bytes -= old.map_or(0, |old| old.checkpoint.state.len());
    }
}

impl Lease {
    fn at(position: Position) -> Self {
        Self { checkpoint: Checkpoint { position, ..Checkpoint::default() }, ..Self::default() }
    }
}

fn over_limit(who_has: String, limit: usize, what: &str) -> Error {
    Error::new(ErrorKind::LimitExceeded, format!("{who_has} reached the limit of {limit} {what}"))
}
