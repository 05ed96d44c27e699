"""Requests that no SDK would send."""

import socket

import pytest

from support import sdk
from support.wire import Wire

MIB = 1 << 20
MALFORMED = {
    "json": [b"", b"{", b"[]", b"null", b"{}x", b'{"StreamName":"\xff"}', b'{"Records":[{"Data":"not base64"}]}'],
    "cbor": [b"", b"\xa1", b"\x80", b"\xf6", b"\xa0\x00", b"\xa1\x67Records\x9b" + b"\xff" * 8, b"{}"],
}


def test_a_malformed_body_is_a_serialization_error(wire):
    for body in MALFORMED[wire.encoding]:
        response = wire.call("PutRecords", body)
        assert (response.status, response.error) == (400, "SerializationException"), body
        assert response.headers["content-type"] == wire.content_type


def test_a_refusal_names_the_member_as_aws_does(wire, kinesis, stream):
    records = [{"PartitionKey": "fine", "Data": b""}, {"PartitionKey": "", "Data": b""}]
    assert wire.call("PutRecords", {"StreamName": stream, "Records": records}).body["message"] == (
        "1 validation error detected: Value '' at 'records.2.member.partitionKey' failed to satisfy constraint: "
        "Member must have length greater than or equal to 1"
    )
    assert sdk.read_all(kinesis, stream) == []


def test_an_oversized_body_gets_413_that_its_sender_can_read(wire):
    assert wire.call("PutRecords", bytes(17 * MIB)).status == 413
    assert wire.call("CreateStream", bytes(2 * MIB)).status == 413


def test_a_stated_length_past_the_limit_is_refused_before_the_body_is_sent(cluster):
    head = (
        b"POST / HTTP/1.1\r\nHost: localhost\r\nX-Amz-Target: Kinesis_20131202.PutRecord\r\nContent-Length: %d\r\n\r\n"
    )
    with socket.create_connection(("127.0.0.1", cluster.ports["a"]), timeout=60) as connection:
        connection.sendall(head % 10**12)
        assert connection.recv(100).startswith(b"HTTP/1.1 413")


def test_bodies_that_would_make_a_huge_tree_cost_only_their_size(own_cluster):
    count, before = 4 * MIB, own_cluster.peak_memory_mib("a")
    for encoding, body, error in [
        ("json", b'{"x":' + b"[" * count, "SerializationException"),
        ("json", b'{"Records":[' + b"{}," * count + b"{}]}", "ValidationException"),
        ("json", b'{"Records":"' + b"a" * count + b'"}', "SerializationException"),
        ("cbor", b"\xa1\x61x" + b"\x9f" * count, "SerializationException"),
        ("cbor", b"\xa1\x67Records\x9f" + b"\xa0" * count + b"\xff", "ValidationException"),
    ]:
        response = Wire(own_cluster.ports["a"], encoding).call("PutRecords", body)
        assert response.error == error and len(response.body["message"]) < 2000
    # A tree would take at least 128 MiB.
    assert own_cluster.peak_memory_mib("a") - before < 100


@pytest.mark.parametrize("forge", [lambda real: "garbage", lambda real: real[:-8], lambda real: real.swapcase()])
def test_a_forged_iterator_is_an_invalid_argument(kinesis, stream, forge):
    forged = forge(sdk.iterator(kinesis, stream))
    assert sdk.error_of(kinesis.get_records, ShardIterator=forged) == "InvalidArgumentException"


def test_any_signature_and_date_pass(cluster):
    for authorization in [
        "nonsense",
        "AWS4-HMAC-SHA256 Credential=x/19990101/mars-1/kinesis/aws4_request, Signature=0",
    ]:
        headers = {"authorization": authorization, "x-amz-date": "19990101T000000Z"}
        assert Wire(cluster.ports["a"]).call("ListStreams", {}, headers).status == 200
