"""A zone dies after its writes have taken effect, and before it has heard so."""

import base64
import itertools
from collections import Counter

from support.cluster import eventually

from parts.site import (
    NEWLINES,
    Site,
    data_of,
    endpoint,
    errors,
    folder,
    lines,
    numbered,
    partitioned,
    processor,
    search_index,
    table,
)
from parts.stand_ins import Relay

BAD = [b"bad %d" % number for number in range(30)]


def counted_in_windows(calls):
    finals = {(it.body["shardId"], it.body["window"]["start"]): it.body for it in calls if not it.body["Records"]}
    return sum(final["state"]["count"] for final in finals.values())


def test_every_destination_has_each_record_once(tmp_path, operator, seaweedfs, opensearch, postgres, web, name):
    relays = {part: Relay(part.port) for part in (seaweedfs, opensearch, postgres, web)}
    calls, sql_name = itertools.count(), name.replace("-", "_")

    def fickle(request):
        """No two calls put a record into the same partition."""
        keys = {"partitionKeys": {"call": str(next(calls))}}
        return {"records": [record | {"result": "Ok", "metadata": keys} for record in request.body["records"]]}

    def count(request):
        return {"state": {"count": request.body["state"].get("count", 0) + len(request.body["Records"])}}

    fickle_url, transformed = web.serve(f"{name}/fickle", fickle)
    _, posted = web.serve(f"{name}/held/endpoint", lambda request: {"requestId": request.body["requestId"]})
    _, called = web.serve(f"{name}/held/function", count)
    postgres.run(f"CREATE TABLE {sql_name} (n int)")
    bucket = seaweedfs.bucket(name)
    backup = {"S3BackupMode": "Enabled", "S3BackupConfiguration": folder(name, BucketARN=bucket)}
    backup |= partitioned("!{partitionKeyFromLambda:call}/")
    database = f"jdbc:postgresql://127.0.0.1:{relays[postgres].port}/postgres"
    destinations = {
        "objects": ("ExtendedS3", folder("objects", processor("Lambda", LambdaArn=fickle_url), NEWLINES, **backup)),
        "search": ("Amazonopensearchservice", search_index("search", relays[opensearch].url, IndexName=name)),
        "rows": ("Redshift", table(name, database)),
        "posts": ("HttpEndpoint", endpoint("posts", f"{relays[web].url}/{name}/held/endpoint")),
    }

    with Site(tmp_path, **operator | {"AWS_ENDPOINT_URL_S3": relays[seaweedfs].url}) as site:
        stream = site.stream(name, shards=3)
        for pipeline, (kind, destination) in destinations.items():
            site.deliver(pipeline, kind, destination, stream)
        trigger = site.trigger(stream, f"{relays[web].url}/{name}/held/function", TumblingWindowInSeconds=900)

        def await_all():
            for pipeline in destinations:
                site.await_done(pipeline)
            site.await_done(trigger, "trigger")

        site.put(stream, numbered(100), keys=30)
        await_all()
        for part, mark in [(seaweedfs, b"PUT /"), (opensearch, b"/_bulk"), (postgres, b"COMMIT"), (web, b"/held/")]:
            relays[part].hold(mark)
        site.put(stream, [*numbered(200, start=100), *BAD], keys=30)
        # Each zone holds one shard of each pipeline.
        eventually(lambda: all(len(relay.held) >= (6 if part is web else 3) for part, relay in relays.items()))
        eventually(lambda: len(lines(site.files("objects"))) == 330)
        site.kill("b")
        for relay in relays.values():
            relay.release()
        site.put(stream, numbered(100, start=300), keys=30)
        await_all()
        site.command("stream", "resize", stream, "2")
        eventually(lambda: counted_in_windows(called) >= 430)

        everything = sorted([*numbered(400), *BAD])
        assert sum(len(request.body["records"]) for request in transformed) > 430, "a batch was made again"
        assert sorted(lines(site.files("objects"))) == everything
        assert sorted(lines(seaweedfs.objects(name))) == everything
        assert sorted(hit["_source"]["n"] for hit in opensearch.hits(f"{name}-*")) == list(range(400))
        assert sorted(row["n"] for row in postgres.rows(f"SELECT n FROM {sql_name}")) == list(range(400))
        assert set(errors(site.files("search"), "")) == set(errors(site.files(name), "")) == set(BAD)

        assert max(Counter(request.body["requestId"] for request in posted).values()) > 1
        by_id = {request.body["requestId"]: request.body["records"] for request in posted}
        assert (
            sorted(base64.b64decode(record["data"]) for records in by_id.values() for record in records) == everything
        )

        handled = [data for request in called for data in data_of(request.body)]
        assert len(handled) > 430 and sorted(set(handled)) == everything
        assert counted_in_windows(called) == 430


def test_a_transformed_batch_survives_the_death_of_every_zone(tmp_path, operator, seaweedfs, name):
    relay = Relay(seaweedfs.port)
    with Site(tmp_path, **operator | {"AWS_ENDPOINT_URL_S3": relay.url}) as site:
        transform = processor("Lambda", LambdaArn="function")
        site.deliver(name, "ExtendedS3", folder(name, transform, NEWLINES, BucketARN=seaweedfs.bucket(name)))
        relay.hold(b"PUT /")
        site.put_directly(name, [b"keep", b"drop", b"fail"])
        eventually(lambda: len(relay.held) == 2)
        site.put_directly(name, [b"later"])
        site.kill("abc")
        relay.release()
        site.start("abc")
        site.await_done(name)

    objects = seaweedfs.objects(name)
    assert sorted(lines(objects, "2")) == [b"KEEP", b"LATER"]
    assert set(errors(objects, "processing-failed/")) == {b"fail"}
