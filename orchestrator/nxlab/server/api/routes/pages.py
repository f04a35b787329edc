"""Serves the pages, and what their buttons post to. A button calls the API's own route and leads back to a page."""

import hmac
from collections.abc import Callable
from typing import Annotated
from urllib.parse import parse_qsl

from fastapi import APIRouter, Depends, Path, Query, Request
from fastapi.responses import HTMLResponse, RedirectResponse

from nxlab.documents.nightly import CloseRequest
from nxlab.errors import InputError
from nxlab.jobs import naming
from nxlab.server.api.gate import CALLER, FORMS, Admin, Caller, Submitter, TheLab, Viewer
from nxlab.server.api.routes import devices, jobs, tracking
from nxlab.server.api.routes.jobs import JobFilter
from nxlab.server.coordinator.lab import Lab
from nxlab.server.web import pages, side_by_side
from nxlab.server.web.buttons import Reader
from nxlab.spec.options import has_no_nul
from nxlab.store.database import Connection

page_routes = APIRouter(default_response_class=HTMLResponse, tags=["pages"])
_HEADERS = {"Content-Security-Policy": f"{pages.POLICY}; frame-ancestors 'none'", "Cache-Control": "no-store"}
_MAX_REASON_CHARS = 1000


def _page(lab: Lab, render: Callable[[Connection], str]) -> HTMLResponse:
    try:
        with lab.database.read() as connection:
            return HTMLResponse(render(connection), headers=_HEADERS)
    except InputError as error:
        return HTMLResponse(pages.refusal(error.message), 404, _HEADERS)


def _reader(caller: Caller) -> Reader:
    return Reader(caller.role, caller.name, caller.form_key or "")


@page_routes.get("/")
def overview_page(lab: TheLab, caller: Viewer) -> HTMLResponse:
    """Shows what needs a person, and then the last nights, the devices and the queue."""
    return _page(lab, lambda connection: pages.overview(connection, _reader(caller)))


@page_routes.get("/jobs")
def jobs_page(lab: TheLab, _: Viewer, wanted: JobFilter) -> HTMLResponse:
    """Shows the jobs that match the query."""
    return _page(lab, lambda connection: pages.job_list(connection, wanted))


@page_routes.get("/compare")
def pair_page(lab: TheLab, caller: Viewer, job: Annotated[list[str] | None, Query()] = None) -> HTMLResponse:
    """Shows the stored results of two jobs side by side."""
    return _page(lab, lambda connection: pages.pair(connection, job or [], _reader(caller)))


@page_routes.get("/models")
def all_models_page(lab: TheLab, _: Viewer) -> HTMLResponse:
    """Shows each model that a suite or a published name tracks."""
    return _page(lab, pages.all_models)


@page_routes.get("/models/{model}")
def model_page(model: str, lab: TheLab, caller: Viewer) -> HTMLResponse:
    """Shows a model's versions by phone and backend, against its budgets."""
    return _page(lab, lambda connection: pages.model(connection, model, _reader(caller)))


@page_routes.get("/nights/{night}")
def night_page(night: Annotated[int, Path(ge=1, le=2**62)], lab: TheLab, caller: Viewer) -> HTMLResponse:
    """Shows a night's report and its jobs."""
    return _page(lab, lambda connection: pages.night(connection, night, _reader(caller)))


@page_routes.get("/jobs/{job}")
def job_page(job: str, lab: TheLab, caller: Viewer) -> HTMLResponse:
    """Shows a job's page."""
    return _page(lab, lambda connection: pages.job(connection, lab.library, job, _reader(caller)))


@page_routes.get("/series")
def all_series_page(
    lab: TheLab,
    _: Viewer,
    suite: str | None = None,
    workload: str | None = None,
    device_model: str | None = None,
) -> HTMLResponse:
    """Shows the series that match the query."""
    return _page(lab, lambda connection: pages.all_series(connection, suite, workload, device_model))


@page_routes.get("/series/{series}")
def series_page(series: str, lab: TheLab, _: Viewer) -> HTMLResponse:
    """Shows a series' page."""
    return _page(lab, lambda connection: pages.series(connection, series))


@page_routes.get("/regressions/{regression}")
def regression_page(regression: int, lab: TheLab, caller: Viewer) -> HTMLResponse:
    """Shows a regression's page."""
    return _page(lab, lambda connection: pages.regression(connection, regression, _reader(caller)))


@page_routes.get("/incidents/{incident}")
def incident_page(incident: int, lab: TheLab, caller: Viewer) -> HTMLResponse:
    """Shows an incident's page."""
    return _page(lab, lambda connection: pages.incident(connection, incident, _reader(caller)))


