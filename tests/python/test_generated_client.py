"""Drives a real cluster with a client that is generated from proto/, and nothing else."""

import hashlib
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
import unittest
from pathlib import Path

import grpc

ROOT = Path(__file__).resolve().parents[2]
BINARY = os.environ.get("TRISTREAM_BINARY", ROOT / "target/debug/tristream")
CHANNEL_OPTIONS = [("grpc.max_receive_message_length", 16 << 20), ("grpc.enable_http_proxy", 0)]
TIMEOUT = 90


def generate(folder):
    outputs = [f"--python_out={folder}", f"--grpc_python_out={folder}"]
    protoc = [sys.executable, "-m", "grpc_tools.protoc", "-Iproto", *outputs, "tristream/v1/tristream.proto"]
    subprocess.run(protoc, cwd=ROOT, check=True)
    sys.path.insert(0, folder)
    from tristream.v1 import tristream_pb2, tristream_pb2_grpc

    return tristream_pb2, tristream_pb2_grpc


def setUpModule():
    global pb, gateways, addresses, folder
    folder = unittest.enterModuleContext(tempfile.TemporaryDirectory())
    pb, stubs = generate(folder)
    command = [BINARY, "up", "--data-dir", f"{folder}/data", "--listen", "127.0.0.1:0"]
    cluster = unittest.enterModuleContext(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
    unittest.addModuleCleanup(cluster.terminate)
    line = next(line for line in cluster.stdout if "TRISTREAM_ENDPOINT=" in line)
    addresses = re.findall(r"127\.0\.0\.1:\d+", line)
    channels = [grpc.insecure_channel(address, CHANNEL_OPTIONS) for address in addresses]
    gateways = [stubs.TristreamStub(unittest.enterModuleContext(channel)) for channel in channels]


def create(name, **settings):
    return gateways[0].CreateStream(pb.CreateStreamRequest(name=name, **settings), timeout=TIMEOUT)


def read_all(name):
    responses = gateways[2].Subscribe(pb.SubscribeRequest(stream=name, stop_at_tip=True), timeout=TIMEOUT)
    return [record for response in responses for record in response.page.records]


class GeneratedClient(unittest.TestCase):
    def test_a_record_lands_in_the_shard_of_its_md5_and_reads_back(self):
        self.assertEqual(create("routed").open_shards, 4)
        shards = gateways[1].ListShards(pb.ListShardsRequest(stream="routed"), timeout=TIMEOUT).shards
        for key in ["a", "b", "zoë", "鍵"]:
            record = pb.Record(partition_key=key, data=bytes(range(256)))
            result = gateways[1].PutRecord(pb.PutRecordRequest(stream="routed", record=record), timeout=TIMEOUT)
            hashed = int(hashlib.md5(key.encode()).hexdigest(), 16)
            (owner,) = [shard for shard in shards if int(shard.first_hash_key) <= hashed <= int(shard.last_hash_key)]
            self.assertEqual(result.shard_id, owner.id)

            start = pb.Start(at_sequence_number=result.sequence_number)
            page = gateways[2].Read(pb.ReadRequest(stream="routed", shard_id=owner.id, start=start), timeout=TIMEOUT)
            self.assertEqual([(stored.partition_key, stored.data) for stored in page.records], [(key, record.data)])

    def test_a_repeated_put_is_stored_once_whichever_gateway_takes_it(self):
        create("once")
        producer = gateways[0].NewProducer(pb.NewProducerRequest(), timeout=TIMEOUT).producer_id
        request = pb.PutRecordsRequest(
            stream="once",
            records=[pb.Record(partition_key=str(number), data=b"x") for number in range(20)],
            producer=pb.ProducerStamp(id=producer, counter=1),
        )
        first, *repeats = [gateway.PutRecords(request, timeout=TIMEOUT) for gateway in gateways]
        self.assertEqual(repeats, [first, first])
        self.assertCountEqual(
            [record.sequence_number for record in read_all("once")],
            [result.sequence_number for result in first.results],
        )

    def test_streamed_puts_keep_their_order_through_a_split(self):
        create("ordered", shards=1, mode=pb.ON_DEMAND)
        lines = [b"%d" % number for number in range(200)]

        def requests():
            for number, line in enumerate(lines):
                if number == 100:
                    split = pb.SplitShardRequest(stream="ordered", shard_id="shardId-000000000000")
                    gateways[1].SplitShard(split, timeout=TIMEOUT)
                yield pb.PutRecordsRequest(stream="ordered", records=[pb.Record(partition_key="k", data=line)])

        responses = list(gateways[0].PutStream(requests(), timeout=TIMEOUT))
        self.assertEqual([response.failed for response in responses], [0] * 200)
        self.assertEqual([record.data for record in read_all("ordered")], lines)

    def test_a_large_record_passes(self):
        create("large", max_record_bytes=10 << 20)
        record = pb.Record(partition_key="k", data=os.urandom((10 << 20) - 1))
        gateways[0].PutRecord(pb.PutRecordRequest(stream="large", record=record), timeout=TIMEOUT)
        self.assertTrue([stored.data for stored in read_all("large")] == [record.data])

    def test_an_error_has_a_standard_code_and_trailers(self):
        with self.assertRaises(grpc.RpcError) as raised:
            gateways[0].DescribeStream(pb.DescribeStreamRequest(name="absent"), timeout=TIMEOUT)
        self.assertEqual(raised.exception.code(), grpc.StatusCode.NOT_FOUND)
        self.assertEqual(dict(raised.exception.trailing_metadata())["tristream-error"], "NOT_FOUND")

        create("slow", shards=1, limit_scale=0.01)
        request = pb.PutRecordRequest(stream="slow", record=pb.Record(partition_key="k", data=bytes(1_000_000)))
        gateways[0].PutRecord(request, timeout=TIMEOUT)
        with self.assertRaises(grpc.RpcError) as raised:
            gateways[1].PutRecord(request, timeout=TIMEOUT)
        self.assertEqual(raised.exception.code(), grpc.StatusCode.RESOURCE_EXHAUSTED)
        self.assertGreater(int(dict(raised.exception.trailing_metadata())["tristream-retry-after-ms"]), 0)


class Examples(unittest.TestCase):
    def check(self, stream, produce, consume):
        """A member gets both rounds of orders across a split, and leaves nothing unchecked behind."""
        create(stream, shards=2)
        environment = {"PYTHONPATH": folder, "PYTHONDONTWRITEBYTECODE": "1"}
        command = ["timeout", str(TIMEOUT), *consume, addresses[1], stream, "g"]
        with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as member:
            for shard in "01":
                subprocess.run([*produce, addresses[0], stream], env=environment, check=True, timeout=TIMEOUT)
                gateways[0].SplitShard(pb.SplitShardRequest(stream=stream, shard_id=shard), timeout=TIMEOUT)
            lines = [member.stdout.readline() for _ in range(200)]
            while any(shard.lag_ms for shard in self.shards(stream)) and member.poll() is None:
                time.sleep(0.1)
            member.send_signal(signal.SIGINT)
            self.assertEqual((member.stdout.read(), member.wait()), ("", 0))
        self.assertCountEqual(lines, [f"order {number}\n" for number in range(100)] * 2)
        self.assertEqual({(shard.owner, shard.lag_ms) for shard in self.shards(stream)}, {("", 0)})

    def shards(self, stream):
        return gateways[0].DescribeGroup(pb.DescribeGroupRequest(stream=stream, group="g"), timeout=TIMEOUT).shards

    def test_the_python_examples(self):
        self.check("python", *([sys.executable, ROOT / f"examples/{name}.py"] for name in ("produce", "consume")))

    def test_the_rust_examples(self):
        self.check("rust", *([Path(BINARY).parent / "examples" / name] for name in ("produce", "consume")))


if __name__ == "__main__":
    unittest.main()
