"""An application's life, its errors, its state and its rights."""

import base64
import json
import os
import subprocess

from support import sdk
from support.cluster import eventually

from events import TUMBLE, at


def create(lab, name, query, *options):
    lab.output("sql", "app", "create", name, f"INSERT INTO {lab.stream(name + '_out')} {query}", *options)
    return name + "_out"


def test_late_unreadable_and_failing_records_go_to_the_error_stream_and_block_nothing(lab, name):
    lab.stream(name, [{"t": at(1), "v": 2}, {"t": at(30), "v": 5}])
    out = create(lab, name, f"SELECT sum(10 / v) AS total FROM {name} GROUP BY {TUMBLE}", "--columns=v BIGINT")
    assert lab.await_records(out, 1) == [{"total": 5}]
    bad = [{"t": at(2), "v": 1}, {"t": at(31), "v": 0}, {"t": at(31), "v": 1.5}, {"v": 1}]
    lab.put(name, [*bad, "{broken", {"t": at(32), "v": 1}, {"t": at(99), "v": 1}])
    assert lab.await_records(out, 2) == [{"total": 5}, {"total": 12}]
    lab.await_counts(name, records=9, results=2, late=1, failed=4)
    errors = {base64.b64decode(it["data_base64"]).decode(): it["error"] for it in lab.records(f"sql.{name}")}
    assert errors == {json.dumps(bad[0]): "late"} | dict.fromkeys([*map(json.dumps, bad[1:]), "{broken"], "failed")


def test_a_sum_that_overflows_is_a_failed_result_and_blocks_no_other(lab, name):
    huge = 2**63 - 1
    lab.stream(name, [{"t": at(second), "v": v} for second, v in [(1, huge), (2, huge), (200, huge), (999, 1)]])
    windows = create(lab, name, f"SELECT sum(v) AS total FROM {name} GROUP BY {TUMBLE}")
    sliding = create(
        lab, name + "s", f"SELECT sum(v) OVER (ORDER BY t RANGE INTERVAL '1' MINUTE PRECEDING) AS total FROM {name}"
    )
    for application, out, results in [(name, windows, 1), (name + "s", sliding, 2)]:
        lab.await_counts(application, results=results, failed=1)
        assert lab.await_records(out, results) == [{"total": huge}] * results
        assert "overflows" in str(lab.await_records(f"sql.{application}", 1))


def test_a_column_of_whole_numbers_takes_later_fractions(lab, name):
    out = create(lab, name, f"SELECT v FROM {lab.stream(name, [{'v': 1}])}")
    lab.put(name, [{"v": 2**53 + 1}, {"v": 1.5}])
    lab.await_counts(name, results=2, failed=1)
    assert lab.output("get", out) == '{"v":1}\n{"v":1.5}\n'


def test_a_row_that_a_sliding_window_cannot_take_blocks_no_other(lab, name):
    rows = [{"t": at(second), "v": v} for second, v in [(1, 1), (2, 0), (3, 10**12), (4, 2), (99, 1)]]
    total = "sum(length(repeat('a', v)) / v) OVER (ORDER BY t RANGE INTERVAL '1' MINUTE PRECEDING)"
    out = create(lab, name, f"SELECT {total} AS total FROM {lab.stream(name, rows)}", "--columns=v BIGINT")
    lab.await_counts(name, results=2, failed=2)
    assert lab.records(out) == [{"total": 1}, {"total": 2}]


def test_large_state_outlasts_a_stop_is_dropped_by_a_new_start_and_goes_with_the_application(lab, name):
    lab.stream(name, [{"t": at(1), "k": f"key-{number}"} for number in range(5000)])
    out = create(lab, name, f"SELECT k, count(*) AS n FROM {name} GROUP BY k, {TUMBLE}")
    eventually(lambda: f"sql.{name}." in lab.output("stream", "list"), pause=0.3)
    lab.await_counts(name, records=5000)
    lab.output("sql", "app", "stop", name)
    assert lab.describe(name)["status"] == "stopped"
    lab.put(name, [{"t": at(2), "k": "key-7"}, {"t": at(99), "k": "end"}])
    lab.output("sql", "app", "start", name)
    counts = {row["k"]: row["n"] for row in lab.await_records(out, 5000)}
    assert counts == {f"key-{number}": 1 + (number == 7) for number in range(5000)}

    lab.output("sql", "app", "stop", name)
    lab.output("sql", "app", "start", name, "--from=start")
    assert len(lab.await_records(out, 10_000)) == 10_000
    assert name in lab.output("sql", "app", "list")
    lab.output("sql", "app", "delete", name)
    assert f"sql.{name}" not in lab.output("stream", "list")
    assert "does not exist" in lab.refusal("app", "describe", name)


def test_bad_code_or_a_missing_output_makes_no_application(lab, name):
    lab.stream(name, [{"v": 1}])
    out = lab.stream(name + "_out")
    for code, cause in [
        (f"INSERT INTO {out} SELECT nope FROM {name}", "nope"),
        (f"INSERT INTO nowhere SELECT v FROM {name}", "nowhere"),
        (f"INSERT INTO {name} SELECT v FROM {name}", name),
        (f"SELECT v FROM {name}", "INSERT INTO"),
        (
            f"INSERT INTO {out} SELECT * FROM TABLE(RANDOM_CUT_FOREST(CURSOR(SELECT v FROM {name})))",
            "RANDOM_CUT_FOREST",
        ),
    ]:
        assert cause in lab.refusal("app", "create", name, code)
    assert name not in lab.output("sql", "app", "list").split()


def test_its_author_needs_every_right_that_it_will_use(lab, name):
    code = f"INSERT INTO {lab.stream(name + '_out')} SELECT v FROM {lab.stream(name, [{'v': 1}])}"
    grants = [f"admin:sql.{name}", f"read:{name}", f"write:{name}_out"]
    for lacking in grants:
        key = lab.new_key(*(grant for grant in grants if grant != lacking))
        assert "may not" in lab.refusal("app", "create", name, code, key=key)
    assert lab.run("sql", "app", "create", name, code, key=lab.new_key(*grants)).returncode == 0
    assert lab.await_records(name + "_out", 1) == [{"v": 1}]


def test_up_runs_a_worker_and_results_go_from_one_delivery_stream_through_another_to_a_folder(tmp_path):
    def run(*arguments):
        subprocess.run([program, *arguments], check=True, timeout=90)

    program, folder = os.environ["TRISTREAM_BINARY"], tmp_path / "delivery" / "out"
    with subprocess.Popen([program, "up", f"--data-dir={tmp_path}"], stdout=subprocess.PIPE) as up:
        try:
            assert b"ready" in up.stdout.readline()
            for name in ["in", "out"]:
                run("delivery", "create", f"d_{name}", f"--folder={name}", "--buffer-time=0s")
            firehose = sdk.client("http://127.0.0.1:4567", "firehose")
            firehose.put_record(DeliveryStreamName="d_in", Record={"Data": b'{"v": 20}'})
            run("sql", "app", "create", "a", "INSERT INTO d_out SELECT v + 1 AS w FROM d_in")
            [delivered] = eventually(lambda: [path for path in folder.rglob("d_out*") if path.is_file()])
            assert json.loads(delivered.read_text()) == {"w": 21}
        finally:
            up.terminate()
