"""boto3, and the steps that many tests take with it."""

import json
from collections.abc import Callable
from typing import Any

import boto3
from botocore.config import Config
from botocore.exceptions import ClientError

from .cluster import Cluster, Key, eventually

Json = dict[str, Any]
ACCOUNT = "000000000000"
TOP_HASH_KEY = 2**128 - 1


def client(url: str, service: str = "kinesis", region: str = "us-east-1", retries: bool = False) -> Any:
    """Without `retries`, a test sees every error; with them, boto3 has its defaults."""
    config = Config() if retries else Config(retries={"total_max_attempts": 1})
    return boto3.client(service, endpoint_url=url, region_name=region, config=config)


def signing_client(cluster: Cluster, key: Key | None = None, service: str = "kinesis", zone: str = "a") -> Any:
    """For a secured cluster; by default with its admin key."""
    key_id, secret = key or cluster.admin_key
    keys = {"aws_access_key_id": key_id, "aws_secret_access_key": secret}
    config = Config(retries={"total_max_attempts": 1})
    return boto3.client(service, endpoint_url=cluster.url(zone), verify=cluster.ca_file, config=config, **keys)


def arn(stream: str) -> str:
    return f"arn:aws:kinesis:us-east-1:{ACCOUNT}:stream/{stream}"


def policy(effect: str, key_id: str, action: str, resource: str, **more: object) -> str:
    principal = {"AWS": f"arn:aws:iam::{ACCOUNT}:user/{key_id}"}
    statement = {"Effect": effect, "Principal": principal, "Action": action, "Resource": resource, **more}
    return json.dumps({"Version": "2012-10-17", "Statement": [statement]})


def shard_id(number: int) -> str:
    return f"shardId-{number:012}"


def error_of(call: Callable[..., object], **parameters: object) -> str | None:
    try:
        call(**parameters)
    except ClientError as error:
        return str(error.response["Error"]["Code"])
    return None


def summary(kinesis: Any, stream: str) -> Json:
    return dict(kinesis.describe_stream_summary(StreamName=stream)["StreamDescriptionSummary"])


def await_active(kinesis: Any, stream: str) -> None:
    eventually(lambda: summary(kinesis, stream)["StreamStatus"] == "ACTIVE")


def create_unthrottled(kinesis: Any, stream: str, shards: int) -> None:
    kinesis.create_stream(StreamName=stream, ShardCount=shards, StreamModeDetails={"StreamMode": "ON_DEMAND"})


def put(kinesis: Any, stream: str, data: bytes, key: str = "key") -> Json:
    return dict(kinesis.put_record(StreamName=stream, PartitionKey=key, Data=data))


def iterator(kinesis: Any, stream: str, shard: int = 0, kind: str = "TRIM_HORIZON", **more: object) -> str:
    reply = kinesis.get_shard_iterator(StreamName=stream, ShardId=shard_id(shard), ShardIteratorType=kind, **more)
    return str(reply["ShardIterator"])


def data_of(page: Json) -> list[bytes]:
    return [record["Data"] for record in page["Records"]]


def read_all(kinesis: Any, stream: str) -> list[Json]:
    """Every record, shard by shard, so parents come before their children."""
    records: list[Json] = []
    for shard in kinesis.list_shards(StreamName=stream)["Shards"]:
        position = iterator(kinesis, stream, int(shard["ShardId"].removeprefix("shardId-")))
        while position:
            page = kinesis.get_records(ShardIterator=position)
            records += page["Records"]
            position = page.get("NextShardIterator") if page["MillisBehindLatest"] else ""
    return records


def register(kinesis: Any, stream: str, name: str = "reader") -> str:
    return str(kinesis.register_stream_consumer(StreamARN=arn(stream), ConsumerName=name)["Consumer"]["ConsumerARN"])


def subscribe(kinesis: Any, consumer: str, shard: int = 0, kind: str = "TRIM_HORIZON", **more: object) -> Any:
    """The subscription's events. Closing the generator ends it."""
    position = {"Type": kind, **more}
    reply = kinesis.subscribe_to_shard(ConsumerARN=consumer, ShardId=shard_id(shard), StartingPosition=position)

    def events() -> Any:
        try:
            yield from (event["SubscribeToShardEvent"] for event in reply["EventStream"])
        finally:
            reply["EventStream"].close()

    return events()
