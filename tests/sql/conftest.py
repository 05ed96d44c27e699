import itertools

import pytest
from support.isolation import require_isolation

from lab import Lab

NUMBERS = itertools.count()


def pytest_sessionstart():
    require_isolation("tests/sql/run")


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
