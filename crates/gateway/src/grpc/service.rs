//! Translates each gRPC call to the gateway's.

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::BoxStream;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Status, Streaming};
use tristream_metrics::SHARD_METRICS;
use tristream_model::catalog::{NewStream, StreamChange, TagChange};
use tristream_model::hash::parse_hash_key;
use tristream_model::limits::{MAX_RECORDS_PER_READ, MIB};
use tristream_model::reshard::Step;
use tristream_model::stream::{MASTER_KEY_NAME, Stream};
use tristream_model::{Error, Result, ShardId};
use tristream_proto::status_from_error;
use tristream_proto::v1::{self, tristream_server::Tristream};

use super::{convert, groups, request_error};
use crate::{Event, Gateway, ReadRequest, SubscribeRequest};

const MAX_LISTED_SHARDS: u32 = 10_000;

pub(super) struct Service;

pub(super) type Answer<T> = Result<Response<T>, Status>;

pub(super) async fn answer<T>(work: impl Future<Output = Result<T>>) -> Answer<T> {
    work.await.map(Response::new).map_err(status_from_error)
}

/// Protobuf cannot tell an absent number from 0.
fn or_default(number: u32, default: u32) -> u32 {
    if number == 0 { default } else { number }
}

fn optional_shard(text: &str) -> Result<Option<ShardId>> {
    (!text.is_empty()).then(|| text.parse()).transpose()
}

/// The gateway that the door admitted the caller to, and the message.
pub(super) fn admitted<T>(request: Request<T>) -> Result<(Gateway, T), Status> {
    let (_, mut extensions, message) = request.into_parts();
    Ok((extensions.remove().ok_or_else(|| Status::unauthenticated("the call was not admitted"))?, message))
}

async fn when_resharded(gateway: &Gateway, stream: Arc<Stream>) -> Result<v1::Stream> {
    Ok(convert::stream(&*gateway.await_resharding(stream, None).await?))
}

#[tonic::async_trait]
impl Tristream for Service {
    async fn create_stream(&self, request: Request<v1::CreateStreamRequest>) -> Answer<v1::Stream> {
        let (gateway, request) = admitted(request)?;
        let v1::CreateStreamRequest {
            name,
            shards,
            mode,
            retention_seconds,
            max_record_bytes,
            limit_scale,
            tags,
            encrypted,
        } = request;
        let encryption_key = encrypted.then(|| Some(MASTER_KEY_NAME.into()));
        answer(async {
            let (mode, tags) = (convert::mode(mode)?, TagChange { set: tags, remove: Vec::new() });
            let settings = StreamChange {
                mode,
                retention_seconds,
                max_record_bytes,
                limit_scale,
                tags,
                encryption_key,
                ..StreamChange::default()
            };
            Ok(convert::stream(&*gateway.create_stream(NewStream { name, shards, settings }).await?))
        })
        .await
    }

    async fn describe_stream(&self, request: Request<v1::DescribeStreamRequest>) -> Answer<v1::Stream> {
        let (gateway, request) = admitted(request)?;
        answer(async {
            let stream = gateway.describe_stream(&request.name).await?;
            let hot_keys = if request.with_hot_keys { gateway.hot_keys(&stream).await? } else { Vec::new() };
            Ok(v1::Stream {
                hot_keys: hot_keys.into_iter().map(convert::hot_key).collect(),
                ..convert::stream(&stream)
            })
        })
        .await
    }

    async fn list_streams(&self, request: Request<v1::ListStreamsRequest>) -> Answer<v1::ListStreamsResponse> {
        let (gateway, request) = admitted(request)?;
        answer(async {
            let (streams, more) = gateway.list_streams(&request.after, request.limit).await?;
            Ok(v1::ListStreamsResponse {
                streams: streams.iter().map(|stream| convert::stream(stream)).collect(),
                more,
            })
        })
        .await
    }

    async fn update_stream(&self, request: Request<v1::UpdateStreamRequest>) -> Answer<v1::Stream> {
        let (gateway, request) = admitted(request)?;
        let v1::UpdateStreamRequest {
            name,
            mode,
            retention_seconds,
            max_record_bytes,
            limit_scale,
            set_tags,
            remove_tags,
            encrypted,
            shard_metrics,
        } = request;
        let all_if = |on| SHARD_METRICS.iter().filter(|_| shard_metrics == Some(on)).map(|it| it.0.into()).collect();
        let encryption_key = encrypted.map(|on| on.then(|| MASTER_KEY_NAME.into()));
        answer(async {
            let (mode, tags) = (convert::mode(mode)?, TagChange { set: set_tags, remove: remove_tags });
            let change = StreamChange {
                enable_shard_metrics: all_if(true),
                disable_shard_metrics: all_if(false),
                mode,
                retention_seconds,
                max_record_bytes,
                limit_scale,
                tags,
                encryption_key,
                ..StreamChange::default()
            };
            Ok(convert::stream(&*gateway.update_stream(&name, change).await?))
        })
        .await
    }

