//! Random histories against the model, with a fault at every file operation.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use fastrand::Rng;
use tristream_raft_log::fs::{Fault, SimulatedFileSystem};
use tristream_raft_log::{
    Entry, EntryId, EntryKind, GroupId, Log, LogError, OpenError, ReadError, StoredSnapshot, StoredVote,
};

use crate::model::{Change, Halt, Model, expect_same, outline};
use crate::support::{entry, noise, open, tiny, write};

const GROUPS: Range<GroupId> = 0..3;
const LONG_LIFE_STEPS: usize = 600;
const INDEX_BYTES_PER_ENTRY: u64 = 74;
/// The header block and two copies of a directory.
const FIXED_BYTES_PER_SEGMENT: u64 = 4096 + 100;

struct History {
    rng: Rng,
    /// As of the last recovery.
    base: Model,
    changes: Vec<(GroupId, Change)>,
    /// How many of `changes` the log has called durable.
    acknowledged: Arc<AtomicUsize>,
    current: Model,
    term: u64,
    time_ms: u64,
    rewritten_bytes: u64,
    doubts: u64,
}

impl History {
    fn new(seed: u64) -> Self {
        Self {
            rng: Rng::with_seed(seed),
            base: Model::default(),
            changes: Vec::new(),
            acknowledged: Arc::default(),
            current: Model::default(),
            term: 1,
            time_ms: 100,
            rewritten_bytes: 0,
            doubts: 0,
        }
    }

    fn record(&mut self, group: GroupId, change: Change) {
        self.current.apply(group, &change);
        self.changes.push((group, change));
    }

    fn acknowledge_all(&self) {
        self.acknowledged.fetch_max(self.changes.len(), Ordering::Relaxed);
    }

    fn new_entry(&mut self, index: u64) -> Entry {
        let len = match self.rng.u8(0..40) {
            0 => 40_000,
            1..4 => 0,
            4..20 => self.rng.usize(1..100),
            _ => self.rng.usize(100..3000),
        };
        self.time_ms += self.rng.u64(0..5);
        let bytes = noise(self.rng.u64(..), len);
        let split = self.rng.usize(0..=len);
        Entry {
            id: EntryId { term: self.term, node: self.term % 3, index },
            time_ms: self.time_ms - self.rng.u64(0..4),
            kind: [EntryKind::Blank, EntryKind::Normal, EntryKind::Membership][self.rng.usize(0..3)],
            body: vec![bytes.slice(..split), bytes.slice(split..)].into(),
        }
    }

    async fn step(&mut self, log: &Log) -> Result<(), Halt> {
        let id = self.rng.u64(GROUPS);
        if !self.current.groups.contains_key(&id) {
            self.record(id, Change::Create);
        }
        let group = log.group(id);
        let (first, end) = (self.current.groups[&id].first(), self.current.groups[&id].end());
        let somewhere = self.rng.u64(first..=end);
        match self.rng.u8(0..100) {
            0..42 => {
                let entries: Vec<_> = (end..end + self.rng.u64(1..6)).map(|index| self.new_entry(index)).collect();
                entries.iter().for_each(|entry| self.record(id, Change::Append(entry.clone())));
                let (acknowledged, count) = (self.acknowledged.clone(), self.changes.len());
                let on_synced = move |outcome: Result<(), LogError>| {
                    acknowledged.fetch_max(outcome.map_or(0, |()| count), Ordering::Relaxed);
                };
                return Ok(group.append(entries, on_synced).await?);
            }
            // Group 0 keeps its entries, so that the segments it shares need rewriting.
            42..52 if id != 0 => {
                let index = if self.rng.u8(0..8) == 0 { end + 2 } else { somewhere };
                let through = group.id_at(index).unwrap_or(EntryId { term: self.term, node: 0, index });
                self.record(id, Change::Purge(through));
                return Ok(group.purge(through).await?);
            }
            42..64 => {
                let start = self.rng.u64(first.saturating_sub(1)..=end);
                let (end, max_bytes) = (start + self.rng.u64(1..40), self.rng.usize(0..30_000));
                return self.current.groups[&id].check_read(&group, start, end, max_bytes).await;
            }
            64..70 => return self.current.groups[&id].check_seek(&group, self.rng.u64(90..self.time_ms + 5)).await,
            70..78 => {
                tokio::time::sleep(Duration::from_millis([1, 600, 4000][self.rng.usize(0..3)])).await;
                return Ok(());
            }
            78..84 => {
                self.term += 1;
                let from = if self.rng.bool() { somewhere } else { end.saturating_sub(2) };
                self.record(id, Change::Truncate(from));
                group.truncate_from(from).await?;
            }
            84..89 => {
                self.term += 1;
                let vote = StoredVote { term: self.term, node: self.rng.u64(..), committed: self.rng.bool() };
                self.record(id, Change::Vote(vote));
                group.save_vote(vote).await?;
            }
            89..93 => {
                let (last, data) = (group.id_at(somewhere), noise(self.rng.u64(..), self.rng.usize(0..3000)));
                let snapshot = StoredSnapshot { last, meta: noise(end, 9), data };
                self.record(id, Change::Snapshot(snapshot.clone()));
                group.save_snapshot(snapshot).await?;
            }
            93..95 => {
                self.record(id, Change::Remove);
                log.remove_group(id).await?;
            }
            _ => log.flush().await?,
        }
        self.acknowledge_all();
        Ok(())
    }

