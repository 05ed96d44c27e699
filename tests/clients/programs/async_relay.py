"""Writes numbers with async-kinesis's producer while its consumer prints them: STREAM COUNT."""

import asyncio
import json
import os
import sys

from kinesis import Consumer, Producer


async def relay(stream: str, count: int) -> None:
    where = {"stream_name": stream, "endpoint_url": os.environ["AWS_ENDPOINT_URL"]}
    async with (
        Producer(**where, create_stream=True, create_stream_shards=3, buffer_time=0.05) as producer,
        Consumer(**where, sleep_time_no_records=0.2, shard_fetch_rate=3) as consumer,
    ):

        async def produce() -> None:
            for number in range(count):
                await producer.put({"number": number})
                await asyncio.sleep(0.01)
            await producer.flush()

        producing, seen = asyncio.create_task(produce()), set[int]()
        while len(seen) < count:
            async for item in consumer:
                seen.add(item["number"])
                print(json.dumps(item["number"]), flush=True)
        await producing


if __name__ == "__main__":
    asyncio.run(relay(sys.argv[1], int(sys.argv[2])))
