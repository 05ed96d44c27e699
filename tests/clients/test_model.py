"""Every operation in botocore's service model, with requests and replies judged by that model."""

import base64
import contextlib
import re
import time
from datetime import UTC, datetime

import botocore.session
import pytest
from botocore.validate import validate_parameters

from support import sdk
from support.sdk import shard_id

MODEL = botocore.session.get_session().get_service_model("kinesis")
REFUSED = {name for name in MODEL.operation_names if "Queue" in name or "Channel" in name}
# The model's limits hold for requests. AWS, too, replies with 0 failures and with no metrics.
MAY_BE_EMPTY = {"FailedRecordCount", "ShardLevelMetrics", "CurrentShardLevelMetrics", "DesiredShardLevelMetrics"}


def check_shape(value, shape, encoding, member=""):
    kind, limits = shape.type_name, shape.metadata
    if kind == "structure":
        assert set(shape.required_members) <= set(value) <= set(shape.members), member
        for name, inner in value.items():
            check_shape(inner, shape.members[name], encoding, name)
        return
    if kind == "timestamp":
        assert type(value) is (float if encoding == "json" else int), member
        assert abs(value / (1 if encoding == "json" else 1000) - time.time()) < 3600, member
        return
    if kind == "blob" and encoding == "json":
        value = base64.b64decode(value, validate=True)
    types = {"list": list, "string": str, "blob": bytes, "boolean": bool, "integer": int, "long": int}
    assert type(value) is types[kind], member
    size = value if isinstance(value, int) else len(value)
    assert (0 if member in MAY_BE_EMPTY else limits.get("min", 0)) <= size <= limits.get("max", size), member
    assert value in limits.get("enum", [value]), member
    assert "pattern" not in limits or re.fullmatch(limits["pattern"], value), member
    for item in value if kind == "list" else []:
        check_shape(item, shape.member, encoding, f"an item of {member}")


def violations(value, shape):
    """Values that each break one rule of the shape, with the error that AWS gives."""
    kind, limits = shape.type_name, shape.metadata
    yield ("yes" if kind == "boolean" else True), "SerializationException"
    if kind == "structure" and value is not None:
        for name, inner in shape.members.items():
            if name in shape.required_members:
                yield {other: value[other] for other in value if other != name}, "ValidationException"
            if name == "StreamId":
                yield value | {name: "a" * 20 + "-abc"}, "InvalidArgumentException"
            elif name == "NextToken":
                yield value | {name: "garbage"}, "InvalidArgumentException"
            else:
                yield from ((value | {name: bad}, error) for bad, error in violations(value.get(name), inner))
    if kind == "list" and value:
        yield from (([bad], error) for bad, error in violations(value[0], shape.member))
    if kind == "map":
        yield from (({"key": bad}, error) for bad, error in violations(None, shape.value))
        yield {"k" * 129: ""}, "ValidationException"
    sized = {"integer": lambda n: n, "string": lambda n: "1" * n, "list": lambda n: value[:1] * n}.get(kind)
    if sized and "max" in limits:
        yield sized(limits["max"] + 1), "ValidationException"
    if sized and "min" in limits and (kind == "integer" or limits["min"]):
        yield sized(limits["min"] - 1), "ValidationException"
    if "enum" in limits or "pattern" in limits:
        yield "no!", "ValidationException"


