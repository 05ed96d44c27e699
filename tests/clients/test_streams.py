"""Control operations, through boto3."""

from datetime import timedelta

import jmespath
import pytest
from botocore.exceptions import ClientError

from support import sdk
from support.sdk import ACCOUNT, arn, error_of, summary

INVALID, IN_USE, NOT_FOUND = "InvalidArgumentException", "ResourceInUseException", "ResourceNotFoundException"


def test_a_stream_takes_records_as_soon_as_it_is_created_on_any_gateway(cluster, kinesis, name):
    elsewhere = sdk.client(cluster.url("c"))
    assert error_of(sdk.put, kinesis=elsewhere, stream=name, data=b"early") == NOT_FOUND
    kinesis.create_stream(StreamName=name, ShardCount=2)
    sdk.put(elsewhere, name, b"first")
    described = summary(elsewhere, name)
    assert (described["StreamStatus"], described["StreamModeDetails"]["StreamMode"]) == ("ACTIVE", "PROVISIONED")
    assert error_of(kinesis.create_stream, StreamName=name) == IN_USE


def test_a_stream_with_no_count_is_on_demand_and_has_the_defaults_that_terraform_compares(kinesis, name):
    assert error_of(kinesis.create_stream, StreamName=name, StreamModeDetails={"StreamMode": "PROVISIONED"}) == INVALID
    kinesis.create_stream(StreamName=name)
    described = summary(kinesis, name)
    del described["StreamCreationTimestamp"]
    assert described == {
        "StreamName": name,
        "StreamARN": arn(name),
        "StreamStatus": "ACTIVE",
        "StreamModeDetails": {"StreamMode": "ON_DEMAND"},
        "RetentionPeriodHours": 24,
        "EnhancedMonitoring": [{"ShardLevelMetrics": []}],
        "EncryptionType": "NONE",
        "OpenShardCount": 4,
        "ConsumerCount": 0,
        "MaxRecordSizeInKiB": 1024,
        "RecordDistributionStrategy": "USER_PARTITION_KEY",
    }
    assert kinesis.get_resource_policy(ResourceARN=arn(name))["Policy"] == "{}"


def test_a_deleted_stream_is_gone_and_its_positions_do_not_serve_its_successor(kinesis, stream):
    number, position = sdk.put(kinesis, stream, b"old")["SequenceNumber"], sdk.iterator(kinesis, stream)
    created = summary(kinesis, stream)["StreamCreationTimestamp"]
    assert kinesis.list_shards(StreamName=stream, StreamCreationTimestamp=created)["Shards"]
    earlier = created - timedelta(seconds=5)
    assert error_of(kinesis.list_shards, StreamName=stream, StreamCreationTimestamp=earlier) == NOT_FOUND
    sdk.register(kinesis, stream)
    assert error_of(kinesis.delete_stream, StreamName=stream) == IN_USE
    kinesis.delete_stream(StreamName=stream, EnforceConsumerDeletion=True)
    with pytest.raises(ClientError, match=f"Stream {stream} under account {ACCOUNT} not found"):
        kinesis.describe_stream(StreamName=stream)
    assert error_of(kinesis.get_records, ShardIterator=position) == NOT_FOUND
    kinesis.create_stream(StreamName=stream, ShardCount=1)
    assert error_of(kinesis.get_records, ShardIterator=position) == INVALID
    at = {"kind": "AT_SEQUENCE_NUMBER", "StartingSequenceNumber": number}
    assert error_of(sdk.iterator, kinesis=kinesis, stream=stream, **at) == INVALID


def test_every_region_sees_the_same_streams_under_its_own_arns(cluster, stream):
    for region, partition in [("eu-west-2", "aws"), ("cn-north-1", "aws-cn")]:
        described = sdk.client(cluster.url(), region=region).describe_stream(StreamARN=arn(stream))
        assert (
            described["StreamDescription"]["StreamARN"] == f"arn:{partition}:kinesis:{region}:{ACCOUNT}:stream/{stream}"
        )


def test_an_arn_built_from_the_callers_identity_names_the_stream(cluster, kinesis, stream):
    sts = sdk.client(cluster.url(), "sts")
    built = f"arn:aws:kinesis:us-east-1:{sts.get_caller_identity()['Account']}:stream/{stream}"
    assert built == summary(kinesis, stream)["StreamARN"] and kinesis.list_shards(StreamARN=built)["Shards"]
    assert kinesis.put_records(StreamARN=built, Records=[{"Data": b"", "PartitionKey": "k"}])["FailedRecordCount"] == 0
    assert error_of(sts.get_session_token) == "InvalidAction"
    assert error_of(kinesis.describe_stream, StreamARN=built, StreamName="another") == INVALID
    assert error_of(kinesis.describe_stream) == INVALID


def test_retention_moves_only_in_the_direction_asked_for_or_stays(kinesis, stream):
    increase, decrease = kinesis.increase_stream_retention_period, kinesis.decrease_stream_retention_period
    steps = [(increase, 24, None), (decrease, 24, None), (decrease, 23, INVALID), (increase, 8761, INVALID)]
    steps += [(decrease, 25, INVALID), (increase, 72, None), (increase, 48, INVALID), (decrease, 30, None)]
    for change, hours, error in steps:
        assert error_of(change, StreamName=stream, RetentionPeriodHours=hours) == error, (change, hours)
    assert summary(kinesis, stream)["RetentionPeriodHours"] == 30


def test_a_native_retention_of_minutes_shows_as_an_hour(cluster, kinesis, name):
    cluster.command("stream", "create", name, "--retention", "10m")
    assert summary(kinesis, name)["RetentionPeriodHours"] == 1


