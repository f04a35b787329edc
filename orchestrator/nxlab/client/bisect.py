"""Finds the commit that made a model worse, by comparisons on the lab's devices."""

from __future__ import annotations

import hashlib
import itertools
import json
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Literal, Unpack, cast

from nxlab.client.base import StrPath
from nxlab.client.jobs import JobCalls, needs_export
from nxlab.documents import SCHEMA_VERSION
from nxlab.errors import Fault, InputError, LabError

if TYPE_CHECKING:
    from nxlab.client.git import Checkouts
    from nxlab.documents.jobs import Bisection, BisectStep, Job, MetricVerdict
    from nxlab.spec.options import Options, Subject

Standing = Literal["good", "bad", "unknown"]

_MAX_MIN_EFFECT_PERCENT = 50
# Refusals that any commit would have met.
_AIMS = ("require_scores", "score_range")  # of --precision mixed
_NOT_THE_COMMITS = ("unauthenticated", "forbidden", "over-limit", "too-many-requests", "no-match")
_LENT_NAMED = 5
_TRIES = 2  # of a comparison that tells nothing, before its commit is stepped round


@dataclass(frozen=True)
class Change:
    """This holds what got worse from the good commit to the bad one."""

    results: Sequence[MetricVerdict]

    @classmethod
    def among(cls, results: Sequence[MetricVerdict]) -> Change:
        return cls(
            [
                result
                for result in results
                if result["verdict"] == "regressed" and result["metric"] != "outputs"
            ]
        )

    @property
    def metrics(self) -> list[str]:
        return sorted({result["metric"] for result in self.results})

    def min_effect_percent(self, asked: float) -> float:
        """Returns half the change, as it takes few launches to tell on which side of that a commit lies."""
        ratios = [abs(ratio - 1) for one in self.results if "against" not in one and (ratio := one["ratio"])]
        return round(min(max(asked, 50 * min(ratios, default=0)), _MAX_MIN_EFFECT_PERCENT), 2)

    def standing(self, results: Sequence[MetricVerdict]) -> Standing:
        """Judges the B of a comparison. Metrics and phone models that the change spared have no say."""
        found = {_key(result): result for result in results}
        each = {_standing(found.get(_key(whole)), whole) for whole in self.results}
        return "bad" if "bad" in each else "unknown" if "unknown" in each else "good"


def _key(result: MetricVerdict) -> tuple[object, ...]:
    return result["device_model"], result["virtual"], result["metric"], result.get("output")


def _standing(result: MetricVerdict | None, whole: MetricVerdict) -> Standing:
    if result is None:
        return "unknown"
    if result["verdict"] != "inconclusive":
        return "bad" if result["verdict"] == "regressed" else "good"
    (low, high), change = result["interval"], whole["ratio"]
    if "against" in result or low is None or high is None or change is None or change < 1:
        return "unknown"
    # Too wide for a verdict, but it may still rule out either no change or the whole change.
    return "good" if low <= 1 and high < change else "bad" if low > 1 and high >= change else "unknown"


def search(
    parents: Mapping[str, Sequence[str]],
    standing: Callable[[str], Standing],
    differs: Callable[[str, str], Standing],
) -> list[str]:
    """Returns the commits that may be to blame, oldest first. `parents` ends with the bad one and lacks the good.

    `standing` is of a commit against the good one, and `differs` of one against its parent.
    """
    ancestors: dict[str, int] = {}  # a bit for the commit itself, and for each that leads to it
    for position, (commit, its_parents) in enumerate(parents.items()):
        ancestors[commit] = 1 << position
        for parent in its_parents:
            ancestors[commit] |= ancestors.get(parent, 0)

    def named(bits: int) -> list[str]:
        return [commit for position, commit in enumerate(parents) if bits >> position & 1]

    *_, worst = parents
    left, unknown = ancestors[worst], set[str]()
    while untried := [commit for commit in named(left) if commit != worst and commit not in unknown]:
        commit = min(untried, key=lambda one: abs(2 * (ancestors[one] & left).bit_count() - left.bit_count()))
        if (found := standing(commit)) == "bad":
            worst, left = commit, left & ancestors[commit]
        elif found == "good":
            left &= ~ancestors[commit]
        else:
            unknown.add(commit)
    candidates, (parent, *_) = named(left), parents[worst] or [""]
    # One wrong answer on the way, or a change made of many small ones, ends at a commit that changes little.
    if len(candidates) == 1 and parent in parents and differs(parent, worst) == "good":
        return list(parents)
    return candidates


