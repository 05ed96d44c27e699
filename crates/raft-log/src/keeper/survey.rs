//! Tracks how much of each sealed segment is live, looking only at those that a change may have touched.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use tokio::time::Instant;

use super::policy::{self, Usage};
use crate::format::index::{COPIES, Extent, ROW_BYTES, Segment};
use crate::manifest::Manifest;
use crate::shared::{Progress, Shared};
use crate::{GroupId, Options, ReadError};

const LOOKS_PER_STEP: usize = 64;

pub struct Surveyor {
    /// What was live at the last survey. Sealed entries only ever die, so an old survey errs on the safe side.
    groups: BTreeMap<GroupId, Surveyed>,
    /// The survey speaks only for segments before this one.
    first_unsealed: u64,
    /// The survey counts once this operation is synced. Until then, a crash could bring its dead entries back.
    awaited: Option<u64>,
    cuts: u64,
    ticked: bool,
    /// The active segment at the time, and the size of its dead bodies.
    active_dead: (u64, u64),
    to_look_at: BTreeSet<u64>,
    usages: BTreeMap<u64, Usage>,
}

struct Surveyed {
    birth: u64,
    sealed: Range<u64>,
    truncated_from: Option<u64>,
    /// No segment before this one holds a live entry of the group.
    oldest_segment: u64,
}

impl Surveyor {
    pub fn new(manifest: &Manifest) -> Self {
        Self {
            groups: BTreeMap::new(),
            first_unsealed: 0,
            awaited: None,
            cuts: 0,
            ticked: false,
            active_dead: (0, 0),
            to_look_at: manifest.segments.iter().map(Segment::id).collect(),
            usages: BTreeMap::new(),
        }
    }

    pub fn add(&mut self, segment: u64) {
        self.to_look_at.insert(segment);
    }

    pub fn forget(&mut self, segment: u64) {
        self.to_look_at.remove(&segment);
        self.usages.remove(&segment);
    }

    pub fn postpone(&mut self, run: &[Segment], now: Instant) {
        for segment in run {
            self.usages.entry(segment.id()).and_modify(|usage| usage.postpone(now));
        }
    }

    /// Allows one more survey for the sake of purges, which come too often to follow one by one.
    pub fn tick(&mut self) {
        self.ticked = true;
    }

    pub fn awaits_sync(&self) -> bool {
        self.awaited.is_some()
    }

    pub fn has_looks_left(&self) -> bool {
        self.to_look_at.first().is_some_and(|&id| id < self.first_unsealed)
    }

    pub fn dead_bytes_in(&self, active: &Progress) -> u64 {
        if self.active_dead.0 == active.header.name.id { self.active_dead.1 } else { 0 }
    }

    /// Takes a new survey if one is due, and says whether the current one may be acted on.
    pub fn refresh(&mut self, shared: &Shared, manifest: &Manifest) -> bool {
        if self.awaited.is_none() {
            let cut = std::mem::take(&mut self.ticked) && shared.state.lock().cuts != self.cuts;
            if cut || self.first_unsealed != manifest.unsealed.start {
                self.survey(shared, manifest);
            }
        }
        self.awaited.take_if(|sequence| *sequence <= shared.state.lock().synced);
        self.awaited.is_none()
    }

