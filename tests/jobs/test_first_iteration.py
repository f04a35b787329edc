"""State in a scenario explains outputs that change with the iterations, and never a fault of the device."""

from dataclasses import replace

import numpy as np
import pytest

from nxlab_agent.contract import OUTPUTS, File
from support.bench import Bench
from support.played import write_workload


@pytest.mark.parametrize(
    ("is_wrong", "launches", "state", "extra"),
    [
        (lambda launch: False, 2, "passed", []),
        (lambda launch: launch.iterations > 1, 2, "passed", ["first-iteration"]),
        (lambda launch: launch.iterations > 1, 1, "passed", ["first-iteration", "recheck-3"]),
        (lambda launch: launch.name == "launch-1", 1, "failed", ["first-iteration", "recheck-3"]),
        (lambda launch: launch.name == "launch-2", 2, "failed", []),
        (lambda launch: True, 2, "failed", ["first-iteration"]),
    ],
    ids=["right", "state", "state-in-one-launch", "one-bad-launch-of-one", "one-of-two", "always-wrong"],
)
def test_which_wrong_outputs_are_excused(tmp_path, is_wrong, launches, state, extra):
    folder = write_workload(tmp_path / "workload", 10)
    names = []
    with Bench(tmp_path / "bench") as bench:
        play = bench.phones["a"].run

        def run(batch, destination, *more):
            result, hashed = play(batch, destination, *more), []
            for launch, ended in zip(batch.launches, result.launches, strict=True):
                names.append(launch.name)
                np.save(
                    path := destination / launch.name / OUTPUTS / "out.npy",
                    np.full(4, 1 + is_wrong(launch), np.uint8),
                )
                hashed.append(replace(ended, output_hashes={"out.npy": File.of(path).sha256}))
            return replace(result, launches=tuple(hashed))

        bench.phones["a"].run = run
        options = {"device": "id=a", "launches": launches, "warmup": 1, "repeat": 2}
        bench.lab.submissions.submit({"subjects": [bench.subject(10, folder)], "options": options}, "owner")
        bench.drain()
        (job,) = bench.jobs()
    assert (job.state, names[launches:]) == (state, extra)
