import json
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from agent.rig import EMPTY, launch_of
from nxlab.runtimes.scenario.runtime import HOST_BUILD, SCENARIO_RUNNER
from nxlab_agent.contract import Batch, CaptureRequest, Fence, File, Payload, Runner
from nxlab_agent.errors import CancelledError, Fault, InputError, LabError
from nxlab_agent.host import tools
from nxlab_agent.host.driver import HostDriver
from support import needs
from support.virtual import wait_until
from support.workloads import DATA

pytestmark = pytest.mark.skipif(not tools.can_install_lavapipe(), reason="needs Linux on x86-64")

ENDLESS = SCENARIO_RUNNER.command(EMPTY, 10**8)


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    needs.server()  # the runner is downloaded from a package index
    return tmp_path_factory.mktemp("host cache")


@pytest.fixture
def launch():
    files = {path.name: File.of(path) for path in (DATA / "tiny").glob("*.*")}
    return launch_of("first", Payload(files, ("output.npy",)), 3, 300, keep_outputs=True)


@pytest.fixture
def run(cache, tmp_path):
    def run(*launches, number=1, epoch=tmp_path.name, cancel=None, progress=print):
        batch = Batch("attempt", 0, Fence(epoch, number), Runner(SCENARIO_RUNNER), launches)
        return HostDriver(cache, HOST_BUILD).run(
            batch, tmp_path / str(number), cancel or threading.Event(), progress
        )

    return run


def processes_naming(folder):
    found = []
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        try:
            found += [path.parent.name] if bytes(folder) in path.read_bytes() else []
        except OSError:
            continue
    return found


def test_probe_and_check_install_nothing(tmp_path):
    driver = HostDriver(tmp_path / "cache", HOST_BUILD)
    assert driver.probe().identity.gpu is None
    assert all(check.ok for check in driver.check())
    assert not list(tmp_path.glob("cache/runner-*")) and not list(tmp_path.glob("cache/lavapipe-*"))


def test_it_runs_the_tiny_workload_and_installs_once(run, launch, cache, tmp_path):
    result = run(launch, replace(launch, name="second", keep_outputs=False))
    first, second = result.launches
    assert (first.error, second.error) == (None, None)
    output = tmp_path / "1/first/outputs/output.npy"
    assert np.array_equal(np.load(output), np.load(DATA / "tiny/expected/output.npy"))
    assert first.output_hashes == second.output_hashes == {"output.npy": File.of(output).sha256}
    assert not (tmp_path / "1/second/outputs").exists()
    assert len(json.loads((tmp_path / "1/second/profiling.json").read_text())["Timestamps"]) == 3

    driver, lines = HostDriver(cache, HOST_BUILD), []
    assert driver.probe().identity.firmware == result.firmware
    assert {check.name: check.ok for check in driver.check()}["host shaderFloat64"]
    run(launch, progress=lines.append)
    assert lines == ["Launch 1 of 1"]


def test_a_loader_that_is_too_old_is_named_and_replaced(run, launch, cache, monkeypatch):
    run(launch)
    (driver,) = cache.glob("lavapipe-*/share/vulkan/icd.d/lvp_icd.x86_64.json")
    monkeypatch.setenv("VK_DRIVER_FILES", str(driver))  # as this machine's own driver
    if not any(gpu.has_old_loader for gpu in tools.Tools(cache, HOST_BUILD).gpus(tools.Vulkan.OWN)):
        pytest.skip("needs a Vulkan loader older than 1.4, as Debian 12 has")

    def trial():
        return next(
            check for check in HostDriver(cache, HOST_BUILD).check() if check.name == "host trial run"
        )

    (installed,) = cache.glob("lavapipe-*/installed")
    installed.unlink()
    failed = trial()
    installed.touch()
    assert not failed.ok and "Vulkan loader, 1.3" in failed.detail and "libvulkan-loader" in failed.cure
    assert trial().ok and "own Vulkan loader" in trial().detail
    assert run(launch).launches[0].error is None


def test_a_failure_ends_the_batch_and_blames_the_workload(run, launch):
    files = {name: file for name, file in launch.payload.files.items() if name != "input.npy"}
    [failed] = run(replace(launch, payload=replace(launch.payload, files=files)), launch).launches
    assert (failed.error.kind, failed.error.code) == (Fault.WORKLOAD, "runner-failed")
    assert "input.npy" in failed.error.message
    with pytest.raises(InputError, match="cannot capture"):
        run(replace(launch, capture=CaptureRequest(1, 0, 0)))


def test_a_timeout_kills_the_runner(run, launch, tmp_path):
    [result] = run(replace(launch, command=ENDLESS, timeout_s=0.5)).launches
    assert result.error.code == "hang"
    wait_until(lambda: not processes_naming(tmp_path), 30)


@pytest.mark.parametrize("ending", ["cancelled", "stale-fence"])
def test_a_running_batch_keeps_other_labs_out_until_it_is_ended(run, launch, tmp_path, ending):
    cancel = threading.Event()
    with ThreadPoolExecutor() as threads:
        try:
            running = threads.submit(run, replace(launch, command=ENDLESS), cancel=cancel)
            wait_until(lambda: processes_naming(tmp_path) or running.done(), 600)
            with pytest.raises(LabError, match="in use"):
                run(launch, epoch="another")
            if ending == "stale-fence":
                assert run(launch, number=2).launches[0].error is None
                running.exception(60)
        finally:
            cancel.set()
    assert running.exception().code == ending
    assert isinstance(running.exception(), CancelledError) == (ending == "cancelled")
    wait_until(lambda: not processes_naming(tmp_path), 30)


def test_a_program_dies_with_a_worker_that_is_killed(tmp_path):
    program = (
        "import os, pathlib; from nxlab_agent.host import process; log = pathlib.Path(os.environ['LOG']); "
        "process.run(['tail', '-f', log], log=log, timeout_s=600)"
    )
    with subprocess.Popen([sys.executable, "-c", program], env={"LOG": str(tmp_path / "log")}) as worker:
        try:
            wait_until(lambda: processes_naming(tmp_path))
        finally:
            worker.kill()
    wait_until(lambda: not processes_naming(tmp_path), 30)


def test_a_failed_install_says_why(launch, tmp_path, monkeypatch):
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path))
    batch = Batch("attempt", 0, Fence("lab", 1), Runner(SCENARIO_RUNNER), (launch,))
    with pytest.raises(LabError, match=r"(?s)Cannot install Scenario Runner.*No matching distribution"):
        HostDriver(tmp_path / "cache", HOST_BUILD).run(batch, tmp_path / "out", threading.Event(), print)
