"""Says for a result how its runner was started, and under which conditions."""

from collections.abc import Sequence
from statistics import median_low

from nxlab.documents.jobs import Conditions
from nxlab.jobs.kinds.session import Session
from nxlab_agent.android.faults import SETTINGS_CURE
from nxlab_agent.contract import Reading, RunnerKind


def has_executable(session: Session) -> bool:
    return any(side.runner and side.runner.kind == RunnerKind.EXECUTABLE for side in session.sides)


def why_no_capture(session: Session) -> str:
    if session.device["kind"] == "host":
        return "the host device has no NX."
    if has_executable(session):
        return "a plain executable cannot load the capture layer. Run with the APK for them."
    return "the workload dispatches no graph."


def overall(each: Sequence[Conditions]) -> Conditions:
    """Merges the launches' conditions. Where they differ, the result has the least favourable."""
    keys = dict.fromkeys(key for conditions in each for key in conditions)
    return {key: _merged(key, [one[key] for one in each if one.get(key) is not None]) for key in keys}


def _merged(key: str, values: Sequence[Reading]) -> Reading:
    if len(set(values)) <= 1:
        return values[0] if values else None
    if all(isinstance(value, bool) for value in values):
        return key == "battery_saver"  # The others are favourable when true.
    numbers = [value for value in values if isinstance(value, int | float)]
    if len(numbers) < len(values):
        return ", then ".join(map(str, dict.fromkeys(values)))
    if key.endswith("_median_khz"):
        return median_low(numbers)
    return min(numbers) if key.endswith(("_lowest_khz", "_limit_khz", "threads")) else max(numbers)


def notes_of_cores(each: Sequence[Conditions]) -> list[str]:
    """Android may park cores or narrow the shell's set, and the runner takes a thread for each that it finds."""
    if len(used := dict.fromkeys(str(one["cores"]) for one in each if one.get("cores"))) > 1:
        return [
            f"The launches ran on different cores ({'; '.join(used)}). Give --threads to fix their number."
        ]
    return []


def notes(conditions: Conditions) -> list[str]:
    if refused := conditions.get("settings_refused"):
        names = ", ".join(str(refused).split())
        return [
            f"The phone refused to change {names}, so the screen may not have been held on. {SETTINGS_CURE}"
        ]
    return []
