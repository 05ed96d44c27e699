"""Starting, idling and restarting."""

import time
from collections.abc import Callable
from functools import partial

from cluster import Aws, Cluster, Pace, single_node, three_zones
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


MEASUREMENTS: dict[str, Callable[[Pace], Figures]] = {
    "start": start,
    "idle": idle,
    "restart": restart,
}
