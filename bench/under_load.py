"""Tristream alone, at full load, with one more thing asked of it."""

import json
import os
import re
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from cluster import PEER_PORTS, Aws, Cluster, Pace, three_zones
from processes import MIB, kill, proc_field, run, timed, wait_until, words
from side_by_side import OURS, Figures

LOG_LINES = Path("/var/log/dpkg.log")
RETENTION_SECONDS = 5


def rate(report: Any) -> float:
    return float(report["put"]["records_per_second"])


@contextmanager
def writing(cluster: Cluster, seconds: int, options: str) -> Iterator[dict[str, Any]]:
    """Puts to the stream `busy` in the background. The report is filled in at the end."""
    report: dict[str, Any] = {}
    command = words(*cluster.bench_command(seconds, "put --stream busy", options))
    with subprocess.Popen(command, stdout=subprocess.PIPE) as writer:
        wait_until("the stream", lambda: "busy" in Aws().call("ListStreams")["StreamNames"])
        yield report
        report.update(json.loads(writer.communicate()[0]))


def many_shards(pace: Pace) -> Figures:
    with three_zones() as cluster:
        for _ in range(pace.runs):
            yield (
                "1 KiB, 1,000 shards: records/s",
                OURS,
                rate(cluster.bench(pace.seconds, "read --shards 1000 --in-flight 256")),
            )
        yield "1 KiB, 1,000 shards: peak MiB of a node", OURS, cluster.memory_mib("VmHWM")


def half_load(pace: Pace) -> Figures:
    with three_zones() as cluster:
        half = round(rate(cluster.bench(3, "put")) / 2)
        yield "Half of peak, open loop, with a subscriber: records/s", OURS, half
        for _ in range(pace.runs):
            acknowledged = cluster.bench(pace.seconds, "latency --rate", half)["steady"]["acknowledged"]
            for percentile in ("p50", "p99"):
                yield f"Half of peak: {percentile} ms", OURS, acknowledged[f"{percentile}_ms"]


def subscriber_delay(pace: Pace) -> Figures:
    """On a new cluster each time, so that no earlier stream's space is being freed meanwhile."""
    for _ in range(pace.runs):
        with three_zones() as cluster:
            delivered = cluster.bench(pace.seconds, "latency")["steady"]["delivered"]
            yield "Put to subscriber at 10,000/s, 4 shards, new cluster: p99 ms", OURS, delivered["p99_ms"]


def subscribers(pace: Pace) -> Figures:
    with three_zones() as cluster:

        def reader(options: str) -> subprocess.Popen[bytes]:
            command = words(*cluster.command("get busy --follow", options))
            return subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, process_group=0)

        for _ in range(pace.runs):
            with writing(cluster, pace.seconds, "--keep") as report:
                readers = [reader("--from latest") for _ in range(10)]
                time.sleep(pace.seconds / 2)
                readers.append(reader("--from start"))
            printed = sum(proc_field(process, "io", "wchar") for process in readers)
            for process in readers:
                kill(process)
            cluster.run("stream delete busy")
            yield "Ten subscribers and a catch-up reader: records/s put", OURS, rate(report)
            yield "Ten subscribers and a catch-up reader: MiB/s delivered", OURS, printed / MIB / (pace.seconds + 1)


def log_lines(pace: Pace) -> Figures:
    def bytes_so_far(cluster: Cluster) -> tuple[int, int]:
        sockets = run("ss -tinH", " or ".join(f"sport = :{port}" for port in PEER_PORTS)).decode()
        between_zones = sum(map(int, re.findall(r"bytes_(?:sent|received):(\d+)", sockets)))
        return proc_field(cluster.nodes[0], "io", "write_bytes"), between_zones

    with three_zones() as cluster:
        for _ in range(pace.runs):
            before = bytes_so_far(cluster)
            report = cluster.bench(pace.seconds, "put --in-flight 128 --lines", LOG_LINES)
            put = report["put"]["records_stored"] * (report["record_size"] + 16)
            disk, network = ((after - start) / put for start, after in zip(before, bytes_so_far(cluster), strict=True))
            yield "Log lines: records/s", OURS, rate(report)
            yield "Log lines: bytes to each disk, per byte of data and key", OURS, disk
            yield "Log lines: bytes between zones, per byte of data and key", OURS, network


def security(pace: Pace) -> Figures:
    """The three take turns, so that a slow minute hits each alike."""
    for _ in range(pace.runs):
        for name, secure, options in [
            ("Open", False, ""),
            ("TLS and signatures", True, ""),
            ("Encrypted", False, "--encrypt"),
        ]:
            with three_zones(secure) as cluster:
                yield f"{name}, 1 KiB, 4 shards: records/s", OURS, rate(cluster.bench(pace.seconds, "put", options))


def retention(pace: Pace) -> Figures:
    with three_zones() as cluster:
        seconds, used = pace.runs * pace.seconds, []
        with writing(cluster, seconds, f"--retention {RETENTION_SECONDS}s") as report:
            for _ in range(seconds):
                time.sleep(1)
                used.append(int(subprocess.getoutput(f"du -sm '{cluster.folder}/0' 2>/dev/null").split()[0]))
        yield f"Retention of {RETENTION_SECONDS} s: records/s", OURS, rate(report)
        live = report["put"]["mib_per_second"] * RETENTION_SECONDS
        yield f"Retention of {RETENTION_SECONDS} s: peak disk use over live data", OURS, max(used) / live


def cold_read(pace: Pace) -> Figures:
    def forget(files: list[Path]) -> None:
        for file in files:
            with file.open("rb") as opened:
                os.posix_fadvise(opened.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

    with three_zones() as cluster:
        cluster.bench(60, "put --stream cold --keep --shards 64 --in-flight 48 --total 4GiB")
        files = [file for file in cluster.folder.rglob("*") if file.is_file() and file.stat().st_size > MIB]
        some = files[:16]
        for shard in range(pace.runs):
            forget(files)
            seconds = timed(lambda: subprocess.run(["cat", *some], stdout=subprocess.DEVNULL, check=True))
            yield "Disk, cold sequential read: MiB/s", "Disk", sum(file.stat().st_size for file in some) / MIB / seconds
            forget(files)
            began = time.perf_counter()
            read = len(run(*cluster.command("get cold --shard", shard)))
            yield "Cold read of one shard in 64: MiB/s", OURS, read / MIB / (time.perf_counter() - began)


MEASUREMENTS: dict[str, Callable[[Pace], Figures]] = {
    "many-shards": many_shards,
    "half-load": half_load,
    "subscriber-delay": subscriber_delay,
    "subscribers": subscribers,
    "log-lines": log_lines,
    "security": security,
    "retention": retention,
    "cold-read": cold_read,
}
