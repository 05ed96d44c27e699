"""What each page takes for granted. A page that is not named here is run whole, beside `tristream up` and the samples.

A key is the beginning of one or more of the page's commands.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

UP = ["tristream up"]
FILES = [
    "seq -f 'line %g' 100 >app.log",
    """echo '{"customer": {"id": 7}, "country": "NO", "price": 2.5, "ordered_at": "2026-01-31T09:00:00Z"}' >orders.jsonl""",
]
STREAMS = ["tristream stream create logs", "tristream stream create orders"]
SAMPLES = [*UP, *FILES, *STREAMS, "tristream put logs app.log", "tristream put orders orders.jsonl"]


@dataclass(frozen=True)
class Step:
    # Why it is not run here, and what runs it instead.
    left_out: str = ""
    before: Sequence[str] = ()
    # Text of the command, and what is typed in its place.
    swap: Mapping[str, str] = field(default_factory=dict)
    # A pattern that its output must come to match.
    shows: str = ""
    then: str = ""


@dataclass(frozen=True)
class Page:
    setup: Sequence[str] = tuple(SAMPLES)
    steps: Mapping[str, Step] = field(default_factory=dict)


def left_out(why: str, *beginnings: str) -> dict[str, Step]:
    return dict.fromkeys(beginnings, Step(left_out=why))


def stored(stream: str, text: str, times: int) -> str:
    return f"timeout 60 sh -c 'until [ $(tristream get {stream} | grep -cx \"{text}\") = {times} ]; do sleep 0.2; done'"


IN_CI = ".ci/run runs it"
RELEASE = "it needs a release build; tests/install/run runs it"
DOCKER = "it needs Docker; tests/compose/run does the same"
SYSTEMD = "it needs root on a host with systemd; no test runs it"
TLS_ADMIN = "export TRISTREAM_CA_FILE=secrets/ca.pem TRISTREAM_ACCESS_KEY_FILE=secrets/admin.key"
THREE_HOSTS = [
    f"tristream serve --data-dir {zone} --secrets-dir secrets --listen {zone}.example.com:4567 --zone {zone}"
    f" --peer-listen {zone}.example.com:4667 --join a.example.com:4667,b.example.com:4667,c.example.com:4667"
    for zone in "abc"
]
ADDED_NODE = "$(tristream cluster status | awk '/127.0.0.5/ { print $2 }')"

PAGES = {
    "README.md": Page(
        [],
        {
            "cargo run --release --": Step(swap={"cargo run --release --": "tristream"}),
            "tristream get logs": Step(shows="# Tristream"),
            "import boto3": Step(shows="b'hello'"),
            **left_out(IN_CI, "cargo test"),
        },
    ),
    "docs/agent.md": Page(
        steps={
            "tristream agent logs": Step(
                before=["mkdir -p var/log/app", "echo followed >var/log/app/app.log"],
                swap={"/var/": "var/"},
                then=stored("logs", "followed", 1),
            ),
            "tristream agent --status": Step(swap={"/var/": "var/"}, shows="app.log +stored"),
        }
    ),
    "docs/api.md": Page(
        UP,
        {
            "import grpc": Step(shows="b'paid'"),
            "import base64": Step(
                before=["tristream init secrets", "tristream serve --data-dir data --secrets-dir secrets"]
            ),
        },
    ),
    "docs/aws-compatibility.md": Page(
        steps={
            "aws kinesis list-streams": Step(shows="orders"),
            **left_out("a benchmark; bench/run runs it", "cargo run --release -p tristream-aws"),
        }
    ),
    "docs/command-line.md": Page(
        FILES,
        {
            "tristream gateway": Step(
                then="timeout 60 sh -c 'until tristream cluster ready 127.0.0.1:4570; do :; done'"
            ),
            "tristream put logs app.log": Step(before=STREAMS),
            "tail -F": Step(then=stored("logs", "line 100", 2)),
            "tristream get logs >": Step(then="grep -q 'line 100' copy.log"),
            "tristream get logs --from latest": Step(shows="new", then="echo new | tristream put logs"),
            "tristream get logs --from 15m": Step(shows='"data":"line 1"'),
            **left_out("a benchmark; tests/cluster/bench.rs runs each phase briefly", "tristream bench"),
        },
    ),
    "docs/delivery.md": Page(
        steps={"ls ": Step(shows=r"\.gz"), "tristream delivery describe": Step(shows="Delivered +100 records")}
    ),
    "docs/groups.md": Page(
        steps={"tristream get": Step(shows="country"), "tristream group describe": Step(shows="shardId-")}
    ),
    "docs/guarantees.md": Page(
        [],
        left_out(IN_CI, "cargo test")
        | left_out(
            "it builds a profile of its own; cargo test runs the same simulation with fewer seeds",
            "tests/chaos/simulate",
            "TRISTREAM_LOG=simulation",
        )
        | left_out("it takes 20 minutes; cargo test has each of its faults once", "tests/chaos/soak")
        | left_out("the reader brings the faults; tests/compose/run drives the checker so", "make-faults"),
    ),
    "docs/operations.md": Page(
        [],
        {
            "tristream serve": Step(
                before=[*THREE_HOSTS, f"{TLS_ADMIN} TRISTREAM_ENDPOINT=https://a.example.com:4567"],
                swap={"0.0.0.0": "a2.example.com"},
                then="timeout 60 sh -c 'until tristream cluster status | grep \"4 of 4\"; do sleep 0.2; done'",
            ),
            "tristream cluster drain": Step(swap={"NODE": ADDED_NODE}),
            "tristream cluster remove": Step(swap={"NODE": ADDED_NODE}),
            **left_out(RELEASE, "cargo install", "deploy/release-archive"),
            **left_out(DOCKER, "docker ", "deploy/up", "deploy/compose", "source deploy/client/env"),
            **left_out(DOCKER, "tristream cluster status", "aws kinesis list-streams"),
            **left_out(SYSTEMD, "install ", "useradd ", "cat >/etc/tristream", "systemctl "),
        },
    ),
    "docs/performance.md": Page([], left_out("a benchmark of over an hour; no test runs it", "bench/run")),
    "docs/security.md": Page(
        [],
        {
            "tristream key create": Step(shows="TS"),
            "tristream stream update orders": Step(before=["tristream stream create orders"]),
            **left_out("it needs Docker; tests/compose/run starts the image with other settings", "docker run"),
        },
    ),
    "docs/sql.md": Page(
        steps={
            "tristream sql 'SELECT": Step(shows="NO +1"),
            "tristream sql --follow": Step(shows=r"2\.5"),
            "tristream sql app describe": Step(shows="Records +1 read"),
            **left_out(
                "it needs a release build; tests/sql/run builds the same package for debugging", "cargo install"
            ),
        }
    ),
    "docs/triggers.md": Page(
        steps={
            "tristream trigger describe": Step(
                swap={"UUID": "$(tristream trigger list | awk 'NR == 2 { print $1 }')"}, shows="failed-orders"
            )
        }
    ),
}
