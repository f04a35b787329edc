"""These pass only where the table has the row `gear`, so test_one_row.py runs them."""

import json
import shlex

from nxlab.cli.bisect import bisect
from nxlab.cli.submit import compare
from nxlab.spec import files, measurement
from nxlab.store import series
from nxlab.tracking.regressions import views
from support.team import refused


def test_it_is_a_flag_in_its_group(team):
    shown = team.run("ann", "sweep", "--help").stdout
    assert shown.index("Timing:") < shown.index("Run in this gear.  [default: 3]") < shown.index("Quality:")
    done = team.run("ann", "submit", team.workload(), "--gear", 0, "--detach", "--json")
    assert json.loads(done.stdout)["plan"]["gear"] == 0
    assert "0<=x<=6" in team.run("ann", "submit", team.workload(), "--gear", 7, code=2).stderr


def test_the_api_checks_and_describes_it(team):
    with refused("bad-input", "options.gear", "less than or equal to 6"):
        team.ann.submit(team.workload(), gear=7)
    schemas = team.app.openapi()["components"]["schemas"]
    for name in ("Options", "SuiteOptions"):
        described = schemas[name]["properties"]["gear"]
        assert (described["maximum"], described["description"]) == (6, "Run in this gear.  [default: 3]")
    assert "| `--gear N` | `gear` | Run in this gear." in files.reference()


def test_an_option_wins_over_the_workloads_file_and_that_over_the_default(team):
    folder = team.workload()
    assert team.ann.submit(folder)["plan"]["gear"] == 3
    (folder / "workload.toml").write_text("[defaults]\ngear = 4")
    assert [team.ann.submit(folder, gear=gear)["plan"]["gear"] for gear in (None, 5)] == [4, 5]
    assert measurement.planned({"repeat": 50}, "gear") == 3  # a plan that was stored before the row


def test_a_suite_has_a_series_for_each_value_and_its_baseline_runs_alike(team):
    team.finish(team.ann, name="net", publish="v1")
    team.add_suite(team.ann, more='baseline = "net@v1"\ndevices = "id=a"\noptions = [{gear = 3}, {gear = 5}]')
    assert [one["workload"] for one in team.night(team.ann)["measured"]] == ["net", "net gear=5"]
    found = [team.bench.read(series.get, one) for one in team.bench.read(series.live_ids)]
    assert {one.options.get("gear") for one in found if one.suite} == {None, 5}
    assert sorted(job.plan["gear"] for job in team.bench.jobs() if job.kind == "compare") == [3, 5]


def test_a_confirming_rerun_and_both_command_lines_have_it(team):
    bench = team.bench
    for commit, cost_ms in (("aaa", 10), ("bbb", 10), ("ccc", 10), ("ddd", 13)):
        subject = bench.subject(cost_ms)
        subject["upload"]["origin"] = {"commit": commit, "dirty": False, "path": "net"}
        team.finish(team.ann, subject, name="net", publish="main", device="id=a", gear=5)
    (found,) = bench.regressions()
    reruns = [job for job in bench.jobs() if "publish" not in job.options]
    assert (found["state"], {job.plan["gear"] for job in reruns}) == ("confirmed", {5})
    (evidence,) = bench.read(views.regression, found["id"])["evidence"]
    for command in (compare, bisect):
        given = command.make_context(command.name, shlex.split(evidence[command.name])[2:]).params
        assert given["gear"] == 5
