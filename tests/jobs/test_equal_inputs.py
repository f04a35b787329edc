"""The inputs on which a comparison's sides are run, where no data set gives them."""

import numpy as np
import pytest

from nxlab.jobs.kinds.equal_inputs import is_another_example
from nxlab.jobs.quality.sources import noise_for_blanks
from nxlab.workloads.ports import Port


def test_noise_takes_the_place_of_blank_real_inputs_and_of_no_others():
    picture, zeros = np.random.default_rng(0).random((1, 3, 4, 4), "f4"), np.zeros((1, 3, 4, 4), "f4")
    example = dict(enumerate([picture, zeros, np.full(8, 255, "f2"), np.zeros(8, "i4"), np.ones(1, "f4")]))
    noise = noise_for_blanks(example)
    assert {at: (one.shape, one.dtype) for at, one in noise.items()} == {
        1: (zeros.shape, "f4"),
        2: ((8,), "f2"),
    }
    assert not np.array_equal(noise[1], noise[1][:, ::-1])
    assert 0 < noise[1].min() < noise[1].max() <= 1 < noise[2].min() < noise[2].max() <= 255
    assert np.array_equal(noise_for_blanks(example)[1], noise[1])


@pytest.mark.parametrize(
    ("largest", "kept", "is_data"),
    [
        (["image"], [], True),
        (["buffer"], [], True),
        (["image"], ["tensor", "buffer"], True),
        (["tensor"], ["buffer"], True),
        (["buffer"], ["image"], False),
        (["tensor"], ["image"], False),
        (["tensor"], ["tensor"], False),
        ([], ["image"], False),
    ],
)
def test_a_large_input_that_could_be_weights_is_not_taken_for_another_example(largest, kept, is_data):
    ports = ([Port(0, "x", "x", kind, "", None, (4,)) for kind in kinds] for kinds in (largest, kept))
    assert is_another_example(*ports) == is_data
