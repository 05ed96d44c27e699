//! Sends a producer's requests in order, many at a time. When a batch is set back, the session
//! waits for everything in flight and goes on from the oldest unfinished request. Leaders refuse
//! whatever follows a gap in a chain, so no record overtakes another of its key.

use std::collections::{HashMap, VecDeque};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::{FutureExt, Stream, StreamExt};
use tokio::sync::OwnedSemaphorePermit;
use tokio::sync::mpsc::OwnedPermit;
use tokio::time::{Instant, timeout_at};
use tristream_model::access::Right;
use tristream_model::dedup::{REMEMBERED_REQUESTS, Stamp};
use tristream_model::limits::check_put_size;
use tristream_model::throttle::WRITE_BYTES_PER_SECOND;
use tristream_model::{Error, GroupId, Result};
use tristream_node::Backoff;
use tristream_node::messages::{ChainLink, Payload, Put, Refusal, Rejection, Request};

use super::pending::{Needs, Pending, Setback};
use super::producers::{OwnProducer, callers_stamp};
use super::split::Part;
use super::{PutRequest, PutResults};
use crate::directory::Routes;
use crate::{Gateway, deadline};

const SESSION_BYTES: usize = 32 << 20;
/// What a record in flight costs beyond its bytes.
const RECORD_OVERHEAD_BYTES: usize = 64;
/// Waiting just for one record's tokens would resend the whole rest for each record.
const SHORTEST_THROTTLE_PAUSE: Duration = Duration::from_millis(50);

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Style {
    /// Throttled records are refused.
    OneCall,
    /// Throttling is waited out.
    Pipeline,
}

/// A valid request, with memory set aside for it.
pub(super) struct Admitted {
    request: PutRequest,
    routes: Arc<Routes>,
    needs: Needs,
    permit: OwnedSemaphorePermit,
    deadline: Instant,
}

pub(super) async fn admit(gateway: &Gateway, request: PutRequest) -> Result<Admitted> {
    let (shared, deadline) = (&gateway.shared, deadline());
    let bytes: usize = request.records.iter().map(|record| record.view().size()).sum();
    let needs = Needs::of(&request.records)?;
    let mut routes = gateway.cached_routes(Right::Write, &request.stream, deadline).await?;
    if needs.check(&routes.stream).is_err() {
        routes = Box::pin(gateway.current_routes(Right::Write, &request.stream, deadline)).await?;
        needs.check(&routes.stream)?;
    }
    check_put_size(request.records.len(), bytes)?;
    let cost = bytes + RECORD_OVERHEAD_BYTES * request.records.len();
    // No deadline: those who hold the budget have one, and overload is meant to slow callers down.
    let permit = shared.put_budget.clone().acquire_many_owned(cost as u32).await;
    let permit = permit.map_err(|_| Error::unavailable("the gateway is stopping"))?;
    Ok(Admitted { request, routes, needs, permit, deadline: crate::deadline() })
}

/// `T` travels with each request, to say where its results go.
pub(super) struct Session<T> {
    gateway: Gateway,
    style: Style,
    routes: Arc<Routes>,
    callers_id: Option<uuid::Uuid>,
    own_producer: Option<OwnProducer>,
    last_counter: Option<u64>,
    has_written: bool,
    queue: VecDeque<(T, Pending)>,
    queued_bytes: usize,
    /// How many of the queue's requests the present chain has sent, and how many it may.
    sent: usize,
    window: usize,
    chain: u64,
    chain_lengths: HashMap<GroupId, u64>,
    backoff: Backoff,
    /// For the oldest request.
    deadline: Instant,
}

impl<T> Session<T> {
    pub fn new(gateway: Gateway, style: Style, first: &Admitted) -> Self {
        Self {
            gateway,
            style,
            routes: first.routes.clone(),
            callers_id: first.request.producer.map(|producer| producer.id),
            own_producer: None,
            last_counter: None,
            has_written: false,
            queue: VecDeque::new(),
            queued_bytes: 0,
            sent: 0,
            window: REMEMBERED_REQUESTS,
            chain: fastrand::u64(..),
            chain_lengths: HashMap::new(),
            backoff: Backoff::default(),
            deadline: first.deadline,
        }
    }

    fn has_room(&self) -> bool {
        // More than a limited stream takes in a moment would only be refused and sent again.
        let per_shard = self.routes.stream.rate_limits().map_or(f64::MAX, |scale| scale * WRITE_BYTES_PER_SECOND / 4.0);
        let max_bytes = SESSION_BYTES.min((per_shard * self.routes.open_shards() as f64) as usize);
        self.queue.len() < self.window && self.queued_bytes < max_bytes
    }

    /// Stamps, encodes and sends the request.
    pub fn push(&mut self, admitted: Admitted, tag: T) -> Result<(), (T, Error)> {
        let Admitted { request, needs, permit, deadline, .. } = admitted;
        let stamp = match self.stamp(&request) {
            Ok(stamp) => Stamp { invocation: request.invocation, ..stamp },
            Err(error) => return Err((tag, error)),
        };
        if self.queue.is_empty() {
            self.deadline = deadline;
        }
        let pending = Pending::new(&self.routes, stamp, &request.records, needs, permit);
        self.queued_bytes += pending.bytes;
        self.queue.push_back((tag, pending));
        self.send();
        Ok(())
    }

