"""Queries over what a stream holds: its columns, the output, and bad input."""

import json
import os
import pty
import shutil
import subprocess

import pytest
from aws_kinesis_agg.aggregator import AggRecord

PEOPLE = [{"name": "Ann", "age": 30, "home": {"city": "Oslo"}}, {"name": "=cmd()", "age": None}]


def test_a_table_json_and_csv(lab, name):
    query = f'SELECT name, AGE, "home.city" AS city FROM {lab.stream(name, PEOPLE)}'
    table = [line.split() for line in lab.output("sql", query).splitlines()]
    assert table == [["name", "age", "city"], ["Ann", "30", "Oslo"], ["=cmd()", "NULL", "NULL"]]
    assert lab.rows(query)[1] == {"name": "=cmd()", "age": None, "city": None}
    assert lab.output("sql", "--csv", query) == "name,age,city\nAnn,30,Oslo\n'=cmd(),,\n"
    assert lab.output("sql", "--csv", query + " WHERE age > 99") == "name,age,city\n"


def test_a_records_own_columns_and_a_condition_on_arrival_time(lab, name):
    lab.stream(name, [{"n": number} for number in range(100)], shards=3)
    lab.put(name, [{"n": number} for number in range(100, 110)])
    rows = lab.rows(f"SELECT n, partition_key, shard_id, sequence_number, arrival_time, data FROM {name} ORDER BY n")
    stored = {it["sequence_number"]: it for it in map(json.loads, lab.output("get", name, "--json").splitlines())}
    assert len(rows) == len(stored) == 110
    assert all(stored[row["sequence_number"]]["data"] == row["data"] for row in rows)
    since = min(row["arrival_time"] for row in rows[100:])
    assert lab.rows(f"SELECT count(*) AS n FROM {name} WHERE arrival_time >= '{since}'") == [{"n": 10}]
    assert lab.rows(f"SELECT count(*) AS n FROM {name} WHERE arrival_time < '{since}'") == [{"n": 100}]
    assert lab.rows(f"SELECT count(*) AS n FROM {name} WHERE arrival_time > now() + INTERVAL '1' DAY") == [{"n": 0}]


def test_two_streams_join_and_closed_shards_count(lab, name):
    lab.stream(name, [{"k": number % 3} for number in range(30)])
    lab.output("stream", "resize", name, "2")
    lab.put(name, [{"k": 0}] * 5)
    lab.stream(f"{name}-names", [{"k": 0, "label": "zero"}])
    assert lab.rows(f'SELECT label, count(*) AS n FROM {name} JOIN "{name}-names" USING (k) GROUP BY 1') == [
        {"label": "zero", "n": 15}
    ]


def test_fractions_and_fields_that_come_late_count(lab, name):
    lab.stream(name, [{"v": 1}] * 6000 + [{"v": 0.5, "late": "yes"}])
    assert lab.rows(f"SELECT sum(v) AS total FROM {name}") == [{"total": 6000.5}]
    assert lab.rows(f"SELECT count(late) AS n FROM {name}") == [{"n": 1}]
    assert lab.rows(f"SELECT * FROM {name} LIMIT 1") == [{"v": 1, "late": None}]


def test_long_whole_numbers_stay_exact(lab, name):
    lab.stream(name, [{"id": 2**62 + 1}])
    assert lab.rows(f"SELECT id FROM {name}") == [{"id": 2**62 + 1}]


def test_aggregates_are_unpacked(lab, name):
    packed = AggRecord()
    for number in range(3):
        packed.add_user_record(f"key-{number}", json.dumps({"n": number}))
    lab.kinesis.put_record(StreamName=lab.stream(name, shards=2), PartitionKey="a", Data=packed.get_contents()[2])
    assert lab.rows(f"SELECT partition_key AS k, n FROM {name}") == [{"k": f"key-{n}", "n": n} for n in range(3)]


def test_records_that_do_not_parse_or_fit_are_counted_and_named(lab, name):
    lab.stream(name, [{"v": 1}, "{broken", {"v": "many"}, {"v": 2}])
    ended = lab.run("sql", "--json", "--columns=v BIGINT", f"SELECT sum(v) AS total FROM {name}")
    assert json.loads(ended.stdout) == {"total": 3}
    assert all(part in ended.stderr.decode() for part in ["2 records", "not one JSON object", "many"])