    async fn delete_stream(&self, request: Request<v1::DeleteStreamRequest>) -> Answer<v1::DeleteStreamResponse> {
        let (gateway, request) = admitted(request)?;
        answer(async { gateway.delete_stream(&request.name, true).await.map(|()| v1::DeleteStreamResponse {}) }).await
    }

    async fn get_usage(&self, request: Request<v1::GetUsageRequest>) -> Answer<v1::GetUsageResponse> {
        let (gateway, v1::GetUsageRequest { after, last_seconds }) = admitted(request)?;
        let last = Duration::from_secs(if last_seconds == 0 { 86_400 } else { last_seconds });
        answer(async { gateway.usage(&after, last).await.map(convert::usage) }).await
    }

    async fn list_shards(&self, request: Request<v1::ListShardsRequest>) -> Answer<v1::ListShardsResponse> {
        let (gateway, request) = admitted(request)?;
        answer(async {
            let (after, stream) = (optional_shard(&request.after)?, gateway.describe_stream(&request.stream).await?);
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
        let (gateway, request) = admitted(request)?;
        answer(async {
            let shard = request.shard_id.parse()?;
            let at = match request.at_hash_key.as_str() {
                "" => gateway.describe_stream(&request.stream).await?.shard(shard)?.range.middle(),
                text => parse_hash_key(text)?,
            };
            when_resharded(&gateway, gateway.reshard(&request.stream, Step::Split { shard, at }).await?).await
        })
        .await
    }

    async fn merge_shards(&self, request: Request<v1::MergeShardsRequest>) -> Answer<v1::Stream> {
        let (gateway, request) = admitted(request)?;
        answer(async {
            let step = Step::Merge { shard: request.shard_id.parse()?, adjacent: request.adjacent_shard_id.parse()? };
            when_resharded(&gateway, gateway.reshard(&request.stream, step).await?).await
        })
        .await
    }

    async fn set_shard_count(&self, request: Request<v1::SetShardCountRequest>) -> Answer<v1::Stream> {
        let (gateway, request) = admitted(request)?;
        answer(async {
            when_resharded(&gateway, gateway.set_shard_count(&request.stream, request.shards).await?).await
        })
        .await
    }

    async fn new_producer(&self, request: Request<v1::NewProducerRequest>) -> Answer<v1::NewProducerResponse> {
        let (gateway, _) = admitted(request)?;
        let id =
            uuid::Builder::from_unix_timestamp_millis(gateway.now_ms(), &std::array::from_fn(|_| fastrand::u8(..)));
        Ok(Response::new(v1::NewProducerResponse { producer_id: id.into_uuid().to_string() }))
    }

    async fn put_record(&self, request: Request<v1::PutRecordRequest>) -> Answer<v1::PutResult> {
        let (gateway, request) = admitted(request)?;
        let v1::PutRecordRequest { stream, record, producer } = request;
        answer(async {
            let request = v1::PutRecordsRequest { stream, records: record.into_iter().collect(), producer };
            let results = gateway.put(convert::put_request(request)?).await?;
            if let Some(Err(failure)) = results.records.first() {
                return Err(failure.error.clone());
            }
            convert::put_results(&results).results.pop().ok_or_else(|| Error::invalid("the call has no record"))
        })
        .await
    }

    async fn put_records(&self, request: Request<v1::PutRecordsRequest>) -> Answer<v1::PutRecordsResponse> {
        let (gateway, request) = admitted(request)?;
        answer(async { Ok(convert::put_results(&gateway.put(convert::put_request(request)?).await?)) }).await
    }

    type PutStreamStream = BoxStream<'static, Result<v1::PutRecordsResponse, Status>>;

    async fn put_stream(&self, request: Request<Streaming<v1::PutRecordsRequest>>) -> Answer<Self::PutStreamStream> {
        let (gateway, request) = admitted(request)?;
        let requests = request.map(|request| convert::put_request(request.map_err(|status| request_error(&status))?));
        let results = ReceiverStream::new(gateway.put_stream(requests));
        Ok(Response::new(
            results
                .map(|results| results.map(|results| convert::put_results(&results)).map_err(status_from_error))
                .boxed(),
        ))
    }

    async fn read(&self, request: Request<v1::ReadRequest>) -> Answer<v1::Page> {
        let (gateway, request) = admitted(request)?;
        answer(async {
            let read = ReadRequest {
                shard: request.shard_id.parse()?,
                start: convert::start(request.start)?,
                not_before_ms: 0,
                max_records: or_default(request.max_records, MAX_RECORDS_PER_READ),
                max_bytes: or_default(request.max_bytes, MIB as u32),
                stream: request.stream,
            };
            Ok(convert::page(&gateway.read(read).await?))
        })
        .await
    }

    type SubscribeStream = BoxStream<'static, Result<v1::SubscribeResponse, Status>>;

    async fn subscribe(&self, request: Request<v1::SubscribeRequest>) -> Answer<Self::SubscribeStream> {
        let (gateway, request) = admitted(request)?;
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
            let events = ReceiverStream::new(gateway.subscribe(subscribe).await?);
            Ok(events.map(move |event| event.map(response).map_err(status_from_error)).boxed())
        })
        .await
    }

