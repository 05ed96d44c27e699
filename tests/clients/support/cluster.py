"""Three zones as three processes."""

import itertools
import os
import subprocess
import time
import urllib.request
from collections.abc import Callable
from pathlib import Path
from typing import Self, TypeVar

T = TypeVar("T")
ZONES = "abc"
# Each test run has a network namespace to itself, so every port is free.
PORTS = itertools.count(20_000)


def eventually(attempt: Callable[[], T | None], seconds: float = 90) -> T:
    """The first result that is not empty, false or None."""
    deadline = time.monotonic() + seconds
    while not (result := attempt()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"nothing came of {attempt} in {seconds} s")
        time.sleep(0.05)
    return result


class Cluster:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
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
        return f"http://127.0.0.1:{self.ports[zone]}"

    def start(self, zones: str) -> None:
        for zone in zones:
            command = [os.environ["TRISTREAM_BINARY"], "serve", f"--data-dir={self.folder / zone}", f"--zone={zone}"]
            command += [f"--listen=127.0.0.1:{self.ports[zone]}", f"--peer-listen={self.peers[zone]}"]
            command += [f"--join={','.join(self.peers.values())}", "--stop-with-stdin"]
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
            with urllib.request.urlopen(f"{self.url(zone)}/readyz", timeout=10):
                return True
        except OSError:
            return False

    def peak_memory_mib(self, zone: str) -> int:
        status = Path(f"/proc/{self.nodes[zone].pid}/status").read_text()
        return int(status.split("VmHWM:")[1].split()[0]) // 1024

    def command(self, *arguments: str) -> None:
        """Runs Tristream's own command line."""
        environment = {"TRISTREAM_ENDPOINT": self.url()}
        subprocess.run([os.environ["TRISTREAM_BINARY"], *arguments], env=environment, check=True, timeout=90)
