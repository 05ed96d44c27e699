"""CloudWatch's calls through boto3 and the AWS CLI, in each of its three protocols."""

import json
import os
import subprocess
import time
from contextlib import closing
from datetime import UTC, datetime, timedelta

import boto3
import pytest
from aws_kinesis_agg.aggregator import AggRecord
from botocore.config import Config
from botocore.exceptions import ClientError

from support import sdk
from support.cluster import ZONES, eventually
from support.metrics import Watch, last_day, named, samples

KINESIS = "AWS/Kinesis"
CONTENT_TYPES = {"query": "text/xml", "json": "application/x-amz-json-1.0", "smithy-rpc-v2-cbor": "application/cbor"}


@pytest.fixture(params=CONTENT_TYPES)
def any_protocol(request, cluster):
    """boto3 speaks the first protocol of its own list that the service's model has."""
    session = boto3.Session()
    model = session._loader.load_service_model("cloudwatch", "service-2")
    model["metadata"] |= {"protocols": [request.param], "protocol": request.param}
    config = Config(retries={"total_max_attempts": 1}, parameter_validation=False)
    client = session.client("cloudwatch", endpoint_url=cluster.url("b"), config=config)
    headers = client.list_metrics(Namespace="none")["ResponseMetadata"]["HTTPHeaders"]
    assert headers["content-type"] == CONTENT_TYPES[request.param]
    return client


@pytest.fixture(scope="module")
def cloudwatch(cluster):
    return sdk.client(cluster.url("c"), "cloudwatch")


def entries(count, size, keys=1_000):
    return [{"PartitionKey": f"{number % keys:03}", "Data": bytes(size - 3)} for number in range(count)]


def query(number, stream, name="IncomingRecords", stat="Sum", period=86_400):
    metric = named(KINESIS, name, StreamName=stream)
    return {"Id": f"m{number}", "MetricStat": {"Metric": metric, "Period": period, "Stat": stat}}


def test_traffic_through_every_zone_adds_up_and_equals_prometheus(cluster, kinesis, any_protocol, name):
    sdk.create_unthrottled(kinesis, name, 3)
    for zone, count in zip(ZONES, [10, 20, 30], strict=True):
        sdk.client(cluster.url(zone)).put_records(StreamName=name, Records=entries(count, 100))
    sdk.put(kinesis, name, bytes(997))
    assert len(sdk.read_all(kinesis, name)) == 61

    watch = Watch(any_protocol, KINESIS, StreamName=name)
    puts = {"Bytes": 6_000, "Success": 3, "Records": 60, "TotalRecords": 60, "SuccessfulRecords": 60}
    puts |= {"FailedRecords": 0, "ThrottledRecords": 0}
    expected = {f"PutRecords.{it}": total for it, total in puts.items()}
    expected |= {"IncomingBytes": 7_000, "IncomingRecords": 61, "PutRecord.Bytes": 1_000, "PutRecord.Success": 1}
    expected |= {"GetRecords.Bytes": 7_000, "GetRecords.Records": 61, "GetRecords.Success": 3}
    expected |= {"GetRecords.IteratorAgeMilliseconds": 0}
    expected |= {"WriteProvisionedThroughputExceeded": 0, "ReadProvisionedThroughputExceeded": 0}
    watch.await_sums(expected)
    assert watch.names() == {*expected, "PutRecord.Latency", "PutRecords.Latency", "GetRecords.Latency"}
    point = watch["PutRecords.Bytes"]
    assert abs(datetime.now(UTC) - timedelta(hours=23) - point.pop("Timestamp")) < timedelta(minutes=5)
    assert point == {
        "SampleCount": 3,
        "Sum": 6_000,
        "Minimum": 1_000,
        "Maximum": 3_000,
        "Average": 2_000,
        "Unit": "Bytes",
    }
    assert sum(samples(cluster, "stream_incoming_bytes_total", stream=name)) == 7_000
    assert samples(cluster, "call_requests_total", stream=name, operation="PutRecords") == [1, 1, 1]

    latency = watch["PutRecords.Latency"]
    asked = named(KINESIS, "PutRecords.Latency", StreamName=name) | last_day() | {"Period": 86_400}
    (point,) = any_protocol.get_metric_statistics(**asked, ExtendedStatistics=["p0", "p50", "p100"])["Datapoints"]
    low, middle, high = (point["ExtendedStatistics"][it] for it in ["p0", "p50", "p100"])
    assert 0 < low == latency["Minimum"] <= middle <= high == latency["Maximum"] and point["Unit"] == "Milliseconds"
    assert not any_protocol.get_metric_statistics(**asked, Statistics=["Sum"], Unit="Bytes")["Datapoints"]
    assert not Watch(any_protocol, KINESIS)["IncomingBytes"]

    queries = [query(n, name, stat="Maximum", name="PutRecords.Records") | {"ReturnData": n != 3} for n in range(12)]
    queries[0] = query(0, "no-such-stream") | {"Label": "<none> & é"}
    results = any_protocol.get_metric_data(MetricDataQueries=queries, **last_day())["MetricDataResults"]
    assert [(it["Id"], it["Label"], it["Values"], it["StatusCode"]) for it in results] == [
        ("m0", "<none> & é", [], "Complete"),
        *((f"m{n}", "PutRecords.Records", [30], "Complete") for n in range(1, 12) if n != 3),
    ]


