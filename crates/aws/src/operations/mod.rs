//! Every operation of Kinesis, in one table.

mod account;
mod consumers;
mod policies;
mod put;
mod read;
mod settings;
mod shapes;
mod shards;
mod streams;
mod subscribe;
mod tags;

use bytes::Bytes;
use http::Response;
use http::request::Parts;
use tristream_model::limits::MIB;

use crate::AwsDoor;
use crate::error::{ApiError, Code};
use crate::reply::{self, Reply, ReplyBody};
use crate::service::{Handler, Service, operations};
use crate::wire::Encoding;

pub(crate) static SERVICE: Service<Reply, ApiError> = Service {
    target_prefix: "Kinesis_20131202.",
    signing_name: "kinesis",
    operations: OPERATIONS,
    // 10 MiB of records take 13.4 MiB as base64, and some encoders escape its `/` or `+`.
    max_put_bytes: Some(16 * MIB),
    refusal: |name| match REFUSED.contains(&name) {
        true => ApiError::new(Code::UnsupportedOperation, format!("Tristream does not support {name}.")),
        false => ApiError::unknown_operation(Some(name.as_bytes())),
    },
};

const OPERATIONS: &[(&str, Handler<Reply, ApiError>)] = operations! {
    PutRecords => put::put_records,
    PutRecord => put::put_record,
    GetRecords => read::get_records,
    GetShardIterator => read::get_shard_iterator,
    SubscribeToShard => subscribe::subscribe_to_shard,

    CreateStream => streams::create,
    DeleteStream => streams::delete,
    DescribeStream => streams::describe,
    DescribeStreamSummary => streams::describe_summary,
    ListStreams => streams::list,

    ListShards => shards::list,
    SplitShard => shards::split,
    MergeShards => shards::merge,
    UpdateShardCount => shards::update_count,

    IncreaseStreamRetentionPeriod => settings::increase_retention,
    DecreaseStreamRetentionPeriod => settings::decrease_retention,
    UpdateStreamMode => settings::update_mode,
    UpdateMaxRecordSize => settings::update_max_record_size,
    UpdateStreamWarmThroughput => settings::update_warm_throughput,
    UpdateStreamRecordDistributionStrategy => settings::update_distribution,
    EnableEnhancedMonitoring => settings::enable_monitoring,
    DisableEnhancedMonitoring => settings::disable_monitoring,
    StartStreamEncryption => settings::start_encryption,
    StopStreamEncryption => settings::stop_encryption,

    RegisterStreamConsumer => consumers::register,
    DeregisterStreamConsumer => consumers::deregister,
    DescribeStreamConsumer => consumers::describe,
    ListStreamConsumers => consumers::list,

    AddTagsToStream => tags::add_to_stream,
    RemoveTagsFromStream => tags::remove_from_stream,
    ListTagsForStream => tags::list_for_stream,
    TagResource => tags::add_to_resource,
    UntagResource => tags::remove_from_resource,
    ListTagsForResource => tags::list_for_resource,

    PutResourcePolicy => policies::put,
    GetResourcePolicy => policies::get,
    DeleteResourcePolicy => policies::delete,

    DescribeLimits => account::describe_limits,
    DescribeAccountSettings => account::describe_settings,
    UpdateAccountSettings => account::update_settings,
};

pub(crate) const REFUSED: &[&str] = &[
    "CreateChannel",
    "DescribeChannel",
    "UpdateChannel",
    "DeleteChannel",
    "ListChannels",
    "CreateQueue",
    "DescribeQueue",
    "UpdateQueue",
    "DeleteQueue",
    "ListQueues",
    "ReceiveQueueRecords",
    "AcknowledgeQueueRecords",
    "UpdateQueueRecordsVisibility",
    "ReceiveDeadLetterQueueRecords",
    "AcknowledgeDeadLetterQueueRecords",
    "UpdateDeadLetterQueueRecordsVisibility",
    "RestoreDeadLetterQueueRecords",
];

pub fn kinesis_operations() -> impl Iterator<Item = &'static str> {
    SERVICE.names()
}

pub(crate) async fn answer<B>(door: &AwsDoor, head: &Parts, body: B) -> Response<ReplyBody>
where
    B: http_body::Body<Data = Bytes, Error: Send> + Send + Unpin + 'static,
{
    let serving = async {
        let (handler, call) = SERVICE.receive(door, head, body).await?;
        handler(&call).await.map_err(|error| call.in_aws_words(error))
    };
    reply::respond(Encoding::of(&head.headers), serving.await)
}
