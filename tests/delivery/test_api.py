"""Managing pipelines with boto3, the command line and OpenTofu."""

import os
import shutil
import subprocess

import pytest
from botocore.exceptions import ClientError
from support import sdk
from support.cluster import eventually
from support.sdk import error_of

from parts.servers import PROGRAMS, is_listening
from parts.site import ROLE, Site, endpoint, folder, lines, processor, search_index, table

INVALID, MISSING = "InvalidArgumentException", "ResourceNotFoundException"
FIRST = {"DestinationId": "destinationId-000000000001", "CurrentDeliveryStreamVersionId": "1"}


def described(site, name):
    return site.firehose.describe_delivery_stream(DeliveryStreamName=name)["DeliveryStreamDescription"]


def test_a_delivery_stream_lives_through_firehoses_operations(site, name):
    firehose, it = site.firehose, {"DeliveryStreamName": name}
    creation = it | {"S3DestinationConfiguration": folder(name, Prefix="a/"), "Tags": [{"Key": "a", "Value": "1"}]}
    arn = firehose.create_delivery_stream(**creation)["DeliveryStreamARN"]
    assert error_of(firehose.create_delivery_stream, **creation) == "ResourceInUseException"
    shown = described(site, name)
    assert (shown["DeliveryStreamARN"], shown["DeliveryStreamType"], shown["VersionId"]) == (arn, "DirectPut", "1")
    assert shown["Destinations"][0]["S3DestinationDescription"]["CompressionFormat"] == "UNCOMPRESSED"

    firehose.tag_delivery_stream(**it, Tags=[{"Key": "b"}, {"Key": "c", "Value": "3"}])
    firehose.untag_delivery_stream(**it, TagKeys=["a"])
    tags = firehose.list_tags_for_delivery_stream(**it, Limit=1)
    assert (tags["Tags"], tags["HasMoreTags"]) == ([{"Key": "b", "Value": ""}], True)

    update = it | FIRST | {"ExtendedS3DestinationUpdate": {"BufferingHints": {"SizeInMBs": 2}, "FileExtension": ".x"}}
    firehose.update_destination(**update)
    assert error_of(firehose.update_destination, **update) == "ConcurrentModificationException"
    destination = described(site, name)["Destinations"][0]["ExtendedS3DestinationDescription"]
    assert (destination["Prefix"], destination["BufferingHints"]) == ("a/", {"SizeInMBs": 2, "IntervalInSeconds": 0})

    firehose.start_delivery_stream_encryption(**it)
    assert described(site, name)["DeliveryStreamEncryptionConfiguration"]["Status"] == "ENABLED"
    assert firehose.put_record(**it, Record={"Data": b"sealed\n"})["Encrypted"]
    firehose.stop_delivery_stream_encryption(**it)
    assert not firehose.put_record(**it, Record={"Data": b"open\n"})["Encrypted"]
    assert error_of(firehose.put_record, **it, Record={"Data": bytes(1_024_001)}) == "ValidationException"
    assert error_of(firehose.put_record_batch, **it, Records=[{"Data": bytes(10**6)}] * 5) == INVALID
    site.await_done(name)
    assert sorted(lines(site.files(name))) == [b"open", b"sealed"]

    site.deliver(f"{name}.b", "S3", folder(name), site.stream(name))
    assert error_of(firehose.put_record, DeliveryStreamName=f"{name}.b", Record={"Data": b"x"}) == INVALID
    listing = {"ExclusiveStartDeliveryStreamName": name, "Limit": 1, "DeliveryStreamType": "KinesisStreamAsSource"}
    assert firehose.list_delivery_streams(**listing)["DeliveryStreamNames"] == [f"{name}.b"]

    own_stream = site.describe("delivery", name)["stream"]
    firehose.delete_delivery_stream(**it)
    assert error_of(firehose.describe_delivery_stream, **it) == MISSING
    assert error_of(firehose.put_record, **it, Record={"Data": b"x"}) == MISSING
    assert error_of(site.kinesis.describe_stream_summary, StreamName=own_stream) == MISSING
    firehose.create_delivery_stream(**creation)
    site.put_directly(name, [b"anew"])
    eventually(lambda: b"anew" in lines(site.files(name)))


