"""Delivery streams and triggers: how fast a folder fills, what partitions cost, and how soon a function is called."""

import base64
import json
import os
import shutil
import socket
import subprocess
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import quantiles
from unittest.mock import patch

from cluster import Aws, Cluster, Pace, encoded, three_zones
from processes import MIB, OUTPUT, run_json, timed, wait_until, words
from side_by_side import OURS, Figures

ROOT = OUTPUT / "delivered"
FUNCTION_PORT = 4700
STORED_MIB = 2048
PARTITIONED_MIB = 1024
PARTITIONS = 500
PUTS_PER_SECOND = 200


@contextmanager
def delivering() -> Iterator[Cluster]:
    shutil.rmtree(ROOT, ignore_errors=True)
    reach = {"TRISTREAM_DELIVERY_ROOT": str(ROOT), "TRISTREAM_DELIVERY_ALLOW": f"127.0.0.1:{FUNCTION_PORT}"}
    try:
        with patch.dict(os.environ, reach), three_zones() as cluster:
            yield cluster
    finally:
        shutil.rmtree(ROOT, ignore_errors=True)


def bytes_in(folder: Path) -> int:
    return sum(os.path.getsize(f"{top}/{name}") for top, _, names in os.walk(folder) for name in names)


def discard(cluster: Cluster, name: str) -> None:
    cluster.run("delivery delete", name)
    shutil.rmtree(ROOT / name)
    os.sync()


def folder_delivery(pace: Pace) -> Figures:
    """Each begins with its command. A delivery ends when its last file is synced and in place."""
    row = "Reading 1 KiB records, 4 shards: MiB/s"
    with delivering() as cluster:
        report = cluster.bench(60, f"put --keep --stream s --in-flight 128 --total {STORED_MIB}MiB")
        stored = report["put"]["records_stored"] * 1025

        def read(into: Path) -> None:
            with into.open("wb") as file:
                subprocess.run(words(*cluster.command("get s")), stdout=file, check=True)
                if into.is_file():
                    os.fsync(file)

        def deliver() -> None:
            cluster.run("delivery create d --stream s --from start --folder d --buffer-time 1s")
            wait_until("the last file", lambda: bytes_in(ROOT / "d") >= stored)

        read(Path(os.devnull))
        for _ in range(pace.runs):
            yield row, "get", stored / MIB / timed(lambda: read(Path(os.devnull)))
            yield row, "get, to a file", stored / MIB / timed(lambda: read(cluster.folder / "copy"))
            (cluster.folder / "copy").unlink()
            os.sync()
            yield row, "Delivery to a folder", stored / MIB / timed(deliver)
            discard(cluster, "d")


def open_partitions(pace: Pace) -> Figures:
    """Every batch holds all the partitions. The memory is the peak of the node that has the most."""
    row = f"Delivering to {PARTITIONS} partitions, 64 MiB buffers, 4 shards"
    query = [{"ParameterName": "MetadataExtractionQuery", "ParameterValue": "{shop}"}]
    destination = {
        "BucketARN": "arn:aws:folder:::d",
        "Prefix": "!{partitionKeyFromQuery:shop}/",
        "ErrorOutputPrefix": "errors/",
        "BufferingHints": {"SizeInMBs": 64, "IntervalInSeconds": 5},
        "DynamicPartitioningConfiguration": {"Enabled": True},
        "ProcessingConfiguration": {"Processors": [{"Type": "MetadataExtraction", "Parameters": query}]},
    }
    records = [json.dumps({"shop": f"{shop:03}", "note": os.urandom(500).hex()}) for shop in range(PARTITIONS)]
    with delivering() as cluster:
        (lines := cluster.folder / "lines").write_text("\n".join(records))
        (settings := cluster.folder / "settings").write_text(
            json.dumps({"ExtendedS3DestinationConfiguration": destination})
        )
        report = cluster.bench(60, f"put --keep --stream s --total {PARTITIONED_MIB}MiB --lines", lines)
        stored = report["put"]["records_stored"] * len(records[0])
        yield f"{row}: MiB of memory before", OURS, cluster.memory_mib()
        for _ in range(pace.runs):
            for node in cluster.nodes.values():
                Path(f"/proc/{node.pid}/clear_refs").write_text("5")
            cluster.run("delivery create d --stream s --from start --settings", settings)
            seconds = timed(lambda: wait_until("the last file", lambda: bytes_in(ROOT / "d") >= stored, pause=0.5))
            if len(list((ROOT / "d").iterdir())) != PARTITIONS:
                raise RuntimeError("the records did not reach their partitions")
            yield f"{row}: peak MiB of memory", OURS, cluster.memory_mib("VmHWM")
            yield f"{row}: MiB/s", OURS, stored / MIB / seconds
            discard(cluster, "d")


@contextmanager
def function(delays_ms: list[float]) -> Iterator[None]:
    """Each record holds the time at which it was due to be put."""

    def answer(connection: socket.socket) -> None:
        with connection, connection.makefile("rb") as requests:
            while head := list(iter(lambda: requests.readline().strip(), b"")):
                length = next(int(line.split()[1]) for line in head if line.startswith(b"content-length:"))
                body, now = requests.read(length), time.perf_counter()
                connection.sendall(b"HTTP/1.1 200 OK\r\ncontent-length: 0\r\n\r\n")
                records = json.loads(body)["Records"]
                delays_ms.extend(1000 * (now - float(base64.b64decode(it["kinesis"]["data"]))) for it in records)

    def accept() -> None:
        while True:
            try:
                connection, _ = listener.accept()
            except OSError:
                return
            threading.Thread(target=answer, args=[connection], daemon=True).start()

    with socket.create_server(("127.0.0.1", FUNCTION_PORT)) as listener:
        threading.Thread(target=accept, daemon=True).start()
        yield
        listener.shutdown(socket.SHUT_RDWR)


def trigger_delay(pace: Pace) -> Figures:
    """From when a put is due until its event has reached the function."""
    delays_ms: list[float] = []
    with function(delays_ms), delivering() as cluster:
        cluster.run("stream create s --shards 4 --on-demand")
        made = run_json(*cluster.command(f"trigger create s http://127.0.0.1:{FUNCTION_PORT}/ --json"))
        members = cluster.command("group describe s", made["group"], "--json")
        wait_until("every node to join", lambda: len(run_json(*members)["members"]) == 3)
        aws = Aws()

        def put_for(seconds: int) -> None:
            delays_ms.clear()
            began, count = time.perf_counter(), seconds * PUTS_PER_SECOND
            for number in range(count):
                due = began + number / PUTS_PER_SECOND
                time.sleep(max(0, due - time.perf_counter()))
                aws.call("PutRecord", StreamName="s", PartitionKey=str(number), Data=encoded(f"{due:100}".encode()))
            wait_until("the last event", lambda: len(delays_ms) >= count)

        put_for(1)
        for _ in range(pace.runs):
            put_for(pace.seconds)
            percentiles = quantiles(delays_ms, n=100)
            for percent in (50, 99):
                yield f"Put to trigger at {PUTS_PER_SECOND}/s, 4 shards: p{percent} ms", OURS, percentiles[percent - 1]


MEASUREMENTS = {"folder-delivery": folder_delivery, "open-partitions": open_partitions, "trigger-delay": trigger_delay}