    async fn check_everything(&self, log: &Log) -> Result<(), Halt> {
        for (&id, group) in &self.current.groups {
            group.check_read(&log.group(id), group.first(), u64::MAX, usize::MAX).await?;
            for (_, max_time_ms) in group.entries.iter().step_by(7) {
                group.check_seek(&log.group(id), *max_time_ms).await?;
            }
        }
        expect_same("outline", outline(log), self.current.outline())
    }

    /// Finds the prefix of the changes that a recovered log holds. It must include all that was acknowledged.
    fn settle(&mut self, log: &Log) -> Result<(), Halt> {
        let (found, acknowledged) = (outline(log), self.acknowledged.load(Ordering::Relaxed));
        let mut model = self.base.clone();
        self.changes[..acknowledged].iter().for_each(|(id, change)| model.apply(*id, change));
        let mut matching = (model.outline() == found).then(|| model.clone());
        for (id, change) in &self.changes[acknowledged..] {
            model.apply(*id, change);
            if model.outline() == found {
                matching = Some(model.clone());
            }
        }
        let durable = matching.ok_or_else(|| Halt::Wrong("no prefix with every acknowledged change".into()))?;
        for id in log.groups() {
            let Some(from) = log.group(id).doubtful_from() else { continue };
            let appends_it = |(group, change): &(GroupId, Change)| {
                *group == id && matches!(change, Change::Append(entry) if entry.id.index == from)
            };
            expect_same("doubt of an unacknowledged entry", self.changes[acknowledged..].iter().any(appends_it), true)?;
        }
        (self.base, self.current, self.acknowledged) = (durable.clone(), durable, Arc::default());
        self.changes.clear();
        Ok(())
    }

    /// Does as a node would: repairs the doubtful entries that its peers have, or else truncates them.
    async fn resolve_doubts(&mut self, log: &Log) -> Result<(), Halt> {
        for id in log.groups() {
            let group = log.group(id);
            let Some(from) = group.doubtful_from() else { continue };
            self.doubts += 1;
            if self.rng.bool() {
                self.term += 1;
                self.record(id, Change::Truncate(from));
                group.truncate_from(from).await?;
            }
            for (entry, _) in self.current.groups[&id].entries.iter().filter(|(entry, _)| entry.id.index >= from) {
                if let Err(ReadError::Damaged(bad)) = group.read(entry.id.index..u64::MAX, 0).await {
                    group.repair(bad, entry.body.clone()).await?;
                }
            }
            group.clear_doubt().await?;
            self.acknowledge_all();
        }
        Ok(())
    }

