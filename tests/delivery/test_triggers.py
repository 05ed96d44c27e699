"""Functions that are called with a stream's records."""

import json
import threading
import time
from datetime import datetime

from support import sdk
from support.cluster import eventually

from parts.site import data_of, numbered

PARTIAL = {"FunctionResponseTypes": ["ReportBatchItemFailures"]}


def on_failure(arn):
    return {"DestinationConfig": {"OnFailure": {"Destination": arn}}}


def batches(requests):
    return [data_of(request.body) for request in requests]


def test_a_bad_record_is_bisected_out_and_named_and_the_shard_moves_on(site, emulator, stream):
    failures = site.stream(f"{stream}-failures")
    more = {"BisectBatchOnFunctionError": True, "MaximumRetryAttempts": 1}
    trigger = site.trigger(stream, "function", **more, **on_failure(sdk.arn(failures)))
    site.put(stream, [b"1", b"2", b"poison", b"4"])
    site.await_done(trigger, "trigger")

    events, stored = emulator.events(stream), sdk.read_all(site.kinesis, stream)
    calls = [b"1 2 poison 4", b"1 2", b"poison 4", b"poison", b"poison", b"4"]
    assert [b" ".join(data_of(event)) for event in events] == calls
    number = stored[0]["SequenceNumber"]
    fields = {"kinesisSchemaVersion": "1.0", "partitionKey": "key-0", "sequenceNumber": number, "data": "MQ=="}
    assert events[0]["Records"][0] == {
        "kinesis": fields | {"approximateArrivalTimestamp": stored[0]["ApproximateArrivalTimestamp"].timestamp()},
        "eventSource": "aws:kinesis",
        "eventVersion": "1.0",
        "eventID": f"{sdk.shard_id(0)}:{number}",
        "eventName": "aws:kinesis:record",
        "invokeIdentityArn": "arn:aws:iam::000000000000:role/tristream",
        "awsRegion": "us-east-1",
        "eventSourceARN": sdk.arn(stream),
    }
    (notice,) = (json.loads(record["Data"]) for record in sdk.read_all(site.kinesis, failures))
    batch, context = notice["KinesisBatchInfo"], notice["requestContext"]
    assert batch["startSequenceNumber"] == batch["endSequenceNumber"] == stored[2]["SequenceNumber"]
    assert (context["condition"], context["approximateInvokeCount"]) == ("RetryAttemptsExhausted", 2)


def test_a_partial_failure_is_retried_from_its_record_and_reaches_the_bucket(site, web, seaweedfs, stream):
    def answer(request):
        failed = [it for it, data in zip(request.body["Records"], data_of(request.body), strict=True) if data == b"bad"]
        return {"batchItemFailures": [{"itemIdentifier": it["kinesis"]["sequenceNumber"]} for it in failed]}

    url, requests = web.serve(stream, answer)
    trigger = site.trigger(stream, url, MaximumRetryAttempts=1, **PARTIAL, **on_failure(seaweedfs.bucket(stream)))
    site.put(stream, [b"1", b"2", b"bad", b"4"])
    site.await_done(trigger, "trigger")
    assert batches(requests) == [[b"1", b"2", b"bad", b"4"], [b"bad", b"4"]]
    ((key, notice),) = seaweedfs.objects(stream).items()
    assert key.startswith(f"aws/lambda/{trigger}/{sdk.shard_id(0)}/")
    assert data_of(json.loads(json.loads(notice)["payload"])) == [b"bad", b"4"]


def test_a_function_that_is_down_spends_no_retry_and_is_shown(site, web, stream):
    is_up = threading.Event()
    url, requests = web.serve(stream, lambda _: None if is_up.is_set() else (503, "starting"))
    trigger = site.trigger(stream, url, MaximumRetryAttempts=0, **on_failure(f"arn:aws:folder:::{stream}"))
    site.put(stream, [b"1"])

    def result():
        return site.functions.get_event_source_mapping(UUID=trigger)["LastProcessingResult"]

    eventually(lambda: "starting" in result() and len(requests) > 2)
    is_up.set()
    eventually(lambda: result() == "OK")
    assert not site.files(stream)


def test_a_record_that_grows_too_old_is_given_up(site, web, stream):
    url, _ = web.serve(stream, lambda _: (500, "no"))
    trigger = site.trigger(stream, url, MaximumRecordAgeInSeconds=1, **on_failure(f"arn:aws:folder:::{stream}"))
    site.put(stream, [b"1"])
    site.await_done(trigger, "trigger")
    (notice,) = map(json.loads, site.files(stream).values())
    assert notice["requestContext"]["condition"] == "RecordAgeExceeded"