@page_routes.get("/api/v1/jobs/{job}/report")
def report(job: str, lab: TheLab, caller: Viewer) -> HTMLResponse:
    """Gives the job's page as one file, with no links to the lab."""
    with lab.database.read() as connection:
        page = pages.job(connection, lab.library, job, _reader(caller), as_file=True)
        return HTMLResponse(page, headers=_HEADERS)


@page_routes.get("/sweeps/{sweep}")
def sweep_page(sweep: str, lab: TheLab, caller: Viewer) -> HTMLResponse:
    """Shows a sweep's page."""
    return _page(lab, lambda connection: pages.sweep(connection, sweep, _reader(caller)))


@page_routes.get("/api/v1/sweeps/{sweep}/report")
def sweep_report(sweep: str, lab: TheLab, caller: Viewer) -> HTMLResponse:
    """Gives the sweep's page as one file, with no links to the lab."""
    with lab.database.read() as connection:
        page = pages.sweep(connection, sweep, _reader(caller), as_file=True)
        return HTMLResponse(page, headers=_HEADERS)


async def _form(request: Request) -> dict[str, str]:
    """A browser sends its Basic credentials whichever site asks, but only the lab's pages hold the key."""
    fields = dict(parse_qsl((await request.body()).decode(errors="replace")))
    key = request.scope[CALLER].form_key
    elsewhere = request.headers.get("sec-fetch-site", "same-origin") != "same-origin"
    if key is not None and (
        elsewhere or not hmac.compare_digest(fields.get("key", "").encode(), key.encode())
    ):
        message = "This request did not come from the lab's own page. Open that page, and use its button."
        raise InputError(message, "forbidden")
    return fields


Form = Annotated[dict[str, str], Depends(_form)]
action_routes = APIRouter(prefix=FORMS.rstrip("/"), dependencies=[Depends(_form)], include_in_schema=False)


def _to(page: str) -> RedirectResponse:
    return RedirectResponse(f"../../../{page}", 303)  # relative, so that it works behind a proxy's prefix


def _reason(form: dict[str, str]) -> CloseRequest:
    reason = form.get("reason", "").strip()
    if len(reason) > _MAX_REASON_CHARS or not has_no_nul(reason):
        raise InputError(f"Give the reason in up to {_MAX_REASON_CHARS} characters of text.")
    return {"reason": reason} if reason else {}


@action_routes.post("/jobs/{job}/cancel")
def cancel(job: str, lab: TheLab, caller: Submitter) -> RedirectResponse:
    return _to(f"jobs/{jobs.cancel(job, lab, caller)['id']}")


@action_routes.post("/jobs/{job}/rerun")
def rerun(job: str, form: Form, lab: TheLab, caller: Submitter) -> RedirectResponse:
    return _to(f"jobs/{jobs.rerun(job, {'missing': 'missing' in form}, lab, caller)['id']}")


@action_routes.post("/jobs/{job}/compare")
def compare(job: str, b: str, lab: TheLab, caller: Submitter) -> RedirectResponse:
    with lab.database.read() as connection:
        request = side_by_side.request(naming.job_called(connection, job), naming.job_called(connection, b))
    return _to(f"jobs/{jobs.submit(request, lab, caller)['id']}")


@action_routes.post("/devices/{device}/drain")
def drain(device: str, lab: TheLab, caller: Admin) -> RedirectResponse:
    devices.drain(device, {}, lab, caller)
    return _to("#devices")


@action_routes.post("/devices/{device}/resume")
def resume(device: str, lab: TheLab, caller: Admin) -> RedirectResponse:
    devices.resume(device, lab, caller)
    return _to("#devices")


@action_routes.post("/regressions/{regression}/accept")
def accept(regression: int, form: Form, lab: TheLab, caller: Submitter) -> RedirectResponse:
    tracking.accept(regression, _reason(form), lab, caller)
    return _to(f"regressions/{regression}")


@action_routes.post("/regressions/{regression}/dismiss")
def dismiss(regression: int, form: Form, lab: TheLab, caller: Submitter) -> RedirectResponse:
    tracking.dismiss(regression, _reason(form), lab, caller)
    return _to(f"regressions/{regression}")


@action_routes.post("/incidents/{incident}/accept")
def accept_incident(incident: int, form: Form, lab: TheLab, caller: Submitter) -> RedirectResponse:
    tracking.accept_incident(incident, _reason(form), lab, caller)
    return _to(f"incidents/{incident}")


@action_routes.post("/incidents/{incident}/dismiss")
def dismiss_incident(incident: int, form: Form, lab: TheLab, caller: Submitter) -> RedirectResponse:
    tracking.dismiss_incident(incident, _reason(form), lab, caller)
    return _to(f"incidents/{incident}")
