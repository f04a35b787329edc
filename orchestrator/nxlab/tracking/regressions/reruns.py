"""Reads what the jobs that test a suspect have given so far, and chooses which to submit next."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

from nxlab.documents.jobs import Measurement
from nxlab.documents.requests import JobRequest
from nxlab.fleet import views as device_views
from nxlab.fleet.views import DeviceState
from nxlab.jobs import viewers
from nxlab.readings import MetricKey, readings, score_key
from nxlab.spec import measurement
from nxlab.spec.options import Options, Subject
from nxlab.stats import judging
from nxlab.stats.detect import Suspect
from nxlab.store import devices, jobs, runs
from nxlab.store.database import Connection
from nxlab.store.enums import RunState
from nxlab.store.nightly_records import Rerun
from nxlab.store.records import RunRecord, RunResult
from nxlab.tracking.regressions.history import SeriesHistory

# For the jobs that the lab submits for itself. People's have priority 0.
BACKGROUND_PRIORITY = -10
BACKGROUND_QUEUE_TIMEOUT_S = 4 * 3600.0
# A job keeps its phone to the end, and people may be waiting.
_MAX_JOB_SUSTAIN_S = 1800

FIT = (DeviceState.IDLE, DeviceState.BUSY)
_WORTH_WAITING_FOR = (*FIT, DeviceState.HELD)  # cooling or charging ends by itself


class Reruns:
    """All of `done` must have ended. `filed_under` is the metric whose reruns this one shares, or its own."""

    def __init__(
        self,
        connection: Connection,
        history: SeriesHistory,
        key: MetricKey,
        suspect: Suspect,
        done: Sequence[Rerun],
        filed_under: MetricKey,
    ) -> None:
        self.history, self.key, self._filed_under = history, key, filed_under
        self.trial = replace(history.trial(key, suspect), shared=history.shared(connection, key))
        self.phone = self.trial.phone
        self._metric = self.trial.rules.metric
        done = [one for one in done if one["metric"] == filed_under]
        self.jobs = [one["job"] for one in done if one["job"]]
        self._devices = {device.id: device for device in devices.everything(connection)}
        self.cause = history.points[self.trial.newest.id].job_id
        self._newest_job = jobs.find(connection, self.cause)
        self._failures: dict[str, str] = {}
        batches = [(rerun["device"], *self._samples(connection, rerun)) for rerun in done]
        self.samples = judging.samples_of(self.trial, batches, self._can_run)

    def wanted(self) -> Rerun | None:
        """Gives the rerun to submit next, or None when it is time to decide."""
        if (batch := judging.next_batch(self.trial, self.samples, self._can_run)) is None:
            return None
        return Rerun(
            metric=self._filed_under,
            device=batch.phone,
            paired=batch.paired,
            launches=self._in_one_job(batch.launches, paired=batch.paired),
            job=None,
            error=None,
        )

    def _in_one_job(self, launches: int, *, paired: bool) -> int:
        """Each launch of a sustained series takes minutes or hours. Pairs come in whole blocks."""
        if not (self._metric.timed and (sustain_s := self.history.series.options.get("sustain_s"))):
            return launches
        block, sides = (self.trial.block, 2) if paired else (1, 1)
        return min(launches, block * max(1, _MAX_JOB_SUSTAIN_S // (int(sustain_s) * block * sides)))

    def request(self, rerun: Rerun, request_id: str) -> JobRequest:
        good, new = self.history.points[self.trial.reference.id].job_id, self.cause
        series, job, scored = self.history.series, self._newest_job, score_key(self.key) is not None
        # The series alone still says how it was measured once gc has removed the job.
        known = {
            **series.options,
            **({**job.sides[0].subject, **job.options, **(job.plan or {})} if job else {}),
        }
        same, repeated = measurement.again(known, scored=scored)
        asked = job.options if job and series.suite else {}
        options: Options = {
            **repeated,
            "name": f"confirming {series.name}: {self._metric.name}"[:1000],
            "labels": {"rerun_of": new, **({"rerun_for": job.user} if job else {})},
            "device": f"id={rerun['device']}",
            "priority": min(asked.get("priority", 0), BACKGROUND_PRIORITY),
            "queue_timeout_s": asked.get("queue_timeout_s", BACKGROUND_QUEUE_TIMEOUT_S),
            "capture": self._metric.sampled_by == "capture",
            "mlia": False,
            "only_metrics": [self._metric.name],
            "launches": rerun["launches"],
        }
        if not self._metric.timed:
            options.pop("sustain_s", None)
        # Without either of these, asking for scores could bring in a dataset().
        if job and scored and (job.sides[0].dataset_files or "scores" in job.options):
            options["scores"] = self._shared_scores()
        runner_of = new if self.history.own_app(self.trial.suspect) else good
        subjects: list[Subject] = [{**same, "job": good, "runner_of": runner_of}]
        if rerun["paired"]:
            subjects.append({**same, "job": new, "runner_of": new})
            options["max_launches"] = rerun["launches"]
            options["min_effect_percent"] = series.min_effect_percent
        kind: Literal["compare", "run"] = "compare" if rerun["paired"] else "run"
        return {"kind": kind, "subjects": subjects, "options": options, "request_id": request_id}

    def _shared_scores(self) -> list[str]:
        """Names every score that both the last good point and the newest have."""
        good, new = (
            self.history.points[one.id].readings for one in (self.trial.reference, self.trial.newest)
        )
        shared = filter(None, (score_key(key) for key in new if key in good))
        return sorted({f"{one.name}:{one.output}" for one in shared})

    def away(self) -> list[str]:
        """Lists the phones whose return is a reason to try again."""
        return [self.phone] if self._state(self.phone) not in (*FIT, None) else []

    def notes(self) -> list[str]:
        return [
            *(f"A rerun on {phone} gave nothing: {why}" for phone, why in self._failures.items()),
            *(f"{device_views.describe(self._devices[phone])}." for phone in self.away()),
            *([] if self.phone in self._devices else [f"{self.phone} has left the lab."]),
        ]

    def _state(self, phone: str) -> DeviceState | None:
        return device_views.state(self._devices[phone]) if phone in self._devices else None

    def _can_run(self, phone: str) -> bool:
        return phone not in self._failures and self._state(phone) in _WORTH_WAITING_FOR

    def _samples(self, connection: Connection, rerun: Rerun) -> tuple[list[float], list[float]]:
        """Gives the samples of the last good artifacts, and of the new. A phone that gives none is not asked again."""
        run = next(iter(runs.of_job(connection, rerun["job"])), None)
        samples = _samples_of(result, self.key) if run and (result := answer(run)) else None
        if samples and samples[0] and all(self._metric.can_scale(one) for side in samples for one in side):
            return samples[0], samples[1]
        error = run.error if run else rerun["error"]
        cancelled = run is not None and run.state == RunState.CANCELLED
        ended = "it was cancelled." if cancelled else f"it measured no {self._metric.name}."
        self._failures[rerun["device"]] = viewers.message(error) if error else ended
        return [], []


def answer(run: RunRecord) -> RunResult | None:
    """Gives the result of a run that passed, or that failed only because its comparison found a regression."""
    answered = run.state == RunState.PASSED or (run.error and run.error["code"] == "regressed")
    return run.result if answered else None


def _samples_of(result: RunResult, key: MetricKey) -> Sequence[list[float]] | None:
    def of(measured: Measurement) -> list[float]:
        reading = readings(measured, score.dataset if score else "").get(key)
        return list(reading.samples) if reading else []

    score, comparison = score_key(key), result["comparison"]
    if comparison is None:
        return of(result), []
    if score:
        return both if all(both := [of(comparison["a"]), of(comparison["b"])]) else None
    return next((one["samples"] for one in comparison["results"] if one["metric"] == key), None)
