"""Shows a job or a sweep as its report in Jupyter.

They stay plain dicts, so this is a formatter for dicts that passes over all others.
"""

import contextlib
import html
import sys
from collections.abc import Callable
from typing import Any

from nxlab.client.transport import Transport, route
from nxlab.errors import LabError

# A cell is displayed after its client has closed, so each lab is connected to anew. The latest is last.
_labs: dict[str, Callable[[], Transport]] = {}
_ROUTES = {"jobs": {"subjects", "runs"}, "sweeps": {"rows", "results"}}
# In a frame, the page's style and the notebook's do not mix.
_FRAME = '<div><iframe sandbox srcdoc="{}" style="width: 100%; height: 640px; border: 0"></iframe></div>'


def register(location: str, connect: Callable[[], Transport]) -> None:
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    if shell is None:
        return
    if not _labs:
        formatter = shell.display_formatter.formatters["text/html"]
        earlier: Callable[[object], object] | None = formatter.for_type(
            dict, lambda value: _report(value) or (earlier or _own_html)(value)
        )
    _labs.pop(location, None)
    _labs[location] = connect


def _report(value: dict[Any, Any]) -> str | None:
    for kind, keys in _ROUTES.items():
        if value.keys() >= {"schema_version", "id", *keys}:
            for connect in reversed(_labs.values()):
                # If it is another lab's, or its lab is away, the dict shows as text.
                with (
                    contextlib.suppress(LabError),
                    contextlib.closing(connect()) as lab,
                    lab.open("GET", route(kind, str(value["id"]), "report")) as response,
                ):
                    return _FRAME.format(html.escape(response.read().decode()))
    return None


def _own_html(value: object) -> object:
    """A formatter for dict would otherwise hide a subclass's own."""
    return value._repr_html_() if hasattr(type(value), "_repr_html_") else None  # type: ignore[attr-defined]
