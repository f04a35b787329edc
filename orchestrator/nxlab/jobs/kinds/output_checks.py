"""Checks a launch's outputs. A workload gives the same bytes run after run, and those are compared once."""

import copy

from nxlab.documents.results import Outputs
from nxlab.jobs.kinds.session import Launched
from nxlab.jobs.library import StoredWorkload
from nxlab.jobs.quality import evaluation
from nxlab.quality import outputs
from nxlab.workloads.scenario import EXPORT_RECORD

_MOST_KEPT = 1000
_verdicts: dict[tuple[object, ...], Outputs] = {}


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