class BisectCalls(JobCalls):
    def bisect(
        self,
        path: StrPath,
        good: str,
        bad: str,
        *,
        subject: Callable[[Path], Subject] | None = None,
        params: Mapping[str, object] | None = None,
        on_step: Callable[[BisectStep], None] | None = None,
        **options: Unpack[Options],
    ) -> Bisection:
        """Finds the commit that made `path` worse. The same call again resumes, as the lab still has the jobs.

        `subject` uploads one commit's copy of `path`: `lambda path: client.subject(path, precision="int8")`.
        Give `params` here too, if they name files that git ignores.
        """
        from nxlab.client.git import Checkouts
        from nxlab.workloads.sources import gather

        with tempfile.TemporaryDirectory(prefix="nxlab-bisect-") as scratch:
            checkouts = Checkouts(Path(path), Path(scratch))
            ends = checkouts.commit(good), checkouts.commit(bad)
            try:
                if lent := checkouts.borrow(gather(Path(path), params).files.values()):
                    names = ", ".join(map(str, lent[:_LENT_NAMED])) + (", ..." if lent[_LENT_NAMED:] else "")
                    self._say(f"Git ignores these, so every commit gets your checkout's: {names}")
            except InputError as error:
                self._say(
                    f"Files that git ignores are left out, as the working copy cannot be read: {error.message}"
                )
            upload = subject or partial(self.subject, params=params)
            create = partial(self._create, bisection=f"bisect-{_digest([checkouts.relative, ends])[:10]}")
            search = _Search(self, create, checkouts, upload, options, on_step, self._say)
            try:
                return search.run(*ends)
            finally:
                for name in sorted(checkouts.left_empty):
                    self._say(f"The submodule {name} was left empty where your checkout lacks its commit.")

    def _say(self, text: str) -> None:
        if self._progress:
            self._progress(text)


class _Unusable(Exception):
    """The commit cannot be measured, through its own fault."""

    def __init__(self, why: str, job: str | None = None) -> None:
        self.why, self.job = why, job


