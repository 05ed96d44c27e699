"""Delivery to S3 and to folders."""

import gzip
import io
import json
import re
import struct
import time
import zipfile
from datetime import UTC, date, datetime
from decimal import Decimal
from urllib.parse import unquote
from zoneinfo import ZoneInfo

import cramjam
import pyarrow.parquet
import pytest
from aws_kinesis_agg.aggregator import AggRecord
from support import sdk
from support.cluster import eventually

from parts.site import NEWLINES, ROLE, errors, folder, lines, numbered, partitioned, processor

UUID = r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"


def query(text):
    return processor("MetadataExtraction", MetadataExtractionQuery=text, JsonParsingEngine="JQ-1.6")


def test_a_batch_waits_for_its_interval_and_becomes_one_gzip_object(site, seaweedfs, name):
    destination = {"RoleARN": ROLE, "BucketARN": seaweedfs.bucket(name), "Prefix": "in/", "CompressionFormat": "GZIP"}
    site.deliver(name, "S3", destination | {"BufferingHints": {"SizeInMBs": 1, "IntervalInSeconds": 5}})
    began = time.time()
    site.put_directly(name, [b"a", b"b"])
    site.firehose.put_record(DeliveryStreamName=name, Record={"Data": b"c"})
    were_put_in_time = time.time() - began < 4

    eventually(lambda: seaweedfs.objects(name))
    assert time.time() - began > 4.9
    site.await_done(name)
    objects = seaweedfs.objects(name)
    assert b"".join(gzip.decompress(objects[key]) for key in sorted(objects)) == b"abc"
    assert len(objects) == 1 or not were_put_in_time
    assert re.fullmatch(rf"in/\d{{4}}(/\d\d){{3}}/{name}-1-\d{{4}}(-\d\d){{5}}-{UUID}\.gz", min(objects))

    expected = {"IncomingBytes": 3, "IncomingRecords": 3, "IncomingPutRequests": 2, "ThrottledRecords": 0}
    expected |= {"PutRecord.Bytes": 1, "PutRecord.Requests": 1}
    expected |= {"PutRecordBatch.Bytes": 2, "PutRecordBatch.Records": 2, "PutRecordBatch.Requests": 1}
    expected |= {"DeliveryToS3.Records": 3, "DeliveryToS3.Bytes": sum(map(len, objects.values()))}
    expected |= {"DeliveryToS3.ObjectCount": len(objects), "DeliveryToS3.Success": len(objects)}
    watch = site.watch(name)
    watch.await_sums(expected)
    assert watch.names() == {*expected, "PutRecord.Latency", "PutRecordBatch.Latency", "DeliveryToS3.DataFreshness"}
    freshness = watch["DeliveryToS3.DataFreshness"]
    assert freshness["Unit"] == "Seconds" and 4.9 < freshness["Maximum"] <= time.time() - began


def test_a_full_buffer_does_not_wait_and_the_rest_does(site, stream):
    site.deliver(
        stream, "ExtendedS3", folder(stream, BufferingHints={"SizeInMBs": 1, "IntervalInSeconds": 900}), stream
    )
    site.put(stream, [bytes([number]) * (256 << 10) for number in range(9)])
    eventually(lambda: len(site.files(stream)) == 2)
    expected = {b"".join(bytes([number]) * (256 << 10) for number in run) for run in (range(4), range(4, 8))}
    assert set(site.files(stream).values()) == expected
    assert site.describe("delivery", stream)["status"]["lag_ms"] > 0


def from_hadoop_snappy(data):
    plain = b""
    while data:
        size, packed = struct.unpack(">II", data[:8])
        block, data = bytes(cramjam.snappy.decompress_raw(data[8 : 8 + packed])), data[8 + packed :]
        assert len(block) == size
        plain += block
    return plain


def from_zip(data):
    archive = zipfile.ZipFile(io.BytesIO(data))
    (only,) = archive.namelist()
    return archive.read(only)


