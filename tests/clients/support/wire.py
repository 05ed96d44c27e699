"""A client that shows replies as they are on the wire, in either encoding and either HTTP."""

import base64
import contextlib
import http.client
import json
import socket
import ssl
from collections.abc import Generator
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import cbor2
import h2.config
import h2.connection
import h2.events
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from botocore.eventstream import EventStreamBuffer

from .cluster import Key

Headers = dict[str, str]
# The response's headers, then the pieces of its body.
Exchange = Generator[Any, None, None]
TIMEOUT_SECONDS = 90


def over_http1(peer: socket.socket, port: int, headers: Headers, body: bytes) -> Exchange:
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        connection.sock = peer
        connection.request("POST", "/", body, headers)
        response = connection.getresponse()
        yield {":status": str(response.status)} | {name.lower(): value for name, value in response.getheaders()}
        yield from iter(lambda: response.read1(1 << 16), b"")


def over_http2(peer: socket.socket, port: int, headers: Headers, body: bytes) -> Exchange:
    """With prior knowledge, and with no stated length."""
    connection = h2.connection.H2Connection(h2.config.H2Configuration(header_encoding="utf-8"))
    connection.initiate_connection()
    scheme = "https" if isinstance(peer, ssl.SSLSocket) else "http"
    request = {":method": "POST", ":scheme": scheme, ":authority": f"127.0.0.1:{port}", ":path": "/"} | headers
    connection.send_headers(1, list(request.items()), end_stream=not body)
    unsent = memoryview(body)
    with peer:
        while True:
            while unsent and (room := min(connection.local_flow_control_window(1), connection.max_outbound_frame_size)):
                connection.send_data(1, bytes(unsent[:room]), end_stream=len(unsent) <= room)
                unsent = unsent[room:]
            peer.sendall(connection.data_to_send())
            if not (received := peer.recv(1 << 16)):
                raise ConnectionResetError("the connection ended before the response")
            for event in connection.receive_data(received):
                if isinstance(event, h2.events.ResponseReceived):
                    yield dict(event.headers)
                elif isinstance(event, h2.events.DataReceived):
                    connection.acknowledge_received_data(event.flow_controlled_length, 1)
                    yield event.data
                elif isinstance(event, h2.events.StreamEnded):
                    return


def in_json(value: object) -> object:
    if isinstance(value, datetime):
        return value.timestamp()
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    raise TypeError(value)


def in_cbor(value: object) -> object:
    """Times as Java's SDKs send them: milliseconds under the tag for seconds."""
    if isinstance(value, dict):
        return {name: in_cbor(member) for name, member in value.items()}
    return cbor2.CBORTag(1, round(value.timestamp() * 1000)) if isinstance(value, datetime) else value


@dataclass
class Response:
    status: int
    headers: Headers
    body: Any

    @property
    def error(self) -> str | None:
        return None if self.status == 200 else str(self.body["__type"])


@dataclass
class Wire:
    port: int
    encoding: str = "json"
    http_version: int = 1
    tls: ssl.SSLContext | None = None
    key: Key | None = None

    @property
    def content_type(self) -> str:
        return f"application/x-amz-{self.encoding}-1.1"

    def encode(self, value: object) -> bytes:
        return json.dumps(value, default=in_json).encode() if self.encoding == "json" else cbor2.dumps(in_cbor(value))

    def decode(self, body: bytes) -> Any:
        return json.loads(body) if self.encoding == "json" else cbor2.loads(body)

    def exchange(self, operation: str, request: object, headers: Headers | None = None) -> Exchange:
        """A request that is bytes is sent as it is."""
        own = {"content-type": self.content_type, "x-amz-target": f"Kinesis_20131202.{operation}"}
        send = over_http1 if self.http_version == 1 else over_http2
        body, headers = request if isinstance(request, bytes) else self.encode(request), own | (headers or {})
        if self.key:
            signed = AWSRequest("POST", f"http://127.0.0.1:{self.port}/", headers, body)
            SigV4Auth(Credentials(*self.key), "kinesis", "us-east-1").add_auth(signed)
            headers = {name.lower(): value for name, value in signed.headers.items()}
        return send(self.connect(), self.port, headers, body)

    def connect(self) -> socket.socket:
        peer = socket.create_connection(("127.0.0.1", self.port), timeout=TIMEOUT_SECONDS)
        return self.tls.wrap_socket(peer, server_hostname="127.0.0.1") if self.tls else peer

    def call(self, operation: str, request: object, headers: Headers | None = None) -> Response:
        head, *pieces = self.exchange(operation, request, headers)
        body = b"".join(pieces)
        if int(head["content-length"]) != len(body):
            raise ValueError(f"{len(body)} bytes came with {head}")
        return Response(int(head[":status"]), head, self.decode(body) if body else None)

    def events(self, request: object) -> Generator[Response, None, None]:
        """SubscribeToShard's frames, with their checksums verified."""
        with contextlib.closing(self.exchange("SubscribeToShard", request)) as exchange:
            head, frames = next(exchange), EventStreamBuffer()
            if head["content-type"] != "application/vnd.amazon.eventstream":
                raise ValueError(f"no event stream came: {head} {list(exchange)}")
            for piece in exchange:
                frames.add_data(piece)
                yield from (Response(200, frame.headers, self.decode(frame.payload)) for frame in frames)
