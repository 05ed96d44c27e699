"""Writing, reading and throttling, through boto3."""

import hashlib
import random
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

from support import sdk
from support.sdk import ACCOUNT, TOP_HASH_KEY, arn, data_of, error_of, iterator, put, shard_id
from support.wire import Wire

MIB = 1 << 20
INVALID, THROTTLED = "InvalidArgumentException", "ProvisionedThroughputExceededException"


def entries(*data, key="key"):
    return [{"PartitionKey": key, "Data": item} for item in data]


def test_records_go_to_the_shard_of_their_hash_and_keep_each_keys_order(kinesis, name):
    sdk.create_unthrottled(kinesis, name, 3)
    shards = kinesis.list_shards(StreamName=name)["Shards"]
    ends = [int(shard["HashKeyRange"]["EndingHashKey"]) for shard in shards]
    assert (ends[0], ends[2]) == (113427455640312821154458202477256070484, TOP_HASH_KEY)
    sent = [{"PartitionKey": f"kéy-{number % 20}", "Data": b"%d" % number} for number in range(500)]
    results = kinesis.put_records(StreamName=name, Records=sent)["Records"]
    for entry, result in zip(sent, results, strict=True):
        hashed = int(hashlib.md5(entry["PartitionKey"].encode()).hexdigest(), 16)
        assert result["ShardId"] == shard_id(sum(hashed > end for end in ends))
    expected = sorted((result["ShardId"], number, result["SequenceNumber"]) for number, result in enumerate(results))
    read = [(int(record["Data"]), record["SequenceNumber"]) for record in sdk.read_all(kinesis, name)]
    assert read == [(number, sequence_number) for _, number, sequence_number in expected]
    explicit = {"StreamName": name, "PartitionKey": "k", "Data": b""}
    assert kinesis.put_record(**explicit, ExplicitHashKey=str(ends[0] + 1))["ShardId"] == shard_id(1)
    assert error_of(kinesis.put_record, **explicit, ExplicitHashKey=str(TOP_HASH_KEY + 1)) == INVALID


def test_each_kind_of_iterator_starts_where_it_says_on_any_gateway(cluster, kinesis, stream):
    put(kinesis, stream, b"A")
    time.sleep(1.01)  # boto3 may send whole seconds.
    middle = put(kinesis, stream, b"B")["SequenceNumber"]
    arrived = sdk.read_all(kinesis, stream)[1]["ApproximateArrivalTimestamp"]
    latest = iterator(kinesis, stream, kind="LATEST")
    put(kinesis, stream, b"C")
    first = kinesis.list_shards(StreamName=stream)["Shards"][0]["SequenceNumberRange"]["StartingSequenceNumber"]
    starts = [
        (iterator(kinesis, stream), b"ABC"),
        (latest, b"C"),
        (iterator(kinesis, stream, kind="AT_SEQUENCE_NUMBER", StartingSequenceNumber=first), b"ABC"),
        (iterator(kinesis, stream, kind="AT_SEQUENCE_NUMBER", StartingSequenceNumber=middle), b"BC"),
        (iterator(kinesis, stream, kind="AFTER_SEQUENCE_NUMBER", StartingSequenceNumber=middle), b"C"),
        (iterator(kinesis, stream, kind="AT_TIMESTAMP", Timestamp=arrived), b"BC"),
        (iterator(kinesis, stream, kind="AT_TIMESTAMP", Timestamp=datetime(1969, 1, 1, tzinfo=UTC)), b"ABC"),
    ]
    for reader in (sdk.client(cluster.url(zone)) for zone in "bc"):
        for position, expected in starts:
            assert b"".join(data_of(reader.get_records(ShardIterator=position))) == expected


