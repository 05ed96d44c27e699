import itertools
from pathlib import Path

import pytest

from lab import Lab

NUMBERS = itertools.count()


def pytest_sessionstart():
    if len(Path("/proc/net/route").read_text().splitlines()) > 1:
        pytest.exit("boto3 defaults to real AWS: start the tests with tests/sql/run", returncode=1)


@pytest.fixture(scope="session")
def lab(tmp_path_factory):
    """With TLS, access keys and one worker."""
    with Lab(tmp_path_factory.mktemp("lab"), secured=True) as lab:
        lab.start_worker()
        yield lab


@pytest.fixture
def name():
    """That no stream or application has."""
    return f"case{next(NUMBERS)}"