def test_a_batch_closes_at_its_size_or_its_window_and_filters_come_first(site, web, stream):
    url, requests = web.serve(stream, lambda _: None)
    patterns = [{"data": {"n": [{"numeric": [">=", 3, "<", 7]}]}}, {"data": {"n": [9]}, "partitionKey": ["key-0"]}]
    filters = {"Filters": [{"Pattern": json.dumps(pattern)} for pattern in patterns]}
    trigger = site.trigger(stream, url, BatchSize=2, MaximumBatchingWindowInSeconds=2, FilterCriteria=filters)
    began = time.time()
    site.put(stream, [b"not JSON", *numbered(12)])
    eventually(lambda: len(requests) == 3)
    assert time.time() - began > 1.9
    site.put(stream, [b"filtered out, and passed all the same"])
    site.await_done(trigger, "trigger")
    assert batches(requests) == [numbered(2, 3), numbered(2, 5), numbered(1, 9)]


def test_no_event_passes_lambdas_limit(site, web, stream):
    url, requests = web.serve(stream, lambda _: None)
    trigger = site.trigger(stream, url, MaximumBatchingWindowInSeconds=1)
    records = [bytes([number]) * 1_000_000 for number in range(7)]
    site.put(stream, records)
    site.await_done(trigger, "trigger")
    assert [data for batch in batches(requests) for data in batch] == records
    assert max(int(request.headers["content-length"]) for request in requests) < 6 << 20


def test_lanes_run_at_once_and_each_key_keeps_its_order_through_a_split(site, web, stream):
    together, calls = threading.Barrier(3), iter(range(10**6))
    # The first three calls answer only once all three have come.
    url, requests = web.serve(stream, lambda _: next(calls) < 3 and together.wait(120))
    trigger = site.trigger(stream, url, ParallelizationFactor=3, BatchSize=20, MaximumRetryAttempts=0)
    site.put(stream, numbered(300), keys=30)
    site.command("stream", "resize", stream, "2")
    site.put(stream, numbered(300, start=300), keys=30)
    eventually(lambda: sum(map(len, batches(requests))) >= 600)
    site.await_done(trigger, "trigger")

    numbers = [json.loads(data)["n"] for batch in batches(requests) for data in batch]
    assert not together.broken and max(map(len, batches(requests))) <= 20
    assert all([n for n in numbers if n % 30 == key] == list(range(key, 600, 30)) for key in range(30))


def test_a_window_carries_its_state_and_ends_by_time_by_size_and_with_its_shard(site, web, name):
    def answer(request):
        seen = request.body["state"].get("seen", "") + b"".join(data_of(request.body)).decode()
        return {"state": {"seen": seen, "ballast": "x" * (2 << 19) if seen.endswith("!") else ""}}

    def finals(requests):
        return [request.body for request in requests if request.body["isFinalInvokeForWindow"]]

    short, long = site.stream(f"{name}-short"), site.stream(f"{name}-long")
    (short_url, short_calls), (long_url, long_calls) = web.serve(short, answer), web.serve(long, answer)
    site.trigger(short, short_url, TumblingWindowInSeconds=2, BatchSize=1)
    site.trigger(long, long_url, TumblingWindowInSeconds=900, BatchSize=1)

    site.put(short, [b"a", b"b", b"c"])
    (final,) = eventually(lambda: finals(short_calls))
    assert [request.body["state"].get("seen") for request in short_calls] == [None, "a", "ab", "abc"]
    start, end = (datetime.fromisoformat(final["window"][edge]) for edge in ("start", "end"))
    assert start <= sdk.read_all(site.kinesis, short)[0]["ApproximateArrivalTimestamp"] < end
    assert ((end - start).seconds, final["Records"], final["isWindowTerminatedEarly"]) == (2, [], False)

    site.put(long, [b"a", b"!", b"b"])
    site.command("stream", "resize", long, "2")
    eventually(lambda: len(finals(long_calls)) == 2)
    assert [(it["state"]["seen"], it["isWindowTerminatedEarly"]) for it in finals(long_calls)] == [
        ("a!", True),
        ("b", False),
    ]


def test_a_trigger_begins_where_it_is_told_and_keeps_its_place_while_disabled(site, web, stream):
    site.put(stream, [b"early"])
    time.sleep(0.01)
    site.put(stream, [b"middle"])
    middle = sdk.read_all(site.kinesis, stream)[1]["ApproximateArrivalTimestamp"].isoformat()
    calls = {}
    for label, start in [("time", middle), ("latest", "latest")]:
        url, requests = web.serve(f"{stream}/{label}", lambda _: None)
        created = site.command("trigger", "create", stream, url, "--from", start, "--enabled=false", "--json")
        calls[label] = json.loads(created)["name"], requests
    site.put(stream, [b"late"])

    for label, expected in [("time", [b"middle", b"late"]), ("latest", [b"late"])]:
        trigger, requests = calls[label]
        assert not requests
        site.command("trigger", "update", trigger, "--enabled=true")
        site.await_done(trigger, "trigger")
        assert [data for batch in batches(requests) for data in batch] == expected
