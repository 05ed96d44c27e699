"""Tab, in real shells."""

import os
import pty
import re
import select
import subprocess

import pytest

COMPLETED = [
    ("tristream stre", "stream"),
    ("tristream stream create x --retent", "--retention"),
    ("tristream stream update x --mode prov", "provisioned"),
    ("tristream put logs my-fi", "my-file.log"),
    ("tristream sql --laten", "--lateness"),
    ("tristream sql app descr", "describe"),
]
SHELLS = {
    "bash": (["bash", "--norc", "-i"], "source <(tristream completions bash)"),
    "zsh": (["zsh", "-f", "-i"], "autoload -U compinit && compinit -u -D && source <(tristream completions zsh)"),
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    (tmp_path / "my-file.log").touch()
    monkeypatch.chdir(tmp_path)


def read_until(screen, pattern):
    shown = ""
    while not (found := re.search(pattern, shown)):
        assert select.select([screen], [], [], 60)[0], shown
        shown += os.read(screen, 4096).decode(errors="replace")
    return found


@pytest.mark.parametrize("name", SHELLS)
def test_tab_completes(name):
    command, setup = SHELLS[name]
    screen, terminal = pty.openpty()
    environment = os.environ | {"TERM": "dumb"}
    with subprocess.Popen(
        ["setsid", "-c", *command], stdin=terminal, stdout=terminal, stderr=terminal, env=environment
    ) as shell:
        try:
            # The function then shows the line as Tab has left it.
            os.write(screen, f'{setup}; tristream() {{ echo "ran$((1 + 1)) $* end"; }}; tristream\n'.encode())
            read_until(screen, "ran2 +end")
            for typed, word in COMPLETED:
                os.write(screen, f"{typed}\t\n".encode())
                assert read_until(screen, "ran2 (.*) end")[1].split() == [*typed.split()[1:-1], word]
        finally:
            shell.kill()


@pytest.mark.parametrize(("typed", "word"), COMPLETED)
def test_fish_completes(typed, word):
    script = f"tristream completions fish | source; complete --do-complete '{typed}'"
    offered = subprocess.check_output(["fish", "--no-config", "-c", script], text=True, timeout=60)
    assert [line.split("\t")[0] for line in offered.splitlines()] == [word]