@pytest.mark.parametrize(
    "lines",
    [
        ["day,city,price", "2026-01-31,Oslo,1.5", "2026-02-01,Rome,2"],
        ["\ufeffDAY;City;Price\r", "31.01.2026;Oslo;1,5\r", "01.02.2026;Rome;2\r", "\r"],
        ['"day"\t"city"\t"price"', '"01/31/2026"\t"Oslo"\t"1.5"', '"02/01/2026"\t"Rome"\t"2"'],
        ["day | city | price", "31 Jan 2026|Oslo|1.50", "1 Feb 2026|Rome|2"],
    ],
)
def test_csv_as_people_save_it(lab, name, lines):
    query = f"SELECT max(day) AS last, sum(price) AS total, min(city) AS first FROM {lab.stream(name, lines, shards=2)}"
    assert lab.rows(query) == [{"last": "2026-02-01", "total": 3.5, "first": "Oslo"}]


def test_csv_without_a_header_takes_declared_columns(lab, name):
    lab.stream(name, ["a,1", "b,2"])
    assert lab.rows(f"SELECT sum(n) AS total FROM {name}", "--columns=k TEXT, n BIGINT") == [{"total": 3}]


def test_a_date_that_reads_two_ways_is_refused_with_its_cause(lab, name):
    lab.stream(name, ["day,n", "01/02/2026,1", "03/04/2026,2"])
    assert "01/02/2026" in lab.refusal(f"SELECT max(day) FROM {name}")
    assert lab.rows(f"SELECT sum(n) AS total FROM {name}") == [{"total": 3}]


@pytest.mark.parametrize(
    ("query", "marked"),
    [("SELECT name\nFROM {} WHERE age >> > 3", "> 3"), ("SELECT name,\n  height FROM {}", "height")],
)
def test_an_error_shows_its_place(lab, name, query, marked):
    *message, line, mark = lab.refusal(query.format(lab.stream(name, PEOPLE))).splitlines()
    assert "line 2" in " ".join(message)
    assert line[mark.index("^") :].startswith(marked)


def test_what_cannot_end_is_refused_when_following(lab, name):
    lab.stream(name, PEOPLE)
    for query in ["SELECT count(*) FROM {}", "SELECT * FROM {} ORDER BY age"]:
        assert "never ends" in lab.refusal("--follow", query.format(name))


def test_a_query_reaches_no_file(lab, name, tmp_path):
    secret, copy = tmp_path / "secret.csv", tmp_path / "copy.csv"
    secret.write_text("word\nswordfish\n")
    lab.stream(name, PEOPLE)
    for query in [
        f"SELECT * FROM '{secret}'",
        f"SELECT * FROM read_csv('{secret}')",
        f"CREATE EXTERNAL TABLE t STORED AS CSV LOCATION '{secret}'",
        f"COPY {name} TO '{copy}'",
        f"SELECT * INTO other FROM {name}",
        "SET datafusion.catalog.location = '/'",
    ]:
        assert "swordfish" not in lab.refusal(query)
    assert not copy.exists()


def test_a_query_has_its_callers_rights_and_a_memory_limit(lab, name):
    lab.stream(name, [{"n": number} for number in range(3000)])
    assert "may not" in lab.refusal(f"SELECT * FROM {name}", key=lab.new_key(f"write:{name}"))
    assert lab.run("sql", f"SELECT * FROM {name}", key=lab.new_key(f"read:{name}")).returncode == 0
    greedy = f"SELECT a.n, b.n, count(*) FROM {name} a, {name} b GROUP BY 1, 2"
    assert "--memory-limit" in lab.refusal("--memory-limit=8MiB", greedy)


def test_the_program_is_found_on_the_path_or_else_its_installation_is_explained(tmp_path):
    installed = os.environ["TRISTREAM_BINARY"]
    alone = shutil.copy(installed, tmp_path)
    found = subprocess.run(
        [alone, "sql", "--help"], env={"PATH": os.path.dirname(installed)}, capture_output=True, check=False
    )
    assert b"--follow" in found.stdout
    missing = subprocess.run([alone, "sql", "SELECT 1"], env={}, capture_output=True, check=False)
    assert (missing.returncode, b"cargo install --locked --path sql" in missing.stderr) == (1, True)