def test_what_cannot_be_answered_is_refused_with_its_cause(any_protocol):
    def refusal(call, **parameters):
        with pytest.raises(ClientError) as refused:
            call(**{name: value for name, value in parameters.items() if value is not None})
        return f"{refused.value.response['Error']['Code']}: {refused.value.response['Error']['Message']}"

    span = last_day()
    good = named(KINESIS, "IncomingBytes", StreamName="s") | span | {"Period": 60, "Statistics": ["Sum"]}
    for change, code, words in [
        ({"Period": 7}, "InvalidParameterValue", "multiple of 60"),
        ({"Period": -60}, "InvalidParameterValue", "Period"),
        ({"Period": 30}, "InvalidParameterCombination", "1,440"),
        ({"EndTime": span["StartTime"]}, "InvalidParameterValue", "less than"),
        ({"StartTime": None}, "MissingParameter", "StartTime"),
        ({"Statistics": None}, "InvalidParameterCombination", "Statistics"),
        ({"Statistics": ["Median<"]}, "InvalidParameterValue", "Median<"),
        ({"ExtendedStatistics": ["p99"]}, "InvalidParameterValue", "only of latencies"),
    ]:
        said = refusal(any_protocol.get_metric_statistics, **good | change)
        assert said.startswith(code) and words in said, said
    for queries, words in [
        ([{"Id": "e", "Expression": "m1 * 2"}], "metric math"),
        ([query(1, "s")] * 2, "Id of its own"),
    ]:
        assert words in refusal(any_protocol.get_metric_data, MetricDataQueries=queries, **span)
    assert refusal(any_protocol.list_metrics, NextToken="00").startswith("InvalidNextToken")
    assert "DescribeAlarms" in refusal(any_protocol.describe_alarms)


def test_points_come_in_pages_in_either_order(kinesis, cloudwatch, stream):
    for count in 1, 2, 3:
        kinesis.put_records(StreamName=stream, Records=entries(count, 10))
        time.sleep(6.5 if count < 3 else 0)
    Watch(cloudwatch, KINESIS, StreamName=stream).await_sums({"IncomingRecords": 6})
    now = datetime.now(UTC)
    request = {"StartTime": now - timedelta(minutes=10), "EndTime": now + timedelta(minutes=1), "MaxDatapoints": 2}
    request["MetricDataQueries"] = [query(number, stream, period=5) for number in range(2)]
    for order, values in [("TimestampAscending", [1, 2, 3]), ("TimestampDescending", [3, 2, 1])]:
        pages = list(cloudwatch.get_paginator("get_metric_data").paginate(**request, ScanBy=order))
        got = [(it["Id"], value) for page in pages for it in page["MetricDataResults"] for value in it["Values"]]
        assert len(pages) == 3 and got == [(name, value) for name in ["m0", "m1"] for value in values]


