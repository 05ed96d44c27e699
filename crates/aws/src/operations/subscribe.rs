//! SubscribeToShard: the gateway's pages of one shard, as an event stream.

use std::time::Duration;

use bytes::Bytes;
use http_body::Frame;
use serde::Deserialize;
use tokio::sync::mpsc;
use tokio::time::{Instant, timeout, timeout_at};
use tristream_gateway::{Event, Page, SubscribeRequest};
use tristream_metrics::{Meter, Metric};
use tristream_model::{SequenceNumber, Start};

use super::read::{StartingPosition, locate};
use super::{consumers, shapes};
use crate::address::Address;
use crate::call::Call;
use crate::check;
use crate::error::{ApiError, Code, Result};
use crate::reply::{EventFrame, Reply};
use crate::subscriptions::{Hold, PROTECTED_FOR, Slot};
use crate::wire::{Encoding, Object, events};

/// The client then subscribes again.
const LIFETIME: Duration = Duration::from_secs(300);
/// AWS promises an event every 5 seconds, and Java's SDK gives up after 10.
const LONGEST_SILENCE: Duration = Duration::from_millis(4_500);
const EVENT: &str = "SubscribeToShardEvent";

pub(super) async fn subscribe_to_shard(call: &Call<'_>) -> Result<Reply> {
    #[derive(Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct Input {
        shard_id: Option<String>,
        starting_position: Option<Object<StartingPosition>>,
        dry_run: Option<bool>,
    }
    let (input, address): (Input, Address) = (call.input()?, call.input()?);
    check::required("consumerARN", address.consumer_arn.as_ref())?;
    let Object(position) = check::required("startingPosition", input.starting_position)?;
    let shard = check::shard("shardId", input.shard_id.as_deref())?;
    let start = position.start("startingPosition.type", "startingPosition.sequenceNumber")?;
    let (name, consumer) = address.consumer()?;
    let gateway = call.gateway_for(Some(consumer));
    let stream = gateway.describe_stream(call.about(name)).await?;
    let consumer_created_ms = consumers::find(&stream, consumer)?.created_ms;
    let meter = gateway.consumer_meter(&stream, consumer.name);
    let note = |subscribed: bool, refused: bool| {
        meter.record(&[(Metric::Subscribed, subscribed.into()), (Metric::SubscriptionsRefused, refused.into())]);
    };
    let first = locate(&gateway, name, shard, start).await.inspect_err(|_| note(false, false))?;
    if input.dry_run == Some(true) {
        return Err(ApiError::dry_run());
    }

    // A start time stays in force, because records may yet arrive before it.
    let start = if let Start::Time(_) = start { start } else { Start::Oldest };
    let resume = vec![first.continuation];
    let request = SubscribeRequest { stream: name.into(), shard: Some(shard), start, resume, stop_at_tip: false };
    let pages = gateway.subscribe(request).await.inspect_err(|_| note(false, false))?;
    let slot = Slot { stream_id: stream.id, consumer: consumer.name.into(), consumer_created_ms, shard };
    let hold = call.door.subscriptions.claim(slot, Instant::now()).ok_or_else(|| {
        note(false, true);
        let message = format!("Consumer {} subscribed to {shard} less than {PROTECTED_FOR:?} ago.", consumer.name);
        ApiError::new(Code::ResourceInUse, message)
    })?;
    note(true, false);

    let (frames, body) = mpsc::channel(1);
    let (continuation, lag_ms) = (first.continuation, first.lag_ms);
    let relay = Relay { encoding: call.encoding, pages, hold, meter, continuation, lag_ms, heard_at: Instant::now() };
    tokio::spawn(timeout(LIFETIME, relay.run(frames)));
    Ok(Reply::Events(body))
}

struct Relay {
    encoding: Encoding,
    pages: mpsc::Receiver<tristream_model::Result<Event>>,
    hold: Hold,
    meter: Meter,
    /// These three are as of the last page.
    continuation: SequenceNumber,
    lag_ms: u64,
    heard_at: Instant,
}

impl Relay {
    /// Frames are queued whole, so the stream ends cleanly wherever this is dropped.
    async fn run(mut self, frames: mpsc::Sender<EventFrame>) {
        let taken_over = self.hold.taken_over.clone();
        // botocore waits for this event, and fails on any other.
        let mut next = Ok((events::event(self.encoding, "initial-response", 0, |_| {}), false));
        loop {
            self.meter.record(&[(Metric::Success, next.is_ok().into())]);
            let (frame, is_last) = next.unwrap_or_else(|error| (events::exception(self.encoding, &error), true));
            if frames.send(Ok(Frame::data(frame))).await.is_err() || is_last {
                return;
            }
            next = tokio::select! {
                biased;
                () = frames.closed() => return,
                () = taken_over.cancelled() => {
                    Err(ApiError::new(Code::ResourceInUse, "A later subscription to this shard has taken over."))
                }
                next = self.next_frame() => next,
            };
        }
    }

    /// Also says whether the shard has ended.
    async fn next_frame(&mut self) -> Result<(Bytes, bool)> {
        let deadline = Instant::now() + LONGEST_SILENCE;
        loop {
            let Ok(event) = timeout_at(deadline, self.pages.recv()).await else {
                return Ok((self.keep_alive(), false));
            };
            let event = event.ok_or_else(|| ApiError::new(Code::InternalFailure, "The subscription broke off."))?;
            if let Event::Page(page) = event? {
                return Ok((self.frame_of(&page)?, page.ended));
            }
        }
    }

    fn frame_of(&mut self, page: &Page) -> Result<Bytes> {
        let Slot { consumer: name, consumer_created_ms, .. } = &self.hold.slot;
        if page.stream.consumers.get(name).is_none_or(|consumer| consumer.created_ms != *consumer_created_ms) {
            return Err(consumers::not_found(&page.stream, name));
        }
        (self.continuation, self.lag_ms, self.heard_at) = (page.continuation, page.lag_ms, Instant::now());
        let records = (Metric::Records, page.len() as u64);
        self.meter.record(&[(Metric::Bytes, page.bytes), records, (Metric::ReadLag, page.lag_ms)]);
        Ok(events::event(self.encoding, EVENT, shapes::page_bytes(self.encoding, page), |event| {
            shapes::write_page(event, page);
            // Its absence is how the KCL and Flink learn that the shard has ended.
            if !page.ended {
                event.member("ContinuationSequenceNumber").plain(page.continuation.to_string().as_bytes());
            }
        }))
    }

    /// For a wait through an election. Its lag is never 0, which would say "caught up".
    fn keep_alive(&self) -> Bytes {
        events::event(self.encoding, EVENT, 128, |event| {
            event.member("Records").list(|_| {});
            event.member("MillisBehindLatest").number(self.lag_ms + self.heard_at.elapsed().as_millis() as u64);
            event.member("ContinuationSequenceNumber").plain(self.continuation.to_string().as_bytes());
        })
    }
}