def test_a_start_time_holds_for_records_that_arrive_after_the_iterator_is_issued(kinesis, stream):
    position = iterator(kinesis, stream, kind="AT_TIMESTAMP", Timestamp=datetime.now(UTC) + timedelta(seconds=55))
    for _ in range(2):
        put(kinesis, stream, b"too early")
        page = kinesis.get_records(ShardIterator=position)
        assert page["Records"] == []
        position = page["NextShardIterator"]


def test_a_start_that_makes_no_sense_is_refused(kinesis, name):
    sdk.create_unthrottled(kinesis, name, 2)
    of_shard_0 = kinesis.put_record(StreamName=name, PartitionKey="k", Data=b"", ExplicitHashKey="0")["SequenceNumber"]
    for start in [
        {"kind": "AT_SEQUENCE_NUMBER"},
        {"kind": "AT_TIMESTAMP"},
        {"kind": "LATEST", "StartingSequenceNumber": of_shard_0},
        {"kind": "AT_TIMESTAMP", "Timestamp": datetime.now(UTC) + timedelta(hours=1)},
        {"kind": "AT_SEQUENCE_NUMBER", "StartingSequenceNumber": of_shard_0, "shard": 1},
        {"kind": "AT_SEQUENCE_NUMBER", "StartingSequenceNumber": "12345"},
    ]:
        assert error_of(iterator, kinesis=kinesis, stream=name, **start) == INVALID, start
    assert error_of(iterator, kinesis=kinesis, stream=name, shard=2) == "ResourceNotFoundException"
    assert error_of(kinesis.get_records, ShardIterator=iterator(kinesis, name), StreamARN=arn("another")) == INVALID


def test_no_page_is_empty_before_the_tip_and_only_the_tip_has_no_lag(kinesis, stream):
    kinesis.put_records(StreamName=stream, Records=entries(b"1", b"2", b"3"))
    position, pages = iterator(kinesis, stream), []
    for _ in range(3):
        page = kinesis.get_records(ShardIterator=position, Limit=2)
        pages.append((data_of(page), page["MillisBehindLatest"] > 0))
        position = page["NextShardIterator"]
    assert pages == [([b"1", b"2"], True), ([b"3"], False), ([], False)]


def test_the_largest_call_passes_and_a_byte_more_stores_nothing(kinesis, stream):
    full = random.Random(1).randbytes(MIB - len("key"))
    assert error_of(kinesis.put_records, StreamName=stream, Records=entries(b"fine", full + b"!")) == INVALID
    assert error_of(kinesis.put_records, StreamName=stream, Records=entries(*[full] * 10, b"")) == INVALID
    assert kinesis.put_records(StreamName=stream, Records=entries(*[full] * 10))["FailedRecordCount"] == 0
    kinesis.update_max_record_size(StreamARN=arn(stream), MaxRecordSizeInKiB=10240)
    put(kinesis, stream, full * 10)
    assert [record["Data"] for record in sdk.read_all(kinesis, stream)] == [full] * 10 + [full * 10]


def test_automatic_distribution_spreads_records_and_needs_no_key(kinesis, name):
    kinesis.create_stream(StreamName=name)
    assert error_of(kinesis.put_record, StreamName=name, Data=b"") == INVALID
    kinesis.update_stream_record_distribution_strategy(StreamARN=arn(name), RecordDistributionStrategy="AUTO")
    results = kinesis.put_records(StreamName=name, Records=entries(*[b""] * 200) + [{"Data": b"keyless"}])["Records"]
    assert len({result["ShardId"] for result in results}) == 4
    keys = {record["Data"]: record.get("PartitionKey") for record in sdk.read_all(kinesis, name)}
    assert keys == {b"": "key", b"keyless": None}
    assert error_of(kinesis.create_stream, StreamName="no", ShardCount=1, RecordDistributionStrategy="AUTO") == INVALID


def test_a_record_is_numbered_above_the_one_given_for_ordering_or_refused(kinesis, stream):
    request, earlier = {"StreamName": stream, "PartitionKey": "k", "Data": b""}, "0"
    for _ in range(2):
        number = kinesis.put_record(**request, SequenceNumberForOrdering=earlier)["SequenceNumber"]
        assert int(number) > int(earlier)
        earlier = number
    assert error_of(kinesis.put_record, **request, SequenceNumberForOrdering="9" * 56) == INVALID