def test_several_delivery_streams_on_one_stream_each_write_their_own_compression(site, stream):
    forms = {
        "ZIP": (".zip", from_zip),
        "Snappy": (".snappy", cramjam.snappy.decompress),
        "HADOOP_SNAPPY": (".hsnappy", from_hadoop_snappy),
        "ZSTD": (".zst", cramjam.zstd.decompress),
    }
    site.put(stream, [b"before the delivery streams"])
    for form in forms:
        site.deliver(f"{stream}-{form}", "ExtendedS3", folder(form, NEWLINES, CompressionFormat=form), stream)
    records = [b"%d" % number * 50_000 for number in range(8)]
    site.put(stream, records)
    for form, (extension, decompress) in forms.items():
        site.await_done(f"{stream}-{form}")
        files = site.files(form)
        assert all(key.endswith(extension) and len(body) < 50_000 for key, body in files.items())
        assert sorted(lines({key: bytes(decompress(body)) for key, body in files.items()})) == records


def test_prefix_expressions_follow_the_arrival_time_in_the_time_zone(site, stream):
    prefix = "y=!{timestamp:yyyy}/!{timestamp:DDD'at'HH.mm}/!{firehose:random-string}/"
    more = {"ErrorOutputPrefix": "errors/", "CustomTimeZone": "Asia/Kolkata", "FileExtension": ".log"}
    site.deliver(stream, "ExtendedS3", folder(stream, Prefix=prefix, **more), stream)
    site.put(stream, [b"x"])
    site.await_done(stream)
    arrival = sdk.read_all(site.kinesis, stream)[0]["ApproximateArrivalTimestamp"].astimezone(ZoneInfo("Asia/Kolkata"))
    (key,) = site.files(stream)
    assert re.fullmatch(rf"{arrival:y=%Y/%jat%H.%M}/\w{{11}}/{stream}-1-{arrival:%Y-%m-%d-%H-%M-%S}-{UUID}\.log", key)


@pytest.mark.parametrize("where", ["folder", "s3"])
def test_partition_keys_stay_data_and_a_record_without_one_blocks_nothing(site, seaweedfs, stream, where):
    destination = folder(stream, query('{who: .who, year: .at | strftime("%Y")}'), NEWLINES)
    destination |= partitioned("data/!{partitionKeyFromQuery:who}/year=!{partitionKeyFromQuery:year}/")
    if where == "s3":
        destination["BucketARN"] = seaweedfs.bucket(stream)
    site.deliver(stream, "ExtendedS3", destination, stream)
    values = ["plain", "..", "../../../escaped", "/etc", "a b%2F?#\n\0é", "!{firehose:random-string}"]
    good = {value: json.dumps({"who": value, "at": 86400 * 366}).encode() for value in values}
    bad = [
        b"not JSON",
        b'{"at": 0}',
        b'{"who": "", "at": 0}',
        b'{"who": "x"}',
        b'{"who": "%s", "at": 0}' % (b"x" * 300),
    ]
    site.put(stream, [*bad, *good.values()])
    site.await_done(stream)

    objects = seaweedfs.objects(stream) if where == "s3" else site.files(stream)
    found = {tuple(key.split("/")[:-1]): body for key, body in objects.items() if not key.startswith("errors/")}
    assert {(top, unquote(who), year): body for (top, who, year), body in found.items()} == {
        ("data", value, "year=1971"): record + b"\n" for value, record in good.items()
    }
    failed = errors(objects, "errors/processing-failed/")
    assert set(failed) == set(bad) and '"who"' in failed[b'{"at": 0}']["errorMessage"]
    site.watch(stream).await_sums({"PartitionCount": len(values), "PartitionCountExceeded": 0})
    assert site.watch(stream)["JQProcessing.Duration"]["Unit"] == "Milliseconds"


