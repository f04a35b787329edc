"""Results as flat rows, which `pandas.DataFrame` takes as they are."""

from nxlab.documents.jobs import Job, Run
from nxlab.errors import InputError


def chosen_run(job: Job, device: str | None) -> Run:
    """That of `device`, or else the first with cycles, or else the first with any result."""
    measured = {run["device"]["id"]: run for run in job["runs"] if run["device"] and run["latency_ms"]}
    if not measured:
        raise InputError(f"Job {job['id']} has no result ({job['state']}). See `nxlab status {job['id']}`.")
    if device is not None and device not in measured:
        raise InputError(f"Job {job['id']} has no result from {device!r}. It has: {', '.join(measured)}.")
    return measured[device] if device else max(measured.values(), key=lambda run: bool(run["cycles"]))
