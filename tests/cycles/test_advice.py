"""Shapes and advice, on graphs from Arm's converter. tests/data/advice/generate.py describes them."""

import random
import struct
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nxlab.cycles.capture import decode
from nxlab.cycles.graph import explain, operators, rules
from nxlab.report import layer_wording
from nxlab.workloads import vgf
from support import captures
from support.workloads import DATA


def path_of(name):
    return DATA / "advice" / f"{name}.vgf"


def graph_of(name):
    return explain.graphs_of([path_of(name)])[0]


def measured(path, folder, scenario=None, costs=None):
    """A capture with random counters, or with `costs` by operator type, and its advice."""
    code = vgf.spirv(path, path.name, 0)
    captures.write(folder, [captures.segment_of(code, random.Random(1))])
    cycles = decode(folder, vgfs=[path])
    if costs:
        for layer in cycles["layers"]:
            layer["cycles"] = costs[layer["operators"][0]["type"]]
        cycles["total"] = sum(layer["cycles"] for layer in cycles["layers"])
    return cycles, explain.explain(explain.graphs_of([path], scenario), cycles, folder)


@pytest.mark.parametrize(
    ("rule", "source", "edit"),
    [
        ("layout-transpose", "net.py:10", "torch.channels_last"),
        ("channel-count", "net.py:24", "Try 16 or 24 channels"),
        ("narrow-depthwise", "net.py:30", "groups=1"),
        ("large-skip", "net.py:42", "holds 129 KiB"),
        ("float-operator", "net.py:50", "--precision int8"),
    ],
)
def test_a_rule_is_drawn_until_its_edit_is_made(rule, source, edit):
    advice = explain.explain({0: graph_of(rule)}, None)
    assert {one["rule"] for one in advice} == {rule}
    (one,) = [one for one in advice if one["source"] == source]
    assert edit in one["message"] and source in one["layer"] and one["cycles"] is None
    assert explain.explain({0: graph_of(f"{rule}-edited")}, None) == []


def test_the_channel_multiple_follows_the_kernel_and_advice_is_ranked_by_cycles(tmp_path):
    cycles, advice = measured(path_of("channel-count"), tmp_path)
    spent = {layer["name"]: layer["cycles"] for layer in cycles["layers"]}
    assert [one["cycles"] for one in advice] == sorted((spent[one["layer"]] for one in advice), reverse=True)
    tried = {one["source"]: one["message"].partition("Try ")[2].partition(" channels")[0] for one in advice}
    assert tried["net.py:24"].startswith("16") and "net.py:21" not in tried


def test_advice_never_adds_more_work_than_it_could_save(tmp_path):
    def tried(advice):
        return {
            one["source"]: one["message"].partition("Try ")[2].partition(" channels")[0] for one in advice
        }

    # For each position, the five layers take 864, 512, 256, 640 and 540 multiply-accumulates. Doubling the channels
    # into the second or third would add more to the layer before than they themselves have.
    graph = graph_of("channel-count")
    assert tried(explain.explain({0: graph}, None)) == {"net.py:23": "16", "net.py:24": "16 or 24"}
    cycles, _ = measured(path_of("channel-count"), tmp_path)
    for layer in cycles["layers"]:
        layer["cycles"] = (
            10 if "net.py:24" in layer["name"] else 1000 if "net.py:23" in layer["name"] else 1001
        )
    assert tried(explain.explain({0: graph}, cycles)) == {"net.py:24": "16"}


def test_the_top_level_and_what_the_lowering_added_are_attributed(tmp_path):
    cycles, _ = measured(path_of("large-skip"), tmp_path)
    assert layer_wording.TOP_LEVEL in [total["name"] for total in layer_wording.totals(cycles, "module")]
    graph = operators.read(vgf.spirv(path_of("layout-transpose"), "graph", 0))
    cycles, _ = measured(path_of("layout-transpose"), tmp_path / "other")
    graph.nodes.update(
        {key: replace(one, location=None) for key, one in graph.nodes.items() if one.kind == "Transpose"}
    )
    added = [layer for layer in cycles["layers"] if layer["operators"][0]["type"] == "Transpose"]
    for layer in added:
        layer["operators"][0]["location"] = None
    explain.explain({0: graph}, cycles)
    (convolution,) = {one.location for one in graph.nodes.values() if one.kind == "Conv2D"}
    assert [layer["serves"] for layer in added] == [convolution] * 2
    for by in ("module", "line"):
        assert layer_wording.UNPLACED not in [total["name"] for total in layer_wording.totals(cycles, by)]


def test_the_transposes_of_one_cause_are_one_piece_of_advice(tmp_path):
    _, (advice,) = measured(path_of("layout-transpose"), tmp_path, costs={"Transpose": 30, "Conv2D": 100})
    assert advice["cycles"] == 60


@pytest.mark.parametrize(("cost", "said"), [(12, True), (10, False)])
def test_a_transpose_inside_the_model_is_named_only_if_it_costs_a_tenth(cost, said, tmp_path):
    _, advice = measured(path_of("inner-transpose"), tmp_path, costs={"Transpose": cost, "Conv2D": 50})
    assert [(one["source"], "channels_last" in one["message"]) for one in advice] == [
        ("net.py:11", False)
    ] * said
    assert explain.explain({0: graph_of("inner-transpose")}, None) == []
    assert rules.find(graph_of("inner-transpose-edited")) == []


