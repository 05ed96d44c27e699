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


def java(main_class: str, classes: Path) -> list[str]:
    """Compiles one of the programs into `classes`, and returns the command that runs it."""
    jars = f"{os.environ['CLIENT_JARS']}/*"
    subprocess.run(["javac", "-proc:none", "-cp", jars, "-d", classes, PROGRAMS / f"{main_class}.java"], check=True)
    logging = f"-Dlogback.configurationFile={PROGRAMS / 'logback.xml'}"
    return ["java", "-XX:-UsePerfData", "-XX:TieredStopAtLevel=1", logging, "-cp", f"{classes}:{jars}", main_class]
