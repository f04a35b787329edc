"""A metric is one row of `readings.METRICS`. The phones are played."""

import csv
import io
import json

import httpx
import pytest
from click.testing import CliRunner

from nxlab.cli.main import nxlab
from nxlab.limits import KIB, MIB
from nxlab.readings import METRICS, Metric, Reading
from nxlab.stats.sequential import judge_metric
from support.played import write_workload
from support.prometheus import Scrape
from support.team import refused

QUICK = {"device": "id=a", "capture": False}
RELEASED_COLUMNS = (
    "measured_at suite name variant model virtual device latency_ms cycles samples_ms latency_mark cycles_mark"
    " series job workload toolchain runner firmware labels scores"
)


def pages(result):
    return None if result["session_memory_bytes"] is None else result["session_memory_bytes"] / 4096


def rate(result):
    latency = result["latency_ms"]
    return latency and Reading(1000 / latency["median"], tuple(1000 / one for one in latency["samples"]))


def workload(team, memory, cost_ms=10):
    return write_workload(team.folder / f"needs-{memory}-{cost_ms}", cost_ms, memory=memory)


def compare(team, a, b, **options):
    job = team.ann.compare(a, b, **QUICK, **options)
    team.bench.drain()
    return team.ann.job(job["id"])


def publish(team, source):
    job = team.finish(team.ann, source, name="net", publish="main", **QUICK)
    assert job["published"] == "net@main"
    return job


def printed(team, *arguments):
    """The command runs in this process, so that it sees an added row."""
    environment = {"NXLAB_URL": team.url, "NXLAB_TOKEN": team.tokens["ann"], "COLUMNS": "200"}
    return (
        CliRunner().invoke(nxlab, list(map(str, arguments)), env=environment, catch_exceptions=False).stdout
    )


def page(team, path):
    headers = {"Authorization": f"Bearer {team.tokens['guest']}"}
    return httpx.get(f"{team.url}/{path}", headers=headers).raise_for_status().text


@pytest.mark.parametrize(
    ("row", "worse", "values", "shown", "column"),
    [
        # The growth is too small for session memory itself, so only the new row can raise it.
        (
            Metric("footprint", "pages", "run", pages),
            (48 * KIB, 10),
            (10, 12),
            "12.00 pages",
            "footprint_pages",
        ),
        (
            Metric("rate", "hz", "timing", rate, higher_is_worse=False),
            (40 * KIB, 20),
            (100, 50),
            "50.00 hz",
            "rate_hz",
        ),
    ],
    ids=["repeating", "timed, and better when higher"],
)
def test_a_made_up_metric_needs_one_row(team, monkeypatch, row, worse, values, shown, column):
    monkeypatch.setitem(METRICS, row.name, row)
    team.bench.noise = 0
    good, bad = workload(team, 40 * KIB), workload(team, *worse)
    ratio = pytest.approx(values[1] / values[0])

    compared = compare(team, good, bad)
    (found,) = (one for one in compared["results"] if one["metric"] == row.name)
    assert (compared["verdict"], found["verdict"], found["ratio"]) == ("regressed", "regressed", ratio)
    assert (found["a"], found["b"]) == values
    assert {"metric": row.name, "unit": row.unit, "value": values[1]} in compared["runs"][0]["readings"]
    assert shown in printed(team, "status", compared["id"]) and shown in page(team, f"jobs/{compared['id']}")
    assert compare(team, bad, good, only_metrics=[row.name])["verdict"] == "improved"

    for source in (good, good, bad):
        publish(team, source)
    (summary,) = team.ann.regressions()["regressions"]
    (evidence,) = (one for one in team.ann.regression(summary["id"])["evidence"] if one["metric"] == row.name)
    assert (evidence["state"], evidence["causes"], evidence["ratio"]) == ("confirmed", ["model"], ratio)
    assert (evidence["tests"][0]["verdict"], evidence["tests"][0]["ratio"]) == ("regressed", ratio)
    assert {team.ann.job(job)["name"] for job in evidence["jobs"]} == {f"confirming net@main: {row.name}"}

    for arguments in (["history"], ["history", "net@main"], ["regressions", "show", summary["id"]]):
        assert shown in printed(team, *arguments)
    for path in ("series", f"series/{summary['series']['id']}", f"regressions/{summary['id']}"):
        assert shown in page(team, path)
    table = csv.DictReader(io.StringIO(printed(team, "history", "--csv", "-")))
    later = "session_memory_bytes", "peak_memory_bytes", "load_ms"
    assert table.fieldnames == [*RELEASED_COLUMNS.split(), *later, column]
    assert [float(point[column]) for point in table] == [values[0], *values]

    scrape = Scrape.of(team.url, team.tokens["guest"])
    assert scrape.value(f"nxlab_result_{column}", workload="net@main") == values[1]
    assert scrape.value("nxlab_result_baseline_ratio", metric=row.name) == ratio