def test_a_dry_run_checks_the_request_and_does_nothing(kinesis, stream):
    record, shard = {"PartitionKey": "k", "Data": b""}, {"ShardId": shard_id(0)}
    subscription = {"ConsumerARN": sdk.register(kinesis, stream), "StartingPosition": {"Type": "LATEST"}}
    calls = [
        (kinesis.put_record, {"StreamName": stream, **record}),
        (kinesis.put_records, {"StreamName": stream, "Records": [record]}),
        (kinesis.get_shard_iterator, {"StreamName": stream, "ShardIteratorType": "LATEST", **shard}),
        (kinesis.get_records, {"ShardIterator": iterator(kinesis, stream)}),
        (kinesis.subscribe_to_shard, subscription | shard),
    ]
    assert {error_of(call, DryRun=True, **request) for call, request in calls} == {"DryRunOperationException"}
    assert sdk.read_all(kinesis, stream) == []
    kinesis.delete_stream(StreamName=stream, EnforceConsumerDeletion=True)
    assert {error_of(call, DryRun=True, **request) for call, request in calls} == {"ResourceNotFoundException"}


def test_a_throttled_record_takes_the_later_ones_of_its_key_with_it(kinesis, provisioned):
    # A shard has one second's worth: the first and the third would fit, but not the second.
    sent = entries(b"1" * 600_000, b"2" * 600_000, b"3")
    reply = kinesis.put_records(StreamName=provisioned, Records=sent)
    message = f"Rate exceeded for shard {shard_id(0)} in stream {provisioned} under account {ACCOUNT}."
    assert reply["FailedRecordCount"] == 2 and set(reply["Records"][0]) == {"SequenceNumber", "ShardId"}
    assert reply["Records"][1:] == [{"ErrorCode": THROTTLED, "ErrorMessage": message}] * 2
    time.sleep(1)
    assert kinesis.put_records(StreamName=provisioned, Records=sent[1:])["FailedRecordCount"] == 0
    assert [record["Data"][:1] for record in sdk.read_all(kinesis, provisioned)] == [b"1", b"2", b"3"]


def test_the_entries_reported_as_stored_under_throttling_are_exactly_those_stored(kinesis, provisioned):
    stored, failed = [], 0
    while not failed:
        sent = [{"PartitionKey": str(number), "Data": b"%d" % (len(stored) + number)} for number in range(500)]
        reply = kinesis.put_records(StreamName=provisioned, Records=sent)
        stored += [entry["Data"] for entry, result in zip(sent, reply["Records"], strict=True) if "ShardId" in result]
        failed = sum(result.get("ErrorCode") == THROTTLED for result in reply["Records"])
        assert reply["FailedRecordCount"] == failed and len(stored) < 20_000
    assert len(stored) >= 1000 and [record["Data"] for record in sdk.read_all(kinesis, provisioned)] == stored


def test_a_large_record_overdraws_a_provisioned_shard_for_writes_and_for_reads(kinesis, name):
    kinesis.create_stream(StreamName=name, ShardCount=1, MaxRecordSizeInKiB=10240)
    put(kinesis, name, bytes(10 * MIB - 3))
    assert error_of(put, kinesis=kinesis, stream=name, data=b"") == THROTTLED
    position = iterator(kinesis, name)
    assert len(kinesis.get_records(ShardIterator=position)["Records"]) == 1
    # A new stream's leader may still move, and the next one begins with no debt. Three calls are within the limit.
    assert THROTTLED in [error_of(kinesis.get_records, ShardIterator=position) for _ in range(2)]


