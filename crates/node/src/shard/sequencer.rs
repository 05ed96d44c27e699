//! The one ordered queue from which a shard's leader proposes.
//!
//! It works in rounds: take what is waiting, decide, propose, wait until that is applied, answer.
//! What arrives meanwhile forms the next round, so entries grow with the load.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, oneshot};
use tristream_model::batch::Batch;
use tristream_model::dedup::{Receipt, Stamp};
use tristream_raft_log::raft::Proposal;

use super::ShardReplica;
use super::admission::{Admission, Conditions, RoundMembers};
use super::entry::{Header, encode_records};
use crate::messages::{Answer, Inheritance, Put, PutOutcome, Refusal, Rejection, Reply};
use crate::node::Core;

const ENTRY_BYTES: usize = 1 << 20;
const ROUND_BYTES: usize = 8 << 20;
/// After this long without a majority, callers are released and new ones turned away.
const STUCK_AFTER: Duration = Duration::from_secs(3);

#[expect(clippy::large_enum_variant, reason = "nearly every job is a put, and a box would cost each an allocation")]
pub(crate) enum Job {
    /// The permit is the batch's share of the node's memory.
    Put {
        put: Put,
        rate_limits: Option<f64>,
        permit: OwnedSemaphorePermit,
    },
    Seal,
    Open(Box<Inheritance>),
}

type Caller = oneshot::Sender<Answer>;

pub(super) struct Queue {
    waiting: VecDeque<(Job, Caller)>,
    /// Here while no task is working through the queue.
    resting: Option<Box<Sequencer>>,
    stuck: bool,
}

impl Default for Queue {
    fn default() -> Self {
        Self { waiting: VecDeque::new(), resting: Some(Box::default()), stuck: false }
    }
}

#[derive(Default)]
struct Sequencer {
    admission: Admission,
    /// The term in which every earlier entry is known to be applied.
    settled_term: Option<u64>,
}

/// A batch's caller, waiting for the round.
struct Decided {
    caller: Caller,
    outcome: PutOutcome,
    /// Its new records, with `index` counting the round's entries.
    stored: Option<Receipt>,
}

#[derive(Default)]
struct Round {
    entries: Vec<Vec<(Stamp, Batch)>>,
    last_entry_bytes: usize,
    last_entry_records: u32,
    decided: Vec<Decided>,
    permits: Vec<OwnedSemaphorePermit>,
    /// It refuses something that a newer leader, unknown to us, might have stored.
    needs_confirming: bool,
}

impl ShardReplica {
    /// Queues the job at once, so jobs are taken in the order of the calls.
    pub fn submit(self: &Arc<Self>, node: &Arc<Core>, job: Job) -> Result<oneshot::Receiver<Answer>, Refusal> {
        let mut queue = self.queue.lock();
        if queue.stuck {
            return Err(Refusal::NotLeader);
        }
        let (caller, answer) = oneshot::channel();
        queue.waiting.push_back((job, caller));
        if let Some(sequencer) = queue.resting.take() {
            tokio::spawn(sequencer.work(self.clone(), node.clone()));
        }
        Ok(answer)
    }

    fn refuse_waiting(&self) {
        for (_, caller) in std::mem::take(&mut self.queue.lock().waiting) {
            let _ = caller.send(Err(Refusal::NotLeader));
        }
    }
}

impl Sequencer {
    async fn work(mut self: Box<Self>, shard: Arc<ShardReplica>, node: Arc<Core>) {
        loop {
            // The batches of requests that have already arrived get to join this round.
            tokio::task::yield_now().await;
            match self.settle(&shard, &node).await {
                Some(term) => self.take_turn(&shard, &node, term).await,
                None => shard.refuse_waiting(),
            }
            let mut queue = shard.queue.lock();
            queue.stuck = false;
            if queue.waiting.is_empty() {
                queue.resting = Some(self);
                return;
            }
        }
    }

    /// A new leader applies its whole log before it decides anything. Returns the term.
    async fn settle(&mut self, shard: &ShardReplica, node: &Core) -> Option<u64> {
        let term = shard.replica.role.leads_in().filter(|_| node.cluster.has_majority())?;
        if self.settled_term != Some(term) {
            self.admission.break_chains();
            Box::pin(shard.replica.confirm_leadership()).await.ok()?;
            self.settled_term = Some(term);
        }
        Some(term)
    }

    async fn take_turn(&mut self, shard: &ShardReplica, node: &Core, term: u64) {
        let time_ms = node.cluster.now_ms().max(shard.machine.state().contents.last_time_ms);
        let mut round = self.gather(shard, node);
        if !round.decided.is_empty() {
            let proposals = round.proposals(shard, node, time_ms);
            let confirming = round.needs_confirming;
            let committing = async {
                let proposals = proposals?;
                match (proposals.is_empty(), confirming) {
                    (false, _) => shard.replica.propose(term, &proposals).await,
                    (true, true) => Box::pin(shard.replica.confirm_leadership()).await,
                    (true, false) => Ok(0),
                }
            };
            let committed = self.await_commit(shard, committing, || round.answer(&Err(Refusal::Lost))).await;
            return round.answer(&committed);
        }
        let next = shard.queue.lock().waiting.pop_front_if(|(job, _)| !matches!(job, Job::Put { .. }));
        if let Some((job, caller)) = next {
            let _ = caller.send(Box::pin(self.seal_or_open(shard, job, term, time_ms)).await);
        }
    }

