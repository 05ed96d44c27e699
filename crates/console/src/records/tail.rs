//! The live tail. A person can follow only a few records a second, so a busy stream is sampled.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::StreamExt;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::{OwnedSemaphorePermit, mpsc};
use tokio::time::{Instant, sleep_until, timeout_at};
use tristream_gateway::{Event, Gateway, SubscribeRequest};
use tristream_model::{Error, Result, ShardId, Start};

use super::MAX_CONFIRMED_SHARDS;
use super::row::{PREVIEW_BYTES, rows};
use crate::calls::Call;
use crate::reply::{Answer, failure};

const TICK: Duration = Duration::from_millis(250);
/// An empty line this often lets the page tell a quiet stream from a dead connection.
const HEARTBEAT: Duration = Duration::from_secs(5);
const SHOWN_PER_TICK: usize = 50;
/// Beyond either, the tail lets go of the stream, rests, and takes it up again at its tip.
const READ_PER_TICK: usize = 2_000;
const BYTES_PER_TICK: usize = 4 << 20;
const REST: Duration = Duration::from_secs(2);

#[derive(Deserialize)]
pub struct Follow {
    stream: String,
    shard: Option<ShardId>,
}

struct Tail {
    gateway: Gateway,
    request: Follow,
    state: State,
    _place: OwnedSemaphorePermit,
}

enum State {
    Following(mpsc::Receiver<Result<Event>>),
    Resting { until: Instant },
    Ended,
}

pub async fn tail(Call { gateway, door, .. }: Call<'_>, request: Follow) -> Result<Answer> {
    let place = door.tails.clone().try_acquire_owned();
    let _place = place.map_err(|_| Error::unavailable("this gateway has all the live tails that it allows"))?;
    let state = request.subscribe(&gateway).await?;
    let lines = futures::stream::unfold(Tail { gateway, request, state, _place }, async |mut tail| {
        let line = tail.next_line().await.unwrap_or_else(|error| {
            tail.state = State::Ended;
            Some(failure(&error))
        });
        Some((line?, tail))
    });
    Ok(Answer::Lines(futures::stream::iter([json!({ "rows": [] })]).chain(lines).boxed()))
}

impl Follow {
    async fn subscribe(&self, gateway: &Gateway) -> Result<State> {
        let (stream, shard) = (self.stream.clone(), self.shard);
        let shards = gateway.describe_stream(&stream).await?.open_shards().count();
        let is_wide = shard.is_none() && shards > MAX_CONFIRMED_SHARDS;
        let start = if is_wide { Start::Time(gateway.now_ms()) } else { Start::Latest };
        let request = SubscribeRequest { stream, shard, start, resume: Vec::new(), stop_at_tip: false };
        gateway.subscribe(request).await.map(State::Following)
    }
}

impl Tail {
    async fn next_line(&mut self) -> Result<Option<Value>> {
        if let State::Resting { until } = self.state {
            sleep_until(until).await;
            self.state = self.request.subscribe(&self.gateway).await?;
        }
        let State::Following(events) = &mut self.state else { return Ok(None) };
        let (mut newest, mut read, mut bytes) = (BTreeMap::new(), 0, 0);
        let mut until = Instant::now() + HEARTBEAT;
        while Instant::now() < until
            && let Ok(event) = timeout_at(until, events.recv()).await
        {
            let Some(event) = event else {
                self.state = State::Ended;
                break;
            };
            let Event::Page(page) = event? else { continue };
            for row in rows(&page).take(READ_PER_TICK) {
                newest.insert(row.place, row);
                read += 1;
                if newest.len() > SHOWN_PER_TICK {
                    newest.pop_first();
                }
            }
            bytes += page.encoded_bytes();
            if read >= READ_PER_TICK || bytes >= BYTES_PER_TICK {
                self.state = State::Resting { until: Instant::now() + REST };
                break;
            }
            if read > 0 {
                until = until.min(Instant::now() + TICK);
            }
        }
        Ok(Some(json!({
            "rows": newest.values().map(|row| row.show(PREVIEW_BYTES)).collect::<Value>(),
            "sampled": read > newest.len() || matches!(self.state, State::Resting { .. }),
            "ended": matches!(self.state, State::Ended),
        })))
    }
}
