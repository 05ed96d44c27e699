"""Splits, merges and the shard listings that consumers follow them by."""

import time
from datetime import UTC, datetime

from support import sdk
from support.sdk import TOP_HASH_KEY, data_of, error_of, iterator, put, shard_id

HALF = 2**127
INVALID = "InvalidArgumentException"


def split(kinesis, stream, shard, at):
    kinesis.split_shard(StreamName=stream, ShardToSplit=shard_id(shard), NewStartingHashKey=str(at))
    sdk.await_active(kinesis, stream)


def merge(kinesis, stream, shard, adjacent):
    kinesis.merge_shards(StreamName=stream, ShardToMerge=shard_id(shard), AdjacentShardToMerge=shard_id(adjacent))
    sdk.await_active(kinesis, stream)


def hash_range(first, last):
    return {"StartingHashKey": str(first), "EndingHashKey": str(last)}


def test_a_parent_ends_with_its_children_in_the_same_reply(kinesis, provisioned):
    put(kinesis, provisioned, b"A")
    from_before = iterator(kinesis, provisioned)
    split(kinesis, provisioned, 0, HALF)
    put(kinesis, provisioned, b"B")
    children = [
        {"ShardId": shard_id(1), "ParentShards": [shard_id(0)], "HashKeyRange": hash_range(0, HALF - 1)},
        {"ShardId": shard_id(2), "ParentShards": [shard_id(0)], "HashKeyRange": hash_range(HALF, TOP_HASH_KEY)},
    ]
    end = kinesis.list_shards(StreamName=provisioned)["Shards"][0]["SequenceNumberRange"]["EndingSequenceNumber"]
    after_end = iterator(kinesis, provisioned, kind="AFTER_SEQUENCE_NUMBER", StartingSequenceNumber=end)
    # The KCL finds children with one read from LATEST.
    for position, data in [(from_before, [b"A"]), (iterator(kinesis, provisioned, kind="LATEST"), []), (after_end, [])]:
        page = kinesis.get_records(ShardIterator=position)
        assert (data_of(page), page["ChildShards"], page.get("NextShardIterator")) == (data, children, None)


def test_a_key_read_by_lineage_keeps_its_order_through_a_merge_and_a_split(kinesis, name):
    kinesis.create_stream(StreamName=name, ShardCount=2)
    numbers = [put(kinesis, name, b"1")["SequenceNumber"]]
    merge(kinesis, name, 1, 0)
    numbers.append(put(kinesis, name, b"2")["SequenceNumber"])
    split(kinesis, name, 2, HALF)
    numbers.append(put(kinesis, name, b"3")["SequenceNumber"])
    merged = kinesis.list_shards(StreamName=name)["Shards"][2]
    assert (merged["ParentShardId"], merged["AdjacentParentShardId"]) == (shard_id(1), shard_id(0))

    ready, ended, read = [shard_id(0), shard_id(1)], set(), []
    while ready:
        shard = ready.pop()
        page = kinesis.get_records(ShardIterator=iterator(kinesis, name, int(shard[-12:])))
        read += data_of(page)
        ended.add(shard)
        ready += [child["ShardId"] for child in page.get("ChildShards", []) if ended >= set(child["ParentShards"])]
    assert read == [b"1", b"2", b"3"] and numbers == sorted(numbers)


def test_each_filter_lists_the_shards_of_its_time_also_by_token_alone(kinesis, provisioned):
    split(kinesis, provisioned, 0, HALF)
    time.sleep(1.01)  # boto3 may send whole seconds.
    between = datetime.now(UTC)
    split(kinesis, provisioned, 1, 1000)
    long_ago = datetime(2001, 1, 1, tzinfo=UTC)
    for shard_filter, expected in [
        ({"Type": "FROM_TRIM_HORIZON"}, [0, 1, 2, 3, 4]),
        ({"Type": "AT_TRIM_HORIZON"}, [0]),
        ({"Type": "AT_LATEST"}, [2, 3, 4]),
        ({"Type": "AT_TIMESTAMP", "Timestamp": between}, [1, 2]),
        ({"Type": "AT_TIMESTAMP", "Timestamp": long_ago}, [0]),
        ({"Type": "FROM_TIMESTAMP", "Timestamp": between}, [1, 2, 3, 4]),
        ({"Type": "AFTER_SHARD_ID", "ShardId": shard_id(2)}, [3, 4]),
    ]:
        page = kinesis.list_shards(StreamName=provisioned, ShardFilter=shard_filter, MaxResults=1)
        shards = page["Shards"]
        while "NextToken" in page:
            page = kinesis.list_shards(NextToken=page["NextToken"], MaxResults=1)
            shards += page["Shards"]
        assert [shard["ShardId"] for shard in shards] == [shard_id(number) for number in expected], shard_filter
    listed = kinesis.list_shards(StreamName=provisioned, ExclusiveStartShardId=shard_id(0))["Shards"]
    assert ["EndingSequenceNumber" in shard["SequenceNumberRange"] for shard in listed] == [True, False, False, False]
    assert error_of(kinesis.list_shards, StreamName=provisioned, ShardFilter={"Type": "AT_TIMESTAMP"}) == INVALID


def test_the_shards_at_the_horizon_cover_every_key_once_their_parent_has_expired(cluster, kinesis, name):
    cluster.command("stream", "create", name, "--shards", "1", "--retention", "1s")
    split(kinesis, name, 0, HALF)
    time.sleep(1.1)
    for kind in ("AT_TRIM_HORIZON", "FROM_TRIM_HORIZON"):
        shards = kinesis.list_shards(StreamName=name, ShardFilter={"Type": kind})["Shards"]
        assert [shard["ShardId"] for shard in shards] == [shard_id(1), shard_id(2)]


def test_a_new_shard_count_ends_in_even_shards(kinesis, name):
    kinesis.create_stream(StreamName=name, ShardCount=2)
    reply = kinesis.update_shard_count(StreamName=name, TargetShardCount=5, ScalingType="UNIFORM_SCALING")
    assert (reply["CurrentShardCount"], reply["TargetShardCount"]) == (2, 5)
    sdk.await_active(kinesis, name)
    shards = kinesis.list_shards(StreamName=name, ShardFilter={"Type": "AT_LATEST"})["Shards"]
    starts = sorted(int(shard["HashKeyRange"]["StartingHashKey"]) for shard in shards)
    assert starts == [number * (2**128 // 5) for number in range(5)]


def test_resharding_that_cannot_be_done_is_refused(kinesis, name):
    kinesis.create_stream(StreamName=name, ShardCount=3)
    on = {"kinesis": kinesis, "stream": name}
    assert error_of(merge, **on, shard=0, adjacent=2) == INVALID
    assert error_of(split, **on, shard=0, at=HALF) == INVALID
    assert error_of(split, **on, shard=9, at=5) == "ResourceNotFoundException"
    split(kinesis, name, 0, 5)
    assert error_of(split, **on, shard=0, at=9) == INVALID
    kinesis.update_stream_mode(StreamARN=sdk.arn(name), StreamModeDetails={"StreamMode": "ON_DEMAND"})
    count = {"StreamName": name, "TargetShardCount": 2, "ScalingType": "UNIFORM_SCALING"}
    assert (
        error_of(split, **on, shard=1, at=HALF)
        == error_of(kinesis.update_shard_count, **count)
        == "ValidationException"
    )
