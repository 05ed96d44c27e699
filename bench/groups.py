"""Consumer groups: how fast they read, and how soon shards move."""

import os
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from cluster import Cluster, Pace, three_zones
from processes import MIB, Process, kill, run_json, timed, wait_until, words
from side_by_side import OURS, Figures

LEASE_SECONDS = 2


def group_read(pace: Pace) -> Figures:
    def rate(cluster: Cluster, stored_bytes: int, options: str) -> float:
        command = words(*cluster.command("get", options))
        return stored_bytes / MIB / timed(lambda: subprocess.run(command, stdout=subprocess.DEVNULL, check=True))

    with three_zones() as cluster:
        for name, size, shards, total in [
            ("1 KiB, 4 shards", 1024, 4, "2GiB"),
            ("100 B, 64 shards", 100, 64, "400MiB"),
        ]:
            shape = f"--record-size {size} --shards {shards} --in-flight 128 --total {total}"
            stored = cluster.bench(60, f"put --keep --stream s{size}", shape)["put"]["records_stored"] * size
            rate(cluster, stored, f"s{size}")
            for run in range(pace.runs):
                yield f"Reading {name}: MiB/s", "get", rate(cluster, stored, f"s{size}")
                yield f"Reading {name}: MiB/s", "get --group", rate(cluster, stored, f"s{size} --group g{run}")


@contextmanager
def trickle(cluster: Cluster) -> Iterator[None]:
    """About 10,000 records a second, over all shards of the stream `s`."""
    done = threading.Event()
    command = words(*cluster.command("put s --spread"))
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.DEVNULL, bufsize=0) as writer:

        def feed() -> None:
            while writer.stdin and not done.wait(0.005):
                writer.stdin.write(b"a record\n" * 50)

        feeder = threading.Thread(target=feed)
        feeder.start()
        try:
            yield
        finally:
            done.set()
            feeder.join()


def hand_over(pace: Pace) -> Figures:
    with three_zones() as cluster:
        cluster.run("stream create s --shards 8 --on-demand")

        def join(name: str) -> Process:
            member = cluster.command(f"get s --group g --follow --lease {LEASE_SECONDS}s")
            process = cluster.group.start(name, *member)
            wait_until("a record", lambda: (cluster.folder / f"{name}.log").stat().st_size, pause=0.001)
            return process

        def has_one_owner() -> bool:
            owners = {shard["owner"] for shard in run_json(*cluster.command("group describe s g --json"))["shards"]}
            return len(owners) == 1 and None not in owners

        with trickle(cluster):
            join("first")
            for run in range(pace.runs):
                for fate, sent in [("killed", signal.SIGKILL), ("frozen", signal.SIGSTOP)]:
                    began = time.perf_counter()
                    member = join(f"{fate}-{run}")
                    yield (
                        "A new member, from its start to its first record: ms",
                        OURS,
                        1000 * (time.perf_counter() - began),
                    )
                    time.sleep(1 + run / 7)
                    began = time.perf_counter()
                    os.kill(member.pid, sent)
                    wait_until("the shards to move", has_one_owner, pause=0.001)
                    row = f"A {fate} member's shards move, with a lease of {LEASE_SECONDS} s: ms"
                    yield row, OURS, 1000 * (time.perf_counter() - began)
                    kill(member)


MEASUREMENTS: dict[str, Callable[[Pace], Figures]] = {"group-read": group_read, "hand-over": hand_over}
