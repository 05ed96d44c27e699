"""Someone who types commands in one folder, and gives each that does not end a terminal of its own."""

import itertools
import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple, Self

from support.cluster import eventually

SERVER = re.compile(r"tristream (up|serve|gateway)\b")
ENDLESS = re.compile(r"--follow|tail -F|tristream sql worker|tristream agent (?!.*--(status|once))")
STOPPED = (0, 130, -signal.SIGINT)


class Terminal(NamedTuple):
    text: str
    process: subprocess.Popen[bytes]
    log: Path

    def output(self) -> str:
        return self.log.read_text(errors="replace")

    def failure(self) -> RuntimeError:
        return RuntimeError(f"{self.text}\nended with {self.process.returncode}:\n{self.output()[-3000:]}")

    def await_output(self, pattern: str) -> None:
        eventually(lambda: self.process.poll() is not None or re.search(pattern, self.output()))
        if self.process.poll() is not None:
            raise self.failure()

    def stop(self) -> None:
        """As Ctrl-C does. A server may have ended in good order by itself."""
        if self.process.poll() is None:
            os.killpg(self.process.pid, signal.SIGINT)
        if self.process.wait(90) not in STOPPED:
            raise self.failure()


class Reader:
    def __init__(self, folder: Path, logs: Path) -> None:
        self.folder, self.logs, self.numbers = folder, logs, itertools.count()
        # Without an endpoint, AWS's clients would try AWS.
        self.environment = os.environ | {"AWS_ENDPOINT_URL": "http://127.0.0.1:4567", "PIP_NO_INDEX": "1"}
        self.terminals: list[Terminal] = []
        self.python: subprocess.Popen[str] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self.python:
            self.python.communicate()
        for terminal in self.terminals:
            if terminal.process.poll() is None:
                os.killpg(terminal.process.pid, signal.SIGKILL)
                terminal.process.wait()
        # The zones of a killed `up` stop by themselves, and the next page needs their ports.
        eventually(lambda: not subprocess.check_output(["ss", "--listening", "--tcp", "--no-header"]))

    def stop_all(self) -> None:
        while self.terminals:
            self.terminals[-1].stop()
            self.terminals.pop()

    def type(self, text: str, interpreter: str = "bash", shows: str = "", then: str = "") -> None:
        """Fails unless it succeeds, and prints `shows` sooner or later. `then` is typed while it waits for that."""
        if interpreter == "python":
            if not re.search(shows, output := self.run_python(text)):
                raise RuntimeError(f"{text}\ndid not print {shows!r}, but:\n{output}")
        elif SERVER.match(text):
            self.start(text).await_output("Ctrl-C stops it" if text.startswith("tristream up") else "listening on")
            if then:
                self.type(then)
        elif ENDLESS.search(text):
            if not shows and not then:
                raise ValueError(f"{text}\ndoes not end, and pages.py says nothing of how to tell that it works")
            terminal = self.start(text)

            def has_shown() -> bool:
                if then:
                    self.type(then)
                return terminal.process.poll() is not None or bool(re.search(shows, terminal.output()))

            eventually(has_shown, pause=0.3)
            terminal.await_output(shows)
        else:
            self.run(text, interpreter, shows)
            if then:
                self.type(then)

    def run(self, text: str, interpreter: str, shows: str) -> None:
        """A command that must show something only looks, so it is typed again until it does."""
        saved = self.logs / "environment"
        script = f"set -eo pipefail\n{text}\n(exit $?)\nenv -0 >{saved}" if interpreter == "bash" else text
        attempts: list[Terminal] = []

        def attempt() -> bool:
            attempts.append(terminal := self.start(text, interpreter, script))
            succeeded = terminal.process.wait(120) == 0
            self.terminals.pop()
            if not succeeded and not shows:
                raise terminal.failure()
            return succeeded and bool(re.search(shows, terminal.output()))

        try:
            eventually(attempt, seconds=60, pause=0.3)
        except TimeoutError:
            raise RuntimeError(f"it never printed {shows!r}: {attempts[-1].failure()}") from None
        if interpreter == "bash":
            self.environment = dict(pair.split("=", 1) for pair in saved.read_text().split("\0")[:-1])

    def start(self, text: str, interpreter: str = "bash", script: str = "") -> Terminal:
        log = self.logs / f"{next(self.numbers)}.log"
        with log.open("wb") as output:
            process = subprocess.Popen(
                [interpreter, "-c", script or text],
                cwd=self.folder,
                env=self.environment,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                process_group=0,
                # A suite that is started in the background inherits an ignored SIGINT.
                preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # noqa: PLW1509
            )
        self.terminals.append(Terminal(text, process, log))
        return self.terminals[-1]

    def run_python(self, code: str) -> str:
        prompt, pipe = Path(__file__).with_name("python_prompt.py"), subprocess.PIPE
        self.python = self.python or subprocess.Popen(
            [sys.executable, prompt], cwd=self.folder, stdin=pipe, stdout=pipe, text=True
        )
        print(json.dumps([code, self.environment]), file=self.python.stdin, flush=True)
        if not self.python.stdout or not (answer := self.python.stdout.readline()):
            raise RuntimeError(f"this failed, as standard error says:\n{code}")
        return str(json.loads(answer))
