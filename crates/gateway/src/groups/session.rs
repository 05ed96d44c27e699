//! One member's call: it keeps the member's lease, follows what the member holds, and stores its checkpoints.

use std::collections::{BTreeMap, VecDeque};
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use futures::future::{BoxFuture, Fuse, FusedFuture};
use futures::{FutureExt, Stream, StreamExt};
use tokio::sync::mpsc;
use tokio::time::{Instant, MissedTickBehavior};
use tristream_model::board::{BEATS_PER_LEASE, GroupCommand, Holdings, LEASE_MS, Mark, Member, Session, is_managed};
use tristream_model::limits::{MIB, check_name, check_range};
use tristream_model::{CONTROL_GROUP, Error, ErrorKind, Result, ShardId};
use tristream_node::messages::{Reply, Request};

use super::holding::{Holding, News, Readers, Report};
use super::{CheckpointRequest, GroupEvent, Handle, JoinRequest, MemberMessage, start_after};
use crate::admin::{CATALOGUE, unexpected};
use crate::{Gateway, unavailable};

const MAX_WINDOW_PAGES: u32 = 64;
/// With the one that is being sent, all the pages that a member can make the gateway hold.
const PAGES_IN_WAITING: usize = 3;
/// Beyond these the member is not listened to, until its checkpoints are stored and it has read the answers.
const MAX_UNANSWERED: usize = 1 << 16;
const MAX_WAITING_STATE_BYTES: usize = 2 * MIB;
const MARKS_PER_COMMAND: usize = 4096;
/// The longest interval between heartbeats, and between renewals.
const SLOWEST_BEAT: Duration = Duration::from_secs(2);

type Events = mpsc::Sender<Result<GroupEvent>>;
/// A mark with the member's id for it. The gateway's own have none.
type Waiting = (Option<u64>, Mark);
type Committing = Fuse<BoxFuture<'static, Vec<(Waiting, Result<()>)>>>;

impl Gateway {
    /// A malformed join fails here; later errors are the last item.
    pub async fn consume(
        &self,
        join: JoinRequest,
        messages: impl Stream<Item = Result<MemberMessage>> + Send + 'static,
    ) -> Result<mpsc::Receiver<Result<GroupEvent>>> {
        let JoinRequest { stream, group, member, start, lease_ms, window_pages, stop_at_tip } = join;
        let session = tristream_node::unique_id() as Session;
        let name = member.unwrap_or_else(|| format!("{session:016x}"));
        check_name("member", &name)?;
        check_range("the lease in milliseconds", lease_ms, LEASE_MS)?;
        check_range("the window in pages", window_pages.unwrap_or(1), 1..=MAX_WINDOW_PAGES)?;
        let handle = self.group_to_change(&stream, &group).await?;
        // Workers trust the state in such a group's checkpoints, and act on it with every right.
        if is_managed(&group) && !self.is_cluster_admin() {
            let message = format!("group {group} belongs to a pipeline; joining it takes admin:*");
            return Err(Error::new(ErrorKind::PermissionDenied, message));
        }
        if let Some(start) = start {
            handle.create(start).await?;
        }

        let (reports, reported) = mpsc::channel(PAGES_IN_WAITING);
        let readers = Arc::new(Readers { handle, reports, window_pages, stop_at_tip, shards: AtomicUsize::new(0) });
        let call = Call {
            readers,
            session,
            lease: Duration::from_millis(lease_ms.into()),
            holdings: BTreeMap::new(),
            known: 0,
            in_transit: false,
            said_at_tip: false,
            outbox: VecDeque::new(),
            waiting: VecDeque::new(),
            waiting_bytes: 0,
        };
        let (events, receiver) = mpsc::channel(1);
        // In a task of its own from the join on, so that a member whose call is dropped always leaves.
        tokio::spawn(call.run(Member { name, lease_ms }, messages, reported, events));
        Ok(receiver)
    }
}

