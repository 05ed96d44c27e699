//! What each operation needs. An operation that is not listed here is refused to everyone.

use super::Right::{self, Admin, Read, Write};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Need {
    /// Any valid key. What it is shown of streams depends on its rights.
    AnyKey,
    /// Any right on the stream.
    Sight,
    Stream(Right),
    /// That right on the pattern `*`.
    Cluster(Right),
}

impl Need {
    pub fn right(self) -> Option<Right> {
        match self {
            Self::AnyKey | Self::Sight => None,
            Self::Stream(right) | Self::Cluster(right) => Some(right),
        }
    }
}

#[derive(Debug)]
pub struct Rule {
    /// Its name in AWS's API or in the native one; where both have the name, it means the same.
    pub operation: &'static str,
    pub need: Need,
    /// The `kinesis:` actions that it counts as in a resource policy. Allowing the first allows it,
    /// and denying any denies it.
    pub actions: &'static [&'static str],
}

impl Rule {
    pub fn of(operation: &str) -> Option<&'static Self> {
        RULES.iter().find(|rule| rule.operation == operation)
    }

    pub(super) fn manages_policies(&self) -> bool {
        self.operation.ends_with("ResourcePolicy")
    }
}

macro_rules! rules {
    ($($need:expr => $($operation:ident $(as [$($action:ident),+])?),+;)+) => {
        &[$($(Rule { operation: stringify!($operation), need: $need, actions: rules!(@actions $operation $($($action)+)?) },)+)+]
    };
    (@actions $operation:ident) => { &[stringify!($operation)] };
    (@actions $operation:ident $($action:ident)+) => { &[$(stringify!($action)),+] };
}

/// The busiest operations come first.
pub const RULES: &[Rule] = rules! {
    Need::Stream(Write) => PutRecord, PutRecords, PutStream as [PutRecords], PutRecordBatch, PutDeliveryRecords;
    Need::Stream(Read) =>
        GetRecords, GetShardIterator, SubscribeToShard, RegisterStreamConsumer, DeregisterStreamConsumer,
        Read as [GetRecords, GetShardIterator],
        Subscribe as [GetRecords, GetShardIterator, SubscribeToShard],
        Consume as [GetRecords, GetShardIterator, SubscribeToShard],
        CreateGroup as [GetRecords, GetShardIterator], DescribeGroup as [GetRecords, GetShardIterator],
        ResetGroup as [GetRecords, GetShardIterator], DeleteGroup as [GetRecords, GetShardIterator],
        // A lease table's name is matched against the grants as a stream's is.
        GetItem, UpdateItem, PutItem, DeleteItem, Scan, Query,
        CreateTable, DescribeTable, UpdateTable, DeleteTable;
    Need::Sight =>
        DescribeStream, DescribeStreamSummary, ListShards, DescribeStreamConsumer, ListStreamConsumers,
        ListTagsForStream, ListTagsForResource, ListGroups as [DescribeStream],
        DescribePipeline, DescribeDeliveryStream, ListTagsForDeliveryStream, GetEventSourceMapping, ListTags,
        DescribeApplication;
    Need::Stream(Admin) =>
        CreateStream, DeleteStream, IncreaseStreamRetentionPeriod, DecreaseStreamRetentionPeriod,
        SplitShard, MergeShards, UpdateShardCount, UpdateStreamMode, UpdateMaxRecordSize,
        UpdateStreamWarmThroughput, UpdateStreamRecordDistributionStrategy,
        AddTagsToStream, RemoveTagsFromStream, TagResource, UntagResource,
        PutResourcePolicy, GetResourcePolicy, DeleteResourcePolicy,
        StartStreamEncryption, StopStreamEncryption, EnableEnhancedMonitoring, DisableEnhancedMonitoring,
        CreatePipeline, UpdatePipeline, DeletePipeline,
        CreateDeliveryStream, UpdateDestination, DeleteDeliveryStream, TagDeliveryStream, UntagDeliveryStream,
        StartDeliveryStreamEncryption, StopDeliveryStreamEncryption,
        CreateEventSourceMapping, UpdateEventSourceMapping, DeleteEventSourceMapping,
        CreateApplication, StartApplication, StopApplication, DeleteApplication, ReportApplication,
        SetShardCount as [UpdateShardCount],
        UpdateStream as [
            UpdateStream, UpdateStreamMode, UpdateMaxRecordSize, IncreaseStreamRetentionPeriod,
            DecreaseStreamRetentionPeriod, AddTagsToStream, RemoveTagsFromStream, TagResource, UntagResource,
            StartStreamEncryption, StopStreamEncryption
        ];
    Need::AnyKey =>
        ListStreams, DescribeLimits, DescribeAccountSettings, GetCallerIdentity, NewProducer, ServerReflectionInfo,
        ListPipelines, ListDeliveryStreams, ListEventSourceMappings, ListTables, PutMetricData,
        ListMetrics, GetMetricStatistics, GetMetricData, GetUsage,
        // Discovery reads a stream, and checks that right as GetRecords does.
        ListApplications, DiscoverInputSchema;
    Need::Cluster(Read) => ClusterStatus, Metrics;
    Need::Cluster(Admin) => UpdateAccountSettings, CreateKey, ListKeys, RevokeKey, DrainNode, RemoveNode;
};
