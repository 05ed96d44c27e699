"""A cluster with its operator's settings, and the steps that many tests take with it."""

import base64
import json
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any
from unittest.mock import patch

from support import sdk
from support.cluster import Cluster, eventually
from support.metrics import Watch

from .servers import PostgreSql

Json = dict[str, Any]
ROLE = "arn:aws:iam::000000000000:role/delivery"
AT_ONCE = {"SizeInMBs": 1, "IntervalInSeconds": 0}
NEWLINES = {"Type": "AppendDelimiterToRecord"}


class Site(Cluster):
    """Its zones share a delivery root, and may send to any port of 127.0.0.1, unless `settings` say otherwise."""

    def __init__(self, folder: Path, secured: bool = False, **settings: str) -> None:
        super().__init__(folder, secured)
        self.root = folder / "delivery"
        self.settings = {"TRISTREAM_DELIVERY_ROOT": str(self.root), "TRISTREAM_DELIVERY_ALLOW": "127.0.0.1"} | settings
        self.kinesis, self.firehose, self.functions = map(self.client, ["kinesis", "firehose", "lambda"])

    def client(self, service: str) -> Any:
        return sdk.signing_client(self, service=service) if self.secured else sdk.client(self.url(), service)

    def watch(self, name: str) -> Watch:
        """A delivery stream's metrics."""
        return Watch(self.client("cloudwatch"), "AWS/Firehose", DeliveryStreamName=name)

    def start(self, zones: str) -> None:
        with patch.dict(os.environ, self.settings):
            for name in [name for name, value in self.settings.items() if not value]:
                del os.environ[name]
            super().start(zones)

    def stream(self, name: str, shards: int = 1) -> str:
        sdk.create_unthrottled(self.kinesis, name, shards)
        return name

    def put(self, stream: str, records: Iterable[bytes], keys: int = 1) -> None:
        entries = [{"Data": data, "PartitionKey": f"key-{at % keys}"} for at, data in enumerate(records)]
        for start in range(0, len(entries), 500):
            reply = self.kinesis.put_records(StreamName=stream, Records=entries[start : start + 500])
            assert reply["FailedRecordCount"] == 0

    def put_directly(self, name: str, records: Iterable[bytes]) -> None:
        reply = self.firehose.put_record_batch(DeliveryStreamName=name, Records=[{"Data": it} for it in records])
        assert reply["FailedPutCount"] == 0

    def deliver(self, name: str, kind: str, destination: Json, stream: str | None = None) -> None:
        request: Json = {"DeliveryStreamName": name, f"{kind}DestinationConfiguration": destination}
        if stream:
            source = {"KinesisStreamARN": sdk.arn(stream), "RoleARN": ROLE}
            request |= {"DeliveryStreamType": "KinesisStreamAsSource", "KinesisStreamSourceConfiguration": source}
        self.firehose.create_delivery_stream(**request)
        self.await_balance("delivery", name)

    def trigger(self, stream: str, function: str, **settings: object) -> str:
        """Returns once its shards have settled, so that no hand-over repeats a later call."""
        settings = {"StartingPosition": "TRIM_HORIZON"} | settings
        mapping = self.functions.create_event_source_mapping(
            EventSourceArn=sdk.arn(stream), FunctionName=function, **settings
        )
        self.await_balance("trigger", mapping["UUID"])
        return str(mapping["UUID"])

    def describe(self, kind: str, name: str) -> Json:
        return dict(json.loads(self.command(kind, "describe", name, "--json")))

    def owners(self, kind: str, name: str) -> list[str]:
        """The zone that holds each open shard, once all zones have joined and have even shares."""
        pipeline = self.describe(kind, name)
        group = json.loads(self.command("group", "describe", pipeline["stream"], pipeline["group"], "--json"))
        zones = [(shard["owner"] or "?")[0] for shard in group["shards"] if not shard["finished"]]
        shares = [zones.count(zone) for zone in self.nodes]
        is_even = len(group["members"]) == len(self.nodes) and "?" not in zones and max(shares) - min(shares) <= 1
        return zones if is_even else []

    def await_balance(self, kind: str, name: str) -> list[str]:
        return eventually(lambda: self.owners(kind, name))

    def await_done(self, name: str, kind: str = "delivery") -> None:
        """Until every record that was put is behind a checkpoint."""

        def is_done() -> bool:
            status = self.describe(kind, name)["status"]
            return status["lag_ms"] == 0 and "source cannot be read" not in str(status["problems"])

        eventually(is_done, seconds=180, pause=0.1)

    def await_problem(self, name: str, text: str, kind: str = "delivery") -> None:
        eventually(lambda: text in " ".join(self.describe(kind, name)["status"]["problems"]), pause=0.1)

    def files(self, folder: str) -> dict[str, bytes]:
        top = self.root / folder
        return {str(path.relative_to(top)): path.read_bytes() for path in sorted(top.rglob("*")) if path.is_file()}


def folder(name: str, *processors: Json, **more: object) -> Json:
    """A destination that waits for nothing."""
    destination: Json = {"RoleARN": ROLE, "BucketARN": f"arn:aws:folder:::{name}", "BufferingHints": AT_ONCE}
    if processors:
        destination["ProcessingConfiguration"] = {"Enabled": True, "Processors": list(processors)}
    return destination | more


def processor(kind: str, **parameters: str) -> Json:
    return {"Type": kind, "Parameters": [{"ParameterName": n, "ParameterValue": v} for n, v in parameters.items()]}


def partitioned(prefix: str) -> Json:
    errors = "errors/!{firehose:error-output-type}/"
    return {"Prefix": prefix, "ErrorOutputPrefix": errors, "DynamicPartitioningConfiguration": {"Enabled": True}}


def search_index(name: str, url: str, **more: object) -> Json:
    destination = {"RoleARN": ROLE, "ClusterEndpoint": url, "IndexName": name, "BufferingHints": AT_ONCE}
    return destination | {"S3Configuration": folder(name)} | more


def table(name: str, url: str, columns: str = "", **more: object) -> Json:
    login = {"Username": PostgreSql.USER, "Password": PostgreSql.PASSWORD}
    copy = {"DataTableName": name.replace("-", "_"), "DataTableColumns": columns, "CopyOptions": "json 'auto'"}
    return {"RoleARN": ROLE, "ClusterJDBCURL": url, "CopyCommand": copy, "S3Configuration": folder(name)} | login | more


def endpoint(name: str, url: str, **more: object) -> Json:
    return {"EndpointConfiguration": {"Url": url}, "BufferingHints": AT_ONCE, "S3Configuration": folder(name)} | more


def numbered(count: int, start: int = 0) -> list[bytes]:
    return [json.dumps({"n": number}).encode() for number in range(start, start + count)]


def lines(objects: Mapping[str, bytes], under: str = "") -> list[bytes]:
    return [line for key, body in objects.items() if key.startswith(under) for line in body.splitlines()]


def errors(objects: Mapping[str, bytes], under: str) -> dict[bytes, Json]:
    """By their records' data, which must not repeat."""
    entries = [json.loads(line) for line in lines(objects, under)]
    by_data = {base64.b64decode(entry["rawData"]): entry for entry in entries}
    assert len(by_data) == len(entries)
    return by_data


def data_of(event: Json) -> list[bytes]:
    return [base64.b64decode(record["kinesis"]["data"]) for record in event["Records"]]
