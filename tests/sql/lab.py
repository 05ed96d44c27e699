"""A cluster with SQL workers, and the steps that many tests take with it."""

import json
import os
import subprocess
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from support import sdk
from support.cluster import ZONES, Cluster, Key, eventually

Json = dict[str, Any]


class Lab(Cluster):
    def __init__(self, folder: Path, secured: bool = False) -> None:
        super().__init__(folder, secured)
        self.workers: list[subprocess.Popen[bytes]] = []
        self.kinesis = self.client("kinesis")

    def __exit__(self, *_: object) -> None:
        for worker in self.workers:
            worker.kill()
            worker.communicate()
        super().__exit__()

    def client(self, service: str, key: Key | None = None) -> Any:
        return sdk.signing_client(self, key, service) if self.secured else sdk.client(self.url(), service)

    def environment(self, key: Key | None = None) -> dict[str, str]:
        environment = {"TRISTREAM_ENDPOINT": ",".join(map(self.url, ZONES))}
        if self.secured:
            environment |= {"TRISTREAM_CA_FILE": self.ca_file, "TRISTREAM_ACCESS_KEY": ":".join(key or self.admin_key)}
        return environment

    def run(self, *arguments: str, stdin: bytes = b"", key: Key | None = None) -> subprocess.CompletedProcess[bytes]:
        command = [os.environ["TRISTREAM_BINARY"], *arguments]
        return subprocess.run(
            command, env=self.environment(key), input=stdin, capture_output=True, timeout=120, check=False
        )

    def output(self, *arguments: str, stdin: bytes = b"") -> str:
        ended = self.run(*arguments, stdin=stdin)
        if ended.returncode:
            raise RuntimeError(ended.stderr.decode())
        return ended.stdout.decode()

    def refusal(self, *arguments: str, key: Key | None = None) -> str:
        ended = self.run("sql", *arguments, key=key)
        if ended.returncode != 1:
            raise RuntimeError(f"it was to be refused: {ended}")
        return ended.stderr.decode()

    def stream(self, name: str, records: Iterable[Json | str] = (), shards: int = 1) -> str:
        self.output("stream", "create", name, "--on-demand", f"--shards={shards}")
        self.put(name, records)
        return name

    def put(self, stream: str, records: Iterable[Json | str]) -> None:
        lines = "".join((record if isinstance(record, str) else json.dumps(record)) + "\n" for record in records)
        self.output("put", stream, "--spread", stdin=lines.encode())

    def rows(self, query: str, *options: str) -> list[Json]:
        return [json.loads(line) for line in self.output("sql", "--json", *options, query).splitlines()]

    def records(self, stream: str) -> list[Json]:
        return [json.loads(line) for line in self.output("get", stream).splitlines()]

    def await_records(self, stream: str, count: int) -> list[Json]:
        eventually(lambda: len(self.records(stream)) >= count, pause=0.2)
        return self.records(stream)

    def describe(self, application: str) -> Json:
        return dict(json.loads(self.output("sql", "app", "describe", application, "--json")))

    def await_counts(self, application: str, **wanted: int) -> None:
        eventually(lambda: self.describe(application)["activity"]["counts"].items() >= wanted.items(), pause=0.3)

    def start_worker(self) -> None:
        command = [os.environ["TRISTREAM_BINARY"], "sql", "worker", "--stop-with-stdin"]
        with (self.folder / "workers.log").open("ab") as log:
            self.workers.append(subprocess.Popen(command, env=self.environment(), stdin=subprocess.PIPE, stderr=log))

    def worker_of(self, application: str) -> subprocess.Popen[bytes]:
        """Waits until a live one has reported on it."""

        def find() -> subprocess.Popen[bytes] | None:
            name = self.describe(application)["activity"]["worker"]
            return next((it for it in self.workers if it.poll() is None and name.startswith(f"worker-{it.pid}-")), None)

        return eventually(find, pause=0.3)

    @contextmanager
    def following(self, query: str, *options: str) -> Iterator[Iterator[Json]]:
        command = [os.environ["TRISTREAM_BINARY"], "sql", "--follow", "--json", *options, query]
        with subprocess.Popen(["timeout", "90", *command], env=self.environment(), stdout=subprocess.PIPE) as process:
            try:
                yield map(json.loads, process.stdout or [])
            finally:
                process.terminate()
