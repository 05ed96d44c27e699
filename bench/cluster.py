"""Tristream's nodes, and the two ways to call them: the command line and the AWS API."""

import base64
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

from processes import TARGET, Group, Process, group, proc_field, run, run_json, timed, wait_until

BINARY = TARGET / "release/tristream"
PORTS = [4567, 4568, 4569]
PEER_PORTS = [4667, 4668, 4669]
ADDRESSES = [f"127.0.0.1:{port}" for port in PORTS]


@dataclass(frozen=True)
class Pace:
    seconds: int
    runs: int


class Aws:
    """One connection to one gateway. It never retries."""

    def __init__(self, port: int = PORTS[0]) -> None:
        self.connection = HTTPConnection("127.0.0.1", port, timeout=60)

    def call(self, operation: str, **request: object) -> Any:
        return self.call_service("Kinesis_20131202", operation, **request)

    def call_service(self, service: str, operation: str, /, **request: object) -> Any:
        headers = {"content-type": "application/x-amz-json-1.1", "x-amz-target": f"{service}.{operation}"}
        return json.loads(self.exchange("POST", "/", request, headers) or "{}")

    def exchange(self, method: str, path: str, request: object = None, headers: dict[str, str] | None = None) -> bytes:
        self.connection.request(method, path, None if request is None else json.dumps(request).encode(), headers or {})
        response = self.connection.getresponse()
        body = response.read()
        if response.status >= 300:
            raise RuntimeError(f"{path} {headers}: {body.decode()}")
        return body

    def put(self, stream: str) -> None:
        self.call("PutRecord", StreamName=stream, PartitionKey=os.urandom(8).hex(), Data=encoded(os.urandom(100)))

    def is_listening(self) -> bool:
        try:
            self.connection.connect()
        except ConnectionError:
            return False
        return True


def encoded(data: bytes) -> str:
    return base64.b64encode(data).decode()


class Cluster:
    def __init__(self, nodes: Group, secure: bool, server: Path) -> None:
        self.group, self.folder, self.server = nodes, nodes.folder, server
        self.nodes: dict[int, Process] = {}
        self.secrets: list[object] = []
        scheme = "https" if secure else "http"
        self.connection: list[object] = ["--endpoint", ",".join(f"{scheme}://{address}" for address in ADDRESSES)]
        (self.folder / "master.key").write_text(os.urandom(32).hex())
        if secure:
            folder = self.folder / "secrets"
            run(BINARY, "init", folder)
            self.secrets = ["--secrets-dir", folder]
            self.connection += ["--ca-file", folder / "ca.pem", "--access-key-file", folder / "admin.key"]

    def start(self, zone: int) -> None:
        founders = ",".join(f"127.0.0.1:{port}" for port in PEER_PORTS)
        place = f"--listen {ADDRESSES[zone]} --zone {'abc'[zone]} --peer-listen 127.0.0.1:{PEER_PORTS[zone]}"
        files = ["--data-dir", self.folder / f"{zone}", "--master-key-file", self.folder / "master.key", *self.secrets]
        self.nodes[zone] = self.group.start(
            f"{zone}", self.server, "serve --share-cores", place, "--join", founders, *files
        )

    def wait_until_ready(self) -> None:
        for port in PORTS:
            wait_until("a node to be ready", partial(is_ready, port))

    def command(self, *arguments: object) -> list[object]:
        return [BINARY, *arguments, *self.connection]

    def run(self, *arguments: object) -> float:
        """Returns the seconds that the command took."""
        return timed(lambda: run(*self.command(*arguments)))

    def bench_command(self, seconds: int, *arguments: object) -> list[object]:
        return self.command("bench", *arguments, f"--duration {seconds}s --warm-up 1s --json")

    def bench(self, seconds: int, *arguments: object) -> Any:
        return run_json(*self.bench_command(seconds, *arguments))

    def total(self, field: str) -> int:
        """Of a field in each node's status."""
        return sum(node[field] for node in run_json(*self.command("cluster status --json"))["nodes"])

    def memory_mib(self, field: str = "VmRSS") -> float:
        """Of the node that has the most."""
        return max(proc_field(node, "status", field) for node in self.nodes.values()) / 1024


def is_ready(port: int) -> bool:
    connection = HTTPConnection("127.0.0.1", port, timeout=5)
    try:
        connection.request("GET", "/readyz")
        return connection.getresponse().status == 200
    except ConnectionError:
        return False
    finally:
        connection.close()


@contextmanager
def three_zones(secure: bool = False, server: Path = BINARY) -> Iterator[Cluster]:
    with group("tristream") as nodes:
        cluster = Cluster(nodes, secure, server)
        for zone in range(3):
            cluster.start(zone)
        if secure:
            cluster.run("stream list")
        else:
            cluster.wait_until_ready()
        yield cluster


@contextmanager
def single_node() -> Iterator[Group]:
    with group("single") as node:
        node.start("0", BINARY, "serve --data-dir", node.folder / "0")
        yield node
