"""The two ways to feed a stream that are built on the writer: the producer library and the log agent."""

import os
import random
import shutil
import subprocess
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from cluster import Cluster, Pace, three_zones
from processes import MIB, Process, proc_field, run_json, words
from side_by_side import OURS, Figures
from under_load import rate

SMALL_RECORDS = "--record-size 100 --in-flight 128"
LOG_BYTES = 1_000_000_000


def producer(pace: Pace) -> Figures:
    """The two take turns, so that a slow minute hits each alike."""
    for _ in range(pace.runs):
        with three_zones() as cluster:
            batched = rate(cluster.bench(pace.seconds, "put", SMALL_RECORDS))
        with three_zones() as cluster:
            single = rate(cluster.bench(pace.seconds, "put --producer", SMALL_RECORDS))
        yield "Producer, one 100 B record at a time: records/s", OURS, single
        yield "Producer, one 100 B record at a time: share of batched ingest", OURS, single / batched


def write_log(path: Path) -> int:
    """A web server's access log, of about 125 bytes a line. Returns the number of lines."""
    pick = random.Random(0)
    lines = [
        f"10.{pick.randrange(256)}.{pick.randrange(256)}.{pick.randrange(256)} - - "
        f"[31/Jan/2026:09:{number // 6000:02}:{number // 100 % 60:02} +0000] "
        f'"GET /orders/{pick.randrange(10**7)} HTTP/1.1" {pick.choice((200, 200, 200, 304, 404))} '
        f"{pick.randrange(10**5)} {pick.randbytes(16).hex()} {pick.random():.3f}\n"
        for number in range(100_000)
    ]
    block = "".join(lines).encode()
    repeats = LOG_BYTES // len(block)
    with path.open("wb") as log:
        log.writelines([block] * repeats)
    os.sync()
    return repeats * len(lines)


def read_back(cluster: Cluster, stream: str, log: Path) -> int:
    """Counts the stream's lines, and insists that they are the log's, byte for byte."""
    lines = 0
    with (
        subprocess.Popen(words(*cluster.command("get", stream)), stdout=subprocess.PIPE) as get,
        log.open("rb") as file,
    ):
        assert get.stdout
        while stored := get.stdout.read(MIB):
            if stored != file.read(len(stored)):
                get.kill()
                raise RuntimeError(f"the stream differs from the log after line {lines}")
            lines += stored.count(b"\n")
    return lines


def agent(pace: Pace) -> Figures:
    """One file, and so one shard. The time runs from the start of the process to its end."""
    with three_zones() as cluster:
        log, state = cluster.folder / "access.txt", cluster.folder / "state"
        written = write_log(log)
        for _ in range(pace.runs):
            cluster.run("stream create logs")
            began = time.perf_counter()
            process = cluster.group.start("agent", *cluster.command("agent logs", log, "--once --state-dir", state))
            peak_kib = watch_memory(process)
            seconds = time.perf_counter() - began
            [file] = run_json(*cluster.command("agent --status --json --state-dir", state))["files"]
            read = read_back(cluster, "logs", log)
            if process.returncode or not written == read == file["records"]:
                raise RuntimeError(f"{written} lines written, {file['records']} acknowledged, {read} read back")
            yield "Agent, one log: MB/s", OURS, file["acknowledged"] / 1e6 / seconds
            yield "Agent, one log: peak MiB", OURS, peak_kib / 1024
            yield "Agent, one log: lines read back", OURS, read
            cluster.run("stream delete logs")
            shutil.rmtree(state)


def watch_memory(process: Process) -> int:
    """Waits for its end, and returns its peak in KiB. What `wait4` reports would include this program's."""
    peak_kib = 0
    while process.poll() is None:
        # A process that has just ended has no such field.
        with suppress(StopIteration):
            peak_kib = proc_field(process, "status", "VmHWM")
        time.sleep(0.01)
    return peak_kib


MEASUREMENTS: dict[str, Callable[[Pace], Figures]] = {"producer": producer, "agent": agent}