def test_a_guess_from_the_first_records_is_not_kept_if_later_ones_differ(lab, name):
    lab.stream(name, [{"z": None}] * 5000 + [{"z": 999}, {"z": 1000, "data": "x"}])
    assert lab.rows(f"SELECT max(z) AS z FROM {name}") == [{"z": 1000}]
    assert lab.rows(f"SELECT count(data) AS n FROM {name}") == [{"n": 1}]
    codes = lab.stream(name + "_codes", ["code,n"] + ["7,1"] * 5000 + ["007,1"])
    assert lab.rows(f"SELECT count(DISTINCT code) AS n FROM {codes}") == [{"n": 2}]


def test_spaces_after_separators_and_empty_rows_are_no_data(lab, name):
    lab.stream(name, ["n, name", "1, Ann", ",", "2, Bob"])
    assert lab.rows(f"SELECT name FROM {name}") == [{"name": "Ann"}, {"name": "Bob"}]


@pytest.mark.parametrize(("lines", "cause"), [(["[", '  {"n": 1}', "]"], "jq -c"), (["n,m\r1,2\r"], "CR alone")])
def test_a_file_whose_lines_are_not_its_rows_is_refused_with_the_cause(lab, name, lines, cause):
    assert cause in lab.refusal(f"SELECT * FROM {lab.stream(name, lines)}")


def test_sql_that_would_exhaust_the_stack_or_the_memory_is_refused(lab, name):
    lab.stream(name, [{"v": 1, "k": "a"}])
    assert lab.rows(f"SELECT {'+'.join('v' * 250)} AS n, lpad(k, 3) AS k FROM {name}") == [{"n": 250, "k": "  a"}]
    assert "256 operators" in lab.refusal(f"SELECT {'+'.join('v' * 40_000)} FROM {name}")
    assert "128 queries" in lab.refusal(" UNION ".join(["SELECT 1"] * 5000))
    assert "memory limit" in lab.refusal(f"SELECT lpad(k, 2000000000 * v) FROM {name}")
    assert lab.rows(f"SELECT v / 0.0 AS n FROM {name}") == [{"n": "inf"}]


HUGE = 2**63 - 1


def test_whole_numbers_are_right_or_refused_and_never_wrap(lab, name):
    lab.stream(name, [{"v": HUGE}, {"v": HUGE}, {"v": -HUGE}])
    assert lab.rows(f"SELECT sum(v), sum(DISTINCT v) AS once FROM {name} HAVING sum(v) > 0") == [
        {f"sum({name}.v)": HUGE, "once": 0}
    ]
    assert lab.rows(f"SELECT v - 1 AS n, count(*) AS c FROM {name} WHERE v > 0 GROUP BY v - 1") == [
        {"n": HUGE - 1, "c": 2}
    ]
    exact = f"SELECT sum(CAST(v AS DECIMAL(38, 0))) AS n FROM {name} WHERE v > 0"
    assert lab.rows(exact) == [{"n": 2 * HUGE}]
    for query in [
        "SELECT sum(v) FROM {} WHERE v > 0",
        "SELECT sum(v) FROM {} GROUP BY v",
        "SELECT sum(v) FROM {} WHERE v > 0 GROUP BY tumble(arrival_time, INTERVAL '1' DAY)",
        "SELECT sum(v) OVER (PARTITION BY v), sum(v) OVER () FROM {}",
        "SELECT (SELECT sum(v) FROM {} WHERE v > 0)",
        "SELECT v + 1 FROM {}",
        "SELECT -(v - 1) FROM {} WHERE v < 0",
        "SELECT count(*) FROM {} WHERE v * 2 > 0",
    ]:
        assert "overflows" in lab.refusal(query.format(name)), query


