"""Works out the least slowdown of new artifacts that a series finds on its first night, nine times in ten."""

import math
from collections.abc import Sequence
from statistics import NormalDist, fmean

from nxlab.documents.nightly import Sensitivity
from nxlab.stats import detect, sequential, trial
from nxlab.stats.baseline import Point, fit
from nxlab.stats.detect import Rules

_POWER_DEVIATIONS = NormalDist().inv_cdf(0.9)


def sensitivity(points: Sequence[Point], rules: Rules) -> Sensitivity | None:
    """Gives None until there are points enough to show the noise. The metric must be a timed one."""
    if len(points) < detect.LEVEL_POINTS:
        return None
    baseline = fit(points, timed=True)
    variance = baseline.variance * (1 + baseline.expected[points[-1].phone].uncertainty)
    launches = [one.variance * one.launches for one in points[-detect.STRETCH_POINTS :] if one.launches > 1]
    pair = math.sqrt(2 * (fmean(launches) if launches else baseline.variance))
    most = trial.most_pairs(rules)
    least = max(
        rules.least + _POWER_DEVIATIONS * pair / math.sqrt(trial.USUAL_PAIRS),
        pair * (sequential.half_width(most, trial.CHANGE_ALPHA) + _POWER_DEVIATIONS / math.sqrt(most)),
    )
    routine_bar = detect.routine_bar(variance, rules)
    if routine_bar > -math.inf:
        bar = min(routine_bar, detect.lenient_bar(variance, baseline.freedom, rules))
        least = max(least, bar + _POWER_DEVIATIONS * math.sqrt(variance))
    return {
        "noise_percent": round(100 * math.sqrt(baseline.variance), 2),
        "least_change_percent": round(100 * (detect.ratio_of(least) - 1), 1),
        "interleaves": routine_bar == -math.inf,
    }
