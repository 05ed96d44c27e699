import itertools
import os
import subprocess

import pytest
from support.isolation import require_isolation

from parts.servers import LambdaEmulator, OpenSearch, PostgreSql, SeaweedFs
from parts.site import Site
from parts.stand_ins import Relay, Web

NUMBERS = itertools.count()


def pytest_sessionstart():
    require_isolation("tests/delivery/run")


@pytest.fixture(scope="session")
def secrets(tmp_path_factory):
    """A CA that the clusters trust, and a certificate from it for the destinations."""
    folder = tmp_path_factory.mktemp("destinations") / "secrets"
    subprocess.run([os.environ["TRISTREAM_BINARY"], "init", folder], check=True, capture_output=True)
    return folder


@pytest.fixture(scope="session")
def seaweedfs(tmp_path_factory):
    with SeaweedFs(tmp_path_factory.mktemp("seaweedfs")) as server:
        yield server.ready()


@pytest.fixture(scope="session")
def opensearch(tmp_path_factory):
    with OpenSearch(tmp_path_factory.mktemp("opensearch")) as server:
        yield server.ready()


@pytest.fixture(scope="session")
def postgres(tmp_path_factory, secrets):
    with PostgreSql(tmp_path_factory.mktemp("postgres"), secrets) as server:
        yield server.ready()


@pytest.fixture(scope="session")
def emulator(tmp_path_factory):
    with LambdaEmulator(tmp_path_factory.mktemp("lambda")) as server:
        yield server.ready()


@pytest.fixture(scope="session")
def web():
    return Web()


@pytest.fixture(scope="session")
def s3_relay(seaweedfs):
    return Relay(seaweedfs.port)


@pytest.fixture(scope="session")
def operator(s3_relay, emulator, web, secrets):
    """The settings that let a cluster use the destinations."""
    endpoints = {"S3": s3_relay.url, "LAMBDA": emulator.url, "GLUE": f"{web.url}/glue"}
    settings = {f"AWS_ENDPOINT_URL_{service}": url for service, url in endpoints.items()}
    return settings | {"SSL_CERT_FILE": str(secrets / "ca.pem")}


@pytest.fixture(scope="session")
def site(tmp_path_factory, operator):
    """With TLS and access keys, which the workers must not need."""
    with Site(tmp_path_factory.mktemp("site"), secured=True, **operator) as site:
        yield site


@pytest.fixture
def name():
    """That no stream, pipeline, bucket, folder, index or table has."""
    return f"case-{next(NUMBERS)}"


@pytest.fixture
def stream(site, name):
    """One shard with no rate limits."""
    return site.stream(name)