def test_more_partitions_than_one_checkpoint_lists_are_all_delivered(site, stream):
    site.put(stream, numbered(1100))
    source = {"KinesisStreamARN": stream, "StartingPosition": "TRIM_HORIZON"}
    destination = folder(stream, query("{n}"), NEWLINES, **partitioned("!{partitionKeyFromQuery:n}/"))
    settings = site.folder / "settings.json"
    settings.write_text(
        json.dumps({"KinesisStreamSourceConfiguration": source, "ExtendedS3DestinationConfiguration": destination})
    )
    site.command("delivery", "create", stream, "--settings", str(settings))
    site.await_done(stream)
    found = sorted((int(key.split("/")[0]), body) for key, body in site.files(stream).items())
    assert found == [(number, record + b"\n") for number, record in enumerate(numbered(1100))]


def parquet(table, **serde):
    return {
        "SchemaConfiguration": {"DatabaseName": "lake", "TableName": table},
        "InputFormatConfiguration": {"Deserializer": {"OpenXJsonSerDe": {"ColumnToJsonKeyMappings": {"at": "time"}}}},
        "OutputFormatConfiguration": {"Serializer": {"ParquetSerDe": serde}},
    }


def rows_of(files):
    tables = [pyarrow.parquet.read_table(io.BytesIO(body)) for key, body in files.items() if key.endswith(".parquet")]
    return sorted((row for table in tables for row in table.to_pylist()), key=lambda row: row["id"])


@pytest.mark.parametrize(
    "serde", [{}, {"Compression": "GZIP", "WriterVersion": "V2", "EnableDictionaryCompression": True}]
)
def test_pyarrow_reads_the_parquet_and_a_record_that_does_not_fit_leaves_no_trace_in_it(site, stream, serde):
    columns = "id:bigint,ok:boolean,small:tinyint,ratio:double,price:decimal(22,2),day:date,at:timestamp,name:string"
    columns += ",grid:array<array<int>>,parts:array<struct<sku:string,tags:map<string,float>>>"
    conversion = parquet(f"struct<{columns}>", **serde)
    site.deliver(stream, "ExtendedS3", folder(stream, DataFormatConversionConfiguration=conversion), stream)
    full = """{"ID": 1, "ok": true, "small": -8, "ratio": 0.5, "price": 12345678901234567890.12, "day": "2027-01-02",
        "time": "2027-01-02T03:04:05.678Z", "name": "é\\"", "grid": [[1, 2], [], null, [null, 3]], "other": 1,
        "parts": [{"sku": "a", "tags": {"x": 1.5, "y": null}}, null, {"tags": {}}]}"""
    bad = [b'{"id": 9, "name": "half", "grid": [[7], ["x"]]}', b'{"id": 9, "small": 200}', b"[]", b'{"id": 9}{']
    site.put(stream, [full.encode(), *bad, b'{"id": 2, "grid": []}\n{"id": "3", "name": {"a": 1}}'])
    site.await_done(stream)

    empty = dict.fromkeys(["ok", "small", "ratio", "price", "day", "at", "name", "grid", "parts"])
    first = {"id": 1, "ok": True, "small": -8, "ratio": 0.5, "price": Decimal("12345678901234567890.12")}
    first |= {"day": date(2027, 1, 2), "at": datetime(2027, 1, 2, 3, 4, 5, 678000, UTC), "name": 'é"'}
    first |= {"grid": [[1, 2], [], None, [None, 3]]}
    first |= {"parts": [{"sku": "a", "tags": [("x", 1.5), ("y", None)]}, None, {"sku": None, "tags": []}]}
    files = site.files(stream)
    assert rows_of(files) == [first, empty | {"id": 2, "grid": []}, empty | {"id": 3, "name": '{"a": 1}'}]
    failed = errors(files, "format-conversion-failed/")
    assert set(failed) == set(bad) and failed[bad[1]]["errorMessage"].startswith("small: ")
    failures = {"FailedConversion.Records": 4, "FailedConversion.Bytes": len(b"".join(bad))}
    site.watch(stream).await_sums(failures | {"SucceedConversion.Records": 2, "DeliveryToS3.Records": 2})