    fn stamp(&mut self, request: &PutRequest) -> Result<Stamp> {
        if request.stream != self.routes.stream.name || request.producer.map(|producer| producer.id) != self.callers_id
        {
            return Err(Error::invalid("all requests of one call must name the same stream and the same producer"));
        }
        let now_ms = self.gateway.now_ms();
        let Some(producer) = request.producer else {
            return Ok(self.own_producer.get_or_insert_with(|| self.gateway.shared.producers.lend()).stamp(now_ms));
        };
        if self.last_counter.replace(producer.counter) >= Some(producer.counter) {
            return Err(Error::invalid("the producer's counter must rise from each request to the next"));
        }
        callers_stamp(producer, &request.records, now_ms)
    }

    fn send(&mut self) {
        let oldest_counter = self.queue.front().map_or(0, |(_, oldest)| oldest.stamp.counter);
        for (_, pending) in self.queue.iter_mut().take(self.window).skip(self.sent) {
            self.sent += 1;
            let mut stamp = pending.stamp;
            stamp.settled_below =
                if self.callers_id.is_some() { stamp.settled_below.min(oldest_counter) } else { oldest_counter };
            pending.in_flight.reserve(pending.unsent.len());
            for part in std::mem::take(&mut pending.unsent) {
                let first_attempt = pending.is_first_attempt(&part);
                let is_new = first_attempt && !stamp.invocation.is_some_and(|invocation| invocation.is_retry);
                if let Some(refusal) =
                    known_throttled(&self.routes, &part).filter(|_| is_new && self.style == Style::OneCall)
                {
                    pending.set_back.push((part, Setback::Rejected(refusal)));
                    continue;
                }
                let link = (self.style == Style::Pipeline).then(|| {
                    let length = self.chain_lengths.entry(part.group).or_default();
                    ChainLink { chain: self.chain, number: std::mem::replace(length, *length + 1) }
                });
                let records = Payload::new(part.batch.bytes.clone());
                let put = Put { stamp, first_attempt, link, members: part.batch.members, records };
                let call = self
                    .gateway
                    .shared
                    .cluster
                    .call_leader(part.group, Request::Put(self.routes.target(part.group), put));
                pending.in_flight.push_back((part, call.boxed()));
            }
        }
    }

    /// Waits for the answers to the oldest request. It is cancel-safe.
    async fn collect_oldest(&mut self) {
        if let Some((_, oldest)) = self.queue.front_mut() {
            oldest.collect(&self.routes.stream, self.deadline).await;
        }
    }

    /// Makes one attempt at the oldest request, and returns its results if they are final.
    pub async fn step(&mut self) -> Option<(T, Result<PutResults>)> {
        self.collect_oldest().await;
        if !self.queue.front()?.1.is_settled()
            && let Err(error) = Box::pin(self.recover()).await
        {
            let (tag, mut oldest) = self.queue.pop_front()?;
            if !oldest.has_written() {
                return Some((tag, Err(error)));
            }
            oldest.set_back.iter_mut().for_each(|(_, setback)| *setback = Setback::Refused(error.clone().into()));
            oldest.give_up(&self.routes.stream, |_, _, _| true);
            return Some((tag, Ok(oldest.into_results(self.routes.stream.clone()))));
        }
        let (tag, oldest) = self.queue.pop_front_if(|(_, oldest)| oldest.is_settled())?;
        (self.sent, self.queued_bytes) = (self.sent.saturating_sub(1), self.queued_bytes - oldest.bytes);
        (self.backoff, self.deadline, self.has_written) = (Backoff::default(), deadline(), true);
        self.window = (self.window + 1).min(REMEMBERED_REQUESTS);
        let results = oldest.into_results(self.routes.stream.clone());
        if results.records.iter().all(Result::is_ok) {
            self.send();
        }
        Some((tag, Ok(results)))
    }

