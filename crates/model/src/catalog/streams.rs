//! Creating, changing and deleting streams.

use std::sync::Arc;

use super::{Catalog, Cluster, ConsumerChange, Context, NewStream, StreamChange, StreamCommand, TagChange};
use crate::hash::HashRange;
use crate::limits::{self, check_name, check_range};
use crate::scaling::shards_for_throughput;
use crate::stream::{Consumer, Mode, ShardState, Stream, Tags};
use crate::{Error, ErrorKind, Result, ShardId};

/// A stream in the course of a command. It replaces the stored one only if the command succeeds.
pub(super) struct Draft<'a> {
    pub stream: Stream,
    pub cluster: &'a Cluster,
    pub last_group: u64,
    pub context: Context,
    /// The open shards that other streams have, or are on their way to.
    pub shards_elsewhere: u64,
}

impl Catalog {
    pub(super) fn create_stream(&mut self, new: NewStream, context: Context) -> Result<()> {
        let NewStream { name, shards, mut settings } = new;
        check_name("stream", &name)?;
        if let Some(existing) = self.streams.get(name.as_str()) {
            let state = if existing.deleting { "is still being deleted" } else { "already exists" };
            return Err(Error::new(ErrorKind::AlreadyExists, format!("stream {name} {state}")));
        }
        let mode = settings.mode.take().unwrap_or(if shards.is_some() { Mode::Provisioned } else { Mode::OnDemand });
        let min_shards = shards.unwrap_or(limits::DEFAULT_SHARDS);
        let mut draft = self.draft(
            Stream {
                name,
                // Led by the time, so that even a cluster made anew does not repeat sequence numbers.
                id: (self.cluster.last_stream_id + 1).max(context.now_ms * 1000),
                revision: 0,
                created_ms: context.now_ms,
                deleting: false,
                mode,
                retention_seconds: limits::DEFAULT_RETENTION_SECONDS,
                expired_before_ms: 0,
                max_record_bytes: *limits::RECORD_BYTES.start(),
                limit_scale: 1.0,
                min_shards,
                warm_throughput_mib: None,
                spread_records: false,
                shard_metrics: Default::default(),
                encryption_key: None,
                data_key: None,
                policy: None,
                tags: Tags::new(),
                consumers: Default::default(),
                shards: Vec::new(),
                next_shard: ShardId(0),
                target_shards: None,
            },
            context,
        );
        draft.check_shard_count(min_shards)?;
        draft.change(settings)?;
        let count = min_shards.max(draft.warm_shards());
        draft.check_shard_count(count)?;
        HashRange::even(count).for_each(|range| draft.add_shard(range, Vec::new(), ShardState::Open));
        let Draft { stream, last_group, .. } = draft;
        self.cluster.last_stream_id = stream.id;
        self.store(stream, last_group);
        Ok(())
    }

    pub(super) fn change_stream(
        &mut self,
        name: &str,
        id: Option<u64>,
        command: StreamCommand,
        context: Context,
    ) -> Result<()> {
        let stream = self.stream(name)?;
        if id.is_some_and(|id| id != stream.id) {
            return Err(Error::stream_not_found(name));
        }
        let mut draft = self.draft(Stream::clone(stream), context);
        match command {
            StreamCommand::Remove if stream.deleting => {
                self.streams.remove(name);
                return Ok(());
            }
            StreamCommand::Delete { with_consumers } => draft.delete(with_consumers)?,
            _ if stream.deleting => return Err(conflict(format!("stream {name} is being deleted"))),
            StreamCommand::Remove => return Err(conflict(format!("stream {name} was not deleted"))),
            StreamCommand::Change(change) => {
                let warms = change.warm_throughput_mib.is_some();
                draft.change(change)?;
                if warms && draft.warm_shards() as usize > draft.stream.open_shards().count() {
                    draft.set_shard_count(draft.warm_shards())?;
                }
            }
            StreamCommand::Reshard(steps) => draft.reshard(&steps)?,
            StreamCommand::SetShardCount(count) => {
                draft.set_shard_count(count)?;
                draft.stream.min_shards = count;
            }
            StreamCommand::RegisterConsumer { name, tags } => draft.register_consumer(name, tags)?,
            StreamCommand::Consumer { name, created_ms, change } => draft.change_consumer(&name, created_ms, change)?,
            StreamCommand::FinishRound(closed) => draft.finish_round(&closed)?,
            StreamCommand::ExpireShards { now_ms } => draft.expire_shards(now_ms),
        }
        let Draft { stream, last_group, .. } = draft;
        self.store(stream, last_group);
        Ok(())
    }

