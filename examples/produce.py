"""Stores a hundred orders, each exactly once: python produce.py HOST:PORT STREAM. docs/api.md generates the client."""

import sys
import time

import grpc
from tristream.v1 import tristream_pb2 as pb
from tristream.v1.tristream_pb2_grpc import TristreamStub

PASSING = (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.DEADLINE_EXCEEDED, grpc.StatusCode.RESOURCE_EXHAUSTED)


def store(api: TristreamStub, request: pb.PutRecordsRequest) -> None:
    """The same request under the same stamp stores only what is still missing, so it is safe to repeat."""
    for _ in range(30):
        try:
            if api.PutRecords(request, timeout=15).failed == 0:
                return
        except grpc.RpcError as error:
            if error.code() not in PASSING:
                raise
        time.sleep(1)
    sys.exit("gave up: some records may not be stored")


address, stream = sys.argv[1:]
with grpc.insecure_channel(address) as channel:
    api = TristreamStub(channel)
    producer = api.NewProducer(pb.NewProducerRequest()).producer_id
    orders = [pb.Record(partition_key=f"customer-{n % 7}", data=f"order {n}".encode()) for n in range(100)]
    for counter, first in enumerate(range(0, len(orders), 25)):
        stamp = pb.ProducerStamp(id=producer, counter=counter)
        store(api, pb.PutRecordsRequest(stream=stream, records=orders[first : first + 25], producer=stamp))
