"""Groups, deliveries, triggers and SQL applications."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import grpc
import pytest
from support import sdk

from driving.site import application, member, put_lines, repeatedly

SHARDS = "Shards, the furthest"


class Refusing(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["content-length"]))
        self.send_response(500)
        self.end_headers()
        self.wfile.write(b"<i>out of cheese</i>")

    def log_message(self, *_):
        pass


@pytest.fixture
def refusing_url():
    with ThreadingHTTPServer(("127.0.0.1", 0), Refusing) as server:
        threading.Thread(target=server.serve_forever).start()
        yield f"http://127.0.0.1:{server.server_port}/hook"
        server.shutdown()


def test_a_group_shows_its_owners_and_lag_and_is_reset_and_deleted(console, cluster, stream):
    def described():
        return json.loads(cluster.command("group", "describe", stream, "billing", "--json"))

    console.open(cluster.url(), f"streams/{stream}/groups")
    console.see("No group reads this stream.")
    put_lines(cluster, stream, ["one", "two"])
    with member(cluster, stream, "billing"):
        console.press("billing")
        console.until(lambda: [row for row in console.rows(SHARDS) if len(row["Checkpoint"]) == 56])
        console.see_column(SHARDS, "Lag", ["none"])
        owner = described()["shards"][0]["owner"]
        assert console.column(SHARDS, "Owner") == [owner]
        assert console.rows("Members") == [{"Member": owner, "Shards": "1"}]
    console.see_column(SHARDS, "Owner", ["no owner"])
    put_lines(cluster, stream, ["three"])
    console.until(lambda: console.column(SHARDS, "Lag")[0].endswith(" s"))

    for to, again in [("The tip", ""), ("The oldest", "one\ntwo\nthree\n"), ("A time", "one\ntwo\nthree\n")]:
        console.press("Reset")
        console.submit("Reset", to=to)
        assert cluster.command("get", stream, "--group=billing") == again

    console.press("Delete group")
    console.submit("Delete", confirmation="billing")
    console.see("No group reads this stream.")


def test_a_delivery_stream_shows_its_progress_and_is_deleted(console, cluster, stream):
    cluster.command("delivery", "create", stream, f"--stream={stream}", "--folder=kept", "--buffer-time=0s")
    put_lines(cluster, stream, ["one", "two", "three"])
    console.open(cluster.url(), "deliveries")
    console.see_column("", "Delivered", ["3"])
    assert console.column("", "State") == ["running"]
    console.press(stream)
    console.see("arn:aws:folder:::kept")
    console.press("Delete")
    console.submit("Delete", confirmation=stream)
    console.see("There is no delivery stream to show.")
    assert json.loads(cluster.command("delivery", "list", "--json")) == []


def test_a_destinations_secret_is_not_shown(console, cluster, stream, refusing_url):
    firehose = sdk.client(cluster.url(), "firehose")
    destination = {
        "EndpointConfiguration": {"Url": refusing_url, "AccessKey": "hunter2"},
        "S3Configuration": {"BucketARN": "arn:aws:folder:::refused", "RoleARN": "arn:aws:iam::000000000000:role/r"},
    }
    firehose.create_delivery_stream(DeliveryStreamName=stream, HttpEndpointDestinationConfiguration=destination)
    console.open(cluster.url(), f"deliveries/{stream}")
    assert refusing_url in console.card("Settings, without secrets") and "hunter2" not in console.text()
    firehose.delete_delivery_stream(DeliveryStreamName=stream)


def test_a_failing_trigger_says_why(console, cluster, stream, refusing_url):
    trigger = json.loads(cluster.command("trigger", "create", stream, refusing_url, "--json"))["name"]
    put_lines(cluster, stream, ["one"])
    console.open(cluster.url(), "triggers")
    console.see_column("", "State", ["failing"])
    assert console.column("", "Function") == [refusing_url]
    console.see("<i>out of cheese</i>")
    console.press(trigger)
    console.see("Held up: the function failed, and answered 500")
    console.press("Delete")
    console.submit("Delete", confirmation=trigger)
    console.see("There is no trigger to show.")


def test_an_application_is_started_shows_its_workers_problem_and_is_deleted(console, cluster, kinesis, stream):
    analytics, code = sdk.client(cluster.url(), "kinesisanalytics"), "SELECT n FROM source WHERE n <b> 1"
    sdk.create_unthrottled(kinesis, f"{stream}-out", 1)
    analytics.create_application(**application("totals", stream, f"{stream}-out", code))
    console.open(cluster.url(), "applications")
    console.see_column("", "State", ["stopped"])
    console.press("totals")
    console.see(code)
    console.press("Start")
    console.submit("Start")
    console.see("No worker runs it.")

    # The test reports as a worker does.
    messages, services = grpc.protos_and_services("tristream/v1/applications.proto")
    with grpc.insecure_channel(cluster.url().removeprefix("http://")) as channel:
        calls = services.ApplicationsStub(channel)
        number = json.loads(calls.DescribeApplication(messages.ApplicationName(name="totals")).json)["id"]
        counts = {"records": 1200, "results": 30, "late": 4, "failed": 5}
        activity = {"worker": "w", "reported_ms": 0, "counts": counts, "lag_ms": 7000, "problem": "no column <x>"}
        report = messages.ReportApplicationRequest(name="totals", id=number, activity_json=json.dumps(activity))
        with repeatedly(lambda: calls.ReportApplication(report), pause=0.5):
            console.see("Held up: no column <x>")
            console.press("SQL applications")
            console.see_column("", "State", ["failing"])
            [row] = console.rows()
            assert [row[it] for it in ["Lag", "Records", "Results", "Errors"]] == ["7 s", "1,200", "30", "9"]

    console.press("totals")
    console.press("Browse sql.totals")
    console.see("This stream holds no records.")
    console.browser.back()
    console.press("Stop")
    console.submit("Stop")
    assert analytics.list_applications()["ApplicationSummaries"][0]["ApplicationStatus"] == "READY"
    console.press("Delete")
    console.submit("Delete", confirmation="totals")
    console.see("There is no SQL application to show.")
