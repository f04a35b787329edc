"""Decides which buttons a page offers its reader. The routes that they post to check it all again."""

from dataclasses import dataclass

from nxlab.documents.jobs import Job
from nxlab.documents.lab import Device, Role
from nxlab.documents.nightly import Finding, Incident
from nxlab.jobs.states import RUNS_WITHOUT_RESULT


@dataclass(frozen=True)
class Button:
    label: str
    path: str  # under actions/
    flag: str | None = None  # a field that is sent with it
    needs_reason: bool = False


@dataclass(frozen=True)
class Reader:
    role: Role = "viewer"
    name: str = ""
    form_key: str = ""

    def _acts_for(self, owner: str | None) -> bool:
        return self.role == "admin" or (self.role != "viewer" and self.name == owner)

    def of_job(self, job: Job, owner: str) -> list[Button]:
        if self.role == "viewer":
            return []
        path, own = f"jobs/{job['id']}", self._acts_for(owner)
        if job["finished_at"] is None:
            return [Button("Cancel", f"{path}/cancel")] if own else []
        again = [Button("Run again", f"{path}/rerun")]
        if own and any(run["state"] in RUNS_WITHOUT_RESULT for run in job["runs"]):
            again.append(Button("Run what is missing", f"{path}/rerun", "missing"))
        return again

    def of_pair(self, a: Job, b: Job) -> list[Button]:
        can_run = all(job["subjects"][0]["workload"] for job in (a, b)) and self.role != "viewer"
        return [Button("Run a comparison", f"jobs/{a['id']}/compare?b={b['id']}")] if can_run else []

    def of_device(self, device: Device, drained: bool) -> list[Button]:
        """Its state does not say whether it is `drained` itself: it may be busy, or on a drained host."""
        if self.role != "admin":
            return []
        out = drained or device["state"] in ("quarantined", "needs-attention")
        return [
            Button("Resume" if out else "Drain", f"devices/{device['id']}/{'resume' if out else 'drain'}")
        ]

    def of_regression(self, regression: Finding) -> list[Button]:
        if not (regression["open"] and self._acts_for(regression["owner"])):
            return []
        return _closing(f"regressions/{regression['id']}")

    def of_incident(self, incident: Incident) -> list[Button]:
        sole_owner = incident["owners"][0] if len(incident["owners"]) == 1 else None
        return (
            _closing(f"incidents/{incident['id']}") if incident["open"] and self._acts_for(sole_owner) else []
        )


def _closing(path: str) -> list[Button]:
    return [Button("Accept", f"{path}/accept", needs_reason=True), Button("Dismiss", f"{path}/dismiss")]


NOBODY = Reader()
