//! The one ordered queue from which a shard's leader proposes.
//!
//! It works in rounds: take what is waiting, decide, propose, wait until that is applied, answer.
//! What arrives meanwhile forms the next round, so entries grow with the load.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, oneshot};
use tristream_model::stream::Stream;
use tristream_raft_log::raft::Proposal;

use super::ShardReplica;
use super::admission::{Admission, Conditions, RoundMembers};
use super::compression::Compressor;
use super::entry::{Cipher, Header};
use super::round::{Caller, Round};
use crate::messages::{Answer, Inheritance, Put, Refusal, Rejection, Reply};
use crate::node::Core;

const ROUND_BYTES: usize = 8 << 20;
/// A round that waits longer for its followers must not keep other shards from theirs.
const LONGEST_TURN: Duration = Duration::from_millis(25);
/// After this long without a majority, callers are released and new ones turned away.
const STUCK_AFTER: Duration = Duration::from_secs(3);

pub(crate) enum Job {
    /// The permit is the batch's share of the node's memory.
    Put {
        put: Put,
        stream: Arc<Stream>,
        permit: OwnedSemaphorePermit,
    },
    Seal,
    Open(Box<Inheritance>),
}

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
    compressor: Compressor,
    /// The term in which every earlier entry is known to be applied.
    settled_term: Option<u64>,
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

    /// As of now, so that no batch that waited through the start of encryption is stored in the clear.
    fn cipher_for_new_records(&self, node: &Core) -> Result<Option<&Cipher>, Refusal> {
        let catalog = node.catalog();
        let stream = catalog.streams.get(&self.stream).ok_or(Refusal::Stale)?;
        Ok(stream.encryption_key.as_ref().map(|_| self.cipher(node, stream)).transpose()?)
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
                Some(term) => {
                    let turn = node.round_turns.acquire().await;
                    let mut round = std::pin::pin!(self.take_turn(&shard, &node, term));
                    if tokio::time::timeout(LONGEST_TURN, &mut round).await.is_err() {
                        drop(turn);
                        round.await;
                    }
                }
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

    async fn take_turn(&mut self, shard: &Arc<ShardReplica>, node: &Arc<Core>, term: u64) {
        let time_ms = node.cluster.now_ms().max(shard.machine.state().contents.last_time_ms);
        let mut round = self.gather(shard, node);
        if !round.callers.is_empty() {
            let proposals = shard
                .cipher_for_new_records(node)
                .and_then(|cipher| Ok(round.proposals(time_ms, &mut self.compressor, cipher)?));
            let (confirming, entries) = (round.needs_confirming, proposals.as_ref().map_or(0, Vec::len) as u64);
            let committing = async {
                let proposals = proposals?;
                match (proposals.is_empty(), confirming) {
                    (false, _) => shard.replica.propose(term, &proposals).await,
                    (true, true) => Box::pin(shard.replica.confirm_leadership()).await,
                    (true, false) => Ok(0),
                }
            };
            let committed = self.await_commit(shard, committing, || round.answer(&Err(Refusal::Lost))).await;
            match (&committed, round.stream.take()) {
                (Ok(_), Some(stream)) => shard.count(node, &stream, &round.tally),
                (Err(Refusal::Lost), Some(stream)) if entries > 0 => {
                    let (tally, last_index) = (std::mem::take(&mut round.tally), round.first_index + entries - 1);
                    tokio::spawn(shard.clone().count_if_committed(node.clone(), stream, tally, (term, last_index)));
                }
                _ => {}
            }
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
            Job::Put { put, .. } if bytes < ROUND_BYTES && members.try_add(put) => {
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
        let (mut round, now_ms) = (Round::default(), now.as_millis() as u64);
        (round.earlier_bytes, round.first_index) = (state.contents.total_bytes, state.next_index());
        for (job, caller) in jobs {
            let Job::Put { put, stream, permit } = job else { continue };
            let conditions = Conditions { shard: shard.id, rate_limits: stream.rate_limits(), disk_full, now };
            round.stream = Some(stream);
            let outcomes = self.admission.decide(&put, &state.contents, conditions, |stamp, members, span| {
                load.observe(&span.of[span.range.clone()], members.len(), now_ms, || fastrand::u64(..));
                round.add(shard.id, stamp, members, span)
            });
            let is_final = |rest| !matches!(rest, None | Some(Rejection::Sealed | Rejection::ChainBroken));
            round.needs_confirming |=
                put.batches.iter().zip(&outcomes).any(|(batch, it)| is_final(it.rest) && batch.may_be_a_retry());
            round.callers.push((caller, outcomes, permit));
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
