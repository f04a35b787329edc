"""A few generated networks export right, and the hunt for faults can see one."""

import pytest
from generated import judge, runs
from generated.plans import PRECISIONS, ROUTES, plan_of, smaller

from nxlab.export.container import code_folder

SEEDS = [4, 7, 17, 72, 100018, 100382]  # all once failed
TFLITE_SEEDS = [46, 70, 95, 105, 140, 171, 174, 202, 228, 368, 100351]  # all once failed


def failing(seeds):
    return [runs.described(one) for one in runs.records_of(seeds, shrink=False) if one["outcome"] != "right"]


def test_seeds_choose_every_route_at_every_precision_and_always_the_same():
    plans = list(map(plan_of, range(200)))
    assert len({(plan.route, plan.precision) for plan in plans}) == len(ROUTES) * len(PRECISIONS)
    assert plans == list(map(plan_of, range(200)))
    assert {plan_of(seed).route for seed in SEEDS} == {"pytorch", "onnx"}


def test_a_smaller_plan_starts_from_the_shape_that_reached_its_first_block():
    plan = next(plan for plan in map(plan_of, range(99)) if len(plan.blocks) == 3)
    shapes = [plan.shape, (1, 2, 3, 4), (1, 5, 6, 7)]
    alone = [(less.shape, *less.blocks) for less in smaller(plan, shapes)][:3]
    assert alone == list(zip(shapes, plan.blocks, strict=True))


@pytest.mark.parametrize(
    ("message", "is_clear"),
    [
        ("Left on the CPU: aten.sort.default at model.py:6", True),
        ("model.py could not be lowered", False),
        ("IndexError: tuple index out of range at model.py:6", False),
        ("The converter was ended by SIGSEGV at conv_1", False),
    ],
)
def test_a_refusal_is_clear_if_it_names_a_layer_and_no_exception(message, is_clear):
    assert judge.is_clear(message) is is_clear


@pytest.mark.docker
def test_fixed_seeds_are_right_through_pytorch_and_onnx():
    assert failing(SEEDS) == []


@pytest.mark.docker
@pytest.mark.long
def test_fixed_seeds_are_right_through_litert():
    assert failing(TFLITE_SEEDS) == []


@pytest.mark.docker
@pytest.mark.long
def test_a_wrong_graph_that_the_exporter_passes_is_seen_shrunk_and_remembered(tmp_path):
    """LiteRT's quantiser clips a sum, and LiteRT then agrees with the graph."""
    name = "nxlab_export/litert_rewrites.py"
    unmended = (code_folder() / name).read_bytes().replace(b"Op.SUM: _sum,", b"")
    (record,) = runs.records_of([368], tmp_path / "journal", edits={name: unmended})
    assert (record["outcome"], len(record["blocks"])) == ("wrong", 1)
    assert "SUM(" in record["listing"]
    assert runs.records_of([368], tmp_path / "journal") == [record]
