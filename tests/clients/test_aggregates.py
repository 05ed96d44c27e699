"""The KPL's aggregate format, checked both ways against AWS's own library."""

import base64
import json

from aws_kinesis_agg.aggregator import RecordAggregator
from aws_kinesis_agg.deaggregator import deaggregate_records

from support import sdk

RECORDS = [("é", b"", None), ("b", bytes(range(256)) * 3, str(2**128 - 1)), ("é", b"third\n", "0"), ("b", b"4", None)]


def aggregate_of_aws() -> bytes:
    aggregator = RecordAggregator()
    for key, data, hash_key in RECORDS:
        assert aggregator.add_user_record(key, data, hash_key) is None
    return aggregator.clear_and_get().get_contents()[2]


def get(cluster, stream):
    def data(record):
        return record["data"].encode() if "data" in record else base64.b64decode(record["data_base64"])

    records = map(json.loads, cluster.command("get", stream, "--json").splitlines())
    return [(it["sequence_number"], it.get("sub_sequence_number"), it["partition_key"], data(it)) for it in records]


def as_lambda_gets_it(record):
    fields = {name[0].lower() + name[1:]: value for name, value in record.items()}
    return {"kinesis": fields | {"kinesisSchemaVersion": "1.0", "data": base64.b64encode(record["Data"])}}


def test_what_aws_packs_is_unpacked(cluster, kinesis, stream):
    number = sdk.put(kinesis, stream, aggregate_of_aws(), "a")["SequenceNumber"]
    assert get(cluster, stream) == [(number, at, key, data) for at, (key, data, _) in enumerate(RECORDS)]


def test_an_aggregate_with_a_wrong_digest_is_passed_through_whole(cluster, kinesis, stream):
    intact = aggregate_of_aws()
    damaged = intact[:-1] + bytes([intact[-1] ^ 1])
    number = sdk.put(kinesis, stream, damaged, "a")["SequenceNumber"]
    assert get(cluster, stream) == [(number, None, "a", damaged)]


def test_aws_unpacks_what_we_pack(cluster, kinesis, stream, tmp_path):
    keys = ["é", "b", "é"] * 100 + ["alone"]
    lines = [json.dumps({"key": key, "number": number, "pad": "x" * 400}) for number, key in enumerate(keys)]
    (tmp_path / "lines").write_text("\n".join(lines))
    cluster.command("put", stream, str(tmp_path / "lines"), "--key-field=key", "--aggregate")

    stored = sdk.read_all(kinesis, stream)
    assert len(stored) < 10
    unpacked = [record["kinesis"] for record in deaggregate_records(list(map(as_lambda_gets_it, stored)))]
    theirs = [
        (it["sequenceNumber"], it.get("subSequenceNumber"), it["partitionKey"], base64.b64decode(it["data"]))
        for it in unpacked
    ]
    assert theirs == get(cluster, stream)
    for key in set(keys):
        written = [line.encode() for line, its_key in zip(lines, keys, strict=True) if its_key == key]
        assert [data for _, _, its_key, data in theirs if its_key == key] == written
