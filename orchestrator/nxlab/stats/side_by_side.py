"""The test that can prove a change in one night: new artifacts against the last good ones, interleaved."""

import math
from collections.abc import Sequence

from nxlab.stats import sequential
from nxlab.stats.sequential import reaches
from nxlab.stats.shifts import radius
from nxlab.stats.trial import Finding, Trial

_CHANGE_ALPHA = 0.0005  # a lab tests thousands of harmless artifacts a year
# Each way and at each look. What is cleared by mistake is a suspect again once it has lasted.
SAME_ALPHA = 0.02
_MAX_PAIRS = 240


def judge(trial: Trial, good: Sequence[float], new: Sequence[float]) -> Finding | None:
    """None if there are no new artifacts to test."""
    if not trial.untested:
        return None
    rules, count = trial.rules, min(len(good), len(new))
    if not count:
        return Finding("inconclusive")
    if rules.metric.repeats:  # so one pair is enough
        shift = rules.metric.scaled(new[0]) - rules.metric.scaled(good[0])
        worse: sequential.Verdict = "regressed" if shift > 0 else "improved"
        return Finding(worse if reaches(abs(shift), rules.least) else "same", shift, 0.0, count)
    good, new = ([rules.metric.oriented(one) for one in side] for side in (good, new))
    if not rules.metric.timed:
        return _finding(sequential.judge_cycles(good, new, rules.min_effect), count)
    found = _finding(sequential.judge(good, new, rules.min_effect, trial.block, _CHANGE_ALPHA), count)
    if found.verdict != "inconclusive" or found.shift is None or found.radius is None:
        return found
    pairs = sequential.differences(good, new, trial.block)
    near = radius(float(pairs.var(ddof=1)) / len(pairs), len(pairs) - 1, SAME_ALPHA)
    return Finding("same", found.shift, near, count) if abs(found.shift) + near < rules.least else found


def next_pairs(trial: Trial, done: int) -> int:
    if trial.rules.metric.repeats:
        return 0 if done else 1
    if not trial.rules.metric.timed:
        return sequential.next_captures(done)
    return sequential.next_pairs(done, _MAX_PAIRS, trial.block)


def clears(trial: Trial, found: Finding) -> bool:
    """A change just under the least effect would use up the budget every night, and never be `same`."""
    spent = not next_pairs(trial, found.count)
    return found.verdict == "same" or (spent and abs(found.shift or 0) < trial.rules.least)


def _finding(judgement: sequential.Judgement, count: int) -> Finding:
    ratio, high = judgement.ratio, judgement.high
    if ratio is None:
        return Finding("inconclusive")
    return Finding(
        judgement.verdict, math.log(ratio), None if high is None else math.log(high / ratio), count
    )
