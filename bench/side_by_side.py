"""The same work on Tristream and on each peer. A measurement yields (row, system, value) for each run."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from json import loads
from typing import Any

import peers
from cluster import ADDRESSES, PORTS, Aws, Pace, single_node, three_zones
from processes import MIB, PEERS, TARGET, Group, group, run, run_json, wait_until

Figures = Iterator[tuple[str, str, float]]
OURS = "Tristream"


@dataclass(frozen=True)
class Work:
    name: str
    record_size: int
    shards: int
    # Requests that each of Tristream's two writers keeps unanswered.
    in_flight: int


WORK = [
    Work("1 KiB, 4 shards", 1024, 4, 16),
    Work("1 KiB, 64 shards", 1024, 64, 48),
    Work("100 B, 4 shards", 100, 4, 128),
    Work("100 B, 64 shards", 100, 64, 256),
    Work("64 KiB, 4 shards", 65536, 4, 16),
]
READ_WORK = WORK[0]


@dataclass(frozen=True)
class Peer:
    name: str
    start: Callable[[Group], None]
    # The lanes, and the records in each lane's batch, that gave it the most.
    load: Callable[[Work], tuple[int, int]]


def capped(records: int, batch_bytes: int, work: Work) -> int:
    return min(records, batch_bytes // work.record_size)


def nats_load(work: Work) -> tuple[int, int]:
    # With more of these in flight, some are never acknowledged.
    is_many_small = work.shards == 64 and work.record_size == 100
    return 4 * work.shards, capped(250 if is_many_small else 500, MIB, work)


PEERS_BY_KIND = {
    "nats": Peer("NATS", peers.start_nats, nats_load),
    "valkey": Peer("Valkey", peers.start_valkey, lambda work: (64, capped(200, MIB // 4, work))),
    "rabbitmq-quorum": Peer(
        "RabbitMQ quorum", peers.start_rabbitmq, lambda work: (max(16, work.shards), capped(250, MIB, work))
    ),
    "rabbitmq-stream": Peer(
        "RabbitMQ streams", peers.start_rabbitmq, lambda work: (max(16, work.shards), capped(900, MIB - 4096, work))
    ),
}


def ingest_figures(work: Work, system: str, report: Any) -> Figures:
    yield f"{work.name}: records/s", system, report["put"]["records_per_second"]
    if work is READ_WORK:
        yield "Catch-up read: MiB/s", system, report["read"]["records_per_second"] * work.record_size / MIB


def latency_figures(system: str, percentiles: Any) -> Figures:
    for percentile in ("p50", "p99"):
        yield f"One write at a time: {percentile} ms", system, percentiles[f"{percentile}_ms"]


def peer(kind: str, pace: Pace) -> Figures:
    it = PEERS_BY_KIND[kind]

    def load(size: int, shards: int, lanes: int, batch: int) -> Any:
        shape = f"--record-size {size} --partitions {shards} --lanes {lanes} --batch {batch}"
        return run_json(PEERS / "target/release/peer-load", kind, shape, f"--seconds {pace.seconds} --warm-up 1")

    with group(kind) as nodes:
        it.start(nodes)
        for _ in range(pace.runs):
            yield from latency_figures(it.name, load(1024, 1, 1, 1)["put"]["request_latency"])
        for work in WORK:
            for _ in range(pace.runs):
                yield from ingest_figures(work, it.name, load(work.record_size, work.shards, *it.load(work)))


def aws_load(pace: Pace, addresses: list[str], options: str) -> list[Any]:
    program = TARGET / "release/examples/aws_load"
    return [
        loads(line)
        for line in run(program, options, "--address", ",".join(addresses), "--seconds", pace.seconds).splitlines()
    ]


def tristream(pace: Pace) -> Figures:
    for work in WORK:
        with three_zones() as cluster:
            shape = f"--record-size {work.record_size} --shards {work.shards} --in-flight {work.in_flight}"
            for _ in range(pace.runs):
                disk = ["--disk", cluster.folder] if work is READ_WORK else []
                report = cluster.bench(pace.seconds, "read", shape, *disk)
                yield from ingest_figures(work, OURS, report)
                for writers in report["disk"] or []:
                    yield f"Disk, three {writers['kind']} synced writers: MiB/s", "Disk", writers["mib_per_second"]
            yield f"{work.name}: peak MiB of a node", OURS, cluster.memory_mib("VmHWM")
    with three_zones() as cluster:
        for _ in range(pace.runs):
            report = cluster.bench(pace.seconds, "latency --shards 1")
            yield from latency_figures(OURS, report["one_at_a_time"])
            yield "Put to subscriber at 10,000/s: p99 ms", OURS, report["steady"]["delivered"]["p99_ms"]
            [report] = aws_load(pace, ADDRESSES[:1], "PutRecord --connections 1 --shards 1")
            yield from latency_figures("Tristream, AWS API", report)


def aws_api(pace: Pace) -> Figures:
    def measure(system: str, addresses: list[str], *loads: tuple[str, str]) -> Figures:
        wait_until(system, Aws().is_listening)
        for label, options in loads:
            for _ in range(pace.runs):
                for report in aws_load(pace, addresses, options):
                    yield f"{report['operation']}, {label}: records/s", system, report["records_per_second"]

    batches = [("JSON", "PutRecords GetRecords"), ("CBOR", "PutRecords GetRecords --cbor")]
    singles = [(f"{count} connections", f"PutRecord --connections {count}") for count in (16, 64)]
    with group("ferrokinesis") as node:
        peers.start_ferrokinesis(node, PORTS[0])
        yield from measure("ferrokinesis", ADDRESSES[:1], *batches, *singles)
    with three_zones():
        yield from measure(OURS, ADDRESSES, *batches)
    with single_node():
        yield from measure(OURS, ADDRESSES[:1], *singles)


MEASUREMENTS: dict[str, Callable[[Pace], Figures]] = {
    "tristream": tristream,
    **{kind: partial(peer, kind) for kind in PEERS_BY_KIND},
    "aws-api": aws_api,
}
