"""What a model's example input can say of it."""

import numpy as np
import pytest

from nxlab.jobs.quality.evaluation import Example
from nxlab.quality.choice import Output
from nxlab.workloads.ports import Port


@pytest.mark.parametrize(
    ("takes", "gives", "is_dead"),
    [([1, 2], [0, 0], True), ([1, 2], [0, 3], False), ([1, 2], [3], False), ([0, 0], [0, 0], False)],
)
def test_a_float_model_is_dead_if_it_gives_one_value_for_a_varied_input(tmp_path, takes, gives, is_dead):
    np.save(given := tmp_path / "x.npy", np.float32(takes))
    np.save(made := tmp_path / "y.npy", np.float32(gives))
    port = Port(0, "y", "y", "tensor", "VK_FORMAT_R32_SFLOAT", np.dtype("f4"), (len(gives),), "y.npy")
    example = Example([Output(port, False, False, True)], {0: made}, {}, False, None, [], [given])
    assert example.is_dead == is_dead
