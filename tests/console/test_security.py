"""Keys, rights, other sites, and bad requests."""

import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from support import sdk
from support.cluster import Key, eventually

from driving.browser import ELSEWHERE
from driving.calls import MARK, call, connect, request
from driving.site import put_lines

GRANTS = ["", "admin:other-*", "read:mine*", "write:mine*", "admin:mine*", "read:*"]
READ, ADMIN = ["read:mine*", "admin:mine*", "read:*"], ["admin:mine*"]
SIGHT = [*READ, "write:mine*"]
# The grants that are enough for each call. Written apart from the product's own table.
ENOUGH = {
    name: grants
    for grants, names in [
        (GRANTS, "Session Streams Traffic Stored Pipelines Applications"),
        (["read:*"], "Cluster"),
        (SIGHT, "Stream HotKeys Shards Groups Pipeline"),
        (READ, "Records Record Tail Group ResetGroup DeleteGroup"),
        (["write:mine*", *ADMIN], "PutRecord"),
        (ADMIN, "CreateStream SetShardCount SplitShard MergeShards DeletePipeline DeleteStream"),
        (["read:*"], "Application"),
        ([], "StartApplication StopApplication DeleteApplication"),
    ]
    for name in names.split()
}


def test_every_call_needs_a_valid_key_with_enough_rights(secured):
    table = (Path(__file__).parents[2] / "crates/console/src/calls/mod.rs").read_text()
    assert set(re.findall(r"^    (\w+) as \w+ =>", table, re.MULTILINE)) == set(ENOUGH)
    secured.command("stream", "create", "mine")
    members = {"stream": "mine", "streams": ["mine", "x"], "range": "5m", "group": "g", "to": "Oldest", "shards": 0}
    members |= {"kind": "Delivery", "name": "mine", "shard": 0, "adjacent": 0, "key": "k", "data": ""}
    members |= {"sequence_number": "3" + "0" * 55}
    keys = {grant: secured.new_key(*grant.split()) for grant in GRANTS}
    for name, enough in ENOUGH.items():
        for stranger in [None, Key(secured.admin_key.id, "wrong")]:
            assert call(secured, name, stranger, **members).status == 401, name
        admitted = [grant for grant, key in keys.items() if call(secured, name, key, **members).status != 403]
        assert set(admitted) == set(enough), name


def test_a_key_learns_nothing_of_streams_that_it_has_no_right_on(secured, name):
    admin, stranger = secured.admin_key, secured.new_key("read:other-*")
    secured.command("stream", "create", name)
    put_lines(secured, name, ["private"])
    eventually(lambda: call(secured, "Traffic", admin, streams=[name], range="5m").json()["streams"])
    for streams in [[name], None]:
        traffic = call(secured, "Traffic", stranger, streams=streams, range="5m").json()
        assert traffic["streams"] == [] and not any(traffic["total"]["bytes_in"])
    assert dict(call(secured, "Stored", admin, streams=[name, "x"]).json())[name] > 0
    assert dict(call(secured, "Stored", stranger, streams=[name, "x"]).json())[name] == 0
    assert call(secured, "Streams", stranger).json()["rows"] == []


def test_the_secret_is_neither_sent_nor_stored_and_other_tabs_do_not_get_in(console, secured):
    browser, key = console.browser, secured.admin_key
    browser.get_log("performance")
    console.open(secured.url())
    for typed, why in [("nonsense", "its id, a colon and its secret"), (f"{key.id}:wrong", "secret does not match")]:
        console.submit("Sign in", key=typed)
        console.see(why)
    console.sign_in(key)
    console.see("Zone a")
    browser.refresh()
    console.see("Zone a")

    events = [json.loads(entry["message"])["message"] for entry in browser.get_log("performance")]
    sent = [event["params"]["request"] for event in events if event["method"] == "Network.requestWillBeSent"]
    assert f"Tristream {key.id}:" in json.dumps(sent) and key.secret not in json.dumps(events)
    assert [it["url"] for it in sent if not it["url"].startswith(secured.url())] == []
    assert key.secret not in console.run("return JSON.stringify(sessionStorage)") + browser.page_source
    assert browser.get_cookies() == [] and console.run("return localStorage.length") == 0

    ours = browser.current_window_handle
    browser.switch_to.new_window("tab")
    console.open(secured.url())
    console.see("Access key")
    browser.close()
    browser.switch_to.window(ours)

    console.press("Sign out")
    console.see("Access key")
    browser.refresh()
    console.see("Access key")


def test_a_browser_with_a_wrong_clock_signs_in(console, secured):
    source = "const real = Date.now; Date.now = () => real() + (window.ahead ?? 86_400_000);"
    console.browser.execute_cdp_cmd("Page.addScriptToEvaluateOnNewDocument", {"source": source})
    console.open(secured.url())
    console.sign_in(secured.admin_key)
    console.run("window.ahead = 0")
    console.press("Triggers")
    console.see("There is no trigger to show.")


def test_a_key_for_some_streams_gets_those_until_it_is_revoked(console, secured):
    for stream in ["logs-a", "logs-b", "payroll"]:
        secured.command("stream", "create", stream)
    key = secured.new_key("read:logs-a", "write:logs-b")
    console.open(secured.url())
    console.sign_in(key)
    console.see("The zones are shown to keys with read:*")
    assert console.is_off("Create stream") and console.card("Traffic")
    console.press("Streams")
    console.see_column("Streams", "Stream", ["logs-a", "logs-b"])

    console.open(secured.url(), "streams/payroll")
    console.see("it has no right on stream payroll")
    console.open(secured.url(), "streams/logs-b/records")
    console.see("Your key lacks the read right on this stream.")
    assert [console.is_off(it) for it in ["Put record", "Reshard", "Delete stream"]] == [False, True, True]
    console.open(secured.url(), "streams/logs-a/shards")
    assert console.is_off("Put record") and "Leader" not in console.rows("Shards")[0]

    console.open(secured.url(), "streams/logs-a/records?from=live")
    put_lines(secured, "logs-a", ["confidential"])
    console.see("confidential")
    console.browser.find_element("css selector", ".records button").click()
    secured.command("key", "revoke", key.id)
    console.see("You were signed out: the access key is unknown, or has been revoked.")
    console.until(lambda: "confidential" not in console.browser.page_source)