    fn draft(&self, stream: Stream, context: Context) -> Draft<'_> {
        let others = self.streams.values().filter(|other| other.id != stream.id);
        let claimed = |other: &Arc<Stream>| {
            let rising =
                other.shards.iter().filter(|shard| matches!(shard.state, ShardState::Open | ShardState::Pending));
            (rising.count() as u64).max(other.target_shards.unwrap_or(0).into())
        };
        let shards_elsewhere = others.map(claimed).sum();
        Draft { stream, cluster: &self.cluster, last_group: self.cluster.last_group, context, shards_elsewhere }
    }

    fn store(&mut self, mut stream: Stream, last_group: u64) {
        stream.revision = self.revision;
        self.cluster.last_group = last_group;
        self.board.follow(&stream);
        self.streams.insert(stream.name.as_str().into(), Arc::new(stream));
    }
}

impl Draft<'_> {
    fn warm_shards(&self) -> u32 {
        self.stream.warm_throughput_mib.map_or(0, shards_for_throughput)
    }

    fn change(&mut self, change: StreamChange) -> Result<()> {
        let stream = &mut self.stream;
        if let Some(mode) = change.mode.filter(|mode| *mode != stream.mode) {
            stream.mode = mode;
            stream.min_shards = stream.open_shards().count() as u32;
            stream.warm_throughput_mib = None;
        }
        if let Some(seconds) = change.retention_seconds {
            stream.expired_before_ms = stream.horizon_ms(self.context.now_ms);
            stream.retention_seconds = check_range("retention in seconds", seconds, limits::RETENTION_SECONDS)?;
        }
        if let Some(bytes) = change.max_record_bytes {
            stream.max_record_bytes = check_range("the record size limit in bytes", bytes, limits::RECORD_BYTES)?;
        }
        if let Some(scale) = change.limit_scale {
            stream.limit_scale = check_range("the limit scale", scale, limits::LIMIT_SCALE)?;
        }
        stream.warm_throughput_mib = change.warm_throughput_mib.or(stream.warm_throughput_mib);
        stream.spread_records = change.spread_records.unwrap_or(stream.spread_records);
        if stream.mode == Mode::Provisioned && (stream.spread_records || stream.warm_throughput_mib.is_some()) {
            return Err(Error::invalid("warm throughput and automatic record distribution need an on-demand stream"));
        }
        stream.shard_metrics.extend(change.enable_shard_metrics);
        stream.shard_metrics.retain(|name| !change.disable_shard_metrics.contains(name));
        if let Some(key) = change.encryption_key {
            if let Some(name) = &key {
                check_range("the length of the key's name", name.chars().count(), 1..=limits::MAX_KEY_NAME_CHARS)?;
                stream.data_key = stream.data_key.take().or(change.data_key);
            }
            stream.encryption_key = key;
        }
        if let Some(policy) = change.policy {
            stream.policy = policy;
        }
        change_tags(&mut stream.tags, change.tags)
    }

    fn delete(&mut self, with_consumers: bool) -> Result<()> {
        let Stream { name, consumers, deleting, .. } = &mut self.stream;
        if !with_consumers && !consumers.is_empty() {
            return Err(conflict(format!("stream {name} still has {} registered consumers", consumers.len())));
        }
        consumers.clear();
        *deleting = true;
        Ok(())
    }

    fn register_consumer(&mut self, name: String, tags: Tags) -> Result<()> {
        check_name("consumer", &name)?;
        limits::check_tags(&tags)?;
        let Stream { name: stream, consumers, .. } = &mut self.stream;
        if consumers.contains_key(&name) {
            return Err(Error::new(ErrorKind::AlreadyExists, format!("stream {stream} already has a consumer {name}")));
        }
        if consumers.len() >= limits::MAX_CONSUMERS_PER_STREAM {
            let message = format!("stream {stream} has reached the limit of {} consumers", consumers.len());
            return Err(Error::new(ErrorKind::LimitExceeded, message));
        }
        consumers.insert(name, Consumer { created_ms: self.context.now_ms, tags, policy: None });
        Ok(())
    }

    fn change_consumer(&mut self, name: &str, created_ms: Option<u64>, change: ConsumerChange) -> Result<()> {
        let Stream { name: stream, consumers, .. } = &mut self.stream;
        let consumer = consumers
            .get_mut(name)
            .filter(|consumer| created_ms.is_none_or(|ms| ms == consumer.created_ms))
            .ok_or_else(|| Error::new(ErrorKind::NotFound, format!("stream {stream} has no consumer {name}")))?;
        match change {
            ConsumerChange::Deregister => drop(consumers.remove(name)),
            ConsumerChange::Tags(change) => change_tags(&mut consumer.tags, change)?,
            ConsumerChange::Policy(policy) => consumer.policy = policy,
        }
        Ok(())
    }
}

fn change_tags(tags: &mut Tags, change: TagChange) -> Result<()> {
    tags.retain(|key, _| !change.remove.contains(key));
    tags.extend(change.set);
    limits::check_tags(tags)
}

pub(super) fn conflict(message: String) -> Error {
    Error::new(ErrorKind::Conflict, message)
}
