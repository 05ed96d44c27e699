"""Finds the commands in a page of Markdown."""

import re
import subprocess
import textwrap
from collections.abc import Iterator
from typing import NamedTuple

RUN = {"sh": "bash", "bash": "bash", "zsh": "zsh", "fish": "fish", "python": "python"}
# Formats, and fragments of programs.
NOT_COMMANDS = {"text", "json", "yaml", "toml", "sql", "rust"}
FENCED = re.compile(r"^[ \t]*(```+|~~~+)(.*?)\n(.*?)^[ \t]*\1", re.MULTILINE | re.DOTALL)


class Command(NamedTuple):
    block: int
    interpreter: str
    text: str


def commands(page: str) -> list[Command]:
    """Each command of a shell block, and each Python block whole."""
    found: list[Command] = []
    for block, (_, language, indented) in enumerate(FENCED.findall(page)):
        body = textwrap.dedent(indented)
        if language in RUN:
            texts = split(body) if RUN[language] == "bash" else [body.strip()]
            found += [Command(block, RUN[language], text) for text in texts]
        elif language not in NOT_COMMANDS or re.search(r"^(\$ )?(tristream|aws|curl|cargo) ", body, re.MULTILINE):
            raise ValueError(f"nothing would run this block, whose language is {language!r}:\n{body}")
    return found


def split(script: str) -> Iterator[str]:
    """Bash itself says where a command ends."""
    pending = ""
    for line in script.splitlines(keepends=True):
        if pending or line.strip()[:1] not in ("", "#"):
            pending += line
            parsed = subprocess.run(["bash", "-n"], input=pending, text=True, capture_output=True, check=False)
            if not parsed.stderr and not line.endswith("\\\n"):
                yield pending.strip()
                pending = ""
    if pending:
        raise ValueError(f"this is no whole command:\n{pending}")
