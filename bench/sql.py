"""SQL: an ad hoc group-by beside DuckDB, and a continuous windowed count."""

import random
import subprocess
import time
from collections.abc import Callable
from datetime import datetime, timedelta
from pathlib import Path

from cluster import Cluster, Pace, three_zones
from processes import PEERS, TARGET, kill, proc_field, timed, words
from side_by_side import OURS, Figures

SQL = TARGET / "release/tristream-sql"
SIZES = [500_000, 5_000_000]
COUNTRIES = 100
GROUP_BY = "SELECT country, count(*), sum(price) FROM {} GROUP BY country ORDER BY country"
WINDOWED = "INSERT INTO {} SELECT country, count(*) AS n FROM {} GROUP BY country, tumble(t, INTERVAL '100' SECOND)"
DUCKDB = "import duckdb, sys; [print(*row, sep=',') for row in duckdb.sql(sys.argv[1]).fetchall()]"


def load(cluster: Cluster, count: int) -> str:
    """Orders of about 70 bytes, a millisecond apart, and then a few of a much later time."""
    draw, file, stream = random.Random(count), cluster.folder / "orders.json", f"orders{count}"
    with file.open("w") as orders:
        for second in [*range(count // 1000), 10**6]:
            at = (datetime(2026, 1, 1) + timedelta(seconds=second)).isoformat()
            orders.writelines(
                f'{{"id":{1000 * second + ms},"country":"c{draw.randrange(COUNTRIES)}","price":{ms % 97},"t":"{at}.{ms:03}"}}\n'
                for ms in range(1000)
            )
    cluster.run(f"stream create {stream} --on-demand --shards 4")
    cluster.run(f"put {stream} --spread", file)
    return stream


def sql(cluster: Cluster, *arguments: str) -> bytes:
    return subprocess.run([SQL, *arguments, *words(*cluster.connection)], check=True, stdout=subprocess.PIPE).stdout


def by_duckdb(cluster: Cluster, stream: str, file: Path) -> bytes:
    with file.open("wb") as copy:
        subprocess.run(words(*cluster.command("get", stream)), stdout=copy, check=True)
    query = GROUP_BY.format(f"read_ndjson('{file}')")
    return subprocess.run([PEERS / "duckdb/bin/python", "-c", DUCKDB, query], check=True, stdout=subprocess.PIPE).stdout


def windowed(cluster: Cluster, stream: str, count: int, name: str) -> tuple[float, float]:
    """The seconds from a worker's start to the last window's results, and its peak MiB."""
    cluster.run(f"stream create {name} --on-demand")
    sql(cluster, "app", "create", name, WINDOWED.format(name, stream))
    with subprocess.Popen(words(*cluster.command(f"get {name} --follow")), stdout=subprocess.PIPE) as reader:
        worker, counted = cluster.group.start(name, SQL, "worker", *cluster.connection), 0

        def read_results() -> None:
            nonlocal counted
            while reader.stdout and counted < count:
                counted += int(reader.stdout.readline().split(b'"n":')[1].rstrip(b"}\n"))

        seconds = timed(read_results)
        reader.terminate()
    peak = proc_field(worker, "status", "VmHWM") / 1024
    kill(worker)
    sql(cluster, "app", "delete", name)
    if counted != count:
        raise RuntimeError(f"the windows hold {counted} of {count} records")
    return seconds, peak


def queries(pace: Pace) -> Figures:
    with three_zones() as cluster:
        for count in SIZES:
            stream = load(cluster, count)
            for run in range(pace.runs):
                row, began = f"A group-by of {count:,} JSON records: ms", time.perf_counter()
                ours = sql(cluster, "--csv", GROUP_BY.format(stream))
                between = time.perf_counter()
                theirs = by_duckdb(cluster, stream, cluster.folder / "copy.json")
                yield row, "get, then DuckDB", 1000 * (time.perf_counter() - between)
                yield row, "tristream sql", 1000 * (between - began)
                if ours.splitlines()[1:] != theirs.splitlines():
                    raise RuntimeError("the two answers differ")
                seconds, peak = windowed(cluster, stream, count, f"counts{count}_{run}")
                yield f"A continuous windowed count of {count:,} records: records/s", OURS, count / seconds
                yield f"A continuous windowed count of {count:,} records: the worker's peak MiB", OURS, peak


MEASUREMENTS: dict[str, Callable[[Pace], Figures]] = {"sql": queries}
