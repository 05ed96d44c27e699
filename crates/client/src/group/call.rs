//! The task behind a membership: it keeps a `Consume` call going, and hands each event to its lease.

use std::collections::{HashMap, VecDeque};
use std::time::Duration;

use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, MissedTickBehavior};
use tokio_stream::wrappers::ReceiverStream;
use tokio_util::sync::CancellationToken;
use tonic::Status;
use tristream_model::board::BEATS_PER_LEASE;
use tristream_model::{Error, ErrorKind, Result, ShardId};
use tristream_proto::v1::{self, consume_request::Message, consume_response::Event};

use super::lease::{Ask, Grant, Lease};
use crate::Client;
use crate::client::within;
use crate::gateways::{Effect, Gateway};
use crate::retry::Retry;

const MESSAGES_IN_WAITING: usize = 256;
/// Two members of one name would evict each other for ever. A few evictions prove nothing, since the
/// member's own abandoned calls may join late.
const MAX_EVICTIONS: u32 = 8;
/// Longer than a gateway waits for an election.
const JOIN_TIMEOUT: Duration = Duration::from_secs(40);

pub(super) async fn run(
    client: Client,
    mut join: v1::Join,
    assigned: mpsc::Sender<Lease>,
    leaving: CancellationToken,
) -> Result<()> {
    let (mut retry, mut evictions) = (client.retry(), 0);
    loop {
        let (turn, began) = (client.gateways.turn(), Instant::now());
        let Err(mut error) = converse(client.gateways.get(turn), &mut join, &assigned, &leaving, &mut retry).await
        else {
            return Ok(());
        };
        client.gateways.note_failure(turn, &error);
        // Before a lease has passed, only the loss of its name fences a member.
        let was_evicted = error.kind == ErrorKind::Fenced && began.elapsed().as_millis() < join.lease_ms.into();
        evictions = if was_evicted { evictions + 1 } else { 0 };
        if evictions == MAX_EVICTIONS {
            let message = format!(
                "another member keeps joining group {} as {}; give each a name of its own",
                join.group, join.member
            );
            return Err(Error::new(ErrorKind::AlreadyExists, message));
        }
        if error.kind == ErrorKind::Fenced {
            error.kind = ErrorKind::Unavailable;
        }
        match leaving.run_until_cancelled(retry.wait(error.clone())).await {
            Some(waited) => waited?,
            None => return Err(error),
        }
    }
}

/// Runs one call, until it breaks or the member has left.
async fn converse(
    gateway: &Gateway,
    join: &mut v1::Join,
    assigned: &mpsc::Sender<Lease>,
    leaving: &CancellationToken,
    retry: &mut Retry,
) -> Result<()> {
    let broken = |status: Status| gateway.error(&status, Effect::Reads);
    let (requests, outgoing) = mpsc::channel(MESSAGES_IN_WAITING);
    let _ = requests.try_send(v1::ConsumeRequest { message: Some(Message::Join(join.clone())) });
    let joining = within(JOIN_TIMEOUT, async {
        let mut responses = gateway.dedicated().consume(ReceiverStream::new(outgoing)).await?.into_inner();
        responses.message().await?.ok_or_else(|| Status::unavailable("the gateway ended the call"))?;
        Ok(responses)
    });
    let Some(responses) = leaving.run_until_cancelled(joining).await else { return Ok(()) };
    let mut responses = responses.map_err(broken)?;
    // A group that is deleted while this member is out of touch must stay deleted.
    join.existing_only = true;

    let lease = Duration::from_millis(join.lease_ms.into());
    let (asks, mut asked) = mpsc::channel(MESSAGES_IN_WAITING);
    let mut call = Call::new(asks);
    let (mut beats, mut heard) = (tokio::time::interval(lease / BEATS_PER_LEASE), Instant::now());
    beats.set_missed_tick_behavior(MissedTickBehavior::Delay);
    while !call.is_done() {
        // A member that was frozen must learn that its leases have run out before it sees another page.
        let silence = || Error::unavailable("the gateway was silent for a whole lease");
        tokio::select! {
            biased;
            () = tokio::time::sleep_until(heard + lease) => return Err(silence()),
            place = requests.reserve(), if !call.outbox.is_empty() => match place {
                Ok(place) => place.send(v1::ConsumeRequest { message: call.outbox.pop_front() }),
                // The responses say why.
                Err(_) => call.outbox.clear(),
            },
            _ = beats.tick(), if call.outbox.is_empty() => call.outbox.push_back(Message::Heartbeat(v1::Heartbeat {})),
            () = leaving.cancelled(), if !call.handing_over => call.hand_over_all(),
            Some(ask) = asked.recv(), if call.outbox.is_empty() => call.take_ask(ask),
            Some((shard, epoch)) = call.dropped.next(), if call.outbox.is_empty() => call.note_dropped(shard, epoch),
            Ok(place) = assigned.reserve(), if !call.untaken.is_empty() => {
                if let Some(lease) = call.untaken.pop_front() {
                    place.send(lease);
                }
            }
            response = responses.message() => {
                let response = response.map_err(broken)?.ok_or_else(|| Error::unavailable("the gateway ended the call"))?;
                heard = Instant::now();
                // Joining is no progress: a member that is to end at the tip gives up on a shard that stays out of reach.
                if !join.stop_at_tip || matches!(&response.event, Some(Event::Page(page)) if !page.records.is_empty()) {
                    retry.reset();
                }
                response.event.map_or(Ok(()), |event| call.take_event(event))?;
            }
        }
    }
    // The gateway ends the call once the member is out of the group.
    drop(requests);
    let _ = within(lease, async { responses.trailers().await }).await;
    Ok(())
}

