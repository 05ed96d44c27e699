"""Writes and reads an encrypted stream with boto3 until standard input ends, then checks every record.

Like the gRPC checker, it prints "flowing" at the start and after each line of input, once a new record has been read.
"""

import itertools
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

STREAM = "aws-workload"
PATIENCE_SECONDS = 90
CONFIG = Config(connect_timeout=2, read_timeout=3, retries={"total_max_attempts": 1})
ZONES = [boto3.client("kinesis", endpoint_url=f"https://zone-{zone}:4567", config=CONFIG) for zone in "abc"]
# A record is its sequence number and its data, which counts up. No number is sent twice.
Record = tuple[int, int]

stopping = threading.Event()
sent: list[int] = []
acknowledged: list[Record] = []
seen: list[Record] = []


def attempt(zone: Any, operation: str, **request: object) -> Any:
    """None if the zone could not serve. Any other refusal is a broken promise."""
    try:
        return getattr(zone, operation)(**request)
    except BotoCoreError:
        return None
    except ClientError as error:
        if error.response["ResponseMetadata"]["HTTPStatusCode"] < 500:
            raise
        return None


def oldest(zone: Any) -> str:
    start = {"ShardId": "shardId-000000000000", "ShardIteratorType": "TRIM_HORIZON"}
    return str(zone.get_shard_iterator(StreamName=STREAM, **start)["ShardIterator"])


def records_of(page: Any) -> list[Record]:
    return [(int(record["SequenceNumber"]), int(record["Data"])) for record in page["Records"]]


def write() -> None:
    for number, zone in enumerate(itertools.cycle(ZONES)):
        if stopping.wait(0.05):
            return
        sent.append(number)
        if reply := attempt(zone, "put_record", StreamName=STREAM, PartitionKey="k", Data=str(number)):
            acknowledged.append((int(reply["SequenceNumber"]), number))


def read(position: str) -> None:
    for zone in itertools.cycle(ZONES):
        if stopping.wait(0.1):
            return
        due = acknowledged[-1:]
        if page := attempt(zone, "get_records", ShardIterator=position):
            seen.extend(records_of(page))
            position = page["NextShardIterator"]
            assert page["MillisBehindLatest"] or seen[-1:] >= due, f"a reader at the tip has missed {due}"


def read_all(zone: Any) -> list[Record]:
    records: list[Record] = []
    position = oldest(zone)
    while (page := zone.get_records(ShardIterator=position))["Records"]:
        records += records_of(page)
        position = page["NextShardIterator"]
    return records


ZONES[0].create_stream(StreamName=STREAM, ShardCount=1, StreamModeDetails={"StreamMode": "ON_DEMAND"})
ZONES[0].start_stream_encryption(StreamName=STREAM, EncryptionType="KMS", KeyId="alias/aws/kinesis")
with ThreadPoolExecutor() as pool:
    tasks = pool.submit(write), pool.submit(read, oldest(ZONES[0]))
    try:
        for fault in itertools.chain(["the start"], sys.stdin):
            first_new, deadline = len(sent), time.monotonic() + PATIENCE_SECONDS
            while not (seen and seen[-1][1] >= first_new):
                assert time.monotonic() < deadline and not any(task.done() for task in tasks), f"stuck after {fault}"
                time.sleep(0.05)
            print("flowing", flush=True)
    finally:
        stopping.set()
        for task in tasks:
            task.result()

stored, *others = map(read_all, ZONES)
numbers = [number for _, number in stored]
assert others == [stored, stored], "the zones differ"
assert acknowledged == sorted(acknowledged) and stored == sorted(stored), "out of order"
assert set(acknowledged) <= set(stored), "an acknowledged record is lost"
assert len(set(numbers)) == len(numbers) and set(numbers) <= set(sent), "a record is doubled or was never sent"
assert seen == stored[: len(seen)], "the reader skipped or repeated a record"
print(f"passed: {len(sent)} AWS puts, {len(acknowledged)} acknowledged, {len(stored)} stored, {len(seen)} read live")
