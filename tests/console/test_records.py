"""The record browser."""

import json
import random
import time
from datetime import datetime

from aws_kinesis_agg.aggregator import RecordAggregator
from selenium.webdriver import Keys
from support import sdk

from driving.calls import call
from driving.site import put_lines, repeatedly

MARKUP = "<img src=x onerror=alert(1)><b>&amp;"


def aggregate(texts):
    aggregator = RecordAggregator()
    for text in texts:
        aggregator.add_user_record("inner", text.encode())
    return aggregator.clear_and_get().get_contents()[2]


def open_record(console, row):
    console.browser.find_elements("css selector", ".records button")[row].click()
    return console.until(lambda: console.run("return document.querySelector('dialog .data')?.textContent"))


def test_pages_hold_every_record_once_in_the_order_of_arrival(cluster, kinesis, name):
    """Over shards of uneven load, aggregates that straddle pages, records that fill a read, and a resharding."""
    sdk.create_unthrottled(kinesis, name, 5)
    chance, keys, written = random.Random(1), ["hot"] * 6 + list("abcdef"), 0
    for round_number in range(24):
        records = []
        for _ in range(chance.choice([1, 3, 40])):
            inside = chance.choice([0] * 20 + [1, 2, 49, 120])
            padding = bytes(chance.choice([0] * 60 + [300_000]))
            data = aggregate(map(str, range(inside))) if inside else b"plain" + padding
            records.append({"PartitionKey": chance.choice(keys), "Data": data})
            written += inside or 1
        assert kinesis.put_records(StreamName=name, Records=records)["FailedRecordCount"] == 0
        if round_number == 12:
            cluster.command("stream", "resize", name, "3")

    rows, after = [], None
    while True:
        page = call(cluster, "Records", stream=name, after=after).json()
        rows += page["rows"]
        if not (after := page["next"]):
            break
        assert len(page["rows"]) == 50
    places = [(row["arrival_ms"], row["sequence_number"], row["inner"] or 0) for row in rows]
    assert places == sorted(set(places)) and len(places) == written and page["rows"]


def test_records_are_paged_and_sought_by_local_time(console, cluster, kinesis, stream):
    put_lines(cluster, stream, (f"early {number}" for number in range(60)), "--aggregate")
    time.sleep(1.1)
    between = datetime.now().strftime("%Y-%m-%dT%H:%M:%S")
    sdk.put(kinesis, stream, b"late")

    console.open(cluster.url(), f"streams/{stream}/records")
    console.see_column("Records", "Data", [f"early {number}" for number in range(50)])
    console.press("Next")
    console.see_column("Records", "Data", [f"early {number}" for number in range(50, 60)] + ["late"])
    assert console.is_off("Next") and open_record(console, 3) == "early 53"
    console.press("Close")
    console.press("Previous")
    console.until(lambda: console.column("Records", "Data")[0] == "early 0")

    console.press("From a time")
    console.run("arguments[0].value = arguments[1]", console.field("time"), between)
    console.press("Show")
    console.see_column("Records", "Data", ["late"])
    assert console.column("Records", "Arrived")[0][:19] >= between.replace("T", " ")


def test_browsing_leaves_a_shards_read_limit_to_its_consumers(cluster, kinesis, name):
    cluster.command("stream", "create", name, "--shards=1", "--limit-scale=0.01")
    sdk.put(kinesis, name, b"one")
    assert [call(cluster, "Records", stream=name).status for _ in range(20)] == [200] * 20
    assert sdk.data_of(kinesis.get_records(ShardIterator=sdk.iterator(kinesis, name))) == [b"one"]


def test_each_kind_of_data_is_shown_as_it_is(console, cluster, kinesis, stream):
    exact = b'{"id":12345678901234567890,"id":[1.0,{}],"s":"a,\\"b"}'
    for data in [exact, b"\x1f\x8b\x08\xff\x00A", "é".encode() * 100_000, b""]:
        sdk.put(kinesis, stream, data)
    console.open(cluster.url(), f"streams/{stream}/records")
    assert console.column("Records", "Data") == [exact.decode(), "binary1f 8b 08 ff 00 41", "é" * 120 + "…", "empty"]

    indented = '{\n  "id": 12345678901234567890,\n  "id": [\n    1.0,\n    {}\n  ],\n  "s": "a,\\"b"\n}'
    assert open_record(console, 0) == indented
    console.press("Close")
    assert open_record(console, 1).split() == ["000000", "1f", "8b", "08", "ff", "00", "41", ".....A"]
    console.press("Base64")
    console.see("H4sI/wBB")
    console.press("Close")
    assert open_record(console, 2) == "é" * 32_768
    console.see("These are the first 64 KiB.")


def test_markup_and_hidden_characters_stay_text(console, cluster, kinesis, name):
    tricky, shown = f"{MARKUP}\u202egnp.exe\x1b[2J", f"{MARKUP}U+202Egnp.exeU+001B[2J"

    def made_elements():
        return console.run("return document.querySelectorAll('main img, main b, dialog img, dialog b').length")

    cluster.command("stream", "create", name, f"--tag={MARKUP.replace('=', ':')}={tricky}")
    console.open(cluster.url(), f"streams/{name}")
    assert f"{MARKUP.replace('=', ':')} = {shown}" in console.card("Settings")
    with repeatedly(lambda: sdk.put(kinesis, name, tricky.encode(), tricky)):
        console.see_column("Hottest keys", "Key", [shown])
    assert made_elements() == 0

    console.press("Records")
    row = console.until(lambda: console.rows("Records"))[0]
    assert (row["Key"], row["Data"], open_record(console, 0)) == (shown, shown, shown)
    assert made_elements() == 0 and not {"\u202e", "\x1b"} & set(console.browser.page_source)

    console.open(cluster.url(), f"streams?containing={MARKUP.replace('&', '%26')}")
    console.see(f"No stream's name contains “{MARKUP}”.")
    assert made_elements() == 0


def test_the_live_tail_follows_a_resharding_and_can_pause(console, cluster, kinesis, stream):
    sdk.put(kinesis, stream, b"old")
    console.open(cluster.url(), f"streams/{stream}/records?from=live")
    console.see("Waiting for new records")
    sdk.put(kinesis, stream, b"one")
    cluster.command("stream", "resize", stream, "2")
    sdk.put(kinesis, stream, aggregate(["two", "three"]))
    console.see_column("Records", "Data", ["three", "two", "one"])
    assert "passed over" not in console.text()

    console.press("Pause")
    sdk.put(kinesis, stream, b"unseen")
    console.press("Resume")
    console.see("Some records were passed over")
    console.settle()
    sdk.put(kinesis, stream, b"four")
    console.see_column("Records", "Data", ["four", "three", "two", "one"])


def test_a_flood_is_sampled_and_takes_the_focus_from_no_row(console, cluster, kinesis, stream):
    console.open(cluster.url(), f"streams/{stream}/records?from=live")
    sdk.put(kinesis, stream, b"mine")
    console.see_column("Records", "Data", ["mine"])
    console.tab_to(console.column("Records", "Arrived")[0])
    put_lines(cluster, stream, (json.dumps({"n": number}) for number in range(20_000)))
    console.see("Some records were passed over")
    with repeatedly(lambda: put_lines(cluster, stream, ["later"] * 40)):
        console.see_column("Records", "Data", ["later"] * 100 + ["mine"])
    console.type(Keys.ENTER)
    console.until(lambda: console.run("return document.querySelector('dialog .data')?.textContent") == "mine")
