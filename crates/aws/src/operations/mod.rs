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

use futures::future::BoxFuture;
use tristream_model::limits::MIB;

use crate::call::Call;
use crate::error::{ApiError, Code, Result};
use crate::reply::Reply;

const TARGET_PREFIX: &[u8] = b"Kinesis_20131202.";
/// 10 MiB of records take 13.4 MiB as base64, and some encoders escape its `/` or `+`.
const MAX_PUT_BODY_BYTES: usize = 16 * MIB;
pub(crate) const MAX_CONTROL_BODY_BYTES: usize = MIB;

type Handler = for<'a> fn(&'a Call<'a>) -> BoxFuture<'a, Result<Reply>>;

pub struct Operation {
    pub name: &'static str,
    /// `None` if it is refused by name.
    handler: Option<Handler>,
}

macro_rules! operations {
    (served { $($served:ident => $handler:path,)* } refused { $($refused:ident,)* }) => {
        &[
            $(Operation { name: stringify!($served), handler: Some(|call| Box::pin($handler(call))) },)*
            $(Operation { name: stringify!($refused), handler: None },)*
        ]
    };
}

/// The busiest come first, because it is searched in order.
pub static OPERATIONS: &[Operation] = operations! {
    served {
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
    }
    refused {
        CreateChannel,
        DescribeChannel,
        UpdateChannel,
        DeleteChannel,
        ListChannels,

        CreateQueue,
        DescribeQueue,
        UpdateQueue,
        DeleteQueue,
        ListQueues,
        ReceiveQueueRecords,
        AcknowledgeQueueRecords,
        UpdateQueueRecordsVisibility,
        ReceiveDeadLetterQueueRecords,
        AcknowledgeDeadLetterQueueRecords,
        UpdateDeadLetterQueueRecordsVisibility,
        RestoreDeadLetterQueueRecords,
    }
};

impl Operation {
    pub fn is_served(&self) -> bool {
        self.handler.is_some()
    }

    pub(crate) fn find(target: &[u8]) -> Option<&'static Self> {
        let name = target.strip_prefix(TARGET_PREFIX)?;
        OPERATIONS.iter().find(|operation| operation.name.as_bytes() == name)
    }

    pub(crate) fn max_body_bytes(&self) -> usize {
        if matches!(self.name, "PutRecords" | "PutRecord") { MAX_PUT_BODY_BYTES } else { MAX_CONTROL_BODY_BYTES }
    }

    pub(crate) fn served(&self) -> Result<&Self> {
        self.handler.map(|_| self).ok_or_else(|| self.unsupported())
    }

    pub(crate) async fn run(&self, call: &Call<'_>) -> Result<Reply> {
        self.handler.ok_or_else(|| self.unsupported())?(call).await
    }

    fn unsupported(&self) -> ApiError {
        ApiError::new(Code::UnsupportedOperation, format!("Tristream does not support {}.", self.name))
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_served_operation_has_an_access_rule() {
        for operation in super::OPERATIONS {
            let has_rule = tristream_model::access::Rule::of(operation.name).is_some();
            assert_eq!(has_rule, operation.is_served(), "{}", operation.name);
        }
    }
}