    /// Given time, the keeper must have noticed every dead entry, whatever killed it.
    async fn check_space(&self, log: &Log) -> Result<(), Halt> {
        tokio::time::sleep(Duration::from_secs(15)).await;
        let entries = self.current.groups.values().flat_map(|group| &group.entries);
        let live: u64 = entries.map(|(entry, _)| entry.body.len() as u64 + INDEX_BYTES_PER_ENTRY).sum();
        let stats = log.stats();
        let allowed = 2 * tiny().segment_bytes + (stats.segments - 2) * FIXED_BYTES_PER_SEGMENT + live * 5 / 3;
        expect_same("bytes beyond the bound", stats.disk_bytes.saturating_sub(allowed), 0)
    }

    /// One life of the process: recovers, checks, and makes `steps` more changes.
    async fn live(&mut self, fs: &SimulatedFileSystem, steps: usize) -> Result<(), Halt> {
        let log = open(fs).map_err(judge)?;
        let outcome = async {
            self.settle(&log)?;
            self.resolve_doubts(&log).await?;
            self.check_everything(&log).await?;
            for _ in 0..steps {
                self.step(&log).await?;
            }
            if steps >= LONG_LIFE_STEPS {
                self.check_space(&log).await?;
            }
            self.check_everything(&log).await
        }
        .await;
        self.rewritten_bytes += log.stats().rewritten_bytes;
        log.close().await;
        outcome
    }
}

/// No fault in these tests damages what was synced, so only an I/O error may stop the log from opening.
fn judge(error: OpenError) -> Halt {
    match error {
        OpenError::Io(error) => error.into(),
        other => Halt::Wrong(other.to_string()),
    }
}

fn tolerate_refusal(outcome: Result<(), Halt>) -> Result<(), Halt> {
    match outcome {
        Err(Halt::Refused(_)) => Ok(()),
        other => other,
    }
}

/// Runs a history with `fault` at operation `at`, and recovers. `None` if the history has fewer operations.
async fn run(seed: u64, fault: Fault, at: u64, drops_syncs: bool) -> Result<Option<History>, Halt> {
    let mut history = History::new(seed);
    let mut fs = SimulatedFileSystem::new(seed << 32 | at);
    fs.drop_syncs(drops_syncs);
    fs.fail_after(at, fault);
    tolerate_refusal(history.live(&fs, 110).await)?;
    if fs.cancel_fault() {
        return Ok(None);
    }
    if fault == Fault::PowerCut {
        // Recovery is cut too, at an operation that varies from run to run.
        fs = fs.reboot();
        fs.fail_after(at % 23, Fault::PowerCut);
        tolerate_refusal(open(&fs).map(drop).map_err(judge))?;
        fs.cancel_fault();
        fs = fs.reboot();
    }
    // After other faults the process restarts with the page cache intact, and only then loses power.
    history.live(&fs, 12).await?;
    history.live(&fs.reboot(), 0).await?;
    Ok(Some(history))
}

/// Returns how many recoveries left a group in doubt.
async fn strike_every_operation(seeds: Range<u64>, fault: Fault) -> u64 {
    let (mut rewritten_bytes, mut doubts) = (0, 0);
    for seed in seeds {
        for at in 0.. {
            let outcome = run(seed, fault, at, false).await;
            let Some(history) = outcome.unwrap_or_else(|halt| panic!("seed {seed}, operation {at}: {halt}")) else {
                assert!(at > 100, "seed {seed} made only {at} file operations");
                break;
            };
            rewritten_bytes += history.rewritten_bytes;
            doubts += history.doubts;
        }
    }
    assert!(rewritten_bytes > 0, "no history rewrote a segment");
    doubts
}

#[tokio::test(start_paused = true)]
async fn power_cut_at_any_file_operation_keeps_everything_acknowledged() {
    let doubts = strike_every_operation(0..4, Fault::PowerCut).await;
    assert!(doubts > 0, "no cut tore a body");
}

