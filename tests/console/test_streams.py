"""Streams, their traffic and their shards."""

import json

from support import sdk

from driving.site import repeatedly


def test_a_stream_is_created_written_and_deleted_only_once_its_name_is_typed(console, cluster, kinesis, name):
    console.open(cluster.url(), "streams")
    console.press("Create stream")
    console.fill(stream="no spaces", mode="Provisioned", shards=3, hours=48)
    console.field("encrypted").click()
    console.press("Create")
    console.see("is not a valid stream name")
    console.submit("Create", stream=name)
    made = sdk.summary(kinesis, name)
    assert (made["OpenShardCount"], made["RetentionPeriodHours"], made["EncryptionType"]) == (3, 48, "KMS")
    assert made["StreamModeDetails"] == {"StreamMode": "PROVISIONED"}

    console.press("Put record")
    console.submit("Put record", key="k", data="grüße")
    console.press("Put record")
    console.submit("Put record", key="k", data="AP8=", form="Base64")
    assert [record["Data"] for record in sdk.read_all(kinesis, name)] == ["grüße".encode(), b"\x00\xff"]

    console.press("Delete stream")
    console.fill(confirmation=name[:-1] + "\n")
    assert console.is_off("Delete") and sdk.summary(kinesis, name)["StreamStatus"] == "ACTIVE"
    console.submit("Delete", confirmation=name)
    assert name not in kinesis.list_streams()["StreamNames"]
    console.open(cluster.url(), f"streams/{name}")
    console.see(f"Stream {name} does not exist.")


def test_resharding_shows_in_the_ring_and_the_lineage(console, cluster, kinesis, stream):
    def lineage():
        return console.run("return [...document.querySelectorAll('.lineage a')].map(it => it.ariaLabel).sort()")

    console.open(cluster.url(), f"streams/{stream}/shards")
    console.see("No retained shard has been split or merged.")
    console.press("shardId-000000000000")
    assert console.is_off("Merge")
    console.press("Split")
    console.submit("Split")
    console.see_column("Shards", "Range", ["0.00–50.00%", "50.00–100.00%"])
    assert console.is_off("Split") and console.run("return document.querySelectorAll('.arc').length") == 2

    console.press("shardId-000000000002")
    console.see(str(2**127))
    console.press("Merge")
    console.submit("Merge")
    console.see_column("Shards", "Parents", ["2, 1"])
    assert lineage() == [
        "Shard 0, closed",
        "Shard 1, closed, from 0",
        "Shard 2, closed, from 0",
        "Shard 3, open, from 2 and 1",
    ]
    console.press("With closed ones")
    console.see_column("Shards", "State", ["open", "closed", "closed", "closed"])

    console.press("Reshard")
    console.submit("Reshard", shards=5)
    console.until(lambda: console.column("Shards", "State").count("open") == 5)
    assert sdk.summary(kinesis, stream)["OpenShardCount"] == 5


def test_traffic_throttling_and_the_hottest_key_show_while_they_happen(console, cluster, kinesis, name):
    def readings(chart):
        script = "return [...document.querySelectorAll('.chart')].map(it => it.querySelector('.legend').innerText)"
        return console.run(script)[["Bytes", "Records", "Throttled"].index(chart)].split("\n")

    cluster.command("stream", "create", name, "--shards=2", "--limit-scale=0.05")
    console.open(cluster.url(), f"streams/{name}")
    assert readings("Bytes") == ["In 0 B/s", "Out 0 B/s"] and readings("Throttled") == ["Writes 0/s", "Reads 0/s"]
    records = [{"PartitionKey": "whale", "Data": bytes(500)}] * 30 + [{"PartitionKey": "a", "Data": b"x"}]
    with repeatedly(lambda: kinesis.put_records(StreamName=name, Records=records)):
        console.until(lambda: console.column("Hottest keys", "Key")[:1] == ["whale"])
        console.until(lambda: readings("Throttled")[0] != "Writes 0/s" and "KiB/s" in readings("Bytes")[0])
        assert readings("Bytes")[1] == "Out 0 B/s" and readings("Throttled")[1] == "Reads 0/s"

        console.open(cluster.url(), f"streams?containing={name}")
        [row] = console.until(lambda: [row for row in console.rows("Streams") if row["Throttled"] != "–"])
        assert row["Stream"] == name and row["In"].endswith("KiB/s") and row["Stored"] not in ["0 B", "–"]
        console.open(cluster.url())
        console.until(lambda: name in console.column("Busiest streams", "Stream"))
    for label in ["1 hour", "1 day", "7 days"]:
        console.press(label)
        console.settle()
        assert len(readings("Records")) == 2


def test_a_stream_that_goes_away_under_its_page_says_so(console, cluster, stream):
    console.open(cluster.url(), f"streams/{stream}/shards")
    assert json.loads(cluster.command("stream", "delete", stream, "--json"))
    console.see(f"Stream {stream} does not exist.")
    assert console.rows("Shards") == []


def test_an_address_that_makes_no_sense_gets_a_page_that_does(console, cluster, stream):
    for path, words in [
        ("nowhere", "no page at this address"),
        ("streams/%ZZ", "not a valid stream name"),
        (f"streams/{stream}?range=constructor", "Throttled"),
        (f"streams/{stream}/shards?shard=77&page=99&listing=x", "Shard 77 does not exist"),
        (f"streams/{stream}/records?after=x", "is not a place in a stream"),
        (f"streams/{stream}/records?from=99999999999999", "lies in the future"),
        (f"streams/{stream}/records?from=live&shard=9", "does not exist"),
        (f"streams/{stream}/groups/nobody", "nobody"),
        ("triggers/none", "Trigger none does not exist"),
    ]:
        console.open(cluster.url(), path)
        console.see(words)