struct Call {
    readers: Arc<Readers>,
    session: Session,
    lease: Duration,
    holdings: BTreeMap<ShardId, Holding>,
    /// The board's revision that `holdings` shows.
    known: u64,
    in_transit: bool,
    said_at_tip: bool,
    /// It holds at most one page.
    outbox: VecDeque<GroupEvent>,
    waiting: VecDeque<Waiting>,
    waiting_bytes: usize,
}

impl Call {
    async fn run(
        mut self,
        member: Member,
        messages: impl Stream<Item = Result<MemberMessage>>,
        reported: mpsc::Receiver<Report>,
        events: Events,
    ) {
        let handle = self.readers.handle.clone();
        let mut committing = Fuse::terminated();
        let serving = async {
            let holdings = match handle.command(GroupCommand::Join(self.session, member.clone())).await? {
                Reply::Holdings(holdings) => holdings,
                other => return unexpected(other),
            };
            self.outbox.push_back(GroupEvent::Joined { member: member.name, lease_ms: member.lease_ms });
            self.take_holdings(holdings);
            self.serve(messages, reported, &events, &mut committing).await
        };
        let ended = tokio::select! {
            error = handle.gateway.revoked() => Err(error),
            ended = serving => ended,
        };

        // Whatever ended the call, the checkpoints that it brought spare the next holder a repeat.
        self.holdings.clear();
        self.outbox.retain(|event| matches!(event, GroupEvent::Joined { .. } | GroupEvent::Checkpointed { .. }));
        while !committing.is_terminated() || self.begin_commit(&mut committing) {
            let outcomes = (&mut committing).await;
            self.note_commit(outcomes);
        }
        let _ = handle.command(GroupCommand::Leave(vec![self.session])).await;
        for event in self.outbox.into_iter().map(Ok).chain(ended.err().map(Err)) {
            let _ = events.send(event).await;
        }
    }

    async fn serve(
        &mut self,
        messages: impl Stream<Item = Result<MemberMessage>>,
        mut reported: mpsc::Receiver<Report>,
        events: &Events,
        committing: &mut Committing,
    ) -> Result<()> {
        let (mut messages, mut heard) = (pin!(messages), Instant::now());
        let mut beats = tokio::time::interval(self.beat());
        beats.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut asked = Instant::now();
        let mut renewing = self.renew(asked);
        loop {
            if committing.is_terminated() {
                self.begin_commit(committing);
            }
            let has_room = self.waiting.len() < MAX_UNANSWERED && self.waiting_bytes < MAX_WAITING_STATE_BYTES;
            if !has_room {
                heard = Instant::now();
            }
            // What the member has said counts before its silence does.
            tokio::select! {
                biased;
                place = events.reserve(), if !self.outbox.is_empty() => match (place, self.outbox.pop_front()) {
                    (Ok(place), Some(event)) => place.send(Ok(event)),
                    _ => return Ok(()),
                },
                outcomes = &mut *committing, if !committing.is_terminated() => self.note_commit(outcomes),
                renewed = &mut renewing => {
                    renewed?.into_iter().for_each(|holdings| self.take_holdings(holdings));
                    renewing = self.renew(std::mem::replace(&mut asked, Instant::now()));
                }
                message = messages.next(), if has_room && self.outbox.len() < MAX_UNANSWERED => {
                    let Some(message) = message else { return Ok(()) };
                    heard = Instant::now();
                    self.take_message(message?);
                }
                () = events.closed() => return Ok(()),
                () = tokio::time::sleep_until(heard + self.lease) => {
                    let message = format!("this member was silent for its whole lease of {:?}, and has lost its shards", self.lease);
                    return Err(Error::new(ErrorKind::Fenced, message));
                }
                _ = beats.tick() => self.beat_once(),
                Some(report) = reported.recv(), if self.outbox.is_empty() => self.take_report(report)?,
            }
        }
    }

    fn beat(&self) -> Duration {
        SLOWEST_BEAT.min(self.lease / BEATS_PER_LEASE)
    }

