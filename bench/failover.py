"""How long writes pause when a zone goes, or the shards change."""

import os
import shutil
import signal
import threading
import time
from collections.abc import Callable
from itertools import pairwise

from cluster import Aws, Cluster, Pace, three_zones
from processes import kill, timed
from side_by_side import OURS, Figures
from under_load import rate, writing

# Each request has records for all 64 shards and waits for the one before, so the longest is the pause.
PROBE = "--shards 64 --writers 1 --in-flight 1"
STEADY_MINUTES = 10


def longest_request_ms(cluster: Cluster, fault: Callable[[], object]) -> float:
    with writing(cluster, 6, PROBE) as report:
        time.sleep(4)
        fault()
    return float(report["put"]["request_latency"]["max_ms"])


def lose_a_zone(pace: Pace) -> Figures:
    with three_zones() as cluster:

        def freeze() -> None:
            os.kill(cluster.nodes[2].pid, signal.SIGSTOP)
            time.sleep(2.5)
            os.kill(cluster.nodes[2].pid, signal.SIGCONT)

        for _ in range(pace.runs):
            yield "64 busy shards, no fault: longest write, ms", OURS, longest_request_ms(cluster, lambda: None)
            yield "A zone is frozen: longest write, ms", OURS, longest_request_ms(cluster, freeze)
            yield (
                "A zone is killed: longest write, ms",
                OURS,
                longest_request_ms(cluster, lambda: kill(cluster.nodes[2])),
            )
            cluster.start(2)
            cluster.wait_until_ready()


def rolling_restart(pace: Pace) -> Figures:
    """A call that fails ends the writer, and the measurement."""
    with three_zones() as cluster:
        for _ in range(pace.runs):
            with writing(cluster, 12, PROBE) as report:
                for zone in range(3):
                    time.sleep(2)
                    cluster.nodes[zone].terminate()
                    cluster.nodes[zone].wait()
                    cluster.start(zone)
                    cluster.wait_until_ready()
            yield "Rolling restart: longest write, ms", OURS, report["put"]["request_latency"]["max_ms"]


def repair(pace: Pace) -> Figures:
    with three_zones() as cluster:
        cluster.bench(60, "put --keep --shards 64 --in-flight 48 --total 3GiB")
        load = "put --shards 64 --in-flight 48"
        for _ in range(pace.runs):
            usual = rate(cluster.bench(pace.seconds, load))
            kill(cluster.nodes[2])
            shutil.rmtree(cluster.folder / "2")
            with writing(cluster, pace.seconds, load.removeprefix("put")) as report:
                cluster.start(2)
                seconds = timed(cluster.wait_until_ready)
            yield "A wiped zone copies 3 GiB: ingest, % of the usual", OURS, 100 * rate(report) / usual
            yield "A wiped zone copies 3 GiB: seconds until ready", OURS, seconds


def steadiness(_: Pace) -> Figures:
    with three_zones() as cluster:
        with writing(cluster, 60 * STEADY_MINUTES + 20, "--shards 64 --in-flight 48 --retention 5s") as report:
            time.sleep(10)
            before = cluster.total("leaderships_won")
            time.sleep(60 * STEADY_MINUTES)
            elections = cluster.total("leaderships_won") - before
        yield f"{STEADY_MINUTES} minutes at full load on 64 shards: elections", OURS, elections
        yield f"{STEADY_MINUTES} minutes at full load on 64 shards: records/s", OURS, rate(report)


def reshard_pause(pace: Pace) -> Figures:
    with three_zones() as cluster:

        def longest_gap_ms(command: str) -> float:
            aws, moments = Aws(), [time.perf_counter()]
            resharding = threading.Timer(0.3, cluster.run, [command])
            resharding.start()
            while resharding.is_alive() or moments[-1] - moments[0] < 1:
                aws.put("shifting")
                moments.append(time.perf_counter())
            return 1000 * max(later - earlier for earlier, later in pairwise(moments))

        for _ in range(pace.runs):
            cluster.run("stream create shifting --shards 1 --on-demand")
            for name, arguments in [("split", "0"), ("merge", "1 2"), ("resize", "16")]:
                yield f"A {name}: longest write, ms", OURS, longest_gap_ms(f"stream {name} shifting {arguments}")
            cluster.run("stream delete shifting")


MEASUREMENTS: dict[str, Callable[[Pace], Figures]] = {
    "lose-a-zone": lose_a_zone,
    "rolling-restart": rolling_restart,
    "repair": repair,
    "reshard-pause": reshard_pause,
    "steadiness": steadiness,
}
