//! Calls that manage streams and shards.

use std::time::Duration;

use tonic::{Response, Status};
use tristream_model::hash::{HashRange, parse_hash_key};
use tristream_model::{Error, ErrorKind, Result, ShardId};
use tristream_proto::v1::{self, Shard, Stream, StreamMode, StreamStatus};

use crate::Client;
use crate::gateways::{Effect, Stub};

const ACTIVE_POLL: Duration = Duration::from_millis(100);

impl Client {
    /// The stream takes writes as soon as this returns.
    pub async fn create_stream(&self, request: v1::CreateStreamRequest) -> Result<Stream> {
        // Only a stream that was not there before can be the work of an attempt whose reply was lost.
        let earlier = self.find_stream(&request.name).await?.map(|stream| stream.id);
        let created = || async {
            let stream = self.find_stream(&request.name).await?;
            Ok(stream.filter(|stream| Some(stream.id) != earlier && fulfils(stream, &request)))
        };
        self.change(request.clone(), |mut stub, request| async move { stub.create_stream(request).await }, created)
            .await
    }

    pub async fn describe_stream(&self, name: &str) -> Result<Stream> {
        self.describe(name, false).await
    }

    /// Also asks the shards for their busiest keys.
    pub async fn describe_stream_with_hot_keys(&self, name: &str) -> Result<Stream> {
        self.describe(name, true).await
    }

    /// Every stream, by name.
    pub async fn list_streams(&self) -> Result<Vec<Stream>> {
        let mut streams = Vec::<Stream>::new();
        loop {
            let after = streams.last().map(|stream| stream.name.clone()).unwrap_or_default();
            let request = v1::ListStreamsRequest { after, limit: 0 };
            let page = self
                .call(Effect::Reads, request, |mut stub, request| async move { stub.list_streams(request).await })
                .await?;
            streams.extend(page.streams);
            if !page.more {
                return Ok(streams);
            }
        }
    }

    /// What every stream has used over the `last` hours or days, by name.
    pub async fn usage(&self, last: Duration) -> Result<Vec<v1::StreamUsage>> {
        let mut all = Vec::<v1::StreamUsage>::new();
        loop {
            let after = all.last().and_then(|usage| Some(usage.stream.as_ref()?.name.clone())).unwrap_or_default();
            let request = v1::GetUsageRequest { after, last_seconds: last.as_secs().max(1) };
            let page = self
                .call(Effect::Reads, request, |mut stub, request| async move { stub.get_usage(request).await })
                .await?;
            all.extend(page.streams);
            if !page.more {
                return Ok(all);
            }
        }
    }

    /// Changes the fields that are set, all or none.
    pub async fn update_stream(&self, request: v1::UpdateStreamRequest) -> Result<Stream> {
        self.call(Effect::Writes, request, |mut stub, request| async move { stub.update_stream(request).await }).await
    }

    /// Returns once the name is free again.
    pub async fn delete_stream(&self, name: &str) -> Result<()> {
        let doomed = self.describe_stream(name).await?.id;
        let gone = || async {
            let remains = self.find_stream(name).await?.is_some_and(|stream| stream.id == doomed);
            Ok((!remains).then_some(v1::DeleteStreamResponse {}))
        };
        let request = v1::DeleteStreamRequest { name: name.to_owned() };
        self.change(request, |mut stub, request| async move { stub.delete_stream(request).await }, gone).await?;
        Ok(())
    }

    /// The open shards, and the closed ones that have not expired, by id.
    pub async fn list_shards(&self, stream: &str) -> Result<Vec<Shard>> {
        self.shards(stream, false).await
    }

    pub async fn list_open_shards(&self, stream: &str) -> Result<Vec<Shard>> {
        self.shards(stream, true).await
    }

    /// Splits a shard so that the upper child begins at `at`, or in the middle.
    pub async fn split_shard(&self, stream: &str, shard: ShardId, at: Option<u128>) -> Result<Stream> {
        let at_hash_key = at.map(|at| at.to_string()).unwrap_or_default();
        let request = v1::SplitShardRequest { stream: stream.to_owned(), shard_id: shard.to_string(), at_hash_key };
        let split = || self.stream_if(stream, move |shards| was_split(shards, shard, at));
        self.change(request, |mut stub, request| async move { stub.split_shard(request).await }, split).await
    }

    pub async fn merge_shards(&self, stream: &str, shard: ShardId, adjacent: ShardId) -> Result<Stream> {
        let (shard_id, adjacent_shard_id) = (shard.to_string(), adjacent.to_string());
        let request = v1::MergeShardsRequest { stream: stream.to_owned(), shard_id, adjacent_shard_id };
        let merged = || {
            self.stream_if(stream, move |shards| {
                shard != adjacent && children(shards, shard).any(|child| names_parent(child, adjacent))
            })
        };
        self.change(request, |mut stub, request| async move { stub.merge_shards(request).await }, merged).await
    }

    /// Reshards into `shards` even ranges. A large change may still be under way when this returns.
    pub async fn set_shard_count(&self, stream: &str, shards: u32) -> Result<Stream> {
        let request = v1::SetShardCountRequest { stream: stream.to_owned(), shards };
        // Asking again for a count that has been reached changes nothing.
        let never = || async { Ok(None) };
        self.change(request, |mut stub, request| async move { stub.set_shard_count(request).await }, never).await
    }

