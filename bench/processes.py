"""Starts programs, waits for them, and reads what they use."""

import json
import os
import shutil
import signal
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

PEERS = Path(os.environ["BENCH_PEERS"])
TARGET = Path(os.environ["BENCH_TARGET"])
OUTPUT = TARGET / "bench"
MIB = 1 << 20

Process = subprocess.Popen[bytes]


def words(*command: object) -> list[str]:
    """Splits text at spaces, and keeps a path whole."""
    return [word for part in command for word in (part.split() if isinstance(part, str) else [str(part)])]


def run(*command: object) -> bytes:
    return subprocess.run(words(*command), check=True, stdout=subprocess.PIPE, timeout=300).stdout


def run_json(*command: object) -> Any:
    return json.loads(run(*command))


def timed(action: Callable[[], object]) -> float:
    began = time.perf_counter()
    action()
    return time.perf_counter() - began


def wait_until(what: str, done: Callable[[], object], pause: float = 0.02) -> None:
    deadline = time.monotonic() + 120
    while not done():
        if time.monotonic() > deadline:
            raise TimeoutError(f"gave up waiting for {what}")
        time.sleep(pause)


def proc_field(process: Process, file: str, name: str) -> int:
    lines = Path(f"/proc/{process.pid}/{file}").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(f"{name}:"))


def cpu_seconds(process: Process) -> float:
    user, system = Path(f"/proc/{process.pid}/stat").read_text().split()[13:15]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def kill(process: Process) -> None:
    if process.poll() is None:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()


class Group:
    """Processes that share a folder, and end together."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.processes: list[Process] = []

    def start(self, name: str, *command: object, env: Mapping[str, object] | None = None) -> Process:
        environment = os.environ | {key: str(value) for key, value in (env or {}).items()}
        with (self.folder / f"{name}.log").open("ab") as log:
            process = subprocess.Popen(words(*command), env=environment, stdout=log, stderr=log, process_group=0)
        self.processes.append(process)
        return process

    def wait_for_log(self, text: str, *names: str) -> None:
        logs = [self.folder / f"{name}.log" for name in names]
        wait_until(f"'{text}' in {logs[0]}", lambda: any(text in log.read_text() for log in logs))


@contextmanager
def group(name: str) -> Iterator[Group]:
    """After a failure the folder stays, for its logs."""
    made = Group(OUTPUT / name)
    shutil.rmtree(made.folder, ignore_errors=True)
    made.folder.mkdir(parents=True)
    try:
        yield made
    finally:
        for process in made.processes:
            kill(process)
    shutil.rmtree(made.folder)
    os.sync()
