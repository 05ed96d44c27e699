//! Everything slow that the writer must not wait for: preparing segments, sealing them, and reclaiming space.

mod policy;
mod rewrite;
mod supply;
mod survey;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use crate::format::index::Segment;
use crate::manifest::{self, Manifest};
use crate::shared::{Shared, WriterStatus};
use crate::workers::{Next, Worker};
use crate::{Execution, Options};
use rewrite::{Rewrite, RewriteError};
use supply::Supply;
use survey::Surveyor;

const TICK: Duration = Duration::from_millis(500);
/// How soon to look again whether a sync has finished or a reader has let go.
const POLL: Duration = Duration::from_millis(10);

pub struct Keeper {
    rng: fastrand::Rng,
    supply: Supply,
    surveyor: Surveyor,
    rewrite: Option<Rewrite>,
    next_tick: Option<Instant>,
}

impl Keeper {
    pub fn new(manifest: &Manifest, options: &Options) -> Self {
        let rng = match options.execution {
            Execution::Threads => fastrand::Rng::new(),
            Execution::Inline => fastrand::Rng::with_seed(manifest.unsealed.start),
        };
        let (supply, surveyor) = (Supply::new(manifest.unsealed.end), Surveyor::new(manifest));
        Self { rng, supply, surveyor, rewrite: None, next_tick: None }
    }

    /// Seals what the writer has filled, and lists the segments prepared since the manifest was last saved.
    fn seal(&mut self, shared: &Shared) -> io::Result<()> {
        let (filled, current) = {
            let mut state = shared.state.lock();
            (std::mem::take(&mut state.handover.filled), state.manifest.clone())
        };
        if filled.is_empty() && current.unsealed.end == self.supply.next_id() {
            return Ok(());
        }
        let mut manifest = Manifest::clone(&current);
        manifest.unsealed.end = self.supply.next_id();
        let (mut sealed, mut empty) = (Vec::new(), Vec::new());
        for filled in &filled {
            match manifest.seal(&*shared.fs, &shared.dir, filled)? {
                Some(segment) => sealed.push(segment.clone()),
                None => empty.push(filled),
            }
        }
        manifest.save(&*shared.fs, &shared.dir)?;
        publish(shared, manifest, &shared.repairs.lock());
        for segment in &sealed {
            manifest::trim(&*shared.fs, &shared.dir, segment)?;
            self.surveyor.add(segment.id());
        }
        for filled in empty {
            self.supply.retire(filled.header.name, filled.header.allocated_bytes, &filled.pin);
        }
        Ok(())
    }

    /// Does one piece of reclaiming, and says whether more is ready.
    fn reclaim(&mut self, shared: &Shared, now: Instant) -> io::Result<bool> {
        let manifest = shared.state.lock().manifest.clone();
        if let Some(rewrite) = self.rewrite.take() {
            self.continue_rewrite(shared, &manifest, rewrite, now)?;
            return Ok(true);
        }
        if !self.surveyor.refresh(shared, &manifest) {
            return Ok(false);
        }
        let dead = self.surveyor.look(shared, &manifest, now);
        if !dead.is_empty() {
            let next = without(&manifest, &dead);
            next.save(&*shared.fs, &shared.dir)?;
            publish(shared, next, &shared.repairs.lock());
            self.retire(&dead);
            return Ok(true);
        }
        let Some(run) = self.surveyor.choose_rewrite(&manifest, &shared.options, now) else {
            return Ok(self.surveyor.has_looks_left());
        };
        match Rewrite::begin(shared, &manifest, &self.surveyor, run, self.rng.u64(..)) {
            Ok(rewrite) => self.rewrite = Some(rewrite),
            Err(error) => self.postpone(run, error, now)?,
        }
        Ok(true)
    }

    fn continue_rewrite(
        &mut self,
        shared: &Shared,
        manifest: &Manifest,
        mut rewrite: Rewrite,
        now: Instant,
    ) -> io::Result<()> {
        let error = match rewrite.step(shared) {
            Ok(None) => {
                self.rewrite = Some(rewrite);
                return Ok(());
            }
            Ok(Some(segment)) => {
                let repairs = shared.repairs.lock();
                if *repairs == rewrite.repairs_before {
                    let mut next = without(manifest, &rewrite.sources);
                    let id = segment.id();
                    next.segments.insert(next.segments.partition_point(|other| other.id() < id), segment);
                    next.save(&*shared.fs, &shared.dir)?;
                    publish(shared, next, &repairs);
                    self.retire(&rewrite.sources);
                    self.surveyor.add(id);
                    return Ok(());
                }
                RewriteError::Overtaken
            }
            Err(error) => error,
        };
        self.postpone(&rewrite.sources, error, now)?;
        rewrite.discard(shared)
    }

