//! Translates each gRPC call to the gateway's.

use std::sync::Arc;

use futures::StreamExt;
use futures::stream::BoxStream;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Status, Streaming};
use tristream_model::catalog::{NewStream, StreamChange, TagChange};
use tristream_model::hash::parse_hash_key;
use tristream_model::limits::{MAX_RECORDS_PER_READ, MIB};
use tristream_model::reshard::Step;
use tristream_model::stream::Stream;
use tristream_model::{Error, Result, ShardId};
use tristream_proto::status_from_error;
use tristream_proto::v1::{self, tristream_server::Tristream};

use super::{convert, request_error};
use crate::{Event, Gateway, ReadRequest, SubscribeRequest};

const MAX_LISTED_SHARDS: u32 = 10_000;

pub(super) struct Service(pub Gateway);

type Answer<T> = Result<Response<T>, Status>;

async fn answer<T>(work: impl Future<Output = Result<T>>) -> Answer<T> {
    work.await.map(Response::new).map_err(status_from_error)
}

/// Protobuf cannot tell an absent number from 0.
fn or_default(number: u32, default: u32) -> u32 {
    if number == 0 { default } else { number }
}

fn optional_shard(text: &str) -> Result<Option<ShardId>> {
    (!text.is_empty()).then(|| text.parse()).transpose()
}

impl Service {
    async fn when_resharded(&self, stream: Arc<Stream>) -> Result<v1::Stream> {
        Ok(convert::stream(&*self.0.await_resharding(stream, None).await?))
    }
}

#[tonic::async_trait]
impl Tristream for Service {
    async fn create_stream(&self, request: Request<v1::CreateStreamRequest>) -> Answer<v1::Stream> {
        let v1::CreateStreamRequest { name, shards, mode, retention_seconds, max_record_bytes, limit_scale, tags } =
            request.into_inner();
        answer(async {
            let (mode, tags) = (convert::mode(mode)?, TagChange { set: tags, remove: Vec::new() });
            let settings = StreamChange {
                mode,
                retention_seconds,
                max_record_bytes,
                limit_scale,
                tags,
                ..StreamChange::default()
            };
            Ok(convert::stream(&*self.0.create_stream(NewStream { name, shards, settings }).await?))
        })
        .await
    }

    async fn describe_stream(&self, request: Request<v1::DescribeStreamRequest>) -> Answer<v1::Stream> {
        let request = request.into_inner();
        answer(async {
            let stream = self.0.describe_stream(&request.name).await?;
            let hot_keys = if request.with_hot_keys { self.0.hot_keys(&stream).await? } else { Vec::new() };
            Ok(v1::Stream {
                hot_keys: hot_keys.into_iter().map(convert::hot_key).collect(),
                ..convert::stream(&stream)
            })
        })
        .await
    }

    async fn list_streams(&self, request: Request<v1::ListStreamsRequest>) -> Answer<v1::ListStreamsResponse> {
        let request = request.into_inner();
        answer(async {
            let (streams, more) = self.0.list_streams(&request.after, request.limit).await?;
            Ok(v1::ListStreamsResponse {
                streams: streams.iter().map(|stream| convert::stream(stream)).collect(),
                more,
            })
        })
        .await
    }

    async fn update_stream(&self, request: Request<v1::UpdateStreamRequest>) -> Answer<v1::Stream> {
        let v1::UpdateStreamRequest {
            name,
            mode,
            retention_seconds,
            max_record_bytes,
            limit_scale,
            set_tags,
            remove_tags,
        } = request.into_inner();
        answer(async {
            let (mode, tags) = (convert::mode(mode)?, TagChange { set: set_tags, remove: remove_tags });
            let change = StreamChange {
                mode,
                retention_seconds,
                max_record_bytes,
                limit_scale,
                tags,
                ..StreamChange::default()
            };
            Ok(convert::stream(&*self.0.update_stream(&name, change).await?))
        })
        .await
    }

    async fn delete_stream(&self, request: Request<v1::DeleteStreamRequest>) -> Answer<v1::DeleteStreamResponse> {
        answer(async {
            self.0.delete_stream(&request.get_ref().name, true).await.map(|()| v1::DeleteStreamResponse {})
        })
        .await
    }

    async fn list_shards(&self, request: Request<v1::ListShardsRequest>) -> Answer<v1::ListShardsResponse> {
        let request = request.into_inner();
        answer(async {
            let (after, stream) = (optional_shard(&request.after)?, self.0.describe_stream(&request.stream).await?);
            let mut listed = stream
                .visible_shards()
                .filter(|shard| Some(shard.id) > after && (shard.is_open() || !request.open_only));
            let limit = or_default(request.limit, MAX_LISTED_SHARDS).min(MAX_LISTED_SHARDS) as usize;
            let shards = listed.by_ref().take(limit).map(|shard| convert::shard(&stream, shard)).collect();
            Ok(v1::ListShardsResponse { shards, more: listed.next().is_some() })
        })
        .await
    }

