"""The console's HTTP calls, without a browser."""

import hmac
import json
import ssl
import time
from collections.abc import Mapping
from http.client import HTTPConnection, HTTPMessage, HTTPSConnection
from typing import Any, NamedTuple

from support.cluster import Cluster, Key

MARK = {"x-tristream-console": "1"}


class Reply(NamedTuple):
    status: int
    headers: HTTPMessage
    body: bytes

    def json(self) -> Any:
        return json.loads(self.body)


def connect(cluster: Cluster) -> HTTPConnection:
    if not cluster.secured:
        return HTTPConnection("127.0.0.1", cluster.ports["a"], timeout=90)
    context = ssl.create_default_context(cafile=cluster.ca_file)
    return HTTPSConnection("127.0.0.1", cluster.ports["a"], timeout=90, context=context)


def request(cluster: Cluster, method: str, path: str, headers: Mapping[str, str], body: bytes | None = None) -> Reply:
    connection = connect(cluster)
    try:
        connection.request(method, path, body, headers)
        response = connection.getresponse()
        is_endless = response.headers["content-type"] == "application/x-ndjson"
        return Reply(response.status, response.headers, response.readline() if is_endless else response.read())
    finally:
        connection.close()


def signed(key: Key) -> dict[str, str]:
    claim = f"{key.id}:{int(time.time())}"
    return {"authorization": f"Tristream {claim}:{hmac.digest(key.secret.encode(), claim.encode(), 'sha256').hex()}"}


def call(cluster: Cluster, name: str, key: Key | None = None, /, **members: object) -> Reply:
    headers = MARK | (signed(key) if key else {})
    return request(cluster, "POST", f"/console/api/{name}", headers, json.dumps(members).encode())
