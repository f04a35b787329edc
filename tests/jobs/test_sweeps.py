"""Sweeps, job lists and the wording of outcomes, on scripted devices."""

import csv
import io
import itertools
from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nxlab.client import LabError
from nxlab.report import charts, sweep_table
from support.scripted import QUICK, QUICK_FLAGS, SHARPEN
from support.workloads import BLEND, DATA

DYNAMIC = DATA / "vgf" / "dynamic.vgf"
SHAPES = ["1,32,32,1", "1,8,8,7", "1,8,8,1"]  # the second has too many channels


def varying(key, values):
    return [word for value in values for word in ("--vary", f"{key}={value}")]


@pytest.mark.docker
def test_threads_are_varied_as_numbers(lab, pool):
    arguments = [BLEND, "--virtual", 2, *QUICK_FLAGS]
    sweep = lab.json("sweep", *arguments, *varying("threads", [1]))
    assert [row["job"]["runs"][0]["conditions"]["threads"] for row in sweep["rows"]] == [1]
    assert "once for each value" in lab.run("sweep", *arguments, "--vary", "threads=1,2", code=2).stderr


@pytest.mark.docker
def test_a_refused_variant_stops_no_other(lab, pool, tmp_path):
    pool.script(latency_ms=None, ms_per_megacycle=1000)
    saved = [
        "--out",
        tmp_path / "out",
        "--junit",
        tmp_path / "junit.xml",
        "--markdown",
        tmp_path / "sweep.md",
    ]
    arguments = [DYNAMIC, *varying("shape", SHAPES), "--virtual", 2, *QUICK_FLAGS, "--name", "=SUM(<b>)"]
    sweep = lab.json("sweep", *arguments, *saved, code=4)
    assert [row["variant"] for row in sweep["rows"]] == [{"shape": shape} for shape in SHAPES]
    assert [row["job"]["state"] for row in sweep["rows"]] == ["passed", "error", "passed"]
    assert (sweep["name"], sweep["state"]) == ("=SUM(<b>)", "partial")
    large, _, small = (row["job"]["runs"] for row in sweep["rows"])
    assert len(large) == 1, "one device of each model"
    inputs = {tuple(layer["input_shape"][1:3]) for layer in small[0]["cycles"]["layers"]}
    assert inputs == {(8, 8)}

    table = list(csv.DictReader(io.StringIO((tmp_path / "out" / "sweep.csv").read_text("utf-8-sig"))))
    assert [row["best"] for row in table] == ["no", "no", "yes"]
    assert table[0]["shape"] == "'1,32,32,1", "a spreadsheet would make a number of it"
    assert float(table[0]["latency_ms"]) == large[0]["latency_ms"]["median"]
    assert table[1]["error"] == "'" + sweep["rows"][1]["job"]["error"]["message"]
    assert (tmp_path / "out" / sweep["rows"][0]["job"]["id"] / "result.json").is_file()
    assert [suite.get("errors") for suite in ElementTree.parse(tmp_path / "junit.xml").getroot()] == [
        "0",
        "1",
        "0",
    ]
    assert (tmp_path / "sweep.md").read_text().partition("\n")[0].endswith("are shape=1,8,8,1")
    assert "<b>)" not in (tmp_path / "out" / "report.html").read_text()

    shown = lab.run("status", sweep["id"], code=4).stdout
    (best,) = [line for line in shown.splitlines() if line.startswith("★  ")]
    assert "shape=1,8,8,1" in best and "2 of 3 variants passed" in shown
    assert shown.count("seeded random values") == 1, "the variants' notes, each once"
    assert len(lab.json("jobs", "--label", f"sweep={sweep['id']}")["jobs"]) == 3


@pytest.mark.docker
def test_a_sweep_is_made_once_and_can_be_cancelled(lab, pool):
    for device in pool.ids:
        lab.client.drain(device)
    asked = {"vary": {"shape": SHAPES[::2]}, "request_id": "once", "device": "kind=virtual"}
    first, again = (lab.client.sweep(DYNAMIC, **asked) for _ in range(2))
    assert [row["job"]["id"] for row in first["rows"]] == [row["job"]["id"] for row in again["rows"]]
    assert lab.json("cancel", first["id"])["state"] == "cancelled"


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["--vary", "width=8"], "write param.width"),
        (["--vary", "precison=int8"], "Did you mean 'precision'"),
        (["--vary", "precision=int8,fp32"], "once for each value"),
        (["--vary", "shape"], "not KEY=VALUE"),
        (["--vary", "runner=a", "--vary", "runner=a"], "same value twice"),
        (["--vary", "runner=a", "--runner", "b"], "both given and varied"),
        ([*varying("param.a", range(13)), *varying("param.b", range(5))], "65 variants"),
        (["--vary", "precision=int8", "--vary", "precision=fp32"], "already exported"),
    ],
)
def test_a_bad_sweep_makes_no_job(lab, words, said):
    before = lab.client.jobs(1)
    assert said in lab.run("sweep", SHARPEN, *words, code=2).stderr
    assert lab.client.jobs(1) == before


