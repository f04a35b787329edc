"""Checks launches' outputs. A workload gives the same bytes run after run, and those are compared once."""

import copy
from collections import defaultdict
from collections.abc import Sequence

from nxlab.documents.jobs import Measurement
from nxlab.documents.results import Outputs
from nxlab.jobs.kinds.session import Launched, Session, each_window
from nxlab.jobs.library import StoredWorkload
from nxlab.jobs.quality import evaluation
from nxlab.quality import outputs
from nxlab.workloads.scenario import EXPORT_RECORD

_MOST_KEPT = 1000
_verdicts: dict[tuple[object, ...], Outputs] = {}

FIRST_ITERATION = "first-iteration"


def check(workload: StoredWorkload, launched: Launched) -> Outputs:
    key = workload.hash, *sorted(launched.output_hashes.items())
    if known := _verdicts.get(key):
        return copy.deepcopy(known)
    reference = _reference(workload)
    verdict = outputs.check(launched.outputs, workload.expected, workload.info, is_exported=bool(reference))
    if reference:
        verdict["against"] = reference
    # A failure may come from a copy that was damaged after it was hashed.
    if verdict["passed"] is not False:
        if len(_verdicts) >= _MOST_KEPT:
            _verdicts.clear()
        _verdicts[key] = copy.deepcopy(verdict)
    return verdict


def _reference(workload: StoredWorkload) -> str | None:
    """Names what gave the expected values, where an export did."""
    if not (workload.expected and EXPORT_RECORD in workload.files):
        return None
    record = evaluation.boundary_of(workload).record
    return record.reference if record else None


class _Checks:
    """Equal outputs are checked once."""

    def __init__(self, workload: StoredWorkload) -> None:
        self._workload = workload
        self._done: dict[frozenset[tuple[str, str]], Outputs] = {}

    def of(self, launched: Launched) -> Outputs:
        key = frozenset(launched.output_hashes.items())
        if key not in self._done:
            self._done[key] = check(self._workload, launched)
        return self._done[key]

    def drifted(self, launched: Sequence[Launched]) -> dict[int, list[Launched]]:
        """Groups the launches of each number of iterations after which the outputs were never right."""
        groups = defaultdict(list)
        for one in launched:
            if one.launch.keep_outputs and one.launch.iterations > 1:
                groups[one.launch.iterations].append(one)
        return {
            iterations: group
            for iterations, group in groups.items()
            if all(self.of(one)["passed"] is False for one in group)
        }


def launch_first_iteration(
    session: Session, position: int, launched: Sequence[Launched], prefix: str = ""
) -> list[Launched]:
    """Runs any untimed launches that are needed to check the outputs of a side's `launched`.

    If a scenario reads what it writes, its expected outputs are those of one iteration.
    """
    workload, timeout_s = session.workloads[position], session.plan["timeout_s"]
    state = workload.info.carried_state
    if state == "none" or not workload.info.outputs:
        return []
    drifted = _Checks(workload).drifted(each_window(launched)) if workload.expected else {}
    if state == "possible" and not drifted:
        return []
    # State repeats itself, and a passing fault of the device does not.
    planned = {FIRST_ITERATION: 1} | {f"recheck-{n}": n for n, group in drifted.items() if len(group) == 1}
    batch = [
        workload.launch(prefix + name, iterations, timeout_s, keep_outputs=True)
        for name, iterations in planned.items()
    ]
    return session.run(session.sides[position].runner, batch, keep_hot=True)


def revise_by_first_iteration(
    result: Measurement, workload: StoredWorkload, launched: Sequence[Launched], extra: Sequence[Launched]
) -> Measurement:
    """Judges the result's outputs anew, if `launch_first_iteration` gave `extra` launches."""
    if not extra:
        return result
    checks, everything = _Checks(workload), [*extra, *each_window(launched)]
    first, drifted = checks.of(extra[0]), checks.drifted(everything)
    if first["passed"] is False:
        return {**result, "outputs": first}
    for one in everything:
        is_held = one.launch.keep_outputs and one.launch.iterations not in drifted
        if is_held and (wrong := checks.of(one))["passed"] is False:
            for each in wrong["checks"]:
                if each["passed"] is False:
                    each["message"] += f" (in {one.launch.name}; {extra[0].launch.name} was right)"
            return {**result, "outputs": wrong}
    notes = list(result["notes"])
    if any(one.output_hashes != extra[0].output_hashes for one in launched):
        notes.append(
            "The outputs change from one iteration to the next, as they do when a scenario reads what it writes."
            " Those that are checked and saved come from an untimed launch of one iteration."
        )
    return {**result, "outputs": first, "notes": notes}
