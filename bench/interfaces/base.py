"""What each interface can be asked. One that has no such call leaves it out."""

from cluster import Cluster
from pipelines import FUNCTION_PORT

# Nothing listens there, and no record comes that it would be called for.
FUNCTION = f"http://127.0.0.1:{FUNCTION_PORT}/"
CODE = "INSERT INTO sink SELECT n FROM source_001"
BATCH = 500


class Interface:
    """A call that lists or reads returns how many things it got."""

    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster

    def create_stream(self, name: str, shards: int) -> None:
        raise NotImplementedError

    def resize(self, stream: str, shards: int) -> None:
        raise NotImplementedError

    def list_shards(self, stream: str) -> int:
        raise NotImplementedError

    def list_streams(self) -> int:
        raise NotImplementedError

    def delete_stream(self, name: str) -> None:
        raise NotImplementedError

    def put(self, stream: str, lines: list[bytes]) -> None:
        raise NotImplementedError

    def get(self, stream: str) -> int:
        raise NotImplementedError

    def get_in_group(self, stream: str, group: str) -> int:
        raise NotImplementedError

    def describe_group(self, stream: str, group: str) -> int:
        raise NotImplementedError

    def reset_group(self, stream: str, group: str) -> None:
        raise NotImplementedError

    def create_delivery(self, name: str) -> None:
        raise NotImplementedError

    def put_directly(self, delivery: str, lines: list[bytes]) -> None:
        raise NotImplementedError

    def list_deliveries(self) -> int:
        raise NotImplementedError

    def create_trigger(self, stream: str) -> None:
        raise NotImplementedError

    def list_triggers(self) -> int:
        raise NotImplementedError

    def create_application(self, name: str, source: str, sink: str) -> None:
        raise NotImplementedError

    def list_applications(self) -> int:
        raise NotImplementedError

    def usage(self) -> int:
        raise NotImplementedError

    def list_metrics(self) -> int:
        raise NotImplementedError

    def read_metrics(self, streams: list[str]) -> int:
        raise NotImplementedError

    def scrape(self) -> int:
        raise NotImplementedError


def batches(lines: list[bytes]) -> list[list[bytes]]:
    return [lines[start : start + BATCH] for start in range(0, len(lines), BATCH)]


def to_folder(name: str) -> dict[str, object]:
    return {"S3DestinationConfiguration": {"BucketARN": f"arn:aws:folder:::{name}"}}