class _Search:
    def __init__(
        self,
        client: JobCalls,
        create: Callable[[str, Sequence[Subject], Options, str], Job],
        checkouts: Checkouts,
        upload: Callable[[Path], Subject],
        options: Options,
        on_step: Callable[[BisectStep], None] | None,
        say: Callable[[str], None],
    ) -> None:

        self._client, self._create, self._checkouts, self._upload = client, create, checkouts, upload
        self._options, self._on_step, self._say = options, on_step, say
        self._workloads: dict[str, tuple[Subject, str]] = {}  # by commit, with what identifies the workload
        self._answers: dict[tuple[str, str], tuple[Standing, BisectStep]] = {}  # by the two workloads
        self._steps: list[BisectStep] = []
        self._change = Change([])

    def run(self, good: str, bad: str) -> Bisection:

        parents, candidates = self._checkouts.between(good, bad), []
        try:
            same = self._workload(good)[1] == self._workload(bad)[1]
            job = None if same else self._compare(good, bad, 1)
        except _Unusable as error:
            raise InputError(f"--good and --bad must both run. {error.why}") from error
        if job is None:
            self._standing(good, bad)
        else:
            self._change = Change.among(job["results"])
            if not self._change.results and _was_cut_short(job):
                raise _stopped(job)
            step = self._record(
                bad, good, job["id"], job["verdict"] or "inconclusive", _doubt(job, self._change)
            )
            self._answers[self._workload(good)[1], self._workload(bad)[1]] = "bad", step
        if self._change.results:
            from nxlab.readings import DEFAULT_MIN_EFFECT_PERCENT

            asked = self._options.get("min_effect_percent") or DEFAULT_MIN_EFFECT_PERCENT
            self._options = {
                **self._options,
                "min_effect_percent": self._change.min_effect_percent(asked),
                "only_metrics": self._change.metrics,
            }
            candidates = search(parents, lambda commit: self._standing(good, commit), self._standing)
        elif moved := [name for name, commits in self._checkouts.left_empty.items() if len(commits) > 1]:
            raise InputError(
                f"The submodule {moved[0]} differs between --good and --bad, and your checkout lacks it. "
                "No other change was found. Run `git submodule update --init --recursive`, and repeat the command."
            )
        named = {*candidates, *(step["commit"] for step in self._steps)}
        return {
            "schema_version": SCHEMA_VERSION,
            "culprit": candidates[0] if len(candidates) == 1 else None,
            "candidates": candidates,
            "steps": self._steps,
            "change": list(self._change.results),
            "titles": {commit: self._checkouts.title(commit) for commit in parents if commit in named},
        }

    def _standing(self, base: str, commit: str) -> Standing:
        try:
            pair = self._workload(base)[1], self._workload(commit)[1]
            if pair[0] == pair[1]:
                self._record(commit, base, None, "same", f"the same workload as {base[:10]}")
                return "good"
            if pair in self._answers:
                standing, step = self._answers[pair]
                self._record(
                    commit, base, step["job"], step["verdict"], f"the same workload as {step['commit'][:10]}"
                )
                return standing
            for number in range(1, _TRIES + 1):
                job = self._compare(base, commit, number)
                standing = self._change.standing(job["results"])
                verdict = {"good": "same", "bad": "regressed", "unknown": "inconclusive"}[standing]
                self._answers[pair] = standing, self._record(commit, base, job["id"], verdict)
                if standing != "unknown":
                    break
        except _Unusable as error:
            self._record(commit, base, error.job, "skipped", error.why)
            return "unknown"
        return standing

    def _record(
        self, commit: str, base: str, job: str | None, verdict: str, note: str | None = None
    ) -> BisectStep:
        step = cast(
            "BisectStep", {"commit": commit, "against": base, "job": job, "verdict": verdict, "note": note}
        )
        self._steps.append(step)
        if self._on_step:
            self._on_step(step)
        return step

    def _workload(self, commit: str) -> tuple[Subject, str]:
        if commit not in self._workloads:
            try:
                path = self._checkouts.at(commit)
                if not (path.exists() or ":" in path.name):  # FILE:FUNCTION
                    raise _Unusable(f"{commit[:10]} has no {self._checkouts.relative}.")
                subject = self._upload(path)
                identity = _digest(subject | {"upload": {**subject["upload"], "origin": None}})
                if needs_export(subject):
                    self._say(f"exporting {commit[:10]}")
                    options: Options = {"validate": False}
                    if subject.get("precision") == "mixed":
                        aims = {key: one for key, one in self._options.items() if key in _AIMS}
                        options, identity = options | cast("Options", aims), _digest([identity, aims])
                    job = self._finished(
                        commit, identity, lambda key: self._create("export", [subject], options, key)
                    )
                    identity = job["subjects"][0]["workload"] or identity
            except LabError as error:
                if error.kind != Fault.INPUT or error.code in _NOT_THE_COMMITS:
                    raise
                raise _Unusable(f"{commit[:10]} cannot be used: {error.message}") from error
            self._workloads[commit] = subject, identity
        return self._workloads[commit]

    def _compare(self, base: str, commit: str, number: int) -> Job:
        (a, first), (b, second) = self._workload(base), self._workload(commit)
        name = f"bisect {self._checkouts.relative}: {base[:10]} vs {commit[:10]}"[-1000:]
        options: Options = {**self._options, "name": self._options.get("name") or name}
        self._say(f"comparing {commit[:10]} with {base[:10]}")
        try:
            return self._finished(
                commit,
                _digest([a, b, first, second, options, number]),
                lambda key: self._create("compare", [a, b], options, key),
            )
        except LabError as error:
            # The ends were accepted with the same options, so a refusal is this commit's own.
            if not self._steps or error.kind != Fault.INPUT or error.code in _NOT_THE_COMMITS:
                raise
            raise _Unusable(f"{commit[:10]} cannot be used: {error.message}") from error

    def _finished(self, commit: str, request: str, submit: Callable[[str], Job]) -> Job:
        """Returns the job that answered this request before, or else a new one.

        A stored failure is not trusted: its container may have been killed, or a limit raised since.
        """
        for number in itertools.count():
            key = f"bisect-{request}-{number}"
            try:
                job = submit(key)
                if job["finished_at"] is None:
                    job = self._client.wait(job["id"])
                    break
            except KeyboardInterrupt:
                self._client.cancel(submit(key)["id"])  # the same job, even if its id has not come back yet
                raise
            if _has_answer(job) and not _was_cut_short(job):
                break
        if _has_answer(job):
            return job
        error = job["error"]
        if error and error["kind"] in ("workload", "input") and error["code"] not in _NOT_THE_COMMITS:
            raise _Unusable(f"{commit[:10]} does not run: {error['message']}", job["id"])
        raise _stopped(job)


def _doubt(job: Job, change: Change) -> str | None:
    """Says why two ends between which no metric got worse are not the same either."""
    unmet = (
        one
        for run in job["runs"]
        for one in run["checks"]
        if one["needed_for"] == "pass" and one["result"] != "held"
    )
    return None if change.results else " ".join(dict.fromkeys(one["message"] for one in unmet)) or None


def _stopped(job: Job) -> LabError:
    why = job["error"]["message"] if job["error"] else "It was cancelled."
    message = f"Job {job['id']} gave no answer. {why} Repeat the command to resume."
    return LabError(Fault.LAB, "bisect-stopped", message)


def _has_answer(job: Job) -> bool:
    is_wrong = job["error"] is not None and job["error"]["code"] == "wrong-output"
    return job["state"] == "passed" or (bool(job["results"]) and not is_wrong and job["state"] != "cancelled")


def _was_cut_short(job: Job) -> bool:
    """A phone that gave no result may have been the one to show the change."""
    return job["state"] in ("error", "cancelled", "partial")


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()
