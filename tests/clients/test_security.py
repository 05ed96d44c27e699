"""Keys, signatures, policies and TLS on the AWS door."""

import contextlib
import json
import ssl
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest
from botocore.exceptions import ClientError, EventStreamError

from support import sdk
from support.cluster import Key, eventually
from support.sdk import error_of, signing_client
from support.wire import Wire
from test_model import MODEL, REFUSED, tour

DENIED = "AccessDeniedException"
GRANTS = ["", "admin:other-*", "read:stream-*", "write:stream-*", "admin:stream-*", "read:*", "write:*", "admin:*"]
READ = ["read:stream-*", "admin:stream-*", "read:*", "admin:*"]
WRITE = ["write:stream-*", "admin:stream-*", "write:*", "admin:*"]
# The grants that are enough, the weakest first. Written apart from the product's own table.
ENOUGH = {
    operation: grants
    for grants, operations in [
        (GRANTS, "ListStreams DescribeLimits DescribeAccountSettings"),
        (WRITE + READ, "DescribeStream DescribeStreamSummary ListShards DescribeStreamConsumer ListStreamConsumers"),
        (WRITE + READ, "ListTagsForStream ListTagsForResource"),
        (READ, "GetShardIterator GetRecords SubscribeToShard RegisterStreamConsumer DeregisterStreamConsumer"),
        (WRITE, "PutRecord PutRecords"),
        (["admin:*"], "UpdateAccountSettings"),
    ]
    for operation in operations.split()
}
FOR_THE_REST = ["admin:stream-*", "admin:*"]


def tls_wire(cluster, http_version=1, alpn=()):
    context = ssl.create_default_context(cafile=cluster.ca_file)
    context.verify_flags |= ssl.VERIFY_X509_STRICT
    if alpn:
        context.set_alpn_protocols(alpn)
    return Wire(cluster.ports["a"], "json", http_version, context, cluster.admin_key)


@pytest.fixture(scope="module")
def strangers(secured):
    """Keys that admit nobody, and the error that each gets."""
    revoked, admin = secured.new_key("admin:*"), secured.admin_key
    secured.command("key", "revoke", revoked.id)
    return {
        None: "MissingAuthenticationTokenException",
        Key(admin.id, "wrong"): "InvalidSignatureException",
        Key("UNKNOWN", admin.secret): "UnrecognizedClientException",
        revoked: "UnrecognizedClientException",
    }


@pytest.fixture
def admin(secured, name):
    """It has made the stream `name`, which holds one record."""
    client = signing_client(secured)
    sdk.create_unthrottled(client, name, 1)
    sdk.put(client, name, b"first")
    return client


def test_every_operation_needs_a_valid_key_with_enough_rights(secured, strangers, name):
    wire, keys, called = tls_wire(secured), {grant: secured.new_key(*grant.split()) for grant in GRANTS}, set()

    def call(operation, **request):
        called.add(operation)
        enough = ENOUGH.get(operation, FOR_THE_REST)
        refusals = strangers | {key: DENIED for grant, key in keys.items() if grant not in enough}
        for key, error in refusals.items():
            assert replace(wire, key=key).call(operation, request).error == error, (operation, key)
        weakest = replace(wire, key=keys[enough[0]])
        if operation == "SubscribeToShard":
            with contextlib.closing(weakest.events(request)) as events:
                return next(events)
        response = weakest.call(operation, request)
        assert response.status == 200, (operation, response.body)
        return response.body

    tour(call, signing_client(secured), name)
    assert called == set(MODEL.operation_names) - REFUSED


def test_sts_needs_a_valid_key(secured, strangers):
    for key, error in strangers.items():
        sts = signing_client(secured, key, "sts")
        if key is None:
            sts.meta.events.register("before-send", lambda request, **_: request.headers.__delitem__("Authorization"))
        assert error_of(sts.get_caller_identity) == error
    key = secured.new_key()
    assert signing_client(secured, key, "sts").get_caller_identity()["Arn"].endswith(f":user/{key.id}")


def test_a_producer_builds_its_arn_from_sts_on_one_tls_endpoint(secured, admin, name):
    key = secured.new_key(f"write:{name}")
    account = signing_client(secured, key, "sts", "b").get_caller_identity()["Account"]
    kinesis, arn = signing_client(secured, key, zone="b"), f"arn:aws:kinesis:us-east-1:{account}:stream/{name}"
    assert len(kinesis.list_shards(StreamARN=arn)["Shards"]) == 1
    assert kinesis.put_records(StreamARN=arn, Records=[{"PartitionKey": "k", "Data": b""}])["FailedRecordCount"] == 0


def test_each_http_gives_the_same_answer_with_alpn_and_without(secured, admin, name):
    expected = admin.list_streams()["StreamNames"]
    assert name in expected
    for version, alpn in [(1, ()), (1, ("http/1.1",)), (2, ()), (2, ("h2", "http/1.1"))]:
        wire = tls_wire(secured, version, alpn)
        with wire.connect() as connection:
            assert connection.selected_alpn_protocol() == (alpn[0] if alpn else None)
        assert wire.call("ListStreams", {}).body["StreamNames"] == expected


def test_a_request_that_is_changed_after_signing_is_refused(secured, admin, name):
    def other_data(request, **_):
        request.body = request.body.replace(b"YQ==", b"Yg==")

    def other_operation(request, **_):
        request.headers["X-Amz-Target"] = "Kinesis_20131202.DeleteStream"

    for change in other_data, other_operation:
        client = signing_client(secured)
        client.meta.events.register("before-send", change)
        assert error_of(lambda client=client: sdk.put(client, name, b"a")) == "InvalidSignatureException"
    assert [record["Data"] for record in sdk.read_all(admin, name)] == [b"first"]