    /// After a setback of the oldest request: gives up what cannot succeed, and resends the rest.
    /// An error ends the whole request.
    async fn recover(&mut self) -> Result<()> {
        let stream = self.routes.stream.clone();
        for (_, pending) in &mut self.queue {
            pending.collect(&stream, self.deadline).await;
        }
        let (style, routes) = (self.style, self.routes.clone());
        let Some((_, oldest)) = self.queue.front_mut() else { return Ok(()) };
        let (mut throttled_for, mut only_throttled, mut needs_routes) = (None, true, false);
        oldest.give_up(&stream, |pending, part, setback| match setback {
            Setback::Rejected(Rejection::Throttled { retry_after, next_record_bytes }) => {
                routes.throttled.lock().insert(part.group, (Instant::now() + *retry_after, *next_record_bytes));
                // An earlier attempt may yet arrive, so "nothing was written" cannot be said.
                style == Style::OneCall && !pending.is_in_doubt(part)
            }
            Setback::Rejected(Rejection::DiskFull | Rejection::Objection(_)) | Setback::Refused(Refusal::Failed(_)) => {
                true
            }
            _ => false,
        });
        if oldest.is_settled() {
            return Ok(());
        }
        for (_, setback) in &oldest.set_back {
            match setback {
                Setback::Rejected(Rejection::Throttled { retry_after, .. }) => {
                    throttled_for = throttled_for.max(Some(*retry_after))
                }
                Setback::Rejected(Rejection::ChainBroken) | Setback::Refused(Refusal::Busy) => only_throttled = false,
                // A shard that nobody leads may be one that no longer exists.
                _ => (only_throttled, needs_routes) = (false, true),
            }
        }

        if !self.pause(throttled_for, only_throttled).await {
            self.queue[0].1.give_up(&stream, |_, _, _| true);
            return Ok(());
        }
        let rerouted = needs_routes && self.refresh_routes().await?;
        for (_, pending) in &mut self.queue {
            pending.rewind(rerouted.then_some(&self.routes));
        }
        (self.sent, self.chain) = (0, fastrand::u64(..));
        self.chain_lengths.clear();
        self.send();
        Ok(())
    }

    /// Returns false if there is no time for another attempt.
    async fn pause(&mut self, throttled_for: Option<Duration>, only_throttled: bool) -> bool {
        if let Some(wait) = throttled_for {
            let until = Instant::now() + wait.max(SHORTEST_THROTTLE_PAUSE);
            if self.style == Style::OneCall && until >= self.deadline {
                return false;
            }
            // A slow stream must not hold the memory that other streams need.
            self.queue.iter_mut().for_each(|(_, pending)| pending.permit = None);
            self.window = 1;
            tokio::time::sleep_until(until).await;
            if self.style == Style::Pipeline && only_throttled {
                self.deadline = deadline();
            }
        }
        self.backoff.wait(&self.gateway.shared.cluster, self.deadline).await
    }

    /// Returns whether the routes have changed.
    async fn refresh_routes(&mut self) -> Result<bool> {
        // The shards may well have leaders again before the catalogue has.
        let soon = self.deadline.min(Instant::now() + Duration::from_millis(500));
        let name = &self.routes.stream.name;
        let routes = match timeout_at(soon, self.gateway.current_routes(Right::Write, name, self.deadline)).await {
            Ok(Ok(routes)) if !Arc::ptr_eq(&routes, &self.routes) => routes,
            Ok(Err(error)) if !error.kind.is_transient() => return Err(error),
            _ => return Ok(false),
        };
        let has_written = self.has_written || self.queue.iter().any(|(_, pending)| pending.has_written());
        if routes.stream.id != self.routes.stream.id && has_written {
            return Err(Error::stream_not_found(name));
        }
        if let Some((_, oldest)) = self.queue.front().filter(|(_, oldest)| !oldest.has_written()) {
            oldest.needs.check(&routes.stream)?;
        }
        self.routes = routes;
        Ok(true)
    }
}

/// A shard that has just refused a record will refuse one as large until the time it named.
fn known_throttled(routes: &Routes, part: &Part) -> Option<Rejection> {
    routes.stream.rate_limits()?;
    let (until, next_record_bytes) = *routes.throttled.lock().get(&part.group)?;
    let retry_after = until.checked_duration_since(Instant::now()).filter(|wait| !wait.is_zero())?;
    let (_, first) = part.batch.records().next()?;
    (first.size() >= next_record_bytes as usize).then_some(Rejection::Throttled { retry_after, next_record_bytes })
}

type Place = OwnedPermit<Result<PutResults>>;

pub(super) async fn run_pipeline(gateway: Gateway, requests: impl Stream<Item = (Place, Result<Admitted>)>) {
    let mut requests = pin!(requests);
    let (place, first) = match requests.next().await {
        Some((place, Ok(first))) => (place, first),
        Some((place, Err(error))) => return drop(place.send(Err(error))),
        None => return,
    };
    let mut session = Session::new(gateway, Style::Pipeline, &first);
    // A bad request is reported after those before it, which are still stored.
    let mut bad_request = session.push(first, place).err();
    let mut ended = false;
    loop {
        let wants_more = !ended && bad_request.is_none() && (session.queue.is_empty() || session.has_room());
        let is_waiting = !session.queue.is_empty();
        tokio::select! {
            biased;
            () = session.collect_oldest(), if is_waiting => {
                if let Some((place, results)) = session.step().await {
                    let stored = results.as_ref().is_ok_and(|results| results.records.iter().all(Result::is_ok));
                    place.send(results);
                    if !stored {
                        return;
                    }
                }
            }
            next = requests.next(), if wants_more => match next {
                Some((place, Ok(admitted))) => bad_request = session.push(admitted, place).err(),
                Some((place, Err(error))) => bad_request = Some((place, error)),
                None => ended = true,
            },
            else => break,
        }
    }
    if let Some((place, error)) = bad_request {
        place.send(Err(error));
    }
}
