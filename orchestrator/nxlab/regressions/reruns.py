"""The jobs that test one suspect: what they have given so far, and which to submit next."""

from collections.abc import Sequence
from typing import Literal

import sqlalchemy as sa
from typing_extensions import TypedDict

from nxlab.documents.jobs import Error
from nxlab.documents.nightly import Metric
from nxlab.documents.requests import JobRequest, Options, Subject
from nxlab.fleet import views as device_views
from nxlab.regressions.history import Stored
from nxlab.stats import judging
from nxlab.stats.detect import Suspect
from nxlab.store.tables import Row, jobs, runs
from nxlab.suites import cells

FIT = ("idle", "busy")
_WORTH_WAITING_FOR = (*FIT, "held")  # cooling or charging ends by itself


class Rerun(TypedDict):
    metric: Metric
    device: str
    paired: bool  # new against last good; otherwise the last good artifacts alone
    launches: int
    job: str | None
    error: Error | None  # why there is no job


class Trial:
    """All of `done` must have ended."""

    def __init__(
        self,
        connection: sa.Connection,
        stored: Stored,
        metric: Metric,
        suspect: Suspect,
        done: Sequence[Rerun],
    ) -> None:
        self.stored, self.metric, self.suspect = stored, metric, suspect
        self.case = stored.case(metric, suspect)
        self.phone = self.case.newest.phone
        self.jobs = [one["job"] for one in done if one["job"] and one["metric"] == metric]
        self._devices = {row.id: row for row in device_views.everything(connection)}
        newest = sa.select(jobs).where(jobs.c.id == stored.rows[suspect.point].job_id)
        self._newest_job = connection.execute(newest).first()
        self._failures: dict[str, str] = {}
        self.reruns = judging.Reruns()
        good: dict[str, list[float]] = {}
        for rerun in done:
            if rerun["metric"] == metric:
                old, new = self._samples(connection, rerun)
                good.setdefault(rerun["device"], []).extend(old)
                self.reruns.new += new
        self.reruns.good = good.get(self.phone, [])
        # One that has given samples stays the sibling.
        siblings = [phone for phone in self.case.siblings if good.get(phone) or self._can_run(phone)]
        if siblings:
            self.reruns.sibling_phone = sibling = max(siblings, key=lambda phone: len(good.get(phone, [])))
            self.reruns.sibling = good.get(sibling, [])

    def wanted(self) -> list[Rerun]:
        """Empty when it is time to decide."""
        asked = judging.next_launches(self.case, self.reruns)
        steps = [
            (self.phone, True, asked.pairs),
            (self.phone, False, asked.good),
            (self.reruns.sibling_phone or "", False, asked.sibling),
        ]
        return [
            Rerun(metric=self.metric, device=device, paired=paired, launches=count, job=None, error=None)
            for device, paired, count in steps
            if count and self._can_run(device)
        ]

    def request(self, rerun: Rerun, request_id: str) -> JobRequest:
        good, new = (self.stored.rows[at].job_id for at in (self.suspect.last_good, self.suspect.point))
        subjects: list[Subject] = [
            {"job": good, "runner_of": new if self.stored.own_app(self.suspect) else good}
        ]
        series, job = self.stored.series, self._newest_job
        asked = job.options if job and series.suite else {}
        options: Options = {
            "name": f"confirming {series.name}: {self.metric}"[:1000],
            "device": f"id={rerun['device']}",
            "priority": asked.get("priority", cells.DEFAULT_PRIORITY),
            "queue_timeout_s": asked.get("queue_timeout_s", cells.DEFAULT_QUEUE_TIMEOUT_S),
            "repeat": series.options["repeat"],
            "warmup": series.options["warmup"],
            "statistics_mode": series.options["statistics_mode"],
            "capture": self.metric == "cycles",
            "mlia": False,
            # A plain job captures once, so its cycles come one job at a time.
            "launches": rerun["launches"] if rerun["paired"] or self.metric == "latency" else 1,
        }
        if job:
            options["timeout_s"] = job.plan["timeout_s"]
        if rerun["paired"]:
            subjects.append({"job": new, "runner_of": new})
            options["max_launches"] = rerun["launches"]
            options["min_effect_percent"] = series.min_effect_percent
        kind: Literal["compare", "run"] = "compare" if rerun["paired"] else "run"
        return {"kind": kind, "subjects": subjects, "options": options, "request_id": request_id}

    def away(self) -> list[str]:
        """The phones whose return is a reason to try again."""
        needed = [self.phone, *(() if self.reruns.sibling else self.case.siblings)]
        return [phone for phone in needed if phone in self._devices and self._state(phone) not in FIT]

    def notes(self) -> list[str]:
        return [
            *(f"A rerun on {phone} gave nothing: {why}" for phone, why in self._failures.items()),
            *(f"{device_views.describe(self._devices[phone])}." for phone in self.away()),
            *([] if self.phone in self._devices else [f"{self.phone} has left the lab."]),
        ]

    def _state(self, phone: str) -> str | None:
        return device_views.state(self._devices[phone])[0] if phone in self._devices else None

    def _can_run(self, phone: str) -> bool:
        return phone not in self._failures and self._state(phone) in _WORTH_WAITING_FOR

    def _samples(self, connection: sa.Connection, rerun: Rerun) -> Sequence[list[float]]:
        """Of the last good artifacts, and of the new. A phone that gives none is not asked again."""
        run = connection.execute(sa.select(runs).where(runs.c.job_id == rerun["job"])).first()
        samples = _samples_of(run, self.metric) if run and answered(run) else None
        if samples and samples[0] and all(map(all, samples)):
            return samples
        error = run.error if run else rerun["error"]
        ended = "it was cancelled." if run and run.state == "cancelled" else f"it measured no {self.metric}."
        self._failures[rerun["device"]] = error["message"] if error else ended
        return [], []


def answered(run: Row) -> bool:
    return bool(run.state == "passed" or (run.error and run.error["code"] == "regressed"))


def _samples_of(run: Row, metric: Metric) -> Sequence[list[float]] | None:
    if comparison := run.result["comparison"]:
        return next((one["samples"] for one in comparison["results"] if one["metric"] == metric), None)
    if metric == "latency":
        return run.result["latency_ms"]["samples"], []
    return ([run.result["cycles"]["total"]], []) if run.result["cycles"] else None
