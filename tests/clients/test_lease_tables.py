"""The part of DynamoDB and CloudWatch that the KCL uses, through boto3, and what is refused."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from botocore.exceptions import ClientError

from support import sdk


def create(dynamodb, name, **more):
    key = {"KeySchema": [{"AttributeName": "id", "KeyType": "HASH"}]}
    definitions = [{"AttributeName": "id", "AttributeType": "S"}]
    dynamodb.create_table(TableName=name, AttributeDefinitions=definitions, BillingMode="PAY_PER_REQUEST", **key | more)


def key(text):
    return {"id": {"S": text}}


def refusal(call, **parameters):
    with pytest.raises(ClientError) as refused:
        call(**parameters)
    return refused.value.response


@pytest.fixture
def dynamodb(cluster, name):
    client = sdk.client(cluster.url(), "dynamodb")
    create(client, name)
    return client


def test_an_item_of_every_type_comes_back_and_conditions_guard_it_in_both_styles(dynamodb, name):
    item = key("k") | {
        "n": {"N": "1"},
        "b": {"B": b"\xff"},
        "set": {"SS": ["a", "é"]},
        "map": {"M": {"list": {"L": [{"N": "0.5"}, {"NULL": True}, {"BOOL": False}]}}},
    }
    dynamodb.put_item(TableName=name, Item=item, Expected={"id": {"Exists": False}})
    assert dynamodb.get_item(TableName=name, Key=key("k"), ConsistentRead=True)["Item"] == item
    again = {"TableName": name, "Item": key("k"), "ReturnValuesOnConditionCheckFailure": "ALL_OLD"}
    refused = refusal(dynamodb.put_item, ConditionExpression="attribute_not_exists(id)", **again)
    assert (refused["Error"]["Code"], refused["Item"]) == ("ConditionalCheckFailedException", item)

    updates = {"n": {"Action": "ADD", "Value": {"N": "2"}}, "b": {"Action": "DELETE"}}
    update = {"TableName": name, "Key": key("k"), "Expected": {"n": {"Value": {"N": "1"}}}, "AttributeUpdates": updates}
    updated = dynamodb.update_item(ReturnValues="ALL_NEW", **update)["Attributes"]
    assert (updated["n"], "b" in updated) == ({"N": "3"}, False)
    assert sdk.error_of(dynamodb.update_item, **update) == "ConditionalCheckFailedException"
    dynamodb.delete_item(TableName=name, Key=key("k"), Expected={"n": {"Value": {"N": "3"}}})
    assert "Item" not in dynamodb.get_item(TableName=name, Key=key("k"))


def test_of_many_writers_through_all_gateways_exactly_one_wins_and_no_addition_is_lost(cluster, dynamodb, name):
    clients = [sdk.client(cluster.url(zone), "dynamodb", retries=True) for zone in "abc" * 3]

    def race(client):
        for _ in range(5):
            add = {"n": {"Action": "ADD", "Value": {"N": "1"}}}
            client.update_item(TableName=name, Key=key("counter"), AttributeUpdates=add)
        return sdk.error_of(client.put_item, TableName=name, Item=key("lock"), Expected={"id": {"Exists": False}})

    with ThreadPoolExecutor(len(clients)) as pool:
        assert list(pool.map(race, clients)).count(None) == 1
    assert dynamodb.get_item(TableName=name, Key=key("counter"))["Item"]["n"] == {"N": "45"}


def test_scans_and_queries_page_through_a_table_of_several_megabytes(dynamodb, name):
    ids = [f"{number:02}" for number in range(30)]
    for number, text in enumerate(ids):
        item = key(text) | {"owner": {"S": "ab"[number % 2]}, "pad": {"S": "x" * 100_000}}
        dynamodb.put_item(TableName=name, Item=item)
    schema = [{"AttributeName": "owner", "KeyType": "HASH"}, {"AttributeName": "id", "KeyType": "RANGE"}]
    index = {"IndexName": "by-owner", "KeySchema": schema, "Projection": {"ProjectionType": "KEYS_ONLY"}}
    described = dynamodb.update_table(TableName=name, GlobalSecondaryIndexUpdates=[{"Create": index}])
    assert described["TableDescription"]["ItemCount"] == 30

    def walk(operation, **parameters):
        return dynamodb.get_paginator(operation).paginate(TableName=name, **parameters).build_full_result()["Items"]

    assert [item["id"]["S"] for item in walk("scan")] == [item["id"]["S"] for item in walk("scan", Limit=7)] == ids
    assert sorted(item["id"]["S"] for n in range(3) for item in walk("scan", Segment=n, TotalSegments=3)) == ids
    owned = {"ExpressionAttributeNames": {"#o": "owner"}, "ExpressionAttributeValues": {":o": {"S": "b"}}}
    assert len(walk("scan", FilterExpression="#o = :o", **owned)) == 15
    found = walk("query", IndexName="by-owner", KeyConditionExpression="#o = :o", Limit=4, **owned)
    assert found == [key(text) | {"owner": {"S": "b"}} for text in ids[1::2]]

    assert sdk.error_of(create, dynamodb=dynamodb, name=name) == "ResourceInUseException"
    dynamodb.delete_table(TableName=name)
    assert sdk.error_of(dynamodb.describe_table, TableName=name) == "ResourceNotFoundException"
    create(dynamodb, name)
    assert walk("scan") == []


def test_the_rest_of_dynamodb_and_whatever_is_too_large_is_refused_by_name(dynamodb, name):
    def words(call, **parameters):
        return refusal(call, **parameters)["Error"]["Message"]

    assert "BatchGetItem" in words(dynamodb.batch_get_item, RequestItems={name: {"Keys": [key("k")]}})
    assert "ProjectionExpression" in words(dynamodb.scan, TableName=name, ProjectionExpression="id")
    assert "> :n" in words(dynamodb.put_item, TableName=name, Item=key("k"), ConditionExpression="n > :n")
    ranged = [{"AttributeName": "id", "KeyType": "HASH"}, {"AttributeName": "at", "KeyType": "RANGE"}]
    assert "range keys" in words(create, dynamodb=dynamodb, name="ranged", KeySchema=ranged)
    assert "limit is 131072" in words(dynamodb.put_item, TableName=name, Item=key("k") | {"x": {"S": "x" * 140_000}})
    assert dynamodb.scan(TableName=name)["Items"] == []


def test_a_table_needs_the_read_right_on_its_name_and_any_key_may_put_metrics(secured):
    own = secured.new_key("read:billing*")
    dynamodb, admin = sdk.signing_client(secured, own, "dynamodb"), sdk.signing_client(secured, None, "dynamodb")
    create(dynamodb, "billing-CoordinatorState")
    create(admin, "audit")
    assert dynamodb.list_tables()["TableNames"] == ["billing-CoordinatorState"]
    assert sdk.error_of(create, dynamodb=dynamodb, name="other") == "AccessDeniedException"
    for call in dynamodb.scan, dynamodb.describe_table, dynamodb.delete_table:
        assert sdk.error_of(call, TableName="audit") == "AccessDeniedException"
    assert sdk.error_of(dynamodb.put_item, TableName="audit", Item=key("k")) == "AccessDeniedException"
    forged = sdk.signing_client(secured, own._replace(secret="wrong"), "dynamodb")
    assert sdk.error_of(forged.list_tables) == "InvalidSignatureException"

    cloudwatch = sdk.signing_client(secured, own, "cloudwatch")
    for count in 1, 500:
        reply = cloudwatch.put_metric_data(Namespace="n", MetricData=[{"MetricName": "m" * 50, "Value": 1}] * count)
        assert reply["ResponseMetadata"]["HTTPStatusCode"] == 200
    assert "DescribeAlarms" in refusal(cloudwatch.describe_alarms)["Error"]["Message"]
