"""async-kinesis, an asyncio producer and consumer."""

import os

from support.program import PROGRAMS, reports


def test_its_consumer_gets_each_record_of_its_producer_once_while_a_zone_dies(own_cluster):
    # It turns the SDK's retries off and resends as a new call, so its own gateway must live.
    numbers = []
    for number in reports(
        own_cluster.url("b"), os.environ["CLIENT_ASYNC_PYTHON"], PROGRAMS / "async_relay.py", "s", "600"
    ):
        numbers.append(number)
        if len(numbers) == 50:
            own_cluster.kill("a")
    assert sorted(numbers) == list(range(600))
