"""What the chaos benchmark has found."""

import pytest

from nxlab_agent.android.faults import launch_error
from nxlab_agent.contract import Launch, Payload, Policy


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
    error = launch_error(
        "a phone", Launch("launch-1", Payload({}, ()), 3, 10), Policy(), "failed", log, "", ""
    )
    assert (error.kind, error.code) == verdict and cause in error.message
