import math
import random
from statistics import median

import pytest
import verdicts_lab as simulated
from hypothesis import given
from hypothesis import strategies as st
from verdicts_noise import noise

from nxlab.errors import InputError
from nxlab.stats import sequential
from nxlab.stats.sequential import (
    ALPHA,
    Judgement,
    judge,
    judge_cycles,
    next_captures,
    next_pairs,
    pair_order,
    worst,
)

times = st.floats(1e-3, 1e6)
pairs = st.lists(st.tuples(times, times), min_size=1, max_size=30)


@pytest.mark.parametrize(
    ("ratio", "verdict"),
    [(1.0, "same"), (1.019, "same"), (1.02, "regressed"), (0.981, "same"), (0.98, "improved")],
)
def test_samples_without_noise_are_judged_by_the_least_effect(ratio, verdict):
    expected = Judgement(verdict, ratio, ratio, ratio)
    assert judge([1000] * 6, [1000 * ratio] * 6) == expected
    assert judge_cycles([1000] * 3, [1000 * ratio] * 3) == expected


def test_too_few_samples_give_a_ratio_but_no_interval():
    assert judge([1] * 4, [2] * 4) == Judgement("inconclusive", 2, None, None)
    assert judge_cycles([1] * 2, [2] * 2) == Judgement("inconclusive", 2, None, None)
    assert judge([], []) == judge_cycles([1], []) == Judgement("inconclusive", None, None, None)


@pytest.mark.parametrize("test", [judge, judge_cycles])
@pytest.mark.parametrize("bad", [0, -1, math.nan, math.inf])
def test_a_sample_with_no_ratio_is_refused(test, bad):
    with pytest.raises(InputError, match="above zero"):
        test([1, 1, 1], [1, bad, 1])


@pytest.mark.parametrize("bad", [-0.1, math.nan])
def test_a_bad_least_effect_is_refused(bad):
    with pytest.raises(InputError, match="least effect"):
        judge([1], [1], bad)


def test_the_interval_ends_where_the_martingale_reaches_its_bound():
    b = [1.03, 1.08, 1.01, 1.05, 1.06, 1.02, 1.07, 1.04]
    judgement = judge([1] * 8, b)
    for end in (judgement.low, judgement.high):
        errors = [math.log(value / end) for value in b]
        squares = 8.5 * sum(error**2 for error in errors)
        evidence = math.sqrt(0.5 / 8.5) * (squares / (squares - sum(errors) ** 2)) ** 4
        assert evidence == pytest.approx(1 / ALPHA)


@pytest.mark.parametrize("test", [judge, judge_cycles])
@given(samples=pairs)
def test_swapping_the_sides_inverts_the_interval(test, samples):
    a, b = zip(*samples, strict=True)
    forward, backward = test(a, b), test(b, a)
    assert forward.ratio == pytest.approx(1 / backward.ratio)
    if forward.low is not None:
        assert forward.low <= forward.ratio <= forward.high
        assert forward.low == pytest.approx(1 / backward.high)


def test_looking_after_every_pair_keeps_the_error_rate():
    rng = random.Random(1)
    missed = 0
    for _ in range(300):
        a, b = ([rng.lognormvariate(0, 0.05) for _ in range(30)] for _ in "ab")
        looks = (judge(a[:count], b[:count]) for count in range(6, 31))
        missed += any(not look.low <= 1 <= look.high for look in looks)
    assert missed <= 3


def test_launches_that_differ_while_their_iterations_agree_raise_few_false_alarms():
    rng = random.Random(10)

    def launch():
        level = rng.lognormvariate(0, 0.05)
        return median(level * rng.gauss(1, 0.005) for _ in range(3))

    verdicts = [simulated.compare(1, launch, rng)[0].verdict for _ in range(200)]
    assert verdicts.count("regressed") + verdicts.count("improved") <= 2


def test_a_slowdown_is_found_in_few_pairs():
    rng = random.Random(2)
    results = [simulated.compare(1.05, noise("gaussian", 0.02, rng), rng) for _ in range(200)]
    assert sum(judgement.verdict == "regressed" for judgement, _ in results) >= 190
    assert median(count for _, count in results) <= 10


def noisy(deviation, pairs, ratio=1.0):
    """Pairs whose log ratios have exactly this mean and standard deviation."""
    return [1.0] * pairs, [ratio * math.exp(deviation * (-1) ** n) for n in range(pairs)]