def test_inferred_shapes_are_those_that_the_converter_checked():
    static, dynamic = graph_of("varied"), graph_of("varied-dynamic")
    (place,) = dynamic.inputs.values()
    inferred = operators.inferred(dynamic, {place: (1, 17, 25, 3)})

    def outline(graph):
        return [(node.kind, graph.tensor(node.id), graph.macs(node)) for node in graph.nodes.values()]

    assert outline(inferred) == outline(static)
    assert outline(dynamic)[0] == ("Conv2D", operators.Tensor("int32", 32, None), None)
    # Outputs times the products in each; for the transposed one, inputs times the products of each.
    counted = [9 * 13 * 8 * (3 * 3 * 3), 9 * 13 * 8 * (5 * 5), 5 * 4 * 8 * (3 * 3 * 4)]
    assert [macs for _, _, macs in outline(static) if macs] == counted


def test_arms_super_sampler_has_distinct_layers_with_shapes(data, tmp_path):
    folder = data / "nss"
    cycles, _ = measured(folder / "nss_v0_1_1_int8.vgf", tmp_path, folder / "scenario.json")
    rows = layer_wording.rows(cycles)
    assert len({row["name"] for row in rows}) == len(rows) > 30
    (first,) = [row for row in rows if row["name"] == "Conv2D+Rescale #1"]
    assert (first["key"], layer_wording.shape(first)) == ("Conv2D+Rescale", "3×3, 1×64×64×12 → 1×32×32×32")
    last = sorted(row["output_shape"] for row in rows if row["type"] == "Table")
    assert last == sorted(list(np.load(path).shape) for path in (folder / "expected").iterdir())


def test_totals_add_up_and_look_inside_a_wrapping_module(tmp_path):
    cycles, _ = measured(path_of("channel-count"), tmp_path)
    for by, count in (("module", 5), ("type", 1), ("line", 5)):
        totals = layer_wording.totals(cycles, by)
        assert (len(totals), sum(total["cycles"] for total in totals)) == (count, cycles["total"])
    assert layer_wording.totals(cycles, "type")[0]["macs"] == 64 * (
        27 * 32 + 32 * 16 + 2 * 16 * 8 + 4 * 8 * 20 + 180 * 3
    )


def test_layers_of_a_rewritten_graph_are_described_from_the_capture(tmp_path):
    cycles, _ = measured(path_of("varied"), tmp_path)
    again = decode(tmp_path)
    explain.explain({0: graph_of("large-skip")}, again, None)
    assert not any("macs" in layer for layer in again["layers"])
    explain.explain({0: graph_of("large-skip")}, again, tmp_path)
    assert again["layers"] == cycles["layers"] and any(layer["macs"] for layer in again["layers"])


@pytest.mark.parametrize(
    ("counter", "words"),
    [
        ("ce", "convolution and pooling"),
        ("rd_hl", "an L2 read port"),
        ("ve_src0_ir", "element-wise and input read"),
        ("dl", "undocumented"),
        ("task_init", "undocumented"),
    ],
)
def test_a_counter_is_named_as_far_as_it_is_documented(counter, words):
    assert layer_wording.counter(counter) == words


@pytest.fixture(scope="module")
def words():
    code = vgf.spirv(path_of("varied-dynamic"), "varied-dynamic", 0)
    return struct.unpack(f"<{len(code) // 4}I", code)


@given(
    st.lists(st.tuples(st.integers(0, 10**6), st.integers(0, 200) | st.integers(0, 2**32 - 1)), max_size=40)
)
def test_damaged_spirv_never_stops_a_result(words, changes):
    damaged = list(words)
    for at, word in changes:
        damaged[at % len(damaged)] = word
    graph = operators.read(struct.pack(f"<{len(damaged)}I", *damaged))
    graph = operators.inferred(graph, dict.fromkeys(graph.inputs.values(), (1, 17, 25, 3)))
    assert all(one["message"] for one in explain.explain({0: graph}, None))
    assert all((graph.macs(node) or 0) >= 0 for node in graph.nodes.values())


def test_namesakes_are_numbered_and_keep_their_keys(tmp_path):
    cycles, _ = measured(DATA / "tiny" / "model.vgf", tmp_path)
    named = sorted(
        (layer["name"], layer["key"], layer_wording.unnumbered(layer)) for layer in cycles["layers"]
    )
    plain = "Conv2D+Rescale"
    assert named == [(f"{plain} #1", plain, plain), (f"{plain} #2", f"{plain}#2", plain)]


def test_a_layer_that_0_1_0_stored_has_a_row_without_shapes(tmp_path):
    measured(path_of("large-skip"), tmp_path)
    stored = decode(tmp_path)
    assert {tuple(layer_wording.layer_row(row)[2::2]) for row in layer_wording.rows(stored)} == {("?", "")}
    assert {total["macs"] for total in layer_wording.totals(stored, "type")} == {None}
