"""Three zones as three processes."""

import itertools
import os
import subprocess
import time
import urllib.request
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple, Self, TypeVar

T = TypeVar("T")
ZONES = "abc"
# Each test run has a network namespace to itself, so every port is free.
PORTS = itertools.count(20_000)


class Key(NamedTuple):
    id: str
    secret: str


def eventually(attempt: Callable[[], T | None], seconds: float = 90, pause: float = 0.05) -> T:
    """The first result that is not empty, false or None."""
    deadline = time.monotonic() + seconds
    while not (result := attempt()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"nothing came of {attempt} in {seconds} s")
        time.sleep(pause)
    return result


class Cluster:
    """It has a master key. If `secured`, it has TLS and access keys too."""

    def __init__(self, folder: Path, secured: bool = False) -> None:
        self.folder, self.secured = folder, secured
        self.secrets = folder / "secrets"
        subprocess.run([os.environ["TRISTREAM_BINARY"], "init", self.secrets], check=True, capture_output=True)
        self.ports = {zone: next(PORTS) for zone in ZONES}
        self.peers = {zone: f"127.0.0.1:{next(PORTS)}" for zone in ZONES}
        self.nodes: dict[str, subprocess.Popen[bytes]] = {}

    def __enter__(self) -> Self:
        self.start(ZONES)
        return self

    def __exit__(self, *_: object) -> None:
        crashed = [zone for zone, node in self.nodes.items() if node.poll() is not None]
        self.kill("".join(self.nodes))
        if crashed:
            raise RuntimeError(f"zones {crashed} stopped by themselves; their logs are in {self.folder}")

    def url(self, zone: str = "a") -> str:
        return f"{'https' if self.secured else 'http'}://127.0.0.1:{self.ports[zone]}"

    def start(self, zones: str) -> None:
        for zone in zones:
            command = [os.environ["TRISTREAM_BINARY"], "serve", f"--data-dir={self.folder / zone}", f"--zone={zone}"]
            command += [f"--listen=127.0.0.1:{self.ports[zone]}", f"--peer-listen={self.peers[zone]}"]
            command += [f"--join={','.join(self.peers.values())}", "--stop-with-stdin"]
            command += [f"--master-key-file={self.secrets / 'master.key'}"]
            command += [f"--secrets-dir={self.secrets}"] if self.secured else []
            with (self.folder / f"{zone}.log").open("ab") as log:
                self.nodes[zone] = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=log, stderr=log)
        eventually(lambda: all(self.is_ready(zone) for zone in zones))

    def kill(self, zones: str) -> None:
        for zone in zones:
            self.nodes[zone].kill()
        for zone in zones:
            self.nodes.pop(zone).communicate()

    def is_ready(self, zone: str) -> bool:
        try:
            with urllib.request.urlopen(f"http://127.0.0.1:{self.ports[zone]}/readyz", timeout=10):
                return True
        except OSError:
            return False

    def peak_memory_mib(self, zone: str) -> int:
        status = Path(f"/proc/{self.nodes[zone].pid}/status").read_text()
        return int(status.split("VmHWM:")[1].split()[0]) // 1024

    def command(self, *arguments: str, key: Key | None = None) -> str:
        """Runs Tristream's own command line, by default with the admin key."""
        environment = {"TRISTREAM_ENDPOINT": self.url()}
        if self.secured:
            environment |= {"TRISTREAM_CA_FILE": self.ca_file, "TRISTREAM_ACCESS_KEY": ":".join(key or self.admin_key)}
        command = [os.environ["TRISTREAM_BINARY"], *arguments]
        return subprocess.check_output(command, env=environment, text=True, timeout=90)

    @property
    def ca_file(self) -> str:
        return str(self.secrets / "ca.pem")

    @property
    def admin_key(self) -> Key:
        return Key(*(self.secrets / "admin.key").read_text().strip().split(":"))

    def new_key(self, *grants: str) -> Key:
        return Key(*self.command("key", "create", *grants).strip().split(":"))
