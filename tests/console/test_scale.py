"""However large the cluster, a reply and a page stay small. bench/console.py times them."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from support import sdk

from driving.calls import call
from driving.site import OneNode, put_lines

SHARDS, STREAMS = 5000, 120
MAX_REPLY_BYTES, MAX_ELEMENTS = 64 * 1024, 2000


@pytest.fixture
def node(tmp_path):
    with OneNode(tmp_path) as node:
        yield node


def open_small(console, cluster, path):
    console.open(cluster.url(), path)
    assert console.run("return document.querySelectorAll('*').length") < MAX_ELEMENTS, path


def test_five_thousand_shards_and_many_streams(console, node):
    kinesis, names = sdk.client(node.url()), [f"many-{number:03}" for number in range(STREAMS)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda name: sdk.create_unthrottled(kinesis, name, 1), names))
    node.command("stream", "create", "wide", f"--shards={SHARDS}")
    console.open(node.url())
    console.see(f"{SHARDS + STREAMS:,} of {SHARDS + STREAMS:,} shards")
    console.see("This cluster has one zone")
    put_lines(node, "wide", map(str, range(70)), "--spread")
    assert len(node.command("get", "wide", "--group=all").split()) == 70

    for name in ["Streams", "Stream", "Shards", "Records", "Group", "Cluster"]:
        reply = call(node, name, stream="wide", group="all")
        assert reply.status == 200 and len(reply.body) < MAX_REPLY_BYTES, name

    open_small(console, node, "streams")
    console.press("Next")
    console.see_column("Streams", "Stream", names[50:100])
    console.fill(containing="WID")
    console.see_column("Streams", "Shards", ["5,000"])

    open_small(console, node, "streams/wide/shards")
    console.see("Each arc stands for up to 42 shards.")
    console.press("Next")
    console.see("51–100 of 5,000")
    console.fill(shard=4321)
    console.see(sdk.shard_id(4321))
    console.press("Split")
    console.submit("Split")
    console.see("These are the nearest relatives of shard 4321.")

    open_small(console, node, "streams/wide/records")
    seen = console.column("Records", "Data")
    console.press("Next")
    console.until(lambda: len(console.rows("Records")) == 20)
    assert sorted(map(int, seen + console.column("Records", "Data"))) == list(range(70))

    open_small(console, node, "streams/wide/records?from=live")
    sdk.put(kinesis, "wide", b"now")
    console.see_column("Records", "Data", ["now"])
    open_small(console, node, "streams/wide/groups/all")
    assert console.column("Shards", "Lag")[0] != "none" and len(console.rows("Shards")) == 50
