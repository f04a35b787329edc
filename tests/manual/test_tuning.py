"""docs/guides/tuning.md and the example notebook, run as they are written, from PyTorch source to pages."""

import html
import json
import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import nbformat
import numpy as np
import pytest
from nbclient import NotebookClient

from nxlab.home import bundled
from support import browser
from support.lab import NXLAB, LabFolder

pytestmark = [pytest.mark.docker, pytest.mark.long]
EXAMPLES = bundled("examples")
PAGE = Path(__file__).parents[2] / "docs/guides/tuning.md"
QUICK = ["--virtual", "1", "--repeat", "3", "--warmup", "1", "--no-mlia", "--json"]


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    with LabFolder(tmp_path_factory.mktemp("lab")) as lab:
        lab.client.virtual_up(1, script={"ms_per_megacycle": 100})
        yield lab


@pytest.fixture(scope="module")
def steps(lab):
    """The document that each nxlab command of the how-to printed."""
    folder = shutil.copytree(EXAMPLES / "tuning", lab.home / "tuning")
    script = "".join(re.findall(r"```sh\n(.*?)```", PAGE.read_text(), re.DOTALL)).replace("\\\n", "")
    printed = {}
    for program, *words in filter(None, map(shlex.split, script.splitlines())):
        command = [*NXLAB, *words, *QUICK] if program == "nxlab" else [sys.executable, *words]
        done = subprocess.run(command, cwd=folder, env=lab.environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-2000:]
        printed.setdefault(words[0], json.loads(done.stdout or "null"))
    return printed


def line_of(code):
    lines = (EXAMPLES / "tuning" / "model.py").read_text().splitlines()
    return next(number for number, line in enumerate(lines, 1) if code in line)


def test_the_advice_names_the_source_lines(lab, steps):
    job = steps["submit"]
    (run,) = job["runs"]
    channels, layout = run["advice"]
    assert (channels["rule"], channels["source"]) == ("channel-count", f"model.py:{line_of('self.detail(')}")
    assert layout["rule"] == "layout-transpose" and layout["source"].startswith("model.py:")
    rows = {row["name"]: row for row in lab.client.layers(job["id"])}
    assert layout["cycles"] == sum(row["cycles"] for row in rows.values() if row["type"] == "Transpose")
    detail = rows[channels["layer"]]
    assert (detail["module"], detail["kernel"], detail["macs"]) == ("detail", [3, 3], 32 * 32 * 3 * 9 * 12)
    assert len(lab.run("status", job["id"]).stdout.splitlines()) <= 36, "it fits one screen"
    totals = lab.json("layers", job["id"], "--by", "line")["totals"]
    assert sum(total["cycles"] for total in totals) == run["cycles"]["total"]

    exported = lab.json("export", lab.home / "tuning" / "model.py", "--out", lab.home / "exported")
    advice = exported["subjects"][0]["export"]["advice"]
    assert {(one["rule"], one["cycles"]) for one in advice} == {
        ("channel-count", None),
        ("layout-transpose", None),
    }
    assert "channels_last" in lab.run("status", exported["id"]).stdout


def test_the_edit_is_faster_and_as_good(lab, steps):
    job = steps["compare"]
    verdicts = {row["metric"]: row["verdict"] for row in job["results"] if row.get("against") != "float"}
    assert (verdicts["cycles"], verdicts["psnr"]) == ("improved", "same")
    assert [one["rule"] for one in job["runs"][0]["advice"]] == ["channel-count"]
    lab.run("status", job["id"], "--markdown", lab.home / "pr.md")
    first, _, rest = (lab.home / "pr.md").read_text().partition("\n")
    assert re.search(r"\*\*improved\*\*: Faster \(.* %\); same outputs; same quality\.$", first)
    assert "| cycles" in rest and "psnr" not in rest


def test_the_sweep_weighs_quality_against_latency(steps):
    results = steps["sweep"]["results"]
    assert [one["state"] for one in results] == ["passed"] * 6
    narrow, _, wide = (one for one in results if one["variant"]["precision"] == "int8")
    assert narrow["latency_ms"] < wide["latency_ms"] and narrow["scores"]["psnr"] < wide["scores"]["psnr"]
    starred = [one["scores"]["psnr"] for one in results if one["best"]]
    assert max(starred) > max(one["scores"]["psnr"] for one in results) - 0.25  # the least effect
    rules = [[one["rule"] for one in row["job"]["runs"][0]["advice"]] for row in steps["sweep"]["rows"]]
    assert rules == [[], ["float-operator"]] * 3
    assert [bool(one["operators_off_nx"]) for one in results] == [False, True] * 3