def tour(call, kinesis, name):
    """Makes a valid call of every operation that is served."""
    stream, by_arn, resource = {"StreamName": name}, {"StreamARN": sdk.arn(name)}, {"ResourceARN": sdk.arn(name)}
    first, tags = shard_id(0), {"team": "ünï", "empty": ""}
    call("UpdateAccountSettings", MinimumThroughputBillingCommitment={"Status": "ENABLED"})
    call("DescribeAccountSettings")
    call("CreateStream", **stream, ShardCount=1, StreamModeDetails={"StreamMode": "PROVISIONED"}, Tags=tags)
    call("DescribeLimits")
    call("ListStreams", Limit=1)
    call("IncreaseStreamRetentionPeriod", **stream, RetentionPeriodHours=48)
    call("DecreaseStreamRetentionPeriod", **by_arn, RetentionPeriodHours=24)
    call("EnableEnhancedMonitoring", **stream, ShardLevelMetrics=["ALL"])
    call("DisableEnhancedMonitoring", **stream, ShardLevelMetrics=["IncomingBytes"])
    call("UpdateMaxRecordSize", **by_arn, MaxRecordSizeInKiB=2048)
    call("StartStreamEncryption", **stream, EncryptionType="KMS", KeyId="alias/aws/kinesis")
    call("PutResourcePolicy", **resource, Policy=sdk.policy("Allow", "SOMEONE", "kinesis:Get*", sdk.arn(name)))
    call("GetResourcePolicy", **resource)
    call("DeleteResourcePolicy", **resource)
    call("AddTagsToStream", **stream, Tags={"a": "1"})
    call("TagResource", **resource, Tags={"b": "2"})
    call("ListTagsForStream", **stream)
    call("ListTagsForResource", **resource)
    call("RemoveTagsFromStream", **stream, TagKeys=["a"])
    call("UntagResource", **resource, TagKeys=["b"])

    call("PutRecord", **stream, **by_arn, PartitionKey='a "key"\n', Data=b"\xff\x00")
    call("PutRecords", **by_arn, Records=[{"PartitionKey": "é", "Data": b"", "ExplicitHashKey": "0"}])
    call("SplitShard", **stream, ShardToSplit=first, NewStartingHashKey="1000")
    sdk.await_active(kinesis, name)
    call("MergeShards", **stream, ShardToMerge=shard_id(1), AdjacentShardToMerge=shard_id(2))
    sdk.await_active(kinesis, name)
    call("UpdateShardCount", **stream, TargetShardCount=2, ScalingType="UNIFORM_SCALING")
    sdk.await_active(kinesis, name)
    long_ago = datetime(2020, 1, 1, tzinfo=UTC)
    call("ListShards", **stream, MaxResults=4, ShardFilter={"Type": "FROM_TIMESTAMP", "Timestamp": long_ago})
    call("DescribeStream", **stream)
    start = call("GetShardIterator", **stream, ShardId=first, ShardIteratorType="AT_TIMESTAMP", Timestamp=long_ago)
    page = call("GetRecords", **start)
    assert [record["PartitionKey"] for record in page["Records"]] == ['a "key"\n', "é"] and page["ChildShards"]

    consumer = call("RegisterStreamConsumer", **by_arn, ConsumerName="reader", Tags=tags)["Consumer"]["ConsumerARN"]
    call("DescribeStreamConsumer", ConsumerARN=consumer)
    call("ListStreamConsumers", **by_arn)
    call("SubscribeToShard", ConsumerARN=consumer, ShardId=shard_id(4), StartingPosition={"Type": "LATEST"})
    call("DeregisterStreamConsumer", **by_arn, ConsumerName="reader")

    call("UpdateStreamMode", **by_arn, StreamModeDetails={"StreamMode": "ON_DEMAND"})
    call("UpdateStreamWarmThroughput", **stream, WarmThroughputMiBps=10)
    call("UpdateStreamRecordDistributionStrategy", **by_arn, RecordDistributionStrategy="AUTO")
    call("DescribeStreamSummary", **stream)
    call("StopStreamEncryption", **stream, EncryptionType="KMS", KeyId="alias/aws/kinesis")
    call("DeleteStream", **stream)
    call("UpdateAccountSettings", MinimumThroughputBillingCommitment={"Status": "DISABLED"})


def test_every_operation_refuses_what_the_model_forbids_and_replies_in_its_shape(wire, kinesis, name):
    called = set()

    def call(operation, **request):
        called.add(operation)
        model = MODEL.operation_model(operation)
        validate_parameters(request, model.input_shape)
        for bad, error in violations(request, model.input_shape):
            response = wire.call(operation, bad)
            assert (response.status, response.error) == (400, error), (operation, bad, response.body)
        if model.has_event_stream_output:
            return check_events(request, model.get_event_stream_output())
        response = wire.call(operation, request | {"AMemberOfALaterModel": {"is": ["ignored"]}})
        assert response.status == 200, (operation, response.body)
        assert response.headers["content-type"] == wire.content_type
        assert {"x-amzn-requestid", "x-amz-id-2", "date"} <= set(response.headers)
        if model.output_shape:
            check_shape(response.body, model.output_shape, wire.encoding, operation)
        else:
            assert response.body is None
        return response.body

    def check_events(request, shape):
        with contextlib.closing(wire.events(request)) as events:
            initial, event = next(events), next(events)
        assert (initial.headers[":event-type"], initial.body) == ("initial-response", {})
        assert (event.headers[":message-type"], event.headers[":content-type"]) == ("event", wire.content_type)
        check_shape(event.body, shape.members[event.headers[":event-type"]], wire.encoding)

    tour(call, kinesis, name)
    assert called == set(MODEL.operation_names) - REFUSED


@pytest.mark.parametrize("wire", ["json-1", "cbor-2"], indirect=True)
def test_other_operations_are_refused_by_name(wire):
    for operation in REFUSED:
        response = wire.call(operation, {})
        assert response.error == "UnsupportedOperationException" and operation in response.body["message"]
    assert wire.call("PutEverything", {}).error == "UnknownOperationException"
    assert wire.call("", {}, {"x-amz-target": "AmazonSQS.SendMessage"}).error == "UnknownOperationException"
