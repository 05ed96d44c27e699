"""The AWS CLI."""

import base64
import json
import os
import subprocess


def test_the_cli_writes_and_reads_across_the_loss_of_a_zone(own_cluster, balancer):
    def aws(line, *more, check=True):
        command = [os.environ["CLIENT_AWS_CLI"], *line.split(), *more]
        environment = os.environ | {"AWS_ENDPOINT_URL": balancer.url}
        done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=180, check=False)
        assert (done.returncode == 0) == check, done.stderr
        return json.loads(done.stdout or "null") if check else done.stderr

    put = "kinesis put-record --stream-name s --partition-key k --cli-binary-format raw-in-base64-out --data"
    assert aws("sts get-caller-identity")["Account"] == "000000000000"
    aws("kinesis create-stream --stream-name s --shard-count 3")
    aws("kinesis wait stream-exists --stream-name s")
    shard = aws(put, "one")["ShardId"]
    start = aws("kinesis get-shard-iterator --stream-name s --shard-iterator-type TRIM_HORIZON --shard-id", shard)
    balancer.instead_of_reply = lambda: own_cluster.kill("a")
    aws(put, "twö")
    assert "a" not in own_cluster.nodes
    records = aws("kinesis get-records --shard-iterator", start["ShardIterator"])["Records"]
    assert [base64.b64decode(record["Data"]).decode() for record in records] == ["one", "twö"]
    assert len(aws("kinesis list-shards --stream-name s --page-size 1")["Shards"]) == 3
    aws("kinesis delete-stream --stream-name s")
    assert "ResourceNotFoundException" in aws("kinesis describe-stream --stream-name s", check=False)


def test_the_cli_is_admitted_over_tls_only_with_the_right_secret(secured):
    def identify(secret):
        settings = {"AWS_ENDPOINT_URL": secured.url(), "AWS_CA_BUNDLE": secured.ca_file}
        settings |= {"AWS_ACCESS_KEY_ID": secured.admin_key.id, "AWS_SECRET_ACCESS_KEY": secret}
        command = [os.environ["CLIENT_AWS_CLI"], "sts", "get-caller-identity"]
        return subprocess.run(command, env=os.environ | settings, capture_output=True, timeout=180, check=False)

    assert json.loads(identify(secured.admin_key.secret).stdout)["UserId"] == secured.admin_key.id
    assert b"InvalidSignatureException" in identify("wrong").stderr
