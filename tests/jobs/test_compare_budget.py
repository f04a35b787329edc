"""A comparison sizes its own budget. The phones are played."""

import pytest

from nxlab.store import runs

pytestmark = pytest.mark.parametrize("bench", ["sqlite"], indirect=True)


def compared(bench, noise, **options):
    bench.noise = noise
    options = {"device": "id=a", "capture": False, "repeat": 1, "warmup": 1, **options}
    request = {"kind": "compare", "subjects": [bench.subject(10)] * 2, "options": options}
    job = bench.lab.submissions.submit(request, "owner")
    bench.drain()
    result = bench.read(runs.of_job, job)[0].result
    return result["comparison"]["results"][0], result["notes"]


def test_noisy_launches_go_on_until_there_is_an_answer(bench):
    row, _ = compared(bench, 0.04)
    assert (row["verdict"], row["launches"] > 60, "outlook" in row) == ("same", True, False)


def test_it_gives_up_once_no_answer_could_come_within_the_limits(bench):
    row, _ = compared(bench, 0.4)
    assert row["verdict"] == "inconclusive" and 60 <= row["launches"] < 500
    assert row["outlook"]["launches"] > 1000


@pytest.mark.parametrize(
    ("noise", "options", "launches"),
    [
        (0.04, {"max_launches": 12}, 12),
        (0.04, {"max_time_s": 1e-6}, 6),
        (0.04, {"max_time_s": 1e-6, "launches": 10}, 10),
    ],
)
def test_one_that_runs_out_says_what_it_knows_and_what_it_lacks(bench, noise, options, launches):
    row, notes = compared(bench, noise, **options)
    assert (row["verdict"], row["launches"]) == ("inconclusive", launches)
    assert row["outlook"]["launches"] > launches and row["outlook"]["more_s"] > 0
    (note,) = [note for note in notes if "undecided" in note]
    assert f"at most {100 * (row['interval'][1] - 1):.1f} % slower" in note
    assert f"{row['outlook']['launches']:,} launches a side" in note
