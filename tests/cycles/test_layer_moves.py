from hypothesis import given
from hypothesis import strategies as st

from nxlab.cycles.layer_moves import moved


def model(*layers):
    """Layers from (location, operator types, cycles), numbered by position and listed costliest first."""
    built = [
        {
            "id": f"chain/{index}",
            "key": f"{location or types}#{index}",
            "name": location or types,
            "segment": 0,
            "operators": [
                {"type": kind, "spirv_id": index, "location": location} for kind in types.split("+")
            ],
            "cycles": cycles,
            "counters": {},
        }
        for index, (location, types, cycles) in enumerate(layers)
    ]
    return sorted(built, key=lambda layer: -layer["cycles"])


def convolutions(cycles, place="model.py:{}", first=8):
    return model(*((place and place.format(first + i), "Conv2D", each) for i, each in enumerate(cycles)))


def summary(a, b, **options):
    return [(move["cycles_a"], move["cycles_b"]) for move in moved(a, b, **options)]


def test_moves_are_named_and_the_largest_comes_first():
    a = model(("stem", "Conv2D", 100), ("body", "Conv2D", 500), ("head", "MatMul", 50))
    b = model(("stem", "Conv2D", 101), ("body", "Conv2D", 300), ("head", "MatMul", 50))
    assert moved(a, b) == [
        {"name": "body", "cycles_a": 500, "cycles_b": 300, "change": -200},
        {"name": "stem", "cycles_a": 100, "cycles_b": 101, "change": 1},
    ]
    assert summary(a, b, min_effect=0.02) == [(500, 300)]


def test_shifted_lines_are_no_move():
    assert summary(convolutions([10, 20, 30]), convolutions([10, 25, 30], first=9)) == [(20, 25)]


def test_a_renamed_file_is_no_move():
    assert summary(convolutions([10, 20]), convolutions([10, 25], "src/heavier.py:{}")) == [(20, 25)]


def test_layers_that_trade_costs_both_moved():
    assert summary(convolutions([10, 50]), convolutions([50, 10])) == [(10, 50), (50, 10)]


def test_a_layer_fused_otherwise_is_the_same_layer():
    assert summary(model(("stem", "Conv2D+Rescale", 90)), model(("stem", "Conv2D", 80))) == [(90, 80)]


def test_differently_named_layers_came_and_went():
    assert summary(model(("conv1", "Conv2D", 90)), model(("conv2", "Conv2D", 80))) == [(90, None), (None, 80)]


def test_structure_is_used_when_one_side_has_no_locations():
    assert summary(convolutions([10, 20, 30], None), convolutions([10, 25, 30])) == [(20, 25)]


def test_an_insertion_does_not_hide_another_move():
    a, b = convolutions([100, 200, 400, 800]), convolutions([100, 30, 200, 440, 800])
    assert summary(a, b) == [(400, 440), (None, 30)]


@given(
    cycles=st.lists(st.integers(1, 20).map(lambda n: 1000 * n), max_size=15),
    at=st.integers(0, 15),
    place=st.sampled_from(["model.py:{}", "features.{}", None]),
)
def test_an_inserted_or_removed_layer_is_the_only_move(cycles, at, place):
    a, b = convolutions(cycles, place), convolutions([*cycles[:at], 77, *cycles[at:]], place)
    assert summary(a, b) == [(None, 77)]
    assert summary(b, a) == [(77, None)]


layers = st.lists(
    st.tuples(
        st.sampled_from([None, "a.py:1", "b.py:2", "stem", "x²"]),
        st.sampled_from(["Conv2D", "Conv2D+Rescale", "Add"]),
        st.integers(0, 1000),
    )
)


@given(a=layers, b=layers)
def test_the_moves_add_up_to_the_change_in_total(a, b):
    total = sum(cycles for *_, cycles in b) - sum(cycles for *_, cycles in a)
    assert sum(move["change"] for move in moved(model(*a), model(*b))) == total
    assert moved(model(*a), model(*a)) == []
