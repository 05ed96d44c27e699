"""What takes the protocol's full five minutes to see."""

import socket
import time

from support import sdk
from support.sdk import error_of


def test_a_subscription_an_iterator_and_a_token_last_five_minutes_and_a_stalled_sender_less(cluster, kinesis, name):
    sdk.create_unthrottled(kinesis, name, 2)
    position, token = sdk.iterator(kinesis, name), kinesis.list_shards(StreamName=name, MaxResults=1)["NextToken"]
    stalled = socket.create_connection(("127.0.0.1", cluster.ports["a"]), timeout=10)
    stalled.sendall(
        b"POST / HTTP/1.1\r\nHost: localhost\r\nX-Amz-Target: Kinesis_20131202.PutRecord\r\nContent-Length: 9\r\n\r\n{"
    )

    began, events = time.monotonic(), []
    for event in sdk.subscribe(kinesis, sdk.register(kinesis, name)):
        events.append(event)
        if len(events) == 50:
            renewed = kinesis.get_records(ShardIterator=position)["NextShardIterator"]
    assert 300 <= time.monotonic() - began < 360
    assert len(events) >= 60 and all(event["ContinuationSequenceNumber"] and not event["Records"] for event in events)

    time.sleep(1)
    assert error_of(kinesis.get_records, ShardIterator=position) == "ExpiredIteratorException"
    assert error_of(kinesis.list_shards, NextToken=token) == "ExpiredNextTokenException"
    assert error_of(kinesis.get_records, ShardIterator=renewed) is None
    with stalled, stalled.makefile("rb") as reply:
        assert reply.read().startswith(b"HTTP/1.1 408")
