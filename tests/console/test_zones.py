"""Zones going down and coming back."""

from support import sdk
from support.balancer import Balancer
from support.cluster import Cluster

from driving.site import put_lines


def see_zones(console, *states):
    def shown():
        return tuple(console.card(f"Zone {zone}").split("\n")[1:2] for zone in "abc")

    console.until(lambda: shown() == tuple([state] for state in states), states)


def test_the_console_follows_the_loss_of_one_zone_then_two_then_its_own(console, own_cluster):
    console.open(own_cluster.url())
    see_zones(console, "ready", "ready", "ready")
    console.see("There are no streams yet.")
    own_cluster.command("stream", "create", "orders", "--shards=6")
    console.until(lambda: all("2 of 6 shards" in console.card(f"Zone {zone}") for zone in "abc"))
    assert console.text().count("leads the catalogue") == 1

    own_cluster.kill("c")
    see_zones(console, "ready", "ready", "down")
    console.see("Zone c is down. Reads and writes go on")
    console.until(lambda: all("3 of 6 shards" in console.card(f"Zone {zone}") for zone in "ab"))
    console.open(own_cluster.url(), "streams/orders/shards")
    assert set(console.column("Shards", "Leader")) == {"Zone a", "Zone b"}
    console.press("Put record")
    console.submit("Put record", data="with two zones")
    console.press("Records")
    console.see_column("Records", "Data", ["with two zones"])

    own_cluster.kill("b")
    console.see("This gateway reaches no majority of the zones.")
    console.press("Overview")
    console.browser.refresh()
    console.until(lambda: ["No answer" in console.card(f"Zone {zone}") for zone in "abc"] == [False, True, True])
    assert "reaches no majority" in console.text() and "Reads and writes go on" not in console.text()

    own_cluster.kill("a")
    console.see("This gateway does not answer.")
    assert "No answer" in console.card("Zone b")

    own_cluster.start("abc")
    see_zones(console, "ready", "ready", "ready")
    console.until(lambda: "This gateway" not in console.text() and "6 of 6 replicas" in console.card("Zone c"))


def test_behind_a_balancer_a_sign_in_and_a_tail_outlast_their_gateway(console, tmp_path):
    with Cluster(tmp_path, secured=True) as cluster, Balancer(cluster) as balancer:
        cluster.command("stream", "create", "orders")
        console.open(balancer.url.replace("http:", "https:"), "streams/orders/records?from=live")
        console.sign_in(cluster.admin_key)
        put_lines(cluster, "orders", ["before"])
        console.see_column("Records", "Data", ["before"])

        cluster.kill("a")
        console.see("Some records were passed over")
        console.until(lambda: "keeps trying" not in console.text())
        sdk.put(sdk.signing_client(cluster, zone="b"), "orders", b"after")
        console.see_column("Records", "Data", ["after", "before"])
        console.press("Overview")
        see_zones(console, "down", "ready", "ready")
