"""Prints a stream as a member of a group, until Ctrl-C: python consume.py HOST:PORT STREAM GROUP."""

import queue
import signal
import sys

import grpc
from tristream.v1 import tristream_pb2 as pb
from tristream.v1.tristream_pb2_grpc import TristreamStub

address, stream, group = sys.argv[1:]
requests: queue.SimpleQueue[pb.ConsumeRequest | None] = queue.SimpleQueue()
requests.put(pb.ConsumeRequest(join=pb.Join(stream=stream, group=group)))
# Closing our side leaves the group, once the checkpoints before it are stored.
signal.signal(signal.SIGINT, lambda *_: requests.put(None))
epochs: dict[str, int] = {}


def checkpoint(shard: str, position: str, release: bool) -> None:
    mark = pb.Checkpoint(shard_id=shard, epoch=epochs[shard], sequence_number=position, release=release)
    requests.put(pb.ConsumeRequest(checkpoint=mark))


with grpc.insecure_channel(address, [("grpc.max_receive_message_length", 16 << 20)]) as channel:
    for response in TristreamStub(channel).Consume(iter(requests.get, None)):
        match response.WhichOneof("event"):
            case "assigned":
                epochs[response.assigned.shard_id] = response.assigned.epoch
            case "page" if response.page.records or response.page.shard_ended:
                for record in response.page.records:
                    print(record.data.decode(errors="backslashreplace"), flush=True)
                checkpoint(response.page.shard_id, response.page.continuation, release=response.page.shard_ended)
            case "revoked":
                # Every page so far has its checkpoint already.
                checkpoint(response.revoked.shard_id, "", release=True)
            case "checkpointed" if response.checkpointed.HasField("error"):
                print(response.checkpointed.error.message, file=sys.stderr)
            case _:
                requests.put(pb.ConsumeRequest(heartbeat=pb.Heartbeat()))
