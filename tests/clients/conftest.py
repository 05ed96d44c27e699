import itertools

import pytest

from support import sdk
from support.balancer import Balancer
from support.cluster import Cluster
from support.isolation import require_isolation
from support.wire import Wire

pytest.register_assert_rewrite("kcl_story")
STREAM_NUMBERS = itertools.count()


def pytest_sessionstart():
    require_isolation("tests/clients/run")


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster")) as cluster:
        yield cluster


@pytest.fixture(scope="session")
def secured(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("secured"), secured=True) as cluster:
        yield cluster


@pytest.fixture
def own_cluster(tmp_path):
    """For a test that kills zones or measures them."""
    with Cluster(tmp_path) as cluster:
        yield cluster


@pytest.fixture
def balancer(own_cluster):
    with Balancer(own_cluster) as balancer:
        yield balancer


@pytest.fixture(scope="session")
def kinesis(cluster):
    return sdk.client(cluster.url())


@pytest.fixture(params=["json-1", "json-2", "cbor-1", "cbor-2"])
def wire(request, cluster):
    """Each encoding over each version of HTTP."""
    encoding, version = request.param.split("-")
    return Wire(cluster.ports["a"], encoding, int(version))


@pytest.fixture
def name():
    """That no stream has."""
    return f"stream-{next(STREAM_NUMBERS)}"


@pytest.fixture
def stream(kinesis, name):
    """One shard with no rate limits."""
    sdk.create_unthrottled(kinesis, name, 1)
    return name


@pytest.fixture
def provisioned(kinesis, name):
    """One shard."""
    kinesis.create_stream(StreamName=name, ShardCount=1)
    return name