def test_no_key_is_asked_for_on_a_page_that_came_in_the_clear(console, own_cluster):
    elsewhere = own_cluster.url().replace("127.0.0.1", ELSEWHERE)
    console.open(elsewhere)
    console.see("With no access keys only local programs are served")

    key = own_cluster.new_key("admin:*")
    console.see("Sign in over TLS")
    assert console.browser.find_elements("css selector", "input") == []
    console.open(own_cluster.url())
    console.sign_in(key)


class Blank(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.send_header("content-type", "text/html")
        self.end_headers()
        self.wfile.write(b"<body></body>")

    def log_message(self, *_):
        pass


@pytest.fixture
def other_site():
    """On loopback too, so that the browser's own shield for local networks stays out of it."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Blank) as server:
        threading.Thread(target=server.serve_forever).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_another_site_can_neither_call_nor_frame_the_console(console, cluster, kinesis, stream, other_site):
    console.browser.get(other_site)
    script = """
        const [site, body] = arguments, url = `${site}/console/api/DeleteStream`;
        const attempts = [{mode: "no-cors"}, {headers: {"x-tristream-console": "1"}}];
        const outcome = (options) => fetch(url, {method: "POST", body, ...options}).then(it => it.type, () => "blocked");
        const frame = Object.assign(document.createElement("iframe"), {src: site});
        const framed = new Promise(done => document.body.appendChild(frame).onload = done);
        return framed.then(() => Promise.all(attempts.map(outcome)));"""
    assert console.run(script, cluster.url(), json.dumps({"stream": stream})) == ["blocked", "blocked"]
    assert sdk.summary(kinesis, stream)["StreamStatus"] == "ACTIVE"
    assert "frame-ancestors" in " ".join(console.script_errors())


def test_a_call_that_a_foreign_page_could_send_is_refused(cluster, stream):
    def status(method="POST", **headers):
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        reply = request(cluster, method, "/console/api/Stream", headers, json.dumps({"stream": stream}).encode())
        assert "access-control-allow-origin" not in reply.headers
        return reply.status

    assert status(**MARK, origin=cluster.url(), sec_fetch_site="same-origin") == 200
    assert status() == status("GET", **MARK) == status("OPTIONS", **MARK) == 403
    assert status(**MARK, sec_fetch_site="same-site") == status(**MARK, origin=f"http://{ELSEWHERE}") == 403
    assert status(**MARK, host=ELSEWHERE) == 403


def test_the_page_can_run_no_script_but_its_own(console, cluster):
    console.open(cluster.url())
    script = """
        const refused = (attempt) => { try { attempt(); return false; } catch { return true; } };
        const markup = refused(() => document.body.innerHTML = "<b>");
        const inline = refused(() => document.createElement("script").text = "1");
        return fetch(arguments[0], {mode: "no-cors"}).then(() => [markup, inline, false], () => [markup, inline, true]);"""
    assert console.run(script, f"{cluster.url('b')}/healthz") == [True, True, True]
    assert "connect-src" in " ".join(console.script_errors())


def test_bad_requests_get_short_clear_errors(cluster, stream):
    for name, body, status, words in [
        ("Nope", b"{}", 404, "no call"),
        ("Stream", b"\xff", 400, "cannot be read"),
        ("Stream", b"{}", 400, "missing field `stream`"),
        ("Shards", json.dumps({"stream": stream, "page": "é" * 9000}).encode(), 400, "cannot be read"),
        ("Stream", b" " * (256 * 1024 + 1), 400, "up to 256 KiB"),
        ("Traffic", json.dumps({"streams": ["s"] * 51, "range": "5m"}).encode(), 400, "from 0 to 50"),
        ("PutRecord", json.dumps({"stream": stream, "key": "k", "data": "?"}).encode(), 400, "not Base64"),
        ("PutRecord", json.dumps({"stream": stream, "key": "", "data": ""}).encode(), 400, "key is empty"),
    ]:
        reply = request(cluster, "POST", f"/console/api/{name}", MARK, body)
        assert reply.status == status and words in reply.json()["error"]["message"] and len(reply.body) < 400
    assert request(cluster, "GET", "/console/any/../Cargo.toml", {}).status == 404


def test_a_browser_keeps_only_the_files_of_the_gateways_own_edition(cluster):
    page = request(cluster, "GET", "/", {})
    [script] = re.findall(r"/console/[0-9a-f]{16}/main.js", page.body.decode())
    ours, other = (request(cluster, "GET", path, {}) for path in [script, "/console/older/main.js"])
    assert (page.headers["cache-control"], other.headers["cache-control"]) == ("no-cache", "no-store")
    assert "immutable" in ours.headers["cache-control"] and ours.body == other.body


def test_tails_are_limited_and_a_closed_one_frees_its_place(cluster, stream):
    connections = []
    for _ in range(33):
        connections.append(connection := connect(cluster))
        connection.request("POST", "/console/api/Tail", json.dumps({"stream": stream}), MARK)
        status = connection.getresponse().status
    assert status == 503 and call(cluster, "Stream", stream=stream).status == 200
    for connection in connections:
        connection.close()
    eventually(lambda: call(cluster, "Tail", stream=stream).status == 200)
