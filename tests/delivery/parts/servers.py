"""Real destinations, each as a process on loopback."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import urllib.request
from pathlib import Path
from typing import Any, Self

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError
from support.cluster import PORTS, eventually

PROGRAMS = Path(__file__).parent.parent / "programs"
# PostgreSQL and OpenSearch do not run as root.
UNPRIVILEGED = ["unshare", "--map-user=1000", "--map-group=1000"]


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Server:
    def __init__(self, folder: Path) -> None:
        self.folder, self.port = folder, next(PORTS)
        self.url = f"http://127.0.0.1:{self.port}"

    def launch(self, *command: str | Path, **settings: str | Path) -> None:
        environment = os.environ | {name: str(value) for name, value in settings.items()}
        with (self.folder / "output.log").open("ab") as log:
            self.process = subprocess.Popen(
                command, cwd=self.folder, env=environment, stdout=log, stderr=log, process_group=0
            )

    def is_ready(self) -> bool:
        return is_listening(self.port)

    def ready(self) -> Self:
        eventually(lambda: self.process.poll() is not None or self.is_ready(), seconds=300, pause=0.2)
        if self.process.poll() is not None:
            raise RuntimeError((self.folder / "output.log").read_text())
        return self

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()


class SeaweedFs(Server):
    """It checks signatures against the key in the environment."""

    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        ports = [f"-{part}.port={next(PORTS)}" for part in ("master", "volume", "filer")]
        options = "-ip=127.0.0.1 -ip.bind=127.0.0.1 -master.telemetry=false -master.volumeSizeLimitMB=64"
        options += f" -volume.max=500 -s3 -s3.port={self.port} -s3.port.iceberg=0"
        weed = f"{os.environ['PART_SEAWEEDFS_AND_LAMBDA']}/bin/weed"
        self.launch(weed, "server", f"-dir={folder}", *ports, *options.split())
        self.s3 = boto3.client("s3", endpoint_url=self.url, config=Config(s3={"addressing_style": "path"}))

    def is_ready(self) -> bool:
        try:
            return super().is_ready() and "Buckets" in self.s3.list_buckets()
        except (BotoCoreError, ClientError):
            return False

    def bucket(self, name: str) -> str:
        self.s3.create_bucket(Bucket=name)
        return f"arn:aws:s3:::{name}"

    def objects(self, bucket: str) -> dict[str, bytes]:
        pages = self.s3.get_paginator("list_objects_v2").paginate(Bucket=bucket)
        keys = [entry["Key"] for page in pages for entry in page.get("Contents", [])]
        return {key: self.s3.get_object(Bucket=bucket, Key=key)["Body"].read() for key in keys}


class OpenSearch(Server):
    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        installed = Path(os.environ["PART_OPENSEARCH"])
        home = installed / "libexec/opensearch"
        (home / "plugins").mkdir(exist_ok=True)
        shutil.copytree(home / "config", folder / "config")
        options = folder / "config/jvm.options"
        options.write_text(options.read_text().replace("logs/", f"{folder}/"))
        settings = f"discovery.type=single-node network.host=127.0.0.1 http.port={self.port} path.logs={folder}"
        settings += f" transport.port={next(PORTS)} path.data={folder}/data"
        settings += " cluster.routing.allocation.disk.threshold_enabled=false"
        self.launch(
            *UNPRIVILEGED,
            home / "bin/opensearch",
            *(f"-E{setting}" for setting in settings.split()),
            OPENSEARCH_PATH_CONF=folder / "config",
            OPENSEARCH_JAVA_HOME=installed / "lib/jvm",
            OPENSEARCH_JAVA_OPTS="-Xms512m -Xmx512m -XX:TieredStopAtLevel=1",
        )

    def is_ready(self) -> bool:
        try:
            return bool(self.call("GET", "/_cluster/health?wait_for_status=yellow"))
        except OSError:
            return False

    def call(self, method: str, path: str, body: object = None) -> Any:
        data = None if body is None else json.dumps(body).encode()
        request = urllib.request.Request(self.url + path, data, {"content-type": "application/json"}, method=method)
        with urllib.request.urlopen(request, timeout=120) as response:
            return json.load(response)

    def hits(self, index: str) -> list[Any]:
        self.call("POST", f"/{index}/_refresh")
        return list(self.call("GET", f"/{index}/_search?size=10000")["hits"]["hits"])


class PostgreSql(Server):
    """It asks for a password, and offers TLS with the certificate in `secrets`."""

    USER, PASSWORD = "loader", "pa55-w0rd"

    def __init__(self, folder: Path, secrets: Path) -> None:
        super().__init__(folder)
        self.programs = Path(os.environ["PART_POSTGRESQL"]) / "bin"
        (folder / "password").write_text(self.PASSWORD)
        options = f"-U {self.USER} --pwfile=password --auth=scram-sha-256 --encoding=UTF8 --no-sync data"
        command = [*UNPRIVILEGED, str(self.programs / "initdb"), *options.split()]
        subprocess.run(command, cwd=folder, check=True, capture_output=True)
        settings = f"listen_addresses=127.0.0.1 port={self.port} unix_socket_directories= fsync=off ssl=on"
        settings += f" ssl_cert_file={secrets}/server.pem ssl_key_file={secrets}/server.key"
        self.launch(*UNPRIVILEGED, self.programs / "postgres", "-D", "data", *(f"--{it}" for it in settings.split()))

    def is_ready(self) -> bool:
        probe = [str(self.programs / "pg_isready"), "-q", "-h127.0.0.1", f"-p{self.port}"]
        return subprocess.run(probe, check=False).returncode == 0

    def run(self, statement: str) -> str:
        url = f"postgresql://{self.USER}:{self.PASSWORD}@127.0.0.1:{self.port}/postgres"
        return subprocess.check_output([self.programs / "psql", "-XAtc", statement, url], text=True, timeout=120)

    def rows(self, query: str) -> list[Any]:
        return list(json.loads(self.run(f"SELECT coalesce(json_agg(found), '[]') FROM ({query}) found")))


class LambdaEmulator(Server):
    """Runs `programs/function.py` under the name `function`, one call at a time."""

    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        self.log = folder / "events"
        self.log.touch()
        self.launch(
            f"{os.environ['PART_SEAWEEDFS_AND_LAMBDA']}/bin/aws-lambda-rie",
            f"--runtime-interface-emulator-address=127.0.0.1:{self.port}",
            *[sys.executable, "-m", "awslambdaric", "function.handler"],
            PYTHONPATH=PROGRAMS,
            EVENT_LOG=self.log,
        )

    def events(self, about: str) -> list[Any]:
        """Those that name a stream or a delivery stream."""
        return [json.loads(line) for line in self.log.read_text().split("\n")[:-1] if f'/{about}"' in line]