    /// Decides on the batches at the head of the queue.
    fn gather(&mut self, shard: &ShardReplica, node: &Core) -> Round {
        let (mut members, mut bytes) = (RoundMembers::default(), 0);
        let mut joins = |(job, _): &mut (Job, Caller)| match job {
            Job::Put { put, .. } if bytes < ROUND_BYTES && members.try_add(&put.stamp) => {
                bytes += put.records.len();
                true
            }
            _ => false,
        };
        let jobs: Vec<_> = {
            let mut queue = shard.queue.lock();
            std::iter::from_fn(|| queue.waiting.pop_front_if(&mut joins)).collect()
        };

        let (now, disk_full) =
            (node.uptime(), node.cluster.is_disk_full(|| shard.replica.role.placed_replicas(&node.cluster.seating())));
        let (state, mut load) = (shard.machine.state(), shard.load.lock());
        let mut round = Round::default();
        for (job, caller) in jobs {
            let Job::Put { put, rate_limits, permit } = job else { continue };
            let conditions = Conditions { shard: shard.id, rate_limits, disk_full, now };
            let (batch, outcome) = self.admission.decide(&put, &state.contents, conditions);
            let may_be_a_retry = !put.first_attempt || put.stamp.invocation.is_some_and(|call| call.is_retry);
            let is_final = !matches!(outcome.rest, None | Some(Rejection::Sealed | Rejection::ChainBroken));
            round.needs_confirming |= may_be_a_retry && is_final;
            load.observe(&batch, now.as_millis() as u64, || fastrand::u64(..));
            let stored = (!batch.members.is_empty()).then(|| round.add(shard, put.stamp, batch));
            round.decided.push(Decided { caller, outcome, stored });
            round.permits.push(permit);
        }
        round
    }

    /// Waits for as long as the term lasts, because the next round must know how this one ended.
    async fn await_commit(
        &mut self,
        shard: &ShardReplica,
        committing: impl Future<Output = Result<u64, Refusal>>,
        release_callers: impl FnOnce(),
    ) -> Result<u64, Refusal> {
        let mut committing = std::pin::pin!(committing);
        let committed = match tokio::time::timeout(STUCK_AFTER, &mut committing).await {
            Ok(committed) => committed,
            Err(_) => {
                shard.queue.lock().stuck = true;
                shard.refuse_waiting();
                release_callers();
                committing.await
            }
        };
        if committed.is_err() {
            self.settled_term = None;
        }
        committed
    }

    /// Both are safe to repeat.
    async fn seal_or_open(&mut self, shard: &ShardReplica, job: Job, term: u64, time_ms: u64) -> Answer {
        let (sealed, opened) = {
            let state = shard.machine.state();
            (state.contents.seal_index.is_some(), state.contents.opened)
        };
        let sealing = matches!(job, Job::Seal);
        let proposal = match job {
            Job::Seal if !sealed => Some(Proposal { time_ms, body: Header::Seal.encode([]) }),
            Job::Open(inheritance) if !sealed && !opened => Some(Proposal {
                time_ms: time_ms.max(inheritance.last_time_ms),
                body: Header::Open(inheritance).encode([]),
            }),
            _ => None,
        };
        if let Some(proposal) = proposal {
            self.await_commit(shard, shard.replica.propose(term, &[proposal]), || ()).await?;
        }
        let state = shard.machine.state();
        let Some(end_index) = state.contents.seal_index.filter(|_| sealing) else { return Ok(Reply::Done) };
        let legacy = Inheritance { ledger: state.contents.ledger.clone(), last_time_ms: state.contents.last_time_ms };
        Ok(Reply::Sealed { end_index, legacy: Box::new(legacy) })
    }
}

impl Round {
    fn add(&mut self, shard: &ShardReplica, stamp: Stamp, batch: Batch) -> Receipt {
        if self.entries.is_empty() || self.last_entry_bytes + batch.bytes.len() > ENTRY_BYTES {
            self.entries.push(Vec::new());
            (self.last_entry_bytes, self.last_entry_records) = (0, 0);
        }
        let last = self.entries.len() - 1;
        let receipt =
            Receipt { shard: shard.id, index: last as u64, offset: self.last_entry_records, members: batch.members };
        self.last_entry_bytes += batch.bytes.len();
        self.last_entry_records += batch.members.len() as u32;
        self.entries[last].push((stamp, batch));
        receipt
    }

    fn proposals(&mut self, shard: &ShardReplica, node: &Core, time_ms: u64) -> Result<Vec<Proposal>, Refusal> {
        // As of now, so that no batch that waited through the start of encryption is stored in the clear.
        let catalog = node.catalog();
        let stream = catalog.streams.get(&shard.stream).ok_or(Refusal::Stale)?;
        let cipher = stream.encryption_key.as_ref().map(|_| shard.cipher(node, stream)).transpose()?;
        self.entries.drain(..).map(|batches| Ok(Proposal { time_ms, body: encode_records(batches, cipher)? })).collect()
    }

    /// `committed` holds the log index of the round's first entry.
    fn answer(&mut self, committed: &Result<u64, Refusal>) {
        self.permits.clear();
        for Decided { caller, mut outcome, stored } in self.decided.drain(..) {
            let answer = committed.clone().map(|first_index| {
                outcome
                    .receipts
                    .extend(stored.map(|receipt| Receipt { index: first_index + receipt.index, ..receipt }));
                Reply::Put(outcome)
            });
            let _ = caller.send(answer);
        }
    }
}
