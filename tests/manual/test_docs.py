"""The manual names only what exists."""

import re
import runpy
import shlex
import subprocess
import tomllib
from pathlib import Path

import click
import pytest

from nxlab.cli.main import nxlab
from nxlab.settings import Settings
from support.needs import program

ROOT = Path(__file__).parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("[!.]*/README.md"), *ROOT.glob("docs/**/*.md")])
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def anchors(page):
    headings = re.findall(r"^#+ (.+)$", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def code(page):
    """Gives a page's blocks of commands, and its inline code."""
    text = page.read_text().replace("\\\n", "")
    blocks = re.findall(r"```(?:sh|console|yaml)\n(.*?)```", text, re.DOTALL)
    return "\n".join([*blocks, *re.findall(r"`nxlab [^`\n]+`", text)])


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
        r"(?:`|^\s*(?:\$ |exec )?)(?:\.venv/bin/)?nxlab ([a-z][^`\n#]*)", code(page), re.MULTILINE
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


def test_the_architecture_page_names_only_modules_that_exist():
    named = set(re.findall(r"`(?!tests/)([\w/]+\.py)`", (ROOT / "docs" / "architecture.md").read_text()))
    modules = [path.as_posix() for top in ("orchestrator", "images") for path in (ROOT / top).rglob("*.py")]
    assert named and [name for name in named if not any(one.endswith(f"/{name}") for one in modules)] == []


def test_the_readme_lists_every_page():
    listed = set(re.findall(r"\| \[.+?\]\((.+?)\)", (ROOT / "README.md").read_text()))
    assert listed == {page.relative_to(ROOT).as_posix() for page in PAGES} - {"README.md"}


def test_the_code_names_only_pages_that_exist():
    search = [program("git"), "grep", "-IohE", r"docs/[a-z/-]+\.md"]
    named = set(subprocess.check_output(search, cwd=ROOT, text=True).split())
    assert named and [page for page in named if not (ROOT / page).exists()] == []


def test_the_generated_pages_are_current():
    for path, text in runpy.run_path(str(ROOT / "docs" / "generate.py"))["pages"]().items():
        assert path.read_text() == text, f"{path.name} is out of date: run `make docs`"


def test_the_examples_of_lab_toml_are_accepted():
    manual = "".join(page.read_text() for page in ROOT.glob("docs/lab/*.md"))
    examples = re.findall(r"```toml\n(.*?)```", manual, re.DOTALL)
    assert examples
    for text in examples:
        assert Settings.model_validate(tomllib.loads(text)) != Settings()
