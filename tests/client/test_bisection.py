"""The search alone, and through the shipped sequential test on real phones' launch times."""

import functools
import json
import random
import statistics

from hypothesis import given
from hypothesis import strategies as st

from nxlab.client.bisect import Change, search
from nxlab.stats import sequential


def line(count):
    return {str(n): [str(n - 1)] for n in range(count)}


@st.composite
def histories(draw):
    """A graph with merges, in which every commit leads to the last."""
    count = draw(st.integers(1, 25))
    parents = {
        str(n): [str(p) for p in draw(st.sets(st.integers(-1, n - 1), min_size=1, max_size=2))]
        for n in range(count)
    }
    tips = parents.keys() - {parent for each in parents.values() for parent in each}
    return parents | {"last": sorted(tips)}


@given(histories(), st.data())
def test_the_culprit_is_always_a_candidate_and_the_only_one_if_all_commits_run(parents, data):
    culprit = data.draw(st.sampled_from(list(parents)))
    broken = data.draw(st.sets(st.sampled_from(list(parents)), max_size=3)) - {"last"}

    @functools.cache
    def is_bad(commit):
        return commit == culprit or any(map(is_bad, parents.get(commit, ())))

    def standing(commit):
        return "unknown" if commit in broken else "bad" if is_bad(commit) else "good"

    found = search(parents, standing, lambda _, commit: standing(commit))
    assert culprit in found and set(found) - broken <= {culprit, found[-1]}
    assert broken or found == [culprit]


def test_many_small_steps_blame_no_single_commit():
    found = search(line(20), lambda commit: "bad" if int(commit) > 9 else "good", lambda *_: "good")
    assert found == list(line(20))


def compare(launches, rng, ratio, min_effect):
    """As a comparison runs, on one stretch of real launches."""
    a, b, stretch = [], [], rng.choice(launches)
    judged = sequential.NO_DATA
    while judged.verdict == "inconclusive" and (
        pairs := sequential.next_pairs(len(a), sequential.DEFAULT_MAX_PAIRS)
    ):
        a += rng.choices(stretch, k=pairs)
        b += [ratio * time for time in rng.choices(stretch, k=pairs)]
        judged = sequential.judge(a, b, min_effect / 100)
    result = {"device_model": "Pixel 4a", "virtual": False, "metric": "latency", "verdict": judged.verdict}
    return [result | {"ratio": judged.ratio, "interval": [judged.low, judged.high]}]


def bisect(launches, rng, culprit):
    def ratio(commit):
        return 1.05 if int(commit) >= culprit else 1

    change = Change.among(compare(launches, rng, 1.05, 2))

    def differs(base, commit):
        tries = (
            compare(launches, rng, ratio(commit) / ratio(base), change.min_effect_percent(2))
            for _ in range(2)
        )
        return next((one for one in map(change.standing, tries) if one != "unknown"), "unknown")

    return search(line(64), lambda commit: differs("-1", commit), differs) if change.results else []


def test_a_five_percent_step_among_64_commits_is_found_on_real_noise(data):
    launches = list(json.loads((data / "pixel4a/launches.json").read_text())["sessions"].values())
    rng = random.Random(0)
    found = [(str(culprit), bisect(launches, rng, culprit)) for culprit in rng.choices(range(64), k=400)]
    right = statistics.fmean(candidates == [culprit] for culprit, candidates in found)
    wrong = statistics.fmean(bool(candidates) and culprit not in candidates for culprit, candidates in found)
    print(f"right {right:.1%}, wrong {wrong:.1%}")
    assert right >= 0.95 and wrong <= 0.01
