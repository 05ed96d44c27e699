"""The AWS SDK for Java, version 2, with its defaults."""

import subprocess

import pytest

from support import program, sdk
from support.program import reports


@pytest.fixture(scope="module")
def java(tmp_path_factory):
    return program.java("JavaClient", tmp_path_factory.mktemp("classes"))


def test_java_signs_polls_and_subscribes_over_tls_and_sees_the_times_that_boto3_sees(java, secured, name, tmp_path):
    store, kinesis, key = tmp_path / "trusted", sdk.signing_client(secured), secured.admin_key
    keytool = ["keytool", "-importcert", "-noprompt", "-storepass", "public", "-keystore", store]
    subprocess.run([*keytool, "-file", secured.ca_file], check=True)
    trust = f"-Djavax.net.ssl.trustStore={store} -Djavax.net.ssl.trustStorePassword=public"
    settings = {"JAVA_TOOL_OPTIONS": trust, "AWS_ACCESS_KEY_ID": key.id, "AWS_SECRET_ACCESS_KEY": key.secret}
    reported = dict(reports(secured.url(), *java, "tour", name, **settings))
    records = [
        [
            r["SequenceNumber"],
            round(r["ApproximateArrivalTimestamp"].timestamp() * 1000),
            len(r["PartitionKey"]),
            len(r["Data"]),
        ]
        for r in sdk.read_all(kinesis, name)
    ]
    assert [sizes for _, _, *sizes in records] == [[256, 1], [1, 1], [1, 700_000]]
    assert reported == {
        "contentType": "application/x-amz-cbor-1.1",
        "shardLimit": kinesis.describe_limits()["ShardLimit"],
        "polled": records[1:],
        "polledBlocking": records[1:],
        "missing": "ResourceNotFoundException",
        "pushed": records,
        "children": [sdk.shard_id(1), sdk.shard_id(2)],
        "lastContinuation": None,
        "deregistered": "ResourceNotFoundException",
    }


def test_a_java_subscriber_gets_each_record_once_and_in_order_when_its_zone_dies(java, own_cluster, balancer):
    survivor = sdk.client(own_cluster.url("c"))
    sdk.create_unthrottled(survivor, "s", 1)
    numbers = []
    for number in reports(balancer.url, *java, "relay", "s", "500"):
        numbers.append(number)
        if len(numbers) == 50:
            own_cluster.kill("a")
    assert numbers == [int(record["Data"]) for record in sdk.read_all(survivor, "s")] == list(range(500))