def test_the_columns_may_come_from_a_glue_table(site, web, stream):
    columns = [{"Name": "id", "Type": "int"}, {"Name": "tags", "Type": "array<string>"}]
    _, requests = web.serve("glue/", lambda _: {"Table": {"StorageDescriptor": {"Columns": columns}}})
    site.deliver(stream, "ExtendedS3", folder(stream, DataFormatConversionConfiguration=parquet("events")), stream)
    site.put(stream, [b'{"id": 1, "tags": ["a"]}'])
    site.await_done(stream)
    assert rows_of(site.files(stream)) == [{"id": 1, "tags": ["a"]}]
    assert requests[0].body == {"DatabaseName": "lake", "Name": "events"}
    assert "/glue/aws4_request" in requests[0].headers["authorization"]


def test_a_transformation_keeps_drops_and_fails_records_and_the_backup_has_them_all(site, emulator, stream):
    transform = processor("Lambda", LambdaArn="function", NumberOfRetries="1")
    backup = {"S3BackupMode": "Enabled", "S3BackupConfiguration": folder(f"{stream}-backup")}
    site.deliver(stream, "ExtendedS3", folder(stream, transform, NEWLINES, Prefix="in/", **backup), stream)
    for records in [b"keep", b"drop", b"fail"], [b"poison"], [b"after"]:
        site.put(stream, records)
        site.await_done(stream)

    files = site.files(stream)
    assert sorted(lines(files, "in/2")) == [b"AFTER", b"KEEP"]
    failed = errors(files, "in/processing-failed/")
    assert {data: entry["attemptsMade"] for data, entry in failed.items()} == {b"fail": 1, b"poison": 2}
    assert (
        failed[b"poison"]["errorCode"] == "Lambda.FunctionError" and "ValueError" in failed[b"poison"]["errorMessage"]
    )
    assert sorted(lines(site.files(f"{stream}-backup"))) == [b"after", b"drop", b"fail", b"keep", b"poison"]
    event, stored = emulator.events(stream)[0], sdk.read_all(site.kinesis, stream)[0]
    assert event["sourceKinesisStreamArn"] == sdk.arn(stream)
    assert event["records"][0]["kinesisRecordMetadata"]["sequenceNumber"] == stored["SequenceNumber"]
    eventually(lambda: site.describe("delivery", stream)["status"].items() >= {"delivered": 2, "failed": 2}.items())

    expected = {"DataReadFromKinesisStream.Records": 5, "DataReadFromKinesisStream.Bytes": 23, "ThrottledGetRecords": 0}
    expected |= {"SucceedProcessing.Records": 3, "SucceedProcessing.Bytes": 13, "ExecuteProcessing.Success": 2}
    watch = site.watch(stream)
    watch.await_sums(expected | {"BackupToS3.Records": 5, "BackupToS3.Success": 3, "DeliveryToS3.Records": 2})
    assert watch["ExecuteProcessing.Duration"]["SampleCount"] == watch["ExecuteProcessing.Success"]["SampleCount"] == 4
    assert {"KinesisMillisBehindLatest", "BackupToS3.DataFreshness", "BackupToS3.Bytes"} <= watch.names()


def test_a_cloudwatch_logs_record_is_unpacked_and_split(site, name):
    processors = [processor("Decompression"), processor("CloudWatchLogProcessing", DataMessageExtraction="true")]
    processors += [processor("RecordDeAggregation", SubRecordType="JSON"), processor(NEWLINES["Type"], Delimiter="|")]
    site.deliver(name, "ExtendedS3", folder(name, *processors))

    def subscription(kind, *messages):
        return gzip.compress(
            json.dumps({"messageType": kind, "logEvents": [{"message": m} for m in messages]}).encode()
        )

    site.put_directly(
        name, [subscription("CONTROL_MESSAGE", "{}"), b"plain", subscription("DATA_MESSAGE", "[1][2]", "3")]
    )
    site.await_done(name)
    files = site.files(name)
    assert lines(files, "2") == [b"[1]|[2]|3|"]
    assert errors(files, "processing-failed/")[b"plain"]["errorCode"] == "Decompression.Failed"