@pytest.mark.parametrize(
    ("deviation", "pairs", "spent_s", "low", "high"),
    [
        (0.005, 60, 60, 60, 60),  # quiet
        (0.047, 60, 60, 300, 400),  # as long as the noise asks
        (0.047, 60, 900, 120, 120),  # as long as the time allows
        (0.1, 60, 60, 1000, 1000),  # the limit on launches
        (0.047, 60, 1500, 60, 60),  # no answer could come in time
        (0.5, 60, 60, 1000, 1000),  # `same` is out of reach, but a change is not
        (0.5, 900, 900, 60, 60),  # and now neither is
        (0.047, 10, 900, 20, 20),  # slow launches
        (0.047, 6, 9000, 6, 6),
    ],
)
def test_a_budget_follows_the_noise_within_the_time(deviation, pairs, spent_s, low, high):
    assert low <= sequential.sized(*noisy(deviation, pairs), 0.02, 1, spent_s, 1800) <= high


@pytest.mark.parametrize(
    ("ratio", "overtime", "goes_on"), [(1.04, True, True), (1.04, False, False), (1, True, False)]
)
def test_only_a_default_time_is_overrun_and_only_while_a_change_is_showing(ratio, overtime, goes_on):
    budget = sequential.Budget(overtime=overtime)
    assert bool(sequential.next_batch(*noisy(0.25, 450, ratio), budget, 1800)) == goes_on


@pytest.mark.parametrize(("ratio", "verdict"), [(1.0, "same"), (1.01, "same"), (1.022, "regressed")])
def test_the_launches_foretold_are_those_that_give_an_answer(ratio, verdict):
    needed = sequential.launches_to_answer(*noisy(0.05, 20, ratio), 0.02, 1)
    assert judge(*noisy(0.05, needed + needed % 2, ratio)).verdict == verdict
    assert judge(*noisy(0.05, needed - 2 - needed % 2, ratio)).verdict == "inconclusive"


def test_nothing_is_foretold_from_too_little_or_at_the_least_effect():
    assert sequential.launches_to_answer(*noisy(0.05, 4), 0.02, 1) is None
    assert sequential.launches_to_answer(*noisy(0.05, 20, 1.01999), 0.02, 1) is None


def test_what_a_block_shares_is_not_taken_for_evidence():
    installs = [1.06, 1.03, 1.09, 1.00, 1.07, 1.02]
    b = [install for install in installs for _ in range(3)]
    assert judge([1] * 18, b).verdict == "regressed"
    assert judge([1] * 18, b, block=3).verdict == "inconclusive"
    assert judge([1] * 20, [*b, 9, 9], block=3) == judge([1] * 6, installs)


def test_slightly_noisy_cycles_are_judged_from_three_captures():
    a = [100_000, 100_050, 99_970]
    assert judge_cycles(a, [105_020, 104_950, 105_000]).verdict == "regressed"
    assert judge_cycles(a, [100_020, 99_950, 100_000]).verdict == "same"
    assert judge_cycles(a, [95_000, 104_000, 112_000]).verdict == "inconclusive"


@given(most=st.integers(0, 500), block=st.integers(1, 5))
def test_batches_spend_the_budget_in_whole_blocks_and_no_more(most, block):
    done = batches = 0
    while count := next_pairs(done, most, block):
        assert count % block == 0
        done, batches = done + count, batches + 1
    assert most - block < done <= most
    assert batches <= 20


def test_captures_come_in_threes_up_to_the_budget():
    assert [next_captures(done) for done in (0, 1, 3, 9, 12)] == [3, 2, 3, 0, 0]
    assert next_captures(3, budget=4) == 1


@given(count=st.integers(0, 40), block=st.integers(1, 5), rng=st.randoms())
def test_each_pair_of_blocks_holds_one_block_of_each_side(count, block, rng):
    order = "".join(pair_order(count, rng, block))
    assert len(order) == 2 * count
    for start in range(0, len(order), 2 * block):
        both = order[start : start + 2 * block]
        size = len(both) // 2
        assert both in ("a" * size + "b" * size, "b" * size + "a" * size)


def test_either_side_may_go_first():
    assert 70 < pair_order(200, random.Random(3))[::2].count("a") < 130


def test_the_worst_verdict_stands_on_top():
    assert worst(["same", "improved", "inconclusive", "regressed"]) == "regressed"
    assert worst(["same", "improved", "inconclusive"]) == worst([]) == "inconclusive"
    assert worst(["same", "improved"]) == "improved"
