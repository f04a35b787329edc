"""What the pages' buttons post to. Each calls the API's own route, and leads back to a page."""

import hmac
from typing import Annotated
from urllib.parse import parse_qsl

from fastapi import APIRouter, Depends, Request
from fastapi.responses import RedirectResponse

from nxlab.documents.nightly import CloseRequest
from nxlab.errors import InputError
from nxlab.server.api.access import Admin, Submitter, TheLab
from nxlab.server.api.gate import CALLER, FORMS
from nxlab.server.api.routes import devices, jobs, regressions
from nxlab.spec.options import has_no_nul

_MAX_REASON_CHARS = 1000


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
router = APIRouter(prefix=FORMS.rstrip("/"), dependencies=[Depends(_form)], include_in_schema=False)


def _to(page: str) -> RedirectResponse:
    return RedirectResponse(f"../../../{page}", 303)  # relative, so that it works behind a proxy's prefix


def _reason(form: dict[str, str]) -> CloseRequest:
    reason = form.get("reason", "").strip()
    if len(reason) > _MAX_REASON_CHARS or not has_no_nul(reason):
        raise InputError(f"Give the reason in up to {_MAX_REASON_CHARS} characters of text.")
    return {"reason": reason} if reason else {}


@router.post("/jobs/{job}/cancel")
def cancel(job: str, lab: TheLab, caller: Submitter) -> RedirectResponse:
    return _to(f"jobs/{jobs.cancel(job, lab, caller)['id']}")


@router.post("/jobs/{job}/rerun")
def rerun(job: str, form: Form, lab: TheLab, caller: Submitter) -> RedirectResponse:
    return _to(f"jobs/{jobs.rerun(job, {'missing': 'missing' in form}, lab, caller)['id']}")


@router.post("/devices/{device}/drain")
def drain(device: str, lab: TheLab, caller: Admin) -> RedirectResponse:
    devices.drain(device, {}, lab, caller)
    return _to("#devices")


@router.post("/devices/{device}/resume")
def resume(device: str, lab: TheLab, caller: Admin) -> RedirectResponse:
    devices.resume(device, lab, caller)
    return _to("#devices")


@router.post("/regressions/{regression}/accept")
def accept(regression: int, form: Form, lab: TheLab, caller: Submitter) -> RedirectResponse:
    regressions.accept(regression, _reason(form), lab, caller)
    return _to(f"regressions/{regression}")


@router.post("/regressions/{regression}/dismiss")
def dismiss(regression: int, form: Form, lab: TheLab, caller: Submitter) -> RedirectResponse:
    regressions.dismiss(regression, _reason(form), lab, caller)
    return _to(f"regressions/{regression}")
