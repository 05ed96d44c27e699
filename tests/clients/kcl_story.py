"""The life of one application of the unmodified Java KCL, with no DynamoDB and no CloudWatch but Tristream's."""

import json
import os
import subprocess
import time
from contextlib import ExitStack

from support import program, sdk
from support.cluster import eventually

# The KCL's own timers run to minutes.
PATIENCE = 400


def run(cluster, balancer, folder, mode):
    java, kinesis = program.java("KclWorker", folder), sdk.client(cluster.url("c"), retries=True)
    kinesis.create_stream(StreamName="s", ShardCount=2)
    written, running = [], ExitStack()

    def start(worker):
        environment = os.environ | {"AWS_ENDPOINT_URL": balancer.url}
        with (folder / f"{worker}.out").open("w") as out, (folder / f"{worker}.log").open("w") as log:
            command = [*java, "s", "app", worker, mode]
            process = subprocess.Popen(command, env=environment, stdin=subprocess.PIPE, stdout=out, stderr=log)
        running.enter_context(process)
        running.callback(process.kill)
        return process

    def output(worker):
        return [int(line) for line in (folder / f"{worker}.out").read_text().split("\n")[:-1]]

    def put():
        numbers = range(len(written), len(written) + 40)
        records = [{"PartitionKey": f"key-{number % 20}", "Data": str(number).encode()} for number in numbers]
        assert kinesis.put_records(StreamName="s", Records=records)["FailedRecordCount"] == 0
        written.extend(numbers)

    def command(*arguments):
        binary, endpoint = os.environ["TRISTREAM_BINARY"], f"--endpoint={cluster.url('c')}"
        done = subprocess.run([binary, "group", *arguments, "--json", endpoint], capture_output=True, check=False)
        return json.loads(done.stdout or "{}")

    def shards():
        return command("describe", "s", "app").get("shards", [])

    def await_held(open_shards, *owners):
        def is_settled():
            unfinished = [shard for shard in shards() if not shard["finished"]]
            is_read = all(shard["lag_ms"] == 0 for shard in unfinished)
            return is_read and len(unfinished) == open_shards and {it["owner"] for it in unfinished} == set(owners)

        eventually(is_settled, PATIENCE, pause=1)

    def await_sharing():
        """The KCL balances by throughput, so it moves no lease of an idle stream."""

        def both_work():
            before = len(written)
            put()
            time.sleep(2)
            return all(max(output(worker), default=0) >= before for worker in ("first", "second"))

        eventually(both_work, PATIENCE)

    with running:
        put()
        first = start("first")
        await_held(2, "first")
        assert sorted(output("first")) == written
        assert [(group["name"], group["kind"]) for group in command("list", "s")] == [("app", "kcl")]

        second = start("second")
        await_sharing()
        put()
        kinesis.split_shard(StreamName="s", ShardToSplit=sdk.shard_id(0), NewStartingHashKey=str(2**126))
        sdk.await_active(kinesis, "s")
        put()
        eventually(lambda: [shard["finished"] for shard in shards()] == [True, False, False, False], PATIENCE, pause=1)
        await_sharing()

        second.kill()
        put()
        await_held(3, "first")
        cluster.kill("a")
        put()
        await_held(3, "first")
        assert set(output("first") + output("second")) == set(written)
        for worker in "first", "second":
            first_sightings = list(dict.fromkeys(output(worker)))
            for key in range(20):
                of_key = [number for number in first_sightings if number % 20 == key]
                assert of_key == sorted(of_key)

        first.communicate(timeout=PATIENCE)
        before = len(written)
        put()
        assert all(shard["lag_ms"] > 0 for shard in shards() if not shard["finished"])
        start("third")
        await_held(3, "third")
        assert sorted(output("third")) == written[before:]

    logs = "".join(log.read_text() for log in folder.glob("[fst]*.log"))
    assert "Tristream" not in logs, "a call of the KCL's was refused"
