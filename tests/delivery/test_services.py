"""Delivery to OpenSearch, PostgreSQL, Redshift and HTTP endpoints."""

import base64
import json
from datetime import UTC

from support import sdk
from support.cluster import eventually

from parts.site import ROLE, endpoint, errors, folder, lines, numbered, search_index, table
from parts.stand_ins import Relay, Web

OPENSEARCH = "Amazonopensearchservice"


def test_opensearch_gets_the_good_documents_and_the_error_output_the_bad(site, opensearch, stream):
    relay = Relay(opensearch.port)
    url = f"http://indexer:p%40ss@127.0.0.1:{relay.port}"
    site.deliver(stream, OPENSEARCH, search_index(stream, url, S3BackupMode="AllDocuments"), stream)
    site.put(stream, [b'{\n  "n": 1,\r\n  "text": "a\\nb"\n}'])
    site.await_done(stream)
    smuggled = b'{"n": 7}\n{"index": {"_index": "smuggled"}}\n{"n": 8}'
    bad = [b'{"n": "not a number"}', b"not JSON", smuggled, b'{"n": 9, "_index": "smuggled"}']
    site.put(stream, [*bad, b'{"n": 2}'])
    site.await_done(stream)

    days = [it["ApproximateArrivalTimestamp"].astimezone(UTC).date() for it in sdk.read_all(site.kinesis, stream)]
    found = sorted((hit["_source"]["n"], hit["_index"]) for hit in opensearch.hits(f"{stream}-*"))
    assert found == [(1, f"{stream}-{days[0]}"), (2, f"{stream}-{days[-1]}")]
    assert not opensearch.hits("smuggled*")
    files = site.files(stream)
    failed = errors(files, "AmazonOpenSearchService_failed/")
    assert set(failed) == set(bad) and "mapper_parsing_exception" in failed[bad[0]]["errorMessage"]
    assert any(b"".join(bad) in body for key, body in files.items() if key.startswith("2"))
    assert b"authorization: Basic " + base64.b64encode(b"indexer:p@ss") in relay.sent
    site.watch(stream).await_sums({"DeliveryToAmazonOpenSearchService.Records": 2, "BackupToS3.Records": 6})


def test_an_index_that_takes_no_writes_holds_its_documents_back(site, opensearch, name):
    opensearch.call("PUT", f"/{name}", {"settings": {"index.blocks.write": True}})
    site.deliver(name, "Elasticsearch", search_index(name, opensearch.url, IndexRotationPeriod="NoRotation"))
    site.put_directly(name, numbered(3))
    site.await_problem(name, "cluster_block_exception")
    opensearch.call("PUT", f"/{name}/_settings", {"index.blocks.write": False})
    site.await_done(name)
    assert sorted(hit["_source"]["n"] for hit in opensearch.hits(name)) == [0, 1, 2]
    assert not site.files(name)


def test_postgres_gets_the_good_rows_over_tls_and_the_error_output_the_bad(site, postgres, name):
    sql_name = name.replace("-", "_")
    site.deliver(
        name, "Redshift", table(name, f"jdbc:postgresql://127.0.0.1:{postgres.port}/postgres?ssl=true", "n, note")
    )
    hostile = f"'); DROP TABLE {sql_name}; --\\"
    good = [json.dumps({"n": number, "note": hostile, "other": 1}).encode() for number in range(40)]
    bad = [
        b'{"n": "x"}',
        b'{"n": -1}',
        b'{"note": "no n"}',
        b'{"n": 3}',
        b'{"n": 50},{"n": 51}',
        b'{"n": 52, "note": "\\u0000"}',
    ]
    site.put_directly(name, [*good[:20], *bad, *good[20:]])

    site.await_problem(name, "does not exist")
    columns = "id serial, n int NOT NULL CHECK (n >= 0) UNIQUE DEFERRABLE INITIALLY DEFERRED, note text"
    postgres.run(f"CREATE TABLE {sql_name} ({columns})")
    site.await_done(name)
    assert postgres.rows(f"SELECT n, note FROM {sql_name} ORDER BY id") == [
        {"n": n, "note": hostile} for n in range(40)
    ]
    failed = errors(site.files(name), "postgresql-failed/")
    assert set(failed) == set(bad) and "duplicate key" in failed[b'{"n": 3}']["errorMessage"]
    sessions = (
        "SELECT DISTINCT ssl FROM pg_stat_ssl JOIN pg_stat_activity USING (pid) WHERE application_name = 'tristream'"
    )
    assert {"ssl": True} in postgres.rows(sessions)


def test_a_value_with_bad_syntax_is_a_bad_row_but_a_statement_with_it_holds_the_rows_back(site, postgres, name):
    sql_name, url = name.replace("-", "_"), f"jdbc:postgresql://127.0.0.1:{postgres.port}/postgres"
    postgres.run(f"CREATE TABLE {sql_name} (n int, words tsvector)")
    site.deliver(name, "Redshift", table(name, url, CopyCommand={"DataTableName": "a.b.c.d"}))
    bad = b"""{"n": 1, "words": "'unclosed"}"""
    site.put_directly(name, [b'{"n": 0, "words": "fine"}', bad, b'{"n": 2}'])
    site.await_problem(name, "too many dotted names")
    assert not site.files(name)

    described = site.firehose.describe_delivery_stream(DeliveryStreamName=name)["DeliveryStreamDescription"]
    site.firehose.update_destination(
        DeliveryStreamName=name,
        CurrentDeliveryStreamVersionId=described["VersionId"],
        DestinationId=described["Destinations"][0]["DestinationId"],
        RedshiftDestinationUpdate={"CopyCommand": {"DataTableName": sql_name}},
    )
    site.await_done(name)
    assert postgres.rows(f"SELECT n FROM {sql_name} ORDER BY n") == [{"n": 0}, {"n": 2}]
    assert set(errors(site.files(name), "postgresql-failed/")) == {bad}


