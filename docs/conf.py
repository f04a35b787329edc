"""Sphinx builds the manual with these settings.

The source folder is the repository's root, so that a link works both on the site and in a checkout. The README is
the site's first page, and its table of pages gives the navigation.
"""

import re
import shutil
from pathlib import Path

from sphinx.application import Sphinx

project = html_title = "nxlab"
extensions = ["myst_parser"]
root_doc = "README"
include_patterns = ["*.md", "docs/**", "benchmarks/README.md", "device_agents/README.md"]
exclude_patterns = [".*", "site"]
myst_heading_anchors = 4
highlight_language = "text"
smartquotes = False
html_theme = "furo"
html_copy_source = html_show_copyright = False


def _add_navigation(_: Sphinx, name: str, source: list[str]) -> None:
    if name != root_doc:
        return
    parts: list[list[str]] = []
    for part, title, page in re.findall(r"^\|([^|]*)\| \[(.+?)\]\((.+?)\)", source[0], re.MULTILINE):
        if part.strip():
            parts.append([":hidden:", f":caption: {part.strip()}", ""])
        parts[-1].append(f"{title} <{page}>")
    source[0] += "".join("\n".join(["", "```{toctree}", *lines, "```", ""]) for lines in parts)


def _add_index(app: Sphinx, error: Exception | None) -> None:
    if not error:
        shutil.copy(Path(app.outdir, f"{root_doc}.html"), Path(app.outdir, "index.html"))


def setup(app: Sphinx) -> None:
    app.connect("source-read", _add_navigation)
    app.connect("build-finished", _add_index)