#[tokio::test(start_paused = true)]
async fn power_cut_at_any_operation_of_recovery_loses_nothing() {
    for first_cut in (20..100).step_by(7) {
        for second_cut in 0.. {
            let (mut history, fs) = (History::new(5), SimulatedFileSystem::new(first_cut));
            fs.fail_after(first_cut, Fault::PowerCut);
            assert!(matches!(history.live(&fs, 200).await, Err(Halt::Refused(_))));
            let fs = fs.reboot();
            fs.fail_after(second_cut, Fault::PowerCut);
            if open(&fs).is_ok() {
                assert!(second_cut > 6, "recovery made only {second_cut} file operations");
                break;
            }
            let outcome = history.live(&fs.reboot(), 0).await;
            outcome.unwrap_or_else(|halt| panic!("cuts at {first_cut} and {second_cut}: {halt}"));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn io_error_at_any_file_operation_acknowledges_nothing_false() {
    strike_every_operation(10..12, Fault::Io).await;
}

#[tokio::test(start_paused = true)]
async fn full_disk_at_any_file_operation_acknowledges_nothing_false() {
    strike_every_operation(20..22, Fault::NoSpace).await;
}

#[tokio::test(start_paused = true)]
async fn the_power_cut_test_fails_when_syncs_are_dropped() {
    let mut caught = 0;
    for at in 60..100 {
        caught += usize::from(matches!(run(0, Fault::PowerCut, at, true).await, Err(Halt::Wrong(_))));
    }
    assert!(caught >= 30, "only {caught} of 40 runs noticed");
}

#[tokio::test(start_paused = true)]
async fn long_histories_with_restarts_agree_with_the_model() {
    for seed in 100..112 {
        let (mut history, fs) = (History::new(seed), SimulatedFileSystem::new(seed));
        for life in 0..4 {
            history.live(&fs, LONG_LIFE_STEPS).await.unwrap_or_else(|halt| panic!("seed {seed}, life {life}: {halt}"));
            history.acknowledge_all();
        }
        assert!(history.rewritten_bytes > 0);
    }
}

#[tokio::test(start_paused = true)]
async fn failed_sync_stops_the_log_for_good() {
    let fs = SimulatedFileSystem::new(1);
    let log = open(&fs).unwrap();
    let group = log.group(1);
    write(&group, [entry(0, 10)]).await;
    tokio::time::sleep(Duration::from_secs(1)).await;

    fs.fail_after(1, Fault::Io);
    let (sender, synced) = tokio::sync::oneshot::channel();
    group.append(vec![entry(1, 10)], |outcome| sender.send(outcome).unwrap()).await.unwrap();
    assert!(matches!(synced.await.unwrap(), Err(LogError::Failed(_))));
    assert!(matches!(log.failed().await, LogError::Failed(_)));

    let operations = fs.operations();
    assert!(matches!(group.append(vec![entry(2, 10)], drop).await, Err(LogError::Failed(_))));
    assert!(matches!(log.flush().await, Err(LogError::Failed(_))));
    assert_eq!(log.group(2).read(0..1, 0).await.unwrap(), [], "a new group is empty, not removed");
    log.close().await;
    assert_eq!(fs.operations(), operations, "nothing is retried");
}

#[tokio::test(start_paused = true)]
async fn side_file_is_old_or_new_after_a_power_cut_at_any_operation() {
    for (seed, at) in (0..8).flat_map(|seed| (0..6).map(move |at| (seed, at))) {
        let fs = SimulatedFileSystem::new(seed);
        let log = open(&fs).unwrap();
        log.save_file("identity", noise(1, 3000).into()).await.unwrap();
        fs.fail_after(at, Fault::PowerCut);
        let saved = log.save_file("identity", noise(2, 2000).into()).await.is_ok();
        fs.cancel_fault();

        let found = open(&fs.reboot()).unwrap().load_file("identity").await.unwrap().unwrap();
        assert!(found == noise(2, 2000) || (!saved && found == noise(1, 3000)), "seed {seed}, operation {at}");
    }
}