def test_shards_have_series_only_for_what_enhanced_monitoring_names(cluster, kinesis, cloudwatch, name):
    def listed():
        pages = cloudwatch.get_paginator("list_metrics").paginate(Dimensions=[*of_stream, {"Name": "ShardId"}])
        return [(it["MetricName"], it["Dimensions"][1]["Value"]) for page in pages for it in page["Metrics"]]

    def put_into_each():
        keys = [shard["HashKeyRange"]["StartingHashKey"] for shard in kinesis.list_shards(StreamName=name)["Shards"]]
        kinesis.put_records(StreamName=name, Records=[entries(1, 10)[0] | {"ExplicitHashKey": key} for key in keys])

    of_stream = [{"Name": "StreamName", "Value": name}]
    sdk.create_unthrottled(kinesis, name, 260)
    put_into_each()
    Watch(cloudwatch, KINESIS, StreamName=name).await_sums({"IncomingRecords": 260})
    assert not listed() and not samples(cluster, "shard_incoming_records_total", stream=name)

    kinesis.enable_enhanced_monitoring(StreamName=name, ShardLevelMetrics=["IncomingBytes", "IncomingRecords"])
    put_into_each()
    sdk.read_all(kinesis, name)
    Watch(cloudwatch, KINESIS, StreamName=name).await_sums({"IncomingRecords": 520, "GetRecords.Records": 520})
    assert listed() == [(it, sdk.shard_id(n)) for n in range(260) for it in ["IncomingBytes", "IncomingRecords"]]
    assert samples(cluster, "shard_incoming_records_total", stream=name) == [1] * 260

    cluster.command("stream", "update", name, "--shard-metrics")
    kinesis.get_records(ShardIterator=sdk.iterator(kinesis, name, 7))
    shard = Watch(cloudwatch, KINESIS, StreamName=name, ShardId=sdk.shard_id(7))
    shard.await_sums({"IncomingBytes": 10, "OutgoingBytes": 20, "OutgoingRecords": 2, "IteratorAgeMilliseconds": 0})
    kinesis.delete_stream(StreamName=name)


def test_every_throttled_record_and_read_is_counted(cluster, kinesis, cloudwatch, provisioned):
    cluster.command("stream", "update", provisioned, "--limit-scale=0.01")
    refused = kinesis.put_records(StreamName=provisioned, Records=entries(100, 20))["FailedRecordCount"]
    position = sdk.iterator(kinesis, provisioned)
    failures = [sdk.error_of(kinesis.get_records, ShardIterator=position) for _ in range(20)]
    throttled = failures.count("ProvisionedThroughputExceededException")
    assert refused and throttled
    expected = {"WriteProvisionedThroughputExceeded": refused, "PutRecords.ThrottledRecords": refused}
    expected |= {
        "PutRecords.FailedRecords": 0,
        "IncomingRecords": 100 - refused,
        "PutRecords.Bytes": 20 * (100 - refused),
    }
    expected |= {"ReadProvisionedThroughputExceeded": throttled, "GetRecords.Success": 20 - throttled}
    Watch(cloudwatch, KINESIS, StreamName=provisioned).await_sums(expected)


def test_a_record_that_waits_out_throttling_counts_once(cluster, cloudwatch, provisioned, tmp_path):
    cluster.command("stream", "update", provisioned, "--limit-scale=0.1")
    (tmp_path / "lines").write_text("line\n" * 400)
    cluster.command("put", provisioned, str(tmp_path / "lines"))
    watch = Watch(cloudwatch, KINESIS, StreamName=provisioned)
    watch.await_sums({"IncomingRecords": 400, "PutRecords.SuccessfulRecords": 400})
    assert 0 < watch["WriteProvisionedThroughputExceeded"]["Sum"] <= 400


def test_a_registered_consumer_has_its_own_series(kinesis, cloudwatch, stream):
    sdk.put(kinesis, stream, b"1234567")
    consumer = sdk.register(kinesis, stream)
    with closing(sdk.subscribe(kinesis, consumer)) as events:
        second = sdk.error_of(lambda: sdk.subscribe(kinesis, consumer))
        next(event for event in events if event["Records"])
    watch = Watch(cloudwatch, KINESIS, StreamName=stream, ConsumerName="reader")
    expected = {"SubscribeToShard.Success": 1 + (second is None), "SubscribeToShard.RateExceeded": second is not None}
    expected |= {"SubscribeToShardEvent.Bytes": 10, "SubscribeToShardEvent.Records": 1}
    watch.await_sums(expected | {"SubscribeToShardEvent.MillisBehindLatest": 0})
    assert watch["SubscribeToShardEvent.Success"]["Average"] == 1