    fn postpone(&mut self, run: &[Segment], error: RewriteError, now: Instant) -> io::Result<()> {
        match error {
            RewriteError::Write(error) if error.kind() != io::ErrorKind::StorageFull => return Err(error),
            error => tracing::warn!(%error, "reclaiming space is put off"),
        }
        self.surveyor.postpone(run, now);
        Ok(())
    }

    /// Only after a durable manifest has stopped listing them.
    fn retire(&mut self, segments: &[Segment]) {
        for segment in segments {
            self.surveyor.forget(segment.id());
            self.supply.retire(segment.header.name, segment.file_bytes(), &segment.pin);
        }
    }

    fn tick(&mut self, shared: &Shared, now: Instant) {
        let available = shared.fs.available_bytes(&shared.dir);
        let mut state = shared.state.lock();
        state.stats.available_bytes = available.unwrap_or(state.stats.available_bytes);
        if let Some(active) = state.handover.active
            && policy::rolls_early(&active, self.surveyor.dead_bytes_in(&active), &shared.options, now)
        {
            state.handover.roll = Some(active.header.name.id);
            shared.writer_bell.ring();
        }
        self.surveyor.tick();
    }

    fn measure(&self, shared: &Shared) {
        let manifest = shared.state.lock().manifest.clone();
        let sealed: u64 = manifest.segments.iter().map(Segment::file_bytes).sum();
        let mut state = shared.state.lock();
        let unsealed: u64 = state.unsealed.values().map(|segment| segment.header.allocated_bytes).sum();
        state.stats.disk_bytes = sealed + unsealed + self.supply.held_bytes();
        state.stats.segments = (manifest.segments.len() + state.unsealed.len()) as u64;
    }
}

impl Worker for Keeper {
    fn step(&mut self, shared: &Shared, now: Instant) -> io::Result<Next> {
        let (failed, closing) = {
            let state = shared.state.lock();
            (state.has_failed(), state.writer == WriterStatus::Stopped)
        };
        if failed {
            return Ok(Next::Stop);
        }
        if closing {
            self.rewrite.take().map_or(Ok(()), |rewrite| rewrite.discard(shared))?;
            self.supply.discard_spares(shared)?;
            return Ok(Next::Stop);
        }
        // Each step serves the writer first, and gives it one segment for each sealing, which bounds what is unsealed.
        self.supply.prepare(shared, self.rng.u64(..))?;
        self.seal(shared)?;
        let next_tick = match self.next_tick.filter(|&due| due > now) {
            Some(due) => due,
            None => {
                self.tick(shared, now);
                *self.next_tick.insert(now + TICK)
            }
        };
        let busy = self.reclaim(shared, now)?;
        self.supply.collect(shared, now)?;
        self.measure(shared);
        Ok(if busy {
            Next::Again
        } else if self.surveyor.awaits_sync() || self.supply.awaits_readers() {
            Next::Wait(POLL)
        } else {
            Next::Wait(next_tick - now)
        })
    }
}

/// `gone` is in the order of the ids.
fn without(manifest: &Manifest, gone: &[Segment]) -> Manifest {
    let mut next = manifest.clone();
    next.segments.retain(|segment| gone.binary_search_by_key(&segment.id(), Segment::id).is_err());
    next
}

/// Lets readers use a manifest that is durable. No repair may be under way.
fn publish(shared: &Shared, manifest: Manifest, _repairs: &parking_lot::MutexGuard<'_, u64>) {
    let first_unsealed = manifest.unsealed.start;
    let mut state = shared.state.lock();
    let old_manifest = std::mem::replace(&mut state.manifest, Arc::new(manifest));
    let unsealed = state.unsealed.split_off(&first_unsealed);
    let old_files = std::mem::replace(&mut state.unsealed, unsealed);
    if !old_files.is_empty() {
        state.groups.values_mut().for_each(|group| group.forget_sealed(first_unsealed));
    }
    drop(state);
    drop((old_manifest, old_files));
}
