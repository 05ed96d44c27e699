"""`/metrics`, the alert rules and the dashboard, against a real Prometheus. They are here because they cover pipelines."""

import json
import os
import re
import subprocess
import urllib.parse
import urllib.request
from pathlib import Path

import pytest
from support import sdk
from support.cluster import PORTS, ZONES, eventually
from support.metrics import samples, scrape

from parts.site import ROLE, Site, folder, numbered

ROOT = Path(__file__).parents[2]
RULES = ROOT / "deploy/prometheus/alerts.yml"
PROGRAMS = Path(os.environ["PART_PROMETHEUS"])


def promtool(*arguments, page=None):
    done = subprocess.run([PROGRAMS / "promtool", *arguments], input=page, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr


def names_in(text):
    return {re.sub("_(bucket|sum|count)$", "", name) for name in re.findall(r"\btristream_\w+", text)}


@pytest.fixture(scope="module")
def busy(tmp_path_factory, operator, web):
    """Something of every kind has happened on it."""
    with Site(tmp_path_factory.mktemp("busy"), secured=True, **operator) as site:
        site.stream("s", 2)
        site.command("stream", "update", "s", "--shard-metrics")
        site.deliver("d", "ExtendedS3", folder("d"), "s")
        site.deliver("direct", "ExtendedS3", folder("direct"))
        site.trigger("s", web.serve("watched", lambda _: None)[0])
        site.put("s", numbered(100), keys=10)
        site.put_directly("direct", numbered(3))
        site.command("get", "s", "--group=g")
        sdk.read_all(site.kinesis, "s")
        next(event for event in sdk.subscribe(site.kinesis, sdk.register(site.kinesis, "s")) if event["Records"])

        source, sink = ({"ResourceARN": sdk.arn(site.stream(it)), "RoleARN": ROLE} for it in ["in", "out"])
        schema = {"RecordFormat": {"RecordFormatType": "JSON"}}
        schema["RecordColumns"] = [{"Name": "n", "Mapping": "$.n", "SqlType": "INTEGER"}]
        analytics = site.client("kinesisanalytics")
        analytics.create_application(
            ApplicationName="q",
            ApplicationCode="INSERT INTO O SELECT n FROM I_001",
            Inputs=[{"NamePrefix": "I", "KinesisStreamsInput": source, "InputSchema": schema}],
            Outputs=[{"Name": "O", "DestinationSchema": {"RecordFormatType": "JSON"}, "KinesisStreamsOutput": sink}],
        )
        where = {"Id": "1.1", "InputStartingPositionConfiguration": {"InputStartingPosition": "NOW"}}
        analytics.start_application(ApplicationName="q", InputConfigurations=[where])
        eventually(lambda: samples(site, "application_held_up", application="q") == [1], pause=0.5)
        yield site


@pytest.fixture(scope="module")
def prometheus(busy):
    """Asks a Prometheus that scrapes all zones, as the manual says to."""
    port, key = next(PORTS), busy.admin_key
    job = {"job_name": "tristream", "scheme": "https", "tls_config": {"ca_file": busy.ca_file}}
    job["basic_auth"] = {"username": key.id, "password": key.secret}
    job["static_configs"] = [{"targets": [f"127.0.0.1:{port}" for port in busy.ports.values()]}]
    settings = {"global": {"scrape_interval": "2s", "evaluation_interval": "2s"}, "rule_files": [str(RULES)]}
    (busy.folder / "prometheus.yml").write_text(json.dumps(settings | {"scrape_configs": [job]}))
    flags = ["--config.file=prometheus.yml", "--storage.tsdb.path=tsdb", f"--web.listen-address=127.0.0.1:{port}"]

    def ask(expression):
        url = f"http://127.0.0.1:{port}/api/v1/query?{urllib.parse.urlencode({'query': expression})}"
        try:
            with urllib.request.urlopen(url, timeout=30) as response:
                return json.load(response)["data"]["result"]
        except OSError as error:
            assert getattr(error, "code", 503) == 503, f"{expression}: {error}"
            return []

    with subprocess.Popen([PROGRAMS / "prometheus", *flags], cwd=busy.folder, stderr=subprocess.DEVNULL) as process:
        yield ask
        process.kill()


def test_each_rule_fires_in_its_own_trouble_and_not_in_a_passing_one():
    cases = RULES.with_name("alerts.test.yml")
    promtool("test", "rules", cases)
    assert set(re.findall(r"alert: (\w+)", RULES.read_text())) == set(
        re.findall(r'alertname="(\w+)', cases.read_text())
    )


def test_the_pages_are_clean_and_hold_every_name_that_the_rules_and_the_manual_use(busy):
    pages = [scrape(busy, zone) for zone in ZONES]
    for page in pages:
        promtool("check", "metrics", page=page)
    served = names_in("".join(pages))
    assert names_in(RULES.read_text()) <= served
    rows = re.findall(r"^\| `(\w+_)` \|[^|]*\|(.*)\|$", (ROOT / "docs/metrics.md").read_text(), re.MULTILINE)
    assert served == {f"tristream_{prefix}{name}" for prefix, row in rows for name in re.findall(r"`(\w+)`", row)} - {
        # These need a transformation, and a record that is refused.
        "tristream_delivery_step_duration_seconds",
        "tristream_shard_throttled_records_total",
    }


def test_every_query_of_the_dashboard_finds_something(prometheus):
    panels = json.loads((ROOT / "deploy/grafana/dashboard.json").read_text())["panels"]
    queries = [target["expr"] for panel in panels for target in panel.get("targets", [])]
    assert len(queries) > 20
    for query in queries:
        filled = query.replace("$stream", ".*").replace("$__rate_interval", "1m")
        eventually(lambda filled=filled: prometheus(filled), seconds=40, pause=0.2)
    (total,) = prometheus('sum(tristream_stream_incoming_records_total{stream="s"})')
    assert total["value"][1] == "100"


def test_a_zone_that_goes_down_begins_its_alert_and_the_others_go_on_answering(busy, prometheus):
    busy.kill("c")
    (alert,) = eventually(lambda: prometheus('ALERTS{alertname="TristreamNodeDown"}'), pause=0.2)
    assert alert["metric"]["zone"] == "c"
    busy.kill("b")
    eventually(lambda: samples(busy, "node_ready") == [0] and samples(busy, "cluster_leaderless_shards")[0] > 0)
