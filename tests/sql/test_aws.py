"""boto3 drives applications that are written in AWS's old dialect."""

import time
from collections import Counter

import pytest
from botocore.exceptions import ClientError
from support import sdk
from support.cluster import eventually

from lab import Lab

ROLE = "arn:aws:iam::000000000000:role/analytics"
JSON = {"RecordFormatType": "JSON", "MappingParameters": {"JSONMappingParameters": {"RecordRowPath": "$"}}}
COLUMNS = [
    {"Name": "TICKER", "Mapping": "$.ticker", "SqlType": "VARCHAR(4)"},
    {"Name": "PRICE", "Mapping": "$.quote.price", "SqlType": "REAL"},
]
SCHEMA = {"RecordFormat": JSON, "RecordEncoding": "UTF-8", "RecordColumns": COLUMNS}
QUOTES = [{"ticker": ticker, "quote": {"price": price}} for ticker, price in [("a", 1), ("a", 2), ("b", 4)]]
OUTPUT = 'CREATE OR REPLACE STREAM "DESTINATION_SQL_STREAM" (ticker VARCHAR(4), n INTEGER);\n'
PUMP = OUTPUT + 'CREATE OR REPLACE PUMP "P" AS INSERT INTO "DESTINATION_SQL_STREAM" SELECT STREAM '
SOURCE = ' FROM "SOURCE_SQL_STREAM_001" '


@pytest.fixture(scope="module")
def analytics(lab):
    return lab.client("kinesisanalytics")


def request(name, code, schema=SCHEMA, form="JSON"):
    source, sink = ({"ResourceARN": sdk.arn(stream), "RoleARN": ROLE} for stream in [name, name + "_out"])
    output = {"Name": "DESTINATION_SQL_STREAM", "DestinationSchema": {"RecordFormatType": form}}
    return {
        "ApplicationName": name,
        "ApplicationCode": code,
        "Inputs": [{"NamePrefix": "SOURCE_SQL_STREAM", "KinesisStreamsInput": source, "InputSchema": schema}],
        "Outputs": [output | {"KinesisStreamsOutput": sink}],
    }


def start(analytics, name, position="TRIM_HORIZON"):
    where = {"Id": "1.1", "InputStartingPositionConfiguration": {"InputStartingPosition": position}}
    analytics.start_application(ApplicationName=name, InputConfigurations=[where])


def launch(lab, name, code, records=QUOTES, **more):
    analytics = lab.client("kinesisanalytics")
    lab.stream(name, records)
    lab.stream(name + "_out")
    analytics.create_application(**request(name, code, **more))
    start(analytics, name)
    return name + "_out"


def detail(analytics, name):
    return analytics.describe_application(ApplicationName=name)["ApplicationDetail"]


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        (PUMP + "ticker, price" + SOURCE + "WHERE ticker SIMILAR TO '%b%'", [("b", 4)]),
        (
            PUMP + "ticker, COUNT(*)" + SOURCE + "s GROUP BY ticker, STEP(s.ROWTIME BY INTERVAL '2' SECOND)",
            [("a", 2), ("b", 1)],
        ),
        (
            PUMP + "ticker, SUM(price)" + SOURCE + 'GROUP BY FLOOR("SOURCE_SQL_STREAM_001".ROWTIME TO SECOND), ticker',
            [("a", 3), ("b", 4)],
        ),
        (
            PUMP
            + "ticker, COUNT(*) OVER w"
            + SOURCE
            + "WINDOW w AS (PARTITION BY ticker RANGE INTERVAL '1' HOUR PRECEDING)",
            [("a", 2), ("a", 2), ("b", 1)],
        ),
        (
            PUMP + "ticker, COUNT(*)" + SOURCE + "WINDOWED BY STAGGER (PARTITION BY ticker RANGE INTERVAL '1' SECOND)",
            [("a", 2), ("b", 1)],
        ),
        (
            "CREATE OR REPLACE STREAM dear (ticker VARCHAR(4)); -- an in-application stream\n"
            f"CREATE OR REPLACE PUMP q AS INSERT INTO dear SELECT STREAM ticker {SOURCE} WHERE price > 1;\n"
            + PUMP
            + "ticker, COUNT(*) FROM dear GROUP BY ticker, STEP(dear.ROWTIME BY INTERVAL '1' SECOND);",
            [("a", 1), ("b", 1)],
        ),
    ],
    ids=["filter", "step", "floor", "sliding", "stagger", "two pumps"],
)
def test_the_old_dialect(lab, name, code, expected):
    out = launch(lab, name, code, records=[])
    # One put has one arrival time.
    lab.put(name, QUOTES)
    rows = lab.await_records(out, len(expected))
    assert sorted(tuple(row.values()) for row in rows) == expected