def test_paginators_see_everything_once(kinesis, name):
    names = [f"{name}.{number}" for number in range(5)]
    for stream in names:
        kinesis.create_stream(StreamName=stream, ShardCount=5 if stream == names[0] else 1)
    consumers = [sdk.register(kinesis, names[0], f"reader-{number}") for number in range(5)]
    shards = [sdk.shard_id(number) for number in range(5)]

    def paged(operation, path, **request):
        pages = list(kinesis.get_paginator(operation).paginate(**request, PaginationConfig={"PageSize": 2}))
        assert len(pages) >= 3
        return [item for page in pages for item in jmespath.search(path, page)]

    listed = paged("list_streams", "StreamSummaries[].StreamName", ExclusiveStartStreamName=f"{name}.")
    assert listed[:5] == names and listed == sorted(set(listed))
    assert paged("list_shards", "Shards[].ShardId", StreamName=names[0]) == shards
    assert paged("describe_stream", "StreamDescription.Shards[].ShardId", StreamName=names[0]) == shards
    assert paged("list_stream_consumers", "Consumers[].ConsumerARN", StreamARN=arn(names[0])) == consumers


def test_streams_and_consumers_keep_their_own_tags(kinesis, name):
    kinesis.create_stream(StreamName=name, ShardCount=1, Tags={"a": "1", "b": "2"})
    consumer = sdk.register(kinesis, name)
    kinesis.add_tags_to_stream(StreamName=name, Tags={"b": "two", "c": ""})
    kinesis.remove_tags_from_stream(StreamName=name, TagKeys=["a", "absent"])
    kinesis.tag_resource(ResourceARN=consumer, Tags={"x": "1", "y": "2"})
    kinesis.untag_resource(ResourceARN=consumer, TagKeys=["x"])
    assert kinesis.list_tags_for_resource(ResourceARN=consumer)["Tags"] == [{"Key": "y", "Value": "2"}]
    first = kinesis.list_tags_for_stream(StreamName=name, Limit=1)
    rest = kinesis.list_tags_for_stream(StreamName=name, ExclusiveStartTagKey="b")
    assert (first["Tags"], first["HasMoreTags"]) == ([{"Key": "b", "Value": "two"}], True)
    assert (rest["Tags"], rest["HasMoreTags"]) == ([{"Key": "c", "Value": ""}], False)
    too_many = {f"key{number}": "" for number in range(49)}
    assert error_of(kinesis.add_tags_to_stream, StreamName=name, Tags=too_many) == "LimitExceededException"
    assert error_of(kinesis.add_tags_to_stream, StreamName=name, Tags={"aws:own": ""}) == INVALID


def test_a_consumer_is_found_by_name_or_by_an_arn_with_its_creation_time(kinesis, stream):
    by_name = {"StreamARN": arn(stream), "ConsumerName": "reader"}
    assert error_of(kinesis.describe_stream_consumer, **by_name) == NOT_FOUND
    consumer = sdk.register(kinesis, stream)
    assert error_of(kinesis.register_stream_consumer, **by_name) == IN_USE
    described = kinesis.describe_stream_consumer(**by_name)["ConsumerDescription"]
    assert (described["ConsumerARN"], described["ConsumerStatus"]) == (consumer, "ACTIVE")
    assert error_of(kinesis.deregister_stream_consumer, ConsumerARN=f"{arn(stream)}/consumer/reader:1") == NOT_FOUND
    kinesis.deregister_stream_consumer(ConsumerARN=consumer)
    assert error_of(kinesis.describe_stream_consumer, ConsumerARN=consumer) == NOT_FOUND


def test_enhanced_monitoring_reports_the_metrics_before_and_after(kinesis, stream):
    enabled = kinesis.enable_enhanced_monitoring(StreamName=stream, ShardLevelMetrics=["ALL"])
    assert (enabled["CurrentShardLevelMetrics"], len(enabled["DesiredShardLevelMetrics"])) == ([], 7)
    kept, *dropped = enabled["DesiredShardLevelMetrics"]
    kinesis.disable_enhanced_monitoring(StreamName=stream, ShardLevelMetrics=dropped)
    assert summary(kinesis, stream)["EnhancedMonitoring"] == [{"ShardLevelMetrics": [kept]}]


def test_warm_throughput_needs_the_commitment_and_adds_shards(kinesis, stream):
    warm = {"StreamName": stream, "WarmThroughputMiBps": 150}
    assert error_of(kinesis.update_stream_warm_throughput, **warm) == "ValidationException"
    kinesis.update_account_settings(MinimumThroughputBillingCommitment={"Status": "ENABLED"})
    assert kinesis.describe_account_settings()["MinimumThroughputBillingCommitment"]["Status"] == "ENABLED"
    kinesis.update_stream_warm_throughput(**warm)
    kinesis.update_account_settings(MinimumThroughputBillingCommitment={"Status": "DISABLED"})
    sdk.await_active(kinesis, stream)
    described = summary(kinesis, stream)
    assert described["WarmThroughput"] == {"TargetMiBps": 150, "CurrentMiBps": 150} and described["OpenShardCount"] > 1


def test_the_limits_are_real_and_control_calls_have_no_quota(kinesis, name):
    before = [kinesis.describe_limits() for _ in range(30)][-1]
    assert (
        error_of(kinesis.create_stream, StreamName=name, ShardCount=before["ShardLimit"] + 1)
        == "LimitExceededException"
    )
    kinesis.create_stream(StreamName=name)
    after = kinesis.describe_limits()
    assert [after[count] - before[count] for count in ("OpenShardCount", "OnDemandStreamCount")] == [4, 1]