def test_a_trigger_lives_through_lambdas_operations(site, stream):
    functions, source = site.functions, {"EventSourceArn": sdk.arn(stream)}
    creation = source | {"FunctionName": "one", "StartingPosition": "LATEST", "Tags": {"a": "1"}}
    created = functions.create_event_source_mapping(**creation)
    it, resource = {"UUID": created["UUID"]}, {"Resource": created["EventSourceMappingArn"]}
    assert created["FunctionArn"] == "arn:aws:lambda:us-east-1:000000000000:function:one"
    assert (created["State"], created["BatchSize"], created["MaximumRetryAttempts"]) == ("Enabled", 100, -1)
    assert error_of(functions.create_event_source_mapping, **creation) == "ResourceConflictException"
    other = functions.create_event_source_mapping(**creation | {"FunctionName": "two"})["UUID"]

    pages = functions.get_paginator("list_event_source_mappings").paginate(**source, PaginationConfig={"PageSize": 1})
    assert [page["EventSourceMappings"][0]["UUID"] for page in pages] == sorted([it["UUID"], other])
    (only,) = functions.list_event_source_mappings(**source, FunctionName="two")["EventSourceMappings"]
    assert only["UUID"] == other
    functions.tag_resource(**resource, Tags={"b c": "2", "d": "3"})
    functions.untag_resource(**resource, TagKeys=["a", "b c"])
    assert functions.list_tags(**resource)["Tags"] == {"d": "3"}

    functions.update_event_source_mapping(**it, BatchSize=7, Enabled=False)
    queue = {"OnFailure": {"Destination": "arn:aws:sqs:us-east-1:000000000000:queue"}}
    for bad in [{"DestinationConfig": queue}, {"ScalingConfig": {"MaximumConcurrency": 2}}, {"BatchSize": 10_001}]:
        assert error_of(functions.update_event_source_mapping, **it, **bad) == "InvalidParameterValueException"
    shown = functions.get_event_source_mapping(**it)
    assert (shown["State"], shown["BatchSize"]) == ("Disabled", 7)

    functions.delete_event_source_mapping(**it)
    assert error_of(functions.get_event_source_mapping, **it) == MISSING
    assert it["UUID"] not in site.command("group", "list", stream)
    site.kinesis.delete_stream(StreamName=stream)
    assert "source cannot be read" in functions.get_event_source_mapping(UUID=other)["LastProcessingResult"]
    functions.delete_event_source_mapping(UUID=other)


def test_a_setting_that_would_not_be_honoured_is_refused_by_name_and_leaves_nothing(site, name):
    orc = {
        "SchemaConfiguration": {"TableName": "struct<a:int>"},
        "OutputFormatConfiguration": {"Serializer": {"OrcSerDe": {}}},
    }
    vpc = {"SubnetIds": ["a"], "RoleARN": ROLE, "SecurityGroupIds": ["b"]}
    splunk = {"HECEndpoint": "https://127.0.0.1", "HECEndpointType": "Raw", "S3Configuration": folder(name)}
    environment = processor("MetadataExtraction", MetadataExtractionQuery="{a: env.AWS_SECRET_ACCESS_KEY}")
    by_key = {"Prefix": "!{partitionKeyFromQuery:a}/", "ErrorOutputPrefix": "e/"}
    for kind, destination, named in [
        ("S3", folder(name, CloudWatchLoggingOptions={"Enabled": True}), "CloudWatchLoggingOptions"),
        ("S3", folder(name, Prefix="../up/"), "Prefix"),
        ("S3", folder(".."), "BucketARN"),
        ("ExtendedS3", folder(name, DataFormatConversionConfiguration=orc), "OrcSerDe"),
        ("ExtendedS3", folder(name, CustomTimeZone="Mars/Olympus"), "time zone"),
        ("ExtendedS3", folder(name, environment, DynamicPartitioningConfiguration={"Enabled": True}, **by_key), "env"),
        ("Elasticsearch", search_index(name, "http://127.0.0.1:1", VpcConfiguration=vpc), "VpcConfiguration"),
        ("Splunk", splunk, "exactly one of these destinations"),
    ]:
        with pytest.raises(ClientError, match=f"{INVALID}.*{named}"):
            site.deliver(name, kind, destination)
    assert f"firehose.{name}." not in site.command("stream", "list")


