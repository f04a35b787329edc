"""The driver's tests run on a virtual device or, with `--phone SERIAL`, on a real phone."""

import os
import shutil
from pathlib import Path

import pytest

from agent.rig import Rig
from nxlab.runtimes.scenario.prepare import prepare
from nxlab.runtimes.scenario.runtime import SCENARIO_RUNNER
from nxlab.workloads.sources import gather
from nxlab_agent.contract import File, Runner
from nxlab_agent.transport.adb import start_local_server
from support.needs import has_docker, missing
from support.virtual import Phone, Script, virtual_pool


@pytest.fixture(scope="session")
def bench(request, tmp_path_factory):
    """The adb port, the serial, the virtual device if it is one, and the runner to use."""
    if serial := request.config.getoption("--phone"):
        port = int(os.environ.get("ANDROID_ADB_SERVER_PORT", 5037))
        assert start_local_server(port), "adb is not installed"
        paths = (request.config.getoption(name) for name in ("--phone-apk", "--phone-layer"))
        yield (
            port,
            serial,
            None,
            Runner(SCENARIO_RUNNER, *(File.of(Path(path)) if path else None for path in paths)),
        )
        return
    if not has_docker():
        missing("a Docker engine")
    with virtual_pool(tmp_path_factory.mktemp("virtual"), script=Script()) as pool:
        phone = Phone(pool, pool.list()[0])
        yield pool.adb_port(), phone.serial, phone, Runner(SCENARIO_RUNNER, *map(File.of, pool.stand_ins()))


@pytest.fixture(scope="session")
def example(tmp_path_factory):
    """examples/sharpen as the coordinator would ship it."""
    source, folder = (
        gather(Path(__file__).parents[2] / "examples" / "sharpen"),
        tmp_path_factory.mktemp("sharpen"),
    )
    for name, path in prepare(source.files, source.entry, tmp_path_factory.mktemp("scratch")).files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, folder / name)
    return folder


@pytest.fixture(scope="session")
def installed(bench, example, tmp_path_factory):
    rig = Rig(*bench, example, tmp_path_factory.mktemp("first"))
    assert rig.run().launches[0].error is None


@pytest.fixture
def rig(bench, example, installed, tmp_path):
    rig = Rig(*bench, example, tmp_path / "results")
    owners = rig.driver.snapshot()
    yield rig
    if rig.virtual:
        rig.virtual.fault("clear")
    rig.close()
    rig.driver.recover(rig.fence())
    rig.driver.restore(owners)


@pytest.fixture
def faults(rig):
    """The virtual device behind `rig`."""
    return rig.virtual or pytest.skip("injects faults, which only a virtual device can play")


@pytest.fixture
def owner(rig):
    """The state of a phone whose owner has set some of our settings, oddly, and left others unset."""
    rig.shell(
        "settings put global gpu_debug_app 'an \"app\"  of $mine *'; settings put global gpu_debug_layers ''; "
        "settings delete global gpu_debug_layer_app; settings delete global enable_gpu_debug_layers; "
        "settings put global stay_on_while_plugged_in 2"
    )
    return rig.state()
