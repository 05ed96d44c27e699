"""What the tests set up for the console to show."""

import os
import subprocess
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from support import sdk
from support.cluster import Cluster, eventually


class OneNode(Cluster):
    """A third of the replicas, for a test of size on a debug build."""

    def start(self, zones: str) -> None:
        command = [os.environ["TRISTREAM_BINARY"], "serve", f"--data-dir={self.folder / 'a'}", "--stop-with-stdin"]
        command += [f"--listen=127.0.0.1:{self.ports['a']}"]
        with (self.folder / "a.log").open("ab") as log:
            self.nodes["a"] = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=log, stderr=log)
        eventually(lambda: self.is_ready("a"))


def put_lines(cluster: Cluster, stream: str, lines: Iterable[str], *flags: str) -> None:
    file = cluster.folder / "lines"
    file.write_text("".join(f"{line}\n" for line in lines))
    cluster.command("put", stream, str(file), *flags)


@contextmanager
def repeatedly(action: Callable[[], object], pause: float = 0.1) -> Iterator[None]:
    done = threading.Event()

    def repeat() -> None:
        while not done.wait(pause):
            action()

    thread = threading.Thread(target=repeat)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


@contextmanager
def member(cluster: Cluster, stream: str, group: str) -> Iterator[None]:
    command = [os.environ["TRISTREAM_BINARY"], "get", stream, "--group", group, "--follow", "--endpoint", cluster.url()]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        try:
            yield
        finally:
            process.kill()


def application(name: str, source: str, sink: str, code: str) -> sdk.Json:
    """The request that creates one."""
    reads, writes = (
        {"ResourceARN": sdk.arn(it), "RoleARN": "arn:aws:iam::000000000000:role/r"} for it in [source, sink]
    )
    form = {"RecordFormatType": "JSON"}
    schema = {"RecordFormat": form, "RecordColumns": [{"Name": "N", "Mapping": "$.n", "SqlType": "INTEGER"}]}
    return {
        "ApplicationName": name,
        "ApplicationCode": code,
        "Inputs": [{"NamePrefix": "SOURCE", "KinesisStreamsInput": reads, "InputSchema": schema}],
        "Outputs": [{"Name": "SINK", "DestinationSchema": form, "KinesisStreamsOutput": writes}],
    }
