"""Plain HTTP and JSON from Python, with no SDK."""

import json
import time
from functools import partial
from typing import Any

from cluster import Aws, Cluster, encoded
from processes import wait_until

from .base import CODE, FUNCTION, Interface, batches, to_folder

MAPPINGS = "/2015-03-31/event-source-mappings"
JSON = {"RecordFormatType": "JSON"}


def arn(stream: str) -> str:
    return f"arn:aws:kinesis:us-east-1:000000000000:stream/{stream}"


class AwsApi(Interface):
    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster)
        self.aws = Aws()
        self.kinesis = self.aws.call
        self.firehose = partial(self.aws.call_service, "Firehose_20150804")
        self.analytics = partial(self.aws.call_service, "KinesisAnalytics_20150814")
        self.cloudwatch = partial(self.aws.call_service, "GraniteServiceVersion20100801")

    def count_pages(self, call: Any, operation: str, member: str, **request: object) -> int:
        page = call(operation, **request)
        count = len(page[member])
        while token := page.get("NextToken"):
            page = call(operation, NextToken=token)
            count += len(page[member])
        return count

    def create_stream(self, name: str, shards: int) -> None:
        self.kinesis("CreateStream", StreamName=name, ShardCount=shards, StreamModeDetails={"StreamMode": "ON_DEMAND"})

    def resize(self, stream: str, shards: int) -> None:
        self.kinesis("UpdateStreamMode", StreamARN=arn(stream), StreamModeDetails={"StreamMode": "PROVISIONED"})
        self.kinesis("UpdateShardCount", StreamName=stream, TargetShardCount=shards, ScalingType="UNIFORM_SCALING")
        summary = partial(self.kinesis, "DescribeStreamSummary", StreamName=stream)
        wait_until("the resize", lambda: summary()["StreamDescriptionSummary"]["StreamStatus"] == "ACTIVE", 0.01)

    def list_shards(self, stream: str) -> int:
        only_open = {"Type": "AT_LATEST"}
        return self.count_pages(self.kinesis, "ListShards", "Shards", StreamName=stream, ShardFilter=only_open)

    def list_streams(self) -> int:
        return self.count_pages(self.kinesis, "ListStreams", "StreamNames")

    def delete_stream(self, name: str) -> None:
        self.kinesis("DeleteStream", StreamName=name)

    def put(self, stream: str, lines: list[bytes]) -> None:
        for batch in batches(lines):
            records = [{"PartitionKey": f"{at}", "Data": encoded(line)} for at, line in enumerate(batch)]
            self.kinesis("PutRecords", StreamName=stream, Records=records)

    def get(self, stream: str) -> int:
        position = {"StreamName": stream, "ShardId": "shardId-000000000000", "ShardIteratorType": "TRIM_HORIZON"}
        iterator, count = self.kinesis("GetShardIterator", **position)["ShardIterator"], 0
        while (page := self.kinesis("GetRecords", ShardIterator=iterator))["Records"]:
            iterator, count = page["NextShardIterator"], count + len(page["Records"])
        return count

    def create_delivery(self, name: str) -> None:
        self.firehose("CreateDeliveryStream", DeliveryStreamName=name, **to_folder(name))

    def put_directly(self, delivery: str, lines: list[bytes]) -> None:
        for batch in batches(lines):
            self.firehose(
                "PutRecordBatch", DeliveryStreamName=delivery, Records=[{"Data": encoded(it)} for it in batch]
            )

    def list_deliveries(self) -> int:
        return len(self.firehose("ListDeliveryStreams", Limit=1000)["DeliveryStreamNames"])

    def create_trigger(self, stream: str) -> None:
        mapping = {"EventSourceArn": arn(stream), "FunctionName": FUNCTION, "StartingPosition": "LATEST"}
        self.aws.exchange("POST", MAPPINGS, mapping)

    def list_triggers(self) -> int:
        return len(json.loads(self.aws.exchange("GET", MAPPINGS))["EventSourceMappings"])

    def create_application(self, name: str, source: str, sink: str) -> None:
        schema = {"RecordFormat": JSON, "RecordColumns": [{"Name": "n", "Mapping": "$.n", "SqlType": "INTEGER"}]}
        self.analytics(
            "CreateApplication",
            ApplicationName=name,
            ApplicationCode=CODE,
            Inputs=[
                {"NamePrefix": "source", "KinesisStreamsInput": {"ResourceARN": arn(source)}, "InputSchema": schema}
            ],
            Outputs=[{"Name": "sink", "DestinationSchema": JSON, "KinesisStreamsOutput": {"ResourceARN": arn(sink)}}],
        )

    def list_applications(self) -> int:
        return len(self.analytics("ListApplications", Limit=50)["ApplicationSummaries"])

    def list_metrics(self) -> int:
        return self.count_pages(self.cloudwatch, "ListMetrics", "Metrics")

    def read_metrics(self, streams: list[str]) -> int:
        def query(stream: str) -> object:
            dimensions = [{"Name": "StreamName", "Value": stream}]
            metric = {"Namespace": "AWS/Kinesis", "MetricName": "IncomingBytes", "Dimensions": dimensions}
            return {"Id": stream, "MetricStat": {"Metric": metric, "Period": 60, "Stat": "Sum"}}

        span = {"StartTime": time.time() - 3600, "EndTime": time.time()}
        reply = self.cloudwatch("GetMetricData", MetricDataQueries=list(map(query, streams)), **span)
        return sum(bool(result["Values"]) for result in reply["MetricDataResults"])

    def scrape(self) -> int:
        return self.aws.exchange("GET", "/metrics").count(b"\ntristream_")
