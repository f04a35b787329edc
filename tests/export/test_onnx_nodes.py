"""The translator is held to ONNX's own node tests. With `-s`, this prints the figures of benchmarks/README.md."""

import json
import re
from collections import Counter
from pathlib import Path

import pytest

from support.exports import run_in

pytestmark = pytest.mark.docker


@pytest.fixture(scope="module")
def found(tmp_path_factory):
    out = tmp_path_factory.mktemp("nodes")
    run_in("onnx", Path(__file__).with_name("models") / "onnx_node_tests.py", out)
    return json.loads((out / "nodes.json").read_text())


def test_onnxs_node_tests_are_right_or_refused_by_name(found):
    runs = [run for run in found["runs"] if run["outcome"] != "unusual"]
    groups = {
        "at their own opset": [run for run in runs if run.get("is_own")],
        "at other opsets": [run for run in runs if run.get("is_own") is False],
        "with no float input a constant": [run for run in runs if run.get("is_live")],
        "with drawn settings": found["swept"],
    }
    counts = {name: Counter(run["outcome"] for run in group) for name, group in groups.items()}
    print(
        f"\n{len(found['claimed'])} operators",
        *(f"{name}: {dict(one)}" for name, one in counts.items()),
        sep="\n",
    )

    assert [run for run in runs + found["swept"] if run["outcome"] not in ("right", "refused")] == []
    for name in ("at their own opset", "at other opsets", "with drawn settings"):
        assert counts[name]["right"] >= 0.9 * counts[name].total() > 400, name
    right = [run for run in runs if run["outcome"] == "right"]
    assert {run["operator"] for run in right} == set(found["claimed"])
    assert min(run["opset"] for run in right) == 7
    for run in (run for run in runs if run["outcome"] == "refused"):
        assert run["operator"].replace("Upsample", "Resize") in run["detail"]  # as the converter renames it


def test_the_manual_lists_the_operators_that_translate(found):
    page = (Path(__file__).parents[2] / "docs/reference/onnx.md").read_text()
    table = page.partition("| Kind | Operators |")[2].partition("\n\n")[0]
    listed = [name for row in re.findall(r"^\| \w+ \| (.+) \|$", table, re.M) for name in row.split(", ")]
    assert sorted(listed) == found["claimed"]
