"""What a change costs: the same load on this build and on the one that BENCH_BASELINE names, by turns."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from cluster import ADDRESSES, BINARY, PORTS, Aws, Cluster, Pace, three_zones
from side_by_side import WORK, Figures, Work, aws_load
from under_load import rate

BASELINE = os.environ.get("BENCH_BASELINE")


@contextmanager
def scraped() -> Iterator[None]:
    """Every node, each second."""
    done = threading.Event()

    def scrape() -> None:
        nodes = [Aws(port) for port in PORTS]
        while not done.wait(1):
            for node in nodes:
                node.exchange("GET", "/metrics")

    scraper = threading.Thread(target=scrape)
    scraper.start()
    try:
        yield
    finally:
        done.set()
        scraper.join()


def baseline(pace: Pace) -> Figures:
    def ingest(work: Work) -> Callable[[Cluster], float]:
        shape = f"--record-size {work.record_size} --shards {work.shards} --in-flight {work.in_flight}"
        return lambda cluster: rate(cluster.bench(pace.seconds, "put --keep", shape))

    def singles(_: Cluster) -> float:
        return float(aws_load(pace, ADDRESSES, "PutRecord --connections 64")[0]["records_per_second"])

    loads = {work.name: ingest(work) for work in (WORK[0], WORK[3])} | {"PutRecord, 64 connections": singles}
    servers = [BINARY, Path(f"{BASELINE}")]
    for run in range(pace.runs):
        for name, load in loads.items():
            rates = {}
            for server in servers[:: 1 if run % 2 else -1]:
                with three_zones(server=server) as cluster, scraped():
                    rates[server] = load(cluster)
            yield f"{name}: % of the baseline's records/s", "This build", 100 * rates[servers[0]] / rates[servers[1]]


MEASUREMENTS: dict[str, Callable[[Pace], Figures]] = {"baseline": baseline} if BASELINE else {}
