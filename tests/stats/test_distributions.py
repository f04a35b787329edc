"""The tails are SciPy's."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from nxlab.stats.distributions import at_least, student_beyond


@given(st.floats(0, 9), st.floats(-14, -0.302))
def test_students_t(digits_of_freedom, digits_of_rate):
    freedom, rate = 10**digits_of_freedom, 10**digits_of_rate
    assert student_beyond(freedom, rate) == pytest.approx(stats.t.isf(rate, freedom), rel=1e-5)


@given(st.integers(1, 100_000), st.floats(0, 1), st.floats(0, 1))
def test_the_binomial(trials, share, chance):
    successes = round(share * trials)
    right = stats.binom.sf(successes - 1, trials, chance)
    assert at_least(successes, trials, chance) == pytest.approx(right, rel=1e-6, abs=1e-200)