def test_an_aggregate_with_keys_of_two_shards_is_delivered_whole_and_so_is_a_resharded_stream(site, name):
    stream = site.stream(name, shards=2)
    waiting = {"SizeInMBs": 1, "IntervalInSeconds": 2}
    site.deliver(name, "ExtendedS3", folder(name, NEWLINES, BufferingHints=waiting), stream)
    aggregate = AggRecord()
    for key, hash_key in [("low", "0"), ("high", str(sdk.TOP_HASH_KEY))]:
        aggregate.add_user_record(key, key.encode(), hash_key)
    sdk.put(site.kinesis, stream, aggregate.get_contents()[2], key="low")
    for count, start in [(4, 0), (2, 100), (1, 200)]:
        site.put(stream, numbered(100, start), keys=20)
        site.command("stream", "resize", stream, str(count))
    site.put(stream, [b"last"])
    eventually(lambda: b"last" in lines(site.files(name)))
    assert sorted(lines(site.files(name))) == sorted([b"low", b"high", b"last", *numbered(300)])


def test_the_encryption_key_is_passed_to_s3(site, seaweedfs, s3_relay, name):
    key = "arn:aws:kms:us-east-1:000000000000:key/1234"
    encryption = {"KMSEncryptionConfig": {"AWSKMSKeyARN": key}}
    site.deliver(name, "S3", folder(name, BucketARN=seaweedfs.bucket(name), EncryptionConfiguration=encryption))
    site.put_directly(name, [b"x"])
    (head,) = eventually(lambda: re.findall(rb"(?s)PUT /%s/.*?\r\n\r\n" % name.encode(), bytes(s3_relay.sent))[:1])
    assert b"x-amz-server-side-encryption: aws:kms\r\n" in head
    assert b"x-amz-server-side-encryption-aws-kms-key-id: %s\r\n" % key.encode() in head
    site.firehose.delete_delivery_stream(DeliveryStreamName=name)


def test_a_destination_that_cannot_be_written_is_shown_and_loses_nothing(site, name):
    site.deliver(name, "ExtendedS3", folder(name, NEWLINES))
    (site.root / name).write_text("a file, where the folder should be")
    site.put_directly(name, numbered(3))
    site.await_problem(name, f"folder {name} cannot be written")
    described = site.firehose.describe_delivery_stream(DeliveryStreamName=name)["DeliveryStreamDescription"]
    assert "cannot be written" in described["FailureDescription"]["Details"]
    site.watch(name).await_sums({"DeliveryToS3.Success": 0})
    eventually(lambda: site.watch(name)["DeliveryToS3.DataFreshness"].get("Maximum"), pause=0.2)

    site.put_directly(name, numbered(3, start=3))
    (site.root / name).unlink()
    site.await_done(name)
    assert sorted(lines(site.files(name))) == numbered(6)
    eventually(lambda: not site.describe("delivery", name)["status"]["problems"])


def test_an_update_in_the_middle_of_a_batch_leaves_each_record_once(site, seaweedfs, s3_relay, name):
    site.deliver(name, "ExtendedS3", folder(name, NEWLINES, BucketARN=seaweedfs.bucket(name), Prefix="old/"))
    s3_relay.hold(f"PUT /{name}/old/".encode())
    try:
        site.put_directly(name, numbered(3))
        eventually(lambda: s3_relay.held)
        assert lines(seaweedfs.objects(name), "old/") == numbered(3)
        site.command("delivery", "update", name, "--prefix=new/")
        site.await_done(name)
    finally:
        s3_relay.release()
    ((key, body),) = seaweedfs.objects(name).items()
    assert key.startswith("new/") and f"/{name}-2-" in key and body.splitlines() == numbered(3)
