"""Every command of every page is run, or is left out by name."""

import shutil
from pathlib import Path

import pytest

from blocks import commands
from pages import PAGES, Page, Step
from reader import SERVER, Reader

ROOT = Path(__file__).parents[2]
NAMES = ["README.md", *sorted(f"docs/{path.name}" for path in (ROOT / "docs").glob("*.md"))]


def follow(markdown, page, tmp_path):
    found = commands(markdown)
    stale = [key for key in page.steps if not any(command.text.startswith(key) for command in found)]
    assert not stale, "pages.py names commands that the page does not have"
    folder = tmp_path / "checkout"
    for name in ["deploy", "examples", "proto"]:
        shutil.copytree(ROOT / name, folder / name)
    shutil.copy(ROOT / "README.md", folder)

    with Reader(folder, tmp_path) as reader:
        for text in page.setup if found else []:
            reader.type(text)
        servers_block = None
        for block, interpreter, text in found:
            step = next((step for key, step in page.steps.items() if text.startswith(key)), Step())
            if step.left_out:
                continue
            for old, new in step.swap.items():
                assert old in text
                text = text.replace(old, new)
            # A block's servers take the place of those before it, whose ports they need.
            if block != servers_block and any(map(SERVER.match, [*step.before, text])):
                reader.stop_all()
                servers_block = block
            for earlier in step.before:
                reader.type(earlier)
            reader.type(text, interpreter, step.shows, step.then)
        reader.stop_all()


@pytest.mark.parametrize("name", sorted({*NAMES, *PAGES}))
def test_a_reader_can_follow_the_page(name, tmp_path):
    follow((ROOT / name).read_text(), PAGES.get(name, Page()), tmp_path)


@pytest.mark.parametrize(
    ("language", "body", "complaint"),
    [
        ("sh", "true\ntristream stream lst", "ended with 2"),
        ("sh", "false | cat", "ended with 1"),
        ("sh", "false && true", "ended with 1"),
        ("sh", "tristream serve", "ended with 2"),
        ("sh", "tristream get logs --follow", "says nothing"),
        ("sh", "echo 'open", "no whole command"),
        ("python", "print(undefined)", "this failed"),
        ("", "ls", "nothing would run"),
        ("text", "tristream stream list", "nothing would run"),
    ],
)
def test_a_page_with_a_bad_command_fails(language, body, complaint, tmp_path):
    with pytest.raises((RuntimeError, ValueError), match=complaint):
        follow(f"```{language}\n{body}\n```\n", Page([]), tmp_path)
