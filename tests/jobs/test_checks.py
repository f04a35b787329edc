"""From checks to an outcome, and how the outcome is told. The phones are played."""

import itertools
import json
import shutil
from dataclasses import replace
from xml.etree import ElementTree

import pytest

from nxlab.documents.checks import Question, decide, narrowed
from support.played import write_workload
from support.team import refused

LATENCY, OUTPUTS = Question("latency", "", ""), Question("outputs", "", "")
SAME, FASTER = LATENCY.held("", "same"), LATENCY.held("", "improved")
SLOWER, CHANGED = LATENCY.failed("regressed", "Slower."), OUTPUTS.not_made("outputs-changed", "Changed.")
WRONG = Question("expected", "", "").failed("wrong-output", "Wrong.")
OVER = Question("budget", "", "").failed("too-slow", "Over.")
DAMAGED = Question("capture", "", "").not_made("capture-damaged", "Damaged.", "device")
UNJUDGED = Question("quality", "", "", "publishing").not_made("not-judged", "Not judged.")
QUICK = {"device": "id=a", "capture": False}


@pytest.mark.parametrize(
    ("checks", "code", "verdict"),
    [
        ([], None, "inconclusive"),
        ([SAME, UNJUDGED], None, "same"),
        ([FASTER, OUTPUTS.held("", "same")], None, "improved"),
        ([FASTER, CHANGED], None, "inconclusive"),
        ([CHANGED, SLOWER], "regressed", "regressed"),
        ([OVER, SLOWER], "too-slow", "regressed"),
        ([OVER, SAME], "too-slow", "inconclusive"),
        ([WRONG, SLOWER], "wrong-output", "inconclusive"),
        ([DAMAGED, SAME], "capture-damaged", "inconclusive"),
        ([DAMAGED, SLOWER], "regressed", "regressed"),
        (narrowed([SAME, CHANGED, OVER], ["latency"]), None, "same"),
        (narrowed([SAME, WRONG], ["latency"]), "wrong-output", "inconclusive"),
    ],
)
def test_a_comparison_is_decided_by_its_checks(checks, code, verdict):
    decision = decide(checks, comparing=True)
    assert (decision.error and decision.error["code"], decision.verdict) == (code, verdict)


def test_no_set_of_checks_passes_while_a_needed_one_does_not_hold():
    unmet = [SLOWER, CHANGED, WRONG, OVER, DAMAGED, UNJUDGED]
    for chosen in itertools.chain(*(itertools.permutations(unmet, count) for count in (1, 2, 3))):
        assert decide([FASTER, *chosen], publishing=True).error
        assert decide([FASTER, *chosen], comparing=True, publishing=True).verdict in (
            "regressed",
            "inconclusive",
        )
    assert decide([UNJUDGED]).error is None


def unchecked(team):
    folder = write_workload(team.folder / "unchecked", 10)
    shutil.rmtree(folder / "expected")
    return folder


def test_an_unchecked_output_is_published_only_as_timing_only_which_is_said_everywhere(team, tmp_path):
    with refused("unchecked", "expected/out.npy", "--timing-only"):
        team.ann.submit(unchecked(team), name="net", publish="main")
    job = team.finish(team.ann, unchecked(team), name="net", publish="main", timing_only=True, **QUICK)
    assert (job["published"], job["timing_only"]) == ("net@main", True)
    assert team.ann.published()["published"][0]["timing_only"] and team.ann.rerun(job["id"])["timing_only"]
    reports = ["--markdown", tmp_path / "job.md", "--junit", tmp_path / "job.xml"]
    shown = team.run("ann", "status", job["id"], *reports).stdout
    junit = ElementTree.parse(tmp_path / "job.xml").find(".//system-out").text
    for text in (shown, (tmp_path / "job.md").read_text(), junit):
        assert "Timed; quality not judged (timing only); output unchecked" in text.partition("\n")[0]
    assert "Timed; quality not judged (timing only)" in team.ann.report(job["id"])
    assert "net@main (timing only)" in team.run("ann", "published").stdout
    assert "net@main (timing only) on Phone" in team.run("ann", "history").stdout
    assert "net (timing only)" in team.run("ann", "jobs").stdout
    compared = team.ann.compare("net@main", unchecked(team), **QUICK)
    team.bench.drain()
    assert not compared["timing_only"] and "A was timing only" in team.ann.report(compared["id"])


def test_a_job_whose_publishing_is_refused_at_its_end_fails(team):
    first = team.ann.submit(team.workload(), name="net", publish="main", **QUICK)
    late = team.bob.submit(team.workload(), name="net", publish="main", **QUICK)
    team.bench.play(only=first["id"])
    team.bench.drain()
    assert "Not published: net@main is protected" in team.run("bob", "status", late["id"], code=1).stdout
    assert team.ann.published()["published"][0]["job"] == first["id"]


@pytest.mark.parametrize(
    ("options", "verdict", "code"),
    [
        ({}, "inconclusive", 4),
        ({"timing_only": True}, "improved", 0),
        ({"only_metrics": ["latency"]}, "improved", 0),
    ],
)
def test_a_faster_workload_whose_outputs_changed_is_no_improvement(team, options, verdict, code):
    other = write_workload(team.folder / "other", 5, gives=2)
    started = team.ann.compare(team.workload(), other, **QUICK, **options)
    team.bench.drain()
    job = json.loads(team.run("ann", "status", started["id"], "--json", code=code).stdout)
    assert job["verdict"] == verdict
    rows = {row["metric"]: row["verdict"] for row in job["results"]}
    assert rows == {"latency": "improved", **({} if options else {"outputs": "inconclusive"})}


def test_an_unchecked_output_that_differs_between_launches_fails(team):
    phone = team.bench.phones["a"]
    run = phone.run

    def racing(*arguments):
        result = run(*arguments)
        launches = (replace(one, output_hashes={"out.npy": one.name}) for one in result.launches)
        return replace(result, launches=tuple(launches))

    phone.run = racing
    assert team.finish(team.ann, unchecked(team), **QUICK)["error"]["code"] == "unsteady-output"
    assert team.finish(team.ann, **QUICK)["state"] == "passed"
