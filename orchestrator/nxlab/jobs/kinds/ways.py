"""What a result says of how its runner was started."""

from nxlab.documents.jobs import Conditions
from nxlab.jobs.kinds.session import Session
from nxlab_agent.android.faults import SETTINGS_CURE
from nxlab_agent.contract import RunnerKind


def has_executable(session: Session) -> bool:
    return any(side.runner and side.runner.kind == RunnerKind.EXECUTABLE for side in session.sides)


def why_no_capture(session: Session) -> str:
    if session.device["kind"] == "host":
        return "the host device has no NX."
    if has_executable(session):
        return "a plain executable cannot load the capture layer. Run with the APK for them."
    return "the workload dispatches no graph."


def notes(conditions: Conditions) -> list[str]:
    if refused := conditions.get("settings_refused"):
        names = ", ".join(str(refused).split())
        return [
            f"The phone refused to change {names}, so the screen may not have been held on. {SETTINGS_CURE}"
        ]
    return []
