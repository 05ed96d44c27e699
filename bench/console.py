"""The web console's calls and pages, on one cluster and on one that is ten times as large."""

import json
import os
import shutil
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from http.client import HTTPConnection
from pathlib import Path
from typing import Any
from unittest.mock import patch

from cluster import ADDRESSES, PORTS, Aws, Cluster, Pace, three_zones
from processes import OUTPUT, timed, wait_until
from side_by_side import Figures

SHARDS, STREAMS, RECORDS, DELIVERIES = 500, 100, 10_000, 4
DRIVER_PORT = 9515
# Until the metrics' newest whole period holds the writes.
METRICS_SETTLE_SECONDS = 10

PAGES = {
    "overview": "",
    "streams": "streams",
    "a stream": "streams/wide",
    "its shards": "streams/wide/shards",
    "its records": "streams/wide/records",
    "its live tail": "streams/wide/records?from=live",
    "a group": "streams/wide/groups/all",
    "deliveries": "deliveries",
}
# From the start of the navigation until a frame has every call's first answer in it.
UNTIL_DRAWN = """
    const done = arguments[0];
    const look = () => document.querySelector("main")?.ariaBusy == "false"
        ? setTimeout(() => done([performance.now(), document.querySelector("[role=alert]")?.textContent]))
        : requestAnimationFrame(look);
    look();"""


def post(port: int, path: str, request: object) -> Any:
    """Of a reply that never ends, the first line."""
    connection = HTTPConnection("127.0.0.1", port, timeout=120)
    try:
        connection.request("POST", path, json.dumps(request).encode(), {"x-tristream-console": "1"})
        response = connection.getresponse()
        body = response.readline() if path.endswith("/Tail") else response.read()
    finally:
        connection.close()
    if response.status != 200:
        raise RuntimeError(f"{path}: {body.decode()}")
    return json.loads(body)


def call(operation: str, /, **request: object) -> Any:
    return post(PORTS[0], f"/console/api/{operation}", request)


def fill(cluster: Cluster, size: int) -> None:
    def create(number: int) -> None:
        aws, name = Aws(), f"stream-{number:04}"
        aws.call("CreateStream", StreamName=name, ShardCount=1)
        aws.put(name)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(create, range(STREAMS * size)))
    cluster.run("stream create wide --shards", SHARDS * size)
    wait_until("every leader", lambda: cluster.total("leaders") >= (SHARDS + STREAMS) * size, pause=0.2)
    cluster.run("get wide --group all")
    file = cluster.folder / "lines"
    file.write_text("".join(f"{os.urandom(50).hex()}\n" for _ in range(RECORDS * size)))
    cluster.run("put wide --spread", file)
    for number in range(DELIVERIES * size):
        cluster.run(f"delivery create to-{number} --stream stream-{number:04} --folder to-{number}")
    time.sleep(METRICS_SETTLE_SECONDS)


def reads() -> dict[str, Callable[[], object]]:
    wide, listed = {"stream": "wide"}, [row["name"] for row in call("Streams")["rows"]]
    first = call("Records", **wide)
    return {
        "the session": partial(call, "Session"),
        "the zones": partial(call, "Cluster"),
        "a page of streams": partial(call, "Streams"),
        "find a stream by name": partial(call, "Streams", containing="wide"),
        "traffic of a page of streams": partial(call, "Traffic", streams=listed, range="5m"),
        "traffic of all streams": partial(call, "Traffic", streams=None, range="5m"),
        "bytes stored by a page of streams": partial(call, "Stored", streams=listed),
        "describe a stream": partial(call, "Stream", **wide),
        "its hottest keys": partial(call, "HotKeys", **wide),
        "its ring, lineage and shards": partial(call, "Shards", **wide, chosen=7),
        "records of one shard": partial(call, "Records", **wide, shard=7),
        "records of all shards": partial(call, "Records", **wide, after=first["next"]),
        "open a record": partial(call, "Record", **wide, sequence_number=first["rows"][0]["sequence_number"]),
        "its groups": partial(call, "Groups", **wide),
        "a group's owners and lag": partial(call, "Group", **wide, group="all"),
        "a page of deliveries": partial(call, "Pipelines", kind="Delivery"),
        "one delivery": partial(call, "Pipeline", kind="Delivery", name="to-0"),
        "SQL applications, with none": partial(call, "Applications"),
        "begin a live tail": partial(call, "Tail", **wide),
    }


def changes(run: int) -> dict[str, Callable[[], object]]:
    return {
        "put a record": partial(call, "PutRecord", stream="wide", key="k", data="AAAA"),
        "reset a group": partial(call, "ResetGroup", stream="wide", group="all", to="Oldest"),
        "create a stream": partial(call, "CreateStream", stream="brief"),
        "delete it": partial(call, "DeleteStream", stream="brief"),
        "begin a split": partial(call, "SplitShard", stream="wide", shard=100 + run),
    }


def chromium(cluster: Cluster) -> Callable[[str], float]:
    """Gives what loads a page anew, with the browser's cache warm, and returns the milliseconds until it is drawn."""
    driver = shutil.which("chromedriver")
    if not driver:
        raise RuntimeError("timing the console's pages needs the packages chromium and chromium-driver")
    cluster.group.start("chromedriver", Path(driver), f"--port={DRIVER_PORT}")
    cluster.group.wait_for_log("started successfully", "chromedriver")
    options = {"goog:chromeOptions": {"args": ["--headless", "--no-sandbox", "--disable-gpu"]}}
    session = post(DRIVER_PORT, "/session", {"capabilities": {"alwaysMatch": options}})["value"]["sessionId"]

    def order(command: str, **request: object) -> Any:
        return post(DRIVER_PORT, f"/session/{session}/{command}", request)["value"]

    def draw(path: str) -> float:
        order("url", url=f"http://{ADDRESSES[0]}/#/{path}")
        ms, error = order("execute/async", script=UNTIL_DRAWN, args=[])
        order("url", url="about:blank")
        if error:
            raise RuntimeError(f"page {path}: {error}")
        return float(ms)

    draw("triggers")
    return draw


def console(pace: Pace) -> Figures:
    for size in [1, 10]:
        with patch.dict(os.environ, TRISTREAM_DELIVERY_ROOT=str(OUTPUT / "console")), three_zones() as cluster:
            fill(cluster, size)
            column = f"{size}x, ms"
            for run in range(pace.runs):
                for name, action in (reads() | changes(run)).items():
                    yield f"Console call: {name}", column, 1000 * timed(action)
                wait_until("the split", lambda: call("Stream", stream="wide")["status"] == "active")
            draw = chromium(cluster)
            for name, path in list(PAGES.items()) * pace.runs:
                yield f"Console page: {name}", column, draw(path)


MEASUREMENTS: dict[str, Callable[[Pace], Figures]] = {"console": console}