    async fn split_shard(&self, request: Request<v1::SplitShardRequest>) -> Answer<v1::Stream> {
        let request = request.into_inner();
        answer(async {
            let shard = request.shard_id.parse()?;
            let at = match request.at_hash_key.as_str() {
                "" => self.0.describe_stream(&request.stream).await?.shard(shard)?.range.middle(),
                text => parse_hash_key(text)?,
            };
            self.when_resharded(self.0.reshard(&request.stream, Step::Split { shard, at }).await?).await
        })
        .await
    }

    async fn merge_shards(&self, request: Request<v1::MergeShardsRequest>) -> Answer<v1::Stream> {
        let request = request.into_inner();
        answer(async {
            let step = Step::Merge { shard: request.shard_id.parse()?, adjacent: request.adjacent_shard_id.parse()? };
            self.when_resharded(self.0.reshard(&request.stream, step).await?).await
        })
        .await
    }

    async fn set_shard_count(&self, request: Request<v1::SetShardCountRequest>) -> Answer<v1::Stream> {
        let request = request.into_inner();
        answer(async { self.when_resharded(self.0.set_shard_count(&request.stream, request.shards).await?).await })
            .await
    }

    async fn new_producer(&self, _: Request<v1::NewProducerRequest>) -> Answer<v1::NewProducerResponse> {
        let id = uuid::Builder::from_unix_timestamp_millis(self.0.now_ms(), &std::array::from_fn(|_| fastrand::u8(..)));
        Ok(Response::new(v1::NewProducerResponse { producer_id: id.into_uuid().to_string() }))
    }

    async fn put_record(&self, request: Request<v1::PutRecordRequest>) -> Answer<v1::PutResult> {
        let v1::PutRecordRequest { stream, record, producer } = request.into_inner();
        answer(async {
            let request = v1::PutRecordsRequest { stream, records: record.into_iter().collect(), producer };
            let results = self.0.put(convert::put_request(request)?).await?;
            if let Some(Err(failure)) = results.records.first() {
                return Err(failure.error.clone());
            }
            convert::put_results(&results).results.pop().ok_or_else(|| Error::invalid("the call has no record"))
        })
        .await
    }

    async fn put_records(&self, request: Request<v1::PutRecordsRequest>) -> Answer<v1::PutRecordsResponse> {
        answer(async { Ok(convert::put_results(&self.0.put(convert::put_request(request.into_inner())?).await?)) })
            .await
    }

    type PutStreamStream = BoxStream<'static, Result<v1::PutRecordsResponse, Status>>;

    async fn put_stream(&self, request: Request<Streaming<v1::PutRecordsRequest>>) -> Answer<Self::PutStreamStream> {
        let requests =
            request.into_inner().map(|request| convert::put_request(request.map_err(|status| request_error(&status))?));
        let results = ReceiverStream::new(self.0.put_stream(requests));
        Ok(Response::new(
            results
                .map(|results| results.map(|results| convert::put_results(&results)).map_err(status_from_error))
                .boxed(),
        ))
    }

    async fn read(&self, request: Request<v1::ReadRequest>) -> Answer<v1::Page> {
        let request = request.into_inner();
        answer(async {
            let read = ReadRequest {
                shard: request.shard_id.parse()?,
                start: convert::start(request.start)?,
                not_before_ms: 0,
                max_records: or_default(request.max_records, MAX_RECORDS_PER_READ),
                max_bytes: or_default(request.max_bytes, MIB as u32),
                stream: request.stream,
            };
            Ok(convert::page(&self.0.read(read).await?))
        })
        .await
    }

    type SubscribeStream = BoxStream<'static, Result<v1::SubscribeResponse, Status>>;

    async fn subscribe(&self, request: Request<v1::SubscribeRequest>) -> Answer<Self::SubscribeStream> {
        let request = request.into_inner();
        let response = |event| match event {
            Event::Started(tips) => {
                v1::SubscribeResponse { page: None, start_positions: tips.iter().map(ToString::to_string).collect() }
            }
            Event::Page(page) => {
                v1::SubscribeResponse { page: Some(convert::page(&page)), start_positions: Vec::new() }
            }
        };
        answer(async {
            let subscribe = SubscribeRequest {
                shard: optional_shard(&request.shard_id)?,
                start: convert::start(request.start)?,
                resume: request.resume.iter().map(|number| number.parse()).collect::<Result<_>>()?,
                stop_at_tip: request.stop_at_tip,
                stream: request.stream,
            };
            let events = ReceiverStream::new(self.0.subscribe(subscribe).await?);
            Ok(events.map(move |event| event.map(response).map_err(status_from_error)).boxed())
        })
        .await
    }

    async fn cluster_status(&self, _: Request<v1::ClusterStatusRequest>) -> Answer<v1::ClusterStatusResponse> {
        answer(async { self.0.cluster_status().await.map(convert::cluster_status) }).await
    }
}
