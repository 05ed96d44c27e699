"""Everyday steps through each interface, at one size and at ten times that."""

import json
import os
import time
from collections.abc import Callable, Iterator
from functools import partial

from cluster import Aws, Pace
from interfaces.aws_api import AwsApi
from interfaces.base import Interface
from interfaces.command_line import CommandLine
from interfaces.grpc_api import GrpcApi
from pipelines import delivering
from side_by_side import Figures

INTERFACES = {"gRPC": GrpcApi, "AWS API": AwsApi, "Command line": CommandLine}
# Its name, what it does, and the least that this must count, if it counts anything.
Step = tuple[str, Callable[[], object], int | None]


def each(action: Callable[[str], object], names: list[str]) -> Callable[[], object]:
    return lambda: [action(name) for name in names]


def steps(it: Interface, size: int) -> Iterator[Step]:
    """What lies between the steps is not timed."""
    lines = [json.dumps({"n": n, "text": os.urandom(n % 197).hex()}).encode() for n in range(30_000 * size)]
    it.create_stream("records", 1)
    yield "Put 30,000 records of about 220 B", partial(it.put, "records", lines), None
    yield "Get them", partial(it.get, "records"), len(lines)
    yield "Get them in a group", partial(it.get_in_group, "records", "g"), len(lines)

    yield "Create a stream of 70 shards", partial(it.create_stream, "wide", 70 * size), None
    yield "Resize it to 100", partial(it.resize, "wide", 100 * size), None
    yield "List its shards", partial(it.list_shards, "wide"), 100 * size
    it.cluster.run("get wide --from latest --group g")
    yield "Reset a group on it", partial(it.reset_group, "wide", "g"), None
    yield "Describe that group", partial(it.describe_group, "wide", "g"), 100 * size
    yield "Delete it", partial(it.delete_stream, "wide"), None

    streams = [f"s{number}" for number in range(50 * size)]
    yield "Create 50 streams", each(lambda name: it.create_stream(name, 1), streams), None
    yield "List them", it.list_streams, len(streams)
    each(Aws().put, streams)()
    time.sleep(1.5)
    yield "Their usage", it.usage, len(streams)
    yield "List their metrics", it.list_metrics, 5 * len(streams)
    yield "Read a metric of each", partial(it.read_metrics, streams), len(streams)
    yield "Scrape `/metrics`", it.scrape, 5 * len(streams)

    few = streams[: 5 * size]
    yield "Create 5 delivery streams", each(it.create_delivery, few), None
    yield "List the delivery streams", it.list_deliveries, len(few)
    yield "Put the records to one", partial(it.put_directly, few[0], lines), None
    yield "Create 5 triggers", each(it.create_trigger, few), None
    yield "List the triggers", it.list_triggers, len(few)
    yield "Create 5 SQL applications", each(lambda name: it.create_application(name, "records", name), few), None
    yield "List the applications", it.list_applications, len(few)


def everyday(pace: Pace) -> Figures:
    for _ in range(pace.runs):
        for interface, kind in INTERFACES.items():
            for size in 1, 10:
                with delivering() as cluster:
                    for name, action, least in steps(kind(cluster), size):
                        began = time.perf_counter()
                        try:
                            count = action()
                        except NotImplementedError:
                            continue
                        yield f"{name}: ms", f"{interface}, {size}x", 1000 * (time.perf_counter() - began)
                        if least is not None and not (isinstance(count, int) and count >= least):
                            raise RuntimeError(f"{name} through {interface} got {count}, and not {least}")


MEASUREMENTS: dict[str, Callable[[Pace], Figures]] = {"everyday": everyday}
