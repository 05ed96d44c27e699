"""Starting, idling, and everyday commands, each at one size and at ten times that."""

import os
import time
from collections.abc import Callable
from functools import partial

from cluster import Aws, Cluster, Pace, encoded, single_node, three_zones
from processes import cpu_seconds, kill, timed, wait_until
from side_by_side import OURS, Figures

IDLE_SHARDS = 5000


def start(pace: Pace) -> Figures:
    for _ in range(pace.runs):
        began, aws = time.perf_counter(), Aws()
        with single_node():
            wait_until("the node", aws.is_listening, pause=0.001)
            aws.call("CreateStream", StreamName="first", ShardCount=1)
            aws.put("first")
            yield "`serve` from start to first put: ms", OURS, 1000 * (time.perf_counter() - began)


def idle(pace: Pace) -> Figures:
    def cpu(cluster: Cluster) -> float:
        return sum(map(cpu_seconds, cluster.nodes.values()))

    for _ in range(pace.runs):
        with three_zones() as cluster:
            yield "No streams: MiB of a node", OURS, cluster.memory_mib()
            row = f"{IDLE_SHARDS:,} idle shards"
            began = time.perf_counter()
            cluster.run("stream create idle --shards", IDLE_SHARDS)
            wait_until("every leader", lambda: cluster.total("leaders") >= IDLE_SHARDS, pause=0.2)
            yield f"{row}: seconds until all have leaders", OURS, time.perf_counter() - began
            time.sleep(5)
            before = cpu(cluster)
            time.sleep(pace.seconds)
            yield f"{row}: % of a core, all nodes", OURS, 100 * (cpu(cluster) - before) / pace.seconds
            yield f"{row}: MiB of a node", OURS, cluster.memory_mib()
            yield f"{row}: a first write, ms", OURS, 1000 * timed(partial(Aws().put, "idle"))


def restart(pace: Pace) -> Figures:
    for size in ("1GB", "10GB"):
        with three_zones() as cluster:
            cluster.bench(120, "put --keep --total", size)
            for _ in range(pace.runs):
                for node in cluster.nodes.values():
                    kill(node)
                began = time.perf_counter()
                for zone in range(3):
                    cluster.start(zone)
                cluster.wait_until_ready()
                yield f"All zones killed with {size} each: ms until ready", OURS, 1000 * (time.perf_counter() - began)
                yield f"All zones killed with {size} each: MiB of a node", OURS, cluster.memory_mib()


def by_command_line(cluster: Cluster, size: int) -> dict[str, float]:
    lines, file = 200_000 * size, cluster.folder / "lines"
    file.write_text("".join(f"{line} {os.urandom(line % 97).hex()}\n" for line in range(lines)))
    streams = [f"stream create cli-{number} --shards 1" for number in range(30 * size)]
    cluster.run("stream create lines --shards 3 --on-demand")
    return {
        "put 200,000 lines": cluster.run("put lines --spread", file),
        "get them": cluster.run("get lines"),
        "create a stream of 30 shards": cluster.run("stream create wide --shards", 30 * size),
        "resize it to 45": cluster.run("stream resize wide", 45 * size),
        "list its shards": cluster.run("stream shards wide"),
        "create 30 streams": sum(map(cluster.run, streams)),
        "list them": cluster.run("stream list"),
    }


def by_aws_api(_: Cluster, size: int) -> dict[str, float]:
    aws = Aws()

    def put() -> None:
        records = [{"PartitionKey": f"{number}", "Data": encoded(os.urandom(number))} for number in range(500)]
        for _ in range(40 * size):
            aws.call("PutRecords", StreamName="records", Records=records)

    def get() -> None:
        position = {"StreamName": "records", "ShardId": "shardId-000000000000", "ShardIteratorType": "TRIM_HORIZON"}
        iterator = aws.call("GetShardIterator", **position)["ShardIterator"]
        while (page := aws.call("GetRecords", ShardIterator=iterator))["Records"]:
            iterator = page["NextShardIterator"]

    def resize() -> None:
        aws.call("UpdateShardCount", StreamName="wide", TargetShardCount=45 * size, ScalingType="UNIFORM_SCALING")
        summary = partial(aws.call, "DescribeStreamSummary", StreamName="wide")
        wait_until("the resize", lambda: summary()["StreamDescriptionSummary"]["StreamStatus"] == "ACTIVE", 0.002)

    def list_all(operation: str, **request: object) -> None:
        while token := aws.call(operation, **request).get("NextToken"):
            request = {"NextToken": token}

    aws.call("CreateStream", StreamName="records", ShardCount=1, StreamModeDetails={"StreamMode": "ON_DEMAND"})
    creations = [partial(aws.call, "CreateStream", StreamName=f"aws-{n}", ShardCount=1) for n in range(30 * size)]
    return {
        "put 20,000 records": timed(put),
        "get them": timed(get),
        "create a stream of 30 shards": timed(
            partial(aws.call, "CreateStream", StreamName="wide", ShardCount=30 * size)
        ),
        "resize it to 45": timed(resize),
        "list its shards": timed(partial(list_all, "ListShards", StreamName="wide")),
        "create 30 streams": sum(map(timed, creations)),
        "list them": timed(partial(list_all, "ListStreams")),
    }


def everyday(pace: Pace) -> Figures:
    for interface, measure in [("Command line", by_command_line), ("AWS API", by_aws_api)]:
        for size in [1, 10] * pace.runs:
            with three_zones() as cluster:
                for name, seconds in measure(cluster, size).items():
                    yield f"{interface}: {name}", f"{size}x, ms", 1000 * seconds


MEASUREMENTS: dict[str, Callable[[Pace], Figures]] = {
    "start": start,
    "idle": idle,
    "restart": restart,
    "everyday": everyday,
}
