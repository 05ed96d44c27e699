"""The operator says where data may go, and keys say who may send it there."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from botocore.exceptions import ClientError
from support import sdk
from support.cluster import PORTS, eventually
from support.sdk import error_of, signing_client

from parts.site import ROLE, Site, data_of, endpoint, folder, lines, numbered, search_index, table
from parts.stand_ins import Relay

DENIED = "AccessDeniedException"


def test_nothing_is_in_reach_but_what_the_operator_names(tmp_path, web, name):
    url, requests = web.serve(name, lambda _: None)
    allowed = f"127.0.0.1:{web.port}"
    settings = {"TRISTREAM_DELIVERY_ALLOW": allowed, "TRISTREAM_DELIVERY_ROOT": "", "AWS_ENDPOINT_URL": web.url}
    with Site(tmp_path, **settings) as site:
        stream = site.stream(name)
        for kind, destination, needed in [
            ("S3", folder(name), "--delivery-root"),
            ("S3", folder(name, BucketARN="arn:aws:s3:::bucket"), "AWS_ENDPOINT_URL_S3"),
            ("HttpEndpoint", endpoint(name, "http://127.0.0.1:1/"), "--delivery-allow 127.0.0.1:1"),
            ("Elasticsearch", search_index(name, f"http://{allowed}@127.0.0.2"), "--delivery-allow 127.0.0.2:80"),
            ("Redshift", table(name, "jdbc:postgresql://127.0.0.1/db"), "--delivery-allow 127.0.0.1:5432"),
        ]:
            with pytest.raises(ClientError, match=needed):
                site.deliver(name, kind, destination)
        with pytest.raises(ClientError, match="AWS_ENDPOINT_URL_LAMBDA"):
            site.trigger(stream, "function")
        trigger = site.trigger(stream, url)
        with pytest.raises(ClientError, match="--delivery-allow"):
            site.functions.update_event_source_mapping(UUID=trigger, FunctionName=f"http://localhost:{web.port}/")

        site.kill("abc")
        site.settings["TRISTREAM_DELIVERY_ALLOW"] = ""
        site.start("abc")
        site.put(stream, [b"x"])
        site.await_problem(trigger, f"--delivery-allow {allowed}", "trigger")
        assert not requests


def test_a_zone_with_a_root_of_its_own_says_so_and_leaves_the_work_to_the_others(tmp_path, name):
    with Site(tmp_path) as site:
        site.kill("c")
        site.settings["TRISTREAM_DELIVERY_ROOT"] = str(tmp_path / "own")
        site.start("c")
        stream = site.stream(name, shards=3)
        site.command("delivery", "create", name, "--stream", stream, "--folder", name, "--buffer-time=0s")
        site.await_problem(name, "all nodes must share one (on c-")
        site.put(stream, numbered(60), keys=60)
        site.await_done(name)
        assert sorted(lines(site.files(name))) == sorted(numbered(60))
        assert not (tmp_path / "own" / name).exists()


@pytest.mark.parametrize("is_asked", [False, True])
def test_the_metadata_service_is_used_only_if_the_operator_asks(tmp_path, seaweedfs, name, is_asked):
    paths = []

    class Metadata(BaseHTTPRequestHandler):
        def do_GET(self):
            paths.append(self.path)
            key = {"AccessKeyId": "MACHINE", "SecretAccessKey": "s", "Token": "t", "Expiration": "2999-01-01T00:00:00Z"}
            body = json.dumps(key).encode() if self.path.endswith("/role") else b"role"
            self.send_response(200)
            self.end_headers()
            self.wfile.write(body)

        do_PUT = do_GET

    metadata, relay = HTTPServer(("127.0.0.1", next(PORTS)), Metadata), Relay(seaweedfs.port)
    threading.Thread(target=metadata.serve_forever, daemon=True).start()
    settings = {"AWS_ACCESS_KEY_ID": "", "AWS_SECRET_ACCESS_KEY": "", "AWS_ENDPOINT_URL_S3": relay.url}
    settings["AWS_METADATA_ENDPOINT"] = f"http://127.0.0.1:{metadata.server_port}"
    with Site(tmp_path, TRISTREAM_AWS_MACHINE_CREDENTIALS=str(is_asked).lower(), **settings) as site:
        site.deliver(name, "S3", folder(name, BucketARN=seaweedfs.bucket(name)))
        site.put_directly(name, [b"x"])
        eventually(lambda: b"\r\n\r\n" in relay.sent)
    assert (bool(paths), b"Credential=MACHINE/" in relay.sent, b"authorization" in relay.sent) == (is_asked,) * 3


def test_a_caller_needs_the_rights_that_the_pipeline_will_use(site, web, stream):
    def clients(*grants):
        key = site.new_key(*grants)
        return key, signing_client(site, key, "firehose"), signing_client(site, key, "lambda")

    name = f"out-{stream}"
    it = {"DeliveryStreamName": name}
    source = {"KinesisStreamARN": sdk.arn(stream), "RoleARN": ROLE}
    creation = it | {"KinesisStreamSourceConfiguration": source, "ExtendedS3DestinationConfiguration": folder(name)}
    (_, blind, _), (_, reader, reading) = clients("admin:out-*"), clients("read:*", "write:*")
    key, owner, _ = clients("admin:out-*", f"read:{stream}")
    assert [error_of(firehose.create_delivery_stream, **creation) for firehose in (blind, reader, owner)] == [
        DENIED,
        DENIED,
        None,
    ]

    update = it | {"DestinationId": "destinationId-000000000001", "CurrentDeliveryStreamVersionId": "1"}
    update["ExtendedS3DestinationUpdate"] = {"BucketARN": "arn:aws:folder:::mine"}
    site.kinesis.put_resource_policy(
        ResourceARN=sdk.arn(stream), Policy=sdk.policy("Deny", key.id, "kinesis:Get*", "*")
    )
    assert [error_of(firehose.update_destination, **update) for firehose in (blind, reader, owner)] == [DENIED] * 3
    assert error_of(reader.delete_delivery_stream, **it) == DENIED
    _, stranger, strange = clients("admin:other-*")
    assert error_of(stranger.describe_delivery_stream, **it) == DENIED
    assert stranger.list_delivery_streams()["DeliveryStreamNames"] == []

    site.deliver(f"{name}-direct", "ExtendedS3", folder(name))
    put = {"DeliveryStreamName": f"{name}-direct", "Record": {"Data": b"x"}}
    writers = [clients(grant)[1] for grant in ("read:*", f"write:{name}-direct")]
    assert [error_of(firehose.put_record, **put) for firehose in writers] == [DENIED, None]

    failures = {"OnFailure": {"Destination": sdk.arn(site.stream(f"{stream}-failures"))}}
    mapping = {"EventSourceArn": sdk.arn(stream), "FunctionName": web.url, "StartingPosition": "LATEST"}
    mapping["DestinationConfig"] = failures
    admins = [clients(f"admin:{stream}", *more)[2] for more in ([], [f"write:{stream}-failures"])]
    assert [error_of(it.create_event_source_mapping, **mapping) for it in (reading, *admins)] == [DENIED, DENIED, None]
    (trigger,) = reading.list_event_source_mappings(EventSourceArn=sdk.arn(stream))["EventSourceMappings"]
    assert strange.list_event_source_mappings()["EventSourceMappings"] == []
    assert error_of(strange.get_event_source_mapping, UUID=trigger["UUID"]) == DENIED
    assert error_of(reading.delete_event_source_mapping, UUID=trigger["UUID"]) == DENIED


def test_a_function_that_quotes_a_record_shows_it_only_to_those_who_may_read_it(site, web, stream):
    url, _ = web.serve(stream, lambda request: (500, data_of(request.body)[0].decode()))
    trigger = site.trigger(stream, url)
    site.put(stream, [b"private"])
    site.await_problem(trigger, "private", "trigger")
    writer = signing_client(site, site.new_key(f"write:{stream}"), "lambda")
    result = writer.get_event_source_mapping(UUID=trigger)["LastProcessingResult"]
    assert result == "PROBLEM: the function failed, and answered 500"
    site.functions.delete_event_source_mapping(UUID=trigger)


@pytest.mark.parametrize("empty", ["", []])
def test_an_empty_section_that_does_not_apply_is_described_as_absent(site, stream, tmp_path, empty):
    source, encryption = "KinesisStreamSourceConfiguration", "DeliveryStreamEncryptionConfigurationInput"
    for kind, members in [
        ("DirectPut", {source: empty}),
        ("KinesisStreamAsSource", {source: {"KinesisStreamARN": stream}, encryption: empty}),
    ]:
        name, file = f"{stream}-{kind}", tmp_path / kind
        settings = {"DeliveryStreamType": kind, "S3DestinationConfiguration": folder(stream)}
        file.write_text(json.dumps(settings | members))
        site.command("delivery", "create", name, "--settings", str(file))
        shown = site.firehose.describe_delivery_stream(DeliveryStreamName=name)["DeliveryStreamDescription"]
        assert shown["DeliveryStreamEncryptionConfiguration"] == {"Status": "DISABLED"}
        assert ("Source" in shown) == (kind != "DirectPut")
