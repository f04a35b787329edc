"""The short form of benchmarks/chaos.py, and proof that each of its checks can fail."""

import copy
import importlib
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.docker
_BAD_MODELS = "no_fault_turns_a_bad_model_into_a_pass"


@pytest.fixture(scope="module")
def chaos():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "path", [str(Path(__file__).parents[2] / "benchmarks"), *sys.path])
        return importlib.import_module("chaos")


@pytest.fixture(scope="module", params=["postgresql", pytest.param("sqlite", marks=pytest.mark.long)])
def seen(request, chaos, tmp_path_factory):
    """Eighteen faults are enough for each of the six kinds that hit the lab itself. Exports are slow."""
    folder, exports = tmp_path_factory.mktemp("chaos"), 2 if request.param == "sqlite" else 0
    return chaos.run(folder, request.param, jobs=32, devices=4, faults=18, seed=1, exports=exports)


def test_every_invariant_holds(chaos, seen):
    assert not any(chaos.violations(seen).values()), chaos.summary(seen)
    assert len(seen.submitted) >= 32 and {fault.kind for fault in seen.faults} >= set(chaos.LAB_FAULTS)
    assert seen.nights and {job["kind"] for job in seen.jobs} == {"run", "compare"}
    assert {job["plan"]["launches"] for job in seen.jobs} >= {1, 9, 40}
    assert {seen.submitted[name] for name in seen.scored} == {True, False}
    assert any("sweep" in job["labels"] for job in seen.jobs)
    assert any("sustain_s" in job["plan"] for job in seen.jobs)
    exported = sum(name.startswith("model") for name in seen.submitted)
    assert sum(fault.kind == chaos.KILL_EXPORT for fault in seen.faults) == exported
    assert {subject["runner"] for job in seen.jobs for subject in job["subjects"]} >= {"usual", "plain"}


def test_every_invariant_can_be_broken(chaos, seen):
    def bad_job(evidence):
        return next(job for job in evidence.jobs if evidence.submitted.get(job["name"]) is False)

    def broken_by(change):
        doctored = copy.deepcopy(seen)
        job = next(job for job in doctored.jobs if job["state"] == "passed" and job["name"] == "job-0")
        change(doctored, job, job["runs"][0]["device"]["id"])
        return {name for name, found in chaos.violations(doctored).items() if found}

    for change, invariant in [
        (lambda it, job, _: it.jobs.remove(job), "no_job_is_lost"),
        (lambda it, job, _: job.update(state="running"), "no_job_is_lost"),
        (lambda it, job, _: it.nights[0].update(finished_at=None), "no_job_is_lost"),
        (lambda it, job, _: it.jobs.append(job), "no_job_is_counted_twice"),
        (
            lambda it, _, device: it.launches[device][0].update(overlapped=True),
            "no_phone_runs_two_things_at_once",
        ),
        (lambda it, job, _: job["runs"][0]["latency_ms"]["samples"].reverse(), "no_bad_result_passes"),
        (lambda it, job, _: it.submitted.update({job["name"]: False}), _BAD_MODELS),
        (lambda it, job, _: it.scored.add(job["name"]), _BAD_MODELS),
        (lambda it, *_: bad_job(it).update(published="bad@main"), _BAD_MODELS),
        (lambda it, *_: it.damaged.append({"path": "a", "problem": "missing"}), "no_job_is_lost"),
        (
            lambda it, job, _: (it.kept.discard(job["id"]), vars(it).update(collected_until_s=0)),
            "no_job_is_lost",
        ),
        (
            lambda it, _, device: it.after[device]["settings"]["global"].update(x="1"),
            "no_setting_stays_changed",
        ),
        (
            lambda it, _, device: it.devices[device].update(state="quarantined"),
            "no_healthy_phone_ends_quarantined",
        ),
    ]:
        assert broken_by(change) == {invariant}