def test_secrets_are_never_shown_and_do_not_follow_a_new_address(site, web, name):
    url, requests = web.serve(name, lambda request: {"requestId": request.body["requestId"]})
    site.deliver(
        f"{name}-1", "HttpEndpoint", endpoint(name, url, EndpointConfiguration={"Url": url, "AccessKey": "hush"})
    )
    site.deliver(f"{name}-2", "Elasticsearch", search_index(name, "http://user:hush@127.0.0.1:1"))
    site.deliver(f"{name}-3", "Redshift", table(name, "jdbc:postgresql://127.0.0.1:1/db", Password="hush-hush"))
    for number in "123":
        site.put_directly(f"{name}-{number}", [b"{}"])
    for number in "23":
        site.await_problem(f"{name}-{number}", "cannot be reached")
    shown = [site.command("delivery", "list", "--json"), *(path.read_text() for path in site.folder.glob("?.log"))]
    for it in (f"{name}-{number}" for number in "123"):
        shown += [str(described(site, it)), site.command("delivery", "describe", it)]
    assert "hush" not in " ".join(shown)

    moved = {"RedshiftDestinationUpdate": {"ClusterJDBCURL": "jdbc:postgresql://127.0.0.1:2/db"}}
    with pytest.raises(ClientError, match="Password is required"):
        site.firehose.update_destination(DeliveryStreamName=f"{name}-3", **FIRST, **moved)
    other_url, other_requests = web.serve(f"{name}/other", lambda request: {"requestId": request.body["requestId"]})
    moved = {"HttpEndpointDestinationUpdate": {"EndpointConfiguration": {"Url": other_url}}}
    site.await_done(f"{name}-1")
    site.firehose.update_destination(DeliveryStreamName=f"{name}-1", **FIRST, **moved)
    eventually(lambda: site.put_directly(f"{name}-1", [b"{}"]) or other_requests, pause=0.2)
    assert [it[0].headers.get("x-amz-firehose-access-key") for it in (requests, other_requests)] == ["hush", None]


@pytest.mark.parametrize("how", ["serve", "up"])
def test_a_folder_needs_no_set_up_on_one_machine(tmp_path, how):
    binary = os.environ["TRISTREAM_BINARY"]

    def delivered():
        return lines({str(path): path.read_bytes() for path in tmp_path.glob("delivery/out/**/archive-1-*")})

    with subprocess.Popen([binary, how, f"--data-dir={tmp_path}"]) as server:
        try:
            eventually(lambda: is_listening(4567))
            for words, text in [
                ("stream create logs", ""),
                ("put logs", "one\ntwo\n"),
                ("delivery create archive --stream logs --from start --folder out --buffer-time 0s", ""),
            ]:
                subprocess.run([binary, *words.split()], input=text, text=True, timeout=90, check=True)
            eventually(lambda: sorted(delivered()) == [b"one", b"two"])
        finally:
            server.terminate()


def test_opentofu_applies_changes_and_destroys_pipelines(tmp_path, operator):
    installed, module = os.environ["CLIENT_OPENTOFU"], tmp_path / "module"
    module.mkdir()
    shutil.copy(PROGRAMS / "pipelines.tf", module)
    settings = tmp_path / "tofurc"
    settings.write_text(f'provider_installation {{\n filesystem_mirror {{\n path = "{installed}/plugins"\n }}\n}}\n')
    with Site(tmp_path, **operator) as site:
        environment = {"TF_CLI_CONFIG_FILE": str(settings), "TF_VAR_endpoint": site.url(), "TF_INPUT": "0"}
        environment |= os.environ | {"AWS_ENDPOINT_URL": site.url(), "CHECKPOINT_DISABLE": "1"}

        def tofu(*arguments):
            command = [f"{installed}/bin/tofu", *arguments, "-no-color"]
            subprocess.run(command, cwd=module, env=environment, timeout=600, check=True)

        site.stream("orders")
        tofu("init")
        tofu("apply", "-auto-approve")
        tofu("plan", "-detailed-exitcode")
        tofu("apply", "-auto-approve", "-var=changed=true")
        tofu("plan", "-detailed-exitcode", "-var=changed=true")
        assert described(site, "lake")["Destinations"][0]["ExtendedS3DestinationDescription"]["Prefix"].startswith(
            "new/"
        )
        assert site.functions.list_event_source_mappings()["EventSourceMappings"][0]["BatchSize"] == 50

        tofu("destroy", "-auto-approve", "-var=changed=true")
        assert site.firehose.list_delivery_streams()["DeliveryStreamNames"] == []
        assert site.functions.list_event_source_mappings()["EventSourceMappings"] == []
