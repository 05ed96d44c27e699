"""boto3 with its own retries, while zones are killed."""

import itertools
import threading
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing

from support import sdk
from support.cluster import ZONES, eventually
from support.sdk import data_of, put, shard_id
from support.wire import Wire


def test_a_retry_after_a_lost_reply_and_a_lost_zone_stores_nothing_twice(own_cluster, balancer):
    kinesis = sdk.client(balancer.url, retries=True)
    sdk.create_unthrottled(kinesis, "s", 6)
    sent = [{"PartitionKey": str(number), "Data": b"%d" % number} for number in range(100)]
    balancer.instead_of_reply = lambda: own_cluster.kill("a")
    reply = kinesis.put_records(StreamName="s", Records=sent)
    assert reply["ResponseMetadata"]["RetryAttempts"] >= 1 and reply["FailedRecordCount"] == 0
    stored = sorted((int(record["Data"]), record["SequenceNumber"]) for record in sdk.read_all(kinesis, "s"))
    assert stored == list(enumerate(result["SequenceNumber"] for result in reply["Records"]))


def test_writers_and_pollers_lose_and_repeat_nothing_while_each_zone_dies_in_turn(own_cluster, balancer):
    kinesis = sdk.client(balancer.url, retries=True)
    sdk.create_unthrottled(kinesis, "s", 3)
    written, read = [[] for _ in range(3)], [[] for _ in range(3)]
    writing, reading = threading.Event(), threading.Event()

    def write(shard):
        hash_key = str(shard * (2**128 // 3))
        for batch in itertools.takewhile(lambda _: writing.is_set(), itertools.count()):
            data = [b"%d.%d" % (batch, number) for number in range(5)]
            records = [{"PartitionKey": "k", "ExplicitHashKey": hash_key, "Data": item} for item in data]
            assert kinesis.put_records(StreamName="s", Records=records)["FailedRecordCount"] == 0
            written[shard] += data

    def poll(shard):
        position, is_last = sdk.iterator(kinesis, "s", shard), False
        while not is_last:
            is_last = not reading.is_set()
            page = kinesis.get_records(ShardIterator=position)
            read[shard] += data_of(page)
            position = page["NextShardIterator"]
            assert len(kinesis.list_shards(StreamName="s")["Shards"]) == 3

    def await_progress():
        goals = [len(records) + 50 for records in read]

        def has_progressed():
            for job in filter(Future.done, writers + pollers):
                job.result()
            return all(len(records) >= goal for records, goal in zip(read, goals, strict=True))

        eventually(has_progressed)

    writing.set()
    reading.set()
    with ThreadPoolExecutor(6) as pool:
        writers, pollers = ([pool.submit(job, shard) for shard in range(3)] for job in (write, poll))
        try:
            for zone in ZONES:
                await_progress()
                own_cluster.kill(zone)
                await_progress()
                own_cluster.start(zone)
            writing.clear()
            for writer in writers:
                writer.result()
        finally:
            writing.clear()
            reading.clear()
    for poller in pollers:
        poller.result()
    assert read == written


def test_records_and_iterators_outlive_the_death_of_every_zone(own_cluster):
    kinesis = sdk.client(own_cluster.url(), retries=True)
    kinesis.create_stream(StreamName="s", ShardCount=1)
    position, first = sdk.iterator(kinesis, "s"), put(kinesis, "s", b"A")["SequenceNumber"]
    own_cluster.kill(ZONES)
    own_cluster.start(ZONES)
    second = put(kinesis, "s", b"B")["SequenceNumber"]
    records = kinesis.get_records(ShardIterator=position)["Records"]
    assert [record["SequenceNumber"] for record in records] == [first, second] and int(first) < int(second)


def test_without_a_majority_calls_are_retryable_and_subscribers_are_kept_waiting(own_cluster):
    kinesis, wire = sdk.client(own_cluster.url()), Wire(own_cluster.ports["a"])
    sdk.create_unthrottled(kinesis, "s", 1)
    consumer, shard = sdk.register(kinesis, "s"), {"ShardId": shard_id(0)}
    calls = {
        "GetRecords": {"ShardIterator": sdk.iterator(kinesis, "s")},
        "GetShardIterator": {"StreamName": "s", "ShardIteratorType": "LATEST", **shard},
        "SubscribeToShard": {"ConsumerARN": consumer, "StartingPosition": {"Type": "LATEST"}, **shard},
        "ListShards": {"StreamName": "s"},
        "DescribeStream": {"StreamName": "never-made"},
        "PutRecords": {"StreamName": "s", "Records": [{"PartitionKey": "k", "Data": b""}]},
    }
    with closing(wire.events(calls["SubscribeToShard"])) as events, ThreadPoolExecutor(len(calls)) as pool:
        assert [next(events).headers[":event-type"] for _ in range(2)] == ["initial-response", "SubscribeToShardEvent"]
        own_cluster.kill("bc")
        responses = list(pool.map(wire.call, calls, calls.values()))
        *waiting, last = events
    assert {(response.status // 100, response.error) for response in responses} == {(5, "InternalFailureException")}
    assert waiting[-1].body["MillisBehindLatest"] > 0 and waiting[-1].body["ContinuationSequenceNumber"]
    assert last.headers[":exception-type"] == "InternalFailureException"
