import json
import math

import pytest

from nxlab.errors import LabError
from nxlab.runtimes.interface import summarise
from nxlab.runtimes.scenario.profile import read_launch
from support.workloads import DATA


def profile(iterations):
    """A shader and then the same graph twice, or as many of these as there are times."""
    dispatches = [("blur", "ComputeDispatch"), *[("net/graph_segment_0", "DataGraphDispatch")] * 2]
    rows = [
        {"Command name": name, "Command type": kind, "Iteration": number, "Time for command [ms]": ms}
        for number, times in enumerate(iterations, 1)
        for (name, kind), ms in zip(dispatches, times, strict=False)
    ]
    memory = [
        {"Iteration": n, "Session memory [bytes]": size} for n in range(len(iterations)) for size in (10, 20)
    ]
    return {"Timestamps": rows, "Memory Usage": memory, "Total execution time [ms]": 1e6}


@pytest.fixture
def launch(tmp_path):
    def read(document, warmup, repeat):
        text = document if isinstance(document, str) else json.dumps(document)
        (tmp_path / "profiling.json").write_text(text)
        return read_launch(tmp_path, warmup, repeat)

    return read


def test_a_sample_is_the_median_of_sums_after_the_warm_up(launch):
    timing = launch(profile([(300, 300, 300), (1, 2, 9), (1, 8, 2), (5, 3, 2)]), 1, 3)
    assert (timing.iterations_ms, timing.sample_ms) == ([12, 11, 10], 11)
    assert timing.dispatch_medians_ms == [1, 3, 2]
    assert (timing.session_memory_bytes, timing.compile_ms) == (30, None)


def test_launches_are_summarised(launch):
    launches = [launch(profile([(1, base), (1, base), (1, base + 10)]), 0, 3) for base in (9, 11, 13)]
    timing = summarise(launches, emulated=False)
    assert timing["latency_ms"] == {
        "median": 12,
        "p95": pytest.approx(23.2),
        "min": 10,
        "max": 14,
        "spread_percent": pytest.approx(100 * 2 / 12),
        "drift_percent": None,
        "samples": [10, 12, 14],
        "source": "measured",
    }
    assert [(one["name"], one["median_ms"]) for one in timing["dispatches"]] == [
        ("blur", 1),
        ("net/graph_segment_0", 11),
    ]
    alone = summarise(launches[:1], emulated=True)["latency_ms"]
    assert (alone["spread_percent"], alone["source"]) == (None, "emulated")
    with pytest.raises(LabError, match="other dispatches"):
        summarise([*launches, launch(profile([(1,)]), 0, 1)], emulated=False)


def wrapped():
    document = profile([(1, 1), (1, 1.8e13)])
    document["Timestamps"][-1] |= {"Cycle count before command": 9, "Cycle count after command": 2}
    return document


@pytest.mark.parametrize(
    ("document", "kind", "code"),
    [
        ("", "device", "timing-empty"),
        (json.dumps(profile([(1, 1)] * 2))[:-40], "device", "timing-damaged"),
        ({"Timestamps": [{"Iteration": 1}]}, "device", "timing-damaged"),
        ({"Memory Usage": []}, "workload", "nothing-timed"),
        (profile([(1, 1)]), "device", "timing-wrong-count"),
        (profile([(1, 1)] * 3), "device", "timing-wrong-count"),
        (profile([(1, 1), (1,)]), "device", "timing-inconsistent"),
        (profile([(0,), (0,)]), "device", "timing-invalid"),
        (wrapped(), "device", "timing-invalid"),
        *(
            (profile([(1, 1), (1, ms)]), "device", "timing-invalid")
            for ms in (0, -1, 1e300, None, "1")  # the runner's JSON library writes NaN as null
        ),
        *((profile([(1, 1), (1, ms)]), "device", "timing-damaged") for ms in (math.nan, math.inf)),
    ],
)
def test_a_bad_profile_gives_no_timing(launch, document, kind, code):
    with pytest.raises(LabError) as caught:
        launch(document, 1, 1)
    assert (caught.value.kind, caught.value.code) == (kind, code)


def test_a_missing_profile_gives_no_timing(tmp_path):
    with pytest.raises(LabError, match="is missing"):
        read_launch(tmp_path, 0, 1)


def test_the_real_runners_files():
    folder = DATA / "tiny-outputs"
    times = [
        row["Time for command [ms]"]
        for row in json.loads((folder / "profiling.json").read_text())["Timestamps"]
    ]
    timing = read_launch(folder, 2, 3)
    assert timing.sample_ms == sorted(times[2:])[1]
    assert (timing.compile_ms, timing.session_memory_bytes) == (1620.579, 40960)