    type ConsumeStream = BoxStream<'static, Result<v1::ConsumeResponse, Status>>;

    async fn consume(&self, request: Request<Streaming<v1::ConsumeRequest>>) -> Answer<Self::ConsumeStream> {
        let (gateway, requests) = admitted(request)?;
        let mut requests = requests.map(|request| request.map_err(|status| request_error(&status)));
        answer(async move {
            let join = groups::join(requests.next().await.transpose()?)?;
            let events = gateway.consume(join, requests.map(|request| groups::message(request?))).await?;
            Ok(ReceiverStream::new(events).map(|event| event.map(groups::event).map_err(status_from_error)).boxed())
        })
        .await
    }

    async fn create_group(&self, request: Request<v1::CreateGroupRequest>) -> Answer<v1::CreateGroupResponse> {
        let (gateway, v1::CreateGroupRequest { stream, group, start }) = admitted(request)?;
        answer(async {
            gateway.create_group(&stream, &group, convert::start(start)?).await.map(|()| v1::CreateGroupResponse {})
        })
        .await
    }

    async fn list_groups(&self, request: Request<v1::ListGroupsRequest>) -> Answer<v1::ListGroupsResponse> {
        let (gateway, v1::ListGroupsRequest { stream }) = admitted(request)?;
        answer(async {
            let reports = gateway.list_groups(&stream).await?.into_iter();
            Ok(v1::ListGroupsResponse { groups: reports.map(|report| groups::group(&stream, report)).collect() })
        })
        .await
    }

    async fn describe_group(&self, request: Request<v1::DescribeGroupRequest>) -> Answer<v1::Group> {
        let (gateway, v1::DescribeGroupRequest { stream, group }) = admitted(request)?;
        answer(async { Ok(groups::group(&stream, gateway.describe_group(&stream, &group).await?)) }).await
    }

    async fn reset_group(&self, request: Request<v1::ResetGroupRequest>) -> Answer<v1::ResetGroupResponse> {
        let (gateway, v1::ResetGroupRequest { stream, group, start }) = admitted(request)?;
        answer(async {
            gateway.reset_group(&stream, &group, convert::start(start)?).await.map(|()| v1::ResetGroupResponse {})
        })
        .await
    }

    async fn delete_group(&self, request: Request<v1::DeleteGroupRequest>) -> Answer<v1::DeleteGroupResponse> {
        let (gateway, v1::DeleteGroupRequest { stream, group }) = admitted(request)?;
        answer(async { gateway.delete_group(&stream, &group).await.map(|()| v1::DeleteGroupResponse {}) }).await
    }

    async fn cluster_status(&self, request: Request<v1::ClusterStatusRequest>) -> Answer<v1::ClusterStatusResponse> {
        let (gateway, _) = admitted(request)?;
        answer(async { gateway.cluster_status().await.map(convert::cluster_status) }).await
    }

    async fn drain_node(&self, request: Request<v1::DrainNodeRequest>) -> Answer<v1::DrainNodeResponse> {
        let (gateway, request) = admitted(request)?;
        answer(async {
            gateway.drain_node(convert::node_id(&request.id)?, !request.cancel).await.map(|()| v1::DrainNodeResponse {})
        })
        .await
    }

    async fn remove_node(&self, request: Request<v1::RemoveNodeRequest>) -> Answer<v1::RemoveNodeResponse> {
        let (gateway, request) = admitted(request)?;
        answer(async { gateway.remove_node(convert::node_id(&request.id)?).await.map(|()| v1::RemoveNodeResponse {}) })
            .await
    }

    async fn create_key(&self, request: Request<v1::CreateKeyRequest>) -> Answer<v1::AccessKey> {
        let (gateway, request) = admitted(request)?;
        answer(async {
            let grants = request.grants.iter().map(|grant| grant.parse()).collect::<Result<_>>()?;
            gateway.create_key(request.label, grants).await.map(convert::access_key)
        })
        .await
    }

    async fn list_keys(&self, request: Request<v1::ListKeysRequest>) -> Answer<v1::ListKeysResponse> {
        let (gateway, _) = admitted(request)?;
        answer(async {
            Ok(v1::ListKeysResponse { keys: gateway.list_keys().await?.into_iter().map(convert::access_key).collect() })
        })
        .await
    }

    async fn revoke_key(&self, request: Request<v1::RevokeKeyRequest>) -> Answer<v1::RevokeKeyResponse> {
        let (gateway, request) = admitted(request)?;
        answer(async { gateway.revoke_key(&request.id).await.map(|()| v1::RevokeKeyResponse {}) }).await
    }
}
