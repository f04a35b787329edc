"""Which operators are float, and which a capture leaves out."""

import random

from nxlab.cycles import placement
from nxlab.cycles.placement import GraphOperator
from nxlab.report.wording import operator_types, why_unlike
from support.workloads import SHARPEN, VGFS

BLOCK = [GraphOperator(n, kind, "block", False) for n, kind in enumerate(["Conv2D", "Rescale", "Resize"])]


def off_nx(*owned):
    listed = [{"type": kind, "spirv_id": number, "location": "block"} for kind, number in owned]
    return placement.unowned(0, BLOCK, listed)


def test_operators_that_share_a_debug_name_are_told_apart_by_type():
    assert [one["type"] for one in off_nx(("Conv2D", 0), ("Rescale", 1))] == ["Resize"]
    assert [one["type"] for one in off_nx(("RESIZE", None), ("Conv2D", None))] == ["Rescale"]
    assert [one["type"] for one in off_nx(("Renamed", None), ("Conv2D", None))] == ["Resize"]


def test_only_float_graphs_are_warned_of():
    assert placement.float_warning([SHARPEN / "sharpen.vgf", VGFS / "two-segments.vgf"]) is None
    assert "Every operator is float: Sigmoid" in placement.float_warning([VGFS / "float.vgf"] * 2)
    assert "--precision int8" in placement.float_warning([VGFS / "float.vgf"])


def test_lists_are_alike_by_their_types_alone():
    resize = off_nx(("Conv2D", 0), ("Rescale", 1))
    assert why_unlike(resize, [{**resize[0], "spirv_id": 9, "location": "moved"}]) is None
    assert "A (Resize (at block)) than in B (Resize × 2 (first at block))" in why_unlike(resize, resize * 2)
    assert why_unlike(None, []) is None
    assert "unknown" in why_unlike(None, resize)


def test_a_long_list_is_cut():
    many = placement.unowned(0, [GraphOperator(n, f"Op{n}", None, True) for n in range(14)], [])
    assert operator_types(many).endswith("Op11 and 2 more types")


def test_damaged_spirv_never_raises():
    (segment,) = placement.segments_of([VGFS / "mixed.vgf"])
    chance = random.Random(1)
    for _ in range(300):
        code = bytearray(segment.code[: chance.randrange(1, 2 * len(segment.code))])
        code[chance.randrange(len(code))] = chance.randrange(256)
        assert len(placement.operators_of(bytes(code))) <= 2 * len(segment.operators)
