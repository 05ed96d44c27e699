"""No mouse is used here."""

from selenium.webdriver import Keys
from support import sdk

from driving.site import repeatedly


def choose(console, words):
    console.tab_to(words)
    console.type(Keys.ENTER)
    console.settle()


def test_a_streams_whole_life_by_keyboard(console, secured, name):
    kinesis = sdk.signing_client(secured)
    console.open(secured.url())
    console.type(":".join(secured.admin_key), Keys.ENTER)
    console.see("Zone a")
    choose(console, "Create stream")
    console.type(name, Keys.TAB, "P", Keys.TAB, "2", Keys.ENTER)
    console.see("Hottest keys")
    assert console.focused() == name and sdk.summary(kinesis, name)["OpenShardCount"] == 2

    choose(console, "Put record")
    console.type(Keys.TAB, "typed", Keys.TAB, Keys.TAB, Keys.TAB, Keys.ENTER)
    console.see("Stored the record")
    assert console.focused() == "Put record"

    choose(console, "Shards")
    console.see("Hash ring")
    console.type("/", "1")
    console.see("First hash key")
    choose(console, "Split")
    choose(console, "Split")
    console.until(lambda: sdk.summary(kinesis, name)["OpenShardCount"] == 3 and not console.has_dialog())

    console.browser.back()
    choose(console, "Records")
    arrived = console.until(lambda: console.column("Records", "Arrived"))[0]
    choose(console, arrived)
    console.see("Sequence number")
    console.type(Keys.ESCAPE)
    console.until(lambda: not console.has_dialog())
    assert console.focused() == arrived

    choose(console, "Delete stream")
    console.type(name, Keys.ENTER)
    console.see(f"Deleted stream {name}.")
    assert name not in kinesis.list_streams()["StreamNames"]


def test_focus_and_typing_survive_live_changes(console, cluster, kinesis):
    sdk.create_unthrottled(kinesis, "focus-m", 2)
    console.open(cluster.url(), "streams")
    console.type("/", "focus-")
    console.see_column("Streams", "Stream", ["focus-m"])
    sdk.create_unthrottled(kinesis, "focus-a", 1)
    console.see_column("Streams", "Stream", ["focus-a", "focus-m"])
    console.type("m")
    console.see_column("Streams", "Stream", ["focus-m"])
    choose(console, "focus-m")

    # The row with the focus changes places with the other.
    choose(console, "Shards")
    console.see("Hash ring")
    choose(console, "Busiest first")
    first, second = sdk.shard_id(0), sdk.shard_id(1)
    console.tab_to(second)
    record = {"StreamName": "focus-m", "PartitionKey": "k", "Data": b"x", "ExplicitHashKey": str(sdk.TOP_HASH_KEY)}
    with repeatedly(lambda: kinesis.put_record(**record)):
        console.see_column("Shards", "Shard", [second, first])
    assert console.focused() == second


def test_the_arrow_keys_read_a_chart(console, cluster, stream):
    def reading():
        return console.run("return document.activeElement.ariaValueNow")

    console.open(cluster.url(), f"streams/{stream}")
    console.tab_to("Bytes")
    console.type(Keys.HOME, Keys.ARROW_RIGHT, Keys.ARROW_RIGHT)
    console.until(lambda: reading() == "2")
    console.see("Bytes at ")
