"""Every kind of window gives DuckDB's answer: ad hoc, followed, and through faults."""

import itertools
import signal

import pytest
from support.cluster import eventually

from events import QUERIES, REGIONS, TUMBLE, answers, at, closers, events, tally
from lab import Lab

GIVEN = events(seed=1, count=1500)


@pytest.fixture(scope="module")
def streams(lab):
    ended, closed = lab.stream("ended", GIVEN, shards=3), lab.stream("closed", GIVEN + closers(), shards=3)
    return {"ended": ended, "closed": closed, "regions": lab.stream("regions", REGIONS)}


@pytest.mark.parametrize("kind", QUERIES)
def test_ad_hoc(lab, streams, kind):
    ours, theirs = QUERIES[kind]
    rows = lab.rows(ours.format(events=streams["ended"], regions=streams["regions"]))
    assert rows
    assert tally(row.values() for row in rows) == answers(theirs, GIVEN)


@pytest.mark.parametrize("kind", QUERIES)
def test_followed(lab, streams, kind):
    ours, theirs = QUERIES[kind]
    expected = answers(theirs, GIVEN)
    with lab.following(ours.format(events=streams["closed"], regions=streams["regions"])) as rows:
        assert tally(row.values() for row in itertools.islice(rows, expected.total())) == expected


def test_each_result_comes_once_though_workers_and_a_zone_are_killed_and_shards_split_and_merge(tmp_path):
    given = events(seed=2, count=3600)
    parts = (given[start : start + 300] for start in range(0, len(given), 300))
    with Lab(tmp_path) as lab:
        lab.start_worker()
        lab.start_worker()
        lab.stream("events", next(parts), shards=2)
        lab.stream("regions", REGIONS)
        for kind, (ours, _) in QUERIES.items():
            code = f"INSERT INTO {lab.stream('out_' + kind)} " + ours.format(events="events", regions="regions")
            lab.output("sql", "app", "create", kind, code, "--idle-timeout=1h")

        def replace_worker(kind, sent):
            worker = lab.worker_of(kind)
            lab.put("events", next(parts))
            worker.send_signal(sent)
            lab.start_worker()
            lab.put("events", next(parts))
            eventually(lambda: lab.worker_of(kind) is not worker)
            return worker

        replace_worker("session", signal.SIGKILL)
        lab.output("stream", "resize", "events", "5")
        frozen = replace_worker("tumbling", signal.SIGSTOP)
        frozen.send_signal(signal.SIGCONT)
        lab.put("events", next(parts))
        lab.kill("a")
        replace_worker("sliding", signal.SIGKILL)
        lab.start("a")
        lab.output("stream", "resize", "events", "3")
        replace_worker("hopping", signal.SIGKILL)
        lab.put("events", [*itertools.chain(*parts), *closers()])

        for kind, (_, theirs) in QUERIES.items():
            expected = answers(theirs, given)
            lab.await_counts(kind, records=len(given + closers()), results=expected.total(), late=0, failed=0)
            assert tally(row.values() for row in lab.records("out_" + kind)) == expected, kind


def test_an_approximate_distinct_count_is_near(lab, name):
    lab.stream(name, [{"t": at(1), "who": f"u{number % 5000}"} for number in range(8000)], shards=2)
    [row] = lab.rows(f"SELECT approx_count_distinct(who) AS n FROM {name} GROUP BY {TUMBLE}")
    assert 4800 < row["n"] < 5200


def test_a_shard_with_no_records_holds_windows_open_only_for_the_idle_time_out(lab, name):
    lab.stream(name, shards=2)
    lab.output("put", name, "--key=one", stdin=f'{{"t": "{at(1)}"}}\n{{"t": "{at(60)}"}}\n'.encode())
    with lab.following(f"SELECT count(*) AS n FROM {name} GROUP BY {TUMBLE}", "--idle-timeout=1s") as rows:
        assert next(rows) == {"n": 1}


def test_a_window_on_arrival_time_closes_with_no_further_record(lab, name):
    lab.stream(name, [{"n": number} for number in range(50)], shards=3)
    with lab.following(f"SELECT count(*) AS n FROM {name} GROUP BY tumble(arrival_time, INTERVAL '1' SECOND)") as rows:
        assert 50 in itertools.accumulate(row["n"] for row in rows)


def test_a_mistyped_year_makes_no_other_row_late(lab, name):
    lab.stream(name, [{"t": at(1)}, {"t": at(20)}, {"t": "2124-01-01T00:00:00"}])
    with lab.following(f"SELECT count(*) AS n FROM {name} GROUP BY {TUMBLE}") as rows:
        assert next(rows) == {"n": 1}
        lab.put(name, [{"t": at(21)}, {"t": at(60)}])
        assert next(rows) == {"n": 2}


def test_a_payloads_columns_may_be_called_as_a_windows_and_the_arrival_time_are(lab, name):
    lab.stream(name, [{"window_start": at(second), "arrival_time": at(second)} for second in [1, 2, 20]])
    query = f"SELECT count(*) AS n, max(window_start) AS last FROM {name} GROUP BY tumble({{}}, INTERVAL '10' SECOND)"
    assert lab.rows(query.format("window_start"))[0] == {"n": 2, "last": "2026-01-01T00:00:02"}
    with lab.following(query.format("arrival_time")) as rows:
        assert next(rows)["n"] == 2
        lab.put(name, [{"arrival_time": at(21)}, {"arrival_time": at(60)}])
        assert next(rows)["n"] == 2


def test_what_a_window_cannot_answer_is_refused(lab, name):
    lab.stream(name, [{"t": at(1), "s": 1, "unknown": None}])
    for query, cause in [
        (f"SELECT max(window_end - t) FROM {name} GROUP BY {TUMBLE}", "window_end"),
        (f"SELECT lag(count(*)) OVER (ORDER BY window_start) FROM {name} GROUP BY {TUMBLE}", "one window at a time"),
        (f"SELECT count(*) FROM {name} GROUP BY tumble(s, INTERVAL '1' SECOND)", "to_timestamp"),
        (f"SELECT unknown FROM {name}", "--columns"),
    ]:
        assert cause in lab.refusal("--follow", query)