def test_a_reader_that_has_stopped_shows_a_lag_that_grows(cluster, kinesis, cloudwatch, stream):
    number = sdk.put(kinesis, stream, b"read")["SequenceNumber"]
    cluster.command("get", stream, "--group=stopped")
    dynamodb, table = sdk.client(cluster.url(), "dynamodb"), f"{stream}-kcl"
    key = {"KeySchema": [{"AttributeName": "leaseKey", "KeyType": "HASH"}], "BillingMode": "PAY_PER_REQUEST"}
    dynamodb.create_table(
        TableName=table, AttributeDefinitions=[{"AttributeName": "leaseKey", "AttributeType": "S"}], **key
    )
    dynamodb.put_item(TableName=table, Item={"leaseKey": {"S": sdk.shard_id(0)}, "checkpoint": {"S": number}})
    sdk.put(kinesis, stream, b"unread")
    for group in "stopped", table:
        watch = Watch(cloudwatch, "Tristream", StreamName=stream, GroupName=group)
        eventually(lambda watch=watch: watch["Group.LagMilliseconds"].get("Maximum", 0) > 5_000, pause=0.5)
        assert max(samples(cluster, "group_lag_seconds", stream=stream, group=group)) > 5
    dynamodb.delete_table(TableName=table)


def test_an_aggregate_with_keys_of_another_shard_is_flagged(kinesis, cloudwatch, name):
    sdk.create_unthrottled(kinesis, name, 2)
    aggregate = AggRecord()
    for hash_key in 1, 2, sdk.TOP_HASH_KEY:
        aggregate.add_user_record("key", b"data", str(hash_key))
    kinesis.put_record(StreamName=name, PartitionKey="a", ExplicitHashKey="1", Data=aggregate.get_contents()[2])
    Watch(cloudwatch, "Tristream", StreamName=name).await_sums({"MisroutedRecords": 1})


def test_a_key_sees_only_the_metrics_of_its_streams(secured):
    kinesis = sdk.signing_client(secured)
    for stream in "watched-mine", "watched-theirs":
        sdk.create_unthrottled(kinesis, stream, 1)
        sdk.put(kinesis, stream, b"x")
    admin = sdk.signing_client(secured, service="cloudwatch")
    Watch(admin, KINESIS, StreamName="watched-theirs").await_sums({"IncomingRecords": 1})
    key = secured.new_key("write:watched-mine")
    own = sdk.signing_client(secured, key, "cloudwatch")
    Watch(own, KINESIS, StreamName="watched-mine").await_sums({"IncomingRecords": 1})
    assert not Watch(own, KINESIS, StreamName="watched-theirs")["IncomingRecords"]
    assert {it["Dimensions"][0]["Value"] for it in own.list_metrics()["Metrics"]} == {"watched-mine"}
    assert [it["name"] for it in json.loads(secured.command("usage", "--json", key=key))["streams"]] == ["watched-mine"]
    forged = sdk.signing_client(secured, key._replace(secret="wrong"), "cloudwatch")
    assert sdk.error_of(forged.list_metrics) == "InvalidSignatureException"


def test_the_cli_reads_the_whole_history_after_the_loss_of_a_zone(own_cluster):
    def aws(*arguments):
        command = [os.environ["CLIENT_AWS_CLI"], "--endpoint-url", own_cluster.url("b"), "cloudwatch", *arguments]
        return json.loads(subprocess.check_output(command, timeout=180))

    kinesis = sdk.client(own_cluster.url("a"))
    sdk.create_unthrottled(kinesis, "s", 3)
    kinesis.put_records(StreamName="s", Records=entries(50, 10))
    watch = Watch(sdk.client(own_cluster.url("b"), "cloudwatch"), KINESIS, StreamName="s")
    watch.await_sums({"IncomingRecords": 50, "PutRecords.Records": 50})
    own_cluster.kill("a")
    sdk.client(own_cluster.url("c"), retries=True).put_records(StreamName="s", Records=entries(7, 10))
    watch.await_sums({"IncomingRecords": 57, "PutRecords.Records": 57})

    span = [
        f"--{flag}-time={time.isoformat()}" for flag, time in zip(["start", "end"], last_day().values(), strict=True)
    ]
    metric = ["--namespace", KINESIS, "--metric-name=IncomingRecords", "--dimensions", "Name=StreamName,Value=s"]
    assert aws("list-metrics", *metric)["Metrics"] == [named(KINESIS, "IncomingRecords", StreamName="s")]
    (point,) = aws("get-metric-statistics", *metric, *span, "--period=86400", "--statistics=Sum")["Datapoints"]
    (result,) = aws("get-metric-data", *span, "--metric-data-queries", json.dumps([query(1, "s")]))["MetricDataResults"]
    assert (point["Sum"], result["Values"], result["Timestamps"]) == (57, [57], [point["Timestamp"]])