def test_redshift_is_told_to_copy_a_manifest_of_the_staged_object(site, seaweedfs, postgres, name):
    """PostgreSQL stands in for it. It runs the statements before the COPY, and refuses that."""
    relay = Relay(postgres.port)
    copy = {
        "DataTableName": 'sales."Order Lines"',
        "DataTableColumns": "n,Note",
        "CopyOptions": "json 'auto' MAXERROR 5",
    }
    staging = folder(name, BucketARN=seaweedfs.bucket(name), Prefix="it's/")
    more = {"CopyCommand": copy, "S3Configuration": staging, "RetryOptions": {"DurationInSeconds": 1}}
    site.deliver(name, "Redshift", table(name, f"jdbc:redshift://127.0.0.1:{relay.port}/postgres?ssl=false", **more))
    site.put_directly(name, numbered(2))
    site.await_done(name)

    objects = seaweedfs.objects(name)
    (staged,), (manifest,) = ([key for key in objects if key.startswith(f"it's/{top}")] for top in ("2", "manifests/"))
    assert objects[staged] == b"".join(numbered(2))
    entry = {"url": f"s3://{name}/{staged}", "mandatory": True, "meta": {"content_length": len(objects[staged])}}
    assert json.loads(objects[manifest]) == {"entries": [entry]}
    source = f"s3://{name}/{manifest}".replace("'", "''")
    statement = f"""COPY "sales"."Order Lines" ("n", "note") FROM '{source}' CREDENTIALS 'aws_iam_role={ROLE}'"""
    assert (
        0
        < relay.sent.find(b"BEGIN; LOCK ")
        < relay.sent.find(f"{statement} MANIFEST json 'auto' MAXERROR 5\0".encode())
    )
    assert set(errors(objects, "it's/redshift-failed/")) == set(numbered(2))


def received(request):
    return [base64.b64decode(record["data"]) for record in request.body["records"]]


def test_an_https_endpoint_is_retried_under_one_id_until_it_answers_properly(site, secrets, name):
    web = Web(secrets)
    answers = [(503, {}), (307, {}), (200, {"requestId": "another"})]
    _, redirected = web.serve("elsewhere", lambda _: {})
    url, requests = web.serve(name, lambda it: answers.pop(0) if answers else {"requestId": it.body["requestId"]})
    attributes = [{"AttributeName": "team", "AttributeValue": "é\r\nx: y"}]
    more = {"RequestConfiguration": {"ContentEncoding": "GZIP", "CommonAttributes": attributes}}
    site.deliver(
        name, "HttpEndpoint", endpoint(name, url, EndpointConfiguration={"Url": url, "AccessKey": "k3y"}, **more)
    )
    site.put_directly(name, [b"\xff\x00", b""])
    site.await_done(name)

    assert [received(request) for request in requests] == [[b"\xff\x00", b""]] * 4
    headers = {key.removeprefix("x-amz-firehose-"): value for key, value in requests[-1].headers.items()}
    assert {request.body["requestId"] for request in requests} == {headers["request-id"]}
    assert (headers["protocol-version"], headers["access-key"], headers["content-encoding"]) == ("1.0", "k3y", "gzip")
    assert headers["source-arn"] == f"arn:aws:firehose:us-east-1:000000000000:deliverystream/{name}"
    assert json.loads(headers["common-attributes"]) == {"commonAttributes": {"team": "é\r\nx: y"}}
    assert not redirected and not site.files(name)


def test_what_an_endpoint_refuses_goes_to_the_error_output_and_its_key_does_not(site, web, name):
    def answer(request):
        status = {b"large": 413, b"wrong": 500}.get(received(request)[0], 200)
        return status, {"requestId": request.body["requestId"], "errorMessage": "not with s3cret"}

    url, requests = web.serve(name, answer)
    more = {"RetryOptions": {"DurationInSeconds": 1}, "S3BackupMode": "AllData"}
    site.deliver(
        name, "HttpEndpoint", endpoint(name, url, EndpointConfiguration={"Url": url, "AccessKey": "s3cret"}, **more)
    )
    for record in b"large", b"wrong", b"fine":
        site.put_directly(name, [record])
        site.await_done(name)

    files = site.files(name)
    failed = errors(files, "http-endpoint-failed/")
    assert set(failed) == {b"large", b"wrong"} and received(requests[-1]) == [b"fine"]
    assert failed[b"large"]["attemptsMade"] == 1 < failed[b"wrong"]["attemptsMade"]
    assert sorted(lines(files, "2")) == [b"fine", b"large", b"wrong"]
    status = eventually(lambda: site.describe("delivery", name)["status"]["last_failure"])
    assert "not with" in status and "s3cret" not in f"{status} {files}"
    delivered = {"Records": 1, "Bytes": 4, "Success": 1}
    site.watch(name).await_sums({f"DeliveryToHttpEndpoint.{it}": total for it, total in delivered.items()})
