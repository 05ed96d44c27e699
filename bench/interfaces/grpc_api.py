"""Python's client, generated from proto/."""

import json
import sys
from functools import cache
from importlib import import_module
from pathlib import Path
from queue import SimpleQueue
from typing import Any

from cluster import ADDRESSES, Cluster
from processes import OUTPUT, run

from .base import CODE, FUNCTION, Interface, batches, to_folder

PROTO = Path(__file__).parents[2] / "proto"
FILES = ["tristream", "pipelines", "applications"]
DELIVERY, TRIGGER = "PIPELINE_KIND_DELIVERY_STREAM", "PIPELINE_KIND_TRIGGER"


@cache
def generated(name: str) -> Any:
    return import_module(f"tristream.v1.{name}")


@cache
def generate() -> None:
    outputs = [f"--python_out={OUTPUT}", f"--grpc_python_out={OUTPUT}"]
    run(Path(sys.executable), "-m grpc_tools.protoc -I", PROTO, *outputs, *(f"tristream/v1/{it}.proto" for it in FILES))
    sys.path.append(str(OUTPUT))


class GrpcApi(Interface):
    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster)
        generate()
        options = [("grpc.max_receive_message_length", 16 << 20), ("grpc.enable_http_proxy", 0)]
        channel = import_module("grpc").insecure_channel(
            ADDRESSES[0], [*options, ("grpc.use_local_subchannel_pool", 1)]
        )
        self.pb, self.pipelines_pb, self.applications_pb = (generated(f"{it}_pb2") for it in FILES)
        stubs = (getattr(generated(f"{it}_pb2_grpc"), f"{it.title()}Stub")(channel) for it in FILES)
        self.streams, self.pipelines, self.applications = stubs
        self.list_streams()

    def requests(self, stream: str, lines: list[bytes]) -> Any:
        for batch in batches(lines):
            request = self.pb.PutRecordsRequest(stream=stream)
            for at, line in enumerate(batch):
                request.records.add(partition_key=f"{at}", data=line)
            yield request

    def create_stream(self, name: str, shards: int) -> None:
        self.streams.CreateStream(self.pb.CreateStreamRequest(name=name, shards=shards, mode="ON_DEMAND"))

    def resize(self, stream: str, shards: int) -> None:
        self.streams.SetShardCount(self.pb.SetShardCountRequest(stream=stream, shards=shards))

    def list_shards(self, stream: str) -> int:
        return len(self.streams.ListShards(self.pb.ListShardsRequest(stream=stream, open_only=True)).shards)

    def list_streams(self) -> int:
        return len(self.streams.ListStreams(self.pb.ListStreamsRequest()).streams)

    def delete_stream(self, name: str) -> None:
        self.streams.DeleteStream(self.pb.DeleteStreamRequest(name=name))

    def put(self, stream: str, lines: list[bytes]) -> None:
        for _ in self.streams.PutStream(self.requests(stream, lines)):
            pass

    def get(self, stream: str) -> int:
        replies = self.streams.Subscribe(self.pb.SubscribeRequest(stream=stream, stop_at_tip=True))
        return sum(len(reply.page.records) for reply in replies)

    def get_in_group(self, stream: str, group: str) -> int:
        messages, count = SimpleQueue[Any](), 0
        messages.put(self.pb.ConsumeRequest(join=self.pb.Join(stream=stream, group=group, stop_at_tip=True)))
        for reply in self.streams.Consume(iter(messages.get, None)):
            count += len(reply.page.records)
            if reply.HasField("at_tip"):
                messages.put(None)
        return count

    def describe_group(self, stream: str, group: str) -> int:
        return len(self.streams.DescribeGroup(self.pb.DescribeGroupRequest(stream=stream, group=group)).shards)

    def reset_group(self, stream: str, group: str) -> None:
        self.streams.ResetGroup(self.pb.ResetGroupRequest(stream=stream, group=group, start={"latest": True}))

    def create_pipeline(self, kind: str, name: str, settings: object) -> None:
        request = self.pipelines_pb.CreatePipelineRequest(kind=kind, name=name, settings=json.dumps(settings))
        self.pipelines.CreatePipeline(request)

    def list_pipelines(self, kind: str) -> int:
        return len(self.pipelines.ListPipelines(self.pipelines_pb.ListPipelinesRequest(kind=kind)).pipelines)

    def create_delivery(self, name: str) -> None:
        self.create_pipeline(DELIVERY, name, to_folder(name))

    def put_directly(self, delivery: str, lines: list[bytes]) -> None:
        for request in self.requests(delivery, lines):
            self.pipelines.PutDeliveryRecords(request)

    def list_deliveries(self) -> int:
        return self.list_pipelines(DELIVERY)

    def create_trigger(self, stream: str) -> None:
        self.create_pipeline(
            TRIGGER, "", {"EventSourceArn": stream, "FunctionName": FUNCTION, "StartingPosition": "LATEST"}
        )

    def list_triggers(self) -> int:
        return self.list_pipelines(TRIGGER)

    def create_application(self, name: str, source: str, sink: str) -> None:
        layout = {"format": "Text", "columns": []}
        spec = {
            "name": name,
            "description": "",
            "code": CODE,
            "references": [],
            "lateness_ms": 0,
            "idle_ms": 0,
            "tags": {},
        }
        spec["input"] = {"name": "source_001", "stream": source, "layout": layout}
        spec["outputs"] = [{"name": "sink", "stream": sink, "csv": False}]
        self.applications.CreateApplication(self.applications_pb.CreateApplicationRequest(spec_json=json.dumps(spec)))

    def list_applications(self) -> int:
        return len(self.applications.ListApplications(self.applications_pb.ListApplicationsRequest()).applications)

    def usage(self) -> int:
        return len(self.streams.GetUsage(self.pb.GetUsageRequest()).streams)