    /// Waits for as long as the stream is being resharded.
    pub async fn wait_until_active(&self, name: &str) -> Result<Stream> {
        loop {
            let stream = self.describe_stream(name).await?;
            if stream.status() == StreamStatus::Active {
                return Ok(stream);
            }
            tokio::time::sleep(ACTIVE_POLL).await;
        }
    }

    async fn describe(&self, name: &str, with_hot_keys: bool) -> Result<Stream> {
        let request = v1::DescribeStreamRequest { name: name.to_owned(), with_hot_keys };
        self.call(Effect::Reads, request, |mut stub, request| async move { stub.describe_stream(request).await }).await
    }

    async fn find_stream(&self, name: &str) -> Result<Option<Stream>> {
        match self.describe_stream(name).await {
            Err(error) if error.kind == ErrorKind::NotFound => Ok(None),
            found => found.map(Some),
        }
    }

    async fn shards(&self, stream: &str, open_only: bool) -> Result<Vec<Shard>> {
        let mut shards = Vec::<Shard>::new();
        loop {
            let after = shards.last().map(|shard| shard.id.clone()).unwrap_or_default();
            let request = v1::ListShardsRequest { stream: stream.to_owned(), after, limit: 0, open_only };
            let page = self
                .call(Effect::Reads, request, |mut stub, request| async move { stub.list_shards(request).await })
                .await?;
            shards.extend(page.shards);
            if !page.more {
                return Ok(shards);
            }
        }
    }

    async fn stream_if(&self, name: &str, holds: impl Fn(&[Shard]) -> bool) -> Result<Option<Stream>> {
        if holds(&self.list_shards(name).await?) { self.find_stream(name).await } else { Ok(None) }
    }

    /// Makes a call that fails when repeated. Once a reply has been lost, `done` looks for the
    /// call's effect, before each new attempt and before a refusal is believed.
    pub(crate) async fn change<R: Clone, T, F, D>(
        &self,
        request: R,
        call: fn(Stub, R) -> F,
        done: impl Fn() -> D,
    ) -> Result<T>
    where
        F: Future<Output = Result<Response<T>, Status>>,
        D: Future<Output = Result<Option<T>>>,
    {
        let mut retry = self.retry();
        loop {
            let mut error = match self.attempt(Effect::Writes, |stub| call(stub, request.clone())).await {
                Ok(reply) => return Ok(reply),
                Err(error) => error,
            };
            if retry.is_uncertain() && error.kind == ErrorKind::Conflict {
                // The change in the way may be this very one.
                error.kind = ErrorKind::Unavailable;
            }
            let next = retry.wait(error).await;
            let out_of_patience = next.as_ref().is_err_and(|error| error.kind.is_transient());
            if retry.is_uncertain()
                && !out_of_patience
                && let Some(reply) = done().await.map_err(still_unknown)?
            {
                return Ok(reply);
            }
            next?;
        }
    }
}

fn still_unknown(error: Error) -> Error {
    if error.kind.is_transient() { Error { kind: ErrorKind::OutcomeUnknown, ..error } } else { error }
}

fn fulfils(stream: &Stream, request: &v1::CreateStreamRequest) -> bool {
    (request.mode() == StreamMode::Unspecified || request.mode == stream.mode)
        && request.shards.is_none_or(|shards| shards == stream.open_shards)
        && request.retention_seconds.is_none_or(|seconds| seconds == stream.retention_seconds)
        && request.max_record_bytes.is_none_or(|bytes| bytes == stream.max_record_bytes)
        && request.limit_scale.is_none_or(|scale| scale == stream.limit_scale)
        && request.tags == stream.tags
        && request.encrypted == stream.encrypted
}

fn names_parent(shard: &Shard, parent: ShardId) -> bool {
    shard.parent_ids.iter().any(|id| id.parse() == Ok(parent))
}

fn children(shards: &[Shard], parent: ShardId) -> impl Iterator<Item = &Shard> {
    shards.iter().filter(move |shard| names_parent(shard, parent))
}

fn was_split(shards: &[Shard], parent: ShardId, at: Option<u128>) -> bool {
    let [lower, upper] = children(shards, parent).collect::<Vec<_>>()[..] else { return false };
    let keys = [&lower.first_hash_key, &upper.first_hash_key, &upper.last_hash_key].map(|key| parse_hash_key(key));
    let [Ok(first), Ok(border), Ok(last)] = keys else { return false };
    first <= last && border == at.unwrap_or_else(|| HashRange { first, last }.middle())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_split_at_another_point_is_not_taken_for_our_own() {
        let child = |first: u128, last: u128| Shard {
            first_hash_key: first.to_string(),
            last_hash_key: last.to_string(),
            parent_ids: vec![ShardId(3).to_string()],
            ..Shard::default()
        };
        let shards = [child(0, 49), child(50, 99)];
        assert!(was_split(&shards, ShardId(3), None) && was_split(&shards, ShardId(3), Some(50)));
        assert!(!was_split(&shards, ShardId(3), Some(7)));
        assert!(!was_split(&shards, ShardId(2), None));
        assert!(!was_split(&shards[..1], ShardId(3), None));
    }
}
