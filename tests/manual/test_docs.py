"""The manual names only what exists."""

import re
import shlex
import tomllib
from pathlib import Path

import click
import pytest

from nxlab.cli.main import nxlab
from nxlab.settings import Settings

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "benchmarks" / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def anchors(page):
    headings = re.findall(r"^#+ (.+)$", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@each_page
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        destination = page.parent / target if target else page
        assert destination.exists(), target
        assert not anchor or anchor in anchors(destination), f"{target}#{anchor}"


@each_page
def test_commands_and_their_options_exist(page):
    context = click.Context(nxlab)
    for line in re.findall(
        r"(?:`|^\s*\$ |^    )(?:\.venv/bin/)?nxlab ([a-z][^`\n#]*)", page.read_text(), re.MULTILINE
    ):
        words = re.split(r" -- | \| |\|\||&&", line)[0].split()
        command = nxlab.get_command(context, words[0])
        if isinstance(command, click.Group) and words[1:] and words[1] in command.commands:
            command = command.commands[words[1]]
        known = {name for option in command.params for name in (*option.opts, *option.secondary_opts)}
        used = set(re.findall(r"(?<![\w-])--[a-z-]+", shlex.join(words)))
        assert used <= {*known, "--help"}, line


@each_page
def test_paths_in_the_repository_exist(page):
    folders = "benchmarks|dashboards|device_agents|examples|orchestrator|tests"
    for path in re.findall(rf"(?<![\w/])(?:{folders})/[\w./-]*\w", page.read_text()):
        assert (ROOT / path).exists(), path


def test_the_readme_lists_every_page():
    listed = set(re.findall(r"\((\w+/[\w-]+\.md)\)", (ROOT / "README.md").read_text()))
    assert listed == {page.relative_to(ROOT).as_posix() for page in PAGES[1:]}


def test_the_reference_shows_the_real_defaults(monkeypatch):
    monkeypatch.delenv("ANDROID_ADB_SERVER_PORT", raising=False)
    (text,) = re.findall(r"```toml\n(.*?)```", (ROOT / "docs" / "reference.md").read_text(), re.DOTALL)
    shown, defaults = tomllib.loads(text), Settings().model_dump(mode="json", exclude_none=True)
    assert shown == {table: defaults[table] for table in shown}
