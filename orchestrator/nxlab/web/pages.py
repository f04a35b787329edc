"""The lab's pages. They hold no script and load nothing, so each also stands alone as one file."""

from typing import Any

import jinja2
import sqlalchemy as sa

from nxlab import __version__
from nxlab.documents import NO_SUITE, nightly_wording, wording
from nxlab.documents.jobs import UNFINISHED, Job
from nxlab.fleet import views as fleet
from nxlab.jobs import lookup
from nxlab.jobs import views as jobs
from nxlab.regressions import views as nightly
from nxlab.store.tables import events
from nxlab.web import charts

POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:; base-uri 'none'; form-action 'none'"
_ROWS = 30
_LOG_LINES = 500
_POINTS = 400

_templates = jinja2.Environment(
    loader=jinja2.PackageLoader("nxlab.web"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.globals.update(
    words=wording, nightly_words=nightly_wording, charts=charts, version=__version__, policy=POLICY
)
_templates.filters["when"] = lambda moment: moment[:16].replace("T", " ") + " UTC"
_templates.filters["whole"] = lambda number: f"{number:,.0f}"


def _render(template: str, root: str | None, **values: Any) -> str:
    """`root` leads from the page to the lab's front page, so links work behind a proxy's prefix. A file has none."""
    return _templates.get_template(template).render(root=root, **values)


def overview(connection: sa.Connection) -> str:
    queued = jobs.recent(connection, _ROWS, state="queued")
    active = [*jobs.recent(connection, _ROWS, state="running"), *reversed(queued)]
    return _render(
        "overview.html",
        "./",
        devices=[fleet.document(row) for row in fleet.everything(connection)],
        hosts=fleet.host_documents(connection),
        active=[_job(connection, job["id"]) for job in active],
        counts={state: jobs.count(connection, state) for state in UNFINISHED},
        finished=jobs.last_finished(connection, _ROWS),
        regressions=[one for one in nightly.regressions(connection) if one["direction"] == "regressed"],
    )


def _job(connection: sa.Connection, name: str) -> Job:
    return jobs.document(connection, lookup.job(connection, name))


def job(connection: sa.Connection, name: str, *, as_file: bool = False) -> str:
    row = lookup.job(connection, name)
    last_ids = sa.select(events.c.id).where(events.c.job_id == row.id).order_by(events.c.id.desc())
    left_out_up_to = connection.scalar(last_ids.offset(_LOG_LINES).limit(1)) or 0
    return _render(
        "job.html",
        None if as_file else "../",
        job=jobs.document(connection, row),
        log=jobs.log(connection, row, left_out_up_to)["events"],
        log_is_cut=bool(left_out_up_to),
        fed=nightly.series_of_job(connection, row.id),
    )


def all_series(connection: sa.Connection, suite: str | None, workload: str | None, model: str | None) -> str:
    def wanted(series: Any) -> bool:
        given = ((suite, series["suite"] or NO_SUITE), (workload, series["name"]), (model, series["model"]))
        return all(not asked or asked == value for asked, value in given)

    return _render(
        "all_series.html",
        "./",
        series=[one for one in nightly.all_series(connection) if wanted(one)],
        suites=nightly.all_suites(connection),
        regressions=[one for one in nightly.regressions(connection) if wanted(one["series"])],
        filters=[value for value in (suite, workload, model) if value],
    )


def series(connection: sa.Connection, series_id: str) -> str:
    return _render("series.html", "../", **nightly.history(connection, series_id, _POINTS))


def regression(connection: sa.Connection, finding_id: int) -> str:
    finding = nightly.regression(connection, finding_id)
    return _render(
        "regression.html",
        "../",
        finding=finding,
        **nightly.history(connection, finding["series"]["id"], _POINTS),
    )


def refusal(message: str) -> str:
    return _render("refusal.html", "../", message=message)
