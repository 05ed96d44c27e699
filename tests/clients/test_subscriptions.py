"""SubscribeToShard, through boto3."""

import time
from contextlib import closing

import pytest
from botocore.exceptions import EventStreamError

from support import sdk
from support.sdk import data_of, error_of, put, register, shard_id, subscribe


def next_with_records(events):
    return next(event for event in events if event["Records"])


def test_a_continuation_resumes_exactly_with_at_and_with_after(kinesis, stream):
    put(kinesis, stream, b"before")
    with closing(subscribe(kinesis, register(kinesis, stream), kind="LATEST")) as events:
        put(kinesis, stream, b"A")
        event = next_with_records(events)
    assert data_of(event) == [b"A"]
    put(kinesis, stream, b"B")
    for kind in ("AT_SEQUENCE_NUMBER", "AFTER_SEQUENCE_NUMBER"):
        position = {"kind": kind, "SequenceNumber": event["ContinuationSequenceNumber"]}
        with closing(subscribe(kinesis, register(kinesis, stream, kind), **position)) as events:
            assert data_of(next_with_records(events)) == [b"B"]


def test_a_subscription_starts_at_a_record_or_at_a_time(kinesis, stream):
    put(kinesis, stream, b"A")
    time.sleep(1.01)  # boto3 may send whole seconds.
    put(kinesis, stream, b"B")
    second = sdk.read_all(kinesis, stream)[1]
    for position in [
        {"kind": "AT_SEQUENCE_NUMBER", "SequenceNumber": second["SequenceNumber"]},
        {"kind": "AT_TIMESTAMP", "Timestamp": second["ApproximateArrivalTimestamp"]},
    ]:
        with closing(subscribe(kinesis, register(kinesis, stream, position["kind"]), **position)) as events:
            assert next_with_records(events)["Records"] == [second]


def test_a_split_ends_a_subscription_with_the_children_and_no_continuation(kinesis, provisioned):
    events = subscribe(kinesis, register(kinesis, provisioned))
    put(kinesis, provisioned, b"A")
    kinesis.split_shard(StreamName=provisioned, ShardToSplit=shard_id(0), NewStartingHashKey="1000")
    *earlier, last = events = list(events)
    assert [data for event in events for data in data_of(event)] == [b"A"]
    assert all("ContinuationSequenceNumber" in event and "ChildShards" not in event for event in earlier)
    assert [child["ShardId"] for child in last["ChildShards"]] == [shard_id(1), shard_id(2)]
    assert "ContinuationSequenceNumber" not in last


def test_a_second_subscription_is_refused_for_five_seconds_and_then_takes_over(kinesis, stream):
    consumer = register(kinesis, stream)
    first = subscribe(kinesis, consumer)
    assert error_of(subscribe, kinesis=kinesis, consumer=consumer) == "ResourceInUseException"
    time.sleep(5)
    with closing(subscribe(kinesis, consumer)) as second:
        with pytest.raises(EventStreamError, match="ResourceInUseException"):
            list(first)
        put(kinesis, stream, b"A")
        assert data_of(next_with_records(second)) == [b"A"]


@pytest.mark.parametrize("removed", ["consumer", "stream"])
def test_a_subscription_ends_with_its_consumer_or_its_stream(kinesis, stream, removed):
    consumer = register(kinesis, stream)
    assert error_of(subscribe, kinesis=kinesis, consumer=consumer, shard=1) == "ResourceNotFoundException"
    events = subscribe(kinesis, consumer)
    if removed == "consumer":
        kinesis.deregister_stream_consumer(ConsumerARN=consumer)
    else:
        kinesis.delete_stream(StreamName=stream, EnforceConsumerDeletion=True)
    with pytest.raises(EventStreamError, match="ResourceNotFoundException"):
        list(events)
    assert error_of(subscribe, kinesis=kinesis, consumer=consumer) == "ResourceNotFoundException"
