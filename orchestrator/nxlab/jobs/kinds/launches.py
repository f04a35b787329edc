"""The launches that a job's plan calls for."""

from nxlab.jobs.kinds import ways
from nxlab.jobs.kinds.session import Session
from nxlab.jobs.library import StoredWorkload
from nxlab_agent.contract import CaptureRequest, Launch

_CAPTURED_DISPATCHES = 3
_MAX_CAPTURE_WARMUP = 10


def timed(session: Session, workload: StoredWorkload, name: str, *, first: bool) -> Launch:
    """Where there is something to check them against, every launch's outputs are fetched."""
    plan = session.plan
    iterations = session.warmup["iterations"] + plan["repeat"]
    return Launch(
        name, workload.payload, iterations, plan["timeout_s"], keep_outputs=first or bool(workload.expected)
    )


def can_capture(session: Session, workload: StoredWorkload) -> bool:
    has_layer = session.device["kind"] != "host" and not ways.has_executable(session)
    return session.plan["capture"] and workload.info.graph_dispatches > 0 and has_layer


def capturing(session: Session, workload: StoredWorkload, name: str) -> Launch:
    plan = session.plan
    first = min(max(plan["warmup"], 1), _MAX_CAPTURE_WARMUP)  # iteration 0 is cold
    first, last = workload.info.capture or (first, first + min(plan["repeat"], _CAPTURED_DISPATCHES) - 1)
    request = CaptureRequest(plan["statistics_mode"], first, last)
    return Launch(
        name, workload.payload, last + 1, plan["timeout_s"], request, keep_outputs=bool(workload.expected)
    )