    fn survey(&mut self, shared: &Shared, manifest: &Manifest) {
        let first_unsealed = manifest.unsealed.start;
        let mut state = shared.state.lock();
        (self.first_unsealed, self.cuts, self.awaited) = (first_unsealed, state.cuts, Some(state.submitted));
        if let Some(Progress { header, body_bytes, .. }) = state.handover.active {
            let live: u64 = state.groups.values().map(|group| group.live_bytes_in(header.name.id)).sum();
            self.active_dead = (header.name.id, body_bytes.saturating_sub(live));
        }
        let groups = state.groups.iter_mut().map(|(&id, group)| {
            let (sealed, truncated_from) = (group.sealed(first_unsealed), group.truncated_from.take());
            (id, Surveyed { birth: group.birth, sealed, truncated_from, oldest_segment: first_unsealed })
        });
        let mut before = std::mem::replace(&mut self.groups, groups.collect());
        drop(state);

        let mut touched = Vec::new();
        for (&id, group) in &mut self.groups {
            let segment_of = |index| shared.sealed.locate(manifest, id, index, u64::MAX).map(|it| it.segment.id()).ok();
            let old = before.get(&id).is_some_and(|old| old.birth == group.birth).then(|| before.remove(&id)).flatten();
            let unmoved = old.as_ref().filter(|old| !old.sealed.is_empty() && old.sealed.start == group.sealed.start);
            let found = match unmoved {
                _ if group.sealed.is_empty() => Some(first_unsealed),
                Some(old) => Some(old.oldest_segment),
                None => segment_of(group.sealed.start),
            };
            group.oldest_segment = found.unwrap_or(0);
            let Some(old) = old.filter(|old| !old.sealed.is_empty()) else { continue };
            if old.sealed.start != group.sealed.start || group.sealed.is_empty() {
                // A rewrite may have moved the old entries into a segment with a higher id, but not past the new first.
                touched.push(old.oldest_segment..found.unwrap_or(first_unsealed) + 1);
            }
            if let Some(from) = group.truncated_from.filter(|&from| from < old.sealed.end) {
                let survivor = from.checked_sub(1).filter(|last| group.sealed.contains(last));
                touched.push(survivor.and_then(segment_of).unwrap_or(old.oldest_segment)..first_unsealed);
            }
        }
        touched.extend(before.values().map(|removed| removed.oldest_segment..first_unsealed));
        self.mark(manifest, touched);
    }

    fn mark(&mut self, manifest: &Manifest, mut ids: Vec<Range<u64>>) {
        ids.sort_by_key(|range| range.start);
        let mut rest = &manifest.segments[..];
        for range in ids {
            rest = &rest[rest.partition_point(|segment| segment.id() < range.start)..];
            let inside;
            (inside, rest) = rest.split_at(rest.partition_point(|segment| segment.id() < range.end));
            self.to_look_at.extend(inside.iter().map(Segment::id));
        }
    }

    /// The live part of an extent, with the same meaning of its end as in [`Manifest::surviving`].
    /// `None` if the group has no live entry in this segment or any earlier one.
    pub fn live(&self, manifest: &Manifest, segment: &Segment, extent: &Extent) -> Option<Range<u64>> {
        let sealed = &self.groups.get(&extent.group)?.sealed;
        let surviving = manifest.surviving(segment, extent);
        let end = surviving.end.min(sealed.end);
        (end > sealed.start).then(|| surviving.start.max(sealed.start).min(end)..end)
    }

    /// Looks at some of the marked segments, and returns those that are wholly dead.
    pub fn look(&mut self, shared: &Shared, manifest: &Manifest, now: Instant) -> Vec<Segment> {
        let mut dead = Vec::new();
        let ids: Vec<u64> = self.to_look_at.range(..self.first_unsealed).take(LOOKS_PER_STEP).copied().collect();
        for id in ids {
            self.to_look_at.remove(&id);
            let Ok(position) = manifest.segments.binary_search_by_key(&id, Segment::id) else { continue };
            let segment = &manifest.segments[position];
            match self.measure(shared, manifest, segment) {
                Ok((_, 0)) => dead.push(segment.clone()),
                Ok((bytes, entries)) => {
                    let usage = self.usages.entry(id).or_insert_with(|| Usage::new(segment.reclaimable_bytes(), now));
                    usage.update(bytes + entries * COPIES * ROW_BYTES as u64, entries, now);
                }
                Err(error) => tracing::warn!(%error, "cannot tell how much of a segment is live"),
            }
        }
        dead
    }

    /// The size and the number of a segment's live bodies.
    fn measure(&self, shared: &Shared, manifest: &Manifest, segment: &Segment) -> Result<(u64, u64), ReadError> {
        let (mut bytes, mut entries) = (0, 0);
        for extent in shared.sealed.directory(segment)?.iter() {
            let Some(live) = self.live(manifest, segment, extent).filter(|live| !live.is_empty()) else { continue };
            entries += live.end - live.start;
            bytes += u64::from(if live == (extent.first()..extent.end) {
                extent.bytes
            } else {
                let row = |index| shared.sealed.row(segment, extent, index);
                row(live.end - 1)?.bytes_through().wrapping_sub(row(live.start)?.bytes_before)
            });
        }
        Ok((bytes, entries))
    }

    pub fn choose_rewrite<'a>(&self, manifest: &'a Manifest, options: &Options, now: Instant) -> Option<&'a [Segment]> {
        let usages: Vec<_> = manifest.segments.iter().map(|segment| self.usages.get(&segment.id()).copied()).collect();
        policy::choose_run(&usages, options, now).map(|run| &manifest.segments[run])
    }
}
