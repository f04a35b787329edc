"""A regression between two commits shows the command that finds the one to blame."""

import shlex

import pytest

from nxlab.cli.bisect import bisect
from nxlab.regressions import views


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