def row_of(number, latency, scores, state="passed", model="Phone", samples=8):
    device = {"id": model, "model": model, "virtual": False}
    quality = {"scores": [{"output": 0, "name": n, "against": a, "value": value} for n, a, value in scores]}
    quality["samples"] = samples
    run = {
        "state": state,
        "device": device,
        "error": None,
        "cycles": None,
        "off_nx": None,
        "left_out": [],
        "readings": [],
        "quality": quality,
    }
    run |= {
        "latency_ms": {"median": latency, "source": "measured", "spread_percent": None},
        "session_memory_bytes": None,
    }
    return {
        "variant": {"param.n": number},
        "job": {"id": str(number), "runs": [run], "subjects": [{"backend": "nx"}]},
    }


@given(
    st.lists(
        st.tuples(*[st.integers(1, 4)] * 4, st.booleans(), st.sampled_from("AB")), min_size=1, max_size=8
    )
)
def test_the_best_are_those_that_nothing_beats(variants):
    rows = [
        row_of(
            number,
            latency,
            [("psnr", "target", psnr), ("flip", "target", flip), ("psnr", "float", own)],
            "passed" if passed else "failed",
            model,
        )
        for number, (latency, psnr, flip, own, passed, model) in enumerate(variants)
    ]
    beaten = {
        loser
        for (_, a), (loser, b) in itertools.permutations(enumerate(variants), 2)
        if a[4] and a[5] == b[5] and a[0] <= b[0] and a[1] >= b[1] and a[2] <= b[2] and a[:3] != b[:3]
    }
    expected = [one[4] and number not in beaten for number, one in enumerate(variants)]
    assert [result["best"] for result in sweep_table.results(rows)] == expected


@pytest.mark.parametrize(
    ("score", "variants", "starred"),
    [
        (("cosine", "float"), [(1, 0.99990), (2, 0.99991), (3, 0.99992)], [0]),
        (("cosine", "float"), [(1, 0.98), (2, 0.99)], [0, 1]),
        (("psnr", "float"), [(1, 50), (2, 52)], [0]),
        (("psnr", "target"), [(1, 30), (2, 32)], [0, 1]),
        (("flip", "target"), [(1, 0.101), (2, 0.1), (3, 0.09)], [0, 2]),
        (("psnr", "target"), [(1, 30), (1.01, 32)], [1]),  # as fast, within 2 %
        (("psnr", "target"), [(1, 30.1), (1.01, 30)], [0, 1]),  # nothing tells them apart
        (("psnr", "target"), [(1, 30), (2, 30.2), (3, 30.4)], [0, 2]),  # small steps add up
    ],
)
def test_a_difference_under_the_least_effect_neither_earns_a_star_nor_costs_one(score, variants, starred):
    rows = [row_of(n, latency, [(*score, value)]) for n, (latency, value) in enumerate(variants)]
    assert [n for n, result in enumerate(sweep_table.results(rows)) if result["best"]] == starred


def test_scores_on_other_samples_take_no_star_and_give_none():
    whole, held_out = row_of(0, 1, [("top1", "target", 0.9)], samples=16), [("top1", "target", 0.8)]
    results = sweep_table.results([whole, row_of(1, 2, held_out), row_of(2, 3, held_out)])
    assert [result["best"] for result in results] == [False, True, False]
    assert "scored on other samples than the rest: n=0." in sweep_table.legend(results)


def test_a_float_variant_with_no_score_can_be_the_fastest():
    results = sweep_table.results([row_of(0, 1, []), row_of(1, 2, [("cosine", "float", 0.99)])])
    assert [result["best"] for result in results] == [True, False]
    legend = sweep_table.legend(results)
    assert "The fastest. Not scored: n=0." in legend and "@float is against" in legend
    assert [(plot.score, plot.absent) for plot in charts.trade_offs(results)] == [("cosine@float", [1])]