def test_the_pages_fit_a_desk_and_a_phone(lab, steps):
    reports = {"sweep": lab.home / "tuning" / "sweep.html"}
    for name in ("submit", "compare"):
        lab.run("report", steps[name]["id"], "--out", reports.setdefault(name, lab.home / f"{name}.html"))
    with browser.page() as page:
        for name, path in reports.items():
            page.goto(path.as_uri())
            for width, scheme in ((1000, "light"), (1000, "dark"), (400, "light"), (400, "dark")):
                page.set_viewport_size({"width": width, "height": 800})
                page.emulate_media(color_scheme=scheme)
                if folder := os.environ.get("NXLAB_SCREENSHOTS"):
                    page.screenshot(path=Path(folder, f"{name}-{width}-{scheme}.png"), full_page=True)
                overflowing = (
                    "[...document.querySelectorAll('html, section')].some(e => e.scrollWidth > e.clientWidth)"
                )
                assert not page.evaluate(overflowing), (name, width)
        page.goto(reports["sweep"].as_uri())
        dots = {
            int(dot.locator("text").text_content()): dot.bounding_box()
            for dot in page.locator(".variant").all()
        }
        results = dict(enumerate(steps["sweep"]["results"], 1))
        assert min(dots, key=lambda n: dots[n]["y"]) == max(
            results, key=lambda n: results[n]["scores"]["psnr"]
        )
        assert min(dots, key=lambda n: dots[n]["x"]) == min(results, key=lambda n: results[n]["latency_ms"])
        page.goto(reports["submit"].as_uri())
        cycles, number, _ = (
            page.locator(".source tr", has_text="self.detail(").locator("td").all_inner_texts()
        )
        rows = lab.client.layers(steps["submit"]["id"])
        spent = sum(row["cycles"] for row in rows if row["line"] == line_of("self.detail("))
        assert (cycles, int(number)) == (f"{spent:,.0f}", line_of("self.detail("))
        assert (page.errors, page.outside) == ([], [])


def test_the_example_notebook_runs_in_a_jupyter_kernel(lab, steps, tmp_path):
    """After `steps`, so that its exports are cached."""
    notebook = nbformat.read(EXAMPLES / "notebook.ipynb", as_version=4)
    after = [
        "lab.close(); assert type(job) is type(sweep) is dict; job",
        "{'id': 1}",
        "print(json.dumps([detail[0, 32, 28:36, 0].tolist(), layers['cycles'].sum(), job, len(variants)]))",
    ]
    notebook.cells += [nbformat.v4.new_code_cell(f"import json\n{code}") for code in after]
    for name in ("sharpen", "tuning"):
        shutil.copytree(EXAMPLES / name, tmp_path / name)
    runner = NotebookClient(notebook, timeout=900, resources={"metadata": {"path": tmp_path}})
    runner.execute(env=lab.environment | {"IPYTHONDIR": str(tmp_path / "ipython")})

    shown = [output.get("data", output) for cell in notebook.cells for output in cell.get("outputs", ())]
    edge, cycles, job, variants = json.loads(shown[-1]["text"])
    assert edge[3] < 0 < edge[4] and edge[0] == edge[-1] == 0
    assert (cycles, variants) == (job["runs"][0]["cycles"]["total"], 2)
    frames = [html.unescape(one["text/html"]) for one in shown if "<iframe" in one.get("text/html", "")]
    assert [job["id"] in frame for frame in frames] == [True, False, True] and "against latency" in frames[1]
    assert "text/html" not in shown[-2]


def test_outputs_come_back_as_real_values(lab, steps):
    (tensor,) = steps["submit"]["subjects"][0]["export"]["outputs"]
    real = lab.client.outputs(steps["submit"]["id"], real=True)[tensor["file"]]
    picture = runpy.run_path(str(EXAMPLES / "tuning" / "pictures.py"))["pairs"](32, seed=0)[1][:1]
    assert real.dtype == np.float32 and np.abs(real - picture).mean() < 0.03
