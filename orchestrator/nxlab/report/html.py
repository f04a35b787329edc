"""Draws a report as the body of a page, which loads nothing but a sequence's frames. The CLI never imports this."""

from datetime import date
from importlib import resources

import jinja2
from markupsafe import Markup

from nxlab.report import blocks, charts, layer_wording, outcome_wording, sweep_table, wording


def environment(*packages: str) -> jinja2.Environment:
    """Its templates are this package's and those of `packages`. It escapes every value."""
    made = jinja2.Environment(
        loader=jinja2.ChoiceLoader([jinja2.PackageLoader(name) for name in (*packages, "nxlab.report")]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    made.globals.update(
        model=blocks,
        charts=charts,
        words=wording,
        outcomes=outcome_wording,
        layer_words=layer_wording,
        sweep_words=sweep_table,
    )
    made.filters["when"] = lambda moment: moment[:16].replace("T", " ") + " UTC"
    made.filters["day"] = lambda moment: "{0.day} {0:%b}".format(date.fromisoformat(moment[:10]))
    made.filters["zip"] = zip
    made.filters["whole"] = lambda number: f"{number:,.0f}"
    made.filters["sentence"] = lambda words: words[:1].upper() + words[1:]
    made.tests["a"] = isinstance
    return made


_templates = environment()
PLAYER = Markup(
    (resources.files(__package__) / "templates/player.js").read_text("utf-8")
)  # a page's only script


def text(report: blocks.Report, root: str | None = None, lede: str = "") -> Markup:
    """`root` leads to the lab's front page, and a file has none. `lede` goes under the headline."""
    page = _templates.get_template("report.html").render(report=report, root=root, lede=lede)
    return Markup(page)
