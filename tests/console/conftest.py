import itertools
import os
from pathlib import Path

import pytest
from support import sdk
from support.cluster import Cluster

from driving.browser import Console, chromium

STREAM_NUMBERS = itertools.count()


def pytest_sessionstart():
    if len(Path("/proc/net/route").read_text().splitlines()) > 1:
        pytest.exit("Chromium calls out by itself: start the tests with tests/console/run", returncode=1)


@pytest.fixture(scope="session", autouse=True)
def delivery_settings(tmp_path_factory):
    os.environ["TRISTREAM_DELIVERY_ROOT"] = str(tmp_path_factory.mktemp("delivered"))
    os.environ["TRISTREAM_DELIVERY_ALLOW"] = "127.0.0.1"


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
    with Cluster(tmp_path) as cluster:
        yield cluster


@pytest.fixture(scope="session")
def kinesis(cluster):
    return sdk.client(cluster.url())


@pytest.fixture
def name():
    """That no stream has."""
    return f"stream-{next(STREAM_NUMBERS):03}"


@pytest.fixture
def stream(kinesis, name):
    """One shard with no rate limits."""
    sdk.create_unthrottled(kinesis, name, 1)
    return name


@pytest.fixture(scope="session")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def console(browser, tmp_path):
    """A new tab, in which no script may fail."""
    first = browser.current_window_handle
    browser.switch_to.new_window("tab")
    console = Console(browser)
    yield console
    browser.save_screenshot(tmp_path / "last.png")
    errors = console.script_errors()
    browser.close()
    browser.switch_to.window(first)
    assert errors == []
