"""The verdicts benchmark at a small size."""

import json
import math
import random
from statistics import correlation, pstdev

import pytest
import verdicts
from click.testing import CliRunner
from verdicts_noise import recorded


def write(path, sessions):
    path.write_text(json.dumps({"sessions": sessions}))
    return path


def test_a_replay_keeps_the_noise_and_its_drift_but_not_the_sessions_levels(tmp_path):
    wave = [math.exp(0.04 * math.sin(n * math.tau / 40)) for n in range(40)]
    noise = recorded(write(tmp_path / "n.json", {"a": wave, "b": [500 * x for x in wave], "short": [1, 9]}))
    launch = noise.night(random.Random(1))
    logs = [math.log(launch()) for _ in range(5000)]
    assert pstdev(logs, 0) == pytest.approx(0.04 / math.sqrt(2), rel=0.05)
    assert correlation(logs[1:], logs[:-1]) > 0.8


def test_the_figures_hold_on_a_file_of_launches(tmp_path, monkeypatch):
    monkeypatch.delenv("NXLAB_TEST_DATA", raising=False)
    rng = random.Random(1)
    sessions = {str(n): [300 * n * rng.lognormvariate(0, 0.03) for _ in range(40)] for n in range(1, 9)}
    arguments = ["--noise", str(write(tmp_path / "n.json", sessions)), "--size", "0.1", "--json"]
    found = json.loads(CliRunner().invoke(verdicts.main, arguments, catch_exceptions=False).stdout)
    assert (found["compare"]["same"] >= 0.9, found["compare"]["changed"] <= 0.03) == (True, True)
    assert (
        found["nightly"]["false_alerts"] + found["nightly"]["false_alerts_slow_nights"] <= 5
    )  # one, at this size
    assert found["nightly"]["false_alerts_spells"] <= 5
    assert 0.02 < found["nightly"]["rerun"] <= 0.1
    assert (found["spell"]["alerts"], found["spell"]["closed"]) == (1, 1)
    assert min(*found["steps"].values(), *found["hindsight"].values(), found["fine"]["found"]) >= 0.9


@pytest.mark.parametrize(
    "text",
    [
        "",
        "[]",
        '{"sessions": []}',
        '{"sessions": {"a": [1, 0]}}',
        '{"sessions": {"a": [NaN]}}',
        '{"sessions": {}}',
    ],
)
def test_a_bad_file_is_refused_by_name(tmp_path, text):
    (path := tmp_path / "bad.json").write_text(text)
    result = CliRunner().invoke(verdicts.main, ["--noise", str(path)])
    assert (result.exit_code, "bad.json" in result.output) == (2, True)
