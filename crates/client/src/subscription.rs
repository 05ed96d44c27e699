//! Push reads that resume by themselves.

use std::collections::BTreeMap;
use std::time::Duration;

use tonic::{Status, Streaming};
use tristream_model::{Error, Result, SequenceNumber, ShardId, Start};
use tristream_proto::v1::{Page, SubscribeRequest, SubscribeResponse};

use crate::Client;
use crate::client::within;
use crate::gateways::{Effect, Turn};
use crate::positions::Positions;
use crate::records::encode_start;
use crate::retry::Retry;

/// Even idle shards send a page every few seconds, so a call that is silent for this long is stuck.
const LONGEST_SILENCE: Duration = Duration::from_secs(30);

#[derive(Debug, Clone)]
pub struct SubscribeOptions {
    /// One shard only. Otherwise the whole stream, with parents before children.
    pub shard: Option<ShardId>,
    /// A sequence number needs `shard`.
    pub start: Start,
    /// End at what the stream holds, and do not wait for more.
    pub stop_at_tip: bool,
    /// The [`Subscription::positions`] of an earlier subscription with the same options.
    pub resume: Vec<SequenceNumber>,
}

impl Default for SubscribeOptions {
    fn default() -> Self {
        Self { shard: None, start: Start::Oldest, stop_at_tip: false, resume: Vec::new() }
    }
}

/// Pages of records, with no gap and no repeat across broken connections and resharding.
#[derive(Debug)]
pub struct Subscription {
    client: Client,
    request: SubscribeRequest,
    positions: Positions,
    /// Only the shards that are behind.
    lags_ms: BTreeMap<ShardId, u64>,
    skipped_expired: bool,
    call: Option<(Turn, Streaming<SubscribeResponse>)>,
    retry: Retry,
    finished: bool,
}

impl Client {
    /// With [`Start::Latest`], the subscription gets every record stored after this returns.
    pub async fn subscribe(&self, stream: &str, options: SubscribeOptions) -> Result<Subscription> {
        let mut subscription = Subscription {
            client: self.clone(),
            request: SubscribeRequest {
                stream: stream.to_owned(),
                shard_id: options.shard.map(|shard| shard.to_string()).unwrap_or_default(),
                start: Some(encode_start(options.start)),
                resume: Vec::new(),
                stop_at_tip: options.stop_at_tip,
            },
            positions: Positions::default(),
            lags_ms: BTreeMap::new(),
            skipped_expired: false,
            call: None,
            retry: self.retry(),
            finished: false,
        };
        options.resume.into_iter().for_each(|position| subscription.positions.begin(position));
        while subscription.call.is_none() {
            subscription.step().await?;
        }
        Ok(subscription)
    }
}

impl Subscription {
    /// The next page, which may be empty. `None` comes at the tip with `stop_at_tip`, and at the
    /// end of a single closed shard. It is safe to cancel.
    pub async fn next(&mut self) -> Result<Option<Page>> {
        while !self.finished {
            if let Some(page) = self.step().await? {
                return Ok(Some(page));
            }
        }
        Ok(None)
    }

    /// Where to resume after the pages returned so far.
    pub fn positions(&self) -> Vec<SequenceNumber> {
        self.positions.iter().collect()
    }

    /// How far the furthest-behind shard was from its tip, at its latest page.
    pub fn lag(&self) -> Duration {
        Duration::from_millis(self.lags_ms.values().copied().max().unwrap_or(0))
    }

    /// Whether any records have expired before they could be read.
    pub fn skipped_expired(&self) -> bool {
        self.skipped_expired
    }

    /// Opens a call or takes one response, and pauses if that fails.
    async fn step(&mut self) -> Result<Option<Page>> {
        let turn = self.call.as_ref().map_or_else(|| self.client.gateways.turn(), |(turn, _)| *turn);
        let error = match within(LONGEST_SILENCE, self.receive(turn)).await {
            Ok(Some(response)) => return self.take(response),
            Ok(None) if self.request.stop_at_tip => {
                self.finished = true;
                return Ok(None);
            }
            Ok(None) => Error::unavailable("the gateway ended the subscription"),
            Err(status) => self.client.gateways.get(turn).error(&status, Effect::Reads),
        };
        self.call = None;
        self.client.gateways.note_failure(turn, &error);
        self.retry.wait(error).await.map(|()| None)
    }

    async fn receive(&mut self, turn: Turn) -> Result<Option<SubscribeResponse>, Status> {
        let cut_off = || Status::unavailable("the subscription was cut off");
        if let Some((_, responses)) = &mut self.call {
            return match responses.message().await? {
                // A call that was reset can look like one that ended, but has no trailers.
                None => responses.trailers().await?.map(|_| None).ok_or_else(cut_off),
                response => Ok(response),
            };
        }
        let resume = self.positions.iter().map(|position| position.to_string()).collect();
        let request = SubscribeRequest { resume, ..self.request.clone() };
        let mut responses = self.client.gateways.get(turn).dedicated().subscribe(request).await?.into_inner();
        let first = responses.message().await?.ok_or_else(cut_off)?;
        self.call = Some((turn, responses));
        Ok(Some(first))
    }

    fn take(&mut self, response: SubscribeResponse) -> Result<Option<Page>> {
        for position in response.start_positions {
            self.positions.begin(position.parse()?);
        }
        let Some(page) = response.page else { return Ok(None) };
        let shard = self.positions.advance(&page)?;
        if page.lag_ms == 0 || page.shard_ended {
            self.lags_ms.remove(&shard);
        } else {
            self.lags_ms.insert(shard, page.lag_ms);
        }
        self.skipped_expired |= page.skipped_expired;
        self.finished = page.shard_ended && !self.request.shard_id.is_empty();
        self.retry.reset();
        Ok(Some(page))
    }
}