@pytest.mark.parametrize("minutes", [-20, -10, 10, 20])
def test_a_signature_counts_within_15_minutes(secured, monkeypatch, minutes):
    monkeypatch.setattr("botocore.auth.get_current_datetime", lambda: datetime.now(UTC) + timedelta(minutes=minutes))
    response = tls_wire(secured).call("DescribeLimits", {})
    assert response.error == ("InvalidSignatureException" if abs(minutes) > 15 else None)
    assert ("Signature expired" in json.dumps(response.body)) == (abs(minutes) > 15)


def test_an_iterator_or_a_token_grants_nothing(secured, admin, name):
    sdk.create_unthrottled(admin, f"{name}-wide", 2)
    for consumer in "ab":
        sdk.register(admin, name, consumer)
    other = signing_client(secured, secured.new_key("admin:other-*"))
    for operation, token in {
        "get_records": {"ShardIterator": sdk.iterator(admin, name)},
        "list_shards": {"NextToken": admin.list_shards(StreamName=f"{name}-wide", MaxResults=1)["NextToken"]},
        "list_stream_consumers": {
            "StreamARN": sdk.arn(name),
            "NextToken": admin.list_stream_consumers(StreamARN=sdk.arn(name), MaxResults=1)["NextToken"],
        },
    }.items():
        assert [error_of(getattr(client, operation), **token) for client in (other, admin)] == [DENIED, None]
    more = admin.list_streams(Limit=1)["NextToken"]
    assert admin.list_streams(NextToken=more)["StreamNames"] and not other.list_streams(NextToken=more)["StreamNames"]


@pytest.mark.parametrize("by", ["revocation", "the stream's policy", "the consumer's policy"])
def test_a_subscription_ends_when_its_right_is_taken_away(secured, admin, name, by):
    key, consumer = secured.new_key(f"read:{name}"), sdk.register(admin, name)
    events = sdk.subscribe(signing_client(secured, key, zone="c"), consumer)
    assert sdk.data_of(next(event for event in events if event["Records"])) == [b"first"]
    if by == "revocation":
        secured.command("key", "revoke", key.id)
    else:
        resource = sdk.arn(name) if by == "the stream's policy" else consumer
        admin.put_resource_policy(ResourceARN=resource, Policy=sdk.policy("Deny", key.id, "kinesis:*", resource))
    with pytest.raises(EventStreamError, match="revoked" if by == "revocation" else "policy"):
        for _ in range(10):
            next(events)


def test_a_policy_allows_and_denies_on_every_gateway_and_door(secured, admin, name):
    guest, writer, arn = secured.new_key(), secured.new_key(f"write:{name}"), sdk.arn(name)
    guests, writers = ([signing_client(secured, key, zone=zone) for zone in "abc"] for key in (guest, writer))
    position = sdk.iterator(admin, name)

    def reads():
        return {error_of(client.get_records, ShardIterator=position) for client in guests}

    def writes(clients):
        return {error_of(client.put_record, StreamName=name, PartitionKey="k", Data=b"") for client in clients}

    assert (reads(), writes(writers)) == ({DENIED}, {None})
    allow = sdk.policy("Allow", guest.id, "kinesis:Get*", sdk.arn("stream-*"))
    admin.put_resource_policy(ResourceARN=arn, Policy=allow)
    assert admin.get_resource_policy(ResourceARN=arn)["Policy"] == allow
    assert (reads(), writes(guests)) == ({None}, {DENIED})
    assert secured.command("get", name, key=guest).startswith("first\n")

    admin.put_resource_policy(ResourceARN=arn, Policy=sdk.policy("Deny", "*", "kinesis:Put*", arn))
    eventually(lambda: (reads(), writes([*writers, admin])) == ({DENIED}, {DENIED}))
    admin.delete_resource_policy(ResourceARN=arn)
    assert writes(writers) == {None}


def test_a_key_that_is_denied_reading_sees_no_hot_keys(secured, admin, name):
    key, arn = secured.new_key(f"read:{name}"), sdk.arn(name)
    admin.put_resource_policy(ResourceARN=arn, Policy=sdk.policy("Deny", key.id, "kinesis:GetRecords", arn))

    def is_hot():
        admin.put_records(StreamName=name, Records=[{"PartitionKey": "customer-7", "Data": b""}] * 500)
        return "customer-7" in secured.command("stream", "describe", name)

    eventually(is_hot)
    assert "customer-7" not in secured.command("stream", "describe", name, key=key)


def test_a_policy_with_a_condition_is_refused(admin, name):
    policy = sdk.policy("Allow", "K", "*", "*", Condition={"Bool": {"aws:SecureTransport": "true"}})
    with pytest.raises(ClientError, match=r"InvalidArgumentException.*Condition"):
        admin.put_resource_policy(ResourceARN=sdk.arn(name), Policy=policy)
    assert admin.get_resource_policy(ResourceARN=sdk.arn(name))["Policy"] == "{}"


def test_encryption_starts_and_stops_in_mid_stream(admin, name):
    settings = {"StreamName": name, "EncryptionType": "KMS", "KeyId": "alias/mine"}
    admin.start_stream_encryption(**settings)
    assert {"EncryptionType": "KMS", "KeyId": "alias/mine"}.items() <= sdk.summary(admin, name).items()
    assert sdk.put(admin, name, b"second")["EncryptionType"] == "KMS"
    admin.stop_stream_encryption(**settings)
    assert sdk.summary(admin, name)["EncryptionType"] == "NONE"
    sdk.put(admin, name, b"third")
    records = [(record["Data"], record.get("EncryptionType", "NONE")) for record in sdk.read_all(admin, name)]
    assert records == [(b"first", "NONE"), (b"second", "KMS"), (b"third", "NONE")]