def test_arithmetic_on_whole_numbers_works_wherever_an_expression_may_stand(lab, name):
    lab.stream(name, [{"v": 1}, {"v": 2}, {"v": 2}, {"v": None}])
    for query, expected in [
        ("SELECT sum(v) OVER (PARTITION BY v + 1) + count(*) OVER (PARTITION BY v + 1) FROM {} WHERE v = 2", [6, 6]),
        ("SELECT sum(c) FROM (SELECT count(*) * 2 + 1 AS c FROM {} GROUP BY v)", [11]),
        ("SELECT sum(v) FROM {} WHERE v > 0 GROUP BY ROLLUP (v + 1) ORDER BY sum(v) * -1", [5, 4, 1]),
        (
            "SELECT grouping(v + 1) FROM {} WHERE v = 1 GROUP BY GROUPING SETS ((v + 1), (v + 1, v), ()) ORDER BY 1",
            [0, 0, 1],
        ),
        ("SELECT DISTINCT v * 2 AS w FROM {} ORDER BY w LIMIT 1 + 1", [2, 4]),
        ("SELECT count(*) FROM {0} a JOIN {0} b ON a.v + 1 = b.v", [2]),
        ("SELECT v FROM {0} a WHERE v * 2 = (SELECT sum(v) FROM {0} b WHERE b.v = a.v)", [2, 2]),
        ("SELECT v FROM {0} a WHERE EXISTS (SELECT 1 FROM {0} b WHERE b.v = a.v + 1)", [1]),
        ("SELECT sum(v) FILTER (WHERE v > 9) FROM {}", [None]),
        ("SELECT sum(v) / count(v) - length('ab') FROM {}", [-1]),
    ]:
        assert [value for row in lab.rows(query.format(name)) for value in row.values()] == expected, query


def test_a_sum_of_text_is_refused_with_the_cause(lab, name):
    assert "cannot take text" in lab.refusal(f"SELECT sum(v) FROM {lab.stream(name, [{'v': '3 kg'}])}")


@pytest.mark.parametrize("records", [[{"Price": 1, "price": 2}], ["Price,price", "1,2"]])
def test_names_that_differ_only_in_case_must_be_spelled_exactly(lab, name, records):
    lab.stream(name, records)
    assert lab.rows(f"SELECT Price, price FROM {name}") == [{"Price": 1, "price": 2}]
    assert '"Price" or "price"' in lab.refusal(f"SELECT PRICE FROM {name}")
    assert '"Price" or "price"' in lab.refusal("--follow", f"SELECT PRICE FROM {name}")
    assert "only in case" in lab.refusal("--columns=PRICE TEXT", f"SELECT * FROM {name}")


def test_a_spelling_that_comes_late_is_not_taken_for_an_earlier_one(lab, name):
    lab.stream(name, [{"Price": 1}] * 5000 + [{"price": 2}])
    assert lab.rows(f"SELECT sum(price) AS total FROM {name}") == [{"total": 2}]


@pytest.mark.parametrize("titles", [["Sales"], ["Sales,,", ",,"]])
def test_titles_above_a_header_are_no_rows(lab, name, titles):
    lab.stream(name, [*titles, "id,city,price", "1,Oslo,2"])
    ended = lab.run("sql", "--json", f"SELECT * FROM {name}")
    assert (json.loads(ended.stdout), ended.stderr) == ({"id": 1, "city": "Oslo", "price": 2}, b"")


def test_exit_codes_are_those_of_the_other_commands(lab, name):
    absent = "--endpoint=https://127.0.0.1:1"
    lab.stream(name, PEOPLE)
    for arguments, code in [
        ([f"-- a comment\nSELECT * FROM {name}"], 0),
        (["SELECT * FROM missing"], 1),
        (["--no-such-flag"], 2),
        ([absent, f"SELECT * FROM {name}"], 3),
        (["app", "list"], 0),
        (["app", "describe", "missing"], 1),
        (["app", "create", "x", "--no-such-flag"], 2),
        (["app", "list", absent], 3),
    ]:
        assert lab.run("sql", *arguments).returncode == code, arguments
    for arguments in [["app", "list", "--json"], ["--json", "app", "list"]]:
        assert isinstance(json.loads(lab.output("sql", *arguments)), list)


def test_no_record_can_give_a_terminal_orders(lab, name):
    order = "\x1b[2J\x9b2J\u202e"
    lab.stream(name, [f"n,{order}", f"1,x{order}"])
    query = f"SELECT * FROM {name}"
    for arguments in [
        ["get", name],
        ["get", name, "--json"],
        *(["sql", *style, query] for style in [[], ["--json"], ["--csv"]]),
    ]:
        screen, terminal = pty.openpty()
        command = [os.environ["TRISTREAM_BINARY"], *arguments]
        subprocess.run(command, env=lab.environment(), stdout=terminal, check=True, timeout=90)
        shown = os.read(screen, 4096).decode()
        os.close(screen)
        os.close(terminal)
        assert "2J" in shown and not set(shown) & set("\x1b\x9b\u202e"), arguments
    assert order in lab.output("get", name)
    assert len(lab.output("sql", f"SELECT repeat('x', 100000) AS long, n FROM {name}")) < 101_000
