"""What the chaos benchmark has found."""

import pytest

from agent.rig import EMPTY, batch_of, launch_of
from nxlab_agent.android.faults import Seen, launch_error


@pytest.mark.parametrize(
    ("cause", "verdict"),
    [
        ("[Errno 5] Input/output error: 'perf-counters.json'", ("device", "storage")),
        ("cannot open output.npy: Read-only file system", ("device", "storage")),
        ("the tensor has the wrong shape", ("workload", "runner-failed")),
    ],
)
def test_storage_that_fails_during_a_launch_is_not_the_workloads_fault(cause, verdict):
    lines = [
        "I ScenarioService: arg=/runs/a/out/launch-1/outputs",
        f"E ScenarioRunner: [Scenario-Runner] ERROR: {cause}",
        "I ScenarioService: native exit code=-1",
    ]
    log = "".join(f"01-02 03:04:05.678  4321  4322 {line}\n" for line in lines)
    launch = launch_of("launch-1", EMPTY, 3, 10)
    error = launch_error("a phone", batch_of(launch), launch, Seen("failed", log))
    assert (error.kind, error.code) == verdict and cause in error.message