    /// Resolves with news of the member's shards, or with none after a while. The lease runs from `renewed`,
    /// when the last renewal was asked for, so it ends here no later than in the control group.
    fn renew(&self, renewed: Instant) -> BoxFuture<'static, Result<Option<Holdings>>> {
        let Handle { gateway, routes, key } = self.readers.handle.clone();
        let (session, known, wait, lease) = (self.session, self.known, self.beat(), self.lease);
        async move {
            let stream = &routes.stream.name;
            let request = || Request::AwaitHoldings { stream: stream.clone(), key: key.clone(), session, known, wait };
            match gateway.shared.cluster.insist(CONTROL_GROUP, renewed + lease, request).await {
                Ok(Reply::Holdings(holdings)) => Ok(Some(holdings)),
                Ok(_) => Ok(None),
                Err(refusal) => Err(unavailable(CATALOGUE, refusal)),
            }
        }
        .boxed()
    }

    fn take_holdings(&mut self, Holdings { revision, not_before_ms, began_ms, leases, in_transit }: Holdings) {
        let mut before = std::mem::take(&mut self.holdings);
        let epochs: BTreeMap<_, _> = leases.iter().filter_map(|(shard, it)| Some((*shard, it.holder?.epoch))).collect();
        let gone = before.extract_if(.., |shard, holding| epochs.get(shard) != Some(&holding.epoch));
        let lost = gone.filter(|(_, holding)| !holding.releasing);
        self.outbox.extend(lost.map(|(shard, Holding { epoch, .. })| GroupEvent::Lost { shard, epoch }));

        self.readers.shards.store(leases.len(), Ordering::Relaxed);
        for (shard, lease) in leases {
            let Some(holder) = lease.holder else { continue };
            let epoch = holder.epoch;
            let mut holding = before.remove(&shard).unwrap_or_else(|| {
                let checkpoint = self.readers.handle.checkpoint_of(shard, &lease);
                let (skip_inner, state) = (lease.checkpoint.inner, lease.checkpoint.state.clone());
                self.outbox.push_back(GroupEvent::Assigned { shard, epoch, checkpoint, skip_inner, state });
                Holding::start(&self.readers, shard, epoch, &lease, start_after(checkpoint, not_before_ms), began_ms)
            });
            if holder.leaving && holding.release_by.is_none() && !holding.releasing {
                holding.stop_reading();
                holding.release_by = Some(Instant::now() + self.lease);
                self.outbox.push_back(GroupEvent::Revoked { shard, epoch });
            }
            self.holdings.insert(shard, holding);
        }
        (self.known, self.in_transit) = (revision, in_transit);
        self.note_tip();
    }

    fn take_message(&mut self, message: MemberMessage) {
        match message {
            MemberMessage::Heartbeat => {}
            MemberMessage::Credit { shard, epoch, pages } => {
                let holding = self.holdings.get(&shard).filter(|holding| holding.epoch == epoch);
                holding.zip(self.readers.window_pages).into_iter().for_each(|(it, window)| it.credit(pages, window));
            }
            MemberMessage::Checkpoint(request) => {
                let (shard, id) = (request.shard, request.id);
                match self.mark(request) {
                    Ok(mark) => {
                        self.waiting_bytes += state_bytes(&mark);
                        self.waiting.push_back((Some(id), mark));
                    }
                    Err(error) => self.outbox.push_back(GroupEvent::Checkpointed { shard, id, outcome: Err(error) }),
                }
            }
        }
    }

    fn mark(&mut self, request: CheckpointRequest) -> Result<Mark> {
        let CheckpointRequest { shard, epoch, .. } = request;
        let holding = self.holdings.get_mut(&shard).filter(|holding| holding.epoch == epoch && !holding.releasing);
        let fenced = || Error::new(ErrorKind::Fenced, format!("this member does not hold {shard} in epoch {epoch}"));
        let holding = holding.ok_or_else(fenced)?;
        let mark = holding.mark(&self.readers.handle.routes.stream, request)?;
        if mark.release {
            holding.stop_reading();
            holding.releasing = true;
        }
        Ok(mark)
    }

    fn take_report(&mut self, (shard, epoch, news): Report) -> Result<()> {
        let Some(holding) = self.holdings.get_mut(&shard).filter(|it| it.epoch == epoch && it.is_reading()) else {
            return Ok(());
        };
        match news {
            News::Page(mut page) => {
                holding.deliver(&mut page);
                self.outbox.push_back(GroupEvent::Page(page));
            }
            News::AtTip => {
                holding.at_tip = true;
                self.note_tip();
            }
            News::Failed(error) => return Err(error),
        }
        Ok(())
    }

    fn note_tip(&mut self) {
        let is_due = self.readers.stop_at_tip && !self.said_at_tip && !self.in_transit;
        if is_due && self.holdings.values().all(|holding| holding.at_tip) {
            self.said_at_tip = true;
            self.outbox.push_back(GroupEvent::AtTip);
        }
    }

    fn beat_once(&mut self) {
        let now = Instant::now();
        let overdue = |holding: &Holding| !holding.releasing && holding.release_by.is_some_and(|by| by <= now);
        for (&shard, holding) in self.holdings.iter_mut().filter(|(_, holding)| overdue(holding)) {
            let epoch = holding.epoch;
            holding.releasing = true;
            self.waiting.push_back((None, Mark { shard, epoch, checkpoint: None, release: true, finished: false }));
            self.outbox.push_back(GroupEvent::Lost { shard, epoch });
        }
        if self.outbox.is_empty() {
            self.outbox.push_back(GroupEvent::Heartbeat);
        }
    }

    /// Sends what is waiting as one command, and returns whether there was any.
    fn begin_commit(&mut self, committing: &mut Committing) -> bool {
        if self.waiting.is_empty() {
            return false;
        }
        let batch: Vec<_> = self.waiting.drain(..self.waiting.len().min(MARKS_PER_COMMAND)).collect();
        self.waiting_bytes -= batch.iter().map(|(_, mark)| state_bytes(mark)).sum::<usize>();
        *committing = commit(self.readers.handle.clone(), self.session, batch).boxed().fuse();
        true
    }

    fn note_commit(&mut self, outcomes: Vec<(Waiting, Result<()>)>) {
        for ((id, Mark { shard, epoch, release, .. }), outcome) in outcomes {
            // The shard must not stay with a member that reads it no more, so the next beat takes it.
            if let Some(holding) = self.holdings.get_mut(&shard).filter(|holding| holding.epoch == epoch)
                && release
                && outcome.is_err()
            {
                (holding.releasing, holding.release_by) = (false, Some(Instant::now()));
            }
            self.outbox.extend(id.map(|id| GroupEvent::Checkpointed { shard, id, outcome }));
        }
    }
}

fn state_bytes(mark: &Mark) -> usize {
    mark.checkpoint.as_ref().map_or(0, |checkpoint| checkpoint.state.len())
}

/// A command fails whole, so a batch with a bad mark is halved until that mark stands alone.
async fn commit(handle: Handle, session: Session, batch: Vec<Waiting>) -> Vec<(Waiting, Result<()>)> {
    let (mut outcomes, mut batches) = (Vec::new(), vec![batch]);
    while let Some(mut batch) = batches.pop() {
        let marks = batch.iter().map(|(_, mark)| mark.clone()).collect();
        match handle.command(GroupCommand::Commit(session, marks)).await.map(drop) {
            Err(error) if batch.len() > 1 && !error.kind.is_transient() && error.kind != ErrorKind::NotFound => {
                batches.extend([batch.split_off(batch.len() / 2), batch]);
            }
            outcome => outcomes.extend(batch.into_iter().map(|waiting| (waiting, outcome.clone()))),
        }
    }
    outcomes
}
