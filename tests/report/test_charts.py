from hypothesis import given
from hypothesis import strategies as st

from nxlab.report.charts import Axis, counter_shares


@given(st.lists(st.floats(1e-4, 1e12) | st.floats(-100, -1e-3) | st.just(0.0), min_size=1))
def test_every_value_is_on_its_axis_and_ticks_read_apart(values):
    axis = Axis.over(values)
    assert all(0 <= axis.at(value) <= 100 for value in values)
    assert 2 <= len({axis.label(tick) for tick in axis.ticks}) == len(axis.ticks) <= 8


def test_counters_of_one_kind_come_largest_first():
    counters = {"nx_active": 200, "ce_active": 50, "ve_active": 150, "ow_active": 0, "rd_ll_stall": 20}
    assert [(one.name, one.percent) for one in counter_shares(counters, 200, "_active")] == [
        ("ve", 75),
        ("ce", 25),
    ]