def test_a_count_by_key_and_minute_comes_once_across_the_death_of_a_node(tmp_path):
    with Lab(tmp_path) as lab:
        lab.start_worker()
        out = launch(lab, "m", PUMP + "ticker, COUNT(*)" + SOURCE + "GROUP BY ticker, FLOOR(ROWTIME TO MINUTE)")
        lab.worker_of("m")
        lab.kill("a")
        lab.await_counts("m", results=2)
        assert Counter(tuple(row.values()) for row in lab.records(out)) == {("a", 2): 1, ("b", 1): 1}


def test_an_application_is_described_stopped_resumed_listed_and_deleted(lab, analytics, name):
    out = launch(lab, name, PUMP + "ticker, price" + SOURCE)
    eventually(lambda: detail(analytics, name)["ApplicationStatus"] == "RUNNING", pause=0.2)
    [source] = detail(analytics, name)["InputDescriptions"]
    assert source["InAppStreamNames"] == ["SOURCE_SQL_STREAM_001"]
    assert source["KinesisStreamsInputDescription"]["ResourceARN"] == sdk.arn(name)
    assert [it["Mapping"] for it in source["InputSchema"]["RecordColumns"]] == ["$.ticker", "$.quote.price"]
    assert sdk.error_of(start, analytics=analytics, name=name) == "ResourceInUseException"
    assert sdk.error_of(analytics.create_application, **request(name, "x")) == "ResourceInUseException"

    lab.await_records(out, 3)
    analytics.stop_application(ApplicationName=name)
    assert detail(analytics, name)["ApplicationStatus"] == "READY"
    lab.put(name, [{"ticker": "c", "quote": {"price": 9}}])
    start(analytics, name, "LAST_STOPPED_POINT")
    assert [list(row.values()) for row in lab.await_records(out, 4)] == [["a", 1], ["a", 2], ["b", 4], ["c", 9]]

    listed = [it["ApplicationName"] for it in analytics.list_applications()["ApplicationSummaries"]]
    assert name in listed
    assert analytics.list_applications(Limit=1)["HasMoreApplications"] == (len(listed) > 1)
    wrong = {"ApplicationName": name, "CreateTimestamp": time.time() - 3600}
    assert sdk.error_of(analytics.delete_application, **wrong) == "InvalidArgumentException"
    analytics.delete_application(ApplicationName=name, CreateTimestamp=detail(analytics, name)["CreateTimestamp"])
    assert sdk.error_of(analytics.describe_application, ApplicationName=name) == "ResourceNotFoundException"


def test_a_discovered_schema_runs_an_application_from_csv_to_csv(lab, analytics, name):
    lab.stream(name + "_sample", ["a;1", "b;2"])
    found = analytics.discover_input_schema(ResourceARN=sdk.arn(name + "_sample"), RoleARN=ROLE)
    assert found["ParsedInputRecords"] == [["a", "1"], ["b", "2"]]
    assert [it["SqlType"] for it in found["InputSchema"]["RecordColumns"]] == ["VARCHAR", "BIGINT"]
    out = launch(lab, name, PUMP + "column1, column2" + SOURCE, ["c;3"], schema=found["InputSchema"], form="CSV")
    assert eventually(lambda: lab.output("get", out), pause=0.2).strip() == "c,3"


def test_discovery_finds_nested_members_and_needs_records_and_the_read_right(lab, analytics, name):
    asked = {"ResourceARN": sdk.arn(lab.stream(name)), "RoleARN": ROLE}
    assert sdk.error_of(analytics.discover_input_schema, **asked) == "UnableToDetectSchemaException"
    lab.put(name, QUOTES)
    columns = analytics.discover_input_schema(**asked)["InputSchema"]["RecordColumns"]
    assert {"$.ticker", "$.quote.price"} <= {it["Mapping"] for it in columns}
    writer = lab.client("kinesisanalytics", lab.new_key(f"write:{name}"))
    assert sdk.error_of(writer.discover_input_schema, **asked) == "AccessDeniedException"


def test_code_that_cannot_run_stays_starting_and_shows_why(lab, analytics, name):
    lab.stream(name + "_private", [{"ticker": "x", "price": 1}])
    launch(lab, name, PUMP + f"ticker, price FROM {name}_private")
    eventually(lambda: f"{name}_private" in lab.describe(name)["status"], pause=0.3)
    assert detail(analytics, name)["ApplicationStatus"] == "STARTING"
    assert lab.records(name + "_out") == []


def test_the_rest_is_refused_by_name(analytics, name):
    with pytest.raises(ClientError, match="UnsupportedOperationException.*UpdateApplication"):
        analytics.update_application(ApplicationName=name, CurrentApplicationVersionId=1, ApplicationUpdate={})
    function = {"ResourceARN": "arn:aws:lambda:us-east-1:000000000000:function:f", "RoleARN": ROLE}
    asked = request(name, "x")
    asked["Outputs"][0]["LambdaOutput"] = function
    with pytest.raises(ClientError, match="InvalidArgumentException.*LambdaOutput"):
        analytics.create_application(**asked)
