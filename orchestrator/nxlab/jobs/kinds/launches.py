"""Makes the launches that a job's plan calls for, and runs the trials that find the warm-up."""

import itertools
import math
import statistics

from nxlab.jobs.kinds import conditions
from nxlab.jobs.kinds.session import Session
from nxlab.jobs.library import StoredWorkload
from nxlab.limits import MAX_ITERATIONS
from nxlab.stats import trends
from nxlab_agent.contract import CaptureRequest, Launch

_CAPTURED_DISPATCHES = 3
_MAX_CAPTURE_WARMUP = 10
_FIRST_ITERATIONS = 20
_TRIAL_MS, _LONG_TRIAL_MS = 1000, 4000
_ENOUGH = 0.6  # of a trial's intended length
# Each iteration also waits on a submit, so this many last a second however short their dispatches are.
_ITERATIONS_PER_MS = 5
_MAX_TRIALS = 4
_MARGIN = 1.5


def timed(session: Session, workload: StoredWorkload, name: str, *, first: bool) -> Launch:
    """Where there is something to check them against, every launch's outputs are fetched."""
    plan = session.plan
    iterations = session.warmup["iterations"] + plan["repeat"]
    return workload.launch(name, iterations, plan["timeout_s"], keep_outputs=first or bool(workload.expected))


def can_capture(session: Session, workload: StoredWorkload) -> bool:
    if not workload.runtime.uses_capture_layer:
        return session.plan["capture"]
    has_layer = session.device["kind"] != "host" and not conditions.has_executable(session)
    return session.plan["capture"] and workload.info.graph_dispatches > 0 and has_layer


def capturing(session: Session, workload: StoredWorkload, name: str) -> Launch:
    plan = session.plan
    first = min(max(plan["warmup"], 1), _MAX_CAPTURE_WARMUP)  # iteration 0 is cold
    first, last = workload.info.capture or (first, first + min(plan["repeat"], _CAPTURED_DISPATCHES) - 1)
    request = CaptureRequest(plan["statistics_mode"], first, last)
    return workload.launch(name, last + 1, plan["timeout_s"], request, keep_outputs=bool(workload.expected))


def find_warm_up(session: Session) -> None:
    """Sets the session's warm-up, and each workload's pace. Both sides of a comparison get the longer one."""
    plan = session.plan
    settling = plan.get("settle", False)
    if not settling and "sustain_s" not in plan:
        return
    found = [_try(session, position, settling) for position in range(len(session.sides))]
    if settling:
        longest = max(plan["warmup"], *(iterations for iterations, _ in found))
        iterations = min(longest, MAX_ITERATIONS - plan["repeat"])
        session.warmup = {
            "iterations": iterations,
            "settled": iterations == longest and all(settled for _, settled in found),
        }


def _try(session: Session, position: int, settling: bool) -> tuple[int, bool]:
    """Runs trials, and returns the warm-up that they show and whether the times settled.

    A GPU's governor raises the clock over some tenths of a second, so a short launch of a fast model can be slow
    throughout and still look steady. A trial therefore lasts about a second, whatever its times look like.
    """
    side, workload = session.sides[position], session.workloads[position]
    prefix = f"{'ab'[position]}-" if session.sides[1:] else ""
    iterations, wanted_ms = _FIRST_ITERATIONS, _TRIAL_MS
    for number in itertools.count(1):
        if not session.replaying:
            session.progress(f"trial launch of {iterations} iterations, to find the warm-up")
        trial = workload.launch(f"{prefix}trial-{number}", iterations, session.plan["timeout_s"])
        (launched,) = session.run(side.runner, [trial], keep_hot=True)
        times_ms = launched.timing(warmup=0).iterations_ms
        pace_ms = session.pace_ms[workload.hash] = statistics.median(times_ms[-(iterations // 4) :])
        warming = trends.warming_iterations(times_ms)
        settled = warming <= iterations // 2
        # The first iteration may have compiled something, with the GPU idle.
        lasted_ms = max(sum(times_ms[1:]), iterations / _ITERATIONS_PER_MS)
        if lasted_ms >= _ENOUGH * wanted_ms:
            if settled or lasted_ms >= _ENOUGH * _LONG_TRIAL_MS:
                break
            wanted_ms = _LONG_TRIAL_MS
        if not settling or number == _MAX_TRIALS:
            break
        iterations = max(iterations + 1, math.ceil(wanted_ms * min(1 / pace_ms, _ITERATIONS_PER_MS)))
    return min(math.ceil(_MARGIN * warming), iterations), settled