def test_pollers_throttle_each_other_only_on_a_provisioned_stream(cluster, kinesis, provisioned):
    def errors_of_ten_pollers():
        request = {"ShardIterator": iterator(kinesis, provisioned)}
        gateways = [Wire(cluster.ports["abc"[number % 3]]) for number in range(200)]
        with ThreadPoolExecutor(10) as pollers:
            return list(pollers.map(lambda gateway: gateway.call("GetRecords", request).error, gateways))

    errors = errors_of_ten_pollers()
    assert set(errors) == {None, THROTTLED} and errors.count(None) >= 5
    kinesis.update_stream_mode(StreamARN=arn(provisioned), StreamModeDetails={"StreamMode": "ON_DEMAND"})
    time.sleep(1)  # A gateway refuses by itself until the retry time that the shard gave it.
    assert set(errors_of_ten_pollers()) == {None}


def test_an_overloaded_on_demand_shard_fails_no_entry(cluster, stream):
    wire = Wire(cluster.ports["a"], "cbor")
    body = wire.encode({"StreamName": stream, "Records": entries(*[bytes(10_000)] * 500)})
    with ThreadPoolExecutor(24) as producers:
        replies = list(producers.map(lambda _: wire.call("PutRecords", body).body, range(24)))
    assert [reply.get("FailedRecordCount", reply) for reply in replies] == [0] * 24


def test_only_a_later_attempt_with_the_same_id_and_body_is_taken_for_a_retry(cluster, kinesis, stream):
    def attempt(zone, invocation, number, data):
        headers = {"amz-sdk-invocation-id": invocation, "amz-sdk-request": f"attempt={number}; max=3"}
        request = {"StreamName": stream, "PartitionKey": "k", "Data": data}
        return Wire(cluster.ports[zone]).call("PutRecord", request, headers).body["SequenceNumber"]

    assert attempt("a", "one", 1, b"A") == attempt("b", "one", 2, b"A") == attempt("c", "one", 3, b"A")
    attempt("a", "one", 2, b"B")
    attempt("a", "two", 2, b"A")
    assert attempt("a", "three", 1, b"C") != attempt("a", "three", 1, b"C")
    assert b"".join(record["Data"] for record in sdk.read_all(kinesis, stream)) == b"ABACC"


def test_a_retried_create_stream_gets_its_first_answer(cluster):
    def attempt(zone, invocation, number):
        headers = {"amz-sdk-invocation-id": invocation, "amz-sdk-request": f"attempt={number}; max=3"}
        return Wire(cluster.ports[zone]).call("CreateStream", {"StreamName": "retried", "ShardCount": 1}, headers).error

    assert not attempt("a", "one", 1) and not attempt("b", "one", 2)
    assert attempt("a", "two", 2) == "ResourceInUseException"


def test_a_retried_change_is_made_once_and_a_refused_one_is_judged_anew(cluster, kinesis, provisioned):
    def attempt(operation, body, invocation, number):
        headers = {"amz-sdk-invocation-id": invocation, "amz-sdk-request": f"attempt={number}; max=3"}
        return Wire(cluster.ports["abc"[number]]).call(operation, body, headers).error

    split = {"StreamName": provisioned, "ShardToSplit": "shardId-000000000000", "NewStartingHashKey": "1000"}
    assert not attempt("SplitShard", split, "split", 1) and not attempt("SplitShard", split, "split", 2)
    assert attempt("SplitShard", split, "another", 2)

    arn = kinesis.describe_stream_summary(StreamName=provisioned)["StreamDescriptionSummary"]["StreamARN"]
    consumer = {"StreamARN": arn, "ConsumerName": "reader"}
    assert not attempt("RegisterStreamConsumer", consumer, "one", 1)
    assert not attempt("RegisterStreamConsumer", consumer, "one", 2)
    assert attempt("RegisterStreamConsumer", consumer, "two", 1) == "ResourceInUseException"
    kinesis.deregister_stream_consumer(**consumer)
    assert not attempt("RegisterStreamConsumer", consumer, "two", 2)
