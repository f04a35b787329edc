"""The pages, and a job's page as a file."""

from collections.abc import Callable

from fastapi import APIRouter
from fastapi.responses import HTMLResponse

from nxlab.errors import InputError
from nxlab.server.api.access import TheLab, Viewer
from nxlab.server.api.gate import Caller
from nxlab.server.api.job_filter import JobFilter
from nxlab.server.coordinator.lab import Lab
from nxlab.server.web import pages
from nxlab.server.web.buttons import Reader
from nxlab.store.database import Connection

router = APIRouter(default_response_class=HTMLResponse, tags=["pages"])
_HEADERS = {"Content-Security-Policy": f"{pages.POLICY}; frame-ancestors 'none'", "Cache-Control": "no-store"}


def _page(lab: Lab, render: Callable[[Connection], str]) -> HTMLResponse:
    try:
        with lab.database.read() as connection:
            return HTMLResponse(render(connection), headers=_HEADERS)
    except InputError as error:
        return HTMLResponse(pages.refusal(error.message), 404, _HEADERS)


def _reader(caller: Caller) -> Reader:
    return Reader(caller.role, caller.name, caller.form_key or "")


@router.get("/")
def overview_page(lab: TheLab, caller: Viewer) -> HTMLResponse:
    return _page(lab, lambda connection: pages.overview(connection, _reader(caller)))


@router.get("/jobs")
def jobs_page(lab: TheLab, _: Viewer, wanted: JobFilter) -> HTMLResponse:
    return _page(lab, lambda connection: pages.job_list(connection, wanted))


@router.get("/jobs/{job}")
def job_page(job: str, lab: TheLab, caller: Viewer) -> HTMLResponse:
    return _page(lab, lambda connection: pages.job(connection, lab.artifacts, job, _reader(caller)))


@router.get("/series")
def all_series_page(
    lab: TheLab,
    _: Viewer,
    suite: str | None = None,
    workload: str | None = None,
    device_model: str | None = None,
) -> HTMLResponse:
    return _page(lab, lambda connection: pages.all_series(connection, suite, workload, device_model))


@router.get("/series/{series}")
def series_page(series: str, lab: TheLab, _: Viewer) -> HTMLResponse:
    return _page(lab, lambda connection: pages.series(connection, series))


@router.get("/regressions/{regression}")
def regression_page(regression: int, lab: TheLab, caller: Viewer) -> HTMLResponse:
    return _page(lab, lambda connection: pages.regression(connection, regression, _reader(caller)))


@router.get("/api/v1/jobs/{job}/report")
def report(job: str, lab: TheLab, caller: Viewer) -> HTMLResponse:
    """The job's page as one file, with no links to the lab."""
    with lab.database.read() as connection:
        page = pages.job(connection, lab.artifacts, job, _reader(caller), as_file=True)
        return HTMLResponse(page, headers=_HEADERS)


@router.get("/sweeps/{sweep}")
def sweep_page(sweep: str, lab: TheLab, caller: Viewer) -> HTMLResponse:
    return _page(lab, lambda connection: pages.sweep(connection, sweep, _reader(caller)))


@router.get("/api/v1/sweeps/{sweep}/report")
def sweep_report(sweep: str, lab: TheLab, caller: Viewer) -> HTMLResponse:
    """The sweep's page as one file, with no links to the lab."""
    with lab.database.read() as connection:
        page = pages.sweep(connection, sweep, _reader(caller), as_file=True)
        return HTMLResponse(page, headers=_HEADERS)
