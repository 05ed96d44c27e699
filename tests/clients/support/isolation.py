"""Keeps a suite from running where its clients could reach real AWS."""

from pathlib import Path

import pytest


def require_isolation(script: str) -> None:
    if len(Path("/proc/net/route").read_text().splitlines()) > 1:
        pytest.exit(f"AWS's clients default to real AWS: start the tests with {script}", returncode=1)
