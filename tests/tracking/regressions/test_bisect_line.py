"""A regression between two commits shows the command that finds the one to blame."""

import shlex

import pytest

from nxlab.cli.bisect import bisect
from nxlab.cli.submit import compare
from nxlab.tracking.regressions import views


@pytest.mark.parametrize("bench", ["sqlite"], indirect=True)
def test_the_line_names_both_commits_and_is_one_that_bisect_takes(bench):
    for commit, cost_ms in (("aaa", 10), ("bbb", 10), ("ccc", 10), ("ddd", 13)):
        subject = bench.subject(cost_ms)
        subject["upload"]["origin"] = {"commit": commit, "dirty": False, "path": "my $net/scenario.json"}
        options = {"name": "net", "publish": "main", "device": "id=a", "repeat": 7}
        bench.lab.submissions.submit({"subjects": [subject], "options": options}, "ci")
        bench.drain()
    (found,) = bench.regressions()
    (evidence,) = bench.read(views.regression, found["id"])["evidence"]
    given = bisect.make_context("bisect", shlex.split(evidence["bisect"])[2:]).params
    assert [given[key] for key in ("path", "good", "bad", "device", "repeat")] == [
        "./my $net/scenario.json",
        "ccc",
        "ddd",
        "id=a",
        7,
    ]


@pytest.mark.parametrize("bench", ["sqlite"], indirect=True)
def test_both_lines_judge_as_the_suite_did(bench):
    bench.noise, params = 0.001, {"sizes": {"é😀": [1, 2.5]}, "name": "true"}
    for commit, cost_ms in (("aaa", 10), ("bbb", 10), ("ccc", 10.15)):
        subject = bench.model(cost_ms) | {"params": params}
        subject["upload"]["origin"] = {"commit": commit, "dirty": False, "path": "model.py"}
        workload = {"subject": subject, "devices": ["id=a"], "options": [{"capture": False}]}
        bench.add_suite(workload=workload, min_effect_percent=0.5, interleave=True)
        bench.night()
    (evidence,) = bench.read(views.regression, bench.regressions()[0]["id"])["evidence"]
    for command in (compare, bisect):
        given = command.make_context(command.name, shlex.split(evidence[command.name])[2:]).params
        assert (given["min_effect_percent"], given["capture"]) == (0.5, False)
    assert given["params"] == params