def test_a_metric_that_has_no_row_is_refused(team):
    with refused("bad-input", "footprint", "session_memory"):
        team.ann.compare(team.workload(), team.workload(), only_metrics=["footprint"])


@pytest.mark.parametrize(
    ("a", "b", "asked", "verdict"),
    [
        (40 * KIB, 40 * KIB, 0.02, "same"),
        (40 * KIB, 104 * KIB - 1, 0.02, "same"),
        (40 * KIB, 104 * KIB, 0.02, "regressed"),
        (104 * KIB, 40 * KIB, 0.02, "improved"),
        (100 * MIB, 109 * MIB, 0.02, "same"),
        (100 * MIB, 110 * MIB, 0.02, "regressed"),
        (100 * MIB, 110 * MIB, 0.2, "same"),
        (0, 0, 0.02, "same"),
        (0, 8 * KIB, 0.02, "same"),
        (0, MIB, 0.02, "regressed"),
        (MIB, 0, 0.02, "improved"),
    ],
)
def test_session_memory_must_change_by_both_of_its_least_effects(a, b, asked, verdict):
    found = judge_metric(METRICS["session_memory"], [a], [b], asked)
    assert (found.verdict, found.ratio) == (verdict, b / a if a else None if b else 1)


def test_a_comparison_fails_for_memory_alone(team):
    small = workload(team, 40 * KIB)
    assert compare(team, small, workload(team, 48 * KIB))["verdict"] == "same"
    job = compare(team, small, workload(team, MIB))
    verdicts = {row["metric"]: row["verdict"] for row in job["results"]}
    assert verdicts == {"latency": "same", "session_memory": "regressed", "outputs": "same"}
    assert "session memory from 40 KiB to 1 MiB" in job["error"]["message"]
    assert "session memory +2460.0 %" in printed(team, "status", job["id"]).splitlines()[0]
    unmeasured = compare(team, team.workload(), small)
    assert [row["metric"] for row in unmeasured["results"]] == ["latency", "outputs"]


@pytest.mark.parametrize("harmless", [(0, 4, 0, 16, 8), (40, 48, 36, 56, 40), (9000, 9400, 8800, 9300, 9000)])
def test_a_series_ignores_small_moves_of_memory_and_confirms_a_growth(team, harmless):
    team.bench.noise = 0
    for size in harmless:
        publish(team, workload(team, size * KIB))
    assert not team.bench.regressions() and len(team.bench.jobs()) == len(harmless)
    publish(team, workload(team, 12 * MIB))
    (found,) = team.bench.regressions()
    assert (found["metric"], found["state"], found["causes"]) == ("session_memory", "confirmed", ["model"])
    assert found["ratio"] == pytest.approx(12 * KIB / harmless[-1])
    publish(team, workload(team, harmless[-1] * KIB))
    assert json.loads(printed(team, "regressions", "--json"))["regressions"] == []
