//! Sends a producer's requests in order, many at a time. When a batch is set back, the session
//! waits for everything in flight and goes on from the oldest unfinished request. Leaders refuse
//! whatever follows a gap in a chain, so no record overtakes another of its key.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::time::{Instant, timeout_at};
use tristream_model::access::Right;
use tristream_model::batch::Records;
use tristream_model::dedup::{REMEMBERED_REQUESTS, Stamp};
use tristream_model::throttle::WRITE_BYTES_PER_SECOND;
use tristream_model::{Error, GroupId, Result};
use tristream_node::Backoff;
use tristream_node::messages::{
    Answer, ChainLink, Payload, Put, PutBatch, PutOutcome, Refusal, Rejection, Reply, Request,
};

use super::admission::Admitted;
use super::pending::{Pending, Setback};
use super::producers::{OwnProducer, callers_stamp};
use super::wave::{Load, Portion, Wave, split};
use super::{PutRequest, PutResults};
use crate::directory::Routes;
use crate::{Gateway, deadline};

const SESSION_BYTES: usize = 32 << 20;
/// With this many waves in flight, requests gather for the next one, until it has `FULL_LOAD_BYTES` for each shard.
const EAGER_WAVES: usize = 2;
const FULL_LOAD_BYTES: usize = 128 << 10;
const MAX_WAVE_BYTES: usize = SESSION_BYTES / 2;
/// Waiting just for one record's tokens would resend the whole rest for each record.
const SHORTEST_THROTTLE_PAUSE: Duration = Duration::from_millis(50);
/// An attempt with less time to be answered would turn "not stored" into "unknown".
const LAST_ATTEMPT: Duration = Duration::from_millis(250);

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Style {
    /// Throttled records are refused.
    OneCall,
    /// Throttling is waited out.
    Pipeline,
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
    waves: VecDeque<Wave>,
    /// How many of the sent requests have all their answers. The waves hold the others.
    answered: usize,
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
            waves: VecDeque::new(),
            answered: 0,
            window: REMEMBERED_REQUESTS,
            chain: fastrand::u64(..),
            chain_lengths: HashMap::new(),
            backoff: Backoff::default(),
            deadline: first.deadline,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.queue.is_empty()
    }

    pub fn has_room(&self) -> bool {
        // More than a limited stream takes in a moment would only be refused and sent again.
        let per_shard = self.routes.stream.rate_limits().map_or(f64::MAX, |scale| scale * WRITE_BYTES_PER_SECOND / 4.0);
        let max_bytes = SESSION_BYTES.min((per_shard * self.routes.open_shards() as f64) as usize);
        self.is_empty() || self.queue.len() < self.window && self.queued_bytes < max_bytes
    }

    /// Stamps the request, and sends it now or with the next wave.
    pub fn push(&mut self, admitted: Admitted, tag: T) -> Result<(), (T, Error)> {
        let stamp = match self.stamp(&admitted.request) {
            Ok(stamp) => Stamp { invocation: admitted.request.invocation, ..stamp },
            Err(error) => return Err((tag, error)),
        };
        if self.queue.is_empty() {
            self.deadline = admitted.deadline;
        }
        let pending = Pending::new(stamp, admitted);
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
        callers_stamp(producer, &request.records, now_ms, &self.gateway.shared.cluster)
    }

    fn send(&mut self) {
        while self.sent < self.queue.len().min(self.window) {
            let (mut requests, mut bytes) = (Vec::new(), 0);
            for (_, pending) in self.queue.iter().take(self.window).skip(self.sent) {
                if bytes < MAX_WAVE_BYTES {
                    requests.push(pending);
                    bytes += pending.bytes;
                }
            }
            // A small wave costs nearly as much as the large one before it, so it waits for company.
            let is_eager = |last: &Wave| self.waves.len() < EAGER_WAVES && 2 * bytes >= last.bytes;
            let is_full = bytes >= MAX_WAVE_BYTES.min(FULL_LOAD_BYTES * self.routes.open_shards());
            if !is_full && !self.waves.back().is_none_or(is_eager) {
                return;
            }
            let (loads, requests) = (split(&self.routes, &requests), requests.len());
            let calls = loads.into_iter().map(|load| self.dispatch(load)).collect();
            self.waves.push_back(Wave { requests, bytes, calls });
            for (_, pending) in self.queue.range_mut(self.sent..self.sent + requests) {
                (pending.unsent, pending.unsent_members) = Default::default();
            }
            self.sent += requests;
        }
    }

    /// For a load of the wave that begins at the first unsent request.
    fn dispatch(&mut self, load: Load) -> (Load, BoxFuture<'static, Answer>) {
        let oldest_counter = self.queue[0].1.stamp.counter;
        let batch = |&Portion { request, members, bytes }: &Portion| {
            let pending = &self.queue[self.sent + request].1;
            let settled_below =
                oldest_counter.min(if self.callers_id.is_some() { pending.stamp.settled_below } else { u64::MAX });
            PutBatch {
                stamp: Stamp { settled_below, ..pending.stamp },
                first_attempt: pending.is_first_attempt(&members),
                members,
                bytes,
            }
        };
        let batches: Vec<_> = load.batches.iter().map(batch).collect();
        if self.style == Style::OneCall
            && !batches[0].may_be_a_retry()
            && let Some(rejection) = known_throttled(&self.routes, &load)
        {
            let outcome = PutOutcome { rest: Some(rejection), ..PutOutcome::default() };
            return (load, std::future::ready(Ok(Reply::Put(vec![outcome]))).boxed());
        }
        let link = (self.style == Style::Pipeline).then(|| {
            let length = self.chain_lengths.entry(load.group).or_default();
            ChainLink { chain: self.chain, number: std::mem::replace(length, *length + 1) }
        });
        let put = Request::Put(
            self.routes.target(load.group, self.gateway.request_id()),
            Put { link, batches, records: Payload::new(load.records.clone()) },
        );
        let call = self.gateway.shared.cluster.call_leader(load.group, put);
        (load, call.boxed())
    }

    /// Waits for the answers to the oldest wave. It is cancel-safe.
    async fn collect_wave(&mut self) {
        let Some(wave) = self.waves.front_mut() else { return };
        let note = |load: Load, answer: Answer| {
            let mut end = 0;
            for (at, &Portion { request, members, bytes }) in load.batches.iter().enumerate() {
                let outcome = match &answer {
                    Ok(Reply::Put(outcomes)) => outcomes.get(at).ok_or(&Refusal::Lost),
                    Ok(_) => Err(&Refusal::Lost),
                    Err(refusal) => Err(refusal),
                };
                end += bytes as usize;
                self.queue[self.answered + request].1.note(
                    &self.routes.stream,
                    &load,
                    members,
                    end - bytes as usize..end,
                    outcome,
                );
            }
        };
        wave.collect(self.deadline, note).await;
        self.answered += wave.requests;
        self.waves.pop_front();
    }

    /// Waits for the answers to the oldest request. It is cancel-safe.
    pub async fn collect_oldest(&mut self) {
        if self.answered == 0 {
            self.collect_wave().await;
        }
    }

    /// Makes one attempt at the oldest request, and returns its results if they are final.
    pub async fn step(&mut self) -> Option<(T, Result<PutResults>)> {
        let (records, began) = self.queue.front().map(|(_, oldest)| (oldest.len(), oldest.began))?;
        let (tag, outcome) = self.attempt().await?;
        let operation = self.gateway.operation();
        self.routes.meters.put(operation, records, began.elapsed(), &outcome);
        // The reply is a success, so the client port does not see these.
        let mut failures = outcome.iter().flat_map(|results| &results.records).filter_map(|it| it.as_ref().err());
        if let Some(failure) = failures.find(|failure| failure.error.kind.is_fault()).filter(|_| records > 1) {
            self.gateway.shared.faults.note(self.gateway.request_id(), operation, &failure.error);
        }
        Some((tag, outcome))
    }

    async fn attempt(&mut self) -> Option<(T, Result<PutResults>)> {
        self.collect_oldest().await;
        if !self.queue.front()?.1.set_back.is_empty()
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
        let (tag, oldest) = self.queue.pop_front_if(|_| self.answered > 0)?;
        (self.sent, self.answered, self.queued_bytes) =
            (self.sent - 1, self.answered - 1, self.queued_bytes - oldest.bytes);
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
        while !self.waves.is_empty() {
            self.collect_wave().await;
        }
        let (style, routes) = (self.style, self.routes.clone());
        let Some((_, oldest)) = self.queue.front_mut() else { return Ok(()) };
        let (mut throttled_for, mut only_throttled, mut needs_routes) = (None, true, false);
        oldest.count_throttled(|shard, records| routes.meters.writes_throttled(shard, records));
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
        if oldest.set_back.is_empty() {
            return Ok(());
        }
        // A new chain must not take later requests past records that were given up.
        if oldest.has_failed() {
            self.window = 1;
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
        if needs_routes {
            self.refresh_routes().await?;
        }
        self.queue.iter_mut().for_each(|(_, pending)| pending.rewind());
        (self.sent, self.answered, self.chain) = (0, 0, fastrand::u64(..));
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
        self.backoff.wait(&self.gateway.shared.cluster, self.deadline - LAST_ATTEMPT).await
    }

    async fn refresh_routes(&mut self) -> Result<()> {
        // The shards may well have leaders again before the catalogue has.
        let soon = (self.deadline - LAST_ATTEMPT).min(Instant::now() + Duration::from_millis(500));
        let name = &self.routes.stream.name;
        let routes = match timeout_at(soon, self.gateway.current_routes(Right::Write, name, self.deadline)).await {
            Ok(Ok(routes)) if !Arc::ptr_eq(&routes, &self.routes) => routes,
            Ok(Err(error)) if !error.kind.is_transient() => return Err(error),
            _ => return Ok(()),
        };
        let has_written = self.has_written || self.queue.iter().any(|(_, pending)| pending.has_written());
        if routes.stream.id != self.routes.stream.id && has_written {
            return Err(Error::stream_not_found(name));
        }
        if let Some((_, oldest)) = self.queue.front().filter(|(_, oldest)| !oldest.has_written()) {
            oldest.needs.check(&routes.stream)?;
        }
        self.routes = routes;
        Ok(())
    }
}

/// A shard that has just refused a record will refuse one as large until the time it named.
fn known_throttled(routes: &Routes, load: &Load) -> Option<Rejection> {
    routes.stream.rate_limits()?;
    let (until, next_record_bytes) = *routes.throttled.lock().get(&load.group)?;
    let retry_after = until.checked_duration_since(Instant::now()).filter(|wait| !wait.is_zero())?;
    let first = Records(&load.records).next()?;
    (first.size() >= next_record_bytes as usize).then_some(Rejection::Throttled { retry_after, next_record_bytes })
}