def test_the_legend_claims_nothing_of_a_variant_with_no_score():
    scored = [("psnr", "target", 30)]
    rows = [row_of(0, 1, []), row_of(1, 2, scored), row_of(2, 3, [], "failed")]
    results = sweep_table.results(rows)
    assert [result["best"] for result in results] == [False, True, False]
    assert (
        sweep_table.legend(results)
        == "★ No other scored variant is both faster and as good. Not scored: n=0."
    )
    assert (
        sweep_table.legend(sweep_table.results(rows[1:])) == "★ No other variant is both faster and as good."
    )
    assert [plot.absent for plot in charts.trade_offs(results)] == [[1, 3]]


@pytest.mark.docker
def test_a_list_shows_figures_and_is_filtered(lab, pool):
    labels = {"commit": "3f9a1c2e77", "dirty": "true", 'odd."key': "50%"}
    job = lab.finish(SHARPEN, virtual=1, name="Net_100%", labels=labels, **QUICK)
    lab.finish(SHARPEN, virtual=1, name="Net-1000", labels={"commit": "003f9a"}, capture=False, **QUICK)
    (run,) = job["runs"]
    for words in (
        ["--commit", "3F9A"],
        ["--search", "net_100%"],
        ["--label", 'odd."key=50%', "--since", "1h"],
    ):
        (found,) = lab.json("jobs", *words)["jobs"]
        assert found["id"] == job["id"]
    (figures,) = found["figures"]
    assert (figures["latency_ms"], figures["cycles"]) == (run["latency_ms"]["median"], run["cycles"]["total"])
    shown = lab.run("jobs", "--limit", 2).stdout
    assert f"{run['cycles']['total']:,.0f}  3f9a1c2e+" in shown and "emulated" in shown
    assert lab.run("jobs", "--kind", "export").stdout == "No job matches.\n"
    assert lab.client.jobs(within_s=0.001)["jobs"] == []


@pytest.mark.docker
def test_a_selector_that_only_a_virtual_device_fits_says_so(lab, pool):
    with pytest.raises(LabError, match=r"write kind=virtual,model=Virtual-G2\."):
        lab.client.submit(SHARPEN, device="model=Virtual-G2")


@pytest.mark.docker
def test_a_comparison_is_worded_by_its_verdict(lab, pool, tmp_path):
    pool.script(latency_ms=None, ms_per_megacycle=1000)
    first = lab.finish(DYNAMIC.with_name("heavier.vgf"), virtual=1, name="net", **QUICK)["id"]
    second = lab.finish(SHARPEN / "sharpen.vgf", virtual=1, name="net", **QUICK)["id"]
    flags = ["--virtual", 1, *QUICK_FLAGS[2:], "--markdown", tmp_path / "pr.md"]

    shown = lab.run("compare", second, first, *flags, code=1).stdout
    assert f"(net (job {second}) vs net (job {first})): regressed" in shown
    assert "fault" not in shown and "failed" not in shown
    assert "**regressed**: Slower (" in (tmp_path / "pr.md").read_text().partition("\n")[0]

    done = lab.run("compare", first, first, *flags, "--max-launches", 1, code=4)
    assert "passed" not in done.stdout + done.stderr and "net (A) vs net (B)): inconclusive" in done.stdout

    lab.run("compare", first, first, *flags)
    first_line, _, rest = (tmp_path / "pr.md").read_text().partition("\n")
    assert first_line.endswith("**same**: Same speed; same outputs; output unchecked.")
    assert "|" not in rest, "nothing moved"


@pytest.mark.docker
def test_an_operator_that_left_nx_is_the_first_advice(lab, pool):
    clean = lab.finish(DATA / "advice" / "large-skip-edited.vgf", device=f"id={pool.ids[0]}", **QUICK)
    assert clean["runs"][0]["advice"] == [] and "advice" not in lab.run("status", clean["id"]).stdout
    pool.fault(pool.ids[0], "shader-fallback")
    (run,) = lab.finish(DATA / "advice" / "large-skip.vgf", device=f"id={pool.ids[0]}", **QUICK)["runs"]
    assert [one["rule"] for one in run["advice"]] == ["off-nx", "large-skip"]
    assert run["advice"][0]["cycles"] is None and run["off_nx"][0]["location"] in run["advice"][0]["layer"]
