"""Trial launches, which find how long times take to settle.

A GPU's governor raises the clock over some tenths of a second, so a short launch of a fast model can be slow
throughout and still look steady. A trial therefore lasts about a second, whatever its times look like.
"""

import itertools
import math
import statistics

from nxlab.jobs.kinds.session import Session
from nxlab.limits import MAX_ITERATIONS
from nxlab.runtimes.scenario.latency import read_launch
from nxlab.stats import trends
from nxlab_agent.contract import Launch

_FIRST_ITERATIONS = 20
_TRIAL_MS, _LONG_TRIAL_MS = 1000, 4000
_ENOUGH = 0.6  # of a trial's intended length
# Each iteration also waits on a submit, so this many last a second however short their dispatches are.
_ITERATIONS_PER_MS = 5
_MAX_TRIALS = 4
_MARGIN = 1.5


def find(session: Session) -> None:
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
    side, workload = session.sides[position], session.workloads[position]
    prefix = f"{'ab'[position]}-" if session.sides[1:] else ""
    iterations, wanted_ms = _FIRST_ITERATIONS, _TRIAL_MS
    for number in itertools.count(1):
        if not session.replaying:
            session.progress(f"trial launch of {iterations} iterations, to find the warm-up")
        trial = Launch(f"{prefix}trial-{number}", workload.payload, iterations, session.plan["timeout_s"])
        (launched,) = session.run(side.runner, [trial], keep_hot=True)
        times_ms = read_launch(launched.folder, 0, iterations).iterations_ms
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