struct Call {
    asks: mpsc::Sender<Ask>,
    grants: HashMap<ShardId, Grant>,
    /// Leases that the program has not taken yet.
    untaken: VecDeque<Lease>,
    dropped: FuturesUnordered<BoxFuture<'static, (ShardId, u64)>>,
    outbox: VecDeque<Message>,
    unanswered: HashMap<u64, oneshot::Sender<Result<()>>>,
    last_id: u64,
    /// The member leaves once its leases are gone. Those that have pages left get them first,
    /// unless it is `handing_over`.
    leaving: bool,
    handing_over: bool,
}

impl Call {
    fn new(asks: mpsc::Sender<Ask>) -> Self {
        Self {
            asks,
            grants: HashMap::new(),
            untaken: VecDeque::new(),
            dropped: FuturesUnordered::new(),
            outbox: VecDeque::new(),
            unanswered: HashMap::new(),
            last_id: 0,
            leaving: false,
            handing_over: false,
        }
    }

    fn is_done(&self) -> bool {
        self.leaving && self.grants.is_empty() && self.unanswered.is_empty()
    }

    fn hand_over_all(&mut self) {
        (self.leaving, self.handing_over) = (true, true);
        self.untaken.clear();
        self.grants.values().for_each(|grant| grant.hand_over.cancel());
    }

    fn take_event(&mut self, event: Event) -> Result<()> {
        match event {
            Event::Assigned(assigned) if !self.leaving => {
                let (lease, grant, gone) = Lease::new(assigned, self.asks.clone())?;
                let held = (lease.shard, lease.epoch);
                self.dropped.push(gone.map(move |_| held).boxed());
                self.grants.insert(lease.shard, grant);
                self.untaken.retain(|earlier| earlier.shard != lease.shard);
                self.untaken.push_back(lease);
            }
            Event::Page(page) => {
                let pages = self.grants.get(&page.shard_id.parse()?).and_then(|grant| grant.pages.as_ref());
                if pages.is_some_and(|pages| matches!(pages.try_send(page), Err(mpsc::error::TrySendError::Full(_)))) {
                    return Err(Error::new(ErrorKind::Internal, "the gateway sent more pages than it was asked for"));
                }
            }
            Event::Revoked(lease) => {
                if let Some(grant) = self.grants.get(&lease.shard_id.parse()?) {
                    grant.hand_over.cancel();
                }
            }
            Event::Lost(lease) => drop(self.grants.remove(&lease.shard_id.parse()?)),
            Event::Checkpointed(v1::Checkpointed { id, error, .. }) => {
                let outcome = error.map_or(Ok(()), |error| Err(Error::from(&error)));
                self.unanswered.remove(&id).map(|answer| answer.send(outcome));
            }
            Event::AtTip(_) => {
                self.leaving = true;
                self.grants.values_mut().for_each(|grant| grant.pages = None);
            }
            Event::Assigned(_) | Event::Joined(_) | Event::Heartbeat(_) => {}
        }
        Ok(())
    }

    fn take_ask(&mut self, ask: Ask) {
        match ask {
            Ask::Credit(credit) => self.outbox.push_back(Message::Credit(credit)),
            Ask::Checkpoint(checkpoint, answer) => {
                self.last_id += 1;
                self.unanswered.insert(self.last_id, answer);
                if let (true, Ok(shard)) = (checkpoint.release, checkpoint.shard_id.parse()) {
                    self.forget(shard, checkpoint.epoch);
                }
                self.outbox.push_back(Message::Checkpoint(v1::Checkpoint { id: self.last_id, ..checkpoint }));
            }
        }
    }

    fn note_dropped(&mut self, shard: ShardId, epoch: u64) {
        if self.forget(shard, epoch) && !self.leaving {
            let release = v1::Checkpoint { shard_id: shard.to_string(), epoch, release: true, ..Default::default() };
            self.outbox.push_back(Message::Checkpoint(release));
        }
    }

    /// Returns whether the member held the shard in that epoch.
    fn forget(&mut self, shard: ShardId, epoch: u64) -> bool {
        self.grants.get(&shard).is_some_and(|grant| grant.epoch == epoch) && self.grants.remove(&shard).is_some()
    }
}
