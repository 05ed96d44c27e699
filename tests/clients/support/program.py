"""Runs a client program that reports a line of JSON at a time."""

import json
import os
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any

PROGRAMS = Path(__file__).parent.parent / "programs"


def reports(url: str, *command: str | Path, **settings: str) -> Iterator[Any]:
    """Every AWS service of the program is at `url`."""
    environment = os.environ | {"AWS_ENDPOINT_URL": url} | settings
    with subprocess.Popen(["timeout", "240", *command], env=environment, stdout=subprocess.PIPE) as program:
        try:
            yield from map(json.loads, program.stdout or ())
        except BaseException:
            program.terminate()
            raise
    if program.returncode:
        raise subprocess.CalledProcessError(program.returncode, program.args)
